"""Scoring any number of predictions on one video, in a single pass."""

import base64
import collections
import dataclasses
import io
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float, Float32
from PIL import Image

from avsal_jax import metrics, sphere
from avsal_jax.evaluation import baselines
from avsal_jax.evaluation.baselines import GRID
from avsal_jax.gaze.samples import has_gaze
from avsal_jax.inputs import Frame, TimedMap, nearest_in_time
from avsal_jax.metrics import Prepared

METRICS = ("cc", "nss", "sim", "bc", "kld", "auc", "information_gain")
ROC_SHARES = np.linspace(0, 1, 101)
LATITUDE_BANDS = 16
MODEL, HALVES = "model", "yardsticks/viewer_halves"
_TRUTH_BATCH = 8
_STRIP_FRAMES = 4

# For each predictor, its `mean` and `std` over frames by metric, and its `roc`. For the model also
# `latitude` and `strip`. It is plain JSON, so that it can travel between processes.
type VideoScores = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Watched:
    """A video's gaze. Without its frames there are no baselines that need them, and no strip."""

    name: str
    times: Float[np.ndarray, " N"]
    gaze: Float32[np.ndarray, "N viewers 2"]
    frames: Iterable[Frame] | None = None


def _densities(gaze: Float32[np.ndarray, "N viewers 2"]) -> Iterator[np.ndarray]:
    """Each frame's truth. Padding to fixed sizes spares a compilation for each video."""
    for start in range(0, len(gaze), _TRUTH_BATCH):
        part = gaze[start : start + _TRUTH_BATCH]
        padding = [(0, _TRUTH_BATCH - len(part)), (0, -part.shape[1] % 8), (0, 0)]
        padded = np.pad(part, padding, constant_values=np.nan)
        yield from np.asarray(sphere.gaze_density(padded, GRID))[: len(part)]


def _scores(predicted: Prepared, true: Prepared, prior: Prepared, points: np.ndarray) -> np.ndarray:
    """The metrics, then the ROC curve."""
    values = (
        metrics.cc(predicted, true),
        metrics.nss(predicted, points),
        metrics.sim(predicted, true),
        metrics.bc(predicted, true),
        metrics.kld(predicted, true),
        metrics.auc(predicted, points),
        metrics.information_gain(predicted, prior, points),
    )
    return np.concatenate([values, metrics.roc(predicted, points, ROC_SHARES)], dtype=np.float32)


def _column(frame: Frame, true: Prepared, predicted: Prepared) -> np.ndarray:
    """Frame, AEM, truth and prediction, one above the other."""
    picture = sphere.resize(frame.picture.astype(np.float32), GRID)
    energy = sphere.energy_map(frame.moments.sum(axis=0), GRID)
    greys = (
        255 * np.dstack([m.reshape(GRID.shape)] * 3)
        for m in (energy, true.values, predicted.values)
    )
    tiles = [
        np.pad(tile, [(1, 1), (1, 1), (0, 0)], constant_values=255) for tile in (picture, *greys)
    ]
    return np.vstack(tiles).clip(0, 255).astype(np.uint8)


def _jpeg(columns: list[np.ndarray]) -> str:
    file = io.BytesIO()
    Image.fromarray(np.hstack(columns)).save(file, "JPEG", quality=80)
    return base64.b64encode(file.getvalue()).decode()


def score_video(
    video: Watched, predictions: Mapping[str, Iterable[TimedMap]], convention: str
) -> VideoScores:
    """Scores each frame that has gaze, by each prediction's map that is nearest in time."""

    def prepared(saliency: np.ndarray) -> Prepared:
        return Prepared(sphere.resize_maps(saliency, GRID), convention)

    lookups = {
        name: nearest_in_time((time, prepared(saliency)) for time, saliency in maps)
        for name, maps in predictions.items()
    }
    watched = has_gaze(video.gaze)
    gaze, times, prior = (
        video.gaze[watched],
        video.times[watched],
        prepared(baselines.equator_prior()),
    )
    seen = baselines.from_inputs(video.frames, watched) if video.frames else None
    shown = set(np.linspace(0, len(times), 2 * _STRIP_FRAMES + 1)[1::2].astype(int))

    rows: dict[str, list[np.ndarray]] = collections.defaultdict(list)
    latitude, columns = np.zeros((3, LATITUDE_BANDS)), []
    halves = zip(_densities(gaze[:, 0::2]), _densities(gaze[:, 1::2]), strict=True)
    for number, (time, points, (even, odd)) in enumerate(zip(times, gaze, halves, strict=True)):
        true = prepared(even + odd)
        maps = {name: lookup(time) for name, lookup in lookups.items()}
        if seen:
            frame, simple = next(seen)
            maps |= {f"baselines/{name}": prepared(values) for name, values in simple.items()}
            if number in shown:
                columns.append(_column(frame, true, maps[MODEL]))
        for name, predicted in maps.items():
            rows[name].append(_scores(predicted, true, prior, points))
        if even.any() and odd.any():
            rows[HALVES].append(_scores(prepared(even), prepared(odd), prior, points[1::2]))
        shares = true.shares, maps[MODEL].shares, np.abs(true.shares - maps[MODEL].shares)
        latitude += [values.reshape(LATITUDE_BANDS, -1).sum(axis=1) for values in shares]

    return {
        "name": video.name,
        "frames": len(times),
        "predictors": {
            name: _over_frames(np.array(values, float)) for name, values in rows.items()
        },
        "latitude": (latitude / len(times)).tolist(),
        "strip": _jpeg(columns) if columns else None,
    }


def _over_frames(rows: np.ndarray) -> dict[str, list[float]]:
    scores, curves = np.split(rows, [len(METRICS)], axis=1)
    parts = {"mean": scores.mean(axis=0), "std": scores.std(axis=0), "roc": curves.mean(axis=0)}
    return {name: values.tolist() for name, values in parts.items()}


def mean_cc(video: Watched, maps: Iterable[TimedMap]) -> float:
    """The model's CC as `score_video` finds it, and nothing else: what validation needs."""
    lookup = nearest_in_time((time, Prepared(sphere.resize_maps(one, GRID))) for time, one in maps)
    watched = has_gaze(video.gaze)
    pairs = zip(video.times[watched], _densities(video.gaze[watched]), strict=True)
    return float(np.mean([metrics.cc(lookup(time), truth) for time, truth in pairs]))
