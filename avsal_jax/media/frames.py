"""The one path from a file to model inputs, for datasets and predictions alike."""

import math
from collections.abc import Generator, Iterator

import numpy as np

from avsal_jax import outputs
from avsal_jax.background import ahead
from avsal_jax.errors import UserError
from avsal_jax.inputs import Frame
from avsal_jax.media import cuts, pictures
from avsal_jax.media.flattening import Flattener
from avsal_jax.media.sound_features import SoundAnalyser, silence
from avsal_jax.media.source import Source
from avsal_jax.sphere.grid import Grid
from avsal_jax.sphere.sound import energy_map

# Raise it whenever a file would give other frames, so that built datasets decode theirs again.
READING_VERSION = 2


def read_frames(
    source: Source, height: int, start: float = 0.0, end: float = math.inf, spectrogram: bool = True
) -> Generator[Frame]:
    """Streams frames, `height` × 2 `height`, from `start` to before `end` seconds.

    Without `spectrogram`, the log-mel is that of silence.
    """
    if not 0 <= start < end:
        raise UserError(f"The start ({start} s) must be at least 0 and before the end ({end} s).")
    analyser = SoundAnalyser(source.sound, start, spectrogram) if source.sound else None
    return _frames(source, analyser, height, start, end)


def _flattened(
    source: Source, height: int, start: float, end: float
) -> Iterator[tuple[float, np.ndarray]]:
    coverage, grid = source.geometry.coverage, Grid(height, 2 * height)
    rows, columns = coverage.picture_shape(grid)
    flatten = Flattener(source.geometry, rows, width=columns)
    for time, frame in pictures.decode(source.pictures, start, end, least_width=2 * columns):
        picture = np.ascontiguousarray(flatten(frame).to_ndarray())
        yield time, picture if coverage.is_whole else coverage.placed(picture, grid)


def _frames(
    source: Source, analyser: SoundAnalyser | None, height: int, start: float, end: float
) -> Generator[Frame]:
    # With its surroundings, a span has the cuts of a whole run.
    margin = 1.2 * cuts.SURROUNDINGS
    flattened = ahead(_flattened(source, height, max(start - margin, 0), end + margin), 8)
    quiet, coverage, is_empty = silence(), source.geometry.coverage, True
    covered = coverage.mask(Grid(height, 2 * height))
    for time, cut, picture in cuts.with_cuts(flattened, covered):
        if start <= time + pictures.TOLERANCE < end:
            is_empty = False
            moments, mel = analyser.at(time) if analyser else quiet
            yield Frame(time, cut, picture, moments, mel, coverage)
    if is_empty:
        raise UserError(
            f"{source.path} has no frame in the span from {start} s on; it is "
            f"{source.pictures.duration or 0:.2f} s long. Change --start or --end."
        )


def write_features(frames: Iterator[Frame], destination: outputs.Destination) -> None:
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
    outputs.write_npz(destination, rows)
