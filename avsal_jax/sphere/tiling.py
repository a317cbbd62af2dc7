"""Overlapping tiles that cover the sphere with an encoder's tokens, and the way back from them.

A tile's own coordinates are (right, down), from -1 to 1.
"""

import dataclasses
import functools
import itertools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from avsal_jax.sphere.grid import Grid, angles_of, directions_of, points_at, points_toward

STRIP_TOKENS = 12  # across a strip, without the one token of overlap on each side
_STRIP_REACH = 60  # degrees above and below the horizon
# Each view's (ahead, right, down), as (front, left, up): four around the horizon, zenith and nadir.
_AXES = (
    ((1, 0, 0), (0, -1, 0), (0, 0, -1)),
    ((0, 1, 0), (1, 0, 0), (0, 0, -1)),
    ((-1, 0, 0), (0, 1, 0), (0, 0, -1)),
    ((0, -1, 0), (-1, 0, 0), (0, 0, -1)),
    ((0, 0, 1), (0, -1, 0), (1, 0, 0)),
    ((0, 0, -1), (0, -1, 0), (-1, 0, 0)),
)
_MOST_OVERLAP = 3  # No direction is in more tiles.


@dataclasses.dataclass(frozen=True)
class View:
    """A stereographic view, which keeps shapes true and magnifies little towards its edges."""

    rows: int
    columns: int
    axes: tuple[tuple[int, int, int], ...]
    field: float  # degrees

    def directions_at(self, plane: Float[np.ndarray, "... 2"]) -> Float[np.ndarray, "... 3"]:
        plane = plane * np.tan(np.radians(self.field / 4))
        ahead = 1 - np.square(plane).sum(axis=-1, keepdims=True)
        return np.concatenate([ahead, 2 * plane], axis=-1) @ np.array(self.axes)

    def plane_of(self, directions: Float[np.ndarray, "... 3"]) -> Float[np.ndarray, "... 2"]:
        local = directions @ np.array(self.axes).T
        return (
            local[..., 1:]
            / np.maximum(1 + local[..., :1], 1e-6)
            / np.tan(np.radians(self.field / 4))
        )

    def fade(self, plane: Float[np.ndarray, "... 2"]) -> Float[np.ndarray, "..."]:
        return np.prod(np.maximum(1 - plane**2, 0), axis=-1)


@dataclasses.dataclass(frozen=True)
class Strip:
    """An upright piece of the equirectangular picture, around the horizon."""

    rows: int
    columns: int
    azimuth: float
    token: float  # degrees

    @property
    def _reach(self) -> Float[np.ndarray, " 2"]:
        return np.array([self.columns, self.rows]) * self.token / 2

    def directions_at(self, plane: Float[np.ndarray, "... 2"]) -> Float[np.ndarray, "... 3"]:
        return directions_of(points_at([self.azimuth, 0] - plane * self._reach))

    def plane_of(self, directions: Float[np.ndarray, "... 3"]) -> Float[np.ndarray, "... 2"]:
        offset = [self.azimuth, 0] - angles_of(points_toward(directions))
        return ((offset + 180) % 360 - 180) / self._reach

    def fade(self, plane: Float[np.ndarray, "... 2"]) -> Float[np.ndarray, "..."]:
        tokens_inside = (1 - np.abs(plane)) * self._reach / self.token
        return np.prod((tokens_inside / 2).clip(0, 1), axis=-1)


@dataclasses.dataclass(frozen=True)
class Crop:
    """Some of a tile's rows and columns of tokens. `first` is the number of the tile's first."""

    tile: View | Strip
    first: int
    rows: range
    columns: range

    @property
    def tokens(self) -> np.ndarray:
        """Their numbers in the whole tiling."""
        return self.first + np.add.outer(np.multiply(self.rows, self.tile.columns), self.columns)

    def points(self, patch: int) -> Float[np.ndarray, "h w 2"]:
        """The (u, v) of each pixel, for `patch` × `patch` pixels a token."""
        right, down = (
            (np.arange(patch * span.start, patch * span.stop) + 0.5) / (patch * count) * 2 - 1
            for span, count in ((self.columns, self.tile.columns), (self.rows, self.tile.rows))
        )
        return points_toward(self.tile.directions_at(np.stack(np.meshgrid(right, down), axis=-1)))


