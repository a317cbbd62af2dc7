"""Clipping and AdamW on a schedule, with parameter groups that can be frozen."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from avsal_jax.errors import unknown

_FINAL_RATE = 0.02  # of the peak: where a cosine ends, and at which a prolonged run goes on

# What checkpoints store of the optimiser: Adam's `count` of steps and its moments `mu` and `nu`.
type Moments = dict[str, Any]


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
    frozen: str = ""

    @classmethod
    def of(cls, train: Mapping[str, Any], schedule_steps: int) -> "Recipe":
        given = {field.name: train.get(field.name) for field in dataclasses.fields(cls)}
        fields: dict[str, Any] = given | {"schedule_steps": schedule_steps}
        return cls(**fields)

    def rate(self, step: Any) -> Array:
        end = _FINAL_RATE if self.schedule == "cosine" else 1.0
        decay = optax.cosine_decay_schedule(self.learning_rate, self.schedule_steps, end)
        return decay(step) * jnp.minimum((step + 1) / (self.warmup_steps + 1), 1)

    def frozen_groups(self, params: Mapping[str, Any]) -> tuple[str, ...]:
        """A group is a top-level name among the parameters."""
        groups = tuple(self.frozen.replace(",", " ").split())
        for group in set(groups) - set(params):
            raise unknown("group in train.frozen", group, params)
        return groups


def fresh_moments(params: Any) -> Moments:
    return jax.jit(optax.scale_by_adam().init)(params)._asdict()


def update(recipe: Recipe, params: Any, grads: Any, moments: Moments) -> tuple[Any, Moments]:
    """One step. The frozen groups' gradients must be zero, so that they count in no norm."""
    frozen = recipe.frozen_groups(params)
    # Scales and biases do not decay.
    decays = jax.tree.map(lambda value: value.ndim > 1, params)
    chain = optax.chain(
        optax.clip_by_global_norm(recipe.clip_norm) if recipe.clip_norm else optax.identity(),
        optax.adamw(recipe.rate, weight_decay=recipe.weight_decay, mask=decays),
        optax.transforms.freeze({group: group in frozen for group in params}),
    )
    updates, state = chain.update(grads, optax.tree.set(chain.init(params), **moments), params)
    return optax.apply_updates(params, updates), optax.tree.get(state, "ScaleByAdamState")._asdict()
