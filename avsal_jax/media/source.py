"""How a file is understood, decided before any of it is used."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from avsal_jax.errors import UserError
from avsal_jax.media.geometry import Geometry, find_geometry
from avsal_jax.media.options import ReadOptions
from avsal_jax.media.pictures import Pictures, find_pictures
from avsal_jax.media.soundtrack import Soundtrack, find_soundtrack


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
    if sound and sound.directional and any(geometry.pose) and options.audio_yaw is None:
        raise UserError(
            f"{path} asks players to turn its picture (yaw, pitch, roll = {geometry.pose}), so its "
            "sound may not line up with the picture as stored. Pass --audio-yaw with the azimuth "
            "that the microphone faces in the stored picture; `avsal inspect -o` shows the result."
        )
    return Source(pictures, geometry, sound)
