"""What a user can say about a gaze table."""

import dataclasses
from typing import Literal

from avsal_jax.errors import UserError
from avsal_jax.tables.reading import label
from avsal_jax.validation import Positive, PositiveCount

SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


@dataclasses.dataclass(frozen=True)
class GazeFormat:
    """The [gaze] section of dataset.toml. docs/datasets.md explains each key."""

    viewer: str = "viewer"
    time: str | None = None
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    frame: str | None = None
    first_frame: int = 0
    frame_rate: PositiveCount | Positive | None = None
    duration: str | None = None
    x: str | None = None
    y: str | None = None
    unit: Literal["fraction", "pixels", "degrees", "radians"] | None = None
    width: PositiveCount | Positive | None = None
    height: PositiveCount | Positive | None = None
    origin: Literal["top-left", "bottom-left"] | None = None
    azimuth_grows: Literal["left", "right"] | None = None
    azimuth_zero: Literal["centre", "left-edge"] | None = None
    elevation_grows: Literal["up", "down"] | None = None
    decimal: Literal[".", ","] | None = None
    lost: int | float | str | None = None
    keep: dict[str, str | int] | None = None
    condition: str | None = None
    partial: bool = False

    def __post_init__(self) -> None:
        if (self.unit == "pixels") != bool(self.width) or bool(self.width) != bool(self.height):
            raise UserError('Under [gaze], unit = "pixels", width and height go together.')
        if (self.azimuth_zero, self.azimuth_grows) == ("left-edge", "left"):
            raise UserError("Under [gaze], an azimuth from the left edge grows to the right.")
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

    def check_unused(self, origin: object, reason: str, *keys: str) -> None:
        """Refuses any of `keys` that is set, since it would have no effect."""
        for key in keys:
            if getattr(self, key) != getattr(GazeFormat, key):
                raise UserError(
                    f"{origin} {reason}, so {key} under [gaze] has no effect. "
                    "Remove it from dataset.toml."
                )
