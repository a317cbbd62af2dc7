"""The tfds builder that every dataset shares."""

import abc
import contextlib
import dataclasses
import json
import logging
import os
import re
import shutil
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds
from tqdm import tqdm

from avsal_jax import locks
from avsal_jax.datasets import store
from avsal_jax.datasets.description import Description
from avsal_jax.datasets.fingerprints import Sources
from avsal_jax.datasets.staging import Stage
from avsal_jax.datasets.survey import describe, survey
from avsal_jax.errors import UserError
from avsal_jax.inputs import frame_arrays

_VIDEOS_AT_ONCE = min(os.cpu_count() or 1, 8)  # Each decoder has threads of its own.
log = logging.getLogger(__name__)


@dataclasses.dataclass(eq=False)
class FrameConfig(tfds.core.BuilderConfig):
    """Named HEIGHTxWIDTH[_thumbnails][_firstN].

    Thumbnails are stored small and without a log-mel. `_firstN` builds N videos of each split.
    """

    height: int = dataclasses.field(init=False)
    thumbnails: bool = dataclasses.field(init=False)
    max_videos: int = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        match = re.fullmatch(r"(\d+)x(\d+)(_thumbnails)?(?:_first(\d+))?", self.name)
        if not match or int(match[2]) != 2 * int(match[1]):
            raise UserError(f"The builder config {self.name!r} should be a 1:2 size, like 128x256.")
        self.height, self.thumbnails = int(match[1]), bool(match[3])
        self.max_videos = int(match[4] or 0)

    @property
    def stored_height(self) -> int:
        return store.THUMBNAIL_HEIGHT if self.thumbnails else self.height

    @staticmethod
    def name_for(height: int, max_videos: int, thumbnails: bool) -> str:
        kind = "_thumbnails" if thumbnails else ""
        return f"{height}x{2 * height}{kind}" + (f"_first{max_videos}" if max_videos else "")


def _remove_replaced(folder: Path) -> None:
    for replaced in folder.glob("replaced.*"):
        if not locks.in_use(replaced):
            shutil.rmtree(replaced, ignore_errors=True)


