"""VR-EyeTracking: the transformer paper's training set."""

import dataclasses
import itertools
from collections.abc import Sequence

from avsal_jax.datasets.description import Description, Recording
from avsal_jax.datasets.settings import Settings
from avsal_jax.gaze.formats import GazeFormat
from avsal_jax.gaze.reading import gaze_of
from avsal_jax.gaze.samples import Gaze
from avsal_jax.media.options import ReadOptions
from avsal_jax.tables.reading import read_headerless

_TEST_RANGES = (
    (23, 34),
    (58, 60),
    (62, 71),
    (96, 106),
    (131, 143),
    (166, 178),
    (203, 206),
    (208, 215),
)
TEST_IDS = frozenset(itertools.chain(*(range(first, last + 1) for first, last in _TEST_RANGES)))
_COLUMNS = ("frame_word", "frame", "head_word", "head_x", "head_y", "eye_word", "eye_x", "eye_y")


class Dataset(Description):
    summary = "208 360° videos with eye and head tracking."
    layout = "videos/NNN.mp4 and Gaze_txt_files/pNNN/NNN.*.txt."
    citation = "Xu et al., Gaze Prediction in Dynamic 360° Immersive Videos, CVPR 2018."
    licence = "None stated; ask the authors."
    unused_settings = ("gaze.viewer", "gaze.x", "gaze.y", "gaze.decimal", "splits.fold")
    defaults = Settings(
        GazeFormat(frame="frame", first_frame=1, origin="bottom-left", partial=True),
        ReadOptions(projection="equirectangular", stereo="mono", audio_format="plain"),
    )

    def recordings(self) -> list[Recording]:
        logs = self.files((".txt",), "gaze_txt_files")
        return [
            Recording(name, path, tuple(log for log in logs if log.name.startswith(f"{name}.")))
            for name, path in self.videos().items()
            if name.isdigit()
        ]

    def read_gaze(self, recording: Recording) -> Gaze:
        part = self.condition("eye", "head")
        spec = dataclasses.replace(self.settings.gaze, x=f"{part}_x", y=f"{part}_y")
        # A viewer with two logs started over, and counts once, with the fuller one.
        logs = {
            log.parent.name: log
            for log in sorted(recording.gaze, key=lambda log: log.stat().st_size)
        }
        parts = [
            gaze_of(read_headerless(log, _COLUMNS), spec, viewer) for viewer, log in logs.items()
        ]
        return Gaze.joined(f"{recording.gaze[0].parent.parent} (video {recording.name})", parts)

    def splits(self, names: Sequence[str]) -> dict[str, str]:
        return {name: "test" if int(name) in TEST_IDS else "train" for name in names}
