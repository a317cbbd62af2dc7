"""`avsal score`: any model's maps against gaze, on the same terms as our own evaluation."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from avsal_jax.config import load_config
from avsal_jax.datasets.description import by_name
from avsal_jax.datasets.single_video import SingleVideo
from avsal_jax.errors import UserError
from avsal_jax.evaluation import baselines
from avsal_jax.evaluation.scoring import MODEL, VideoScores, score_video
from avsal_jax.gaze.samples import Gaze
from avsal_jax.gaze.truth import GRID
from avsal_jax.inputs import Needs
from avsal_jax.media.flattening import Geometry
from avsal_jax.media.frames import read_frames
from avsal_jax.media.options import ReadOptions
from avsal_jax.media.pictures import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from avsal_jax.media.stored_maps import StoredMaps

if TYPE_CHECKING:
    from avsal_jax.datasets.store import Video

_HIGHEST_RATE = 60

type Scored = tuple[list[VideoScores], dict[str, str]]  # with what they were scored on


def score_folder(folder: Path, config_name: str, overrides: Mapping[str, str]) -> Scored:
    """Scores a dataset's split from a folder with NAME.npz, .mp4, .png or NAME/ for each video."""
    from avsal_jax.evaluation import evaluator, soundness  # One video needs neither tfds nor Flax.

    if not folder.is_dir():
        raise UserError(
            f"{folder} is no folder. For one video, give its gaze file and no --config."
        )
    config = load_config(config_name, overrides)
    used = soundness.dataset_keys(config) | {
        "model.height",
        "evaluation.split",
        "evaluation.convention",
    }
    for key in sorted(overrides.keys() - used):
        raise UserError(f"{key} has no effect on the scores of stored maps. Leave it out.")
    dataset = evaluator.evaluation_dataset(config, Needs(config.model.height, 1))
    paths = sorted(folder.iterdir())
    # An .npz outranks images, and those an overlay, of the same name.
    found = (
        by_name(path for path in paths if path.suffix.lower() in VIDEO_SUFFIXES)
        | by_name(path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES)
        | by_name(filter(Path.is_dir, paths), lambda path: path.name.removesuffix("_maps"))
        | by_name(path for path in paths if path.suffix.lower() == ".npz")
    )
    videos = dataset.split(config.evaluation.split)
    if missing := [video.name for video in videos if video.name not in found]:
        raise UserError(f"{folder} lacks maps for: {', '.join(missing)}. Add NAME.npz for each.")

    def predict(video: "Video") -> evaluator.Predictions:
        scored = video.times[video.truth.known]
        geometry = Geometry(stereo=video.stereo, coverage=video.truth.coverage)
        return {
            MODEL: StoredMaps(found[video.name]).timed(
                video.times, scored, video.duration, geometry
            )
        }

    asked = config.evaluation
    about = {"dataset": dataset.name, "split": asked.split, "convention": asked.convention}
    return evaluator.score_split(dataset, asked.split, predict, asked.convention), about


def _clock(maps: StoredMaps, gaze: Gaze | StoredMaps, fps: float | None) -> np.ndarray:
    """Frame times where the video is not at hand."""
    if isinstance(gaze, StoredMaps):
        if gaze.times is None and not fps and maps.count != gaze.count:
            raise UserError(
                f"{gaze.path} has no times. Give --video, or the frame rate with --fps."
            )
        by_number = np.arange(gaze.count) / (fps or 30)
        shared = by_number if fps or maps.times is None else maps.times
        return shared if gaze.times is None else gaze.times
    if not gaze.timed:
        return np.zeros(1)
    last = np.nanmax(gaze.start + gaze.duration)
    if gaze.in_frames and not fps:
        if maps.count <= last:
            raise UserError(
                f"{gaze.origin} counts frames, and {maps.path} does not have a map for each. "
                "Give --video, or the video's frame rate with --fps."
            )
        return np.arange(maps.count) / 30 if maps.times is None else maps.times
    if not fps and maps.times is None:
        raise UserError(f"{maps.path} has no times. Give --video, or the frame rate with --fps.")
    rate = fps or min(gaze.sampling_rate, _HIGHEST_RATE)
    seconds = (
        maps.count / rate if maps.times is None else maps.times[-1] + max(maps.times[0], 1 / rate)
    )
    gaze.check_fits(seconds, rate, partial=True)
    return np.arange(round(last if gaze.in_frames else min(last, seconds + 2) * rate) + 1) / rate


def score_one(
    path: Path, truth_path: Path, video: Path | None, options: ReadOptions, convention: str
) -> Scored:
    """Scores one video or still. With its file at hand, times and baselines come from that."""
    maps, frames = StoredMaps(path), None
    single = SingleVideo.of_files(video, truth_path, options, is_still=maps.count == 1)
    if single.source:
        frames = read_frames(single.source, GRID.height, spectrogram=False)
        times, length = single.frame_times(), single.source.pictures.duration
    else:
        times = _clock(maps, single.recorded, options.fps)
        length = 4 * times[-1]  # Gaze may end early, but not in a video's first quarter.
    truth, geometry = single.truth(times), single.source.geometry if single.source else Geometry()
    predictions = {MODEL: maps.timed(times, times[truth.known], length, geometry)}
    priors = {"equator_prior": baselines.equator_prior()}
    about = {"dataset": truth_path.name, "split": "all", "convention": convention}
    return [score_video(path.stem, truth, predictions, convention, frames, priors)], about
