"""dataset.toml: what a user says about a raw folder, over the dataset's own defaults."""

import dataclasses
import tomllib
import typing
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Float32

from avsal_jax.errors import UserError, unknown
from avsal_jax.gaze.reading import GazeFormat
from avsal_jax.gaze.samples import Gaze
from avsal_jax.gaze.tables import label, read_text
from avsal_jax.media.options import ReadOptions

SPLITS = ("train", "validation", "test")


@dataclasses.dataclass(frozen=True)
class Trim:
    """Gaze counts from `skip_seconds` on, for at most `max_frames` (0: to the end)."""

    skip_seconds: float = 0.0
    max_frames: int = 0

    def __post_init__(self) -> None:
        if self.skip_seconds < 0 or self.max_frames < 0:
            raise UserError("skip_seconds and max_frames cannot be negative.")

    def points(
        self, gaze: Gaze, times: Float[np.ndarray, " N"]
    ) -> Float32[np.ndarray, "N viewers 2"]:
        """The gaze for each frame, and NaN on the frames that are trimmed away."""
        points = gaze.per_frame(times)
        first = np.searchsorted(times, self.skip_seconds - 1e-4)
        points[:first] = points[first + (self.max_frames or len(times)) :] = np.nan
        if np.isnan(points).all():
            raise UserError(
                f"{gaze.origin}: no gaze falls on the frames that are kept. "
                "Check its times, and [trim] in dataset.toml."
            )
        return points


@dataclasses.dataclass(frozen=True)
class Splits:
    """Video names by split, which replace the dataset's own splits; or one of its folds."""

    train: list | None = None
    validation: list | None = None
    test: list | None = None
    fold: int = 0


@dataclasses.dataclass(frozen=True)
class Settings:
    gaze: GazeFormat = dataclasses.field(default_factory=GazeFormat)
    media: ReadOptions = dataclasses.field(default_factory=ReadOptions)
    trim: Trim = Trim()
    splits: Splits = Splits()


def _updated(section: Any, name: str, given: Any) -> Any:
    if not isinstance(given, dict):
        raise UserError(f"{name} must be a section, [{name}].")
    types = typing.get_type_hints(type(section))
    types.pop("audio", None)  # One sound file cannot serve every video.
    changes = {label(key): value for key, value in given.items()}
    for key, value in changes.items():
        if key not in types:
            raise unknown(f"key under [{name}]", key, types)
        if not (
            isinstance(value, types[key]) or (type(value) is int and isinstance(0.0, types[key]))
        ):
            kind = (typing.get_args(types[key]) or [types[key]])[0].__name__
            raise UserError(f"{key} under [{name}] must be of type {kind}, but is {value!r}.")
    if changes.keys() & {"time", "frame"}:  # Naming one clock drops the dataset's other one.
        changes = {"time": None, "frame": None} | changes
    return dataclasses.replace(section, **changes)


def read_settings(folder: Path, defaults: Settings) -> Settings:
    path = folder / "dataset.toml"
    if not path.exists():
        return defaults
    sections = {field.name: getattr(defaults, field.name) for field in dataclasses.fields(defaults)}
    try:
        for name, given in tomllib.loads(read_text(path)).items():
            if label(name) not in sections:
                homes = [
                    home for home, section in sections.items() if hasattr(section, label(name))
                ]
                if homes:
                    raise UserError(f"{name} belongs under [{homes[0]}].")
                raise unknown("section", name, sections)
            sections[label(name)] = _updated(sections[label(name)], label(name), given)
    except (tomllib.TOMLDecodeError, UserError) as error:
        raise UserError(f"{path}: {error}") from None
    return Settings(**sections)
