"""Which audio track to use, what its channels mean, and its samples on the video's clock."""

import dataclasses
import itertools
import logging
import math
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from jaxtyping import Float32

from avsal_jax.errors import UserError
from avsal_jax.media import containers, mp4
from avsal_jax.media.options import ReadOptions
from avsal_jax.media.pictures import Pictures
from avsal_jax.sphere.sound import SILENCE, turn_matrix

MOST_CHANNELS = 64
# Where W, Y, Z and X lie, and the gains that make them SN3D.
_CONVENTIONS = {
    "ambix": ((0, 1, 2, 3), (1, 1, 1, 1)),
    "n3d": ((0, 1, 2, 3), (1, 3**-0.5, 3**-0.5, 3**-0.5)),
    "fuma": ((0, 2, 3, 1), (2**0.5, 1, 1, 1)),
    "youtube-5.1": ((2, 1, 4, 0), (1, 1, 1, 1)),
}
# Full orders, with or without head-locked stereo. Six channels may as well be 5.1.
_AMBISONIC_COUNTS = {(order + 1) ** 2 + extra for order in range(1, 8) for extra in (0, 2)} - {6}
# Y, Z and X together carry W's energy in AmbiX, and twice that in FuMa.
_AMBIX_RATIOS = (0.2, 1.5)
_LISTEN_SECONDS = 30
_JITTER = 0.01  # Timestamps stray from the sample count by less, unless there is a real gap.
_LATE = 3  # seconds of silence after which a short track is worth a line
log = logging.getLogger(__name__)

type Samples = Float32[np.ndarray, "channels n"]


@dataclasses.dataclass(frozen=True)
class Soundtrack:
    """A reading of one audio track.

    Attributes:
        track: Its number among the file's audio tracks.
        convention: A choice of `--audio-format`.
        basis: What that conclusion rests on.
        picks: The channels that hold W, Y, Z and X.
        shift: Seconds to add to its timestamps to reach the video's clock.
    """

    path: Path
    track: int
    codec: str
    rate: int
    channels: int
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
            matrix[range(4), self.picks] = _CONVENTIONS[self.convention][1]
        else:
            matrix[0] = 1 / self.channels
        return (turn_matrix(self.yaw) @ matrix).astype(np.float32)


def _samples_of(frame: av.AudioFrame) -> Samples:
    """Floats in the file's own channel order. FFmpeg's remix would treat them as loudspeakers."""
    raw = frame.to_ndarray()
    raw = raw if frame.format.is_planar else raw.reshape(frame.samples, -1).T
    if raw.dtype.kind == "f":
        return np.nan_to_num(raw.astype(np.float32), posinf=0, neginf=0)
    half_range = 2.0 ** (8 * raw.itemsize - 1)
    return raw.astype(np.float32) / half_range - (raw.dtype.kind == "u")


def _decode(sound: Soundtrack, start: float) -> Iterator[tuple[float | None, Samples]]:
    with containers.opened(sound.path) as container:
        stream = container.streams.audio[sound.track]
        lead_in = start - sound.shift - 1  # Codecs need a run-up.
        if lead_in > containers.start_of(stream):
            container.seek(int(lead_in / stream.time_base), stream=stream)
        for frame in containers.decoded(sound.path, container, stream):
            samples = _samples_of(frame)
            if (len(samples), frame.sample_rate) != (sound.channels, sound.rate):
                raise UserError(
                    f"{sound.path}: the sound changes its channels or rate at {frame.time:.1f} s. "
                    "Encode it again in one format."
                )
            yield None if frame.time is None else frame.time + sound.shift, samples


