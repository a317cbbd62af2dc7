"""Timed pictures from a video, a folder of frames or a still."""

import dataclasses
import itertools
import math
import os
import re
import struct
import warnings
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path

import av
import av.container
import av.stream
import numpy as np
from PIL import Image, ImageOps

from avsal_jax.errors import UserError
from avsal_jax.media import colour, containers

_HEIF_SUFFIXES = (".heic", ".heif")
_LINEAR_SUFFIXES = (".exr", ".hdr")
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp", ".avif"),
    *_HEIF_SUFFIXES,
    *_LINEAR_SUFFIXES,
)
VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv", ".webm", ".m4v", ".avi", ".ts", ".mts", ".mxf")
# Two 8K eyes side by side are 16,384 wide. Pillow refuses more pixels than 179 million.
MOST_PIXELS = 170_000_000
LONGEST_SIDE = 18_432
TOLERANCE = 1e-4  # seconds
_MOST_STUMBLES = 3  # frames in a row whose timestamps fail to rise
# More than FFmpeg would choose, so that frames are still being decoded while one is shrunk.
_DECODER_THREADS = min(2 * (os.cpu_count() or 1) + 2, 16)

type TimedPicture = tuple[float, av.VideoFrame]


@dataclasses.dataclass(frozen=True)
class Pictures:
    """Where pictures come from.

    Attributes:
        kind: "video", "frames" or "still".
        width: As stored, before any rotation or choice of an eye.
        rate: The mean number of frames a second. 0 for a still.
        duration: As declared, in seconds, if the file declares one.
        origin: The first frame's time on the container's clock.
        files: The images of a folder or a still.
        rotation: Degrees anticlockwise by which a video asks to be turned.
        mirrored: Whether it asks for left and right to be swapped before that.
        pixel_aspect: How much wider than high a pixel is shown, after that turn.
        tags: What FFmpeg read about a video, as raw structs by name; or an image's "XMP" and "ICC".
    """

    path: Path
    kind: str
    width: int
    height: int
    codec: str
    rate: float = 0.0
    duration: float | None = None
    origin: float = 0.0
    stream: int = 0
    files: tuple[Path, ...] = ()
    rotation: int = 0
    mirrored: bool = False
    pixel_aspect: float = 1.0
    tags: dict[str, bytes] = dataclasses.field(default_factory=dict, repr=False)


def images_in(folder: Path) -> list[Path]:
    """A folder's images in the order of the numbers in their names."""
    images = [
        path
        for path in folder.iterdir()
        if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")
    ]
    return sorted(images, key=lambda path: (_numbers_in(path), path.name))


def _numbers_in(path: Path) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", path.stem)]


def check_numbering(folder: Path, files: list[Path]) -> None:
    """A stray or missing image would shift every later one in time."""
    numbers = [_numbers_in(path) for path in files]
    for (first, second), (before, after) in zip(
        itertools.pairwise(files), itertools.pairwise(numbers), strict=True
    ):
        if after and (before == after or not before):
            raise UserError(
                f"{folder}: {first.name} does not belong in one numbered sequence with "
                f"{second.name}. Move it elsewhere."
            )
    steps = np.diff([own[-1] for own in numbers if own])
    if len(steps) and steps.min() > 0 and steps.max() >= 2 * steps.min():
        gap = int(np.argmax(steps >= 2 * steps.min()))
        raise UserError(
            f"{folder}: frames are missing between {files[gap].name} and {files[gap + 1].name}. "
            "Restore them, or number the frames without gaps."
        )


def _check_size(path: Path, width: int, height: int) -> None:
    if width * height > MOST_PIXELS or max(width, height) > LONGEST_SIDE:
        raise UserError(
            f"{path} is {width}×{height}, beyond the limit of {LONGEST_SIDE:,} pixels a side and "
            f"{MOST_PIXELS:,} in all. Scale it down."
        )


def _linear_light(path: Path) -> UserError:
    return UserError(
        f"{path} holds linear light as floats or 32-bit integers, which has no set brightness. "
        "Tone-map it as viewers will see it, and save it as JPEG or PNG."
    )


