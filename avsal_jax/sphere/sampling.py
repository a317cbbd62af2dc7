"""Reading pictures at a kernel's taps.

`taps` hold only the R rows to be sampled, and count source rows from the top of what is given,
which may be a band of the whole.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from avsal_jax.sphere.taps import Taps


def _blend(read: Callable[[Array], Array], indices: Array, weights: Array) -> Array:
    """Σₖ weights[k] × read(indices[k]), where each index reads a run of values."""
    # Without the barrier XLA redoes the arithmetic of the indices for every value.
    terms = zip(*jax.lax.optimization_barrier((indices, weights)), strict=True)
    return jnp.asarray(sum(read(where) * weight[..., None] for where, weight in terms))


def sample(
    pictures: Float[Array, "N H W C"], taps: Taps, step: int = 1
) -> Float[Array, "rows columns 9 C"]:
    """The nine bilinear samples around every `step`-th pixel of N × R rows."""
    count, height, width, channels = pictures.shape
    rows, shifts, weights = (jnp.tile(table, (1, count, 1))[:, :, None] for table in taps)
    rows += jnp.repeat(height * jnp.arange(count), taps.rows.shape[1])[:, None, None]
    columns = shifts + jnp.arange(0, width, step, dtype=shifts.dtype)[:, None]
    indices = rows * width + jax.lax.rem(columns, columns.dtype.type(width))

    def read(where: Array) -> Array:
        pixels = pictures.reshape(-1, channels)
        return pixels.at[where].get(mode="promise_in_bounds", wrap_negative_indices=False)

    return _blend(read, indices, weights).astype(pictures.dtype)


def sample_planes(pictures: Float[Array, "P N H W C"], taps: Taps) -> Float[Array, "rows W"]:
    """The same samples as rows in the order (P, 9, C, N, R), which vectorises for few channels."""
    groups, count, height, width, channels = pictures.shape
    # In a row that is laid out twice, every circular shift is one slice.
    lines = jnp.moveaxis(pictures, -1, 1).reshape(-1, 1, width)
    twice = jax.lax.optimization_barrier(jnp.broadcast_to(lines, (len(lines), 2, width))).ravel()
    rows, shifts, weights = (table.mT[:, None, :, None, None] for table in taps)
    planes = jnp.arange(groups * channels * count).reshape(groups, 1, channels, count, 1)
    starts = (planes * height + rows) * 2 * width + shifts
    # Filled while flat, the tables would cost several divisions for each entry.
    tables = jax.lax.optimization_barrier(jnp.broadcast_arrays(starts, weights))

    def read(where: Array) -> Array:
        axes = jax.lax.GatherDimensionNumbers((1,), (), (0,))
        return jax.lax.gather(twice, where[:, None], axes, (width,), mode="promise_in_bounds")

    return _blend(read, *(table.reshape(len(table), -1) for table in tables)).astype(twice.dtype)
