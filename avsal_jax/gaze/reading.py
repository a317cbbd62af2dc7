"""Gaze tables with named columns: which rows count, who looked, and when."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float

from avsal_jax.errors import UserError
from avsal_jax.gaze.formats import SECONDS, GazeFormat
from avsal_jax.gaze.positions import ANGLES, points_of, unit_of
from avsal_jax.gaze.samples import Gaze
from avsal_jax.tables.reading import Table, label, read_table

_STIMULUS = (
    r"(presented_)?(stimulus|stimuli|picture|image|video|clip|movie|media)"
    r"(_?(name|id|file|filename))?"
)
_DURATION = r"(.*_|fix|fixation)?(duration|dur)(_?[\[(]?(?P<unit>s|ms|us|ns)(ecs?|econds)?[\])]?)?"
_DECIMAL_REMEDY = 'Under [gaze] in dataset.toml, set decimal to "." or ",".'
_LONGEST_SAMPLE = 0.11  # seconds. Rows that follow each other faster are no fixations.


def _duration_column(spec: GazeFormat, labels: list[str]) -> str | None:
    if spec.duration:
        return label(spec.duration)
    return next((name for name in labels if re.fullmatch(_DURATION, name)), None)


def find_table(path: Path, spec: GazeFormat, one_viewer: bool = False, timed: bool = True) -> Table:
    named = [spec.viewer] * (timed and not one_viewer) + list(
        filter(None, [spec.duration, *(spec.keep or ())])
    )

    def is_header(labels: set[str]) -> bool:
        has_named = set(map(label, named)) <= labels
        return bool(
            has_named and (spec.clock_column(labels) or not timed) and spec.position_columns(labels)
        )

    position = f"{spec.x},{spec.y}" if spec.x else "u,v or azimuth,elevation"
    clock = [spec.time or spec.frame or "time or frame"] if timed else []
    wanted = [*named, *clock, position]
    remedy = (
        f"It needs the columns: {'; '.join(wanted)}. Azimuth is 0 at the picture's centre and "
        "grows to the left. Rename columns that mean just that, or name yours in dataset.toml:\n"
        '  [gaze]\n  viewer = "COLUMN"\n  time = "COLUMN"\n  x = "COLUMN"\n  y = "COLUMN"'
    )
    table = read_table(path, is_header, remedy)
    labels = list(table.cells.columns)
    numeric = [spec.clock_column(set(labels)), _duration_column(spec, labels)]
    numeric += spec.position_columns(set(labels)) or ()
    return table.with_number_format(filter(None, numeric), spec.decimal, _DECIMAL_REMEDY)


def _bare(cell: str) -> str:
    """A stimulus' name without its folder, its file type and its letter case."""
    return re.sub(r"^.*[/\\]|\.[a-z][a-z0-9]{1,3}$", "", cell.casefold())


def _kept_rows(table: Table, spec: GazeFormat) -> Table:
    """The rows that `keep` asks for, which must all belong to one video."""
    for column, wanted in (spec.keep or {}).items():
        value = str(wanted).replace("{name}", table.path.stem).casefold()
        cells = table.cells[label(column)]
        fitting = [one for one in cells.unique() if value in (one.casefold(), _bare(one))]
        if not fitting:
            raise UserError(
                f"{table.path}: no row has {column} = {value!r}, only {list(cells.unique()[:5])}. "
                "Change keep under [gaze] in dataset.toml."
            )
        table = dataclasses.replace(table, cells=table.cells[cells.isin(fitting)])
    return table


def _check_one_stimulus(table: Table, spec: GazeFormat) -> None:
    chosen = set(map(label, spec.keep or ()))
    for column in table.cells.columns:
        if re.fullmatch(_STIMULUS, column) and column not in chosen:
            names = sorted({_bare(name) for name in table.cells[column].unique() if name})
            if len(names) > 1:
                raise UserError(
                    f"{table.path} holds gaze on several stimuli: {column} has {names[:5]}. Choose "
                    f'one under [gaze] in dataset.toml, with keep = {{ {column} = "VALUE" }}; '
                    '"{name}" as the value stands for each table\'s own name.'
                )


def _counts_frames(spec: GazeFormat, clock: str) -> bool:
    return bool(spec.frame) or (clock == "frame" and not spec.time)


