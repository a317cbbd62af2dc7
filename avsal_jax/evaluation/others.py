"""`avsal score`: any model's maps against gaze, on the same terms as our own evaluation."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from avsal_jax.datasets.description import by_name
from avsal_jax.datasets.loose import Loose
from avsal_jax.datasets.store import Video
from avsal_jax.errors import UserError
from avsal_jax.evaluation import baselines
from avsal_jax.evaluation.scoring import MODEL, VideoScores, Watched, score_video
from avsal_jax.evaluation.stored_maps import StoredMaps
from avsal_jax.gaze.samples import Gaze, has_gaze
from avsal_jax.media.frames import read_frames
from avsal_jax.media.pictures import VIDEO_SUFFIXES

_HIGHEST_RATE = 60

type Scored = tuple[list[VideoScores], dict[str, str]]  # with what they were scored on


def score_folder(folder: Path, config: ConfigDict, chosen: Collection[str] = ()) -> Scored:
    """Scores a dataset's split from a folder with NAME.npz, NAME.mp4 or NAME/ for each video."""
    from avsal_jax.evaluation import soundness, splits  # One video needs neither tfds nor Flax.

    if not folder.is_dir():
        raise UserError(
            f"{folder} is no folder. For one video, give its gaze file and no --config."
        )
    used = soundness.dataset_keys(config) | {
        "model.height",
        "evaluation.split",
        "evaluation.convention",
    }
    for key in sorted(set(chosen) - used):
        raise UserError(f"{key} has no effect on the scores of stored maps. Leave it out.")
    dataset = splits.evaluation_dataset(config, config.model.height)
    paths = sorted(folder.iterdir())
    # An .npz outranks images, and those an overlay, of the same name.
    found = (
        by_name(path for path in paths if path.suffix.lower() in VIDEO_SUFFIXES)
        | by_name(filter(Path.is_dir, paths), lambda path: path.name.removesuffix("_maps"))
        | by_name(path for path in paths if path.suffix.lower() == ".npz")
    )
    videos = dataset.split(config.evaluation.split)
    if missing := [video.name for video in videos if video.name not in found]:
        raise UserError(f"{folder} lacks maps for: {', '.join(missing)}. Add NAME.npz for each.")

    def predict(video: Video) -> splits.Predictions:
        return {
            MODEL: StoredMaps(found[video.name]).timed(
                video.times, video.times[video.watched], video.duration
            )
        }

    asked = config.evaluation
    about = {"dataset": dataset.name, "split": asked.split, "convention": asked.convention}
    return splits.score_split(dataset, asked.split, predict, asked.convention), about


def _clock(maps: StoredMaps, gaze: Gaze, fps: float | None) -> np.ndarray:
    """Frame times where the video is not at hand."""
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


def score_one(path: Path, loose: Loose, fps: float | None, convention: str) -> Scored:
    """Scores one video. With its file at hand, the times and the baselines come from that."""
    maps, frames = StoredMaps(path), None
    if loose.source:
        frames = read_frames(loose.source, baselines.GRID.height, spectrogram=False)
        times = loose.frame_times()
        length = loose.source.pictures.duration
    else:
        times = _clock(maps, loose.gaze, fps)
        length = 4 * times[-1]  # Gaze may end early, but not in a video's first quarter.
    points = loose.points(times)
    predictions = {
        MODEL: maps.timed(times, times[has_gaze(points)], length),
        "baselines/equator_prior": iter([(0.0, baselines.equator_prior())]),
    }
    scores = score_video(Watched(path.stem, times, points, frames), predictions, convention)
    return [scores], {
        "dataset": Path(loose.gaze.origin).name,
        "split": "all",
        "convention": convention,
    }
