"""From a config's `data` section to built datasets, building them if need be."""

import dataclasses
import importlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds

from avsal_jax import locks
from avsal_jax.datasets.builder import FrameConfig, SaliencyBuilder
from avsal_jax.datasets.description import description_of
from avsal_jax.datasets.fingerprints import digest
from avsal_jax.datasets.store import BuiltDataset, read_manifest
from avsal_jax.errors import UserError
from avsal_jax.inputs import Needs


def builder_of(name: str) -> type[SaliencyBuilder]:
    description_of(name)
    return importlib.import_module(f"avsal_jax.datasets.{name}.{name}_dataset_builder").Builder


def _remembered_folder(built: Path) -> Path | None:
    """The raw folder that this build, or one of another size, came from, if it is still there."""
    for path in [built, *sorted(built.parent.parent.glob(f"*/{built.name}"))]:
        if manifest := read_manifest(path):
            return Path(manifest.folder) if Path(manifest.folder).is_dir() else None
    return None


def _builder(
    data: Mapping[str, Any], size: str, folder: Path | None, apart: bool
) -> SaliencyBuilder:
    data_dir = os.fspath(Path(data["data_dir"]).expanduser()) if data["data_dir"] else None
    builder = builder_of(data["name"])(data_dir=data_dir, config=size)
    # The default data_dir is everybody's, so a second raw folder gets a place of its own.
    manifest = None if data_dir else read_manifest(Path(builder.data_dir))
    if folder and (apart or (manifest and manifest.folder != os.fspath(folder))):
        own = Path(builder.data_dir_root, f"{data['name']}-{digest(os.fspath(folder))[:8]}")
        return type(builder)(data_dir=own, config=size)
    return builder


def prepare_dataset(
    data: Mapping[str, Any], height: int, thumbnails: bool = False, apart: bool = False
) -> BuiltDataset:
    """The dataset with frames of this height, up to date with its raw folder if that is at hand.

    Args:
        data: A config's `data` section.
        height: At which frames are read.
        thumbnails: Whether small pictures will do, as for a model that takes only features.
        apart: Whether to build in a folder of this raw folder's own, within the data_dir.
    """
    folder = Path(data["manual_dir"]).expanduser().resolve() if data["manual_dir"] else None
    size = FrameConfig.name_for(height, data["max_videos"], thumbnails)
    builder = _builder(data, size, folder, apart)
    built, root = Path(builder.data_dir), Path(builder.data_dir_root)
    folder = folder or builder.description.embedded(root) or _remembered_folder(built)
    if folder:
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(manual_dir=folder)
        )
    elif not read_manifest(built):
        if thumbnails:  # Features can be computed from a full build too.
            return prepare_dataset(data, height)
        raise UserError(
            f"The dataset {data['name']} is not built at {built}. Set --config.data.manual_dir to "
            f"the folder that holds {builder.description.layout}"
        )
    dataset = BuiltDataset(built)
    for video, *_ in dataset.splits.values():  # A split's videos share their open shards.
        locks.mark_in_use(built, video.records)
    return dataset


@dataclasses.dataclass(frozen=True)
class Part:
    """One dataset of a run: `NAME[=FOLDER][*WEIGHT]` in `data.mix`."""

    name: str
    folder: str = ""
    weight: float = 1.0

    def prepare(self, data: Mapping[str, Any], needs: Needs) -> BuiltDataset:
        folder = Path(data["manual_dir"], Path(self.folder).expanduser()) if self.folder else None
        own = {"name": self.name, "manual_dir": folder or data["manual_dir"]}
        return prepare_dataset({**data, **own}, needs.height, not needs.raw_inputs, bool(folder))


def parts_of(data: Mapping[str, Any]) -> list[Part]:
    """The datasets of `data.mix`, or else the one of `data.name`."""
    parts = []
    for text in filter(None, map(str.strip, data["mix"].split(","))):
        match = re.fullmatch(r"(\w+)\s*(?:=([^*]+))?(?:\*\s*(\d*\.?\d+))?", text)
        if not match or float(match[3] or 1) == 0:
            raise UserError(
                f"data.mix holds {text!r}, but takes NAME[=FOLDER][*WEIGHT], with weights above 0, "
                "as in folder=study1*2,folder=study2."
            )
        description_of(match[1])
        parts.append(Part(match[1], (match[2] or "").strip(), float(match[3] or 1)))
    return parts or [Part(data["name"])]
