"""A table's positions as points, after checking that every viewer's fit the unit."""

import dataclasses

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from avsal_jax.errors import UserError
from avsal_jax.gaze.formats import GazeFormat
from avsal_jax.sphere.grid import points_at
from avsal_jax.tables.reading import Table

_MARGIN = 0.05  # How far a tracker overshoots the picture, and how often it may do worse.
_BULK = 0.9  # The share of positions that tell a unit. The rest may be glitches.
_FEWEST = 5  # Fewer positions than this cannot tell one viewer's unit.
ANGLES = ("degrees", "radians")

type Pairs = Float[np.ndarray, "rows 2"]


@dataclasses.dataclass(frozen=True)
class _Positions:
    """A table's positions in its own unit, with NaN for lost samples."""

    table: Table
    columns: tuple[str, str]
    values: Pairs
    viewers: np.ndarray

    @property
    def tracked(self) -> Bool[np.ndarray, " rows"]:
        return ~np.isnan(self.values[:, 0])

    def misfit(self, cause: str, rows: Bool[np.ndarray, " rows"]) -> UserError:
        low, high = self.values[rows].min(axis=0), self.values[rows].max(axis=0)
        ranges = ", ".join(
            f"{column} runs from {a:.6g} to {b:.6g}"
            for column, a, b in zip(self.columns, low, high, strict=True)
        )
        return UserError(
            f"{self.table.path}: {ranges}{cause}. Under [gaze] in dataset.toml, set unit "
            "(fraction, degrees, radians, or pixels with width and height), or lost if a value "
            "marks lost samples. All viewers must have one unit."
        )

    def refuse(
        self,
        suspect: Bool[np.ndarray, " rows"],
        among: Bool[np.ndarray, " rows"],
        limits: tuple[float, float],
        cause: str,
    ) -> None:
        """Stops if the suspect rows pass a share of all rows, or a share of one viewer's."""
        if not among.any():
            return
        if suspect[among].mean() > limits[0]:
            raise self.misfit(f", which {cause}", among)
        by_viewer = pd.Series(suspect[among]).groupby(self.viewers[among]).agg(["mean", "size"])
        telling = (by_viewer["size"] >= _FEWEST) | (limits[1] < _BULK)
        for viewer in by_viewer.index[telling & (by_viewer["mean"] > limits[1])]:
            raise self.misfit(
                f" for viewer {viewer}, which {cause}", among & (self.viewers == viewer)
            )


def _values(table: Table, spec: GazeFormat, columns: tuple[str, str], unit: str) -> Pairs:
    if isinstance(spec.lost, str):
        table = dataclasses.replace(table, cells=table.cells.replace(spec.lost, ""))
    most = 2 * max(spec.width or 360, spec.height or 0)
    values = np.stack([table.numbers(column, most) for column in columns], axis=-1)
    lost = np.isnan(values).any(axis=1)
    if isinstance(spec.lost, int | float):
        # An ordinary value such as 0 marks a loss only where both coordinates have it.
        marked = values == spec.lost
        lost |= marked.any(axis=1) if abs(spec.lost) > 360 else marked.all(axis=1)
    if unit not in ANGLES:  # Trackers' usual marks; nobody looks exactly there.
        lost |= (values == 0).all(axis=1) | (values == -1).all(axis=1)
    values[lost] = np.nan
    return values


def _check_axes(found: _Positions, spec: GazeFormat, angles: Pairs) -> None:
    """Headsets differ in where angles start and which way they grow."""
    across, down = found.columns
    if "pitch" in down and not spec.elevation_grows:
        raise UserError(
            f"{found.table.path}: {down} grows downward in Unity, and upward in OpenXR. Under "
            "[gaze] "
            'in dataset.toml, set elevation_grows to "up" or "down".'
        )
    if "yaw" in across and not (spec.azimuth_grows or spec.azimuth_zero == "left-edge"):
        raise UserError(
            f"{found.table.path}: {across} grows to the right in Unity, and to the left in OpenXR. "
            'Under [gaze] in dataset.toml, set azimuth_grows to "right" or "left".'
        )
    is_unsigned = ((angles[:, 0] < -1) & (angles[:, 0] >= -360)).sum() < 0.02 * found.tracked.sum()
    if is_unsigned and across != "azimuth" and not spec.azimuth_zero:
        raise UserError(
            f"{found.table.path}: {across} is hardly ever negative, so its 0 may be the picture's "
            "left "
            'edge. Under [gaze] in dataset.toml, set azimuth_zero to "left-edge" or "centre".'
        )


