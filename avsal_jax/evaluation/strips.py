"""A few frames of a video with their sound, truth and prediction, as one picture."""

import base64
import io

import numpy as np
from jaxtyping import Float, UInt8
from PIL import Image

from avsal_jax import sphere
from avsal_jax.gaze.truth import GRID
from avsal_jax.inputs import Frame

_FRAMES = 4

type Column = UInt8[np.ndarray, "H W 3"]


def shown_frames(count: int) -> set[int]:
    """The middles of equal parts of the video."""
    return set(np.linspace(0, count, 2 * _FRAMES + 1)[1::2].astype(int).tolist())


def column(frame: Frame, *maps: Float[np.ndarray, " pixels"]) -> Column:
    """The frame, its AEM and maps with peak 1, one above the other."""
    picture = sphere.resize(frame.picture.astype(np.float32), GRID)
    energy = sphere.energy_map(frame.moments.sum(axis=0), GRID)
    greys = (255 * np.dstack([one.reshape(GRID.shape)] * 3) for one in (energy, *maps))
    border = [(1, 1), (1, 1), (0, 0)]
    tiles = [np.pad(tile, border, constant_values=255) for tile in (picture, *greys)]
    return np.vstack(tiles).clip(0, 255).astype(np.uint8)


def as_jpeg(columns: list[Column]) -> str:
    """Side by side, in base64."""
    file = io.BytesIO()
    Image.fromarray(np.hstack(columns)).save(file, "JPEG", quality=80)
    return base64.b64encode(file.getvalue()).decode()
