"""What a dataset has to say about itself, and helpers for finding its files."""

import abc
import dataclasses
import importlib
import os
import pkgutil
import unicodedata
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import ClassVar

from avsal_jax import datasets
from avsal_jax.datasets.settings import Settings
from avsal_jax.errors import UserError, unknown
from avsal_jax.gaze.samples import Gaze
from avsal_jax.media.pictures import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from avsal_jax.media.stored_maps import StoredMaps

SOUND_SUFFIXES = (".wav", ".flac", ".amb")


@dataclasses.dataclass(frozen=True)
class Recording:
    """One video's files. A part that was not found is None or empty.

    Attributes:
        video: A video, a folder of frames or a still.
        maps: Its truth as a grey image or a folder of them, where it has no gaze.
    """

    name: str
    video: Path | None
    gaze: tuple[Path, ...]
    audio: Path | None = None
    maps: Path | None = None

    @property
    def is_still(self) -> bool:
        return self.video is not None and self.video.suffix.lower() in IMAGE_SUFFIXES


class Description(abc.ABC):
    """A raw folder of one dataset, read with its settings.

    Attributes:
        unused_settings: The SECTION.KEYs of dataset.toml that would have no effect here.
    """

    summary: ClassVar[str]
    layout: ClassVar[str]
    citation: ClassVar[str] = ""
    licence: ClassVar[str] = ""
    defaults: ClassVar[Settings] = Settings()
    unused_settings: ClassVar[Collection[str]] = ("gaze.condition", "splits.fold")

    def __init__(self, folder: Path, settings: Settings) -> None:
        self.folder, self.settings = folder, settings

    @abc.abstractmethod
    def recordings(self) -> list[Recording]: ...

    @abc.abstractmethod
    def read_gaze(self, recording: Recording) -> Gaze: ...

    def read_truth(self, recording: Recording) -> Gaze | StoredMaps:
        if recording.gaze:
            return self.read_gaze(recording)
        if recording.maps:
            return StoredMaps(recording.maps)
        raise UserError(f"{recording.video} has no gaze. Add its table or its maps, or remove it.")

    def splits(self, names: Sequence[str]) -> dict[str, str]:
        """Each video's split, unless the user lists them. By default 70/15/15, in hashed order."""
        order = hashed_order(names)
        held_out = max(round(0.15 * len(names)), 1)
        splits = (["test"] * held_out + ["validation"] * held_out)[: len(names) - 1]
        return dict.fromkeys(names, "train") | dict(zip(order, splits, strict=False))

    @classmethod
    def embedded(cls, data_dir: Path) -> Path | None:
        """The raw folder of a dataset that needs no download, made if it is missing."""
        return None

    def condition(self, *choices: str) -> str:
        """The viewing condition that dataset.toml asks for; by default the first."""
        asked = (self.settings.gaze.condition or choices[0]).lower()
        if asked not in choices:
            raise unknown("gaze condition", asked, choices)
        return asked

    def files(self, suffixes: Collection[str], *within: str) -> list[Path]:
        """Files at any depth, under folders named `within`. Copies nest them differently."""
        return [
            path
            for path in walk(self.folder)
            if path.suffix.lower() in suffixes
            and set(within) <= {part.lower() for part in path.relative_to(self.folder).parts[:-1]}
        ]

    def by_stem(self, suffixes: Collection[str], *within: str) -> dict[str, Path]:
        return by_name(self.files(suffixes, *within))

    def videos(self, *within: str) -> dict[str, Path]:
        return self.by_stem(VIDEO_SUFFIXES, *within)


def hashed_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: zlib.crc32(name.encode(errors="replace")))


def _name_of(path: Path) -> str:
    return path.name if path.is_dir() else path.stem


def by_name(paths: Iterable[Path], name_of: Callable[[Path], str] = _name_of) -> dict[str, Path]:
    """Files by their stems and folders by their names, of which no two may be the same."""
    found: dict[str, Path] = {}
    for path in paths:
        if (other := found.setdefault(name_of(path), path)) != path:
            raise UserError(f"{other} and {path} share one name. Rename or remove one.")
    return found


def folded(name: str) -> str:
    """A name without its letter case, and with accents spelled one way: macOS has its own."""
    return unicodedata.normalize("NFKC", name).casefold()


def walk(folder: Path) -> Iterator[Path]:
    """Every file below a folder, in a fixed order, without what operating systems leave there.

    Each link to a folder is followed once, and none that leads back up.
    """
    followed: set[Path] = set()

    def leads_on(child: Path) -> bool:
        if not child.is_symlink():
            return True
        link, target = child.parent.resolve() / child.name, child.resolve()
        is_new = link not in followed
        followed.add(link)
        above = (parent for parent in child.parents if parent.is_relative_to(folder))
        return is_new and not any(parent.resolve().is_relative_to(target) for parent in above)

    for parent, folders, files in os.walk(folder, followlinks=True):
        names = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        folders[:] = [name for name in names if leads_on(Path(parent, name))]
        yield from (
            Path(parent, name) for name in sorted(files) if not name.startswith((".", "~$"))
        )


def description_of(name: str) -> type[Description]:
    names = [module.name for module in pkgutil.iter_modules(datasets.__path__) if module.ispkg]
    if name not in names:
        raise unknown("dataset", name, names)
    return importlib.import_module(f"{datasets.__name__}.{name}.description").Dataset
