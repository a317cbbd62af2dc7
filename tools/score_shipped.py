"""Scores a checkpoint on real viewers of panoramas, and prints the model card's table.

    python -m tools.score_shipped DATA [--checkpoint CHECKPOINT]

docs/model_card.md says what DATA holds. Every map comes from `avsal_jax.load().predict`.
"""

import argparse
import collections
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

import avsal_jax
from avsal_jax import metrics, sphere
from avsal_jax.evaluation.baselines import equator_prior
from avsal_jax.gaze.reading import read_gaze
from avsal_jax.gaze.samples import has_gaze
from avsal_jax.gaze.truth import GRID
from avsal_jax.media import pictures
from avsal_jax.timeline import nearest_in_time

_SHARES = {"By default": None, "`--front-prior 0`": 0, "`--front-prior 1`": 1}


class Stimulus(NamedTuple):
    group: str
    path: Path
    truths: list[tuple[float, np.ndarray]]  # time and map


def _with_maps(folder: Path) -> Iterator[Stimulus]:
    for path in sorted(folder.glob("*.jpg"), reverse=True):
        truth = np.asarray(Image.open(path.with_suffix(".png")).convert("F"))
        yield Stimulus(path.stem.split("-")[0], path, [(0.0, sphere.resize_maps(truth, GRID))])


def _with_fixations(folder: Path) -> Iterator[Stimulus]:
    for name, rows in pd.read_csv(folder / "fixations.csv").groupby("picture"):
        group = "ceap" if name.startswith("ceap") else "ocean, portoriverside"
        truth = np.asarray(sphere.gaze_density(rows[["u", "v"]].to_numpy(), GRID))
        yield Stimulus(group, folder / f"{name}.jpg", [(0.0, truth)])


def _video(folder: Path) -> Stimulus:
    (video,), (table,) = folder.glob("videos/*"), folder.glob("gaze/*")
    times = np.array([time for time, _ in pictures.decode(pictures.find_pictures(video, None))])
    gaze = read_gaze(table).per_frame(times)
    watched = has_gaze(gaze)
    truths = (np.asarray(sphere.gaze_density(points, GRID)) for points in gaze[watched])
    return Stimulus(folder.name, video, list(zip(times[watched], truths, strict=True)))


def _mean_cc(stimulus: Stimulus, maps: np.ndarray, times: np.ndarray) -> float:
    map_at = nearest_in_time(zip(times, sphere.resize_maps(maps, GRID), strict=True))
    return float(np.mean([metrics.cc(map_at(time), truth) for time, truth in stimulus.truths]))


def _stills(data: Path) -> list[Stimulus]:
    return [*_with_maps(data / "vr-maps"), *_with_fixations(data / "vr-stills")]


def _by_group(stimuli: list[Stimulus], predict: Callable[[Path], tuple]) -> dict[str, float]:
    scores = collections.defaultdict(list)
    for stimulus in stimuli:
        scores[stimulus.group].append(_mean_cc(stimulus, *predict(stimulus.path)))
    return {group: float(np.mean(values)) for group, values in scores.items()}


def still_scores(model: avsal_jax.Predictor, data: Path) -> dict[str, float]:
    return _by_group(_stills(data), functools.partial(model.predict, projection="equirectangular"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--checkpoint")
    flags = parser.parse_args()
    model, data = avsal_jax.load(flags.checkpoint), flags.data

    stimuli = [*_stills(data), _video(data / "rhino")]
    predictors = {
        title: functools.partial(model.predict, front_prior=share, projection="equirectangular")
        for title, share in _SHARES.items()
    } | {"Equator prior": lambda _: (equator_prior()[None], np.zeros(1))}

    counts = collections.Counter(stimulus.group for stimulus in stimuli)
    print("| | " + " | ".join(f"{group} ({count})" for group, count in counts.items()) + " |")
    print("|---" * (len(counts) + 1) + "|")
    for title, predict in predictors.items():
        figures = (f"{cc:.3f}" for cc in _by_group(stimuli, predict).values())
        print(f"| {title} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
