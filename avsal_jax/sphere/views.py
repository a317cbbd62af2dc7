"""Six overlapping perspective views that cover the sphere, and the way back from them."""

import functools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from avsal_jax.sphere.grid import Grid, points_toward
from avsal_jax.sphere.taps import bilinear_corners

# Each view's (ahead, right, down), as (front, left, up): four around the horizon, zenith and nadir.
_AXES = np.array(
    [
        [(1, 0, 0), (0, -1, 0), (0, 0, -1)],
        [(0, 1, 0), (1, 0, 0), (0, 0, -1)],
        [(-1, 0, 0), (0, 1, 0), (0, 0, -1)],
        [(0, -1, 0), (-1, 0, 0), (0, 0, -1)],
        [(0, 0, 1), (0, -1, 0), (1, 0, 0)],
        [(0, 0, -1), (0, -1, 0), (-1, 0, 0)],
    ],
    float,
)
# Views are stereographic, which keeps shapes true and magnifies far less towards the edges than a
# rectilinear view does. This is tan(θ / 2) at an edge, for a field of 110°.
_REACH = np.tan(np.radians(110 / 4))


def _weighted_rows(rows: Float[Array, "B P C"], indices: np.ndarray, weights: np.ndarray) -> Array:
    """Σₖ weights[..., k] × rows[:, indices[..., k]]."""
    terms = zip(np.moveaxis(indices, -1, 0), np.moveaxis(weights, -1, 0), strict=True)
    parts = (
        rows[:, index.astype(np.int32)] * np.float32(weight[None, ..., None])
        for index, weight in terms
    )
    return functools.reduce(jnp.add, parts)


def to_views(pictures: Float[Array, "B H W C"], size: int) -> Float[Array, "B 6 size size C"]:
    batch, height, width, channels = pictures.shape
    steps = ((np.arange(size) + 0.5) / size * 2 - 1) * _REACH
    right, down = np.meshgrid(steps, steps)
    local = np.stack([1 - right**2 - down**2, 2 * right, 2 * down], axis=-1)
    u, v = np.moveaxis(points_toward(np.einsum("yxa,vad->vyxd", local, _AXES)), -1, 0)
    rows, columns, weights = bilinear_corners(
        Grid(height, width), v * height - 0.5, u * width - 0.5
    )
    return _weighted_rows(pictures.reshape(batch, -1, channels), rows * width + columns, weights)


def from_views(views: Float[Array, "B 6 size size C"], grid: Grid) -> Float[Array, "B H W C"]:
    """Blends the views, each fading out towards its edges, so that no border shows."""
    batch, _, size, _, channels = views.shape
    local = np.einsum("hwd,vad->hwva", grid.directions, _AXES)
    plane = local[..., 1:] / np.maximum(1 + local[..., :1], 1e-6) / _REACH
    fade = np.prod(np.maximum(1 - plane**2, 0), axis=-1)
    # No direction is in more than three views.
    chosen = np.argsort(-fade, axis=-1)[..., :3]
    fade, plane = (
        np.take_along_axis(fade, chosen, -1),
        np.take_along_axis(plane, chosen[..., None], -2),
    )

    position = ((plane + 1) / 2 * size - 0.5).clip(0, size - 1)[..., None, :]
    corners = np.floor(position) + np.array([(0, 0), (0, 1), (1, 0), (1, 1)])
    weights = (
        np.prod(1 - np.abs(position - corners), axis=-1)
        * (fade / fade.sum(-1, keepdims=True))[..., None]
    )
    columns, rows = np.moveaxis(np.minimum(corners, size - 1), -1, 0)
    indices = (chosen[..., None] * size + rows) * size + columns
    flat = (table.reshape(*grid.shape, -1) for table in (indices, weights))
    return _weighted_rows(views.reshape(batch, -1, channels), *flat)
