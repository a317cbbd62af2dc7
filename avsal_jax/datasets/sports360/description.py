"""Sports-360: the transformer paper's test set."""

import functools
import pickle
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from avsal_jax.datasets.description import Description, Recording, by_name
from avsal_jax.datasets.settings import Settings, gaze_keys_but
from avsal_jax.errors import UserError
from avsal_jax.gaze.samples import Gaze
from avsal_jax.media.options import ReadOptions
from avsal_jax.media.pictures import images_in

_ARRAY_PARTS = {
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
    ("_codecs", "encode"),
    ("collections", "OrderedDict"),
    ("collections", "defaultdict"),
    *((module, name) for module in ("builtins", "__builtin__") for name in ("dict", "list", "set")),
}


class _PlainUnpickler(pickle.Unpickler):
    """Loads containers, numbers and arrays. Any other pickle could run code."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if (module, name) not in _ARRAY_PARTS:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is no plain data")
        return super().find_class(module, name)


class Dataset(Description):
    summary = "104 silent 360° sports videos, as frames, with eye tracking."
    layout = "VIDEO/NNNN.jpg and vinfo.pkl."
    citation = "Zhang et al., Saliency Detection in 360° Videos, ECCV 2018."
    licence = "None stated; ask the authors."
    unused_settings = (*gaze_keys_but("partial"), "splits.fold")
    # The frames carry no rate. Gaze goes by frame, so this sets only the times.
    defaults = Settings(media=ReadOptions(projection="equirectangular", stereo="mono", fps=25.0))

    def recordings(self) -> list[Recording]:
        pickles = tuple(path for path in self.files((".pkl",)) if path.name == "vinfo.pkl")[:1]
        folders = {path.parent for path in self.files((".jpg",)) if path.stem.isdigit()}
        return [Recording(name, path, pickles) for name, path in by_name(sorted(folders)).items()]

    @functools.cache  # noqa: B019 (a description lives only as long as its build)
    def _load(self, path: Path) -> dict[str, dict[str, Any]]:
        try:
            with path.open("rb") as file:
                return dict(_PlainUnpickler(file, encoding="latin1").load())
        except (pickle.UnpicklingError, EOFError, ValueError, TypeError) as error:
            raise UserError(f"{path} cannot be loaded: {error}. Download it again.") from None

    def read_gaze(self, recording: Recording) -> Gaze:
        assert recording.video
        origin = f"{recording.gaze[0]} (video {recording.name})"
        entries = self._load(recording.gaze[0]).get(recording.name, {})
        points_at = {int(frame): np.reshape(points, (-1, 2)) for frame, points in entries.items()}
        # Points carry no viewer, so their place in the list stands for one.
        rows = [
            (viewer, number, *point)
            for number, image in enumerate(images_in(recording.video))
            for viewer, point in enumerate(points_at.get(int(image.stem), ()))
        ]
        table = np.array(rows, float).reshape(-1, 4)
        points = np.where(
            (np.abs(table[:, 2:] - 0.5) <= 0.5).all(axis=1)[:, None], table[:, 2:], np.nan
        )
        # Half a frame's duration keeps a point from standing in for frames without an entry.
        return Gaze(origin, table[:, 0], table[:, 1] - 0.25, np.full(len(table), 0.5), points, True)

    def splits(self, names: Sequence[str]) -> dict[str, str]:
        """The authors' draw of 80 training videos from 104."""
        training = random.Random(367643).sample(sorted(names), len(names) * 80 // 104)
        return {name: "train" if name in training else "test" for name in names}
