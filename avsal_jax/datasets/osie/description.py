"""OSIE: ordinary photographs with fixations."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from avsal_jax.datasets.description import Recording
from avsal_jax.datasets.free_viewing import description as free_viewing
from avsal_jax.gaze.samples import Gaze

_SIZE = (800, 600)


class Dataset(free_viewing.Dataset):
    summary = "700 photographs, each seen on a screen by 15 viewers."
    layout = "stimuli/NNNN.jpg and eye/fixations.mat."
    citation = "Xu, Jiang, Wang, Kankanhalli and Zhao, Predicting Human Gaze Beyond Pixels, 2014."
    licence = "MIT"

    def recordings(self) -> list[Recording]:
        tables = tuple(path for path in self.files((".mat",)) if path.name == "fixations.mat")[:1]
        pictures = self.by_stem((".jpg",), "stimuli")
        return [Recording(name, path, tables) for name, path in pictures.items()]

    @functools.cache  # noqa: B019 (a description lives only as long as its build)
    def _subjects(self, path: Path) -> dict[str, Any]:
        entries = scipy.io.loadmat(path, simplify_cells=True)["fixations"]
        return {Path(entry["img"]).stem: entry["subjects"] for entry in entries}

    def read_gaze(self, recording: Recording) -> Gaze:
        subjects = self._subjects(recording.gaze[0]).get(recording.name, [])
        # Each viewer's first fixation is where the trial began, not where the picture drew it.
        pixels = [np.column_stack([one["fix_x"], one["fix_y"]])[1:] for one in subjects]
        viewers = np.repeat(range(len(pixels)), [len(own) for own in pixels])
        points = (np.concatenate([np.zeros((0, 2)), *pixels]) - 0.5) / _SIZE
        return Gaze.untimed(f"{recording.gaze[0]} (picture {recording.name})", viewers, points)
