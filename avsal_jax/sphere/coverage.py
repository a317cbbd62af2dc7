"""The part of the sphere that a picture shows."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from avsal_jax.sphere.grid import Grid, angles_of, directions_of, points_at, points_toward
from avsal_jax.sphere.resampling import resize_maps
from avsal_jax.sphere.taps import bilinear_corners

# Degrees by which players turn the stored sphere: to the left, then its front upward, then
# clockwise about that front. Spherical Video V2 and GPano agree on the last two.
type Pose = tuple[float, float, float]
LEVEL: Pose = (0.0, 0.0, 0.0)


def _rotation(pose: Pose) -> Float[np.ndarray, "3 3"]:
    """From stored directions to those that players show."""
    matrix = np.eye(3)
    for degrees, (first, second) in zip(pose, ((0, 1), (0, 2), (1, 2)), strict=True):
        turn, angle = np.eye(3), math.radians(degrees)
        turn[first, first] = turn[second, second] = math.cos(angle)
        turn[second, first], turn[first, second] = math.sin(angle), -math.sin(angle)
        matrix = matrix @ turn
    return matrix


@dataclasses.dataclass(frozen=True)
class Coverage:
    """Where a picture lies on the sphere. Its own points are (x, y), 0..1 from its top left.

    Attributes:
        projection: "equirectangular", "cylindrical" or "flat".
        left: The azimuth of its left edge, in degrees. `right` is smaller.
        top: The elevation of the middle of its top edge. `bottom` is smaller.
    """

    projection: str = "equirectangular"
    left: float = 180.0
    right: float = -180.0
    top: float = 90.0
    bottom: float = -90.0
    pose: Pose = LEVEL

    @classmethod
    def centred(
        cls, projection: str, across: float, down: float | None, aspect: float
    ) -> "Coverage":
        """From fields of view in degrees. Without `down`, that follows from the picture's shape."""
        coverage = cls(projection, across / 2, -across / 2, 0.0, 0.0)
        if down is None:
            half_height = coverage._on_plane(across / 2, 0)[0] / aspect
            down = 2 * float(coverage._off_plane(0, half_height)[1])
        return dataclasses.replace(coverage, top=down / 2, bottom=-down / 2)

    @property
    def is_whole(self) -> bool:
        return self == WHOLE

    def _on_plane(self, azimuth: Any, elevation: Any) -> tuple[Any, Any]:
        """The projection's own coordinates, to the left and upward, for a sphere of radius 1."""
        azimuth, elevation = np.radians(azimuth), np.radians(elevation)
        if self.projection == "flat":
            ahead = np.where(np.cos(azimuth) > 1e-6, np.cos(azimuth), np.nan)
            return np.sin(azimuth) / ahead, np.tan(elevation) / ahead
        return azimuth, np.tan(elevation) if self.projection == "cylindrical" else elevation

    def _off_plane(self, left: Any, up: Any) -> tuple[Any, Any]:
        if self.projection == "flat":
            return np.degrees(np.arctan(left)), np.degrees(np.arctan2(up, np.hypot(1, left)))
        return np.degrees(left), np.degrees(
            np.arctan(up) if self.projection == "cylindrical" else up
        )

    @property
    def plane_bounds(self) -> tuple[float, float, float, float]:
        """Left, right, top and bottom in the projection's own coordinates."""
        across = self._on_plane(np.array([self.left, self.right]), 0)[0]
        down = self._on_plane(0, np.array([self.top, self.bottom]))[1]
        return across[0], across[1], down[0], down[1]

    def to_sphere(self, points: Float[np.ndarray, "... 2"]) -> Float[np.ndarray, "... 2"]:
        """The picture's (x, y) to the sphere's (u, v)."""
        left, right, top, bottom = self.plane_bounds
        x, y = np.moveaxis(points, -1, 0)
        angles = np.stack(self._off_plane(left + x * (right - left), top + y * (bottom - top)), -1)
        return points_toward(directions_of(points_at(angles)) @ _rotation(self.pose).T)

    def to_picture(self, points: Float[np.ndarray, "... 2"]) -> Float[np.ndarray, "... 2"]:
        """The sphere's (u, v) to the picture's (x, y), or NaN outside the picture."""
        stored = angles_of(points_toward(directions_of(points) @ _rotation(self.pose)))
        azimuth = self.left - (self.left - stored[..., 0]) % 360
        left, right, top, bottom = self.plane_bounds
        across, up = self._on_plane(azimuth, stored[..., 1])
        found = np.stack([(across - left) / (right - left), (up - top) / (bottom - top)], axis=-1)
        return np.where((np.abs(found - 0.5) <= 0.5 + 1e-6).all(-1, keepdims=True), found, np.nan)

    def mask(self, grid: Grid) -> Bool[np.ndarray, "H W"]:
        """The pixels whose centres it shows."""
        return _mask(self, grid)

    def picture_shape(self, grid: Grid) -> tuple[int, int]:
        """The rows and columns at which a picture has as much detail as `grid` can hold."""
        left, right, top, bottom = self.plane_bounds
        sides = np.array([top - bottom, left - right]) * grid.height / np.pi
        rows, columns = sides.round().clip(2, 2 * grid.width).astype(int).tolist()
        return rows, columns

    def placed(self, picture: np.ndarray, grid: Grid) -> np.ndarray:
        """A picture `[h, w, ...]` as an equirectangular one, with zeros where it shows nothing."""
        rows, columns, *channels = picture.shape
        values = _placement(self, (rows, columns), grid) @ picture.reshape(rows * columns, -1)
        rounded = values + 0.5 if picture.dtype == np.uint8 else values
        return rounded.astype(picture.dtype).reshape(*grid.shape, *channels)

    def resized(self, saliency: Float[np.ndarray, "h w"], grid: Grid) -> Float[np.ndarray, "H W"]:
        """A map of the sphere on another grid. The zeros outside do not darken its edges."""
        if self.is_whole:
            return resize_maps(saliency, grid)
        covered = self.mask(Grid(*saliency.shape))
        present = np.maximum(resize_maps(covered.astype(np.float32), grid), 1e-3)
        return resize_maps(saliency * covered, grid) / present * self.mask(grid)

    def cut_out(self, saliency: Float[np.ndarray, "H W"], shape: Grid) -> Float[np.ndarray, "h w"]:
        """A map in the picture's own geometry. The zeros outside do not darken its edges."""
        grid = Grid(*saliency.shape)
        pixels, weights = _cutting(self, grid, shape)
        return (saliency.ravel()[pixels] * weights).sum(axis=-1)


