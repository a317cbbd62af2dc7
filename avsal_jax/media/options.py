"""What a user can say about a file that the file does not say itself."""

import dataclasses
import math
from pathlib import Path
from typing import Any

from avsal_jax.errors import UserError, unknown

CHOICES = {
    "projection": ("equirectangular", "eac", "cubemap"),
    "stereo": ("mono", "top-bottom", "left-right", "detect"),
    "audio_format": ("ambix", "fuma", "n3d", "youtube-5.1", "plain"),
}


def _option(description: str, kind: type) -> Any:
    return dataclasses.field(default=None, metadata={"help": description, "type": kind})


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """Each is a flag of `avsal`, a keyword of `predict` and a key of dataset.toml's [media]."""

    projection: str | None = _option("how the picture shows the sphere", str)
    stereo: str | None = _option("how two eyes share the picture", str)
    fps: float | None = _option("the frame rate of a folder of frames", float)
    audio: Path | None = _option("a file that replaces the video's sound", Path)  # noqa: RUF009
    audio_format: str | None = _option("the channels' convention; plain has no direction", str)
    audio_track: int | None = _option("which audio track, from 0", int)
    audio_offset: float | None = _option("seconds by which to delay the sound", float)
    audio_yaw: float | None = _option("the azimuth that the microphone faces, in degrees", float)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            given, label = getattr(self, field.name), field.name.replace("_", " ")
            if given is None:
                continue
            try:
                value = field.metadata["type"](given)
            except (TypeError, ValueError):
                raise UserError(f"The {label} must be a number, but is {given!r}.") from None
            if field.name in CHOICES:
                value = value.lower()
                if value not in CHOICES[field.name]:
                    raise unknown(label, value, CHOICES[field.name])
            if isinstance(value, float) and not math.isfinite(value):
                raise UserError(f"The {label} must be finite, but is {value}.")
            object.__setattr__(self, field.name, value)
        if self.fps is not None and self.fps <= 0:
            raise UserError(f"The fps must be above 0, but is {self.fps}.")