def read_samples(sound: Soundtrack, start: float) -> Iterator[Samples]:
    """Gapless blocks from `start` on the video's clock, endless: silence fills what is missing."""
    first = round(start * sound.rate)
    written, expected = first, None
    for time, samples in _decode(sound, start):
        stamped = round((sound.shift if time is None else time) * sound.rate)
        if expected is None or (
            time is not None and abs(stamped - expected) > _JITTER * sound.rate
        ):
            expected = stamped
        while written < expected:
            gap = min(expected - written, sound.rate)
            yield np.zeros((sound.channels, gap), np.float32)
            written += gap
        fresh = samples[:, written - expected :]
        expected += samples.shape[1]
        written += fresh.shape[1]
        if fresh.size:
            yield fresh
    # This is only reached when sound is wanted beyond the track's end.
    for tenths in itertools.count():
        if tenths == 10 * _LATE:
            log.warning(
                "%s: the sound ends at %.1f s; silence follows.", sound.path, written / sound.rate
            )
        yield np.zeros((sound.channels, sound.rate // 10), np.float32)


def _energy_ratio(sound: Soundtrack) -> float | None:
    """The energy of channels 1 to 3 over that of channel 0, or None if all is silent."""
    energy, heard = np.zeros(4), 0
    for _, samples in _decode(sound, -math.inf):
        block = np.square(samples[:4], dtype=float).sum(axis=1)
        if block.sum() > SILENCE * samples.shape[1]:
            energy, heard = energy + block, heard + samples.shape[1]
        if heard > _LISTEN_SECONDS * sound.rate:
            break
    return float(energy[1:].sum() / max(energy[0], SILENCE)) if heard else None


def _convention(sound: Soundtrack, layout: str) -> tuple[str, str]:
    """The convention of a track that the user has not named, and the reason."""
    path, count = sound.path, sound.channels
    if sound.tag:
        if sound.tag.ordering or sound.tag.normalisation:
            raise UserError(
                f"{path}: its SA3D box names a convention other than ACN and SN3D. "
                "Say which with --audio-format (ambix, n3d or fuma)."
            )
        return "ambix", "tagged by an SA3D box"
    if layout.startswith("ambisonic") and count >= 4:
        return "ambix", f"the codec's layout is {layout}"
    if path.suffix.lower() == ".amb" and count >= 4:
        return "fuma", "an .amb file"
    if count == 6:
        raise UserError(
            f"{path} has six untagged audio channels, which can mean three things. Pass "
            "--audio-format ambix (W, Y, Z, X and head-locked stereo), youtube-5.1 (an older "
            "YouTube download) or plain (5.1 surround)."
        )
    if count not in _AMBISONIC_COUNTS:
        return "plain", {1: "mono", 2: "stereo"}.get(count, f"{count} untagged channels")
    ratio = _energy_ratio(sound)
    if ratio is None:
        return "ambix", f"{count} untagged channels, all silent"
    if not _AMBIX_RATIOS[0] < ratio < _AMBIX_RATIOS[1]:
        raise UserError(
            f"{path} has {count} untagged audio channels that may not be AmbiX: the next three "
            f"carry {ratio:.1f} times the energy of the first, where AmbiX gives 1 and FuMa 2. "
            "Pass --audio-format fuma, ambix, n3d or plain (loudspeaker channels)."
        )
    return "ambix", f"{count} untagged channels whose energy ratio, {ratio:.2f}, fits AmbiX's 1"


def _picks(sound: Soundtrack, convention: str) -> tuple[int, ...]:
    if convention == "plain":
        return ()
    picks: tuple[int, ...] = _CONVENTIONS[convention][0]
    if sound.tag and convention in ("ambix", "n3d"):
        if len(set(sound.tag.channels[:4])) < 4:
            raise containers.damaged(sound.path, "its SA3D box lacks a first-order channel")
        picks = sound.tag.channels[:4]
    if max(picks) >= sound.channels:
        raise UserError(
            f"{sound.path}: {convention} needs {max(picks) + 1} audio channels, but the track has "
            f"{sound.channels}. Choose another --audio-track or --audio-format."
        )
    return picks


def find_soundtrack(pictures: Pictures | None, options: ReadOptions) -> Soundtrack | None:
    """The track most likely to carry direction, from `options.audio` or else the video."""
    if options.audio:
        path = options.audio
        containers.check_file(path)
    elif pictures and pictures.kind == "video":
        path = pictures.path
    else:
        return None
    with containers.opened(path) as container:
        found = {}
        for track, stream in enumerate(container.streams.audio):
            if codec := stream.cctx:
                tag = mp4.spatial_audio(mp4.sample_entry(path, stream.index))
                # A separate file starts with the video's first frame.
                own = pictures and path == pictures.path
                origin = pictures.origin if pictures and own else containers.start_of(stream)
                sound = Soundtrack(path, track, codec.name, codec.sample_rate, codec.channels)
                shift = (options.audio_offset or 0) - origin
                found[track] = dataclasses.replace(sound, tag=tag, shift=shift), codec.layout.name
    if options.audio_track is not None and options.audio_track not in found:
        raise UserError(
            f"{path} has no audio track {options.audio_track}. It has: {list(found) or 'none'}."
        )
    if not found:
        if options.audio:
            raise UserError(f"{path} has no sound. Give another --audio file.")
        return None

    def promise(track: int) -> tuple[bool, ...]:
        sound, layout = found[track]
        tagged = bool(sound.tag) or layout.startswith("ambisonic")
        return (
            track == options.audio_track,
            tagged,
            sound.channels in _AMBISONIC_COUNTS,
            sound.channels == 6,
        )

    sound, layout = found[max(found, key=promise)]
    if sound.channels > MOST_CHANNELS:
        raise UserError(
            f"{path} has {sound.channels} audio channels, beyond the limit of {MOST_CHANNELS}. "
            "Keep the first four."
        )
    given = options.audio_format
    convention, basis = (given, "given") if given else _convention(sound, layout)
    return dataclasses.replace(
        sound,
        convention=convention,
        basis=basis,
        picks=_picks(sound, convention),
        yaw=options.audio_yaw or 0.0,
    )
