"""Where a 3×3 spherical kernel samples the grid.

A tap is the same circular shift along a whole row, so its table has one entry a row, not one a
pixel. Tables are built once for each grid and shared by every layer on it.
"""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from avsal_jax.sphere.grid import AnyArray, Grid

_NEGLIGIBLE = 1e-9


class Taps(NamedTuple):
    """Tables `[K, H, 9]`: a tap's sample at (h, w) is Σₖ weight × x[row, w + shift]."""

    rows: AnyArray
    shifts: AnyArray
    weights: AnyArray

    @property
    def reach(self) -> int:
        """How many rows above or below its own a pixel reads."""
        return int(np.abs(self.rows - np.arange(self.rows.shape[1])[:, None]).max())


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


def _pack(targets: np.ndarray, rows: np.ndarray, shifts: np.ndarray, weights: np.ndarray) -> Taps:
    """Lists terms `[9, H, 4]` by their target row and tap."""
    height, cells = targets.shape[1], 9 * targets + np.arange(9)[:, None, None]
    kept = np.flatnonzero(weights > _NEGLIGIBLE)
    kept = kept[np.argsort(cells.flat[kept], kind="stable")]
    cell = cells.flat[kept]
    slot = np.arange(len(kept)) - np.searchsorted(cell, cell)
    shape = (slot.max() + 1, height, 9)
    taps = Taps(*(np.zeros(shape, dtype) for dtype in (np.int32, np.int32, np.float32)))
    taps.rows[:] = np.arange(height)[:, None]  # Unused slots read nearby, with a weight of zero.
    for table, terms in zip(taps, (rows, shifts, weights), strict=True):
        table[slot, *np.divmod(cell, 9)] = terms.flat[kept]
    return taps


def _terms(grid: Grid, centres: np.ndarray, offset: float) -> tuple[np.ndarray, ...]:
    rows, columns = tap_positions(grid, centres)
    targets = np.broadcast_to(np.arange(len(centres))[:, None], (*rows.shape, 4))
    return targets, *bilinear_corners(grid, rows, columns + offset)


@functools.cache
def conv_taps(grid: Grid) -> Taps:
    """The nine taps around every pixel."""
    return _pack(*_terms(grid, np.arange(grid.height, dtype=float), 0.0))


@functools.cache
def transposed_taps(grid: Grid) -> Taps:
    """The adjoints of `conv_taps`, which are again shifts of whole rows."""
    targets, rows, shifts, weights = _terms(grid, np.arange(grid.height, dtype=float), 0.0)
    return _pack(rows, targets, -shifts % grid.width, weights)


@functools.cache
def pool_taps(grid: Grid) -> Taps:
    """The nine taps around the half-size grid's centres, for fine columns 0, 2, 4 and so on."""
    return _pack(*_terms(grid, 2 * np.arange(grid.height // 2) + 0.5, 0.5))
