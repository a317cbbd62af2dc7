"""Drawing maps and marks over a video."""

import functools
import io
import math
from collections.abc import Iterable, Iterator
from fractions import Fraction

import av
import av.filter
import numpy as np
from jaxtyping import Float, UInt8
from PIL import PngImagePlugin

from avsal_jax import outputs
from avsal_jax.background import ahead
from avsal_jax.errors import UserError
from avsal_jax.media import colour, pictures, tags
from avsal_jax.media.flattening import Flattener
from avsal_jax.media.source import Source
from avsal_jax.media.writing import write_video
from avsal_jax.sphere.coverage import WHOLE, Coverage
from avsal_jax.sphere.grid import Grid
from avsal_jax.timeline import nearest_in_time

type Layer = UInt8[np.ndarray, "h w 4"]
_DEFAULT_HEIGHTS = (256, 1080)
_HEIGHTS = (16, 4096)


@functools.cache
def _palette() -> UInt8[np.ndarray, "256 4"]:
    """Clear, through violet and red, to nearly opaque yellow."""
    stops = [
        (40, 20, 140, 0),
        (130, 30, 160, 95),
        (230, 60, 70, 150),
        (255, 160, 20, 180),
        (255, 250, 150, 200),
    ]
    ramps = [
        np.interp(np.linspace(0, 4, 256), range(5), channel) for channel in zip(*stops, strict=True)
    ]
    return np.stack(ramps, axis=-1).astype(np.uint8)


def heat_layer(saliency: Float[np.ndarray, "h w"], coverage: Coverage = WHOLE) -> Layer:
    """Clear up to the attention of a viewer who looks everywhere equally, and hottest at the peak.

    Lesser peaks stay visible beside a strong one, and a nearly flat map stays faint.
    """
    if not coverage.is_whole:
        grid = Grid(*saliency.shape)
        share = grid.mean(coverage.mask(grid).astype(float))
        shape = Grid(*coverage.picture_shape(Grid(2 * grid.height, 2 * grid.width)))
        saliency = coverage.cut_out(saliency * share, shape)
    heat = (saliency - 1) / max(saliency.max() - 1, 3)
    return _palette()[(255 * heat.clip(0, 1) ** 0.6).astype(np.uint8)]


def overlay_size(source: Source, height: int | None) -> tuple[int, int]:
    """Width and height, both even. A part of a sphere keeps its source's shape."""
    columns, rows = source.geometry.eye_size(source.pictures.width, source.pictures.height)
    aspect = 2.0
    if source.geometry.coverage.projection == "flat":
        aspect = columns / rows * source.pictures.pixel_aspect
    elif not source.geometry.coverage.is_whole:
        left, right, top, bottom = source.geometry.coverage.plane_bounds
        aspect = (left - right) / (top - bottom)
    if height is None:
        height = int(np.clip(round(columns / aspect) // 2 * 2, *_DEFAULT_HEIGHTS))
    elif height % 2 or not _HEIGHTS[0] <= height <= _HEIGHTS[1]:
        raise UserError(
            f"--height is {height}, but must be even, from {_HEIGHTS[0]} to {_HEIGHTS[1]}."
        )
    return 2 * round(height * aspect / 2), height


class _Compositor:
    """Blends in FFmpeg, in the video's own YUV, so that only the layer is ever converted."""

    def __init__(self, picture: av.VideoFrame) -> None:
        self._graph = graph = av.filter.Graph()
        graph.threads = 1
        size, tick = (picture.width, picture.height), Fraction(1)
        self._under = graph.add_buffer(None, *size, "yuv420p", time_base=tick)
        self._over = graph.add_buffer(None, *size, "yuva420p", time_base=tick)
        blend, sink = graph.add("overlay"), graph.add("buffersink")
        self._under.link_to(blend, 0, 0)
        self._over.link_to(blend, 0, 1)
        blend.link_to(sink)
        graph.configure()
        self._count = 0
        self._layer: Layer | None = None

    def __call__(self, picture: av.VideoFrame, layer: Layer) -> av.VideoFrame:
        if layer is not self._layer:
            small = av.VideoFrame.from_ndarray(layer, format="rgba")
            self._layer = layer
            self._scaled = small.reformat(
                picture.width, picture.height, "yuva420p", dst_colorspace="ITU709"
            )
        for source, frame in ((self._under, picture), (self._over, self._scaled)):
            frame.pts, frame.time_base = self._count, Fraction(1)
            source.push(frame)
        self._count += 1
        blended = self._graph.vpull()
        colour.tag_as_sdr(blended, picture)
        return blended


def overlaid(
    source: Source,
    layers: Iterable[tuple[float, Layer]],
    size: tuple[int, int],
    start: float = 0.0,
    end: float = math.inf,
) -> Iterator[tuple[float, av.VideoFrame]]:
    """Each picture under the layer that is nearest to it in time."""
    flatten, compositor = Flattener(source.geometry, size[1], "yuv420p", size[0]), None
    layer_at = nearest_in_time(layers)
    for time, frame in pictures.decode(source.pictures, start, end):
        picture = flatten(frame)
        compositor = compositor or _Compositor(picture)
        yield time, compositor(picture, layer_at(time))


def write_overlay(
    destination: outputs.Destination,
    source: Source,
    layers: Iterable[tuple[float, Layer]],
    height: int | None = None,
    start: float = 0.0,
    end: float = math.inf,
) -> None:
    """Writes the video under `layers`, with its sound and 360° tags."""
    size, rate = overlay_size(source, height), source.pictures.rate or 1.0
    frames = ahead(overlaid(source, ahead(layers, 4), size, start, end), 4)
    write_video(destination, frames, size, rate, source.sound, start, source.geometry.coverage)


def write_still_overlay(
    target: outputs.Target,
    source: Source,
    layers: Iterable[tuple[float, Layer]],
    height: int | None = None,
    start: float = 0.0,
    end: float = math.inf,
) -> None:
    """Writes the first picture under its layer, as a PNG or JPEG with the tags of its place."""
    _, picture = next(overlaid(source, layers, overlay_size(source, height), start, end))
    image, profile = picture.to_image(), source.pictures.tags.get("ICC")
    xmp = tags.photo_xmp(source.geometry.coverage, *image.size)
    # Writing to a file itself, Pillow does not notice a full disk.
    encoded = io.BytesIO()
    if target.path.suffix.lower() == ".png":
        texts = PngImagePlugin.PngInfo()
        if xmp:
            texts.add_itxt("XML:com.adobe.xmp", xmp)
        image.save(encoded, "PNG", pnginfo=texts, icc_profile=profile)
    else:
        image.save(encoded, "JPEG", quality=90, xmp=xmp, icc_profile=profile)
    outputs.write_bytes(target, encoded.getvalue())
