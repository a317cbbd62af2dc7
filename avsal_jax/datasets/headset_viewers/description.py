"""The panoramas with real viewers on which the shipped model is validated."""

from collections.abc import Sequence

from avsal_jax.datasets.description import Description, Recording
from avsal_jax.datasets.free_viewing.description import rows_of
from avsal_jax.datasets.settings import Settings, gaze_keys_but
from avsal_jax.gaze.reading import read_gaze
from avsal_jax.gaze.samples import Gaze
from avsal_jax.media.options import ReadOptions


class Dataset(Description):
    summary = "Panoramas and one 360° video from five studies in headsets, all for testing."
    layout = "vr-maps/, vr-stills/ and rhino/, as docs/model_card.md describes them."
    licence = "See the model card; one part is for non-commercial use only."
    unused_settings = (*gaze_keys_but(), "splits.fold")
    defaults = Settings(media=ReadOptions(projection="equirectangular", stereo="mono"))

    def recordings(self) -> list[Recording]:
        folder = self.folder
        with_maps = [
            Recording(path.stem, path, (), maps=path.with_suffix(".png"))
            for path in folder.glob("vr-maps/*.jpg")
        ]
        with_fixations = [
            Recording(path.stem, path, (path.with_name("fixations.csv"),))
            for path in folder.glob("vr-stills/*.jpg")
        ]
        videos = [
            Recording(path.stem, path, (folder / f"rhino/gaze/{path.stem}.csv",))
            for path in folder.glob("rhino/videos/*.mp4")
        ]
        return with_maps + with_fixations + videos

    def read_gaze(self, recording: Recording) -> Gaze:
        if not recording.is_still:
            return read_gaze(recording.gaze[0])
        rows = rows_of(recording.gaze[0], "picture", recording.name, "u", "v")
        return Gaze.untimed(
            str(recording.gaze[0]), rows.viewer.to_numpy(str), rows[["u", "v"]].to_numpy()
        )

    def splits(self, names: Sequence[str]) -> dict[str, str]:
        return dict.fromkeys(names, "test")
