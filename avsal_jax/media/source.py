"""How a file is understood, decided before any of it is used."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from avsal_jax.errors import UserError
from avsal_jax.media.audio_tracks import find_soundtrack
from avsal_jax.media.flattening import Geometry
from avsal_jax.media.geometry import find_geometry
from avsal_jax.media.options import ReadOptions
from avsal_jax.media.pictures import Pictures, find_pictures
from avsal_jax.media.soundtrack import Soundtrack


@dataclasses.dataclass(frozen=True)
class Source:
    pictures: Pictures
    geometry: Geometry
    sound: Soundtrack | None

    @property
    def path(self) -> Path:
        return self.pictures.path

    @property
    def sound_note(self) -> str | None:
        """A line for the user if the sound cannot say where it comes from."""
        if self.pictures.kind == "still" or (self.sound and self.sound.directional):
            return None
        what = f"its sound ({self.sound.basis})" if self.sound else "it is silent, so it"
        return f"{self.path}: {what} carries no direction."


def probe(path: Path, options: ReadOptions | None = None) -> Source:
    """Reads a file's tags and samples its content, or says why it cannot be used."""
    options = options or ReadOptions()
    pictures = find_pictures(path, options.fps)
    with ThreadPoolExecutor() as beside:
        listening = beside.submit(find_soundtrack, pictures, options)
        geometry, sound = find_geometry(pictures, options), listening.result()
    if sound and sound.directional and any(geometry.pose + geometry.coverage.pose):
        sound = _aligned(sound, geometry, options.audio_yaw)
    return Source(pictures, geometry, sound)


def _aligned(sound: Soundtrack, geometry: Geometry, stored_azimuth: float | None) -> Soundtrack:
    """Turns the sound along with a picture that is levelled."""
    yaw, _, roll = pose = geometry.pose if geometry.coverage.is_whole else geometry.coverage.pose
    side = -1 if abs(roll) > 90 else 1  # Upside down, the stored picture's left is the right.
    if stored_azimuth is None:
        raise UserError(
            f"{sound.path} asks players to turn its picture (yaw, pitch, roll = {pose}), "
            "and does not say whether its sound turns too. Pass --audio-yaw with the azimuth that "
            f"the microphone faces in the stored picture: {0 - side * yaw:g} if the sound fits the "
            "picture as players show it. `avsal inspect -o` shows the result."
        )
    return dataclasses.replace(sound, yaw=yaw + side * stored_azimuth)
