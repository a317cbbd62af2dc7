"""Spherical max pooling."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int8

from avsal_jax.sphere.grid import Grid
from avsal_jax.sphere.sampling import sample
from avsal_jax.sphere.taps import pool_taps


@jax.jit
def max_pool(x: Float[Array, "B *T H W C"]) -> Float[Array, "B *t h w C"]:
    """Halves pictures `[B, H, W, C]`, or clips `[B, T, H, W, C]` in time as well.

    Each output is the maximum over the taps of `conv`, spaced as on the fine grid and centred on
    the coarse grid's pixel and on frames 0, 2, 4 and so on.
    """
    *leading, height, width, channels = x.shape
    if height % 2 or width % 2:
        raise ValueError(f"max_pool needs an even height and width, but got x {x.shape}.")
    pictures = x.reshape(-1, height, width, channels)
    # One picture at a time stays in a CPU's cache, but would leave an accelerator idle.
    on_cpu = jax.default_backend() == "cpu"
    pooled = jax.lax.map(_pool_picture, pictures) if on_cpu else jax.vmap(_pool_picture)(pictures)
    pooled = pooled.reshape(*leading, *pooled.shape[1:])
    if x.ndim == 4:
        return pooled
    frames = x.shape[1]
    spans = [slice(max(centre - 1, 0), centre + 2) for centre in np.arange(0, frames, 2)]
    return jnp.stack([pooled[:, span].max(axis=1) for span in spans], axis=1)


def _samples(x: Float[Array, "H W C"]) -> Float[Array, "h w 9 C"]:
    return sample(x[None], pool_taps(Grid(*x.shape[:2])), step=2)


def _pool_and_choose(x: Float[Array, "H W C"]) -> tuple[Array, Int8[Array, "h w C"]]:
    # Without the barrier XLA samples once for the maximum and again for its place.
    first, *others = jnp.unstack(jax.lax.optimization_barrier(_samples(x)), axis=2)
    best, winner = first, jnp.zeros_like(first, jnp.int8)
    for tap, values in enumerate(others, start=1):
        best, winner = jnp.maximum(best, values), jnp.where(values > best, tap, winner)
    return best, winner


@jax.custom_vjp
def _pool_picture(x: Float[Array, "H W C"]) -> Float[Array, "h w C"]:
    """Its own gradient keeps one byte an output, where autodiff would keep all nine samples."""
    return _pool_and_choose(x)[0]


def _pool_backward(winner: Int8[Array, "h w C"], dy: Array) -> tuple[Array]:
    x = jnp.zeros_like(dy, shape=(2 * dy.shape[0], 2 * dy.shape[1], dy.shape[2]))
    routed = jnp.where(winner[:, :, None] == np.arange(9)[:, None], dy[:, :, None], 0)
    return jax.vjp(_samples, x)[1](routed)


_pool_picture.defvjp(_pool_and_choose, _pool_backward)
