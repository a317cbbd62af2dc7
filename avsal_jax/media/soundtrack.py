"""A reading of one audio track, and its samples on the video's clock."""

import dataclasses
import logging
import math
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from jaxtyping import Float32

from avsal_jax.errors import UserError
from avsal_jax.media import containers, mp4
from avsal_jax.sphere.sound import turn_matrix

# Where W, Y, Z and X lie, and the gains that make them SN3D.
CONVENTIONS = {
    "ambix": ((0, 1, 2, 3), (1, 1, 1, 1)),
    "n3d": ((0, 1, 2, 3), (1, 3**-0.5, 3**-0.5, 3**-0.5)),
    "fuma": ((0, 2, 3, 1), (2**0.5, 1, 1, 1)),
    "tbe": ((0, 1, 3, 2), (1, -1, 1, 1)),
    "youtube-5.1": ((2, 1, 4, 0), (1, 1, 1, 1)),
}
_LOUDEST = 2.0**16  # Some programs write floats on the scale of 16-bit integers. More is a glitch.
_JITTER = 0.01  # Timestamps stray from the sample count by less, unless there is a real gap.
_LATE = 3  # seconds of silence after which a short track is worth a line
log = logging.getLogger(__name__)

type Samples = Float32[np.ndarray, "channels n"]


@dataclasses.dataclass(frozen=True)
class Soundtrack:
    """A reading of one audio track.

    Attributes:
        track: Its number among the file's audio tracks.
        stream: Its number among all of the file's streams.
        layout: FFmpeg's name for the loudspeakers that the file claims.
        convention: A choice of `--audio-format`.
        basis: What that conclusion rests on.
        picks: The channels that hold W, Y, Z and X.
        shift: Seconds to add to its timestamps to reach the video's clock.
    """

    path: Path
    track: int
    stream: int
    codec: str
    rate: int
    channels: int
    layout: str
    convention: str = "plain"
    basis: str = ""
    picks: tuple[int, ...] = ()
    shift: float = 0.0
    yaw: float = 0.0
    tag: mp4.SpatialAudio | None = None

    @property
    def directional(self) -> bool:
        return self.convention != "plain"

    @property
    def to_ambix(self) -> Float32[np.ndarray, "4 channels"]:
        """The matrix from the file's channels to W, Y, Z, X. Plain sound becomes W alone."""
        matrix = np.zeros((4, self.channels))
        if self.directional:
            matrix[range(4), self.picks] = CONVENTIONS[self.convention][1]
        else:
            matrix[0] = 1 / self.channels
        return (turn_matrix(self.yaw) @ matrix).astype(np.float32)


def _samples_of(frame: av.AudioFrame) -> Samples:
    """Floats in the file's own channel order. FFmpeg's remix would treat them as loudspeakers."""
    raw = frame.to_ndarray()
    raw = raw if frame.format.is_planar else raw.reshape(frame.samples, -1).T
    if raw.dtype.kind == "f":
        return np.where(np.abs(raw) <= _LOUDEST, raw, 0).astype(np.float32, copy=False)
    half_range = 2.0 ** (8 * raw.itemsize - 1)
    return raw.astype(np.float32) / half_range - (raw.dtype.kind == "u")


def decode(sound: Soundtrack, start: float = -math.inf) -> Iterator[tuple[float | None, Samples]]:
    """Blocks as they are stored, with their times on the video's clock, from before `start`."""
    run_up = 1  # Codecs need some sound before they give the right samples.
    for frame in containers.decoded(sound.path, sound.stream, start - sound.shift - run_up):
        samples = _samples_of(frame)
        if (len(samples), frame.sample_rate) != (sound.channels, sound.rate):
            raise UserError(
                f"{sound.path}: the sound changes its channels or rate at {frame.time:.1f} s. "
                "Encode it again in one format."
            )
        yield None if frame.time is None else frame.time + sound.shift, samples


def _silence(sound: Soundtrack, first: int, stop: float) -> Iterator[tuple[int, Samples]]:
    while first < stop:
        count = int(min(stop - first, sound.rate // 4))
        yield first, np.zeros((sound.channels, count), np.float32)
        first += count


def read_samples(
    sound: Soundtrack, start: float, longest_silence: float = math.inf
) -> Iterator[tuple[int, Samples]]:
    """Blocks from `start` on the video's clock, each with the number of samples since `start`.

    Silence fills what is missing, the end too, for at most `longest_silence` seconds at a time.
    """
    written, expected, most = 0, None, longest_silence * sound.rate
    for time, samples in decode(sound, start):
        stamped = round((sound.shift if time is None else time) * sound.rate)
        stamped -= round(start * sound.rate)
        if expected is None or (
            time is not None and abs(stamped - expected) > _JITTER * sound.rate
        ):
            expected = stamped
        yield from _silence(sound, written, min(expected, written + most))
        written = max(written, expected)
        fresh = samples[:, written - expected :]
        if fresh.size:
            yield written, fresh
        expected += samples.shape[1]
        written += fresh.shape[1]
    # This is only reached when sound is wanted beyond the track's end.
    late = written + min(_LATE * sound.rate, most)
    yield from _silence(sound, written, late)
    if written:
        end = start + written / sound.rate
        log.warning("%s: the sound ends at %.1f s; silence follows.", sound.path, end)
    yield from _silence(sound, int(late), written + most)
