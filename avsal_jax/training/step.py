"""One optimisation step over all devices."""

import ctypes
import dataclasses
import platform
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from avsal_jax.inputs import Example
from avsal_jax.models.base import BATCH_AXIS, SaliencyModel, Variables
from avsal_jax.sphere.grid import Grid
from avsal_jax.training import losses

_FINAL_RATE = 0.02  # of the peak: where a cosine ends, and at which a prolonged run goes on


class State(NamedTuple):
    """`optimizer` holds Adam's `count` of steps and its moments `mu` and `nu`."""

    variables: Variables
    optimizer: dict[str, Any]

    @classmethod
    def fresh(cls, variables: Variables) -> "State":
        return cls(variables, jax.jit(optax.scale_by_adam().init)(variables["params"])._asdict())


@dataclasses.dataclass(frozen=True)
class Recipe:
    """The keys of a config's `train` section that the step needs, and the schedule's length."""

    loss: str = "bce"
    learning_rate: float = 1e-4
    schedule: str = "constant"
    schedule_steps: int = 1
    warmup_steps: int = 0
    weight_decay: float = 0.0
    clip_norm: float = 0.0

    @classmethod
    def of(cls, train: Mapping[str, Any], schedule_steps: int) -> "Recipe":
        given = {field.name: train.get(field.name) for field in dataclasses.fields(cls)}
        fields: dict[str, Any] = given | {"schedule_steps": schedule_steps}
        return cls(**fields)

    def rate(self, step: Array) -> Array:
        end = _FINAL_RATE if self.schedule == "cosine" else 1.0
        decay = optax.cosine_decay_schedule(self.learning_rate, self.schedule_steps, end)
        return decay(step) * jnp.minimum((step + 1) / (self.warmup_steps + 1), 1)


def gradients(
    model: SaliencyModel, loss: str, variables: Variables, batch: Example
) -> tuple[Float[Array, ""], Any, Any]:
    """The whole batch's mean loss, its gradient and the new batch-norm statistics.

    It runs on each device under `BATCH_AXIS`. This device's part of the batch has the leading
    axes (parts to accumulate, windows).
    """
    per_frame = model.needs.map_per_frame
    count = jax.lax.psum(losses.counted(jnp.asarray(batch.gaze), per_frame).sum(), BATCH_AXIS)

    def share_of_loss(params: Any, stats: Any, part: Any) -> tuple[Array, Any]:
        current = variables | {"params": params, "batch_stats": stats}
        logits, changed = model.apply(current, part.inputs, train=True, mutable=["batch_stats"])
        target = losses.targets(part.gaze, Grid(*logits.shape[2:]), per_frame)
        each = losses.map_losses(loss, model, logits, target)
        total = jnp.where(losses.counted(part.gaze, per_frame), each, 0).sum()
        return total / jnp.maximum(count, 1), changed.get("batch_stats", {})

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
    """(state, pretrained variables, batch, stop) to (state, report). The state is donated.

    `batch` and `stop` have a leading axis for the local devices. The report's `stop` is the largest
    on any device, which lets all processes agree on a step to stop at.
    """

    def step(
        state: State, pretrained: Variables, batch: Example, stop: Array
    ) -> tuple[State, dict[str, Array]]:
        params, rate = state.variables["params"], recipe.rate(state.optimizer["count"])
        loss, grads, stats = gradients(model, recipe.loss, state.variables | pretrained, batch)
        if recipe.clip_norm:
            grads, _ = optax.clip_by_global_norm(recipe.clip_norm).update(grads, optax.EmptyState())
        directions, moments = optax.scale_by_adam().update(
            grads, optax.ScaleByAdamState(**state.optimizer)
        )

        def move(value: Array, direction: Array) -> Array:
            decays = recipe.weight_decay and value.ndim > 1  # Scales and biases do not.
            return value - rate * (direction + recipe.weight_decay * value if decays else direction)

        variables = {"params": jax.tree.map(move, params, directions), "batch_stats": stats}
        report = {"loss": loss, "learning_rate": rate, "stop": jax.lax.pmax(stop, BATCH_AXIS)}
        return State(variables, moments._asdict()), report

    return jax.pmap(step, BATCH_AXIS, in_axes=(None, None, 0, 0), out_axes=None, donate_argnums=0)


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
