"""Where a 3×3 spherical kernel samples the grid.

A tap is the same circular shift along a whole row, so its table has one entry a row, not one a
pixel. Tables are built once for each grid and shared by every layer on it.
"""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Float32, Int32

from avsal_jax.sphere.grid import Grid

_NEGLIGIBLE = 1e-9


class Tap(NamedTuple):
    """Sampled pixel (h, w) is the sum over k of `weights[h, k] x[rows[h, k], w + shifts[h, k]]`."""

    rows: Int32[np.ndarray, "H K"]
    shifts: Int32[np.ndarray, "H K"]
    weights: Float32[np.ndarray, "H K"]


def tap_positions(
    grid: Grid, centres: Float[np.ndarray, " R"]
) -> tuple[Float[np.ndarray, "9 R"], Float[np.ndarray, "9 R"]]:
    """The fractional rows and column offsets of the taps around fractional rows `centres`.

    Taps run top to bottom, and left to right within that.
    """
    upward, rightward = np.mgrid[1:-2:-1, -1:2].reshape(2, 9, 1)
    across, along = rightward * 2 * np.pi / grid.width, upward * np.pi / grid.height
    ahead, right, up = np.cos(across) * np.cos(along), np.sin(across) * np.cos(along), np.sin(along)
    latitude = np.pi * (0.5 - (centres + 0.5) / grid.height)
    front = ahead * np.cos(latitude) - up * np.sin(latitude)
    rise = ahead * np.sin(latitude) + up * np.cos(latitude)
    rows = (0.5 - np.arctan2(rise, np.hypot(front, right)) / np.pi) * grid.height - 0.5
    return rows, np.arctan2(right, front) * grid.width / (2 * np.pi)


def bilinear_corners(
    grid: Grid, rows: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, columns and weights `[..., 4]` that interpolate at fractional positions.

    Columns wrap, and a row beyond a pole is the edge row half a turn away.
    """
    rows, columns = rows[..., None], columns[..., None]
    row = np.floor(rows) + np.array([0, 0, 1, 1])
    columns = columns + np.where((row < 0) | (row >= grid.height), grid.width / 2, 0)
    column = np.floor(columns) + np.array([0, 1, 0, 1])
    weights = (1 - np.abs(rows - row)) * (1 - np.abs(columns - column))
    return np.clip(row, 0, grid.height - 1).astype(int), column.astype(int) % grid.width, weights


def _pack(
    height: int, targets: np.ndarray, rows: np.ndarray, shifts: np.ndarray, weights: np.ndarray
) -> Tap:
    """Lists the terms of each target row. Zero terms go, so an on-grid tap costs one read."""
    kept = np.flatnonzero(weights > _NEGLIGIBLE)
    kept = kept[np.argsort(targets.flat[kept], kind="stable")]
    target = targets.flat[kept]
    slot = np.arange(len(kept)) - np.searchsorted(target, target)
    tap = Tap(*(np.zeros((height, slot.max() + 1), t) for t in (np.int32, np.int32, np.float32)))
    for table, terms in zip(tap, (rows, shifts, weights), strict=True):
        table[target, slot] = terms.flat[kept]
    return tap


def _terms(grid: Grid, centres: np.ndarray, offset: float) -> list[tuple[np.ndarray, ...]]:
    rows, columns = tap_positions(grid, centres)
    targets = np.repeat(np.arange(len(centres))[:, None], 4, axis=1)
    corners = bilinear_corners(grid, rows, columns + offset)
    return [(targets, *tap) for tap in zip(*corners, strict=True)]


@functools.cache
def conv_taps(grid: Grid) -> tuple[Tap, ...]:
    """The nine taps around every pixel."""
    return tuple(
        _pack(grid.height, *terms)
        for terms in _terms(grid, np.arange(grid.height, dtype=float), 0.0)
    )


@functools.cache
def transposed_taps(grid: Grid) -> tuple[Tap, ...]:
    """The adjoints of `conv_taps`, which are again shifts of whole rows."""
    return tuple(
        _pack(grid.height, rows, targets, -shifts % grid.width, weights)
        for targets, rows, shifts, weights in _terms(grid, np.arange(grid.height, dtype=float), 0.0)
    )


@functools.cache
def pool_taps(grid: Grid) -> tuple[Tap, ...]:
    """The nine taps around the half-size grid's centres, for fine columns 0, 2, 4 and so on."""
    centres = 2 * np.arange(grid.height // 2) + 0.5
    return tuple(_pack(len(centres), *terms) for terms in _terms(grid, centres, 0.5))
