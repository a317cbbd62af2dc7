"""Ordinary photographs or videos that were watched on a screen, with one table for all."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from avsal_jax.datasets.description import Description, Recording, hashed_order
from avsal_jax.datasets.settings import Settings, Trim, gaze_keys_but
from avsal_jax.errors import UserError
from avsal_jax.gaze.samples import Gaze
from avsal_jax.media.options import ReadOptions
from avsal_jax.media.pictures import IMAGE_SUFFIXES, find_pictures


@functools.lru_cache(maxsize=4)
def _grouped(
    path: Path, changed: int, key: str, columns: tuple[str, ...]
) -> dict[str, pd.DataFrame]:
    try:
        table = pd.read_csv(path, usecols=[key, "viewer", *columns], dtype={key: str})
        return {
            str(name): rows
            for name, rows in table.astype(dict.fromkeys(columns, float)).groupby(key)
        }
    except (ValueError, OSError, EOFError) as error:
        wanted = ",".join([key, "viewer", *columns])
        raise UserError(f"{path} must be a plain CSV with {wanted} ({error}).") from None


def rows_of(path: Path, key: str, name: str, *columns: str) -> pd.DataFrame:
    """From a table of many stimuli, the viewers and the numbers of the one called `name`."""
    groups = _grouped(path, path.stat().st_mtime_ns, key, columns)
    if name not in groups:
        raise UserError(f"{path} has no row for {name}. Add its fixations, or remove it.")
    return groups[name]


class Dataset(Description):
    summary = "Flat pictures or videos, with fixations from free viewing on a screen."
    layout = "pictures/NAME.jpg or videos/NAME.mp4, and fixations.csv or fixations.csv.gz."
    unused_settings = (*gaze_keys_but("partial"), "splits.fold")
    # For half a second, a video's viewers are still leaving the centre.
    defaults = Settings(
        media=ReadOptions(projection="flat", stereo="mono", audio_format="none"),
        trim=Trim(skip_seconds=0.5),
    )

    def recordings(self) -> list[Recording]:
        tables = tuple(sorted(self.folder.glob("fixations.csv*")))[:1]
        stimuli = self.by_stem(IMAGE_SUFFIXES, "pictures") | self.videos("videos")
        return [Recording(name, path, tables) for name, path in stimuli.items()]

    def read_gaze(self, recording: Recording) -> Gaze:
        table, name = recording.gaze[0], recording.name
        if recording.is_still:
            rows = rows_of(table, "picture", name, "x", "y")
            # Each viewer's first fixation is where the trial began, not where the picture drew it.
            rows = rows[rows.viewer.duplicated()]
            return Gaze.untimed(
                f"{table} ({name})", rows.viewer.to_numpy(str), rows[["x", "y"]].to_numpy()
            )
        rows = rows_of(table, "video", name, "start_ms", "duration_ms", "x", "y")
        # Some trackers ran on after the video had ended.
        assert recording.video
        rows = rows[
            rows.start_ms < 1000 * (find_pictures(recording.video, None).duration or np.inf)
        ]
        start, duration = (np.array(rows[column]) / 1000 for column in ("start_ms", "duration_ms"))
        return Gaze(
            f"{table} ({name})",
            rows.viewer.to_numpy(str),
            start,
            duration,
            rows[["x", "y"]].to_numpy(),
        )

    def splits(self, names: Sequence[str]) -> dict[str, str]:
        """One in ten is kept for validation. These sets serve to train models for headsets."""
        held_out = hashed_order(names)[: len(names) // 10]
        return dict.fromkeys(names, "train") | dict.fromkeys(held_out, "validation")
