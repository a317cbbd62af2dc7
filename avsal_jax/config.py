"""Config defaults, and how config files and overrides become one checked config."""

import ast
import dataclasses
import importlib.util
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, Literal

import msgspec
from ml_collections import ConfigDict

from avsal_jax.errors import UserError, unknown
from avsal_jax.validation import Count, NonNegative, Positive, PositiveCount, Share, validated

type Changes = Mapping[str, Any]
Convention = Literal["sphere", "published", "symmetric"]


# docs/training.md and docs/evaluation.md explain the keys of these four sections.
@dataclasses.dataclass(frozen=True)
class _Model:
    """What every model has. Each adds keys of its own."""

    height: Annotated[int, msgspec.Meta(gt=0, le=2048)] = 128
    window: PositiveCount = 6
    frame_stride: PositiveCount = 1
    prior: bool = False
    activation: Literal["sigmoid", "softmax"] = "sigmoid"


@dataclasses.dataclass(frozen=True)
class _Data:
    name: str = "synthetic"
    mix: str = ""
    manual_dir: str = ""
    data_dir: str = ""
    max_videos: Count = 0
    window_stride: Count = 0
    yaw: Literal["none", "quarters", "any"] = "any"
    mirror: bool = True


@dataclasses.dataclass(frozen=True)
class _Train:
    steps: Count = 0
    epochs: NonNegative = 0.0
    batch_size: PositiveCount = 2
    accumulate: PositiveCount = 1
    loss: Literal["bce", "mse", "kl_cc"] = "bce"
    learning_rate: Positive = 1e-4
    schedule: Literal["constant", "cosine"] = "constant"
    warmup_steps: Count = 0
    weight_decay: NonNegative = 0.0
    clip_norm: NonNegative = 0.0
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    remat: bool = False
    init_from: str = ""
    stages: str = ""
    frozen: str = ""
    front_prior: Share | None = None
    checkpoint_every: PositiveCount = 1000
    log_every: PositiveCount = 20


@dataclasses.dataclass(frozen=True)
class _Evaluation:
    dataset: str = ""
    manual_dir: str = ""
    split: Literal["train", "validation", "test", "all"] = "test"
    checkpoint: str = ""
    convention: Convention = "sphere"
    front_prior: Share | None = None
    without: bool = True
    yaw_shifts: bool = False
    overlay: bool = False


_SECTIONS: dict[str, Any] = {
    "model": _Model,
    "data": _Data,
    "train": _Train,
    "evaluation": _Evaluation,
}


def defaults(**model: Any) -> ConfigDict:
    """Every key with its default, around a model's own settings."""
    sections = {name: dataclasses.asdict(kind()) for name, kind in _SECTIONS.items()}
    sections["model"] |= model
    return ConfigDict({"seed": 0, **sections}).lock()


def flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """(dotted key, value), with lists as tuples, so that a config equals its JSON."""
    for key, value in config.items():
        if hasattr(value, "items"):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, tuple(value) if isinstance(value, list) else value


def _converted(key: str, value: Any, old: Any) -> Any:
    """`value`, which may be text from a command line, as the type of `old`."""
    if isinstance(old, str):
        return str(value)
    if old is None:  # A number that may be left unset.
        if value in (None, "None"):
            return None
        old = 0.0
    try:
        new = ast.literal_eval(value.strip().capitalize()) if isinstance(value, str) else value
        if isinstance(old, tuple):
            items = [new] if isinstance(new, int | float) else new
            return tuple(_converted(key, item, old[0]) for item in items)
        if type(old)(new) == new:
            return type(old)(new)
    except (ValueError, SyntaxError, TypeError, OverflowError):
        pass
    raise UserError(f"{key} takes a value like {old!r}, but got {value!r}.")


def changed(config: ConfigDict, *changes: Changes) -> ConfigDict:
    """Sets dotted keys, in order. A key that the config lacks is an error."""
    for change in changes:
        known = dict(flatten(config))
        # A run's length is in steps or in epochs, so giving one drops the other.
        if change.keys() & {"train.steps", "train.epochs"}:
            config.train.steps = config.train.epochs = 0
        for key, value in change.items():
            if key not in known:
                raise unknown("config key", key, known)
            config.update_from_flattened_dict({key: _converted(key, value, known[key])})
    return config


def variants(table: Mapping[str, Changes], names: str) -> list[Changes]:
    """The changes that a comma-separated list of variant names stands for."""
    for name in filter(None, names.split(",")):
        if name not in table:
            raise unknown("variant", name, table)
    return [table[name] for name in names.split(",") if name]


def config_module(name: str) -> ModuleType:
    """A config file, by its path or by the name of one that ships with the package."""
    package = Path(__file__).parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    shipped = {path.stem: path for path in folder.glob("*.py")}
    path = Path(name)
    if not (path.suffix == ".py" and path.is_file()):
        if path.stem not in shipped or path.parent not in (Path(), Path("configs")):
            raise unknown("config", name, shipped)
        path = shipped[path.stem]
    spec = importlib.util.spec_from_file_location(f"avsal_config_{path.stem}", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not hasattr(module, "get_config"):
        raise UserError(f"{path} defines no get_config(variant). See configs/demo.py.")
    return module


def check(config: ConfigDict) -> ConfigDict:
    for name, kind in _SECTIONS.items():
        given = {field.name: config[name][field.name] for field in dataclasses.fields(kind)}
        section = validated(kind, given, f"{name}.{{}}".format)
        config[name].update(dataclasses.asdict(section))
    if config.seed < 0:
        raise UserError(f"seed is {config.seed}, but must be 0 or more.")
    if bool(config.train.steps) == bool(config.train.epochs):
        raise UserError("Set either train.steps or train.epochs above 0.")
    if config.model.activation == "softmax" and config.train.loss != "kl_cc":
        raise UserError(f"train.loss {config.train.loss} needs model.activation sigmoid.")
    return config


def load_config(name: str, overrides: Changes | None = None) -> ConfigDict:
    """The config for `NAME_OR_PATH[:variant,...]`, with `overrides` by dotted key."""
    file, _, variant = name.partition(":")
    get_config = config_module(file).get_config
    return check(changed(get_config(variant) if variant else get_config(), overrides or {}))


def chosen_keys(name: str | None, overrides: Changes) -> set[str]:
    """The keys that a user has set: by overrides, by variants, and by naming a model's config."""
    if not name:
        return set(overrides)
    plain = dict(flatten(load_config(name.partition(":")[0], overrides)))
    varied = {
        key for key, value in flatten(load_config(name, overrides)) if value != plain.get(key)
    }
    return {"model.name", *varied, *overrides}


def stored_config(values: Mapping[str, Any], overrides: Changes | None = None) -> ConfigDict:
    """A checkpoint's config. Keys that later releases add take their defaults."""
    model = {"name": values["model"]["name"]} | dict(flatten(values["model"]))
    return check(changed(defaults(**model), dict(flatten(values)), overrides or {}))


def split_overrides(arguments: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """`--config.KEY=VALUE` and `--config.KEY VALUE` by key, and the other arguments."""
    overrides, others, words = {}, [], iter(arguments)
    for word in words:
        if word.startswith("--config."):
            key, has_value, value = word.removeprefix("--config.").partition("=")
            overrides[key] = value if has_value else next(words, "")
        else:
            others.append(word)
    return overrides, others
