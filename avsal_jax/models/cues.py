"""Cheap motion and sound features for every map. Nothing here is learned."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from avsal_jax import sphere
from avsal_jax.sphere.grid import Grid
from avsal_jax.sphere.sound import SILENCE, intensity

_GRAIN = 1.5  # Grey levels of change that are noise, of 255.
_NEAR, _WIDE = 3.0, 10.0  # σ in degrees of the two surroundings in which motion is pooled
_LOBE = np.radians(14)  # σ around a sound's direction
_QUIET, _AUDIBLE = -70.0, -50.0  # dB full scale between which a sound's pull fades in
_SOUND_MEMORY = 3  # frames; bridges the pauses between words


def _trailing_mean(frames: int, context: int, span: int) -> Float[np.ndarray, "own frames"]:
    """Averages the `span` frames up to each frame after the context."""
    lag = np.arange(context, frames)[:, None] - np.arange(frames)
    within = (lag >= 0) & (lag < span)
    return (within / within.sum(axis=1, keepdims=True)).astype(np.float32)


def motion_cues(
    frames: UInt8[Array | np.ndarray, "B T H W 3"], context: int, grid: Grid
) -> Float[Array, "B own h w cues"]:
    """How much each place changes now, lately, over the whole context, and against its past look.

    Each comes at two scales, and once more relative to the whole sphere, which tells a moving thing
    from a moving camera. All are zero for a still picture.
    """
    count, height = frames.shape[1:3]
    red, green, blue = jnp.unstack(jnp.asarray(frames, jnp.float32), axis=-1)
    grey = (red + green + blue) / 3
    if height > 2 * grid.height:
        grey = sphere.resize_maps(grey, Grid(2 * grid.height, 2 * grid.width))

    def over(values: Array, span: int) -> Array:
        return jnp.einsum("ot,bthw->bohw", _trailing_mean(count, context, span), values)

    def excess(change: Array) -> Array:
        return sphere.resize_maps(jnp.maximum(jnp.abs(change) - _GRAIN, 0), grid)

    steps = excess(jnp.diff(grey, axis=1, prepend=grey[:, :1]))
    spans = (1, max(context // 3, 2), context + 1)
    novelty = excess(grey[:, context:] - over(grey, context + 1))
    changes = jnp.stack([*(over(steps, span) for span in spans), novelty])
    near, wide = (jnp.maximum(sphere.blur(changes, sigma), 0) for sigma in (_NEAR, _WIDE))
    relative = near / (grid.mean(changes)[..., None, None] + 0.5)
    return jnp.moveaxis(jnp.log1p(jnp.concatenate([near, wide, relative])), 0, -1)


def sound_cues(
    moments: Float[Array | np.ndarray, "B T bands 4 4"], context: int, grid: Grid
) -> tuple[Float[Array, "B own h w bands"], Float[Array, "B own bands"]]:
    """A lobe around the direction of each band's sound, and each band's share of the loudness.

    A lobe's peak is 1 for one audible source, and 0 for diffuse sound, mono or silence.
    """
    memory = _trailing_mean(moments.shape[1], context, _SOUND_MEMORY)
    moments = jnp.einsum("ot,btfij->bofij", memory, moments, precision="highest")
    energy, vector = moments[..., 0, 0], intensity(moments)
    length = jnp.linalg.norm(vector, axis=-1)
    directness = 2 * length / (jnp.trace(moments, axis1=-2, axis2=-1) + SILENCE)
    level = 10 * jnp.log10(energy.sum(axis=-1, keepdims=True) + SILENCE)
    audible = jnp.clip((level - _QUIET) / (_AUDIBLE - _QUIET), 0, 1)

    unit = vector / jnp.maximum(length, SILENCE**2)[..., None]
    cosines = jnp.einsum("hwd,bofd->bohwf", grid.directions.astype(np.float32), unit)
    lobes = jnp.exp((cosines - 1) / _LOBE**2) * (directness * audible)[:, :, None, None]
    loudness = jnp.sqrt(energy)
    return lobes, audible * loudness / (loudness.sum(axis=-1, keepdims=True) + SILENCE)