WHOLE = Coverage()


@functools.lru_cache(maxsize=64)
def _mask(coverage: Coverage, grid: Grid) -> Bool[np.ndarray, "H W"]:
    return ~np.isnan(coverage.to_picture(grid.points)[..., 0])


@functools.lru_cache(maxsize=16)
def _placement(coverage: Coverage, shape: tuple[int, int], grid: Grid) -> Any:
    """Bilinear interpolation, as a sparse matrix from the picture's pixels to the grid's."""
    import scipy.sparse  # Whole spheres are spared its import.

    covered = np.flatnonzero(coverage.mask(grid))
    last = np.array(shape[::-1]) - 1
    points = coverage.to_picture(grid.points.reshape(-1, 2)[covered])
    position = (points * (last + 1) - 0.5).clip(0, last)[:, None]
    corners = np.floor(position) + np.array([(0, 0), (0, 1), (1, 0), (1, 1)])
    weights = np.prod(1 - np.abs(position - corners), axis=-1, dtype=np.float32)
    columns, rows = np.minimum(corners, last).astype(int).reshape(-1, 2).T
    entries = weights.ravel(), (covered.repeat(4), rows * shape[1] + columns)
    return scipy.sparse.csr_array(entries, (grid.height * grid.width, math.prod(shape)))


@functools.lru_cache(maxsize=16)
def _cutting(coverage: Coverage, grid: Grid, shape: Grid) -> tuple[np.ndarray, np.ndarray]:
    u, v = np.moveaxis(coverage.to_sphere(shape.points), -1, 0)
    rows, columns, weights = bilinear_corners(grid, v * grid.height - 0.5, u * grid.width - 0.5)
    weights = weights * coverage.mask(grid)[rows, columns]
    return rows * grid.width + columns, weights / np.maximum(weights.sum(-1, keepdims=True), 1e-9)
