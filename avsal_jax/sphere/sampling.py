"""Reading pictures at a kernel's taps, and the adjoint of that."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from avsal_jax.sphere.taps import Tap

type _Term = tuple[Int[Array, "R columns"], Float[Array, "R 1 1"]]


def _terms(
    shape: tuple[int, ...], taps: Sequence[Tap], rows: Int[Array, " R"], step: int, groups: int
) -> list[list[_Term]]:
    """For each tap, the flat pixel indices and the weights of its bilinear corners."""
    _, height, width, _ = shape
    picture, row = jnp.divmod(rows, len(taps[0].rows))
    # One table for all taps keeps the traced program small.
    sources, shifts, weights = (
        jnp.asarray(np.concatenate(tables, axis=1).T)[:, row, None]
        for tables in zip(*taps, strict=True)
    )
    owners = np.repeat(np.arange(len(taps)), [tap.rows.shape[1] for tap in taps])
    columns = jax.lax.rem(shifts + jnp.arange(0, width, step, dtype=shifts.dtype), np.int32(width))
    pixels = (picture[:, None] * height + sources) * width + columns
    # Without the barrier XLA redoes this arithmetic inside the loop over channels.
    indices = jax.lax.optimization_barrier(pixels * groups + (owners % groups)[:, None, None])
    return [
        [(indices[term], weights[term, ..., None]) for term in np.flatnonzero(owners == tap)]
        for tap in range(len(taps))
    ]


def sample(
    pictures: Float[Array, "N H W C"],
    taps: Sequence[Tap],
    rows: Int[Array, " R"],
    step: int = 1,
    groups: int = 1,
) -> list[Float[Array, "R columns channels"]]:
    """Each tap's bilinear samples along some output rows.

    Args:
        pictures: What is sampled.
        taps: Where.
        rows: Output rows, numbered through all pictures as if these stood one above the other.
        step: The distance between sampled columns.
        groups: 1 if every tap reads all channels, or the number of taps if each has its own.
    """
    pixels = pictures.reshape(-1, pictures.shape[-1] // groups)

    def read(indices: Array) -> Array:
        return pixels.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)

    return [
        jnp.asarray(sum(read(indices) * weights for indices, weights in corners), pictures.dtype)
        for corners in _terms(pictures.shape, taps, rows, step, groups)
    ]


def spread(
    samples: Sequence[Float[Array, "R columns C"]],
    taps: Sequence[Tap],
    shape: tuple[int, ...],
    step: int,
) -> Float[Array, "N H W C"]:
    """The adjoint of `sample` along all rows: adds each sample onto the pixels that made it."""
    pixels = jnp.zeros_like(samples[0], jnp.float32, shape=shape).reshape(-1, shape[-1])
    terms = _terms(shape, taps, jnp.arange(len(samples[0])), step, groups=1)
    for values, corners in zip(samples, terms, strict=True):
        for indices, weights in corners:
            pixels = pixels.at[indices].add(
                values * weights, mode="promise_in_bounds", wrap_negative_indices=False
            )
    return pixels.reshape(shape).astype(samples[0].dtype)
