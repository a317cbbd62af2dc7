"""The linear read-out of the encoder's tokens, fitted to OSIE's photographs."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import scipy.io
from PIL import Image

from avsal_jax.models import dinov2
from tools.shipped import planar

# Things in a panorama are small, so the photographs are too: this many tokens high and wide.
_SIZES = ((6, 8), (9, 12), (12, 16))
_HELD_OUT = 100
_RIDGE = 1e-3


def fit(folder: Path, encoder: dinov2.Weights) -> tuple[np.ndarray, dict[str, float]]:
    """The weights, and the bits a fixation that they reach on photographs left out."""
    entries = scipy.io.loadmat(folder / "eye" / "fixations.mat", simplify_cells=True)["fixations"]
    images, fixations = [], []
    for entry in entries:
        with Image.open(folder / "stimuli" / entry["img"]) as image:
            # Each viewer's first fixation is where the trial began, not where the picture drew it.
            pixels = [
                np.column_stack([one["fix_x"], one["fix_y"]])[1:] for one in entry["subjects"]
            ]
            fixations.append((np.concatenate(pixels) - 0.5) / image.size)
            images.append(image.convert("RGB").reduce(2))
    data = [
        (
            planar.tokens_of(encoder, images, *size),
            np.stack([planar.histogram(f, *size) for f in fixations]),
        )
        for size in _SIZES
    ]

    def gain(params: dict[str, Any], data: list[tuple[jax.Array, jax.Array]]) -> jax.Array:
        logits = [
            x @ params["weights"] + planar.centre_bias(params["centre"], *x.shape[1:3])
            for x, _ in data
        ]
        return sum(
            planar.bits_gained(one, gaze).mean()
            for one, (_, gaze) in zip(logits, data, strict=True)
        ) / len(data)

    training, held_out = (
        jax.tree.map(lambda x, part=part: x[part], data)
        for part in (np.s_[:-_HELD_OUT], np.s_[-_HELD_OUT:])
    )
    start = {
        "weights": np.zeros(data[0][0].shape[-1], np.float32),
        "centre": np.zeros(2, np.float32),
    }
    fitted = planar.minimise(
        lambda p, data: _RIDGE * (p["weights"] ** 2).sum() - gain(p, data), start, training
    )
    centre_only = planar.minimise(
        lambda centre, data: -gain(start | {"centre": centre}, data), start["centre"], training
    )
    scores = {
        "bits": gain(fitted, held_out),
        "bits_of_centre_bias": gain(start | {"centre": centre_only}, held_out),
    }
    return fitted["weights"], {name: round(float(value), 3) for name, value in scores.items()}
