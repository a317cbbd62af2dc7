"""Targets from the truth, and the losses against them."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from avsal_jax import metrics, sphere
from avsal_jax.inputs import Example
from avsal_jax.models.base import SaliencyModel
from avsal_jax.sphere.grid import Grid

type Maps = Float[Array, "B maps H W"]


def targets(batch: Example, grid: Grid, map_per_frame: bool) -> Maps:
    """Each frame's map with peak 1; for a window, their mean over the frames that have truth."""
    maps = sphere.gaze_density(batch.gaze, grid)
    if batch.maps is not None:
        maps += sphere.resize_maps(jnp.asarray(batch.maps), grid)
    maps /= jnp.maximum(maps.max(axis=(2, 3), keepdims=True), 1e-20)
    if map_per_frame:
        return maps
    frames = counted(batch, map_per_frame=True).sum(axis=1)
    return maps.sum(axis=1, keepdims=True) / jnp.maximum(frames, 1)[:, None, None, None]


def counted(batch: Example, map_per_frame: bool) -> Bool[Array, "*B maps"]:
    """The maps that have any truth. The others take no part in the loss."""
    frames = ~jnp.isnan(batch.gaze[..., 0]).all(axis=-1)
    if batch.maps is not None:
        frames |= jnp.any(batch.maps > 0, axis=(-2, -1))
    return frames if map_per_frame else frames.any(axis=-1, keepdims=True)


def map_losses(
    name: str, model: SaliencyModel, logits: Maps, target: Maps, covered: Bool[Array, "B 1 H W"]
) -> Float[Array, "B maps"]:
    """Over the covered pixels. BCE and MSE weigh them alike, as the papers do; KL + CC by area."""
    if name == "kl_cc":
        predicted, true = (
            metrics.Prepared(maps, coverage=covered) for maps in (model.density(logits), target)
        )
        return metrics.kld(predicted, true) + 1 - metrics.cc(predicted, true)
    if name == "bce":
        errors = optax.sigmoid_binary_cross_entropy(logits, target)
    else:
        errors = optax.squared_error(jax.nn.sigmoid(logits), target)
    return errors.mean(axis=(2, 3), where=covered)
