"""What a frame's values mean, and how HDR becomes an ordinary picture."""

import contextlib
import functools
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from jaxtyping import Float

# The code points of ITU-T H.273, which FFmpeg uses too.
BT709, BT601 = 1, 6
_UNSPECIFIED, _BT2020, _PQ, _HLG = 2, 9, 16, 18
_LIMITED_RANGE = 1
TAGS = ("colorspace", "color_range", "color_primaries", "color_trc")

_WHITE = 203.0  # cd/m² at which HDR shows white paper, by ITU-R BT.2408
_KNEE = 0.6  # of that white. Brighter light is compressed, not clipped.
_LUMINANCE_2020 = np.array([0.2627, 0.6780, 0.0593])
_2020_TO_709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
_TABLE_SIZE = 65

type Colours = Float[np.ndarray, "... 3"]


def is_hdr(frame: av.VideoFrame) -> bool:
    return frame.color_trc in (_PQ, _HLG)


def assume_matrix(frame: av.VideoFrame) -> None:
    """Gives an untagged frame the matrix that players assume. FFmpeg would always take BT.601."""
    if frame.colorspace == _UNSPECIFIED and not frame.format.is_rgb:
        is_hd = frame.width >= 1280 or frame.height > 576
        frame.colorspace = _BT2020 if is_hdr(frame) else BT709 if is_hd else BT601


def tag_from_heif(frame: av.VideoFrame, path: Path) -> None:
    """Pillow drops the colour tags of AVIF and HEIC. With a gain map, it gives the SDR picture."""
    with path.open("rb") as file:
        head = file.read(1 << 14).partition(b"mdat")[0]
    if b"tmap" not in head and len(codes := head.partition(b"colrnclx")[2]) >= 4:
        primaries, transfer = struct.unpack_from(">2H", codes)
        if transfer in (_PQ, _HLG):
            frame.color_primaries, frame.color_trc = primaries, transfer


def tag_as_sdr(picture: av.VideoFrame, source: av.VideoFrame) -> None:
    """Tags a picture in BT.709's matrix and range. Unless mapped, it has its source's gamut."""
    picture.colorspace, picture.color_range = BT709, _LIMITED_RANGE
    for tag in ("color_primaries", "color_trc"):
        kept = getattr(source, tag)
        setattr(picture, tag, BT709 if is_hdr(source) or kept in (0, _UNSPECIFIED) else kept)


def _pq_light(signal: Colours) -> Colours:
    """In cd/m², by SMPTE ST 2084."""
    root = signal ** (1 / 78.84375)
    ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
    return 10_000 * ratio ** (1 / 0.1593017578125)


def _hlg_light(signal: Colours) -> Colours:
    """In cd/m², on ITU-R BT.2100's display of 1,000."""
    upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, upper)
    return 1000 * scene * (scene @ _LUMINANCE_2020)[..., None] ** 0.2


def tone_mapped(signal: Colours, transfer: int, primaries: int) -> Colours:
    """HDR RGB to BT.709 RGB, both in 0..1."""
    light = (_pq_light if transfer == _PQ else _hlg_light)(signal) / _WHITE
    if primaries != BT709:
        light = np.maximum(light @ _2020_TO_709.T, 0)
    # One factor for all three channels keeps the hue.
    peak = np.maximum(light.max(axis=-1, keepdims=True), _KNEE)
    excess = (peak - _KNEE) / (1 - _KNEE)
    compressed = _KNEE + (1 - _KNEE) * excess / (1 + excess)
    return (light * compressed / peak) ** (1 / 2.4)


@functools.cache
def _cube(transfer: int, primaries: int) -> str:
    steps = np.linspace(0, 1, _TABLE_SIZE)
    blue, green, red = np.meshgrid(steps, steps, steps, indexing="ij")
    mapped = tone_mapped(np.stack([red, green, blue], axis=-1), transfer, primaries)
    rows = ("{:.4f} {:.4f} {:.4f}".format(*row) for row in mapped.reshape(-1, 3).tolist())
    return "\n".join([f"LUT_3D_SIZE {_TABLE_SIZE}", *rows, ""])


@contextlib.contextmanager
def tone_table(frame: av.VideoFrame) -> Iterator[Path]:
    """`tone_mapped` for this frame's kind of HDR, as a file for FFmpeg's lut3d.

    FFmpeg's own scaler either clips all that is brighter than paper, or halves the brightness.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tones.cube")
        path.write_text(_cube(frame.color_trc, frame.color_primaries), encoding="ascii")
        yield path
