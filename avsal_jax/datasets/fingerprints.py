"""Telling whether a raw folder has changed, by content, without reading it every time."""

import contextlib
import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any, Self

from avsal_jax import outputs
from avsal_jax.datasets.description import Description, Recording, walk


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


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
    """

    description: Description
    recordings: dict[str, Recording]
    contents: dict[str, str]

    @classmethod
    def of(cls, description: Description, memo: Path) -> Self:
        """`memo` keeps the digests between calls."""
        folder, recordings = description.folder, description.recordings()
        paths = {path for r in recordings for path in (r.video, r.audio, *r.gaze) if path}
        paths |= {path for path in folder.iterdir() if path.name.lower() == "splits.csv"}
        known = json.loads(memo.read_text(encoding="utf-8")) if memo.exists() else {}
        stamps: dict[str, list] = {}
        contents = {}
        for path in paths:
            files = {
                f.relative_to(folder).as_posix(): f
                for f in (walk(path) if path.is_dir() else [path])
            }
            stamps |= {name: _stamp(file, known.get(name)) for name, file in files.items()}
            contents[path.relative_to(folder).as_posix()] = digest({n: stamps[n][3] for n in files})
        if stamps != known:
            with contextlib.suppress(OSError):  # A shared data_dir may be read-only.
                outputs.write_text(memo, json.dumps(stamps))
        return cls(description, {recording.name: recording for recording in recordings}, contents)

    @property
    def settings(self) -> dict[str, dict[str, Any]]:
        """Only those that have a value, so that a release which adds a key outdates no build."""
        return {
            section: {key: value for key, value in keys.items() if value is not None}
            for section, keys in dataclasses.asdict(self.description.settings).items()
        }

    @property
    def identity(self) -> str:
        return digest(self.settings, self.contents)

    def media_of(self, name: str) -> dict[str, Any]:
        """A video's files, and a key that stands for all that its frames depend on."""
        recording, settings = self.recordings[name], self.settings
        files = {
            kind: path.relative_to(self.description.folder).as_posix() if path else None
            for kind, path in (("video", recording.video), ("audio", recording.audio))
        }
        contents = [self.contents[file] for file in files.values() if file]
        return files | {"frames_key": digest(contents, settings["media"], settings["trim"])}
