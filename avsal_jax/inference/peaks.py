"""The strongest directions of a map."""

import functools

import numpy as np
from jaxtyping import Float, Float32

from avsal_jax.sphere.grid import Grid, angles_of, points_toward

RADIUS = 20.0  # degrees around a peak whose attention counts as its share
_MOST_PEAKS = 5


@functools.cache
def _directions(grid: Grid) -> Float32[np.ndarray, "3 pixels"]:
    return np.ascontiguousarray(grid.directions.reshape(-1, 3).T, np.float32)


def _local_maxima(saliency: np.ndarray) -> np.ndarray:
    tall = np.pad(saliency, [(1, 1), (0, 0)], "edge")
    rows = np.maximum.reduce([tall[:-2], saliency, tall[2:]])
    return saliency >= np.maximum.reduce([np.roll(rows, shift, axis=1) for shift in (-1, 0, 1)])


def find_peaks(saliency: Float[np.ndarray, "H W"]) -> list[tuple[float, float, float]]:
    """(azimuth, elevation, share of attention) of up to five peaks, largest share first.

    No attention is counted twice, and a second peak must draw more than an average place.
    """
    grid = Grid(*saliency.shape)
    directions, values = _directions(grid), saliency.ravel()
    unclaimed = (saliency * grid.weights / grid.mean(saliency)).ravel()
    candidates = _local_maxima(saliency).ravel() & (
        values >= min(grid.mean(saliency), values.max())
    )
    peaks: list[tuple[float, float, float]] = []
    while candidates.any() and len(peaks) < _MOST_PEAKS:
        top = np.argmax(np.where(candidates, values, -np.inf))
        cosines = np.einsum("d,dp->p", directions[:, top], directions)
        near = cosines > np.cos(np.radians(RADIUS))
        # The mean of the summit places a peak more finely than one pixel.
        summit = cosines > np.cos(1.5 * np.pi / grid.height)
        centre = directions[:, summit] @ (values[summit] - values[summit].min() + 1e-9)
        azimuth, elevation = angles_of(points_toward(centre))
        peaks.append((float(azimuth), float(elevation), float(unclaimed[near].sum())))
        unclaimed[near], candidates[near] = 0, False
    return sorted(peaks, key=lambda peak: -peak[2])
