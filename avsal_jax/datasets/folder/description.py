"""A user's own recordings."""

from pathlib import Path

from avsal_jax.datasets.description import SOUND_SUFFIXES, Description, Recording, by_name, folded
from avsal_jax.gaze.reading import read_gaze
from avsal_jax.gaze.samples import Gaze
from avsal_jax.media.pictures import IMAGE_SUFFIXES, VIDEO_SUFFIXES


class Dataset(Description):
    summary = "Videos and pictures with gaze or maps, from a folder of your own."
    layout = "videos/NAME.mp4 or images/NAME.jpg, and gaze/NAME.csv or maps/NAME.png."

    def _images(self, part: str) -> list[Path]:
        """In the folder `part` or below it, but not among a video's frames."""
        frames = set(self.files(IMAGE_SUFFIXES, "videos"))
        return [path for path in self.files(IMAGE_SUFFIXES, part) if path not in frames]

    def recordings(self) -> list[Recording]:
        frame_folders = dict.fromkeys(path.parent for path in self.files(IMAGE_SUFFIXES, "videos"))
        videos = by_name(
            [path for path in frame_folders if path.name.lower() != "videos"]
            + self.files(VIDEO_SUFFIXES, "videos")
        )
        stills = by_name(self._images("images"))
        spelling = {folded(name): name for name in stills | videos}

        def owner(path: Path) -> str:
            name = path.name if path.is_dir() else path.stem
            return name if name in videos or name in stills else spelling.get(folded(name), name)

        tables = by_name(self.files((".csv", ".tsv", ".txt"), "gaze"), owner)
        sounds = by_name(self.files(SOUND_SUFFIXES, "videos"), owner)
        map_files = (
            path.parent if owner(path.parent) in videos else path for path in self._images("maps")
        )
        maps = by_name(
            (path for path in map_files if owner(path) in videos or owner(path) in stills), owner
        )
        # Pictures of which none has truth are no stimuli, but posters or the like.
        has_stills = any(name in tables or name in maps for name in stills.keys() - videos.keys())
        stimuli = (stills if has_stills else {}) | videos
        return [
            Recording(name, stimuli.get(name), (tables[name],), sounds.get(name))
            if name in tables
            else Recording(name, stimuli[name], (), sounds.get(name), maps.get(name))
            for name in stimuli | tables
        ]

    def read_gaze(self, recording: Recording) -> Gaze:
        return read_gaze(recording.gaze[0], self.settings.gaze, timed=not recording.is_still)
