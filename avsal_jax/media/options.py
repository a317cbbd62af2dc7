"""What a user can say about a file that the file does not say itself."""

import dataclasses
import re
from pathlib import Path
from typing import Literal

from avsal_jax.errors import UserError
from avsal_jax.validation import Count, Finite, Positive

Projection = Literal["equirectangular", "eac", "cubemap", "vr180", "cylindrical", "flat"]
Stereo = Literal["mono", "top-bottom", "left-right", "detect"]
AudioFormat = Literal["ambix", "fuma", "n3d", "tbe", "youtube-5.1", "plain", "none"]


HELP = {
    "projection": "how the picture shows the sphere",
    "input_fov": "the degrees that it shows across, or ACROSSxDOWN, as in 360x70",
    "stereo": "how two eyes share the picture",
    "fps": "the frame rate of a folder of frames",
    "audio": "a file that replaces the video's sound",
    "audio_format": "the channels' convention; plain has no direction",
    "audio_channels": "the channels that hold W, Y, Z and X, from 0, as in 1,2,0,3",
    "audio_track": "which audio track, from 0",
    "audio_offset": "seconds by which to delay the sound",
    "audio_yaw": "the azimuth that the microphone faces, in degrees",
}


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """Each is a flag of `avsal`, a keyword of `predict` and a key of dataset.toml's [media]."""

    projection: Projection | None = None
    stereo: Stereo | None = None
    fps: Positive | None = None
    audio: Path | None = None
    audio_format: AudioFormat | None = None
    audio_channels: tuple[Count, Count, Count, Count] | None = None
    audio_track: Count | None = None
    audio_offset: Finite | None = None
    audio_yaw: Finite | None = None
    input_fov: int | float | str | None = None

    def __post_init__(self) -> None:
        if self.audio_channels and len(set(self.audio_channels)) < 4:
            raise UserError(
                f"The audio channels {self.audio_channels} must be four different ones."
            )
        if self.audio_channels and self.audio_format in ("plain", "none"):
            raise UserError(f"The audio format {self.audio_format} has no W, Y, Z and X to name.")
        if self.input_fov is not None and self.projection in ("eac", "cubemap"):
            raise UserError("A cubemap shows the whole sphere, so it takes no input fov.")
        across, down = self.field_of_view or (90, None)
        widest, highest = (170, 170) if self.projection == "flat" else (360, 180)
        highest = 170 if self.projection == "cylindrical" else highest
        if not (10 <= across <= widest and (down is None or 10 <= down <= highest)):
            raise UserError(
                f"The input fov is {self.input_fov}, but must be 10 to {widest} degrees across and "
                f"10 to {highest} down, as in 120 or 120x70."
            )

    @property
    def field_of_view(self) -> tuple[float, float | None] | None:
        """Degrees across, and down if that is given too. Zero where the text is neither."""
        if self.input_fov is None:
            return None
        number = r"\s*(\d+\.?\d*)\s*°?\s*"
        found = re.fullmatch(f"{number}(?:[xX×]{number})?", str(self.input_fov))
        return (float(found[1]), float(found[2]) if found[2] else None) if found else (0, 0)

    @property
    def is_partial(self) -> bool:
        return self.input_fov is not None or self.projection in ("vr180", "cylindrical", "flat")
