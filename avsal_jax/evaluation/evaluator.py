"""Evaluating a checkpoint on a dataset's split."""

import dataclasses
import itertools
import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import msgspec
import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from avsal_jax import checkpoints, hosts, outputs
from avsal_jax.datasets.prepare import Part, parts_of
from avsal_jax.datasets.store import BuiltDataset, Video
from avsal_jax.datasets.windows import VideoWindows, windows_of
from avsal_jax.evaluation import ablations, baselines, report, soundness
from avsal_jax.evaluation.scoring import MODEL, VideoScores, mean_cc, score_video
from avsal_jax.inference import writers
from avsal_jax.inference.predictor import Predictor, predictor_for
from avsal_jax.inputs import Needs, TimedInputs, TimedMap
from avsal_jax.media.source import probe

type Predictions = Mapping[str, Iterable[TimedMap]]
log = logging.getLogger(__name__)


def evaluation_dataset(config: ConfigDict, needs: Needs) -> BuiltDataset:
    """The dataset that `evaluation` names, or else the first in `data`."""
    data, asked = config.data.to_dict(), config.evaluation
    if not (asked.dataset or asked.manual_dir):
        return parts_of(data)[0].prepare(data, needs)
    # A mix's manual_dir holds several datasets, and so perhaps this one too.
    folder = asked.manual_dir or (data["manual_dir"] if data["mix"] else "")
    return Part(asked.dataset or parts_of(data)[0].name).prepare(
        data | {"manual_dir": folder}, needs
    )


def score_split(
    dataset: BuiltDataset, split: str, predict: Callable[[Video], Predictions], convention: str
) -> list[VideoScores]:
    """Scores what `predict` gives for each video, beside the baselines."""
    videos = dataset.split(split)
    priors = {"equator_prior": baselines.equator_prior()}
    if split in ("validation", "test") and "train" in dataset.splits:
        truths = (video.truth for video in dataset.split("train"))
        priors["mean_training_map"] = baselines.mean_gaze_map(truths)

    with tqdm(total=len(videos), desc="Scoring", unit="video", disable=not hosts.is_first()) as bar:

        def score(video: Video) -> dict[str, Any]:
            scores = score_video(
                video.name, video.truth, predict(video), convention, video.frames(), priors
            )
            bar.update(min(jax.process_count(), len(videos) - bar.n))
            return dataclasses.asdict(scores)  # It travels between processes as JSON.

        return msgspec.convert(hosts.shared_map(score, videos), list[VideoScores])


def _maps(
    predictor: Predictor, video: Video, windows: Iterable[TimedInputs], screen: int
) -> Iterator[TimedMap]:
    screen = screen if video.is_flat else 0
    return predictor.stream_windows((times, one.on_screen(screen)) for times, one in windows)


def validation_cc(predictor: Predictor, videos: Sequence[Video], screen: int) -> float:
    def score(windows: VideoWindows) -> float:
        return mean_cc(windows.video.truth, _maps(predictor, windows.video, windows, screen))

    return float(np.mean(hosts.shared_map(score, windows_of(videos, predictor.model.needs))))


def _model_predictions(
    predictor: Predictor, videos: Sequence[Video], asked: ConfigDict, screen: int
) -> Callable[[Video], Predictions]:
    needs = predictor.model.needs
    each = dict(zip(videos, windows_of(videos, needs), strict=True))
    ring = [videos[number] for number in np.random.default_rng(0).permutation(len(videos))]
    donors = dict(zip(ring, ring[1:] + ring[:1], strict=True))

    def predict(video: Video) -> Predictions:
        # None stands for a change that this model cannot notice.
        streams: dict[str, Iterator[TimedMap] | None] = {MODEL: None}
        for sense in ablations.SENSES if asked.without else ():
            windows = ablations.windows_without(sense, each[video], each[donors[video]], needs)
            matters = sense in needs.senses
            streams[f"without/{sense}"] = (
                _maps(predictor, video, windows, screen) if matters else None
            )
        for degrees in (0, 90, 180, 270) if asked.yaw_shifts else ():
            windows = ablations.turned_windows(each[video], needs, degrees)
            maps = ablations.turned_back(_maps(predictor, video, windows, screen), degrees)
            streams[f"yaw/{degrees}"] = maps if degrees else None
        plain = _maps(predictor, video, each[video], screen)
        copies = iter(itertools.tee(plain, list(streams.values()).count(None)))
        return {name: stream or next(copies) for name, stream in streams.items()}

    return predict


