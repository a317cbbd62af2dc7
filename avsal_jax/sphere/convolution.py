"""The spherical convolution.

`conv` rewrites time away, which leaves a few independent 2D convolutions. Each of those samples
its nine taps and multiplies by one matrix, a block of rows at a time so that the 9× wider tensor
stays in cache and is never stored. The backward pass is the same sweep with the adjoint taps.
"""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from avsal_jax.sphere import timeplans
from avsal_jax.sphere.grid import Grid
from avsal_jax.sphere.sampling import sample
from avsal_jax.sphere.taps import Tap, conv_taps, transposed_taps

# Sampled values in a block: what fits a CPU's cache, and what bounds an accelerator's memory.
_CPU_BLOCK, _ACCELERATOR_BLOCK = 2**21, 2**28
_FEWEST_BLOCK_PIXELS = 1024  # Matrix products with fewer rows run slowly.
_LOPSIDED = 4  # Beyond this ratio of channel counts, sampling the narrow side pays.
_NARROW = 24  # Up to this many frames × channels, one wide product beats several thin ones.
_LONGEST_FOLD = 8  # Folding T frames into channels takes T² products.


@jax.jit
def conv(x: Float[Array, "B *T H W Cin"], kernel: Array) -> Float[Array, "B *T H W Cout"]:
    """Convolves equirectangular pictures with a kernel that lies in each pixel's tangent plane.

    It returns `x` for an identity kernel and commutes with yaw by whole pixels. In time the
    first and last frames repeat.

    Args:
        x: Clips `[B, T, H, W, Cin]` or pictures `[B, H, W, Cin]`.
        kernel: `[3, 3, 3, Cin, Cout]` for clips, with axes (earlier to later, top to bottom, left
            to right), or `[3, 3, Cin, Cout]` for pictures.
    """
    if x.ndim not in (4, 5) or kernel.shape[:-1] != (3,) * (x.ndim - 2) + x.shape[-1:]:
        raise ValueError(
            "conv takes x [B,T,H,W,Cin] with a kernel [3,3,3,Cin,Cout], or x [B,H,W,Cin] with a "
            f"kernel [3,3,Cin,Cout], but got x {x.shape} and a kernel {kernel.shape}."
        )
    dtype = jnp.result_type(x, kernel, float)
    x, kernel = x.astype(dtype), kernel.reshape(-1, 9, *kernel.shape[-2:]).astype(dtype)
    if x.ndim == 4:
        return _conv2d(x[None], kernel)[0]
    # Long tiles amplify rounding, and accelerators round even float32 products to 10 bits.
    exact = dtype.itemsize >= 4 and jax.default_backend() == "cpu"
    frames, channels = x.shape[1], min(kernel.shape[-2:])
    # Saving products does not pay for rewriting a much wider output.
    if frames > 1 and x.shape[-1] * 2 * _LOPSIDED <= kernel.shape[-1]:
        return _with_time_taps_in_channels(x, kernel)
    cheap_to_fold = frames * channels <= _NARROW or not exact
    if frames <= (_LONGEST_FOLD if cheap_to_fold else 2):
        return _with_time_in_channels(x, kernel)
    return _with_toom_cook(x, kernel, timeplans.LONGEST_TILE if exact else 2)


def _mix_time_taps(weights: Float[np.ndarray, "3 ..."], kernel: Float[Array, "3 ..."]) -> Array:
    """Σₖ weights[k] × kernel[k], broadcast. As a matrix product this thin, it is much slower."""
    weights = weights.astype(kernel.dtype)
    return weights[0] * kernel[0] + weights[1] * kernel[1] + weights[2] * kernel[2]


def _with_time_taps_in_channels(
    x: Float[Array, "B T H W Cin"], kernel: Float[Array, "3 9 Cin Cout"]
) -> Float[Array, "B T H W Cout"]:
    """The direct sum, which passes over a wide output only once."""
    padded = jnp.concatenate([x[:, :1], x, x[:, -1:]], axis=1)
    stacked = jnp.concatenate([padded[:, :-2], x, padded[:, 2:]], axis=-1)
    kernels = kernel.swapaxes(0, 1).reshape(1, 9, stacked.shape[-1], -1)
    return _conv2d(stacked.reshape(1, -1, *stacked.shape[2:]), kernels).reshape(*x.shape[:-1], -1)


def _with_time_in_channels(
    x: Float[Array, "B T H W Cin"], kernel: Float[Array, "3 9 Cin Cout"]
) -> Float[Array, "B T H W Cout"]:
    batch, frames, height, width, channels = x.shape
    # Both get the axes (time tap, tap, frame in, channel in, frame out, channel out).
    band = timeplans.band(frames, 3).transpose(1, 2, 0)[:, None, :, None, :, None]
    banded = _mix_time_taps(band, kernel[:, :, None, :, None])
    folded = jnp.moveaxis(x, 1, 3).reshape(1, batch, height, width, -1)
    y = _conv2d(folded, banded.reshape(1, 9, frames * channels, -1))
    return jnp.moveaxis(y.reshape(batch, height, width, frames, -1), 3, 1)


