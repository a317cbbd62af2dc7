"""The videos of Salient360!."""

import numpy as np

from avsal_jax.datasets.description import Description, Recording
from avsal_jax.datasets.settings import Settings, gaze_keys_but
from avsal_jax.gaze.positions import points_of
from avsal_jax.gaze.samples import Gaze
from avsal_jax.media.options import ReadOptions
from avsal_jax.tables.reading import read_headerless

_FOLDERS = {"left": ("he", "l"), "right": ("he", "r"), "head": ("h",)}
_COLUMNS = ("index", "u", "v", "start", "duration", "first_frame", "last_frame")


class Dataset(Description):
    summary = "360° videos, seen without sound, with eye and head fixations."
    layout = "Stimuli/N_NAME.mp4 and HE/Scanpaths/L/N_NAME_fixations.csv."
    citation = "David et al., A Dataset of Head and Eye Movements for 360° Videos, MMSys 2018."
    licence = "None stated; ask the authors."
    unused_settings = (*gaze_keys_but("condition", "partial", "origin", "lost"), "splits.fold")
    defaults = Settings(
        media=ReadOptions(projection="equirectangular", stereo="mono", audio_format="plain")
    )

    def recordings(self) -> list[Recording]:
        tables = self.files((".csv",), "scanpaths", *_FOLDERS[self.condition(*_FOLDERS)])
        return [
            Recording(name, path, tuple(t for t in tables if t.stem == f"{name}_fixations")[:1])
            for name, path in self.videos("stimuli").items()
        ]

    def read_gaze(self, recording: Recording) -> Gaze:
        table = read_headerless(recording.gaze[0], _COLUMNS)
        viewers = np.cumsum(table.numbers("index") == 0)
        # Milliseconds, though the dataset's readme says otherwise.
        start, duration = table.numbers("start") / 1000, table.numbers("duration") / 1000
        points = points_of(table, self.settings.gaze, ("u", "v"), viewers)
        return Gaze(str(table.path), viewers, start, duration, points)
