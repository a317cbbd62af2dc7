"""Gaze points to maps."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from avsal_jax.sphere.grid import Grid, directions_of

GAZE_SIGMA = 4.0  # degrees
# γ² as a series in t = 1 - cos γ, highest power first. It spares an arccos for every pixel and
# point, and changes a Gaussian up to `_WIDEST_SIGMA` by less than 3e-6 of its peak.
_SQUARED_ANGLE = [2 ** (n + 1) / (n**2 * math.comb(2 * n, n)) for n in range(4, 0, -1)]
_WIDEST_SIGMA = 15.0
_FAINTEST = -60.0  # exp of less is zero for every purpose, and slow once it is subnormal.


@functools.partial(jax.jit, static_argnames=("grid", "sigma"))
def gaze_density(
    points: Float[Array | np.ndarray, "*batch M 2"], grid: Grid, sigma: float = GAZE_SIGMA
) -> Float[Array, "*batch H W"]:
    """The sum of a Gaussian of great-circle distance, with peak 1, around each point.

    Args:
        points: (u, v). NaN marks a missing point.
        grid: The maps' size.
        sigma: In degrees, at most 15.
    """
    if not 0 < sigma <= _WIDEST_SIGMA:
        raise ValueError(f"sigma must lie between 0 and {_WIDEST_SIGMA} degrees, but is {sigma}.")
    azimuth = np.radians(grid.azimuth)[None, None, :]
    elevation = np.radians(grid.elevation)[None, :, None]
    terms = [term * -0.5 / math.radians(sigma) ** 2 for term in _SQUARED_ANGLE]

    def add(total: Array, direction: Array) -> tuple[Array, None]:
        front, left, up = direction.T[..., None, None]
        level = front * np.cos(azimuth) + left * np.sin(azimuth)
        # The barrier keeps what a whole row or column shares out of the loop over pixels.
        drop, level = jax.lax.optimization_barrier((1 - up * np.sin(elevation), level))
        versine = drop - level * np.cos(elevation)
        exponent = functools.reduce(lambda sum_, term: sum_ * versine + term, terms) * versine
        # A missing point's NaN fails the comparison too.
        return total + jnp.where(exponent > _FAINTEST, jnp.exp(exponent), 0), None

    *batch, count, _ = points.shape
    directions = directions_of(jnp.asarray(points, float)).reshape(math.prod(batch), count, 3)
    empty = jnp.zeros_like(directions, shape=(len(directions), *grid.shape))
    total, _ = jax.lax.scan(add, empty, directions.swapaxes(0, 1))
    return total.reshape(*batch, *grid.shape)
