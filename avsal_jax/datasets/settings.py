"""dataset.toml: what a user says about a raw folder, over the dataset's own defaults."""

import dataclasses
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from avsal_jax.errors import UserError, unknown
from avsal_jax.gaze.formats import GazeFormat
from avsal_jax.media.options import ReadOptions
from avsal_jax.tables.reading import label, read_text
from avsal_jax.validation import Count, NonNegative, validated

SPLITS = ("train", "validation", "test")


@dataclasses.dataclass(frozen=True)
class Trim:
    """A video's truth counts from `skip_seconds` on, for at most `max_frames` (0: to the end)."""

    skip_seconds: Count | NonNegative = 0.0
    max_frames: Count = 0

    def kept(self, times: Float[np.ndarray, " N"]) -> Bool[np.ndarray, " N"]:
        counts = np.cumsum(times >= self.skip_seconds - 1e-4)
        return (counts > 0) & (counts <= (self.max_frames or len(times)))


@dataclasses.dataclass(frozen=True)
class Splits:
    """Video names by split, which replace the dataset's own splits; or one of its folds."""

    train: list[str | int] | None = None
    validation: list[str | int] | None = None
    test: list[str | int] | None = None
    fold: Count = 0


def gaze_keys_but(*used: str) -> tuple[str, ...]:
    """The settings that a reader ignores if it uses only these keys of [gaze]."""
    names = (field.name for field in dataclasses.fields(GazeFormat))
    return tuple(f"gaze.{name}" for name in names if name not in used)


@dataclasses.dataclass(frozen=True)
class Settings:
    gaze: GazeFormat = dataclasses.field(default_factory=GazeFormat)
    media: ReadOptions = dataclasses.field(default_factory=ReadOptions)
    trim: Trim = Trim()
    splits: Splits = Splits()


def _updated(section: Any, name: str, given: Any, unused: Collection[str]) -> Any:
    if not isinstance(given, dict):
        raise UserError(f"{name} must be a section, [{name}].")
    changes = {label(key): value for key, value in given.items()}
    if "audio" in changes:
        raise UserError("One audio file cannot serve every video. Put NAME.wav beside each.")
    for key in changes:
        if f"{name}.{key}" in unused:
            raise UserError(f"{key} under [{name}] has no effect on this dataset. Remove it.")
    # Naming one clock drops the dataset's other one.
    if "time" in changes:
        for key in changes.keys() & {"first_frame", "frame_rate"}:
            raise UserError(f"{key} under [gaze] has no effect beside time. Remove it.")
        changes = {"frame": None} | changes
    elif "frame" in changes:
        changes = {"time": None} | changes
    return validated(type(section), vars(section) | changes)


def settings_file(folder: Path) -> Path | None:
    return min(folder.glob("dataset.toml", case_sensitive=False), default=None)


def read_settings(folder: Path, defaults: Settings, unused: Collection[str] = ()) -> Settings:
    """The folder's dataset.toml over `defaults`. It may not set the `unused` SECTION.KEYs."""
    path = settings_file(folder)
    if path is None:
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
            sections[label(name)] = _updated(sections[label(name)], label(name), given, unused)
    except (tomllib.TOMLDecodeError, UserError) as error:
        raise UserError(f"{path}: {error}") from None
    return Settings(**sections)
