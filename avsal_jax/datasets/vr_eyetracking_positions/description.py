"""Where VR-EyeTracking's viewers looked, without the videos: data for a position prior."""

from pathlib import Path

import numpy as np
import pandas as pd

from avsal_jax.datasets.description import Description, Recording
from avsal_jax.datasets.settings import Settings, gaze_keys_but
from avsal_jax.datasets.vr_eyetracking import description as vr_eyetracking
from avsal_jax.gaze.samples import Gaze
from avsal_jax.media.options import ReadOptions

_POLAR_CAP = 20  # degrees


class Dataset(Description):
    summary = "One blank panorama, with the gaze of all of VR-EyeTracking's training videos."
    layout = "every-30th-frame.csv.gz, with video,viewer,u,v."
    citation, licence = vr_eyetracking.Dataset.citation, vr_eyetracking.Dataset.licence
    unused_settings = (*gaze_keys_but(), "splits.fold")
    defaults = Settings(media=ReadOptions(projection="equirectangular", stereo="mono"))

    def recordings(self) -> list[Recording]:
        tables = tuple(self.folder.glob("every-30th-frame.csv.gz"))
        return (
            [Recording("positions", Path(__file__).with_name("blank.png"), tables)]
            if tables
            else []
        )

    def read_gaze(self, recording: Recording) -> Gaze:
        rows = pd.read_csv(recording.gaze[0])
        # On the very edge lie the tracker's lost samples.
        inside = (rows[["u", "v"]] - 0.5).abs().max(axis=1) < 0.5
        # Towards a pole, the logs thin out more slowly than the rows shrink. A prior would learn
        # a hot spot there, so samples are kept in proportion to their distance from it.
        from_pole = 180 * np.minimum(rows.v, 1 - rows.v)
        kept = np.random.default_rng(0).uniform(0, _POLAR_CAP, len(rows)) < from_pole
        rows = rows[inside & kept & ~rows.video.isin(vr_eyetracking.TEST_IDS)]
        return Gaze.untimed(
            str(recording.gaze[0]), rows.viewer.to_numpy(str), rows[["u", "v"]].to_numpy()
        )
