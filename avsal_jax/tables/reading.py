"""Finding a table's header and cells."""

import csv
import dataclasses
import io
import math
import re
import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import charset_normalizer
import numpy as np
import pandas as pd
from jaxtyping import Float

from avsal_jax.errors import UserError
from avsal_jax.tables import numerals

MOST_BYTES = 1 << 30
_SEPARATORS = (",", ";", "\t", "|", " ")
_HEADER_SEARCH = 100  # lines
# Tables are mostly digits, which say too little to choose among all the world's encodings.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]


def label(name: str) -> str:
    """A column's name, without letter case, spacing or decoration."""
    return re.sub(r"[\s_-]+", "_", name.strip().strip("#\"'").strip().lower())


def _implausibility(reading: charset_normalizer.CharsetMatch) -> tuple[bool, ...]:
    """The library ranks by how much a text looks like prose. A table has lines, and no NUL."""
    return "\0" in str(reading), "\n" not in str(reading), reading.encoding != "utf_8"


def read_text(path: Path) -> str:
    if not path.is_file():
        raise UserError(f"{path}: no such file. Check the name.")
    if path.stat().st_size > MOST_BYTES:
        raise UserError(f"{path} is over the limit of 1 GiB for a table. Lower its sampling rate.")
    readings = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS, threshold=10)
    text = min(readings, key=_implausibility, default="\0")
    if "\0" in str(text):
        raise UserError(f"{path} is not a text file. Save it as CSV.")
    return str(text)


@dataclasses.dataclass(frozen=True)
class Table:
    """Cells as text. Columns carry labels, and the index is each row's line in the file.

    Attributes:
        decimal: The decimal mark of all its numbers, or None if they do not tell.
        decimal_remedy: What to tell the user then.
    """

    path: Path
    cells: pd.DataFrame
    header: str
    decimal: str | None = None
    decimal_remedy: str = "Save it without separators for thousands."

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

    def with_number_format(
        self, columns: Iterable[str], decimal: str | None = None, remedy: str = ""
    ) -> Self:
        """Takes the decimal mark from these columns together, unless it is given."""
        found = decimal or numerals.decimal_mark(self.cells[column] for column in columns)
        return dataclasses.replace(
            self, decimal=found, decimal_remedy=remedy or self.decimal_remedy
        )

    def numbers(self, column: str, most: float = math.inf) -> Float[np.ndarray, " rows"]:
        """NaN where a value is missing. `most` is a bound on plausible values."""
        values, doubtful = numerals.parse(self.cells[column], self.decimal, most)
        if doubtful.any():
            raise self._error(
                column,
                doubtful,
                "and the other numbers do not show whether that mark is decimal or sets thousands "
                f"apart. {self.decimal_remedy}",
            )
        if (bad := np.isinf(values)).any():
            raise self._error(column, bad, "which is no number. Mend or delete that row.")
        return values.to_numpy(copy=True)


def _split(line: str, separator: str) -> list[str]:
    return next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])


def _without_stray_quotes(text: str, separator: str) -> str:
    """A quote that is never closed on its line would swallow the rows that follow.

    A spreadsheet's cell may hold a line break too, but then two lines make only one row.
    """
    if '"' not in text:
        return text
    lines, is_open = text.split("\n"), False
    usual = statistics.median_low(line.count(separator) for line in filter(None, lines))
    for number, line in enumerate(lines):
        if line.count('"') % 2:
            following = lines[number + 1] if number + 1 < len(lines) else ""
            is_whole_row = line.count(separator) >= usual
            ends_here = not following or following.count(separator) >= usual
            if not is_open and is_whole_row and ends_here:
                lines[number] = "".join(line.rsplit('"', 1))
            else:
                is_open = not is_open
    return "\n".join(lines)


def _rows(path: Path, text: str, separator: str, skip: int, labels: Sequence[str]) -> pd.DataFrame:
    # A title's quotes must not count either, so the lines up to the header are emptied.
    body = "".join(text.split("\n", skip)[skip:])
    text = "\n" * skip + _without_stray_quotes(body, separator)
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


def read_table(path: Path, is_header: Callable[[set[str]], bool], remedy: str) -> Table:
    """Finds the header among the first lines, with whichever separator makes it one.

    Args:
        path: A text file.
        is_header: Whether a line with these labels is the header.
        remedy: What to tell the user if none is.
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
    raise UserError(f"{path} has the header {likeliest.strip()[:300]!r}. {remedy}")


def read_headerless(path: Path, labels: Iterable[str]) -> Table:
    """A comma-separated log whose columns are known."""
    return Table(path, _rows(path, read_text(path), ",", 0, list(labels)), "", decimal=".")
