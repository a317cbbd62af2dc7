"""The work done for one video of a build. Its result is kept, so a second try does not redo it."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from avsal_jax import outputs
from avsal_jax.datasets.settings import Trim
from avsal_jax.datasets.store import THUMBNAIL_HEIGHT
from avsal_jax.datasets.survey import Job
from avsal_jax.datasets.truths import truth_maps, truth_points
from avsal_jax.inputs import Frame, frame_arrays
from avsal_jax.media.frames import read_frames

# Trimming hides gaze and keeps the frames, so that the windows of an evaluation are exactly those
# of a prediction on the whole video. This many frames past the last gaze complete the last window.
_SPARE_FRAMES = 48


def _until_trimmed(frames: Iterator[Frame], trim: Trim) -> Iterator[Frame]:
    kept = 0
    for frame in frames:
        kept += frame.time >= trim.skip_seconds - 1e-4
        if kept > (trim.max_frames or math.inf) + _SPARE_FRAMES:
            return
        yield frame


def _thumbnail(frame: Frame) -> Frame:
    size = (2 * THUMBNAIL_HEIGHT, THUMBNAIL_HEIGHT)
    small = Image.fromarray(frame.picture).resize(size, Image.Resampling.BOX)
    return frame._replace(picture=np.asarray(small))


@dataclasses.dataclass(frozen=True)
class Stage:
    """One video's frames in a file whose name stands for all that they depend on.

    Attributes:
        height: At which frames are read, and so their cuts are found.
        thumbnails: Whether they are stored smaller than that.
    """

    job: Job
    number: int
    height: int
    thumbnails: bool
    path: Path

    @property
    def _row_type(self) -> np.dtype:
        arrays = frame_arrays(THUMBNAIL_HEIGHT if self.thumbnails else self.height)
        fields: list[Any] = [(name, *layout) for name, layout in arrays.items()]
        return np.dtype([("time", "<f8"), ("cut", "?"), *fields], align=True)

    def write(self, frames: Iterator[Frame]) -> None:
        row_type, target = self._row_type, outputs.Target(self.path, overwrite=True)
        with outputs.whole(target) as scratch, scratch.open("wb") as file:
            for frame in frames:
                row = tuple(getattr(frame, name) for name in row_type.names or ())
                file.write(np.array(row, row_type).tobytes())

    def run(self) -> None:
        if not self.path.exists():
            frames = read_frames(self.job.source, self.height, spectrogram=not self.thumbnails)
            kept = _until_trimmed(frames, self.job.trim)
            self.write(map(_thumbnail, kept) if self.thumbnails else kept)

    def index(self) -> dict[str, np.ndarray]:
        """Times, cuts and gaze for every frame."""
        rows = np.memmap(self.path, self._row_type, "r")
        times = np.array(rows["time"])
        gaze = truth_points(self.job.truth, self.job.source, times, self.job.trim)
        return {"times": times, "cuts": np.array(rows["cut"]), "gaze": gaze}

    def write_maps(self, path: Path, times: np.ndarray) -> None:
        """The truth of a video that has maps in place of gaze."""
        with outputs.whole(path) as scratch, scratch.open("wb") as file:
            for one in truth_maps(self.job.truth, self.job.source, times, self.job.trim):
                file.write(one.astype("<f2").tobytes())

    def examples(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Keyed records, one for each frame. This is what runs on a Beam worker too."""
        self.run()
        row_type, keys = self._row_type, itertools.count(self.number << 32)
        name = self.job.name.encode(errors="backslashreplace")  # A file's name may not be UTF-8.
        with self.path.open("rb") as file:
            for points in self.index()["gaze"]:
                row = np.frombuffer(file.read(row_type.itemsize), row_type)[0]
                fields = {field: row[field] for field in row_type.names or ()}
                yield next(keys), {"video": name, "gaze": points, **fields}
