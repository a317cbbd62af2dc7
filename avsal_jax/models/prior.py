"""A learned position prior.

A network that commutes with yaw cannot learn that viewers favour the front. This can.
"""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from avsal_jax.inputs import Inputs
from avsal_jax.sphere.grid import Grid
from avsal_jax.sphere.resampling import interpolation


class PositionPrior(nn.Module):
    """Log-density as a Fourier series in azimuth for each of a few latitudes.

    It turns and mirrors with an augmented window. Without `front_prior`, each latitude gets its
    mean density, so the prior no longer knows where the front is.
    """

    latitudes: int = 32
    harmonics: int = 10

    @nn.compact
    def __call__(self, inputs: Inputs, grid: Grid) -> Float[Array, "B H W"]:
        level = self.param("latitude", nn.initializers.zeros, (self.latitudes,))
        waves = self.param("azimuth", nn.initializers.zeros, (self.latitudes, 2 * self.harmonics))
        rows = interpolation(self.latitudes, grid.height).astype(np.float32)

        turned = jnp.radians(grid.azimuth[None].astype(np.float32) - inputs.front[:, None])
        azimuth = jnp.where(inputs.mirrored[:, None], -turned, turned)
        phases = (
            azimuth[:, None] * np.arange(1, self.harmonics + 1, dtype=np.float32)[None, :, None]
        )
        basis = jnp.concatenate([jnp.cos(phases), jnp.sin(phases)], axis=1)
        # At a pole all azimuths are one point.
        fading = rows * np.cos(np.radians(grid.elevation, dtype=np.float32))[:, None]
        frontal = jnp.einsum("hl,lm,bmw->bhw", fading, waves, basis)

        ring_mean = nn.logsumexp(frontal, axis=-1, keepdims=True, b=1 / grid.width)
        chosen = jnp.where(inputs.front_prior[:, None, None], frontal, ring_mean)
        return chosen + (rows @ level)[None, :, None]
