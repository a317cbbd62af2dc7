"""Writing results so that they appear whole or not at all, and replace nothing unasked."""

import contextlib
import csv
import dataclasses
import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import ArrayLike

from avsal_jax.errors import UserError

type _FileId = tuple[int, int]


def _file_id(path: Path) -> _FileId | None:
    """The same for every spelling, link and letter case of one file. None if there is none."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def resolved(path: Path) -> Path:
    """Where a write to `path` lands. `missing/../a` is `a`, though the system finds neither."""
    return Path(os.path.realpath(path))


class Protected:
    """A job's inputs, which no output may replace. Asking costs the same for any number of them."""

    def __init__(self, *inputs: str | os.PathLike | None) -> None:
        self._inputs: dict[_FileId | None, Path] = {}
        self._holders: dict[_FileId | None, Path] = {}
        for given in map(Path, filter(None, inputs)):
            if not (place := resolved(given)).exists():
                continue
            self._holders |= {_file_id(folder): given for folder in place.parents}
            # A folder's files may be links to somewhere else.
            for path in filter(Path.exists, map(resolved, [place, *place.glob("*")])):
                self._inputs[_file_id(path)] = given
                self._holders[_file_id(path.parent)] = given

    def touched_by(self, path: Path) -> Path | None:
        """The input that an existing, resolved `path` is, holds or lies in."""
        within = (self._inputs.get(_file_id(part)) for part in (path, *path.parents))
        return self._holders.get(_file_id(path)) or next(filter(None, within), None)


@dataclasses.dataclass(frozen=True)
class Target:
    """Where an output goes, and what it may replace there.

    Attributes:
        overwrite: Whether it may replace what exists.
        protected: What it never replaces.
        contents: For an output that is a folder, a pattern of the names in it. A folder that
            holds any other name is never replaced.
    """

    path: Path
    overwrite: bool = False
    protected: Protected = dataclasses.field(default_factory=Protected)
    contents: str | None = None

    def check(self) -> Path:
        """The resolved path, unless writing there would destroy something."""
        path = resolved(self.path)
        if not os.path.lexists(path):
            return path
        if source := self.protected.touched_by(path):
            if path.is_file() and path != resolved(source) and path.samefile(resolved(source)):
                raise self._refusal(f"is the input {source} under another name")
            raise self._refusal(f"would replace the input {source}")
        if path.is_dir():
            if self._check_folder(path):
                return path
        elif self.contents or not path.is_file():
            raise self._refusal(f"is no {'folder' if self.contents else 'ordinary file'}")
        if not self.overwrite:
            raise UserError(
                f"{self.path} already exists. Pass --overwrite to replace it, or change -o."
            )
        return path

    def _check_folder(self, folder: Path) -> bool:
        """Whether it is empty."""
        if self.contents is None:
            raise self._refusal("is a folder, but this output is a file")
        if Path.cwd().is_relative_to(folder):
            raise self._refusal("is or holds the current folder, which is never replaced")
        names = [held.name for held in folder.iterdir()]
        if not all(re.fullmatch(self.contents, name) for name in names):
            raise self._refusal("is a folder with other files, which is never replaced")
        return not names

    def _refusal(self, cause: str) -> UserError:
        return UserError(f"The output {self.path} {cause}. Change -o.")


# A plain path may replace nothing.
type Destination = Target | Path


@contextlib.contextmanager
def whole(destination: Destination) -> Iterator[Path]:
    """Yields a scratch path for a file or a folder, which takes its place if the block succeeds.

    Every output is written through here, so none can skip the target's check.
    """
    target = destination if isinstance(destination, Target) else Target(destination)
    path = target.check()
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
            scratch = Path(folder, "new" + target.path.suffix)
            yield scratch
            target.check()  # Something may have appeared there meanwhile.
            if scratch.is_dir() and path.is_dir():
                path.rename(Path(folder, "old"))
            scratch.replace(path)
    except OSError as error:
        if error.errno and (not error.filename or ".partial-" in str(error.filename)):
            raise OSError(error.errno, error.strerror, os.fspath(target.path)) from None
        raise


def write_bytes(destination: Destination, data: bytes) -> None:
    with whole(destination) as scratch:
        scratch.write_bytes(data)


def write_text(destination: Destination, text: str) -> None:
    write_bytes(destination, text.encode(errors="backslashreplace"))


def write_csv(
    destination: Destination, header: Sequence[str], rows: Iterable[Sequence[object]]
) -> None:
    """Writes a table in which text that a spreadsheet would run as a formula stays text."""

    def inert(cell: object) -> object:
        is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{cell}" if is_formula else cell

    with (
        whole(destination) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows([inert(cell) for cell in row] for row in rows)


def write_npz(destination: Destination, rows: Iterable[Mapping[str, ArrayLike]]) -> None:
    """Stacks each key of `rows` into one array of an .npz, holding a single row in memory."""
    with whole(destination) as scratch, contextlib.ExitStack() as stack:
        spools: dict[str, IO[bytes]] = {}
        last: dict[str, np.ndarray] = {}
        count = 0
        for row in rows:
            count += 1
            for name, value in row.items():
                if name not in spools:
                    spools[name] = stack.enter_context(tempfile.TemporaryFile(dir=scratch.parent))
                last[name] = np.asarray(value)
                spools[name].write(last[name].tobytes())
        with zipfile.ZipFile(scratch, "w") as archive:
            for name, spool in spools.items():
                shape = (count, *last[name].shape)
                header = {"descr": last[name].dtype.str, "fortran_order": False, "shape": shape}
                with spool, archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array_header_1_0(member, header)
                    spool.seek(0)
                    shutil.copyfileobj(spool, member, 1 << 20)
