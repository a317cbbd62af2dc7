"""Bringing a gaze table or a set of maps onto a source's frames and onto the sphere."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Float32

from avsal_jax.datasets.settings import Trim
from avsal_jax.errors import UserError
from avsal_jax.gaze.samples import Gaze
from avsal_jax.gaze.truth import GRID
from avsal_jax.media.flattening import Geometry
from avsal_jax.media.source import Source
from avsal_jax.media.stored_maps import StoredMaps
from avsal_jax.sphere.coverage import WHOLE
from avsal_jax.timeline import nearest_in_time


def truth_points(
    truth: Gaze | StoredMaps, source: Source | None, times: Float[np.ndarray, " N"], trim: Trim
) -> Float32[np.ndarray, "N M 2"]:
    """NaN on the frames that are trimmed away, and on all of them if the truth is maps."""
    if isinstance(truth, StoredMaps):
        return np.full((len(times), 1, 2), np.nan, np.float32)
    gaze = truth.placed(source.geometry.coverage if source else WHOLE)
    points = gaze.per_frame(times) if gaze.timed else gaze.as_one_frame()
    if gaze.timed:
        points[~trim.kept(times)] = np.nan
    if np.isnan(points).all():
        raise UserError(
            f"{gaze.origin}: no gaze falls on the picture in the frames that are kept. "
            "Check its times and positions, and [trim] in dataset.toml."
        )
    return points


def truth_maps(
    truth: Gaze | StoredMaps, source: Source | None, times: Float[np.ndarray, " N"], trim: Trim
) -> Iterator[Float32[np.ndarray, "H W"]]:
    """For each frame, a map on `GRID` with peak 1; zeros where it is empty or trimmed away."""
    assert isinstance(truth, StoredMaps)
    kept = trim.kept(times) if len(times) > 1 else np.array([True])
    geometry = source.geometry if source else Geometry()
    length = source.pictures.duration if source else None
    timed = truth.timed(times, times[kept], length, geometry)
    map_at, is_empty = nearest_in_time(timed), True
    for time, is_kept in zip(times, kept, strict=True):
        one = geometry.coverage.resized(map_at(time), GRID) * is_kept
        is_empty &= not one.any()
        yield one / max(one.max(), 1e-30)
    if is_empty:
        raise UserError(f"{truth.path} is black wherever it counts. Check that it holds the truth.")