def _write_overlay(maps: Iterable[TimedMap], video: Video, path: Path) -> None:
    if video.source.exists():
        view = writers.View(probe(video.source, video.options), end=video.times[-1] + 1e-3)
        writers.write_video(outputs.Target(path, overwrite=True), maps, view)
        log.info("Overlay of %s: %s", video.name, path)


def _predictor(
    checkpoint: checkpoints.Checkpoint, config: ConfigDict, chosen: Collection[str]
) -> Predictor:
    # The encoder's folder may have moved since the checkpoint was saved.
    encoder = config.model.get("encoder", "")
    moved = "encoder" in checkpoint.config["model"] and encoder and Path(encoder).is_dir()
    predictor = predictor_for(checkpoint, encoder if moved or "model.encoder" in chosen else None)
    soundness.check_front_prior(config, predictor.model.prior)
    if config.evaluation.front_prior is not None:
        predictor.front_prior = config.evaluation.front_prior
    return predictor


def _folder_name(config: ConfigDict, dataset: BuiltDataset) -> str:
    """Evaluations whose scores can differ get folders of their own."""
    asked = config.evaluation
    parts = [dataset.name, asked.split, asked.convention]
    if asked.yaw_shifts:
        parts.append("yaw")
    if asked.front_prior is not None:
        parts.append(f"front{asked.front_prior:g}")
    if config.data.max_videos:
        parts.append(f"first{config.data.max_videos}")
    return "-".join([*parts, dataset.identity[:6]])


def evaluate(
    config: ConfigDict,
    workdir: Path,
    chosen: Collection[str] = (),
    dataset: BuiltDataset | None = None,
) -> dict[str, Any]:
    """Scores a checkpoint, writes metrics.json, tables and a report, and returns the summary.

    Args:
        chosen: The config's keys that the user has set, each of which must take effect.
        dataset: The config's evaluation dataset, if it is open already.
    """
    asked = config.evaluation
    checkpoint, run = (
        checkpoints.restore(asked.checkpoint or workdir),
        checkpoints.newest_config(workdir),
    )
    is_own = outputs.resolved(Path(asked.checkpoint or workdir)) == outputs.resolved(workdir)
    if not is_own:  # Then a config only names the data.
        chosen = set(chosen) - {"model.name"}
    soundness.check_take_effect(
        config, chosen, [checkpoint.config, *([run] if run and is_own else [])]
    )
    predictor = _predictor(checkpoint, config, chosen)
    if dataset is None or not is_own:
        dataset = evaluation_dataset(config, predictor.model.needs)
    soundness.check_unlisted(checkpoint.progress, dataset, config, is_own)
    soundness.check_held_out(checkpoint.progress, dataset, asked.split)

    videos = dataset.split(asked.split)
    screen = checkpoints.screen_number(checkpoint.progress.screens, dataset.identity)
    predict = _model_predictions(predictor, videos, asked, screen)
    scores = score_split(dataset, asked.split, predict, asked.convention)
    about = {
        "checkpoint": asked.checkpoint or str(checkpoint.path),
        "weights": checkpoint.fingerprint,
        "step": checkpoint.progress.step,
        "front_prior": predictor.front_prior if predictor.model.prior else None,
        "dataset": dataset.name,
        "split": asked.split,
        "convention": asked.convention,
        "trained_on": soundness.count_trained_on(checkpoint.progress, dataset, asked.split),
    }
    summary = report.summarise(scores, about)
    name = _folder_name(config, dataset) + ("" if is_own else f"-of-{checkpoint.fingerprint}")
    folder = workdir / "evaluations" / name

    def write() -> None:
        report.write_report(outputs.Target(folder, True, contents=report.CONTENTS), scores, summary)
        # Another checkpoint's results never replace those of the folder's own run.
        home = workdir if is_own or not checkpoints.holds_one(workdir) else folder
        report.update_metrics(home / "metrics.json", summary)
        if asked.overlay:
            _write_overlay(predict(videos[0])[MODEL], videos[0], home / "overlay.mp4")

    hosts.on_first(write)
    return summary