def open_image(path: Path, least_width: int | None = None) -> Image.Image:
    """The upright image. A JPEG may come smaller than stored, but not below `least_width`."""
    containers.check_file(path)
    if path.suffix.lower() in _LINEAR_SUFFIXES:
        raise _linear_light(path)
    if path.suffix.lower() in _HEIF_SUFFIXES:
        import pi_heif

        pi_heif.register_heif_opener()
    # Pillow warns from half of our own limit on.
    quiet = warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)
    try:
        with quiet, Image.open(path) as image:
            _check_size(path, *image.size)
            if least_width:
                image.draft(None, (least_width, least_width))
            return ImageOps.exif_transpose(image)
    except UserError:
        raise
    except (OSError, ValueError, EOFError, Image.DecompressionBombError) as error:
        is_tiff = path.suffix.lower() in (".tif", ".tiff")
        floats = " A TIFF of floats must be tone-mapped first." if is_tiff else ""
        raise UserError(
            f"{path} cannot be read as an image ({error}).{floats} Save it again as JPEG or PNG, "
            f"with at most {MOST_PIXELS:,} pixels."
        ) from None


def _rgb(path: Path, image: Image.Image) -> np.ndarray:
    if image.mode in ("F", "I"):
        raise _linear_light(path)
    if image.mode.startswith("I;16"):  # Pillow would clip 16-bit grey, not scale it.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image.convert("RGB"))


def _video_stream(path: Path, container: av.container.InputContainer) -> av.VideoStream:
    cover = av.stream.Disposition.attached_pic
    streams = [s for s in container.streams.video if s.cctx and not s.disposition & cover]
    if not streams:
        raise UserError(f"{path} has no picture. Give a video, and this file as its --audio.")
    largest = max(streams, key=lambda stream: stream.cctx.width * stream.cctx.height)
    if sum(s.cctx.width == largest.cctx.width for s in streams) > 1:
        raise UserError(
            f"{path} holds several video tracks of one size, as raw 360° camera files do. "
            "Export one equirectangular video with the camera's own software."
        )
    return largest


def _of_images(path: Path, kind: str, files: list[Path]) -> Pictures:
    first, codec = open_image(files[0]), files[0].suffix[1:].lower()
    profile = first.info.get("icc_profile") if first.mode.startswith("RGB") else None
    tags = {"XMP": first.info.get("xmp") or b"", "ICC": profile or b""}
    return Pictures(path, kind, *first.size, codec, files=tuple(files), tags=tags)


def find_pictures(path: Path, fps: float | None) -> Pictures:
    if path.is_dir():
        files = images_in(path)
        if not files:
            raise UserError(f"{path} holds no images. Name a video, or a folder of its frames.")
        if fps is None:
            raise UserError(f"{path} is a folder of frames, which has no frame rate. Give --fps.")
        check_numbering(path, files)
        found = _of_images(path, "frames", files)
        return dataclasses.replace(found, rate=fps, duration=len(files) / fps)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return _of_images(path, "still", [path])
    return _of_video(path)


def _orientation(matrix: bytes | None) -> tuple[int, bool]:
    """A display matrix as degrees anticlockwise, and whether a mirroring comes before them."""
    a, b, _, c, d = struct.unpack_from("5i", matrix) if matrix else (1, 0, 0, 0, 1)
    # A mirroring changes only the first row, so the second tells the turn.
    return round(math.degrees(math.atan2(c, d))) % 360, a * d < b * c


