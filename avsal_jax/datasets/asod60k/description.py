"""ASOD60K, also called PAVS10K: the thesis' dataset."""

import itertools
import re
from collections.abc import Sequence

from avsal_jax.datasets.description import SOUND_SUFFIXES, Description, Recording
from avsal_jax.datasets.settings import Settings, Trim
from avsal_jax.errors import UserError
from avsal_jax.gaze.formats import GazeFormat
from avsal_jax.gaze.reading import read_gaze
from avsal_jax.gaze.samples import Gaze
from avsal_jax.media.options import ReadOptions
from avsal_jax.tables.reading import read_text

# The authors' 27 test clips. The other 40 are for training.
_HELD_OUT = [
    "_-1An41lDIJ6Q",
    "_-5h95uTtPeck",
    "_-6QUCaLvQ_3I",
    "_-72f3ayGhMEA_4",
    "_-72f3ayGhMEA_6",
    "_-Bvu9m__ZX60",
    "_-ByBF08H-wDA",
    "_-HNQMF7e6IL0",
    "_-I-43DzvhxX8_1",
    "_-J0Q4L68o3xE_1",
    "_-J0Q4L68o3xE_2",
    "_-JBrp8aG4lro_1",
    "_-MYmMZxmSc1U",
    "_-Ngj6C_RMK1g_1",
    "_-Oak26yVbibQ",
    "_-RbgxpagCY_c",
    "_-RrGhiInqXhc",
    "_-SdGCX2H-_Uk",
    "_-Uy5LTocHmoA",
    "_-V3zp7XOGBhs",
    "_-ey9J7w98wlI_2",
    "_-g4fQ5iOVzsI",
    "_-kZB3KMhqqyI",
    "_-o7JEBWV4CmY",
    "_Ellen2",
    "_conversation",
    "_conversation2",
]
# Sources that have clips among the 40 as well.
_ALSO_IN_TRAINING = ("_-72f3ayGhMEA", "_-Ngj6C_RMK1g", "_-ey9J7w98wlI", "_Ellen")
_VALIDATION_CLIPS = 13
_UNKNOWN = """Its authors do not document these tables, so say how to read them in {toml}:
  [gaze]
  time = "COLUMN"  # and time_unit = "s" or "ms"; or frame = "COLUMN" and first_frame = 0 or 1
  time_unit = "s"
  origin = "top-left"  # or "bottom-left", if latitude grows upward
  lost = "nan"  # the value that marks a lost sample
Then check one video by eye with: avsal inspect VIDEO --dataset asod60k --gaze RAW -o check.mp4"""


def source_of(clip: str) -> str:
    """The video that a clip was cut from. YouTube's ids have 11 characters."""
    return clip[:13] if clip.startswith("_-") else re.sub(r"\d+$", "", clip)


def thesis_split() -> dict[str, str]:
    """13 validation and 14 test clips, with each source's clips on one side.

    Validation takes first the sources that training has seen, then others in the order of their
    names while they fit. So no test clip shares a source with a training clip.
    """
    ordered = sorted(_HELD_OUT, key=lambda clip: (source_of(clip) not in _ALSO_IN_TRAINING, clip))
    validation: list[str] = []
    for _, group in itertools.groupby(ordered, source_of):
        clips = list(group)
        if len(validation) + len(clips) <= _VALIDATION_CLIPS:
            validation += clips
    return {clip: "validation" if clip in validation else "test" for clip in _HELD_OUT}


class Dataset(Description):
    summary = "67 panoramic videos with ambisonic sound and eye tracking."
    layout = "Videos/SEQUENCE.mp4, SEQUENCE.wav and with_sound_csv/SEQUENCE/VIEWER.csv."
    citation = "Zhang et al., ASOD60K. https://github.com/PanoAsh/ASOD60K"
    licence = "Non-commercial use only; see the authors' terms."
    unused_settings = ("gaze.viewer", "splits.fold")
    defaults = Settings(
        GazeFormat(x="EF_longitude_w", y="EF_latitude_h"),
        ReadOptions(projection="equirectangular", stereo="mono", audio_format="ambix"),
        Trim(skip_seconds=2, max_frames=600),
    )

    def recordings(self) -> list[Recording]:
        tables = self.files((".csv",), self.condition("with_sound", "without_sound") + "_csv")
        sounds = self.by_stem(SOUND_SUFFIXES)
        return [
            Recording(
                name, path, tuple(t for t in tables if t.parent.name == name), sounds.get(name)
            )
            for name, path in self.videos().items()
        ]

    def read_gaze(self, recording: Recording) -> Gaze:
        spec = self.settings.gaze
        if not ((spec.frame or (spec.time and spec.time_unit)) and spec.origin):
            header = read_text(recording.gaze[0]).strip().partition("\n")[0].strip()
            remedy = _UNKNOWN.format(toml=self.folder / "dataset.toml")
            raise UserError(f"ASOD60K's gaze has the header {header[:300]!r}. {remedy}")
        parts = [read_gaze(path, spec, viewer=path.stem) for path in recording.gaze]
        return Gaze.joined(str(recording.gaze[0].parent), parts)

    def splits(self, names: Sequence[str]) -> dict[str, str]:
        held_out = thesis_split()
        return {name: held_out.get(name, "train") for name in names}
