"""Layers that the U-Net and the audio ResNet share. Clips are `[B, T, H, W, C]`."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from avsal_jax.models.base import BATCH_AXIS

kernel_init = nn.initializers.variance_scaling(2.0, "fan_in", "uniform")


def batch_norm(train: bool, momentum: float, dtype: Any) -> nn.BatchNorm:
    """Batch norm over all devices."""
    return nn.BatchNorm(not train, momentum=momentum, dtype=dtype, axis_name=BATCH_AXIS)


def planar_conv(
    x: Float[Array, "B T H W Cin"],
    kernel: Float[Array, "kt kh kw Cin Cout"],
    strides: tuple[int, int, int] = (1, 1, 1),
) -> Float[Array, "B t h w Cout"]:
    """An ordinary zero-padded 3D convolution.

    XLA's own is very slow on a CPU, so each output frame's inputs are laid side by side in the
    channels of a 2D one. Taps that only ever meet padding are left out.
    """
    batch, frames = x.shape[:2]
    reach = len(kernel) // 2
    last_centre = (frames - 1) // strides[0] * strides[0]
    offsets = range(-min(reach, last_centre), min(reach, frames - 1) + 1)
    padded = jnp.pad(x, [(0, 0), (reach, reach), (0, 0), (0, 0), (0, 0)])
    taps = [padded[:, reach + offset :][:, : frames : strides[0]] for offset in offsets]
    stacked = jnp.concatenate(taps, axis=-1)
    y = jax.lax.conv_general_dilated(
        stacked.reshape(-1, *stacked.shape[2:]),
        jnp.concatenate([kernel[reach + offset] for offset in offsets], axis=-2).astype(x.dtype),
        strides[1:],
        [(size // 2, size // 2) for size in kernel.shape[1:3]],
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    )
    return y.reshape(batch, -1, *y.shape[1:])


def planar_pool(x: Float[Array, "B T H W C"]) -> Float[Array, "B t h w C"]:
    """An ordinary 3×3×3 max pool with stride 2."""
    for axis in (1, 2, 3):
        size = x.shape[axis]
        widths = [(1, 1) if other == axis else (0, 0) for other in range(x.ndim)]
        padded = jnp.pad(x, widths, constant_values=-jnp.inf)
        taps = (jax.lax.slice_in_dim(padded, tap, tap + size, 2, axis) for tap in range(3))
        x = functools.reduce(jnp.maximum, taps)
    return x
