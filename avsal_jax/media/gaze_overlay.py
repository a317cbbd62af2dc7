"""Gaze and sound direction as layers for the overlay, to check a recording by eye."""

import itertools

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw

from avsal_jax import outputs
from avsal_jax.inputs import Frame
from avsal_jax.media.frames import read_frames
from avsal_jax.media.overlay import Layer, write_overlay
from avsal_jax.media.source import Source
from avsal_jax.sphere.grid import Grid, points_toward
from avsal_jax.sphere.sound import energy_map, intensity

_CANVAS, _GLOW = Grid(512, 1024), Grid(64, 128)
_GAZE, _SOUND = (60, 255, 90), (40, 200, 255)


def _draw(frame: Frame, points: Float[np.ndarray, "viewers 2"]) -> Layer:
    moments = frame.moments.sum(axis=0)
    energy = energy_map(moments, _GLOW)
    layer = Image.new("RGBA", _CANVAS.shape[::-1], _SOUND)
    layer.putalpha(Image.fromarray((110 * energy**16).astype(np.uint8)).resize(layer.size))
    pen = ImageDraw.Draw(layer)

    def circle(point: np.ndarray, radius: int, **style: object) -> None:
        for turn in (-1, 0, 1):  # A mark on the seam shows on both sides.
            centre = ((point[0] + turn) * _CANVAS.width, point[1] * _CANVAS.height)
            pen.circle(centre, radius, **style)  # type: ignore[arg-type]

    if energy.max() > 0.5:
        circle(points_toward(intensity(moments)), 18, outline=_SOUND, width=4)
    for point in points[~np.isnan(points).any(axis=-1)]:
        circle(point, 5, fill=_GAZE, outline="black")
    if frame.coverage.is_whole:
        return np.asarray(layer)
    shape = Grid(*frame.coverage.picture_shape(_CANVAS))
    return np.dstack(
        [frame.coverage.cut_out(np.asarray(band), shape) for band in layer.split()]
    ).astype(np.uint8)


def write_marked(
    destination: outputs.Destination,
    source: Source,
    gaze: Float[np.ndarray, "N viewers 2"] | None,
    height: int | None,
) -> None:
    """Writes the video with a green dot for each viewer and a blue ring at the sound."""
    points = itertools.repeat(np.zeros((0, 2))) if gaze is None else gaze
    frames = zip(read_frames(source, 16, spectrogram=False), points, strict=False)
    layers = ((frame.time, _draw(frame, own)) for frame, own in frames)
    write_overlay(destination, source, layers, height)
