"""The equirectangular grid and the three ways to name a point on it.

* `(u, v)`: 0..1 from the picture's left and from its top.
* `(azimuth, elevation)`: degrees. Azimuth 0 is the picture's centre and grows to the left.
* A direction: the unit vector (front, left, up).
"""

import dataclasses
from types import ModuleType
from typing import Any

import numpy as np
from jaxtyping import Float, Int

# A NumPy or a JAX array. Functions that take one answer in kind.
type AnyArray = Any


def namespace(array: AnyArray) -> ModuleType:
    """`numpy` or `jax.numpy`, whichever `array` belongs to."""
    return array.__array_namespace__()


def angles_of(points: Float[np.ndarray, "... 2"]) -> Float[np.ndarray, "... 2"]:
    """(u, v) to (azimuth, elevation)."""
    return np.stack([180 - 360 * points[..., 0], 90 - 180 * points[..., 1]], axis=-1)


def points_at(angles: Float[np.ndarray, "... 2"]) -> Float[np.ndarray, "... 2"]:
    """(azimuth, elevation) to (u, v)."""
    return np.stack([(0.5 - angles[..., 0] / 360) % 1, 0.5 - angles[..., 1] / 180], axis=-1)


def directions_of(points: AnyArray) -> AnyArray:
    """(u, v) `[..., 2]` to directions `[..., 3]`."""
    xp = namespace(points)
    azimuth, elevation = np.pi * (1 - 2 * points[..., 0]), np.pi * (0.5 - points[..., 1])
    level = xp.cos(elevation)
    return xp.stack([xp.cos(azimuth) * level, xp.sin(azimuth) * level, xp.sin(elevation)], axis=-1)


def points_toward(directions: Float[np.ndarray, "... 3"]) -> Float[np.ndarray, "... 2"]:
    """Vectors of any length to (u, v)."""
    front, left, up = np.moveaxis(directions, -1, 0)
    angles = np.stack([np.arctan2(left, front), np.arctan2(up, np.hypot(front, left))], axis=-1)
    return points_at(np.degrees(angles))


@dataclasses.dataclass(frozen=True)
class Grid:
    """The pixel centres of an equirectangular picture."""

    height: int
    width: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def u(self) -> Float[np.ndarray, " W"]:
        return (np.arange(self.width) + 0.5) / self.width

    @property
    def v(self) -> Float[np.ndarray, " H"]:
        return (np.arange(self.height) + 0.5) / self.height

    @property
    def azimuth(self) -> Float[np.ndarray, " W"]:
        return 180 - 360 * self.u

    @property
    def elevation(self) -> Float[np.ndarray, " H"]:
        return 90 - 180 * self.v

    @property
    def points(self) -> Float[np.ndarray, "H W 2"]:
        return np.stack(np.meshgrid(self.u, self.v), axis=-1)

    @property
    def directions(self) -> Float[np.ndarray, "H W 3"]:
        return directions_of(self.points)

    @property
    def weights(self) -> Float[np.ndarray, "H 1"]:
        """Each pixel's share of the sphere. Over the whole grid they sum to 1."""
        rings = np.cos(np.radians(self.elevation))
        return (rings / (rings.sum() * self.width))[:, None]

    def mean(self, maps: AnyArray) -> AnyArray:
        """The area-weighted mean of maps `[..., H, W]`."""
        return maps.sum(axis=-1) @ self.weights[:, 0].astype(maps.dtype)

    def pixels_at(
        self, points: Float[np.ndarray, "... 2"]
    ) -> tuple[Int[np.ndarray, "..."], Int[np.ndarray, "..."]]:
        """The row and the column that hold each (u, v)."""
        rows = np.clip(np.floor(points[..., 1] * self.height).astype(int), 0, self.height - 1)
        return rows, np.floor(points[..., 0] * self.width).astype(int) % self.width
