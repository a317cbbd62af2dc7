"""What every model shares, and how a config becomes one."""

import dataclasses
import importlib
import pkgutil
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import msgspec
import numpy as np
from jaxtyping import Array, Bool, Float

from avsal_jax import devices, models
from avsal_jax.errors import UserError, unknown
from avsal_jax.inputs import Inputs, Needs
from avsal_jax.models.prior import PositionPrior, ScreenBias
from avsal_jax.sphere.grid import Grid
from avsal_jax.sphere.resampling import resize_maps

type Variables = dict[str, Any]
BATCH_AXIS = "batch"
SCREEN_BIAS = "screen_bias"
_NEVER = -1e4  # The logit of a place that the source does not show.


def covered(inputs: Inputs, grid: Grid) -> Bool[Array, "B 1 H W"]:
    return resize_maps(jnp.asarray(inputs.coverage, jnp.float32), grid)[:, None] > 0.5


class SaliencyModel(nn.Module):
    """Windows in, logits out. A subclass declares `needs` and computes `logits`.

    Attributes:
        height: Of the input frames, which are twice as wide.
        window: Frames in a window.
        frame_stride: Takes every n-th frame of the video.
        prior: Whether a learned position prior is added to the logits.
        latitude_power: To which that prior's latitude profile is raised.
        front_power: Likewise for its preference for the front.
        screens: How many flat datasets have a centre bias of their own. A run sets it.
        activation: "sigmoid" or "softmax": how logits become a map.
        dtype: Of the arithmetic. Parameters and outputs stay float32.
        remat: Whether the backward pass recomputes activations instead of storing them.
    """

    height: int = 128
    window: int = 6
    frame_stride: int = 1
    prior: bool = False
    latitude_power: float = 1.0
    front_power: float = 1.0
    screens: int = 0
    activation: str = "sigmoid"
    dtype: Any = jnp.float32
    remat: bool = False

    @property
    def needs(self) -> Needs:
        raise NotImplementedError

    @property
    def multiples(self) -> dict[str, int]:
        """Settings that must be a positive multiple of a number, in the order of checking."""
        return {}

    def logits(self, inputs: Inputs, train: bool) -> Float[Array, "B maps H W"]:
        raise NotImplementedError

    @nn.compact
    def __call__(self, inputs: Inputs, train: bool = False) -> Float[Array, "B maps H W"]:
        logits = self.logits(inputs, train).astype(jnp.float32)
        grid = Grid(*logits.shape[2:])
        if self.prior:
            prior = PositionPrior(self.latitude_power, self.front_power, name="position_prior")
            logits += jnp.where(inputs.screen[:, None, None] == 0, prior(inputs, grid), 0)[:, None]
        if self.screens:
            logits += ScreenBias(self.screens, name=SCREEN_BIAS)(inputs, grid)[:, None]
        return jnp.where(covered(inputs, grid), logits, _NEVER)

    @nn.nowrap
    def density(self, logits: Float[Array, "*batch H W"]) -> Float[Array, "*batch H W"]:
        """Maps with an area-weighted mean of 1."""
        logs = jax.nn.log_sigmoid(logits) if self.activation == "sigmoid" else logits
        maps = jnp.exp(logs - jax.lax.stop_gradient(logs.max(axis=(-2, -1), keepdims=True)))
        return maps / Grid(*maps.shape[-2:]).mean(maps)[..., None, None]


def _model_class(name: str) -> type[SaliencyModel]:
    modules = [module.name for module in pkgutil.iter_modules(models.__path__)]

    def defined_in(module: str) -> type[SaliencyModel] | None:
        return getattr(importlib.import_module(f"{models.__name__}.{module}"), "Model", None)

    found = defined_in(name) if name in modules else None
    if found is None:
        raise unknown("model", name, filter(defined_in, modules))
    return found


def with_defaults(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A `model` section in full. Keys that it predates take the model's own defaults."""
    fields = dataclasses.fields(_model_class(settings["name"]))
    return {
        field.name: field.default
        for field in fields
        if field.name not in ("dtype", "remat", "screens", "parent")
        and field.default is not dataclasses.MISSING
    } | dict(settings)


def build_model(
    settings: Mapping[str, Any], precision: str = "auto", remat: bool = False, screens: int = 0
) -> SaliencyModel:
    """The model that a config's `model` section describes."""
    fields: dict[str, Any] = {
        key: tuple(v) if isinstance(v, list) else v for key, v in settings.items()
    }
    model_class = _model_class(str(fields.pop("name")))
    known = {field.name: field for field in dataclasses.fields(model_class)}
    for key, value in fields.items():
        if key not in known:
            raise unknown("model setting", key, known)
        try:
            msgspec.convert(value, known[key].type, strict=False)
        except msgspec.ValidationError as error:
            raise UserError(f"model.{key} cannot be {value!r}. {error}.") from None
    model = model_class(
        **fields, dtype=jnp.dtype(devices.precision_for(precision)), remat=remat, screens=screens
    )
    for key, multiple in model.multiples.items():
        for value in np.atleast_1d(getattr(model, key) or 0):
            if value <= 0 or value % multiple:
                raise UserError(
                    f"model.{key} is {value}, but must be a positive multiple of {multiple}. "
                    f"The nearest is {max(round(value / multiple), 1) * multiple}."
                )
    return model


def initial_variables(model: SaliencyModel, seed: int) -> Variables:
    """Fresh parameters and statistics."""
    blank = model.needs.blank()

    def initialise(key: Array) -> Variables:
        variables = model.init(key, blank)
        return {name: variables.get(name, {}) for name in ("params", "batch_stats")}

    # This generator compiles many times faster than the default one.
    return jax.jit(initialise)(jax.random.key(seed, impl="unsafe_rbg"))
