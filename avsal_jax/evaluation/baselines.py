"""Predictions that need no model."""

import functools
from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Float32

from avsal_jax import sphere
from avsal_jax.gaze.truth import GRID, Truth
from avsal_jax.inputs import Frame
from avsal_jax.sphere.density import GAZE_SIGMA
from avsal_jax.sphere.grid import Grid

_EQUATOR_SIGMA = 20.0  # degrees
_SHARPENING = 128  # Narrows one source's 1 + cos γ to a blob with σ = 7°.
_MOTION_GRID = Grid(64, 128)
_FLOOR = 0.01  # A uniform share keeps a baseline from calling any gaze impossible.

type Map = Float32[np.ndarray, "H W"]


def _floored(values: np.ndarray) -> Map:
    """With a little spread evenly; all of it, where the map is empty."""
    values = np.maximum(values, 0, dtype=np.float32)
    return values + np.float32(_FLOOR * GRID.mean(values) + 1e-12)


@functools.cache
def equator_prior() -> Map:
    rings = np.exp(-0.5 * (GRID.elevation / _EQUATOR_SIGMA) ** 2)
    return _floored(np.repeat(rings[:, None], GRID.width, axis=1))


def mean_gaze_map(truths: Iterable[Truth]) -> Map:
    """Where viewers looked on average, with each video weighing the same."""
    counts, of_maps = np.zeros((2, *GRID.shape))
    for truth in truths:
        if truth.maps is None:
            points = truth.points[~np.isnan(truth.points[..., 0])]
            np.add.at(counts, GRID.pixels_at(points), 1 / len(points))
        else:
            total = np.sum(truth.maps, axis=0, dtype=float)
            of_maps += total / GRID.mean(total)
    return _floored(sphere.blur(counts / GRID.weights, GAZE_SIGMA) + of_maps)


def from_inputs(
    frames: Iterable[Frame], wanted: Iterable[bool]
) -> Iterator[tuple[Frame, dict[str, Map]]]:
    """Each wanted frame, with the baselines that look at the picture or listen to the sound."""
    previous = None
    for frame, is_wanted in zip(frames, wanted, strict=True):
        grey = np.einsum("hwc->hw", frame.picture, dtype=np.float32)
        change, previous = np.abs(grey - (grey if previous is None else previous)), grey
        if is_wanted:
            motion = sphere.blur(sphere.resize_maps(change, _MOTION_GRID), GAZE_SIGMA)
            energy = sphere.energy_map(frame.moments.sum(axis=0), GRID)
            # The clip keeps the power from underflowing, which is slow.
            sharpened = (energy / max(energy.max(), 1e-6)).clip(0.6) ** _SHARPENING
            yield (
                frame,
                {
                    "frame_difference": _floored(sphere.resize_maps(motion, GRID)),
                    "aem": _floored(energy) * equator_prior(),
                    "aem_sharpened": _floored(sharpened) * equator_prior(),
                },
            )
