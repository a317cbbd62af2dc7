"""Numbers as different locales write them: 1,234.5, 1.234,5, 1 234,5 and 0:01.5."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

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
_OTHER = {".": ",", ",": "."}
_AMBIGUOUS = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # 1,600 is either 1600 or 1.6.
_CLOCK = r"\d+:\d\d(?::\d\d)?(?:\.\d+)?"
_MOST_WITNESSES = 20_000  # rows


def _grouped(mark: str) -> str:
    """The pattern of a number whose thousands are set apart by `mark`."""
    return rf"[+-]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+(?:[{_OTHER[mark]}]\d*)?"


def _tidied(cells: pd.Series) -> pd.Series:
    return cells.str.replace("−", "-").str.replace("[\\s'’\u00a0\u202f°]", "", regex=True)


def decimal_mark(columns: Iterable[pd.Series]) -> str | None:
    """The mark that cells which can be read in only one way agree on, if they do."""
    marks = set()
    for cells in columns:
        text = _tidied(cells.iloc[:: len(cells) // _MOST_WITNESSES + 1])
        text = text[~text.str.fullmatch(_AMBIGUOUS)]
        for mark, other in _OTHER.items():
            groups = text.str.fullmatch(_grouped(mark))
            marks |= {other} if groups.any() else set()
            marks |= {mark} if (text.str.contains(rf"[{mark}]\d") & ~groups).any() else set()
    return marks.pop() if len(marks) == 1 else None


def _clock_seconds(text: str) -> float:
    return sum(float(part) * 60**place for place, part in enumerate(reversed(text.split(":"))))


def parse(cells: pd.Series, decimal: str | None, most: float) -> tuple[pd.Series, pd.Series]:
    """The values, and which cells could mean two things.

    A missing value is NaN, and text that is no number is infinite.

    Args:
        cells: Text.
        decimal: The table's decimal mark, if it is known.
        most: A bound on the values, which can rule the reading as thousands out.
    """
    text = _tidied(cells)
    doubtful = text.str.fullmatch(_AMBIGUOUS)
    if decimal is None and doubtful.any():
        as_thousands = text[doubtful].str.replace("[.,]", "", regex=True).astype(float)
        fractions = doubtful if as_thousands.abs().median() > most else doubtful & False
    else:
        fractions = doubtful & text.str.contains(decimal or ".", regex=False)
    for mark in _OTHER:
        if (groups := text.str.fullmatch(_grouped(mark)) & ~fractions).any():
            text = text.mask(groups, text.str.replace(mark, ""))
    text = text.str.replace(",", ".")

    missing, clock = text.str.lower().isin(_MISSING), text.str.fullmatch(_CLOCK)
    values = pd.to_numeric(text.mask(missing | clock), errors="coerce").astype(float)
    if clock.any():
        values[clock] = text[clock].map(_clock_seconds)
    return values.mask(values.isna() & ~missing, np.inf), doubtful & ~fractions & (decimal is None)
