"""Reading a built dataset. docs/datasets.md describes the format."""

import dataclasses
import hashlib
import itertools
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_data_source import ArrayRecordDataSource
from jaxtyping import Bool, Float
from tensorflow_datasets.proto import tf_example_pb2

from avsal_jax.errors import UserError
from avsal_jax.gaze.truth import GRID, Truth
from avsal_jax.inputs import Frame, frame_arrays
from avsal_jax.media.options import ReadOptions
from avsal_jax.sphere.coverage import WHOLE, Coverage
from avsal_jax.validation import validated

FORMAT_VERSION = 2
MANIFEST, INDEX = "manifest.json", "index.npz"
THUMBNAIL_HEIGHT = 32


def maps_file(build: Path, number: int) -> Path:
    return build / f"maps-{number}.float16"


@dataclasses.dataclass(frozen=True)
class Entry:
    """One video of a manifest. The defaults are what format 1 means by leaving a key out.

    Attributes:
        video: Its file, from the raw folder. So is `audio`.
        frames_key: Stands for all that its frames depend on.
        duration: Of the whole file, which may be longer than what was kept.
        content: Stands for the bytes of its file, whatever that is called.
        has_maps: Whether its truth is maps, and not points.
    """

    name: str
    split: str
    video: str
    audio: str | None
    frames_key: str
    duration: float | None
    content: str = ""
    coverage: Coverage = WHOLE
    stereo: str = "mono"
    has_maps: bool = False


@dataclasses.dataclass(frozen=True)
class Manifest:
    """What a finished build says about itself.

    Attributes:
        height: Of the stored pictures.
        identity: Stands for the content of its sources and its settings, wherever they lie.
        folder: The raw folder.
        reader: Stands for the code that read them.
        thumbnails: Whether it holds only small pictures and no log-mel, beside cached features.
    """

    format_version: int
    name: str
    height: int
    identity: str
    folder: str
    settings: dict[str, dict[str, Any]]
    videos: list[Entry]
    reader: str = ""
    thumbnails: bool = False


def read_manifest(path: Path) -> Manifest | None:
    """None if there is no finished build at `path`."""
    if not (path / MANIFEST).is_file():
        return None
    try:
        fields = json.loads((path / MANIFEST).read_text(encoding="utf-8"))
        if fields["format_version"] <= FORMAT_VERSION:
            return msgspec.convert(fields, Manifest)
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}). Delete it and build again.") from None
    raise UserError(f"{path} was built by a newer avsal_jax. Upgrade it, or build elsewhere.")


class FrameTime(NamedTuple):
    """A frame that has not been read."""

    time: float
    cut: bool
    number: int


@dataclasses.dataclass(frozen=True, eq=False)
class Video:
    """One video or still of a split. `Entry` and `Manifest` explain the fields that they share.

    Attributes:
        source: The file that it was built from, which may be gone.
        options: How that file was read.
        cache: The folder of its dataset's cached features.
    """

    name: str
    content: str
    frames_key: str
    duration: float | None
    stereo: str
    truth: Truth
    cuts: Bool[np.ndarray, " N"]
    height: int
    thumbnails: bool
    records: Any
    first_record: int
    source: Path
    options: ReadOptions
    cache: Path

    @property
    def times(self) -> Float[np.ndarray, " N"]:
        return self.truth.times

    @property
    def is_flat(self) -> bool:
        return self.truth.coverage.projection == "flat"

    def frame_times(self) -> list[FrameTime]:
        return list(map(FrameTime, self.times.tolist(), self.cuts.tolist(), itertools.count()))

    def read(self, numbers: Sequence[int]) -> list[Frame]:
        distinct = sorted(set(numbers))
        keys = [self.first_record + number for number in distinct]
        records = self.records.__getitems__(keys) if keys else []
        frames = dict(zip(distinct, map(self._frame, distinct, records), strict=True))
        return [frames[number] for number in numbers]

    def frames(self) -> Iterator[Frame]:
        for start in range(0, len(self.times), 32):
            yield from self.read(range(start, min(start + 32, len(self.times))))

    def _frame(self, number: int, record: bytes) -> Frame:
        # Taking the bytes straight from the proto is several times faster than tfds' decoding.
        fields = tf_example_pb2.Example.FromString(record).features.feature
        arrays: dict[str, Any] = {
            name: np.frombuffer(fields[name].bytes_list.value[0], dtype).reshape(shape)
            for name, (dtype, shape) in frame_arrays(self.height).items()
        }
        time, cut = float(self.times[number]), bool(self.cuts[number])
        return Frame(time, cut, **arrays, coverage=self.truth.coverage)


def _opened(shards: Sequence[Any]) -> ArrayRecordDataSource:
    """With every shard open, so that a rebuild at the same path cannot change what is read."""
    records = ArrayRecordDataSource(shards)
    for end in itertools.accumulate(shard.examples_in_shard for shard in shards):
        records[end - 1]
    return records


def _maps(path: Path, frames: int) -> np.ndarray:
    # A memory map keeps its file open, and a dataset may have thousands of stills.
    values = np.fromfile(path, "<f2") if frames == 1 else np.memmap(path, "<f2", "r")
    return values.reshape(frames, *GRID.shape)


class BuiltDataset:
    """A finished build, by split."""

    def __init__(self, path: Path) -> None:
        manifest = read_manifest(path)
        if manifest is None:
            raise UserError(f"{path} holds no finished build. Delete the folder and build again.")
        self.path, self.name, self.identity = path, manifest.name, manifest.identity
        self.folder = Path(manifest.folder)
        self.splits: dict[str, list[Video]] = {}
        info = tfds.builder_from_directory(path).info
        records = {name: _opened(part.file_instructions) for name, part in info.splits.items()}
        used = dict.fromkeys(records, 0)
        options = validated(ReadOptions, manifest.settings["media"])
        with np.load(path / INDEX) as index:
            for number, entry in enumerate(manifest.videos):
                times = index[f"{number}/times"]
                maps = _maps(maps_file(path, number), len(times)) if entry.has_maps else None
                video = Video(
                    name=entry.name,
                    content=entry.content,
                    frames_key=entry.frames_key,
                    duration=entry.duration,
                    stereo=entry.stereo,
                    truth=Truth(times, index[f"{number}/gaze"], maps, entry.coverage),
                    cuts=index[f"{number}/cuts"],
                    height=manifest.height,
                    thumbnails=manifest.thumbnails,
                    records=records[entry.split],
                    first_record=used[entry.split],
                    source=self.folder / entry.video,
                    options=dataclasses.replace(
                        options, audio=self.folder / entry.audio if entry.audio else None
                    ),
                    cache=path.parent.parent / "features",
                )
                self.splits.setdefault(entry.split, []).append(video)
                used[entry.split] += len(times)

    @property
    def gaze_digest(self) -> str:
        """Stands for the gaze as it was read, which a change to a reader can alter."""
        total = hashlib.sha256()
        for video in self.split("all"):
            total.update(np.nan_to_num(video.truth.points, nan=-1).round(4).tobytes())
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
