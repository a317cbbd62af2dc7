"""The JAX side of the benchmark."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from avsal_jax import sphere
from avsal_jax.inputs import Example
from avsal_jax.models.base import build_model, initial_variables
from avsal_jax.training.optimizer import Recipe
from avsal_jax.training.step import State, make_step, precompile, replicated
from tools.benchmarks.shapes import Layer, fastest, peak_resident_bytes

_RNG = np.random.default_rng(0)


def _random(*shape: int, dtype: Any = jnp.float32) -> jax.Array:
    return jnp.asarray(_RNG.random(shape, np.float32) - 0.5, dtype)


def _time(function: Any, *arguments: Any, seconds: float = 1.0) -> float:
    return fastest(lambda: jax.block_until_ready(function(*arguments)), seconds)


def matrix_product(precision: str) -> dict[str, float]:
    size = 2048 if jax.default_backend() == "cpu" else 8192
    matrix = _random(size, size, dtype=precision)
    return {"flops_per_second": 2 * size**3 / _time(jax.jit(jnp.matmul), matrix, matrix)}


@jax.jit
def _both_ways(x: jax.Array, kernel: jax.Array, dy: jax.Array) -> Any:
    y, pull_back = jax.vjp(sphere.conv, x, kernel)
    return y, pull_back(dy)


@functools.cache
def _conv_times(layer: Layer, seconds: float) -> tuple[float, float]:
    batch, frames, height, inputs, outputs = layer
    x, dy = (_random(batch, frames, height, 2 * height, channels) for channels in (inputs, outputs))
    kernel = _random(3, 3, 3, inputs, outputs)
    forward = _time(sphere.conv, x, kernel, seconds=seconds)
    return forward, _time(_both_ways, x, kernel, dy, seconds=seconds)


def convs(layers: list[Layer], seconds: float = 0.2) -> dict[str, float]:
    forward, both = np.sum([_conv_times(tuple(layer), seconds) for layer in layers], axis=0)
    return {"forward": forward, "both": both}


def _model_time(
    settings: dict[str, Any], loss: str, mode: str, batch: int, precision: str
) -> dict[str, float]:
    """The training step is the product's own, with its targets, loss and Adam."""
    model = build_model(settings, precision)
    variables = initial_variables(model, seed=0)
    inputs = jax.tree.map(lambda x: np.repeat(x, batch, axis=0), model.needs.blank())
    frames, mel = (
        _RNG.integers(256, size=inputs.frames.shape, dtype=np.uint8),
        _random(*inputs.mel.shape),
    )
    inputs = inputs._replace(frames=frames, mel=np.asarray(mel))
    if mode == "forward":
        seconds = _time(jax.jit(model.apply), variables, jax.device_put(inputs), seconds=3)
    else:
        gaze = _RNG.random((batch, model.window, 20, 2), np.float32)
        example = jax.tree.map(lambda x: x[None, None], Example(inputs, gaze))
        step, state = make_step(model, Recipe(loss)), replicated(State.fresh(variables))
        del variables
        precompile(step, state, example, np.zeros(1, np.int32))

        def advance() -> None:
            nonlocal state
            state, _ = jax.block_until_ready(step(state, example, np.zeros(1, np.int32)))

        seconds = fastest(advance, seconds=3, warm_ups=2)
    on_device = jax.local_devices()[0].memory_stats() or {}
    return {
        "seconds": seconds,
        "peak_bytes": on_device.get("peak_bytes_in_use") or peak_resident_bytes(),
    }


network = functools.partial(_model_time, {"name": "unet"}, "bce")
transformer = functools.partial(_model_time, {"name": "vivit", "window": 16}, "mse")
