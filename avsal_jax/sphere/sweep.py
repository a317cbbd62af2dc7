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
_FEW_CHANNELS, _FEW_OUTPUTS = 32, 64  # Fewer do not fill a CPU's loops, or its matrix tiles.


class Swept(NamedTuple):
    """A convolution, and the gradients of its inner product with `against`, or zeros."""

    y: Array
    d_x: Array
    d_kernel: Array


def _block_size(shape: tuple[int, ...], products: int, outputs: int) -> tuple[int, int, int]:
    """Its clips, its rows, and how many of the plan's products are made together: all, or one."""
    batch, _, height, width, channels = shape
    values = _CPU_BLOCK if jax.default_backend() == "cpu" else _ACCELERATOR_BLOCK
    pixels = min(max(_FEWEST_PIXELS, _FEWEST_ROWS * width), batch * height * width)
    together = products if products * 9 * channels * pixels <= values else 1
    fitting = values // (together * 9 * channels + products * outputs)
    # Products made together share the cost of a call, so each may be smaller.
    most = max(max(fitting, _FEWEST_PIXELS // min(together, 4)) // width, _FEWEST_ROWS)
    clips = max(n for n in range(1, batch + 1) if batch % n == 0 and n <= max(most // height, 1))
    return clips, math.ceil(height / math.ceil(height / most)), together


def _planar(channels: int) -> bool:
    """Whether samples lie channel by channel, so that a CPU vectorises along the pixels."""
    return channels < _FEW_CHANNELS and jax.default_backend() == "cpu"


def _planar_result(channels: int, outputs: int) -> bool:
    return _planar(channels) and outputs < _FEW_OUTPUTS


def _multiply(
    bands: Float[Array, "P N H W C"],
    kernels: Float[Array, "P 9 Cin Cout"],
    taps: Taps,
    adjoint: bool,
    against: Array | None,
) -> tuple[Array, Any, Any]:
    """P convolutions without time, and their gradients if there is `against`.

    The axes are p, the product; m, the pixel; k, the tap and sampled channel; o, the other channel.
    They are ordered as the values lie, since transposing a large kernel costs more than using it.
    """
    count, depth = len(bands), 9 * bands.shape[-1]
    planar = _planar(bands.shape[-1])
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
    outputs = matrices.shape[matrix.index("o")]
    result = "pom" if _planar_result(bands.shape[-1], outputs) else "pmo"
    y = jnp.einsum(f"{patch},{matrix}->{result}", patches, matrices)
    if against is None:
        return y, None, None
    against = against.reshape(count, -1, outputs)
    (d_bands,) = back_to_bands(jnp.einsum(f"pmo,{matrix}->{patch}", against, matrices))
    (d_kernels,) = back_to_kernels(jnp.einsum(f"pmo,{patch}->{matrix}", against, patches))
    return y, d_bands, d_kernels


def _cut(array: Array, clip: Array, row: Array, clips: int, rows: int) -> Float[Array, "T values"]:
    """Some rows of some clips, frame by frame. A flat slice copies fastest."""
    batch, frames, _, width, channels = array.shape
    start, size = (clip, 0, row * width * channels), (clips, frames, rows * width * channels)
    part = jax.lax.dynamic_slice(array.reshape(batch, frames, -1), start, size)
    return part.swapaxes(0, 1).reshape(frames, -1)


def _paste(array: Array, clip: Array, row: Array, clips: int, part: Array) -> Array:
    part = part.reshape(len(part), clips, -1, *array.shape[3:]).swapaxes(0, 1)
    return jax.lax.dynamic_update_slice(array, part, (clip, 0, row, 0, 0))


def _scratch(x: Array, channels: int) -> Array:
    """An array to be overwritten. It is filled with any value of `x`, and flat, for speed.

    XLA would share zeros between layers and copy them for each, and it fills an array on one
    thread if its first axis is short and odd.
    """
    shape = (*x.shape[:-1], channels)
    return jax.lax.optimization_barrier(jnp.full(math.prod(shape), x[0, 0, 0, 0, 0])).reshape(shape)


def sweep(
    x: Float[Array, "B T H W C"],
    kernel: Float[Array, "K 9 Cin Cout"],
    plan: Products,
    taps: Taps,
    adjoint: bool = False,
    against: Float[Array, "B T H W outputs"] | None = None,
) -> Swept:
    """Convolves `x` from Cin to Cout or, if `adjoint`, back. XLA drops the results not used."""
    batch, frames, height, width, channels = x.shape
    outputs = kernel.shape[2 if adjoint else 3]
    clips, rows, together = _block_size(x.shape, len(plan.kernel), outputs)
    band_rows = min(rows + 2 * taps.reach, height)

    def visit(sums: Swept, corner: tuple[Array, Array]) -> tuple[Swept, None]:
        clip, first_own = corner
        # The bottom block moves up to fit. It gives no weight to the rows of the block above,
        # which comes later and overwrites them.
        top = jnp.minimum(first_own, height - rows)
        band_top = jnp.clip(top - taps.reach, 0, height - band_rows)
        numbers = top + jnp.arange(rows)
        sources, shifts, weights = (jnp.asarray(table)[:, numbers] for table in taps)
        own_taps = Taps(sources - band_top, shifts, weights * (numbers >= first_own)[:, None])

        def multiply(d_kernel: Array, step: Any) -> tuple[Array, Any]:
            shares, bands, others = step
            bands = bands.reshape(together, clips, band_rows, width, channels)
            kernels = combine(shares, kernel, fused=True)
            y, d_bands, part = _multiply(bands, kernels, own_taps, adjoint, others)
            if part is not None:
                d_kernel += combine(shares.T, part.astype(d_kernel.dtype), fused=True)
            return d_kernel, (y, d_bands)

        bands, others = combine(plan.input, _cut(x, clip, band_top, clips, band_rows)), None
        if against is not None:
            others = combine(plan.output.T, _cut(against, clip, top, clips, rows))
        steps = jax.tree.map(
            lambda array: array.reshape(-1, together, array.shape[1]),
            (plan.kernel, jax.lax.optimization_barrier(bands), others),
        )
        d_kernel, parts = jax.lax.scan(multiply, sums.d_kernel, steps)
        products, d_bands = jax.tree.map(lambda array: array.reshape(len(bands), -1), parts)
        if _planar_result(channels, outputs):
            planes = combine(plan.output, products).reshape(frames, outputs, -1)
            # The barriers make the transposition a step of its own, on all threads.
            pixels = jax.lax.optimization_barrier(planes).mT.reshape(-1, outputs)
            block = jax.lax.optimization_barrier(pixels).reshape(frames, -1)
        else:
            block = combine(plan.output, products, fused=True)
        y = _paste(sums.y, clip, top, clips, block)
        if d_bands is None:
            return sums._replace(y=y), None
        d_band = _cut(sums.d_x, clip, band_top, clips, band_rows) + combine(plan.input.T, d_bands)
        return Swept(y, _paste(sums.d_x, clip, band_top, clips, d_band), d_kernel), None

    bottom_up = list(itertools.product(range(0, batch, clips), reversed(range(0, height, rows))))
    d_kernel = jnp.zeros_like(kernel, jnp.promote_types(kernel.dtype, jnp.float32))
    start = Swept(_scratch(x, outputs), jnp.zeros_like(x), d_kernel)
    sums, _ = jax.lax.scan(visit, start, tuple(np.transpose(bottom_up)))
    return sums._replace(d_kernel=sums.d_kernel.astype(kernel.dtype))