def _from_angles(found: _Positions, spec: GazeFormat) -> Pairs:
    if spec.origin == "bottom-left":
        spec.check_unused(found.table.path, "holds angles", "origin")
    angles = np.degrees(found.values) if spec.unit == "radians" else found.values.copy()
    possible = (np.abs(angles) <= 360).all(axis=1)
    # A mark for lost samples counts once, however often it stands there.
    distinct = ~pd.DataFrame(angles).assign(viewer=found.viewers).duplicated().to_numpy()
    telling, cause = possible & distinct & angles.any(axis=1), "is too little for degrees"
    if not spec.unit:
        found.refuse((np.abs(angles) < [6.3, 3.2]).all(axis=1), telling, (_BULK, _BULK), cause)
    elif spec.unit == "degrees":  # That settles the table, but not one viewer unlike the others.
        as_radians = (np.abs(angles) < [6.3, 1.6]).all(axis=1)
        if (~as_radians & telling).sum() > (1 - _BULK) * telling.sum():
            found.refuse(as_radians, telling, (1, 0.98), cause)
    _check_axes(found, spec, angles)
    if spec.azimuth_zero == "left-edge":
        angles[:, 0] = 180 - angles[:, 0]
    elif spec.azimuth_grows == "right":
        angles[:, 0] *= -1
    if spec.elevation_grows:  # Unity gives -15° as 345°.
        signed = np.where(angles[:, 1] >= 270, angles[:, 1] - 360, angles[:, 1])
        angles[:, 1] = signed if spec.elevation_grows == "up" else -signed
    points = points_at(angles)
    points[found.tracked & ~possible] = np.inf
    return points


def _from_places(found: _Positions, spec: GazeFormat) -> Pairs:
    spec.check_unused(found.table.path, "holds no angles", "azimuth_zero", "elevation_grows")
    if spec.azimuth_grows == "right":
        spec.check_unused(found.table.path, "holds no angles", "azimuth_grows")
    points = found.values / [spec.width or 1, spec.height or 1]
    if spec.unit == "pixels":
        as_fractions = (np.abs(found.values) <= 1 + _MARGIN).all(axis=1)
        telling = found.tracked & ~_outside(points)
        found.refuse(as_fractions, telling, (_BULK, _BULK), "is too little for pixels")
    if spec.origin == "bottom-left":
        points[:, 1] = 1 - points[:, 1]
    return points


def _outside(points: Pairs) -> Bool[np.ndarray, " rows"]:
    return (np.abs(points - 0.5) > 0.5 + _MARGIN).any(axis=1)


def unit_of(spec: GazeFormat, columns: tuple[str, str]) -> str:
    return spec.unit or ("degrees" if columns == ("azimuth", "elevation") else "fraction")


def points_of(
    table: Table, spec: GazeFormat, columns: tuple[str, str], viewers: np.ndarray
) -> Pairs:
    """(u, v) from the top left, with NaN for lost samples. u may overshoot an edge a little."""
    unit = unit_of(spec, columns)
    found = _Positions(table, columns, _values(table, spec, columns, unit), viewers)
    convert = _from_angles if unit in ANGLES else _from_places
    points = convert(found, spec)
    outside = _outside(points)
    found.refuse(outside, found.tracked, (_MARGIN, 0.5), f"does not fit the unit {unit!r}")
    points[outside] = np.nan
    return np.stack([points[:, 0], points[:, 1].clip(0, 1)], axis=-1)
