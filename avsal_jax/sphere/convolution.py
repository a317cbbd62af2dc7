"""The spherical convolution: its gradient, and the choice of how to treat time."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from avsal_jax.sphere import timeplans
from avsal_jax.sphere.grid import Grid
from avsal_jax.sphere.sweep import sweep
from avsal_jax.sphere.taps import conv_taps, transposed_taps

_LOPSIDED = 10  # Beyond this ratio of channel counts, sampling the wide side does not pay.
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
    # Under shard_map, these zeros make each vary over the devices that the other varies over.
    x, kernel = x + jnp.zeros_like(kernel, shape=()), kernel + jnp.zeros_like(x, shape=())
    if x.ndim == 4:
        return _conv(x[:, None], kernel, 1)[:, 0]
    # Long tiles amplify rounding, and accelerators round even float32 products to 10 bits.
    exact = dtype.itemsize >= 4 and jax.default_backend() == "cpu"
    if x.shape[1] == 1 or (x.shape[1] <= _LONGEST_FOLD and not exact):
        return _with_time_in_channels(x, kernel)
    return _conv(x, kernel, timeplans.LONGEST_TILE if exact else 2)


def _with_time_in_channels(
    x: Float[Array, "B T H W Cin"], kernel: Float[Array, "3 9 Cin Cout"]
) -> Float[Array, "B T H W Cout"]:
    batch, frames, height, width, channels = x.shape
    pairs = timeplans.band(frames, 3).transpose(2, 0, 1).reshape(-1, 3)
    banded = timeplans.combine(pairs, kernel, fused=True).reshape(frames, frames, 9, channels, -1)
    banded = jnp.einsum("staio->asito", banded).reshape(1, 9, frames * channels, -1)
    y = _conv(jnp.moveaxis(x, 1, 3).reshape(batch, 1, height, width, -1), banded, 1)
    return jnp.moveaxis(y.reshape(batch, height, width, frames, -1), 3, 1)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _conv(
    x: Float[Array, "B T H W Cin"], kernel: Float[Array, "K 9 Cin Cout"], longest_tile: int
) -> Float[Array, "B T H W Cout"]:
    plan = timeplans.products(x.shape[1], longest_tile)
    return sweep(x, kernel, plan, conv_taps(Grid(*x.shape[2:4]))).y


def _conv_backward(longest_tile: int, saved: tuple[Array, Array], dy: Array) -> tuple[Array, Array]:
    x, kernel = saved
    plan, grid = timeplans.products(x.shape[1], longest_tile), Grid(*x.shape[2:4])
    if x.shape[-1] * _LOPSIDED < dy.shape[-1]:
        forward = sweep(x, kernel, plan, conv_taps(grid), against=dy)
        return forward.d_x, forward.d_kernel
    # The adjoint is again a convolution, whose samples of dy serve both gradients.
    back = sweep(dy, kernel, plan.adjoint, transposed_taps(grid), adjoint=True, against=x)
    return back.y, back.d_kernel


_conv.defvjp(lambda x, kernel, tile: (_conv(x, kernel, tile), (x, kernel)), _conv_backward)