def _with_toom_cook(
    x: Float[Array, "B T H W Cin"], kernel: Float[Array, "3 9 Cin Cout"], longest_tile: int
) -> Float[Array, "B T H W Cout"]:
    plan = timeplans.toom_cook(x.shape[1], longest_tile)

    def combine(matrix: np.ndarray, slices: Array) -> Array:
        return jnp.tensordot(matrix.astype(x.dtype), slices, 1, precision="highest")

    kernels = _mix_time_taps(plan.kernel.T[..., None, None, None], kernel[:, None])
    products = _conv2d(combine(plan.input, x.swapaxes(0, 1)), kernels)
    return combine(plan.output, products).swapaxes(0, 1)


@jax.custom_vjp
def _conv2d(
    x: Float[Array, "G B H W Cin"], kernels: Float[Array, "G 9 Cin Cout"]
) -> Float[Array, "G B H W Cout"]:
    """G independent convolutions."""
    return _apply(x, kernels, conv_taps(Grid(*x.shape[2:4])))


def _conv2d_backward(saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernels = saved
    grid, adjoints = Grid(*x.shape[2:4]), kernels.swapaxes(2, 3)
    if x.shape[-1] * _LOPSIDED < dy.shape[-1]:
        _, d_kernels = _sweep(x, kernels, conv_taps(grid), against=dy)
        return _apply(dy, adjoints, transposed_taps(grid)), d_kernels
    # The samples of dy serve both gradients.
    dx, d_adjoints = _sweep(dy, adjoints, transposed_taps(grid), against=x)
    return dx, d_adjoints.swapaxes(2, 3)


_conv2d.defvjp(lambda x, kernels: (_conv2d(x, kernels), (x, kernels)), _conv2d_backward)


def _apply(x: Array, kernels: Array, taps: Sequence[Tap]) -> Array:
    """Sampling commutes with mixing channels, so this samples whichever side is narrower."""
    inputs, outputs = kernels.shape[2:]
    if inputs <= _LOPSIDED * outputs:
        return _sweep(x, kernels, taps)[0]
    mixed = jnp.einsum("gbhwi,gaio->gbhwao", x, kernels).reshape(-1, *x.shape[2:4], 9 * outputs)
    samples = sample(mixed, taps, jnp.arange(math.prod(x.shape[:3])), groups=9)
    return functools.reduce(jnp.add, samples).reshape(*x.shape[:-1], outputs)


def _sweep(
    x: Float[Array, "G B H W Cin"],
    kernels: Float[Array, "G 9 Cin Cout"],
    taps: Sequence[Tap],
    against: Float[Array, "G B H W Cout"] | None = None,
) -> tuple[Array, Array]:
    """With S the samples of `x`: S @ kernels, and Sᵀ @ `against`. What is not used is not run."""
    groups, batch, height, width, channels = x.shape
    pictures = x.reshape(-1, height, width, channels)
    rows = _block_rows(batch * height, width, channels)
    blocks = batch * height // rows
    matrices = kernels.reshape(groups, 9 * channels, -1)
    others = None if against is None else against.reshape(groups * blocks, rows * width, -1)

    def visit(totals: Array, block: Array) -> tuple[Array, Array]:
        group = block // blocks
        samples = sample(pictures, taps, block * rows + jnp.arange(rows))
        patches = jnp.concatenate(samples, axis=-1).reshape(rows * width, -1)
        if others is not None:
            part = jnp.einsum("mo,mk->ok", others[block], patches, preferred_element_type=wide)
            totals = jax.lax.dynamic_update_index_in_dim(totals, totals[group] + part, group, 0)
        return totals, patches @ matrices[group]

    wide = jnp.promote_types(x.dtype, jnp.float32)
    start = jnp.zeros_like(x, wide, shape=matrices.mT.shape)
    totals, y = jax.lax.scan(visit, start, jnp.arange(groups * blocks))
    return y.reshape(*x.shape[:-1], -1), totals.mT.reshape(kernels.shape).astype(kernels.dtype)


def _block_rows(rows: int, width: int, channels: int) -> int:
    """The largest divisor of `rows` that makes a block of the size wanted."""
    values = _CPU_BLOCK if jax.default_backend() == "cpu" else _ACCELERATOR_BLOCK
    most = max(values // (9 * channels), _FEWEST_BLOCK_PIXELS, width) // width
    return max(count for count in range(1, min(rows, most) + 1) if rows % count == 0)
