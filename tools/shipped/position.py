"""The position prior, fitted to where viewers looked in VR-EyeTracking's training videos."""

from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import pandas as pd

from avsal_jax import sphere
from avsal_jax.datasets.description import Recording
from avsal_jax.datasets.vr_eyetracking.description import TEST_IDS, Dataset
from avsal_jax.inputs import Needs
from avsal_jax.models.prior import PositionPrior
from avsal_jax.sphere.grid import Grid
from tools.shipped import planar

type Prior = dict[str, np.ndarray]
_GRID = Grid(128, 256)
_RIDGE = 1e-4


def _positions(folder: Path) -> Iterator[np.ndarray]:
    """Each training video's (u, v) on every 30th frame, from a table of those or from the logs."""
    thinned = folder / "every-30th-frame.csv.gz"
    if thinned.exists():
        for video, rows in pd.read_csv(thinned).groupby("video"):
            if video not in TEST_IDS:
                yield rows[["u", "v"]].to_numpy()
        return
    dataset = Dataset(folder, Dataset.defaults)
    logs = dataset.files((".txt",), "gaze_txt_files")
    for video in sorted({log.name[:3] for log in logs if int(log.name[:3]) not in TEST_IDS}):
        gaze = dataset.read_gaze(
            Recording(video, None, tuple(log for log in logs if log.name[:3] == video))
        )
        yield gaze.points[gaze.start % 30 == 29]


def log_density(prior: Prior, grid: Grid, front: bool) -> jax.Array:
    inputs = Needs(1, 1).blank()._replace(front_prior=np.array([front]))
    return PositionPrior().apply({"params": prior}, inputs, grid)[0]


def fit(folder: Path) -> Prior:
    counts = np.zeros(_GRID.shape)
    for points in _positions(folder):
        points = points[(np.abs(points - 0.5) <= 0.5).all(axis=1)]
        np.add.at(counts, _GRID.pixels_at(points), 1 / len(points))
    shares = sphere.blur(counts / _GRID.weights, 2.0) * _GRID.weights

    def loss(prior: Prior) -> jax.Array:
        logits = log_density(prior, _GRID, front=True) + np.log(_GRID.weights)
        return _RIDGE * (prior["azimuth"] ** 2).sum() - planar.bits_gained(
            logits, shares / shares.sum()
        )

    return planar.minimise(
        loss, PositionPrior().init(jax.random.key(0), Needs(1, 1).blank(), _GRID)["params"]
    )


def weighted(prior: Prior, latitude: float, front: float) -> Prior:
    """The prior with its latitude profile, and the rest of it, each raised to a power."""
    rows = Grid(len(prior["latitude"]), _GRID.width)
    waves = {"latitude": np.zeros_like(prior["latitude"]), "azimuth": front * prior["azimuth"]}
    wanted, present = (
        np.asarray(log_density(one, rows, front=False))[:, 0] for one in (prior, waves)
    )
    # A few stray samples on a pole's tiny area would make it a hot spot, so the profile only falls.
    peak = wanted.argmax()
    north, south = np.minimum.accumulate(wanted[peak::-1]), np.minimum.accumulate(wanted[peak:])
    return waves | {"latitude": latitude * np.concatenate([north[:0:-1], south]) - present}
