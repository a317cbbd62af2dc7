"""A user's own recordings."""

from pathlib import Path

from avsal_jax.datasets.description import SOUND_SUFFIXES, Description, Recording, by_name, folded
from avsal_jax.gaze.reading import read_gaze
from avsal_jax.gaze.samples import Gaze
from avsal_jax.media.pictures import IMAGE_SUFFIXES, VIDEO_SUFFIXES


class Dataset(Description):
    summary = "360° videos with gaze, from a folder of your own."
    layout = "videos/NAME.mp4 and gaze/NAME.csv."

    def recordings(self) -> list[Recording]:
        frame_folders = dict.fromkeys(path.parent for path in self.files(IMAGE_SUFFIXES, "videos"))
        videos = by_name(
            [path for path in frame_folders if path.name.lower() != "videos"]
            + self.files(VIDEO_SUFFIXES, "videos")
        )
        spelling = {folded(name): name for name in videos}

        def video_of(file: Path) -> str:
            return file.stem if file.stem in videos else spelling.get(folded(file.stem), file.stem)

        tables = by_name(self.files((".csv", ".tsv", ".txt"), "gaze"), video_of)
        sounds = by_name(self.files(SOUND_SUFFIXES, "videos"), video_of)
        return [
            Recording(
                name, videos.get(name), (tables[name],) if name in tables else (), sounds.get(name)
            )
            for name in videos | tables
        ]

    def read_gaze(self, recording: Recording) -> Gaze:
        return read_gaze(recording.gaze[0], self.settings.gaze)
