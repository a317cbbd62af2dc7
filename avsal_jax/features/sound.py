"""Where sound comes from, and what it is like."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from avsal_jax.inputs import MEL_FLOOR, Extractor, Feature, Inputs, Needs
from avsal_jax.sphere.grid import Grid
from avsal_jax.sphere.sound import SILENCE, intensity, turn_matrix

_LOBE = np.radians(14)  # σ around a sound's direction
_QUIET, _AUDIBLE = -70.0, -50.0  # dB full scale between which a sound's pull fades in
_MEMORY = 3  # frames; bridges the pauses between words
_RECENT_STEPS = 32  # of the log-mel's 10 ms
_XYZ = [3, 1, 2]  # where front, left and up lie among W, Y, Z and X


@dataclasses.dataclass(frozen=True)
class SoundDirection(Extractor):
    """For each frame and band, `vectors` towards the sound and its `shares` of the loudness.

    A vector's length is 1 for one audible source, and 0 for diffuse sound, mono or silence.
    """

    name = "sound_direction"
    sense = "aem"

    def __call__(self, window: Inputs, needs: Needs) -> Feature:
        moments = np.einsum("ot,tfij->ofij", needs.trailing_mean(_MEMORY), window.moments)
        energy = moments[..., 0, 0]
        level = 10 * np.log10(energy.sum(axis=-1, keepdims=True) + SILENCE)
        audible = ((level - _QUIET) / (_AUDIBLE - _QUIET)).clip(0, 1)
        gain = 2 * audible / (np.einsum("ofii->of", moments) + SILENCE)
        loudness = np.sqrt(energy)
        return {
            "vectors": intensity(moments) * gain[..., None],
            "shares": audible * loudness / (loudness.sum(axis=-1, keepdims=True) + SILENCE),
        }

    def turned(self, feature: Feature, share: float, mirror: bool) -> Feature:
        turn = turn_matrix(-360 * share, mirror)[np.ix_(_XYZ, _XYZ)].astype(np.float32)
        return feature | {"vectors": feature["vectors"] @ turn.T}

    def without(self, feature: Feature) -> Feature:
        return feature | {"vectors": np.zeros_like(feature["vectors"])}

    @staticmethod
    def lobes(feature: Feature, grid: Grid) -> Float[Array, "B own bands H W"]:
        """For a model: a lobe around each band's direction, as high as its vector is long."""
        lengths = jnp.linalg.norm(feature["vectors"], axis=-1)
        units = feature["vectors"] / jnp.maximum(lengths, SILENCE)[..., None]
        cosines = jnp.einsum("hwd,bofd->bofhw", grid.directions.astype(np.float32), units)
        return jnp.exp((cosines - 1) / _LOBE**2) * lengths[..., None, None]


@dataclasses.dataclass(frozen=True)
class Spectrum(Extractor):
    """`statistics` `[own, 128]`: each mel band's recent mean above silence, and its deviation."""

    name = "spectrum"
    sense = "spectrogram"

    def __call__(self, window: Inputs, needs: Needs) -> Feature:
        recent = window.mel[needs.context :, -_RECENT_STEPS:] - np.float32(np.log(MEL_FLOOR))
        return {"statistics": np.concatenate([recent.mean(axis=1), recent.std(axis=1)], axis=-1)}

    def turned(self, feature: Feature, share: float, mirror: bool) -> Feature:
        return feature
