"""Reading a built dataset. docs/datasets.md describes the format."""

import dataclasses
import functools
import hashlib
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_data_source import ArrayRecordDataSource
from jaxtyping import Bool, Float, Float32
from tensorflow_datasets.proto import tf_example_pb2

from avsal_jax.errors import UserError
from avsal_jax.gaze.samples import has_gaze
from avsal_jax.inputs import BANDS, MEL_BANDS, MEL_STEPS, Frame
from avsal_jax.media.options import ReadOptions
from avsal_jax.validation import validated

FORMAT_VERSION = 1
MANIFEST, INDEX = "manifest.json", "index.npz"


class Mark(NamedTuple):
    """A frame that has not been read."""

    time: float
    cut: bool
    number: int


@dataclasses.dataclass(frozen=True, eq=False)
class Video:
    """One video of a split.

    Attributes:
        content: Stands for the bytes of its file, whatever that is called. Empty in early builds.
        gaze: NaN where it was lost or trimmed away.
        duration: Of the whole file, which may be longer than what was kept.
        source: The file that it was built from, which may be gone.
        options: How that file was read.
    """

    name: str
    content: str
    times: Float[np.ndarray, " N"]
    cuts: Bool[np.ndarray, " N"]
    gaze: Float32[np.ndarray, "N viewers 2"]
    height: int
    records: Any
    first_record: int
    duration: float | None
    source: Path
    options: ReadOptions

    @functools.cached_property
    def watched(self) -> Bool[np.ndarray, " N"]:
        return has_gaze(self.gaze)

    def marks(self) -> list[Mark]:
        return list(map(Mark, self.times.tolist(), self.cuts.tolist(), range(len(self.times))))

    def read(self, numbers: Sequence[int]) -> list[Frame]:
        distinct = sorted(set(numbers))
        records = self.records.__getitems__([self.first_record + number for number in distinct])
        frames = dict(zip(distinct, map(self._frame, distinct, records), strict=True))
        return [frames[number] for number in numbers]

    def frames(self) -> Iterator[Frame]:
        for start in range(0, len(self.times), 32):
            yield from self.read(range(start, min(start + 32, len(self.times))))

    def _frame(self, number: int, record: bytes) -> Frame:
        # Taking the bytes straight from the proto is several times faster than tfds' decoding.
        fields = tf_example_pb2.Example.FromString(record).features.feature

        def array(name: str, dtype: type, *shape: int) -> np.ndarray:
            return np.frombuffer(fields[name].bytes_list.value[0], dtype).reshape(shape)

        return Frame(
            float(self.times[number]),
            bool(self.cuts[number]),
            array("picture", np.uint8, self.height, 2 * self.height, 3),
            array("moments", np.float32, BANDS, 4, 4),
            array("mel", np.float32, MEL_STEPS, MEL_BANDS),
        )


def read_manifest(path: Path) -> dict[str, Any] | None:
    """What a finished build says about itself. None if there is none at `path`."""
    if not (path / MANIFEST).is_file():
        return None
    try:
        manifest = json.loads((path / MANIFEST).read_text(encoding="utf-8"))
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Delete it and build again.") from None
    if manifest["format_version"] > FORMAT_VERSION:
        raise UserError(f"{path} was built by a newer avsal_jax. Upgrade it, or build elsewhere.")
    return manifest


def _opened(shards: Sequence[Any]) -> ArrayRecordDataSource:
    """With every shard open, so that a rebuild at the same path cannot change what is read."""
    records = ArrayRecordDataSource(shards)
    for end in itertools.accumulate(shard.examples_in_shard for shard in shards):
        records[end - 1]
    return records


class BuiltDataset:
    """A finished build, by split.

    Attributes:
        identity: Stands for the content of its sources and its settings, wherever they lie.
    """

    def __init__(self, path: Path) -> None:
        manifest = read_manifest(path)
        if manifest is None:
            raise UserError(f"{path} holds no finished build. Delete the folder and build again.")
        self.path, self.name, self.identity = path, manifest["name"], manifest["identity"]
        self.splits: dict[str, list[Video]] = {}
        folder, info = Path(manifest["folder"]), tfds.builder_from_directory(path).info
        records = {name: _opened(part.file_instructions) for name, part in info.splits.items()}
        self.folder, used = folder, dict.fromkeys(records, 0)
        with np.load(path / INDEX) as index:
            for number, entry in enumerate(manifest["videos"]):
                split, audio = entry["split"], entry["audio"] and folder / entry["audio"]
                video = Video(
                    name=entry["name"],
                    content=entry.get("content", ""),
                    **{name: index[f"{number}/{name}"] for name in ("times", "cuts", "gaze")},
                    height=manifest["height"],
                    records=records[split],
                    first_record=used[split],
                    duration=entry["duration"],
                    source=folder / entry["video"],
                    options=validated(
                        ReadOptions, manifest["settings"]["media"] | {"audio": audio}
                    ),
                )
                self.splits.setdefault(split, []).append(video)
                used[split] += len(video.times)

    @property
    def gaze_digest(self) -> str:
        """Stands for the gaze as it was read, which a change to a reader can alter."""
        total = hashlib.sha256()
        for video in self.split("all"):
            total.update(np.nan_to_num(video.gaze, nan=-1).round(4).tobytes())
        return total.hexdigest()[:24]

    def split(self, name: str) -> list[Video]:
        """The videos of "train", "validation", "test" or "all"."""
        if name == "all":
            return [video for videos in self.splits.values() for video in videos]
        if name not in self.splits:
            raise UserError(
                f"The dataset at {self.path} has no {name} split, only: {', '.join(self.splits)}. "
                "List one in splits.csv or dataset.toml, or choose another split."
            )
        return self.splits[name]
