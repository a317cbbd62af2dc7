"""A user's own recordings."""

from pathlib import Path

from avsal_jax.datasets.description import SOUND_SUFFIXES, Description, Recording, folded
from avsal_jax.gaze.reading import read_gaze
from avsal_jax.gaze.samples import Gaze
from avsal_jax.media.pictures import IMAGE_SUFFIXES


class Dataset(Description):
    summary = "360° videos with gaze, from a folder of your own."
    layout = "videos/NAME.mp4 and gaze/NAME.csv."

    def _frame_folders(self) -> dict[str, Path]:
        parents = {path.parent for path in self.files(IMAGE_SUFFIXES, "videos")}
        return {folder.name: folder for folder in parents if folder.name.lower() != "videos"}

    def recordings(self) -> list[Recording]:
        videos = self._frame_folders() | self.videos("videos")
        spelling = {folded(name): name for name in videos}

        def matched(files: dict[str, Path]) -> dict[str, Path]:
            return {
                name if name in videos else spelling.get(folded(name), name): path
                for name, path in files.items()
            }

        tables = matched(self.by_stem((".csv", ".tsv", ".txt"), "gaze"))
        sounds = matched(self.by_stem(SOUND_SUFFIXES, "videos"))
        return [
            Recording(
                name, videos.get(name), (tables[name],) if name in tables else (), sounds.get(name)
            )
            for name in videos | tables
        ]

    def read_gaze(self, recording: Recording) -> Gaze:
        return read_gaze(recording.gaze[0], self.settings.gaze)
