"""Writing results so that they appear whole or not at all."""

import contextlib
import csv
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


def check_target(path: Path, inputs: Iterable[Path], overwrite: bool, contents: str = "") -> None:
    """Refuses an output that would replace an input, or anything else unless asked.

    A folder is only ever replaced if every name in it matches the pattern `contents`, which stands
    for what the command itself writes.
    """
    if not path.exists():
        return
    for source in filter(Path.exists, inputs):
        ours, theirs = path.resolve(), source.resolve()
        if theirs.is_relative_to(ours) or ours.is_relative_to(theirs):
            raise UserError(f"{path}: writing here would replace the input {source}. Change -o.")
        if source.samefile(path):
            raise UserError(f"{path} is the input {source} under another name. Change -o.")
    if path.is_dir() and not all(re.fullmatch(contents, held.name) for held in path.iterdir()):
        raise UserError(f"{path} is a folder with other files, which is never replaced. Change -o.")
    if not overwrite and not (path.is_dir() and not any(path.iterdir())):
        raise UserError(f"{path} already exists. Pass --overwrite to replace it, or change -o.")


@contextlib.contextmanager
def whole(path: Path) -> Iterator[Path]:
    """Yields a scratch path for a file or a folder, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
        scratch = Path(folder, "new" + path.suffix)
        yield scratch
        if scratch.is_dir() and path.is_dir():
            path.rename(Path(folder, "old"))
        scratch.replace(path)


def write_text(path: Path, text: str) -> None:
    with whole(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Writes a table in which text that a spreadsheet would run as a formula stays text."""

    def inert(cell: object) -> object:
        is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{cell}" if is_formula else cell

    with whole(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows([inert(cell) for cell in row] for row in rows)


def write_npz(path: Path, rows: Iterable[Mapping[str, ArrayLike]]) -> None:
    """Stacks each key of `rows` into one array of an .npz, holding a single row in memory."""
    with whole(path) as scratch, contextlib.ExitStack() as stack:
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
