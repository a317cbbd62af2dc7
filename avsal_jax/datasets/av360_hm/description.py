"""360AV-HM: head movements under three audio conditions."""

import dataclasses
from pathlib import Path

from avsal_jax.datasets.description import Description, Recording, by_name
from avsal_jax.datasets.settings import Settings
from avsal_jax.gaze.formats import GazeFormat
from avsal_jax.gaze.reading import read_gaze
from avsal_jax.gaze.samples import Gaze
from avsal_jax.media.options import ReadOptions
from avsal_jax.media.pictures import VIDEO_SUFFIXES

_CONDITIONS = ("ambix", "mono", "none")


class Dataset(Description):
    summary = "360° videos with head tracking, seen silent, in mono and in ambisonics."
    layout = "videos/CONDITION/VIDEO.mp4 and CONDITION/VIDEO/VIEWER.csv (ambix, mono or none)."
    citation = "Chao et al., Audio-Visual Perception of Omnidirectional Video for VR, 2020."
    licence = "None stated; ask the authors."
    unused_settings = ("gaze.viewer", "splits.fold")
    defaults = Settings(
        GazeFormat(time="time", x="2dmu", y="2dmv"),
        ReadOptions(projection="equirectangular", stereo="mono"),
    )

    def __init__(self, folder: Path, settings: Settings) -> None:
        super().__init__(folder, settings)
        self._condition = self.condition(*_CONDITIONS)
        convention = settings.media.audio_format or (
            "ambix" if self._condition == "ambix" else "plain"
        )
        media = dataclasses.replace(settings.media, audio_format=convention)
        self.settings = dataclasses.replace(settings, media=media)

    def recordings(self) -> list[Recording]:
        tables = self.files((".csv",), self._condition)
        others = set(_CONDITIONS) - {self._condition}
        videos = self.videos(self._condition) or by_name(
            path for path in self.files(VIDEO_SUFFIXES) if path.parent.name.lower() not in others
        )
        return [
            Recording(name, path, tuple(table for table in tables if table.parent.name == name))
            for name, path in videos.items()
        ]

    def read_gaze(self, recording: Recording) -> Gaze:
        parts = [read_gaze(path, self.settings.gaze, viewer=path.stem) for path in recording.gaze]
        return Gaze.joined(str(recording.gaze[0].parent), parts)
