"""One optimisation step over all devices."""

import ctypes
import platform
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from avsal_jax.inputs import Example
from avsal_jax.models.base import BATCH_AXIS, SaliencyModel, Variables, covered
from avsal_jax.sphere.grid import Grid
from avsal_jax.training import losses
from avsal_jax.training.optimizer import Moments, Recipe, fresh_moments, update


class State(NamedTuple):
    variables: Variables
    optimizer: Moments

    @classmethod
    def fresh(cls, variables: Variables) -> "State":
        return cls(variables, fresh_moments(variables["params"]))


def gradients(
    model: SaliencyModel,
    loss: str,
    variables: Variables,
    batch: Example,
    frozen: Collection[str] = (),
) -> tuple[Float[Array, ""], Any, Any]:
    """The whole batch's mean loss, its gradient and the new batch-norm statistics.

    It runs on each device under `BATCH_AXIS`. This device's part of the batch has the leading
    axes (parts to accumulate, windows). The `frozen` groups' gradients are zero, and cost nothing.
    """
    per_frame = model.needs.map_per_frame
    count = jax.lax.psum(losses.counted(batch, per_frame).sum(), BATCH_AXIS)

    def share_of_loss(params: Any, stats: Any, part: Any) -> tuple[Array, Any]:
        params = params | {group: jax.lax.stop_gradient(params[group]) for group in frozen}
        current = variables | {"params": params, "batch_stats": stats}
        logits, changed = model.apply(current, part.inputs, train=True, mutable=["batch_stats"])
        grid = Grid(*logits.shape[2:])
        target = losses.targets(part, grid, per_frame)
        each = losses.map_losses(loss, model, logits, target, covered(part.inputs, grid))
        total = jnp.where(losses.counted(part, per_frame), each, 0).sum()
        kept = {group: stats[group] for group in frozen if group in stats}
        return total / jnp.maximum(count, 1), changed.get("batch_stats", {}) | kept

    def add(carry: tuple[Any, Any], part: Example) -> tuple[tuple[Any, Any], None]:
        sums, stats = carry
        (value, stats), grads = jax.value_and_grad(share_of_loss, has_aux=True)(
            variables["params"], stats, part
        )
        return (optax.tree.add(sums, (value, grads)), stats), None

    start = (jnp.zeros(()), optax.tree.zeros_like(variables["params"])), variables["batch_stats"]
    if len(batch.gaze) == 1:  # Inside a loop, even of one turn, XLA's CPU convolutions are slow.
        (sums, stats), _ = add(start, jax.tree.map(lambda x: x[0], batch))
    else:
        (sums, stats), _ = jax.lax.scan(add, start, batch)
    return *jax.lax.psum(sums, BATCH_AXIS), stats


def make_step(
    model: SaliencyModel, recipe: Recipe
) -> Callable[..., tuple[State, dict[str, Array]]]:
    """(state, batch, stop) to (state, report). The state is donated.

    `batch` and `stop` have a leading axis for the local devices. The report's `stop` is the largest
    on any device, which lets all processes agree on a step to stop at.
    """

    def step(state: State, batch: Example, stop: Array) -> tuple[State, dict[str, Array]]:
        params, rate = state.variables["params"], recipe.rate(state.optimizer["count"])
        frozen = recipe.frozen_groups(params)
        loss, grads, stats = gradients(model, recipe.loss, state.variables, batch, frozen)
        params, moments = update(recipe, params, grads, state.optimizer)
        report = {"loss": loss, "learning_rate": rate, "stop": jax.lax.pmax(stop, BATCH_AXIS)}
        return State({"params": params, "batch_stats": stats}, moments), report

    return jax.pmap(step, BATCH_AXIS, in_axes=(None, 0, 0), out_axes=None, donate_argnums=0)


def replicated[T](tree: T) -> T:
    """On the devices as the step returns it, so that the step is compiled only once."""
    place = jax.pmap(lambda tree, _: tree, BATCH_AXIS, in_axes=(None, 0), out_axes=None)
    return place(tree, jnp.zeros(jax.local_device_count()))


def precompile(step: Any, *arguments: Any) -> None:
    """On a CPU, compiles and frees the compiler's gigabyte of scratch before the step runs."""
    if (
        jax.default_backend() == "cpu"
        and jax.process_count() == 1
        and platform.libc_ver()[0] == "glibc"
    ):
        step.lower(*arguments).compile()
        ctypes.CDLL(None).malloc_trim(0)
