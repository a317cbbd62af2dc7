"""Config defaults, and how config files and overrides become one checked config."""

import ast
import importlib.util
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from ml_collections import ConfigDict

from avsal_jax.errors import UserError, unknown

type Changes = Mapping[str, Any]

_CHOICES = {
    "model.activation": ("sigmoid", "softmax"),
    "data.yaw": ("none", "quarters", "any"),
    "train.loss": ("bce", "mse", "kl_cc"),
    "train.schedule": ("constant", "cosine"),
    "train.precision": ("auto", "float32", "bfloat16"),
    "evaluation.split": ("train", "validation", "test", "all"),
    "evaluation.convention": ("sphere", "published"),
}
_HIGHEST_FRAME = 2048
_POSITIVE = (
    "model.width",
    "model.height",
    "model.window",
    "model.frame_stride",
    "train.batch_size",
    "train.accumulate",
    "train.learning_rate",
    "train.checkpoint_every",
    "train.log_every",
)


def defaults(**model: Any) -> ConfigDict:
    """Every key with its default, around a model's own settings. docs/training.md explains them."""
    shared = {
        "height": 128,
        "window": 6,
        "frame_stride": 1,
        "prior": False,
        "activation": "sigmoid",
    }
    return ConfigDict(
        {
            "seed": 0,
            "model": shared | model,
            "data": {
                "name": "synthetic",
                "manual_dir": "",
                "data_dir": "",
                "max_videos": 0,
                "window_stride": 0,
                "yaw": "any",
                "mirror": True,
            },
            "train": {
                "steps": 0,
                "epochs": 0.0,
                "batch_size": 2,
                "accumulate": 1,
                "loss": "bce",
                "learning_rate": 1e-4,
                "schedule": "constant",
                "warmup_steps": 0,
                "weight_decay": 0.0,
                "clip_norm": 0.0,
                "precision": "auto",
                "remat": False,
                "init_from": "",
                "checkpoint_every": 1000,
                "log_every": 20,
            },
            "evaluation": {
                "dataset": "",
                "manual_dir": "",
                "split": "test",
                "checkpoint": "",
                "convention": "sphere",
                "without": True,
                "yaw_shifts": False,
                "overlay": False,
            },
        }
    ).lock()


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
    try:
        new = ast.literal_eval(value.strip().capitalize()) if isinstance(value, str) else value
        if isinstance(old, tuple):
            return tuple(_converted(key, item, old[0]) for item in new)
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
    values = dict(flatten(config))
    for key, choices in _CHOICES.items():
        if values[key] not in choices:
            raise unknown(key, values[key], choices)
    for key, value in values.items():
        if key in _POSITIVE and value <= 0:
            raise UserError(f"{key} is {value}, but must be above 0.")
        if not key.startswith("model.") and isinstance(value, int | float) and value < 0:
            raise UserError(f"{key} is {value}, but must be 0 or more.")
    if config.model.height > _HIGHEST_FRAME:
        raise UserError(f"model.height is {config.model.height}. The most is {_HIGHEST_FRAME}.")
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


def stored_config(values: Mapping[str, Any], overrides: Changes | None = None) -> ConfigDict:
    """A checkpoint's config. Keys that later releases add take their defaults."""
    model = dict(flatten(values["model"]))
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
