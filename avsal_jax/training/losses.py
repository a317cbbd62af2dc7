"""Targets from gaze points, and the losses against them."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from avsal_jax import metrics, sphere
from avsal_jax.models.base import SaliencyModel
from avsal_jax.sphere.grid import Grid

type Maps = Float[Array, "B maps H W"]


def targets(gaze: Float[Array, "B T viewers 2"], grid: Grid, map_per_frame: bool) -> Maps:
    """Each frame's map with peak 1; for a window, their mean over the frames that have gaze."""
    maps = sphere.gaze_density(gaze, grid)
    maps /= jnp.maximum(maps.max(axis=(2, 3), keepdims=True), 1e-20)
    if map_per_frame:
        return maps
    frames = counted(gaze, map_per_frame=True).sum(axis=1)
    return maps.sum(axis=1, keepdims=True) / jnp.maximum(frames, 1)[:, None, None, None]


def counted(gaze: Float[Array, "*B T viewers 2"], map_per_frame: bool) -> Bool[Array, "*B maps"]:
    """The maps that have any gaze. The others take no part in the loss."""
    frames = ~jnp.isnan(gaze[..., 0]).all(axis=-1)
    return frames if map_per_frame else frames.any(axis=-1, keepdims=True)


def map_losses(
    name: str, model: SaliencyModel, logits: Maps, target: Maps
) -> Float[Array, "B maps"]:
    """BCE and MSE weigh pixels alike, as the papers do. KL + CC weighs them by area."""
    if name == "kl_cc":
        predicted, true = metrics.Prepared(model.density(logits)), metrics.Prepared(target)
        return metrics.kld(predicted, true) + 1 - metrics.cc(predicted, true)
    if name == "bce":
        return optax.sigmoid_binary_cross_entropy(logits, target).mean(axis=(2, 3))
    return optax.squared_error(jax.nn.sigmoid(logits), target).mean(axis=(2, 3))