class SaliencyBuilder(tfds.core.GeneratorBasedBuilder):
    """One record for each frame, in order, and an index of times and gaze beside them."""

    VERSION = tfds.core.Version("1.0.0")  # Of the records. The manifest has a version of its own.
    BUILDER_CONFIGS: ClassVar = [FrameConfig(name="128x256")]
    MANUAL_DOWNLOAD_INSTRUCTIONS = "docs/datasets.md gives the layout of each raw folder."

    @property
    @abc.abstractmethod
    def description(self) -> type[Description]: ...

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"file_format": "array_record"})

    def _create_builder_config(self, builder_config: Any, version: Any) -> FrameConfig:
        """Any size is a valid config, yet `tfds build` without one makes only the default."""
        return FrameConfig(name=getattr(builder_config, "name", builder_config) or "128x256")

    def _info(self) -> tfds.core.DatasetInfo:
        def tensor(dtype: type, *shape: int | None) -> tfds.features.Tensor:
            return tfds.features.Tensor(shape=shape, dtype=dtype, encoding="bytes")

        arrays = frame_arrays(self.builder_config.stored_height)
        features = {
            "video": tfds.features.Text(),
            "time": tensor(np.float64),
            "cut": np.bool_,
            **{name: tensor(dtype, *shape) for name, (dtype, shape) in arrays.items()},
            "gaze": tensor(np.float32, None, 2),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.description.summary,
            features=tfds.features.FeaturesDict(features),
            citation=self.description.citation,
            license=self.description.licence or None,
            disable_shuffling=True,
        )

    def download_and_prepare(self, *, download_config: Any = None, **kwargs: Any) -> None:
        """Builds unless a build of the same sources and settings is there."""
        config = download_config or tfds.download.DownloadConfig()
        config = dataclasses.replace(config, try_download_gcs=False)
        if config.max_examples_per_split is not None:
            raise UserError(
                "A build holds whole videos. For a small one, pass --config 128x256_first2."
            )
        built, root = Path(self.data_dir), Path(self.data_dir_root)
        if not (folder := config.manual_dir or self.description.embedded(root)):
            raise UserError(
                f"Building {self.name} needs --manual_dir with {self.description.layout}"
            )
        description = describe(self.description, Path(folder).expanduser().resolve())
        sources = Sources.of(description, memo=built.parent / "stamps.json")

        def is_current() -> bool:
            manifest = store.read_manifest(built)
            if not manifest or manifest.identity != sources.identity or rebuild:
                return False
            # A build that somebody shares read-only is used as it is.
            return manifest.reader == sources.reader or not os.access(built.parent, os.W_OK)

        rebuild = config.download_mode.overwrite_dataset
        if not is_current():
            with locks.held(built.parent / "build.lock"):
                if not is_current():  # Another process may have built it meanwhile.
                    self._plan(sources, built, None if rebuild else store.read_manifest(built))
                    self._build(built, config, kwargs)
        _remove_replaced(built.parent)

    def _build(self, built: Path, config: Any, kwargs: dict[str, Any]) -> None:
        self._on_beam = bool(config.beam_options or config.beam_runner)
        self._decode_all()
        if built.exists():  # The rename keeps it all or nothing, and spares runs that read it.
            built.rename(built.with_name(f"replaced.{uuid.uuid4().hex}"))
        _remove_replaced(built.parent)
        for leftover in built.parent.glob("incomplete.*"):
            shutil.rmtree(leftover)
        try:
            with contextlib.redirect_stdout(sys.stderr):
                super().download_and_prepare(
                    download_config=config, **kwargs | {"file_format": None}
                )
        except (OSError, RuntimeError) as error:  # array_record reports a full disk as the latter.
            raise UserError(
                f"The dataset could not be written to {built} ({str(error)[:200]}). Free some disk "
                "space and run the same command again; the decoded videos are kept."
            ) from None
        shutil.rmtree(built.parent / "staging")

    def _plan(self, sources: Sources, built: Path, stale: store.Manifest | None) -> None:
        """Checks the raw folder, and sets the stages and the manifest."""
        folder, size = os.fspath(sources.description.folder), self.builder_config
        if stale and stale.identity != sources.identity and stale.folder != folder:
            raise UserError(
                f"{built} was built from {stale.folder}, and {folder} holds other data. "
                "Choose another data_dir, or delete that build."
            )
        if stale:
            log.warning(
                "%s, or the code that reads it, has changed; building %s again.", folder, built
            )
        jobs = survey(sources.description, size.max_videos)
        entries, staging = list(map(sources.entry_for, jobs)), built.parent / "staging"
        self._stages = [
            Stage(job, number, size.height, size.thumbnails, staging / entries[number].frames_key)
            for number, job in enumerate(jobs)
        ]
        if stale:
            self._salvage(built, stale)
        self._manifest = store.Manifest(
            format_version=store.FORMAT_VERSION,
            name=self.name,
            height=size.stored_height,
            identity=sources.identity,
            folder=folder,
            settings=sources.settings,
            videos=entries,
            reader=sources.reader,
            thumbnails=size.thumbnails,
        )

    def _salvage(self, built: Path, old: store.Manifest) -> None:
        """Takes unchanged videos' frames from the stale build instead of decoding them again."""
        keys = (entry.frames_key for entry in old.videos)
        videos = dict(zip(keys, store.BuiltDataset(built).split("all"), strict=True))
        for stage in self._stages:
            if stage.path.name in videos and not stage.path.exists():
                stage.write(videos[stage.path.name].frames())

    def _decode_all(self) -> None:
        if self._on_beam:
            return

        def attempt(stage: Stage) -> str | None:
            try:
                stage.run()
                stage.index()
            except UserError as error:
                return f"- {error}"
            return None

        pool = ThreadPoolExecutor(_VIDEOS_AT_ONCE)
        try:
            results = tqdm(
                pool.map(attempt, self._stages), "Decoding", len(self._stages), unit="video"
            )
            if problems := [problem for problem in results if problem]:
                raise UserError("\n".join(["Some videos failed; the others are kept:", *problems]))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        splits = dict.fromkeys(stage.job.split for stage in self._stages)
        return {split: self._generate_examples(split) for split in splits}

    def _generate_examples(self, split: str) -> Any:
        stages = [stage for stage in self._stages if stage.job.split == split]
        if self._on_beam:
            beam = tfds.core.lazy_imports.apache_beam
            return beam.Create(stages) | beam.FlatMap(Stage.examples)
        return (example for stage in stages for example in stage.examples())

    def _download_and_prepare(self, dl_manager: Any, download_config: Any = None) -> None:
        super()._download_and_prepare(dl_manager, download_config)
        # tfds renames this folder into place afterwards, so the index appears with the records.
        folder = Path(self.data_dir)
        index: dict[str, Any] = {
            f"{stage.number}/{name}": array
            for stage in self._stages
            for name, array in stage.index().items()
        }
        np.savez(folder / store.INDEX, **index)
        for stage, entry in zip(self._stages, self._manifest.videos, strict=True):
            if entry.has_maps:
                stage.write_maps(
                    store.maps_file(folder, stage.number), index[f"{stage.number}/times"]
                )
        text = json.dumps(dataclasses.asdict(self._manifest), indent=1)
        (folder / store.MANIFEST).write_text(text, encoding="utf-8")