@dataclasses.dataclass(frozen=True)
class Tiling:
    """Tokens are numbered tile after tile, and row after row."""

    tiles: tuple[View | Strip, ...]

    @classmethod
    def views(cls, tokens: int) -> "Tiling":
        """Six views of 110°, each with `tokens` along a side."""
        return cls(tuple(View(tokens, tokens, axes, 110) for axes in _AXES))

    @classmethod
    def strips(cls, around: int) -> "Tiling":
        """Strips with `around` tokens along the horizon, and a coarser view of each pole."""
        token = 360 / around
        rows, pole = round(2 * _STRIP_REACH / token), round(45 / token)
        azimuths = np.arange(0, around, STRIP_TOKENS) * token
        strips = (Strip(rows, STRIP_TOKENS + 2, float(azimuth), token) for azimuth in azimuths)
        return cls((*strips, *(View(pole, pole, axes, 80) for axes in _AXES[4:])))

    @property
    def _firsts(self) -> list[int]:
        return [0, *itertools.accumulate(tile.rows * tile.columns for tile in self.tiles)]

    @property
    def count(self) -> int:
        return self._firsts[-1]

    def crops(self, covered: Bool[np.ndarray, "H W"]) -> list[Crop]:
        """The least of each tile that holds the covered pixels, without tiles that only overlap."""
        directions = Grid(*covered.shape).directions[covered]
        planes = [tile.plane_of(directions) for tile in self.tiles]
        fades = np.array([tile.fade(plane) for tile, plane in zip(self.tiles, planes, strict=True)])
        crops = []
        for number in np.unique(fades.argmax(axis=0)):
            tile = self.tiles[number]
            sides = np.array([tile.columns, tile.rows])
            tokens = ((planes[number][fades[number] > 0] + 1) / 2 * sides).astype(int)
            low, high = ((0, 0), sides - 1) if covered.all() else (tokens.min(0), tokens.max(0))
            rows, columns = range(low[1], high[1] + 1), range(low[0], high[0] + 1)
            crops.append(Crop(tile, self._firsts[number], rows, columns))
        return crops

    def to_sphere(self, tokens: Float[Array, "B N C"], grid: Grid) -> Float[Array, "B H W C"]:
        """Blends the tiles, each fading out towards its edges, so that no border shows."""
        numbers, weights = _blending(self, grid)
        terms = (
            tokens[:, one] * weight[None, ..., None]
            for one, weight in zip(numbers, weights, strict=True)
        )
        return functools.reduce(jnp.add, terms)


@functools.cache
def _blending(tiling: Tiling, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The numbers and the weights `[taps, H, W]` of the tokens that make each pixel."""
    numbers, weights, fades = [], [], []
    for tile, first in zip(tiling.tiles, tiling._firsts, strict=False):
        plane, last = tile.plane_of(grid.directions), np.array([tile.columns, tile.rows]) - 1
        position = ((plane + 1) / 2 * (last + 1) - 0.5).clip(0, last)
        corners = np.floor(position) + np.array([(0, 0), (0, 1), (1, 0), (1, 1)])[:, None, None]
        numbers.append(first + np.minimum(corners, last) @ [1, tile.columns])
        fades.append(tile.fade(plane))
        weights.append(np.prod(1 - np.abs(position - corners), axis=-1) * fades[-1])
    strongest = np.argsort(-np.array(fades), axis=0)[:_MOST_OVERLAP, None]
    kept_numbers, kept_weights = (
        np.take_along_axis(np.array(table), strongest, 0).reshape(-1, *grid.shape)
        for table in (numbers, weights)
    )
    return kept_numbers.astype(np.int32), (kept_weights / kept_weights.sum(0)).astype(np.float32)
