"""The one gaze table, and its points for each frame."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Float32

from avsal_jax.errors import UserError
from avsal_jax.sphere.coverage import Coverage
from avsal_jax.sphere.grid import directions_of, points_toward

MOST_VIEWERS = 2000
_LONGEST_HOLD = 0.5  # seconds for which a sparse log's sample may stand
_LEAST_COVERAGE = 0.25
_MOST_OUTSIDE = 0.1
_ELSEWHERE = np.cos(np.radians(15))  # Two eyes, or two samples in one frame, are closer than this.


@dataclasses.dataclass(frozen=True)
class Gaze:
    """Where viewers looked, one row for each sample or fixation.

    Attributes:
        origin: The file or folder, for messages.
        start: In seconds, or in frames from 0 if `in_frames`.
        duration: Of a fixation, in the same unit. 0 for a sample.
        points: (u, v), or NaN where the tracker lost the eye.
        on_picture: Whether those count from the picture's corner, and not from the sphere's.
        timed: False for a still's fixations, which all count at once.
    """

    origin: str
    viewers: np.ndarray
    start: Float[np.ndarray, " rows"]
    duration: Float[np.ndarray, " rows"]
    points: Float[np.ndarray, "rows 2"]
    in_frames: bool = False
    on_picture: bool = True
    timed: bool = True

    @classmethod
    def untimed(cls, origin: str, viewers: np.ndarray, points: Float[np.ndarray, "rows 2"]) -> Self:
        return cls(
            origin, viewers, np.zeros(len(points)), np.zeros(len(points)), points, timed=False
        )

    @classmethod
    def joined(cls, origin: str, parts: Sequence[Self]) -> Self:
        if not parts:
            raise UserError(f"{origin} holds no gaze files. Add them, or remove the video.")
        if len({part.in_frames for part in parts}) > 1:
            raise UserError(f"{origin} mixes tables by time and by frame. Use one of the two.")
        columns = ("viewers", "start", "duration", "points")
        merged: dict[str, Any] = {
            name: np.concatenate([getattr(part, name) for part in parts]) for name in columns
        }
        return dataclasses.replace(parts[0], origin=origin, **merged)

    @property
    def sampling_rate(self) -> float:
        """Samples for each unit of `start`, of the first viewer."""
        return 1 / _typical_step(np.unique(self.start[self.viewers == self.viewers[0]]))

    def check_tracked(self) -> Bool[np.ndarray, " rows"]:
        """The rows that have a position, of which there must be one."""
        seen = ~np.isnan(self.points[:, 0])
        if not seen.any():
            raise UserError(f"{self.origin} holds no valid gaze sample. Export it again.")
        return seen

    def check_one_path_a_viewer(self) -> None:
        """Refuses a log in which a viewer is mostly in two places at once."""
        seen = ~np.isnan(self.points[:, 0])
        order = np.flatnonzero(seen)[np.lexsort((self.start[seen], self.viewers[seen]))]
        viewers, starts = self.viewers[order], self.start[order]
        directions = directions_of(self.points[order])
        same_moment = (viewers[1:] == viewers[:-1]) & (starts[1:] == starts[:-1])
        torn = same_moment & ((directions[1:] * directions[:-1]).sum(axis=1) < _ELSEWHERE)
        counts = pd.Series(torn).groupby(viewers[1:]).agg(["mean", "sum"])
        for viewer in counts.index[(counts["mean"] > 0.3) & (counts["sum"] > 10)]:
            raise UserError(
                f"{self.origin}: viewer {viewer} mostly looks at two places at one time, as when "
                "stimuli or trials are merged. Choose the rows of one with keep under [gaze] in "
                "dataset.toml, or give each trial a viewer's name of its own."
            )

    def check_fits(
        self, seconds: float, rate: float, partial: bool, needed: float = np.inf
    ) -> None:
        """Refuses gaze that is on another clock than a video of this length and frame rate.

        Args:
            partial: Whether gaze may end long before the video does.
            needed: The seconds of the video that will be used.
        """
        seen = self.check_tracked()
        times = self.start[seen] / (rate if self.in_frames else 1)
        ends = (self.start + self.duration)[seen] / (rate if self.in_frames else 1)
        # One wild timestamp must not pass for the end of the log.
        last = np.quantile(ends, 0.98, method="higher")
        span = (
            f"{self.origin}: gaze runs from {times.min():.6g} to {last:.6g} s, "
            f"but the video lasts {seconds:.6g} s."
        )
        units = (
            "Check that it belongs to this video, and set time_unit or frame_rate "
            "under [gaze] in dataset.toml."
        )
        outside = (times < -0.5) | (times > seconds + 0.5)
        if outside.mean() > _MOST_OUTSIDE:
            raise UserError(f"{span} Times count from the first frame, in seconds. {units}")
        names, owners = np.unique(self.viewers[seen], return_inverse=True)
        if len(strays := names[np.bincount(owners, outside) > np.bincount(owners) / 2]):
            raise UserError(f"{span} Viewer {strays[0]} is on another clock. Mend or remove them.")
        logs = pd.Series(times).groupby(self.viewers[seen])
        spans = logs.quantile(0.98) - logs.quantile(0.02)
        # In another unit of time, a full log shrinks to a thousandth.
        shrunk = (spans < spans.max() / 100) & (logs.size() > max(logs.size().median() / 2, 10))
        for viewer in spans.index[shrunk]:
            raise UserError(
                f"{span} Viewer {viewer} has another unit of time. Mend or remove them."
            )
        if not partial and last + _LONGEST_HOLD < _LEAST_COVERAGE * min(seconds, needed):
            raise UserError(f"{span} {units} If viewers saw only the start, set partial = true.")

    def placed(self, coverage: Coverage) -> Self:
        """With its points on the sphere, and lost where they miss the picture."""
        if coverage.is_whole:
            return self
        points = coverage.to_sphere(self.points) if self.on_picture else self.points
        missed = np.isnan(coverage.to_picture(points))
        return dataclasses.replace(self, points=np.where(missed, np.nan, points), on_picture=False)

    def as_one_frame(self) -> Float32[np.ndarray, "1 M 2"]:
        """Every point. Half of the viewers have the even places, and the others the odd ones."""
        seen = self.check_tracked()
        owners = np.unique(self.viewers[seen], return_inverse=True)[1]
        halves = [
            points_toward(directions_of(self.points[seen][owners % 2 == odd])) for odd in (0, 1)
        ]
        frame = np.full((1, 2 * max(map(len, halves)), 2), np.nan, np.float32)
        for odd, half in enumerate(halves):
            frame[0, odd::2][: len(half)] = half
        return frame

    def per_frame(self, times: Float[np.ndarray, " N"]) -> Float32[np.ndarray, "N viewers 2"]:
        """One point or NaN for each viewer and frame, so that every viewer weighs the same."""
        names, owners = np.unique(self.viewers, return_inverse=True)
        if len(names) > MOST_VIEWERS:
            raise UserError(
                f"{self.origin} names {len(names):,} viewers, beyond the limit of "
                f"{MOST_VIEWERS:,}. Check that the viewer column is no row number."
            )
        clock = np.arange(len(times), dtype=float) if self.in_frames else times
        order = np.argsort(owners, kind="stable")
        each = np.split(order, np.searchsorted(owners[order], np.arange(1, len(names))))
        return np.stack([self._track(rows, clock) for rows in each], axis=1).astype(np.float32)

    def _track(self, rows: np.ndarray, clock: np.ndarray) -> Float[np.ndarray, "N 2"]:
        """One viewer's nearest sample to each frame, if it is near enough."""
        found = np.full((len(clock), 2), np.nan)
        reach = _typical_step(clock) / 2
        if not self.duration[rows].any():
            longest = _LONGEST_HOLD * (30 if self.in_frames else 1)
            reach = max(reach, min(_typical_step(np.unique(self.start[rows])) / 2, longest))
        rows = rows[~np.isnan(self.points[rows, 0])]
        if not len(rows):
            return found

        # Samples with one timestamp are averaged, which does not depend on their order.
        starts, group = np.unique(self.start[rows], return_inverse=True)
        directions, ends = np.zeros((len(starts), 3)), starts.copy()
        np.add.at(directions, group, directions_of(self.points[rows]))
        np.maximum.at(ends, group, self.start[rows] + self.duration[rows])

        after = np.searchsorted(starts, clock, "right")
        sides = np.stack([after - 1, after]).clip(0, len(starts) - 1)
        distances = np.maximum(starts[sides] - clock, clock - ends[sides]).round(6)
        nearest = np.take_along_axis(sides, distances.argmin(axis=0)[None], 0)[0]
        near = distances.min(axis=0) <= reach * 1.05
        found[near] = points_toward(directions[nearest[near]])
        return found


def _typical_step(values: np.ndarray) -> float:
    return float(np.median(np.diff(values))) if len(values) > 1 else 1e-3


def has_gaze(points: Float[np.ndarray, "N viewers 2"]) -> Bool[np.ndarray, " N"]:
    """The frames on which any viewer was tracked. The others count in no loss and no score."""
    return ~np.isnan(points[..., 0]).all(axis=1)
