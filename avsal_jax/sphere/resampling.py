"""Resizing and blurring without a seam. These take NumPy or JAX arrays and answer in kind."""

import functools

import numpy as np
from jaxtyping import Float

from avsal_jax.sphere.grid import AnyArray, Grid, namespace


def interpolation(source: int, target: int, margin: int = 0) -> Float[np.ndarray, "target padded"]:
    """Linear interpolation between pixel centres, widened when shrinking so that nothing aliases.

    Its columns stand for the source with `margin` more pixels at each end.
    """
    centres = (np.arange(target) + 0.5) * source / target - 0.5
    distances = np.abs(centres[:, None] - np.arange(-margin, source + margin))
    weights = np.maximum(1 - distances / max(source / target, 1), 0)
    return weights / weights.sum(axis=1, keepdims=True)


@functools.cache
def _matrices(source: Grid, target: Grid) -> tuple[np.ndarray, np.ndarray, int]:
    margin = min(-(-source.height // target.height), source.height)
    rows = interpolation(source.height, target.height, margin)
    columns = interpolation(source.width, target.width, source.width)
    return rows, columns.reshape(target.width, 3, source.width).sum(axis=1), margin


def _beyond_pole(edge: AnyArray) -> AnyArray:
    """The rows `[..., h, W, C]` next to a pole, as they are met on its far side."""
    xp, width = namespace(edge), edge.shape[-2]
    turned = xp.roll(edge, width // 2, axis=-2) + xp.roll(edge, -(width // 2), axis=-2)
    return xp.flip(turned, axis=-3) / 2


def resize(x: AnyArray, grid: Grid) -> AnyArray:
    """Resizes features `[..., H, W, C]` bilinearly, across the seam and the poles."""
    xp, source, channels = namespace(x), Grid(*x.shape[-3:-1]), x.shape[-1]
    if source == grid:
        return x
    rows, columns, margin = _matrices(source, grid)
    north, south = _beyond_pole(x[..., :margin, :, :]), _beyond_pole(x[..., -margin:, :, :])
    padded = xp.concatenate([north, x, south], axis=-3)
    wide = xp.einsum("wx,...xc->...wc", columns.astype(x.dtype), padded, optimize=True)
    tall = xp.matmul(rows.astype(x.dtype), wide.reshape(*padded.shape[:-2], -1))
    return tall.reshape(*x.shape[:-3], *grid.shape, channels)


def resize_maps(maps: AnyArray, grid: Grid) -> AnyArray:
    """`resize` for maps `[..., H, W]`."""
    return resize(maps[..., None], grid)[..., 0]


@functools.cache
def _blur_spectrum(grid: Grid, sigma: float) -> Float[np.ndarray, "frequencies H H"]:
    """A kernel that depends only on distance is a circular convolution between any two rows."""
    directions = grid.directions
    cosines = np.einsum("ad,bwd->abw", directions[:, 0], directions)
    kernel = np.exp(-0.5 * (np.degrees(np.arccos(cosines.clip(-1, 1))) / sigma) ** 2)
    kernel *= grid.weights
    kernel /= kernel.sum(axis=(1, 2), keepdims=True)
    return np.fft.rfft(kernel).real.transpose(2, 0, 1).astype(np.float32)


def blur(maps: AnyArray, sigma: float) -> AnyArray:
    """Blurs maps `[..., H, W]` with a Gaussian of great-circle distance; `sigma` is in degrees."""
    xp, grid = namespace(maps), Grid(*maps.shape[-2:])
    spectrum = xp.fft.rfft(maps.reshape(-1, *grid.shape)).T
    kernel = _blur_spectrum(grid, sigma)
    blurred = xp.matmul(kernel, spectrum.real) + 1j * xp.matmul(kernel, spectrum.imag)
    return xp.fft.irfft(blurred.T, grid.width).reshape(maps.shape)