def _seconds_a_step(table: Table, spec: GazeFormat, clock: str) -> float | None:
    """Of the table's clock. None if it counts the video's own frames."""
    if _counts_frames(spec, clock):
        spec.check_unused(table.path, "counts frames", "time_unit")
        return 1 / spec.frame_rate if spec.frame_rate else None
    if not spec.time:
        spec.check_unused(table.path, "holds times", "first_frame", "frame_rate")
    return SECONDS[spec.time_unit or "s"]


def _durations(
    table: Table, spec: GazeFormat, gaze: Gaze, step: float | None
) -> Float[np.ndarray, " rows"]:
    """Of fixations, on the clock of `gaze`. Zeros for a log of samples."""
    column = _duration_column(spec, list(table.cells.columns))
    if column is None:
        return gaze.duration
    order = np.argsort(gaze.start, kind="stable")
    gaps = -pd.Series(gaze.start[order], order).groupby(gaze.viewers[order]).diff(-1).sort_index()
    gaps = gaps.where(gaps > 0)
    gaps = gaps.where(gaps >= gaps.quantile(0.6))  # Two eyes may have a row each, close together.
    # Some trackers repeat a fixation's duration, or the video's, on each of their samples.
    if not spec.duration and gaps.median() < _LONGEST_SAMPLE * (30 if gaze.in_frames else 1):
        return gaze.duration
    unit = (match := re.fullmatch(_DURATION, column)) and match["unit"]
    durations = np.nan_to_num(table.numbers(column)) * (SECONDS[unit] if unit else step or 1)
    filled = (durations / gaps).median()
    if not spec.duration and filled > 3 and len(durations) > 10 and not np.ptp(durations):
        return gaze.duration
    if (unit and gaze.in_frames) or (durations < 0).any() or filled > 3 or filled < 0.02:
        raise UserError(
            f"{table.path}: {column} does not fit between one fixation's start and the next. Give "
            "it the unit of the starts. With times, a name such as duration_ms gives it its own."
        )
    return durations


def gaze_of(table: Table, spec: GazeFormat, viewer: str | None = None) -> Gaze:
    """The table's samples. `viewer` names the only one, where the table has no such column."""
    table = _kept_rows(table, spec)
    labels = set(table.cells.columns)
    clock, columns = spec.clock_column(labels), spec.position_columns(labels)
    assert clock and columns
    step, start = _seconds_a_step(table, spec, clock), table.numbers(clock)
    timed = ~np.isnan(start)
    table, start = dataclasses.replace(table, cells=table.cells[timed]), start[timed]
    first = spec.first_frame if _counts_frames(spec, clock) else 0
    if _counts_frames(spec, clock) and (start % 1).any():
        raise UserError(
            f"{table.path}: {clock} holds {start[start % 1 > 0][0]:g}, which is no frame "
            f'number. If these are seconds, set time = "{clock}" under [gaze] in dataset.toml.'
        )
    start = (start - first) * (step or 1)
    viewers = np.full(len(start), viewer) if viewer else table.text(label(spec.viewer))
    points = points_of(table, spec, columns, viewers)
    on_picture = unit_of(spec, columns) not in ANGLES
    gaze = Gaze(
        str(table.path), viewers, start, np.zeros_like(start), points, step is None, on_picture
    )
    return dataclasses.replace(gaze, duration=_durations(table, spec, gaze, step))


def _fixations_of(table: Table, spec: GazeFormat) -> Gaze:
    """A still's. They need neither a time nor a viewer."""
    columns, viewer = spec.position_columns(set(table.cells.columns)), label(spec.viewer)
    assert columns
    viewers = table.text(viewer) if viewer in table.cells else np.full(len(table.cells), "all")
    gaze = Gaze.untimed(str(table.path), viewers, points_of(table, spec, columns, viewers))
    return dataclasses.replace(gaze, on_picture=unit_of(spec, columns) not in ANGLES)


def read_gaze(
    path: Path, spec: GazeFormat | None = None, viewer: str | None = None, timed: bool = True
) -> Gaze:
    """`viewer` names the table's only one. Unless `timed`, it holds the fixations on a still."""
    spec = spec or GazeFormat()
    table = _kept_rows(find_table(path, spec, bool(viewer), timed), spec)
    _check_one_stimulus(table, spec)
    if not timed:
        return _fixations_of(table, spec)
    gaze = gaze_of(table, spec, viewer)
    gaze.check_one_path_a_viewer()
    return gaze
