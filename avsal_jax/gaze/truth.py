"""Where viewers really looked, frame by frame: as points, or as maps."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float, Float32

from avsal_jax import sphere
from avsal_jax.gaze.samples import has_gaze
from avsal_jax.sphere.coverage import WHOLE, Coverage
from avsal_jax.sphere.grid import Grid

# Truth is stored, and every map is scored, on this grid, so that scores compare.
GRID = Grid(128, 256)
_ROWS, _POINTS = 8, 32  # Blocks of fixed sizes spare a compilation for each video.


def densities(points: Float32[np.ndarray, "N M 2"], grid: Grid) -> Iterator[np.ndarray]:
    """`sphere.gaze_density` of each frame."""
    if len(points) == 1 and points.shape[1] > _POINTS:  # A still's many points fill the rows.
        padded = np.pad(
            points[0], [(0, -points.shape[1] % (2 * _POINTS)), (0, 0)], constant_values=np.nan
        )
        yield np.sum(list(densities(padded.reshape(-1, _POINTS, 2), grid)), axis=0)
        return
    for start in range(0, len(points), _ROWS):
        part = points[start : start + _ROWS]
        padding = [(0, _ROWS - len(part)), (0, -part.shape[1] % 8), (0, 0)]
        padded = np.pad(part, padding, constant_values=np.nan)
        yield from np.asarray(sphere.gaze_density(padded, grid))[: len(part)]


@dataclasses.dataclass(frozen=True, eq=False)
class Truth:
    """A video's truth. A still is one frame that holds all its fixations.

    Attributes:
        points: (u, v), or NaN. Odd and even places hold different viewers.
        maps: In place of points, a map with peak 1 for each frame, or zeros. They may be on disk.
        coverage: The part of the sphere that the viewers were shown.
    """

    times: Float[np.ndarray, " N"]
    points: Float32[np.ndarray, "N M 2"]
    maps: Float[np.ndarray, "N H W"] | None = None
    coverage: Coverage = WHOLE

    @functools.cached_property
    def known(self) -> Bool[np.ndarray, " N"]:
        """The frames that have any. The others count in no loss and no score."""
        return has_gaze(self.points) if self.maps is None else self.maps.any(axis=(1, 2))

    def densities(self, grid: Grid = GRID) -> Iterator[Float32[np.ndarray, "H W"]]:
        """A map for each frame that is `known`."""
        if self.maps is None:
            return densities(self.points[self.known], grid)
        maps = (self.maps[number].astype(np.float32) for number in np.flatnonzero(self.known))
        return (sphere.resize_maps(one, grid) for one in maps)
