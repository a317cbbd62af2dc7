"""From a config's `data` section to a built dataset, building it if need be."""

import importlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds

from avsal_jax import locks
from avsal_jax.datasets import fingerprints
from avsal_jax.datasets.builder import FrameConfig, SaliencyBuilder
from avsal_jax.datasets.description import description_of
from avsal_jax.datasets.store import BuiltDataset, read_manifest
from avsal_jax.errors import UserError


def builder_of(name: str) -> type[SaliencyBuilder]:
    description_of(name)
    return importlib.import_module(f"avsal_jax.datasets.{name}.{name}_dataset_builder").Builder


def _remembered_folder(built: Path) -> Path | None:
    """The raw folder that this build, or one of another size, came from, if it is still there."""
    for path in [built, *sorted(built.parent.parent.glob(f"*/{built.name}"))]:
        if manifest := read_manifest(path):
            return Path(manifest["folder"]) if Path(manifest["folder"]).is_dir() else None
    return None


def prepare_dataset(data: Mapping[str, Any], height: int) -> BuiltDataset:
    """The dataset with frames of this height, up to date with its raw folder if that is at hand."""
    name, size = data["name"], FrameConfig.name_for(height, data["max_videos"])
    data_dir = os.fspath(Path(data["data_dir"]).expanduser()) if data["data_dir"] else None
    folder = Path(data["manual_dir"]).expanduser().resolve() if data["manual_dir"] else None
    builder = builder_of(name)(data_dir=data_dir, config=size)
    manifest = read_manifest(Path(builder.data_dir))
    if folder and not data_dir and manifest and manifest["folder"] != os.fspath(folder):
        # The default data_dir is everybody's, so a second raw folder gets a place of its own.
        own = Path(builder.data_dir_root, f"{name}-{fingerprints.digest(os.fspath(folder))[:8]}")
        builder = type(builder)(data_dir=own, config=size)

    built = Path(builder.data_dir)
    folder = (
        folder
        or builder.description.embedded(Path(builder.data_dir_root))
        or _remembered_folder(built)
    )
    if folder:
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(manual_dir=folder)
        )
    elif not manifest:
        raise UserError(
            f"The dataset {name} is not built at {built}. Set --config.data.manual_dir to the "
            f"folder that holds {builder.description.layout}"
        )
    dataset = BuiltDataset(built)
    for video, *_ in dataset.splits.values():  # A split's videos share their open shards.
        locks.mark_in_use(built, video.records)
    return dataset
