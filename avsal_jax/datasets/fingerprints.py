"""Telling whether a raw folder has changed, by content, without reading it every time."""

import contextlib
import dataclasses
import hashlib
import inspect
import json
from pathlib import Path
from typing import Any, Self

from avsal_jax import gaze, outputs
from avsal_jax.datasets.description import Description, Recording, walk
from avsal_jax.datasets.store import Entry
from avsal_jax.datasets.survey import Job
from avsal_jax.media.frames import READING_VERSION


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


def _name_in(folder: Path, path: Path) -> str:
    return (path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix()


def _stamp(path: Path, known: list | None) -> list:
    """Size, times and digest. A file whose size and times are as `known` is not read again."""
    status = path.stat()
    stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    if known and known[:3] == stamp:
        return known
    with path.open("rb") as file:
        return [*stamp, hashlib.file_digest(file, "sha256").hexdigest()[:24]]


@dataclasses.dataclass(frozen=True)
class Sources:
    """All that a build depends on.

    Attributes:
        contents: A digest of each file or folder of frames that is read, by its relative name.
        stamps: Of each file among these.
    """

    description: Description
    recordings: dict[str, Recording]
    contents: dict[str, str]
    stamps: dict[str, list]

    @classmethod
    def of(cls, description: Description, memo: Path) -> Self:
        """`memo` keeps the digests between calls."""
        folder, recordings = description.folder, description.recordings()
        paths = {path for r in recordings for path in (r.video, r.audio, r.maps, *r.gaze) if path}
        paths |= {path for path in folder.iterdir() if path.name.lower() == "splits.csv"}
        known = {}
        with contextlib.suppress(OSError, ValueError):
            known = json.loads(memo.read_text(encoding="utf-8"))
        stamps: dict[str, list] = {}
        contents = {}
        for path in paths:
            files = {_name_in(folder, f): f for f in (walk(path) if path.is_dir() else [path])}
            stamps |= {name: _stamp(file, known.get(name)) for name, file in files.items()}
            contents[_name_in(folder, path)] = digest({n: stamps[n][3] for n in files})
        if stamps != known:
            with contextlib.suppress(OSError):  # A shared data_dir may be read-only.
                outputs.write_text(outputs.Target(memo, overwrite=True), json.dumps(stamps))
        return cls(
            description, {recording.name: recording for recording in recordings}, contents, stamps
        )

    @property
    def settings(self) -> dict[str, dict[str, Any]]:
        """Only those that have a value, so that a release which adds a key outdates no build."""
        given = {
            section: {key: value for key, value in keys.items() if value is not None}
            for section, keys in dataclasses.asdict(self.description.settings).items()
        }
        given["gaze"].setdefault("azimuth_grows", "left")  # Stored identities include it.
        return given

    @property
    def identity(self) -> str:
        return digest(self.settings, self.contents)

    @property
    def reader(self) -> str:
        """Stands for the code that reads the files, so that an edit to it is never missed."""
        kinds = [kind for kind in type(self.description).__mro__ if issubclass(kind, Description)]
        files = {Path(inspect.getfile(kind)) for kind in kinds}
        folders = {file.parent for file in files if any(file.parent.glob("*_dataset_builder.py"))}
        for folder in (*folders, Path(inspect.getfile(gaze)).parent):
            files.update(folder.glob("*.py"))
        return digest(READING_VERSION, sorted(file.read_text(encoding="utf-8") for file in files))

    def _content_of(self, video: Path) -> str:
        """The same for a video under any name."""
        files = walk(video) if video.is_dir() else [video]
        names = (_name_in(self.description.folder, file) for file in files)
        return digest(sorted(self.stamps[name][3] for name in names))

    def entry_for(self, job: Job) -> Entry:
        recording, settings, folder = (
            self.recordings[job.name],
            self.settings,
            self.description.folder,
        )
        assert recording.video
        video = _name_in(folder, recording.video)
        audio = _name_in(folder, recording.audio) if recording.audio else None
        contents = [self.contents[file] for file in (video, audio) if file]
        return Entry(
            name=job.name,
            split=job.split,
            video=video,
            audio=audio,
            frames_key=digest(contents, settings["media"], settings["trim"], READING_VERSION),
            duration=job.source.pictures.duration,
            content=self._content_of(recording.video),
            coverage=job.source.geometry.coverage,
            stereo=job.source.geometry.stereo,
            has_maps=not recording.gaze,
        )
