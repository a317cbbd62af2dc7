"""The one path from a file to model inputs, for datasets and predictions alike."""

import math
from collections.abc import Generator, Iterator
from pathlib import Path

import numpy as np

from avsal_jax import outputs
from avsal_jax.background import ahead
from avsal_jax.errors import UserError
from avsal_jax.inputs import Frame
from avsal_jax.media import pictures
from avsal_jax.media.cuts import CutDetector
from avsal_jax.media.geometry import Flattener
from avsal_jax.media.listening import Listener, silence
from avsal_jax.media.source import Source
from avsal_jax.sphere.grid import Grid
from avsal_jax.sphere.sound import energy_map


def read_frames(
    source: Source, height: int, start: float = 0.0, end: float = math.inf
) -> Generator[Frame]:
    """Streams frames, `height` × 2 `height`, from `start` to before `end` seconds."""
    if not 0 <= start < end:
        raise UserError(f"The start ({start} s) must be at least 0 and before the end ({end} s).")
    return _with_sound(source, ahead(_flattened(source, height, start, end), 8), start)


def _flattened(
    source: Source, height: int, start: float, end: float
) -> Iterator[tuple[float, np.ndarray]]:
    flatten = Flattener(source.geometry, height)
    for time, frame in pictures.decode(source.pictures, start, end, least_width=4 * height):
        yield time, np.ascontiguousarray(flatten(frame).to_ndarray())


def _with_sound(
    source: Source, flattened: Iterator[tuple[float, np.ndarray]], start: float
) -> Generator[Frame]:
    listener = Listener(source.sound, start) if source.sound else None
    cuts, quiet, time = CutDetector(), silence(), None
    for time, picture in flattened:
        sound = listener.at(time) if listener else quiet
        yield Frame(time, cuts.is_cut(time, picture), picture, *sound)
    if time is None:
        raise UserError(
            f"{source.path} has no frame in the span from {start} s on; it is "
            f"{source.pictures.duration or 0:.2f} s long. Change --start or --end."
        )


def write_features(frames: Iterator[Frame], path: Path) -> None:
    """Writes `frames`, `aem`, `mel` and `times` for every frame."""
    rows = (
        {
            "frames": frame.picture,
            "aem": energy_map(frame.moments.sum(axis=0), Grid(*frame.picture.shape[:2])),
            "mel": frame.mel,
            "times": frame.time,
        }
        for frame in frames
    )
    outputs.write_npz(path, rows)
