"""Gaze tables with named columns: what the columns mean, and whether the values fit."""

import dataclasses
from pathlib import Path

import numpy as np
from jaxtyping import Float

from avsal_jax.errors import UserError, unknown
from avsal_jax.gaze.samples import Gaze
from avsal_jax.gaze.tables import Table, label, read_table
from avsal_jax.sphere.grid import points_at

_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_CHOICES = {
    "time_unit": tuple(_SECONDS),
    "unit": ("fraction", "pixels", "degrees", "radians"),
    "origin": ("top-left", "bottom-left"),
    "azimuth_grows": ("left", "right"),
}
_MARGIN = 0.05  # How far a tracker overshoots the picture, and how often it may do worse.
_STRAY = 0.9  # The share of one viewer's positions outside that means another unit.


@dataclasses.dataclass(frozen=True)
class GazeFormat:
    """The [gaze] section of dataset.toml. docs/datasets.md explains each key."""

    viewer: str = "viewer"
    time: str | None = None
    time_unit: str | None = None
    frame: str | None = None
    first_frame: int = 0
    frame_rate: float | None = None
    x: str | None = None
    y: str | None = None
    unit: str | None = None
    width: float | None = None
    height: float | None = None
    origin: str | None = None
    azimuth_grows: str = "left"
    lost: float | str | None = None
    condition: str | None = None
    partial: bool = False

    def __post_init__(self) -> None:
        for key, choices in _CHOICES.items():
            if (value := getattr(self, key)) is not None:
                if value.lower() not in choices:
                    raise unknown(f"gaze {key}", value, choices)
                object.__setattr__(self, key, value.lower())
        if self.unit == "pixels" and not (self.width and self.height):
            raise UserError('Gaze with unit = "pixels" needs width and height under [gaze].')
        if bool(self.x) != bool(self.y) or (self.time and self.frame):
            raise UserError("Under [gaze], give both x and y or neither, and time or frame.")

    def clock_column(self, labels: set[str]) -> str | None:
        named = self.time or self.frame
        return next(
            (c for c in ([label(named)] if named else ["time", "frame"]) if c in labels), None
        )

    def position_columns(self, labels: set[str]) -> tuple[str, str] | None:
        pairs = [("u", "v"), ("azimuth", "elevation")]
        pairs = [(label(self.x), label(self.y))] if self.x and self.y else pairs
        return next((pair for pair in pairs if set(pair) <= labels), None)


def find_table(path: Path, spec: GazeFormat, one_viewer: bool = False) -> Table:
    def is_header(labels: set[str]) -> bool:
        has_viewer = one_viewer or label(spec.viewer) in labels
        return bool(has_viewer and spec.clock_column(labels) and spec.position_columns(labels))

    position = f"{spec.x},{spec.y}" if spec.x else "u,v or azimuth,elevation"
    wanted = [spec.viewer] * (not one_viewer) + [
        spec.time or spec.frame or "time or frame",
        position,
    ]
    remedy = (
        f"It needs the columns: {'; '.join(wanted)}. Rename them, or name yours in dataset.toml:\n"
        '  [gaze]\n  viewer = "COLUMN"\n  time = "COLUMN"\n  x = "COLUMN"\n  y = "COLUMN"'
    )
    return read_table(path, is_header, lambda _: remedy)


def _unit_error(table: Table, columns: tuple[str, str], xy: np.ndarray, cause: str) -> UserError:
    low, high = np.nanmin(xy, axis=0), np.nanmax(xy, axis=0)
    ranges = ", ".join(
        f"{c} runs from {a:.6g} to {b:.6g}" for c, a, b in zip(columns, low, high, strict=True)
    )
    return UserError(
        f"{table.path}: {ranges}, {cause}. Under [gaze] in dataset.toml, set unit (fraction, "
        "degrees, radians, or pixels with width and height), or lost if a value marks lost samples."
    )


