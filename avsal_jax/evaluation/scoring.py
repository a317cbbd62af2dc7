"""Scoring any number of predictions on one video, in a single pass."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
from jaxtyping import Float32

from avsal_jax import metrics
from avsal_jax.evaluation import baselines, strips
from avsal_jax.gaze.truth import GRID, Truth, densities
from avsal_jax.inputs import Frame, TimedMap
from avsal_jax.metrics import Prepared
from avsal_jax.timeline import nearest_in_time

METRICS = ("cc", "nss", "sim", "bc", "kld", "auc", "information_gain")
ROC_SHARES = np.linspace(0, 1, 101)
LATITUDE_BANDS = 16
MODEL, HALVES = "model", "yardsticks/viewer_halves"

type Points = Float32[np.ndarray, "M 2"]


@dataclasses.dataclass(frozen=True)
class Scores:
    """One predictor over a video's frames. If the truth is maps, what needs points is absent."""

    mean: dict[str, float]
    std: dict[str, float]
    roc: list[float] | None


@dataclasses.dataclass(frozen=True)
class VideoScores:
    """Every predictor's scores.

    Attributes:
        latitude: For each band, the truth's share, the model's, and their absolute difference.
        strip: A JPEG in base64, if the frames were at hand.
    """

    name: str
    frames: int
    predictors: dict[str, Scores]
    latitude: list[list[float]]
    strip: str | None


class _Tally:
    """One predictor's scores, frame by frame."""

    def __init__(self) -> None:
        self._values: dict[str, list[float]] = collections.defaultdict(list)
        self._roc = np.zeros_like(ROC_SHARES)

    def add(
        self, predicted: Prepared, true: Prepared, prior: Prepared, points: Points | None
    ) -> None:
        found = {
            name: getattr(metrics, name)(predicted, true) for name in ("cc", "sim", "bc", "kld")
        }
        if points is not None:
            found["nss"], found["auc"] = (
                metrics.nss(predicted, points),
                metrics.auc(predicted, points),
            )
            found["information_gain"] = metrics.information_gain(predicted, prior, points)
            self._roc += metrics.roc(predicted, points, ROC_SHARES)
        for name, value in found.items():
            self._values[name].append(float(value))

    def scores(self) -> Scores:
        with_points = len(self._values.get("auc", ()))
        return Scores(
            mean={name: float(np.mean(values)) for name, values in self._values.items()},
            std={name: float(np.std(values)) for name, values in self._values.items()},
            roc=(self._roc / with_points).tolist() if with_points else None,
        )


def _preparer(truth: Truth, convention: str) -> Callable[[np.ndarray], Prepared]:
    mask = None if truth.coverage.is_whole else truth.coverage.mask(GRID)
    return lambda saliency: Prepared(
        saliency if mask is None else saliency * mask, convention, mask
    )


def _lookup(maps: Iterable[TimedMap], truth: Truth, convention: str) -> Callable[[float], Prepared]:
    prepared = _preparer(truth, convention)
    return nearest_in_time((t, prepared(truth.coverage.resized(one, GRID))) for t, one in maps)


def _halves(truth: Truth) -> Iterator[tuple[np.ndarray, np.ndarray, Points | None]]:
    """For each frame with truth: the maps of two halves of the viewers, and all their points."""
    if truth.maps is not None:
        return ((one, np.zeros_like(one), None) for one in truth.densities())
    points = truth.points[truth.known]
    return zip(
        densities(points[:, 0::2], GRID), densities(points[:, 1::2], GRID), points, strict=True
    )


def score_video(
    name: str,
    truth: Truth,
    predictions: Mapping[str, Iterable[TimedMap]],
    convention: str,
    frames: Iterable[Frame] | None = None,
    priors: Mapping[str, np.ndarray] | None = None,
) -> VideoScores:
    """Scores each frame that has truth, by each prediction's map that is nearest in time.

    Without `frames` there are no baselines that need them, and no strip. `priors` are baselines
    on the whole sphere that never change.
    """
    prepared, times = _preparer(truth, convention), truth.times[truth.known]
    lookups = {key: _lookup(maps, truth, convention) for key, maps in predictions.items()}
    fixed = {f"baselines/{key}": prepared(one) for key, one in (priors or {}).items()}
    seen = baselines.from_inputs(frames, truth.known) if frames else None
    prior, shown = prepared(baselines.equator_prior()), strips.shown_frames(len(times))

    tallies: dict[str, _Tally] = collections.defaultdict(_Tally)
    latitude, columns = np.zeros((3, LATITUDE_BANDS)), []
    for number, (time, (even, odd, points)) in enumerate(zip(times, _halves(truth), strict=True)):
        true = prepared(even + odd)
        maps = {key: lookup(time) for key, lookup in lookups.items()} | fixed
        if seen:
            frame, simple = next(seen)
            maps |= {f"baselines/{key}": prepared(values) for key, values in simple.items()}
            if number in shown:
                columns.append(strips.column(frame, true.values, maps[MODEL].values))
        for key, predicted in maps.items():
            tallies[key].add(predicted, true, prior, points)
        if points is not None and even.any() and odd.any():
            tallies[HALVES].add(prepared(even), prepared(odd), prior, points[1::2])
        shares = true.shares, maps[MODEL].shares, np.abs(true.shares - maps[MODEL].shares)
        latitude += [values.reshape(LATITUDE_BANDS, -1).sum(axis=1) for values in shares]

    return VideoScores(
        name=name,
        frames=len(times),
        predictors={key: tally.scores() for key, tally in tallies.items()},
        latitude=(latitude / len(times)).tolist(),
        strip=strips.as_jpeg(columns) if columns else None,
    )


def mean_cc(truth: Truth, maps: Iterable[TimedMap]) -> float:
    """The model's CC as `score_video` finds it, and nothing else: what validation needs."""
    lookup, prepared = _lookup(maps, truth, "sphere"), _preparer(truth, "sphere")
    pairs = zip(truth.times[truth.known], truth.densities(), strict=True)
    return float(np.mean([metrics.cc(lookup(time), prepared(true)) for time, true in pairs]))
