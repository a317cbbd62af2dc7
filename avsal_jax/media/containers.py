"""Opening media files, and noticing when they are not whole."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import av
import av.container
import av.stream

from avsal_jax.errors import UserError
from avsal_jax.media import mp4

# Playlists and scripts name other files and addresses, so only real containers are opened.
_FORMATS = "mov,matroska,avi,mpegts,mxf,ivf,ogg,wav,w64,flac,caf,aiff,mp3,aac"
_MATROSKA, _SEGMENT, _CLUSTER = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
_LONGEST_OGG_PAGE = 65_307
_SLACK = 0.5  # seconds that a stream may fall short of its declared length


def damaged(path: Path, cause: str) -> UserError:
    return UserError(f"{path} is truncated or damaged ({cause}). Copy or download it again.")


def matroska_header(path: Path) -> bytes:
    """What precedes the first frames of an mkv or webm file. Empty for other files."""
    with path.open("rb") as file:
        head = file.read(1 << 16)
    return head.partition(_CLUSTER)[0] if head.startswith(_MATROSKA) else b""


def _ogg_bytes(file: BinaryIO) -> int:
    """Ogg declares no size, but its last page says that it is the last, and how long it is."""
    start = file.seek(max(file.seek(0, os.SEEK_END) - _LONGEST_OGG_PAGE, 0))
    before, _, page = file.read().rpartition(b"OggS\0")
    sizes = page[22 : 22 + page[21]] if len(page) > 21 else b""
    is_last = bool(sizes) and page[0] & 4
    end = start + len(before) + 27 + len(sizes) + sum(sizes)
    return end if is_last else max(end, file.tell()) + 27


def _declared_bytes(path: Path) -> int:
    """The least size that the container's own framing promises."""
    with path.open("rb") as file:
        head = file.read(28)
        if head.startswith(b"OggS"):
            return _ogg_bytes(file)
        if head[4:8] == b"ftyp":
            return max(
                (box.end for box in mp4.file_boxes(file) if box.kind in mp4.VITAL), default=0
            )
    if head.startswith((b"RF64", b"BW64")):
        return int.from_bytes(head[20:28], "little")
    if head.startswith(b"RIFF") and (size := int.from_bytes(head[4:8], "little")) < 2**31 - 1:
        return size
    before, found, after = matroska_header(path).partition(_SEGMENT)
    if found and after:
        length = 9 - after[0].bit_length()
        unknown_size = (1 << 7 * length) - 1
        size = int.from_bytes(after[:length]) & unknown_size
        return 0 if size == unknown_size else len(before) + len(found) + length + size
    return 0


def check_file(path: Path) -> None:
    if not path.is_file():
        raise UserError(f"{path}: no such file. Check the name.")
    size = path.stat().st_size
    if size == 0:
        raise UserError(f"{path} is empty. Copy or download it again.")
    if size < (declared := _declared_bytes(path)):
        raise damaged(path, f"it has {size:,} of at least {declared:,} bytes")


@contextlib.contextmanager
def opened(path: Path) -> Iterator[av.container.InputContainer]:
    """The open file. FFmpeg's errors inside the block become one that names it."""
    try:
        container = av.open(
            f"file:{os.fspath(path)}",
            container_options={"format_whitelist": _FORMATS},
            options={"skip_frame": "all"},  # Opening would decode a frame and throw it away.
        )
    except av.FFmpegError as error:
        raise UserError(
            f"{path} is not a video, picture or sound file that can be read ({error.strerror}). "
            "Check that it plays; if it does, convert it to mp4."
        ) from None
    with container:
        try:
            yield container
        except av.FFmpegError as error:
            raise damaged(path, str(error.strerror)) from None


def start_of(stream: av.stream.Stream) -> float:
    return float((stream.start_time or 0) * stream.time_base)


def declared_end(stream: av.stream.Stream) -> float | None:
    """When this stream ends on the container's clock, if the file says so."""
    if tag := stream.metadata.get("DURATION"):  # Matroska's spelling: 00:00:10.010000000
        with contextlib.suppress(ValueError):
            hours, minutes, seconds = map(float, tag.split(":"))
            return 3600 * hours + 60 * minutes + seconds
    if stream.duration:
        return start_of(stream) + float(stream.duration * stream.time_base)
    return None


def decoded(
    path: Path, container: av.container.InputContainer, stream: av.stream.Stream
) -> Iterator:
    """The stream's frames from the current position. Raises rather than ending early."""
    reached = None
    for packet in container.demux(stream):
        if packet.pts is not None:
            end = float((packet.pts + (packet.duration or 0)) * stream.time_base)
            reached = max(end, reached or end)
        frames: list[Any] = packet.decode()
        for frame in frames:
            if frame.is_corrupt:
                raise damaged(path, f"the frame at {frame.time or 0:.1f} s does not decode")
            yield frame
    promised = declared_end(stream)
    # Other containers either estimate their length or have been measured by `check_file`.
    exact = container.format.name.startswith(("flac", "matroska", "avi", "caf", "aiff"))
    if exact and promised and reached is not None and reached < promised - _SLACK:
        raise damaged(path, f"it stops at {reached:.1f} of {promised:.1f} s")
