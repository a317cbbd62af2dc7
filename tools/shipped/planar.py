"""What fitting to ordinary, flat pictures needs."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jax.flatten_util import ravel_pytree
from PIL import Image

from avsal_jax.models import dinov2

_encode = jax.jit(dinov2.encode)
_BATCH = 4


def tokens_of(
    encoder: dinov2.Weights, images: list[Image.Image], rows: int, columns: int
) -> np.ndarray:
    """`[N, rows, columns, features]`, scaled as `readout.Appearance` scales them."""
    size = (columns * dinov2.PATCH, rows * dinov2.PATCH)
    pixels = np.stack([image.resize(size, Image.Resampling.BILINEAR) for image in images])
    padded = np.pad(pixels, [(0, -len(pixels) % _BATCH), (0, 0), (0, 0), (0, 0)])
    parts = [_encode(encoder, batch) for batch in np.split(padded, len(padded) // _BATCH)]
    tokens = np.concatenate(parts)[: len(images)]
    return tokens / tokens.shape[-1] ** 0.5


def histogram(points: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Points (x, y) in 0..1, spread bilinearly over a grid. It sums to 1 if there are any."""

    def spread(values: np.ndarray, size: int) -> np.ndarray:
        return np.maximum(
            1 - np.abs((values[:, None] * size - 0.5).clip(0, size - 1) - np.arange(size)), 0
        )

    counts = spread(points[:, 1], rows).T @ spread(points[:, 0], columns)
    return (counts / max(len(points), 1)).astype(np.float32)


def centre_bias(strengths: jax.Array, rows: int, columns: int) -> jax.Array:
    """Viewers of a screen favour its centre. That is fitted beside the model, and left behind."""
    down, across = np.linspace(-1, 1, rows)[:, None], np.linspace(-1, 1, columns)
    return -strengths[0] * down**2 - strengths[1] * across**2


def bits_gained(logits: jax.Array, gaze: jax.Array) -> jax.Array:
    """For each picture, the log-likelihood of a fixation over that of a uniform map."""
    logs = jax.nn.log_softmax(logits, axis=(-2, -1)) + np.log(gaze.shape[-2] * gaze.shape[-1])
    return (gaze * logs).sum(axis=(-2, -1)) / np.log(2)


def minimise(loss: Callable[..., jax.Array], start: Any, *data: Any) -> Any:
    """L-BFGS on a tree of parameters."""
    flat, unflatten = ravel_pytree(start)
    both = jax.jit(jax.value_and_grad(lambda x, *data: loss(unflatten(x), *data)))
    data = jax.device_put(data)

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = both(jnp.asarray(x, jnp.float32), *data)
        return float(value), np.asarray(gradient, float)

    found = scipy.optimize.minimize(
        objective, flat, jac=True, method="L-BFGS-B", options={"maxiter": 200}
    )
    return jax.tree.map(np.array, unflatten(jnp.asarray(found.x, jnp.float32)))
