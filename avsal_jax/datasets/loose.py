"""One video and its gaze, read as a build would read them, but without building."""

import dataclasses
import os
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float, Float32

from avsal_jax.datasets.description import description_of
from avsal_jax.datasets.settings import Settings, read_settings, settings_file
from avsal_jax.datasets.survey import describe
from avsal_jax.errors import UserError
from avsal_jax.gaze.reading import read_gaze
from avsal_jax.gaze.samples import Gaze
from avsal_jax.media import pictures
from avsal_jax.media.options import ReadOptions
from avsal_jax.media.source import Source, probe


@dataclasses.dataclass(frozen=True)
class Loose:
    source: Source | None
    gaze: Gaze
    settings: Settings

    @classmethod
    def of_files(cls, video: Path | None, table: Path, options: ReadOptions) -> Self:
        """In a raw folder, dataset.toml applies and the video is found if it is not given."""
        table = Path(os.path.normpath(table.absolute()))
        homes = [p.parent for p in table.parents if p.name.lower() == "gaze"]
        folder = table.parent if settings_file(table.parent) or not homes else homes[0]
        own = description_of("folder")
        settings, audio = read_settings(folder, own.defaults, own.unused_settings), None
        if homes and any(folder.glob("videos", case_sensitive=False)):
            for recording in describe(own, folder).recordings():
                if table in recording.gaze and (not video or _same(video, recording.video)):
                    video, audio = recording.video, recording.audio
        return cls._checked(video, audio, read_gaze(table, settings.gaze), settings, options)

    @classmethod
    def of_dataset(cls, video: Path, name: str, folder: Path, options: ReadOptions) -> Self:
        description = describe(description_of(name), folder)
        for recording in description.recordings():
            if _same(video, recording.video) and recording.gaze:
                gaze = description.read_gaze(recording)
                return cls._checked(video, recording.audio, gaze, description.settings, options)
        raise UserError(f"{video} is not among the videos with gaze in {folder}. Check both paths.")

    @classmethod
    def _checked(
        cls,
        video: Path | None,
        audio: Path | None,
        gaze: Gaze,
        settings: Settings,
        options: ReadOptions,
    ) -> Self:
        gaze.check_tracked()
        flags = {key: value for key, value in vars(options).items() if value is not None}
        merged: dict[str, Any] = vars(settings.media) | {"audio": audio} | flags
        source = probe(video, ReadOptions(**merged)) if video else None
        if source and source.pictures.duration:
            gaze.check_fits(source.pictures.duration, source.pictures.rate, partial=True)
        return cls(source, gaze, settings)

    def frame_times(self) -> Float[np.ndarray, " N"]:
        assert self.source
        return np.array([time for time, _ in pictures.decode(self.source.pictures, least_width=8)])

    def points(self, times: Float[np.ndarray, " N"]) -> Float32[np.ndarray, "N viewers 2"]:
        return self.settings.trim.points(self.gaze, times)


def _same(first: Path, second: Path | None) -> bool:
    return second is not None and first.resolve() == second.resolve()