def points_of(
    table: Table, spec: GazeFormat, columns: tuple[str, str], viewers: np.ndarray | None = None
) -> Float[np.ndarray, "rows 2"]:
    """(u, v) from the top left, with NaN for lost samples."""
    if isinstance(spec.lost, str):
        table = dataclasses.replace(table, cells=table.cells.replace(spec.lost, ""))
    xy = np.stack(
        [table.numbers(column, whole=spec.unit == "pixels") for column in columns], axis=-1
    )
    unit = spec.unit or ("degrees" if columns == ("azimuth", "elevation") else "fraction")
    lost = np.isnan(xy).any(axis=1)
    if isinstance(spec.lost, int | float):
        # An ordinary value such as 0 marks a loss only where both coordinates have it.
        lost |= (xy == spec.lost).all(axis=1) | (
            (xy == spec.lost).any(axis=1) & (abs(spec.lost) > 360)
        )
    if unit in ("fraction", "pixels"):  # Trackers' usual marks; nobody looks exactly there.
        lost |= (xy == 0).all(axis=1) | (xy == -1).all(axis=1)
    xy[lost] = np.nan
    if lost.all():
        return xy

    if unit in ("degrees", "radians"):
        angles = np.degrees(xy) if unit == "radians" else xy
        reach = np.nanmax(np.abs(angles), axis=0)
        if not spec.unit and 0 < reach[0] < 6.3 and reach[1] < 1.6:
            raise _unit_error(table, columns, xy, "which is too little for degrees")
        points = points_at(angles * [1 if spec.azimuth_grows == "left" else -1, 1])
        points[np.abs(angles[:, 0]) > 360] = np.inf
    else:
        if unit == "pixels" and np.nanmax(xy) <= 1 + _MARGIN:
            raise _unit_error(table, columns, xy, "which is too little for pixels")
        points = xy / ([spec.width, spec.height] if unit == "pixels" else 1)
        if spec.origin == "bottom-left":
            points[:, 1] = 1 - points[:, 1]
    outside = (np.abs(points - 0.5) > 0.5 + _MARGIN).any(axis=1)
    if outside.sum() > _MARGIN * (~lost).sum():
        raise _unit_error(table, columns, xy, f"which does not fit the unit {unit!r}")
    if viewers is not None:
        # Among many viewers, one in another unit stays under the limit above and would be lost.
        names, owners = np.unique(viewers[~lost], return_inverse=True)
        strays = names[np.bincount(owners, outside[~lost]) > _STRAY * np.bincount(owners)]
        if len(strays):
            cause = f"for viewer {strays[0]}, which does not fit the unit {unit!r} of the others"
            raise _unit_error(table, columns, xy[viewers == strays[0]], cause)
    points[outside] = np.nan
    return np.stack([points[:, 0] % 1, points[:, 1].clip(0, 1)], axis=-1)


def gaze_of(table: Table, spec: GazeFormat, viewer: str | None = None) -> Gaze:
    """The table's samples. `viewer` names the only one, where the table has no such column."""
    labels = set(table.cells.columns)
    clock, columns = spec.clock_column(labels), spec.position_columns(labels)
    assert clock and columns
    by_frame = bool(spec.frame) or (clock == "frame" and not spec.time)
    start = table.numbers(clock, whole=by_frame or spec.time_unit not in (None, "s"))
    timed = ~np.isnan(start)
    table, start = dataclasses.replace(table, cells=table.cells[timed]), start[timed]
    if by_frame:
        if (start % 1).any():
            raise UserError(
                f"{table.path}: {clock} holds {start[start % 1 > 0][0]:g}, which is no frame "
                f'number. If these are seconds, set time = "{clock}" under [gaze] in dataset.toml.'
            )
        start = (start - spec.first_frame) / (spec.frame_rate or 1)
    else:
        start = start * _SECONDS[spec.time_unit or "s"]
    viewers = np.full(len(start), viewer) if viewer else table.text(label(spec.viewer))
    points, in_frames = points_of(table, spec, columns, viewers), by_frame and not spec.frame_rate
    return Gaze(str(table.path), viewers, start, np.zeros_like(start), points, in_frames)


def read_gaze(path: Path, spec: GazeFormat | None = None, viewer: str | None = None) -> Gaze:
    spec = spec or GazeFormat()
    return gaze_of(find_table(path, spec, one_viewer=bool(viewer)), spec, viewer)
