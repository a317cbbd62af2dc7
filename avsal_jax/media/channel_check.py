"""Whether a track's channels can be AmbiX, judged from the sound alone.

The thresholds sit between what real recordings measure; docs/media.md gives the rules.
"""

import av
import numpy as np
from jaxtyping import Float

from avsal_jax.errors import UserError
from avsal_jax.inputs import BAND_EDGES
from avsal_jax.media.soundtrack import Soundtrack, decode
from avsal_jax.media.spectra import MOMENT_SECONDS, band_moments
from avsal_jax.sphere.sound import SILENCE

_SILENT = 0.01  # A channel with less than this share of another's energy is silent beside it.
_MOST_AMBIX_RATIO = 1.5  # Y, Z and X together carry W's energy in AmbiX, and twice that in FuMa.
_DIFFUSE = 0.2  # Directness is 1 for a lone source, and 0 for sound from all sides.
_CODECS_WITH_LFE = ("aac", "ac3", "eac3", "dca", "opus", "vorbis")
_NAME_THEM = "name the channels that hold W, Y, Z and X with --audio-channels, as in 1,2,0,3"

type Heard = Float[np.ndarray, "blocks bands 4 4"]


def _listen(sound: Soundtrack, channels: tuple[int, ...], seconds: float) -> Heard | None:
    """The moments of four channels in the first `seconds` of sound. None if all is silent."""
    blocks, pending, count = [], [], 0
    for _, samples in decode(sound):
        if np.square(samples[list(channels)]).mean() > SILENCE:
            pending.append(samples[list(channels)])
            count += samples.shape[1]
        if count >= MOMENT_SECONDS * sound.rate:
            blocks.append(band_moments(np.hstack(pending), sound.rate))
            seconds, pending, count = seconds - count / sound.rate, [], 0
        if seconds <= 0:
            break
    if not blocks:
        return None
    # One bang or one bad sample must not outweigh all the rest.
    energies = np.einsum("nbii->n", np.array(blocks, float))
    loud = np.quantile(energies, 0.9, method="lower")
    weights = np.minimum(loud / energies, 1) ** 2
    return np.array(blocks) * weights[:, None, None, None]


def _energies(heard: Heard) -> Float[np.ndarray, " 4"]:
    return np.einsum("nbii->i", heard)


def _check_omni(sound: Soundtrack, heard: Heard, channel: int) -> None:
    omni, *others = _energies(heard)
    if omni < _SILENT * sum(others):
        raise UserError(
            f"{sound.path}: audio channel {channel} is silent while others sound, so it cannot be "
            f"W, which hears everything. Either {_NAME_THEM}, or pass --audio-format plain."
        )


def check_tagged(sound: Soundtrack) -> None:
    """Tools tag a track without looking at it."""
    if (heard := _listen(sound, sound.picks, seconds=3)) is not None:
        _check_omni(sound, heard, sound.picks[0])


def check_bandwidth(sound: Soundtrack) -> None:
    """Encoders for surround sound keep only the bass of the channel that they take for LFE."""
    speakers = [channel.name for channel in av.AudioLayout(sound.layout).channels]
    lfe = speakers.index("LFE") if "LFE" in speakers else None
    if lfe not in sound.picks or not sound.codec.endswith(_CODECS_WITH_LFE):
        return
    if (heard := _listen(sound, sound.picks, seconds=10)) is None:
        return
    treble, place = _energies(heard[:, BAND_EDGES.index(500) + 1 :]), sound.picks.index(lfe)
    if treble[place] < 1e-3 * treble.max():
        raise UserError(
            f"{sound.path}: audio channel {lfe}, which should be {'WYZX'[place]}, holds only bass, "
            f"since the {sound.codec} encoder took it for the LFE channel of {sound.layout}. Give "
            "the original sound as --audio, or pass --audio-format plain to go without direction."
        )


def _doubt(sound: Soundtrack, cause: str) -> UserError:
    return UserError(
        f"{sound.path} has {sound.channels} untagged audio channels that may not be AmbiX: "
        f"{cause}. Pass --audio-format fuma, ambix, n3d or plain (loudspeaker channels), or "
        f"{_NAME_THEM}."
    )


def reason_for_ambix(sound: Soundtrack) -> str:
    """Why an untagged track may be taken as AmbiX. Raises if it may not."""
    heard = _listen(sound, (0, 1, 2, 3), seconds=30)
    if heard is None:
        return "which are all silent"
    _check_omni(sound, heard, 0)
    omni, first, second, third = energies = _energies(heard)
    ratio = (first + second + third) / omni
    coherence = np.square(heard.sum(axis=(0, 1))[0, 1:]).sum() / (ratio * omni**2 + SILENCE**2)
    is_one_source = coherence > 0.99
    # One signal in both is what a lone AmbiX source on the left gives, too.
    only_two = first > _SILENT * omni and max(second, third) < _SILENT**2 * first
    if only_two and not is_one_source:
        raise _doubt(sound, "only the first two sound, as in stereo")
    if 2 * np.linalg.norm(heard[..., 0, 1:], axis=-1).sum() < _DIFFUSE * energies.sum():
        return "whose sound has hardly any direction"
    # Most sound comes from near the horizon, so a silent channel is the height: AmbiX's 2, FuMa's
    # 3.
    if third < _SILENT * min(first, second) and min(first, second) > _SILENT * omni:
        raise _doubt(sound, "channel 3 is silent, as the height is in FuMa's order")
    # A lone FuMa source straight ahead, above or below the horizon, has a silent channel 2 too.
    if second < _SILENT * third and not (is_one_source and abs(ratio - 2) < 0.3):
        return "whose channel 2 is silent, as the height is in AmbiX's order"
    if ratio > _MOST_AMBIX_RATIO:
        raise _doubt(
            sound,
            f"the next three carry {ratio:.1f} times the energy of the first, "
            "where AmbiX gives 1 and FuMa 2",
        )
    return f"whose energy ratio, {ratio:.2f}, fits AmbiX's 1"
