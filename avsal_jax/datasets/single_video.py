"""One video or still and its truth, read as a build would read them, but without building."""

import dataclasses
import os
import tempfile
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from avsal_jax.datasets.description import Recording, description_of
from avsal_jax.datasets.settings import Settings, read_settings, settings_file
from avsal_jax.datasets.survey import describe
from avsal_jax.datasets.truths import truth_maps, truth_points
from avsal_jax.errors import UserError
from avsal_jax.gaze.reading import read_gaze
from avsal_jax.gaze.samples import Gaze
from avsal_jax.gaze.truth import GRID, Truth
from avsal_jax.media import pictures
from avsal_jax.media.options import ReadOptions
from avsal_jax.media.source import Source, probe
from avsal_jax.media.stored_maps import StoredMaps, holds_maps
from avsal_jax.sphere.coverage import WHOLE


def _raw_folder(truth: Path) -> tuple[Path, bool]:
    """The folder whose dataset.toml applies, and whether it has the `folder` layout."""
    homes = [part.parent for part in truth.parents if part.name.lower() in ("gaze", "maps")]
    if not homes or settings_file(truth.parent):
        return truth.parent, False
    return homes[0], any(held.name.lower() in ("videos", "images") for held in homes[0].iterdir())


def _same(first: Path, second: Path | None) -> bool:
    return second is not None and first.resolve() == second.resolve()


@dataclasses.dataclass(frozen=True)
class SingleVideo:
    source: Source | None
    recorded: Gaze | StoredMaps
    settings: Settings

    @classmethod
    def of_files(
        cls, video: Path | None, truth: Path, options: ReadOptions, is_still: bool = False
    ) -> Self:
        """In a raw folder, dataset.toml applies and the video is found if it is not given.

        `is_still` counts only where there is no video to tell.
        """
        truth, layout = Path(os.path.normpath(truth.absolute())), description_of("folder")
        folder, has_layout = _raw_folder(truth)
        settings = read_settings(folder, layout.defaults, layout.unused_settings)
        recording = Recording(truth.stem, video, (truth,))
        for found in describe(layout, folder).recordings() if has_layout else ():
            if truth in (*found.gaze, found.maps) and (not video or _same(video, found.video)):
                recording = found
        is_still = recording.is_still if recording.video else is_still
        if holds_maps(truth):
            return cls._checked(recording, StoredMaps(truth), settings, options)
        gaze = read_gaze(truth, settings.gaze, timed=not is_still)
        return cls._checked(recording, gaze, settings, options)

    @classmethod
    def of_dataset(cls, video: Path, name: str, folder: Path, options: ReadOptions) -> Self:
        description = describe(description_of(name), folder)
        for recording in description.recordings():
            if _same(video, recording.video) and (recording.gaze or recording.maps):
                truth = description.read_truth(recording)
                return cls._checked(recording, truth, description.settings, options)
        raise UserError(f"{video} is not among the videos with gaze in {folder}. Check both paths.")

    @classmethod
    def _checked(
        cls,
        recording: Recording,
        truth: Gaze | StoredMaps,
        settings: Settings,
        options: ReadOptions,
    ) -> Self:
        flags = {key: value for key, value in vars(options).items() if value is not None}
        merged: dict[str, Any] = vars(settings.media) | {"audio": recording.audio} | flags
        source = probe(recording.video, ReadOptions(**merged)) if recording.video else None
        if not source and ReadOptions(**merged).is_partial:
            raise UserError(
                "Where a picture lies on the sphere depends on its shape. Give --video."
            )
        if isinstance(truth, Gaze):
            truth.check_tracked()
            if source and source.pictures.duration:
                truth.check_fits(source.pictures.duration, source.pictures.rate, partial=True)
        return cls(source, truth, settings)

    def frame_times(self) -> Float[np.ndarray, " N"]:
        assert self.source
        return np.array([time for time, _ in pictures.decode(self.source.pictures, least_width=8)])

    def truth(self, times: Float[np.ndarray, " N"]) -> Truth:
        given, maps = (self.recorded, self.source, times, self.settings.trim), None
        if isinstance(self.recorded, StoredMaps):
            # An hour of maps would fill the memory.
            with tempfile.TemporaryFile() as file:
                maps = np.memmap(file, np.float16, shape=(len(times), *GRID.shape))
            for number, one in enumerate(truth_maps(*given)):
                maps[number] = one
        coverage = self.source.geometry.coverage if self.source else WHOLE
        return Truth(times, truth_points(*given), maps, coverage)
