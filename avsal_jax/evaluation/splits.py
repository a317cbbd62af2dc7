"""Evaluating a checkpoint on a dataset's split."""

import functools
import itertools
import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict
from tqdm import tqdm

from avsal_jax import checkpoints, hosts, outputs
from avsal_jax.datasets.batches import turn_inputs
from avsal_jax.datasets.prepare import prepare_dataset
from avsal_jax.datasets.store import BuiltDataset, Video
from avsal_jax.evaluation import baselines, report, soundness
from avsal_jax.evaluation.scoring import MODEL, VideoScores, Watched, mean_cc, score_video
from avsal_jax.inference import writers
from avsal_jax.inference.predictor import Predictor, predictor_for
from avsal_jax.inputs import Frame, Inputs, Needs, TimedMap
from avsal_jax.media.source import probe

type Predictions = Mapping[str, Iterable[TimedMap]]
log = logging.getLogger(__name__)


def evaluation_dataset(config: ConfigDict, height: int) -> BuiltDataset:
    """The dataset that `evaluation` names, or else the one in `data`."""
    data, asked = config.data.to_dict(), config.evaluation
    if asked.dataset or asked.manual_dir:
        data |= {"name": asked.dataset or data["name"], "manual_dir": asked.manual_dir}
    return prepare_dataset(data, height)


def score_split(
    dataset: BuiltDataset, split: str, predict: Callable[[Video], Predictions], convention: str
) -> list[VideoScores]:
    """Scores what `predict` gives for each video, beside the baselines."""
    videos = dataset.split(split)
    fixed = {"baselines/equator_prior": [(0.0, baselines.equator_prior())]}
    if split in ("validation", "test") and "train" in dataset.splits:
        fixed["baselines/mean_training_map"] = [
            (0.0, baselines.mean_gaze_map(dataset.split("train")))
        ]

    with tqdm(total=len(videos), desc="Scoring", unit="video", disable=not hosts.is_first()) as bar:

        def score(video: Video) -> VideoScores:
            watched = Watched(video.name, video.times, video.gaze, video.frames())
            scores = score_video(watched, {**predict(video), **fixed}, convention)
            bar.update(min(jax.process_count(), len(videos) - bar.n))
            return scores

        return hosts.shared_map(score, videos)


def validation_cc(predictor: Predictor, videos: Sequence[Video]) -> float:
    def score(video: Video) -> float:
        return mean_cc(
            Watched(video.name, video.times, video.gaze), predictor.stream(video.frames())
        )

    return float(np.mean(hosts.shared_map(score, videos)))


def _without_direction(inputs: Inputs) -> Inputs:
    omni = np.zeros((4, 4), np.float32)
    omni[0, 0] = 1
    return inputs._replace(moments=inputs.moments * omni)


def _frozen(inputs: Inputs, needs: Needs) -> Inputs:
    middle = inputs.frames[needs.context + needs.window // 2]
    return inputs._replace(frames=np.broadcast_to(middle, inputs.frames.shape))


def _with_spectrogram_of(video: Video, donor: Video) -> Iterator[Frame]:
    """A video that is its own donor hears itself half of its length later."""
    endless = itertools.chain.from_iterable(donor.frames() for _ in itertools.count())
    donated = itertools.islice(endless, len(donor.times) // 2 if donor is video else 0, None)
    for frame, other in zip(video.frames(), donated, strict=False):
        yield frame._replace(mel=other.mel)


def _under_yaw(predictor: Predictor, video: Video, degrees: int) -> Iterator[TimedMap]:
    """Turns the video unknown to the model, and its maps back, which is to turn the gaze along."""
    columns = 2 * predictor.model.needs.height * degrees // 360
    for time, saliency in predictor.stream(video.frames(), edit=lambda x: turn_inputs(x, columns)):
        yield time, np.roll(saliency, -saliency.shape[1] * degrees // 360, axis=1)


def _model_predictions(
    predictor: Predictor, videos: Sequence[Video], asked: ConfigDict
) -> Callable[[Video], Predictions]:
    ring = [videos[number] for number in np.random.default_rng(0).permutation(len(videos))]
    donors = dict(zip(ring, ring[1:] + ring[:1], strict=True))
    needs = predictor.model.needs

    def predict(video: Video) -> Predictions:
        # None stands for a change that this model cannot notice.
        streams: dict[str, Iterator[TimedMap] | None] = {MODEL: None}
        if asked.without:
            swapped = _with_spectrogram_of(video, donors[video])
            for name, matters, stream in (
                (
                    "aem",
                    "aem" in needs.sound,
                    predictor.stream(video.frames(), edit=_without_direction),
                ),
                ("spectrogram", "spectrogram" in needs.sound, predictor.stream(swapped)),
                (
                    "motion",
                    needs.context + needs.window > 1,
                    predictor.stream(video.frames(), edit=functools.partial(_frozen, needs=needs)),
                ),
            ):
                streams[f"without/{name}"] = stream if matters else None
        for degrees in (0, 90, 180, 270) if asked.yaw_shifts else ():
            streams[f"yaw/{degrees}"] = _under_yaw(predictor, video, degrees) if degrees else None
        copies = iter(
            itertools.tee(predictor.stream(video.frames()), list(streams.values()).count(None))
        )
        return {name: stream or next(copies) for name, stream in streams.items()}

    return predict


def _write_overlay(predictor: Predictor, video: Video, path: Path) -> None:
    if video.source.exists():
        view = writers.View(probe(video.source, video.options), end=video.times[-1] + 1e-3)
        writers.write_maps(
            outputs.Target(path, overwrite=True), predictor.stream(video.frames()), view
        )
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
        dataset = evaluation_dataset(config, predictor.model.needs.height)
    soundness.check_unlisted(checkpoint.progress, dataset, config, is_own)
    soundness.check_held_out(checkpoint.progress, dataset, asked.split)

    videos = dataset.split(asked.split)
    predict = _model_predictions(predictor, videos, asked)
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
            _write_overlay(predictor, videos[0], home / "overlay.mp4")

    hosts.on_first(write)
    return summary
