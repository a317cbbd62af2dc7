"""Learned preferences for places: a position prior, and a screen's centre bias.

A network that commutes with yaw cannot learn that viewers favour the front. These can.
"""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from avsal_jax.inputs import Inputs
from avsal_jax.sphere.grid import Grid
from avsal_jax.sphere.resampling import interpolation


def _azimuths(inputs: Inputs, grid: Grid) -> Float[Array, "B W"]:
    """Of each column before augmentation, in radians from -π to π."""
    turned = (grid.azimuth[None].astype(np.float32) - inputs.front[:, None] + 180) % 360 - 180
    return jnp.radians(jnp.where(inputs.mirrored[:, None], -turned, turned))


class PositionPrior(nn.Module):
    """Log-density as a Fourier series in azimuth for each of a few latitudes.

    It turns and mirrors with an augmented window. Without `front_prior`, each latitude gets its
    mean density, so the prior no longer knows where the front is.
    """

    latitude_power: float = 1.0
    front_power: float = 1.0
    latitudes: int = 32
    harmonics: int = 10

    @nn.compact
    def __call__(self, inputs: Inputs, grid: Grid) -> Float[Array, "B H W"]:
        level = self.param("latitude", nn.initializers.zeros, (self.latitudes,))
        waves = self.param("azimuth", nn.initializers.zeros, (self.latitudes, 2 * self.harmonics))
        rows = interpolation(self.latitudes, grid.height).astype(np.float32)

        orders = np.arange(1, self.harmonics + 1, dtype=np.float32)
        phases = _azimuths(inputs, grid)[:, None] * orders[None, :, None]
        basis = jnp.concatenate([jnp.cos(phases), jnp.sin(phases)], axis=1)
        # At a pole all azimuths are one point.
        fading = rows * np.cos(np.radians(grid.elevation, dtype=np.float32))[:, None]
        frontal = jnp.einsum("hl,lm,bmw->bhw", fading, waves, basis)

        def ring_mean(logs: Array) -> Array:
            return nn.logsumexp(logs, axis=-1, keepdims=True, b=1 / grid.width)

        profile = (rows @ level)[None, :, None] + ring_mean(frontal)
        preference = self.front_power * frontal - ring_mean(self.front_power * frontal)
        chosen = jnp.where(inputs.front_prior[:, None, None], preference, 0)
        return self.latitude_power * profile + chosen


class ScreenBias(nn.Module):
    """For each flat dataset, how its viewers favour the middle of their screen.

    It keeps that habit out of the other weights, and is of no use in a headset.
    """

    screens: int

    @nn.compact
    def __call__(self, inputs: Inputs, grid: Grid) -> Float[Array, "B H W"]:
        # At this scale, a unit of each term moves the logits as much as the other weights do.
        across = 2 * _azimuths(inputs, grid)[:, None]
        up = 2 * np.radians(grid.elevation, dtype=np.float32)[None, :, None]
        distance = jnp.sqrt(across**2 + up**2)
        terms = jnp.stack(jnp.broadcast_arrays(across**2, up**2, up, distance), axis=-1)
        weights = self.param("weights", nn.initializers.zeros, (self.screens * terms.shape[-1],))
        table = jnp.pad(weights.reshape(self.screens, -1), [(1, 0), (0, 0)])
        return jnp.einsum("bhwk,bk->bhw", terms, table[inputs.screen])
