"""Averaging a large frame's rows before FFmpeg scales it.

FFmpeg's scaler filters along every source row first, which for 4K costs a third as much as
decoding. Summing whole rows vectorises far better, and leaves it few rows to filter.
"""

import itertools
import math

import av
import numpy as np

from avsal_jax.media import colour

# Each format's sample type, and the format in which the chroma has as many rows as the luma.
_FORMATS = {
    "yuv420p": (np.uint8, "yuv422p"),
    "yuvj420p": (np.uint8, "yuvj422p"),
    "yuv422p": (np.uint8, "yuv422p"),
    "yuv420p10le": (np.uint16, "yuv422p10le"),
    "yuv422p10le": (np.uint16, "yuv422p10le"),
}
_LEAST_FACTOR = 6  # Below this, FFmpeg alone is as quick.


def _samples(plane: av.video.plane.VideoPlane, dtype: type) -> np.ndarray:
    return np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width]


def _average_rows(source: np.ndarray, target: np.ndarray) -> None:
    """Each target row becomes the mean of the source rows that it covers, even in part."""
    # The pattern of shares repeats, so each step treats one row of every period.
    periods = math.gcd(len(source), len(target))
    source, target = (rows.reshape(periods, -1, rows.shape[1]) for rows in (source, target))
    count, parts = source.shape[1], target.shape[1]
    # Edges lie at whole rows plus some of `parts` parts, so integers are exact, and quickest.
    edges = [divmod(part * count, parts) for part in range(parts + 1)]
    integer = np.min_scalar_type((count + 1) * np.iinfo(source.dtype).max).type
    overhangs = [source[:, row] * integer(rest) if rest else integer(0) for row, rest in edges]
    for part, ((first, _), (last, _)) in enumerate(itertools.pairwise(edges)):
        sums = source[:, first:last].sum(axis=1, dtype=integer)
        sums *= parts
        sums += overhangs[part + 1] + integer(count // 2)
        sums -= overhangs[part]
        np.floor_divide(sums, count, out=target[:, part], casting="unsafe")


def with_fewer_rows(frame: av.VideoFrame, rows: int) -> av.VideoFrame:
    """The frame with `rows` rows and its own width, or the frame itself if that is no quicker."""
    if frame.format.name not in _FORMATS or frame.height < _LEAST_FACTOR * rows:
        return frame
    dtype, name = _FORMATS[frame.format.name]
    result = av.VideoFrame(frame.width, rows, name)
    for tag in (*colour.TAGS, "chroma_location"):
        setattr(result, tag, getattr(frame, tag))
    for source, target in zip(frame.planes, result.planes, strict=True):
        _average_rows(_samples(source, dtype), _samples(target, dtype))
    return result
