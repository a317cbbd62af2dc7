"""The work done for one video of a build. Its result is kept, so a second try does not redo it."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from avsal_jax import outputs
from avsal_jax.datasets.settings import Trim
from avsal_jax.datasets.survey import Job
from avsal_jax.inputs import BANDS, MEL_BANDS, MEL_STEPS, Frame
from avsal_jax.media.frames import read_frames

# Trimming hides gaze and keeps the frames, so that the windows of an evaluation are exactly those
# of a prediction on the whole video. This many frames past the last gaze complete the last window.
_SPARE_FRAMES = 48


def _row_type(height: int) -> np.dtype:
    fields: list[Any] = [
        ("time", "<f8"),
        ("cut", "?"),
        ("picture", "u1", (height, 2 * height, 3)),
        ("moments", "<f4", (BANDS, 4, 4)),
        ("mel", "<f4", (MEL_STEPS, MEL_BANDS)),
    ]
    return np.dtype(fields, align=True)


def _until_trimmed(frames: Iterator[Frame], trim: Trim) -> Iterator[Frame]:
    kept = 0
    for frame in frames:
        kept += frame.time >= trim.skip_seconds - 1e-4
        if kept > (trim.max_frames or math.inf) + _SPARE_FRAMES:
            return
        yield frame


@dataclasses.dataclass(frozen=True)
class Stage:
    """One video's frames in a file whose name stands for all that they depend on."""

    job: Job
    number: int
    height: int
    path: Path

    def write(self, frames: Iterator[Frame]) -> None:
        row_type = _row_type(self.height)
        with (
            outputs.whole(outputs.Target(self.path, overwrite=True)) as scratch,
            scratch.open("wb") as file,
        ):
            for frame in frames:
                file.write(np.array(tuple(frame), row_type).tobytes())

    def run(self) -> None:
        if not self.path.exists():
            self.write(_until_trimmed(read_frames(self.job.source, self.height), self.job.trim))

    def index(self) -> dict[str, np.ndarray]:
        """Times, cuts and gaze for every frame."""
        rows = np.memmap(self.path, _row_type(self.height), "r")
        times = np.array(rows["time"])
        gaze = self.job.trim.points(self.job.gaze, times)
        return {"times": times, "cuts": np.array(rows["cut"]), "gaze": gaze}

    def examples(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Keyed records, one for each frame. This is what runs on a Beam worker too."""
        self.run()
        row_type, keys = _row_type(self.height), itertools.count(self.number << 32)
        name = self.job.name.encode(errors="backslashreplace")  # A file's name may not be UTF-8.
        with self.path.open("rb") as file:
            for points in self.index()["gaze"]:
                row = np.frombuffer(file.read(row_type.itemsize), row_type)[0]
                fields = {field: row[field] for field in Frame._fields}
                yield next(keys), {"video": name, "gaze": points, **fields}
