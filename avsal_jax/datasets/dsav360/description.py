"""D-SAV360: eye tracking on videos with ambisonic sound."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from avsal_jax.datasets.description import SOUND_SUFFIXES, Description, Recording
from avsal_jax.datasets.settings import Settings
from avsal_jax.errors import UserError
from avsal_jax.gaze.formats import GazeFormat
from avsal_jax.gaze.reading import find_table, gaze_of
from avsal_jax.gaze.samples import Gaze
from avsal_jax.media.options import ReadOptions
from avsal_jax.tables.reading import Table

# The test videos of the authors' five folds.
_FOLDS = (
    "0008 0011 0012 0018 0019 0025 1004 1009 1018 1022 5001 5007 5016 5018 5021 5035 5039",
    "0001 0007 0010 0014 0017 0021 0027 0030 1002 1007 2006 2007 4002 5004 5010 5019 5029",
    "0003 0004 0006 0016 0022 0029 1005 1006 1010 1012 1016 2017 5009 5025 5026 5031 5033",
    "0005 0020 1003 1013 2008 2018 4003 4008 5002 5006 5013 5015 5017 5020 5022 5024 5036",
    "0002 0009 0013 0028 1001 1008 1011 1014 2001 2013 4001 5003 5012 5014 5030 5034 5037",
)
_TRUE = ("1", "1.0", "true")


class Dataset(Description):
    summary = "85 360° videos with ambisonic sound and eye tracking."
    layout = "videos/NNNN/NNNN.mp4, NNNN.wav and gaze_data/*.csv."
    citation = "Bernal-Berdun et al., D-SAV360, IEEE TVCG 2023."
    licence = "See the authors' terms."
    unused_settings = ()
    defaults = Settings(
        GazeFormat(viewer="id", frame="frame", frame_rate=60, x="u", y="v"),
        ReadOptions(projection="equirectangular", stereo="detect", audio_format="ambix"),
    )

    def recordings(self) -> list[Recording]:
        tables, sounds = self.files((".csv",), "gaze_data"), self.by_stem(SOUND_SUFFIXES)
        return [
            # A table may be named for its video, or hold several.
            Recording(
                name, path, tuple([t for t in tables if name in t.stem] or tables), sounds.get(name)
            )
            for name, path in self.videos().items()
            if name.isdigit()
        ]

    @functools.lru_cache(maxsize=4)  # noqa: B019 (a description lives only as long as its build)
    def _table(self, path: Path) -> Table:
        table = find_table(path, self.settings.gaze)
        only_fixations = self.condition("fixations", "all") == "fixations"
        wanted = {"video"} | ({"fixation", "valid_fix_classification"} if only_fixations else set())
        if missing := wanted - set(table.cells.columns):
            raise UserError(f"{path} has the header {table.header!r}, without {sorted(missing)}.")
        # The tracker logs the picture's centre until the video starts.
        idle = (
            (table.numbers("frame") == 0)
            & (table.numbers("u") == 0.5)
            & (table.numbers("v") == 0.5)
        )
        valid = np.full(len(idle), True)
        for column in wanted - {"video"}:
            valid &= table.cells[column].str.lower().isin(_TRUE).to_numpy()
        return dataclasses.replace(table, cells=table.cells[valid & ~idle])

    def read_gaze(self, recording: Recording) -> Gaze:
        parts = []
        for table in map(self._table, recording.gaze):
            own = table.cells["video"].str.extract(r"(\d+)")[0].astype(float) == int(recording.name)
            parts.append(
                gaze_of(dataclasses.replace(table, cells=table.cells[own]), self.settings.gaze)
            )
        return Gaze.joined(f"{recording.gaze[0].parent} (video {recording.name})", parts)

    def splits(self, names: Sequence[str]) -> dict[str, str]:
        fold = self.settings.splits.fold
        if not 0 <= fold < len(_FOLDS):
            raise UserError(f"{self.folder / 'dataset.toml'}: fold is {fold}. Choose from 0 to 4.")
        return {name: "test" if name in _FOLDS[fold].split() else "train" for name in names}
