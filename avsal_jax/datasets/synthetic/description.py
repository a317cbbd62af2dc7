"""The embedded dataset: generated scenes in the layout of a user's own recordings."""

from pathlib import Path

from avsal_jax import locks, outputs
from avsal_jax.datasets.folder import description as folder
from avsal_jax.datasets.synthetic import scenes

_COUNTS = {"train": 256, "validation": 16, "test": 32}
_GENERATOR_VERSION = 1  # Raise it whenever the scenes change.


class Dataset(folder.Dataset):
    summary = "Generated scenes in which simulated viewers follow a voice, or else motion."

    @classmethod
    def embedded(cls, data_dir: Path) -> Path:
        raw = data_dir / "synthetic" / f"scenes-v{_GENERATOR_VERSION}"
        if not raw.exists():
            with locks.held(raw.parent / "scenes.lock"):
                if not raw.exists():
                    with outputs.whole(raw) as scratch:
                        scenes.write_scenes(scratch, _COUNTS)
        return raw
