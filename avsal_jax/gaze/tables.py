"""Text tables as trackers and spreadsheets save them."""

import csv
import dataclasses
import io
import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from avsal_jax.errors import UserError

MOST_BYTES = 1 << 30
_SEPARATORS = (",", ";", "\t", "|", " ")
_HEADER_SEARCH = 100  # lines
_MISSING = (
    "",
    "nan",
    "-nan",
    "na",
    "n/a",
    "#n/a",
    "null",
    "none",
    "-",
    "--",
    ".",
    "?",
    "inf",
    "-inf",
)
_GROUPED = r"[1-9]\d{0,2}(?:[.,]\d{3})+"


def label(name: str) -> str:
    """A column's name, without letter case, spacing or decoration."""
    return re.sub(r"[\s_-]+", "_", name.strip().strip("#\"'").strip().lower())


def read_text(path: Path) -> str:
    if not path.is_file():
        raise UserError(f"{path}: no such file. Check the name.")
    if path.stat().st_size > MOST_BYTES:
        raise UserError(f"{path} is over the limit of 1 GiB for a table. Lower its sampling rate.")
    data = path.read_bytes()
    # Names in an older encoding keep their odd bytes as escapes, and so stay distinct.
    text = data.decode(json.detect_encoding(data), errors="backslashreplace")
    if "\0" in text[:4096]:
        raise UserError(f"{path} is not a text file. Save it as CSV.")
    return text


@dataclasses.dataclass(frozen=True)
class Table:
    """Cells as text. Columns carry labels, and the index is each row's line in the file."""

    path: Path
    cells: pd.DataFrame
    header: str

    def _error(self, column: str, bad: Any, problem: str) -> UserError:
        line = bad.idxmax()
        return UserError(
            f"{self.path}, line {line}: {column} is {self.cells[column][line]!r}, {problem}"
        )

    def text(self, column: str) -> np.ndarray:
        blank = self.cells[column] == ""
        if blank.any():
            raise self._error(column, blank, "but every row needs one. Fill it in.")
        return self.cells[column].to_numpy(str)

    def numbers(self, column: str, whole: bool = False) -> Float[np.ndarray, " rows"]:
        """NaN where a value is missing.

        Args:
            column: A label.
            whole: Whether values are counts, so that 1,200 and 1.200 can only mean 1200.
        """
        text = (
            self.cells[column]
            .str.replace("−", "-")
            .str.replace(r"[\s'’\u00a0\u202f]", "", regex=True)
        )
        marked = text.str.contains("[.,]")
        if whole and not marked.all() and text[marked].str.fullmatch(_GROUPED).all():
            text = text.str.replace("[.,]", "", regex=True)
        clock = text.str.fullmatch(r"\d+:\d\d(?::\d\d)?(?:[.,]\d+)?")
        if text.str.contains(r"\d,\d{3}\.").any():  # 1,234.5
            text = text.str.replace(",", "")
        elif text.str.contains(r"\d\.\d{3},").any():  # 1.234,5
            text = text.str.replace(".", "")
        text = text.str.replace(",", ".").str.removesuffix("°")
        missing = text.str.lower().isin(_MISSING)
        values = pd.to_numeric(text.mask(missing | clock), errors="coerce").astype(float)
        if clock.any():
            values[clock] = text[clock].map(_clock_seconds)
        if (bad := ~np.isfinite(values) & ~missing).any():
            raise self._error(column, bad, "which is no number. Mend or delete that row.")
        return values.to_numpy(copy=True)


def _clock_seconds(text: str) -> float:
    return sum(float(part) * 60**place for place, part in enumerate(reversed(text.split(":"))))


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])


def _rows(path: Path, text: str, separator: str, skip: int, labels: Sequence[str]) -> pd.DataFrame:
    # Spare columns catch rows that are longer than the header.
    try:
        cells = pd.read_csv(
            io.StringIO(text),
            sep=separator,
            header=None,
            names=range(2 * len(labels) + 8),
            skiprows=skip,
            dtype=str,
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            index_col=False,
        )
    except pd.errors.ParserError as error:
        raise UserError(f"{path} is no table ({str(error).strip()}). Mend that row.") from None
    cells = cells.fillna("").apply(lambda column: column.str.strip())
    cells.index += skip + 1
    # A viewer or a video may be called #1, and then the row is filled like any other.
    comments = cells[0].str.match(r"#(\s|$)") | (cells[0].str.startswith("#") & (cells[1] == ""))
    cells = cells[(cells != "").any(axis=1) & ~comments]
    if (long := (cells.iloc[:, len(labels) :] != "").any(axis=1)).any():
        raise UserError(
            f"{path}, line {long.idxmax()} has more values than the header has names. If the file "
            "has decimal commas, save it with semicolons between values."
        )
    return cells.iloc[:, : len(labels)].set_axis(labels, axis=1)


def read_table(
    path: Path, is_header: Callable[[set[str]], bool], remedy: Callable[[str], str]
) -> Table:
    """Finds the header among the first lines, with whichever separator makes it one.

    Args:
        path: A text file.
        is_header: Whether a line with these labels is the header.
        remedy: What to tell the user, given the likeliest line, if none is.
    """
    text = read_text(path).replace("\r\n", "\n").replace("\r", "\n")
    lines = text.split("\n", _HEADER_SEARCH)[:_HEADER_SEARCH]
    for number, line in enumerate(lines):
        for separator in _SEPARATORS:
            names = _split(line.strip(" ").removeprefix("# "), separator)
            labels = [label(name) or f"column_{place}" for place, name in enumerate(names)]
            if not is_header(set(labels)):
                continue
            if twice := [
                name
                for name in labels
                if labels.count(name) > 1 and not is_header(set(labels) - {name})
            ]:
                raise UserError(f"{path} has two columns named {twice[0]!r}. Rename one.")
            cells = _rows(path, text, separator, number + 1, labels)
            repeats = (cells == [name.strip() for name in names]).all(axis=1)  # in joined files
            return Table(path, cells.loc[~repeats, ~cells.columns.duplicated()], line.strip())
    if not text.strip():
        raise UserError(f"{path} is empty. Export it again.")
    likeliest = max(lines[:10], key=lambda line: len(re.findall(r"[^\W\d]\w*[,;\t|]", line)))
    raise UserError(f"{path} has the header {likeliest.strip()[:300]!r}. {remedy(likeliest)}")


def read_headerless(path: Path, labels: Iterable[str]) -> Table:
    """A comma-separated log whose columns are known."""
    return Table(path, _rows(path, read_text(path), ",", 0, list(labels)), "")