def _of_video(path: Path) -> Pictures:
    containers.check_file(path)
    with containers.opened(path) as container:
        stream = _video_stream(path, container)
        _check_size(path, stream.cctx.width, stream.cctx.height)
        pixel_aspect = float(stream.sample_aspect_ratio or 1)
        index, codec = stream.index, stream.cctx.name
        end = containers.declared_end(stream) or (container.duration or 0) / av.time_base
        rates = [stream.average_rate, stream.guessed_rate]
        if container.format.name == "avi":  # Its average counts the empty chunks too.
            rates.reverse()
        rate = float(rates[0] or rates[1] or 0)
    first = next(containers.decoded(path, index), None)
    if first is None:
        raise containers.damaged(path, "no frame decodes")
    origin = first.time or 0.0
    tags = {kind.name: bytes(data) for kind, data in first.side_data.items()}
    rotation, mirrored = _orientation(tags.get("DISPLAYMATRIX"))
    return Pictures(
        path,
        "video",
        first.width,
        first.height,
        codec,
        rate=rate,
        duration=end - origin if end > origin else None,
        origin=origin,
        stream=index,
        rotation=rotation,
        mirrored=mirrored,
        pixel_aspect=1 / pixel_aspect if rotation % 180 else pixel_aspect,
        tags=tags,
    )


def _from_images(
    pictures: Pictures, start: float, least_width: int | None
) -> Generator[TimedPicture]:
    """Each frame's `opaque` is its image's XMP."""
    first = math.ceil((start - TOLERANCE) * pictures.rate)
    for number, path in itertools.islice(enumerate(pictures.files), max(first, 0), None):
        image = open_image(path, least_width)
        frame = av.VideoFrame.from_ndarray(_rgb(path, image), format="rgb24")
        frame.opaque = image.info.get("xmp")
        if path.suffix.lower() in (".avif", *_HEIF_SUFFIXES):
            colour.tag_from_heif(frame, path)
        yield number / (pictures.rate or 1), frame


def _from_video(
    pictures: Pictures, start: float, least_width: int | None
) -> Generator[TimedPicture]:
    def prepare(stream: av.VideoStream) -> None:
        stream.cctx.thread_type, stream.cctx.thread_count = "AUTO", _DECODER_THREADS
        if least_width and pictures.width >= 3 * least_width:
            # Shrinking hides block edges, and no other frame inherits them from these frames.
            stream.cctx.options = {"skip_loop_filter": "noref"}

    since = pictures.origin + start + TOLERANCE if start > 0 else -math.inf
    previous, stumbles = -math.inf, 0
    for frame in containers.decoded(pictures.path, pictures.stream, since, prepare):
        time = -math.inf if frame.time is None else frame.time - pictures.origin
        stumbles = stumbles + 1 if time <= previous else 0
        if stumbles > _MOST_STUMBLES or time == -math.inf:
            raise UserError(
                f"{pictures.path}: timestamps are missing or run backwards after "
                f"{max(previous, 0):.2f} s. Encode it again: ffmpeg -i IN -c:a copy OUT.mp4"
            )
        # Editors leave a doubled timestamp where they join clips. The frame still counts.
        previous = previous + TOLERANCE if stumbles else time
        yield previous, frame


def decode(
    pictures: Pictures, start: float = 0.0, end: float = math.inf, least_width: int | None = None
) -> Generator[TimedPicture]:
    """The pictures from `start` to before `end`, in seconds from the first.

    With `least_width`, detail that a picture of that width cannot show may be left out.
    """
    read = _from_video if pictures.kind == "video" else _from_images
    for time, frame in read(pictures, start, least_width):
        if time >= end - TOLERANCE:
            return
        if time >= start - TOLERANCE:
            yield time, frame


def glimpses(pictures: Pictures, times: Iterable[float]) -> Iterator[av.VideoFrame]:
    """The pictures that are quickest to reach near some times: a video's keyframes, each once."""
    if pictures.kind != "video":
        for time in times:
            yield next(_from_images(pictures, max(time - 1 / (pictures.rate or 1), 0), 512))[1]
        return
    with containers.opened(pictures.path) as container:
        stream, seen = container.streams[pictures.stream], set()
        assert isinstance(stream, av.VideoStream)
        for time in times:
            container.seek(int((pictures.origin + time) / stream.time_base), stream=stream)
            packet = next((p for p in container.demux(stream) if p.is_keyframe), None)
            if packet is not None and packet.pts not in seen:
                seen.add(packet.pts)
                yield from stream.decode(packet) or stream.decode(None)
