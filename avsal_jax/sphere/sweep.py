"""The loop inside the convolution: a block of rows at a time, so that all it makes stays in cache.

In a block it combines the frames as a time plan says, samples the nine taps, multiplies by one
matrix for each of the plan's products, and combines those into frames again. Only the results
are as large as the input: on a CPU, touching fresh memory costs more than the arithmetic does.
"""

import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from avsal_jax.sphere.sampling import sample, sample_planes
from avsal_jax.sphere.taps import Taps
from avsal_jax.sphere.timeplans import Products, combine

# Values in a block: what fits a CPU's cache, and what bounds an accelerator's memory.
_CPU_BLOCK, _ACCELERATOR_BLOCK = 2**21, 2**28
_FEWEST_PIXELS = 1024  # Matrix products with fewer rows run slowly.
_FEWEST_ROWS = 4  # A block also reads a few rows above and below its own.
_FEW_CHANNELS = 32  # Below this a CPU vectorises along pixels, and not along channels.


class Swept(NamedTuple):
    """A convolution, and the gradients of its inner product with `against`."""

    y: Array
    d_x: Array
    d_kernel: Array


class _Block(NamedTuple):
    clips: int
    rows: int
    products: int  # How many of the plan's are worked on at once: all, or one.


def _block_size(shape: tuple[int, ...], products: int, outputs: int) -> _Block:
    batch, _, height, width, channels = shape
    values = _CPU_BLOCK if jax.default_backend() == "cpu" else _ACCELERATOR_BLOCK
    fewest = min(max(_FEWEST_PIXELS // width, _FEWEST_ROWS), batch * height)
    together = products if products * 9 * channels * fewest * width <= values else 1
    most = max(values // (width * (together * 9 * channels + products * outputs)), fewest)
    clips = max(n for n in range(1, batch + 1) if batch % n == 0 and n <= max(most // height, 1))
    return _Block(clips, math.ceil(height / math.ceil(height / most)), together)


def _multiply(
    bands: Float[Array, "P N H W C"],
    kernels: Float[Array, "P 9 Cin Cout"],
    taps: Taps,
    adjoint: bool,
    against: Array | None,
) -> tuple[Array, Any, Any]:
    """P convolutions without time, as `Swept` lists them. No operand is ever transposed.

    The axes are p, the product; m, the pixel; k, the tap and sampled channel; o, the other channel.
    """
    count, depth = len(bands), 9 * bands.shape[-1]
    planar = bands.shape[-1] < _FEW_CHANNELS and jax.default_backend() == "cpu"
    sizes = {"p": count, "k": depth, "m": -1, "o": -1}
    patch, matrix = "pkm" if planar else "pmk", "pok" if adjoint else "pko"

    def patches_of(bands: Array) -> Array:
        pictures = bands.reshape(-1, *bands.shape[2:])
        samples = sample_planes(bands, taps) if planar else sample(pictures, taps)
        return jax.lax.optimization_barrier(samples).reshape([sizes[axis] for axis in patch])

    def matrices_of(kernels: Array) -> Array:
        ordered = kernels.swapaxes(1, 2) if adjoint else kernels
        return ordered.reshape([sizes[axis] for axis in matrix])

    patches, back_to_bands = jax.vjp(patches_of, bands)
    matrices, back_to_kernels = jax.vjp(matrices_of, kernels)
    if planar and matrices.size < count * depth * _FEW_CHANNELS:
        y = jax.lax.optimization_barrier(jnp.einsum(f"{patch},{matrix}->pom", patches, matrices)).mT
    else:
        y = jnp.einsum(f"{patch},{matrix}->pmo", patches, matrices)
    if against is None:
        return y, None, None
    against = against.reshape(y.shape)
    (d_bands,) = back_to_bands(jnp.einsum(f"pmo,{matrix}->{patch}", against, matrices))
    (d_kernels,) = back_to_kernels(jnp.einsum(f"pmo,{patch}->{matrix}", against, patches))
    return y, d_bands, d_kernels


def sweep(
    x: Float[Array, "B T H W C"],
    kernel: Float[Array, "K 9 Cin Cout"],
    plan: Products,
    taps: Taps,
    adjoint: bool = False,
    against: Float[Array, "B T H W outputs"] | None = None,
) -> Swept:
    """Convolves `x`, from Cin to Cout or, if `adjoint`, back. What is not used is not run."""
    batch, frames, height, width, channels = x.shape
    outputs = kernel.shape[2 if adjoint else 3]
    block = _block_size(x.shape, len(plan.kernel), outputs)
    band_rows = min(block.rows + 2 * taps.reach, height)

    def visit(sums: Swept, corner: tuple[Array, Array]) -> tuple[Swept, None]:
        clip, row = corner
        top = jnp.minimum(row, height - block.rows)
        band_top = jnp.clip(top - taps.reach, 0, height - band_rows)
        rows = top + jnp.arange(block.rows)
        sources, shifts, weights = (jnp.asarray(table)[:, rows] for table in taps)
        # The lowest block may overlap the next. It goes first, and leaves those rows at zero.
        own_taps = Taps(sources - band_top, shifts, weights * (rows >= row)[:, None])

        def cut(clips: Array, first: Array, count: int) -> Array:
            line = clips.size // (batch * frames * height)
            start, size = (clip, 0, first * line), (block.clips, frames, count * line)
            part = jax.lax.dynamic_slice(clips.reshape(batch, frames, -1), start, size)
            return part.swapaxes(0, 1).reshape(frames, -1)

        def paste(clips: Array, first: Array, part: Array) -> Array:
            part = part.reshape(frames, block.clips, -1, *clips.shape[3:]).swapaxes(0, 1)
            return jax.lax.dynamic_update_slice(clips, part, (clip, 0, first, 0, 0))

        def multiply(d_kernel: Array, step: Any) -> tuple[Array, Any]:
            shares, bands, others = step
            bands = bands.reshape(-1, block.clips, band_rows, width, channels)
            kernels = combine(shares, kernel, fused=True)
            y, d_bands, part = _multiply(bands, kernels, own_taps, adjoint, others)
            if part is not None:
                d_kernel += combine(shares.T, part.astype(d_kernel.dtype), fused=True)
            return d_kernel, (y, d_bands)

        bands = jax.lax.optimization_barrier(combine(plan.input, cut(x, band_top, band_rows)))
        others = None if against is None else combine(plan.output.T, cut(against, top, block.rows))
        steps = jax.tree.map(
            lambda array: array.reshape(-1, block.products, array.shape[1]),
            (plan.kernel, bands, others),
        )
        d_kernel, parts = jax.lax.scan(multiply, sums.d_kernel, steps)
        products, d_bands = jax.tree.map(lambda array: array.reshape(len(bands), -1), parts)
        y, d_x = paste(sums.y, top, combine(plan.output, products, fused=True)), sums.d_x
        if d_bands is not None:
            d_band = cut(d_x, band_top, band_rows) + combine(plan.input.T, d_bands)
            d_x = paste(d_x, band_top, d_band)
        return Swept(y, d_x, d_kernel), None

    corners = list(itertools.product(range(0, batch, block.clips), range(0, height, block.rows)))
    # All of y is overwritten. XLA would share zeros between layers and copy them for each, and
    # would fill on one thread if the first axis were 3, 5 or 7.
    y = jax.lax.optimization_barrier(jnp.full(x.size // channels * outputs, x[0, 0, 0, 0, 0]))
    d_kernel = jnp.zeros_like(x, jnp.promote_types(x.dtype, jnp.float32), shape=kernel.shape)
    start = Swept(y.reshape(*x.shape[:-1], outputs), jnp.zeros_like(x), d_kernel)
    sums, _ = jax.lax.scan(visit, start, tuple(np.transpose(corners)), reverse=True)
    return sums._replace(d_kernel=sums.d_kernel.astype(kernel.dtype))
