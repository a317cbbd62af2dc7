"""Opening and decoding media files, and noticing when they are not whole."""

import collections
import contextlib
import math
import os
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import av
import av.container
import av.stream
import numpy as np

from avsal_jax.errors import UserError
from avsal_jax.media import matroska, mp4

# Playlists and scripts name other files and addresses, so only real containers are opened.
_FORMATS = "mov,matroska,avi,mpegts,mxf,ivf,ogg,wav,w64,flac,caf,aiff,mp3,aac"
_LONGEST_OGG_PAGE = 65_307
_SLACK = 0.5  # seconds that a stream may fall short of its declared length


def damaged(path: Path, cause: str) -> UserError:
    return UserError(f"{path} is truncated or damaged ({cause}). Copy or download it again.")


def _ogg_bytes(file: BinaryIO) -> int:
    """Ogg declares no size, but its last page says that it is the last, and how long it is."""
    start = file.seek(max(file.seek(0, os.SEEK_END) - _LONGEST_OGG_PAGE, 0))
    before, _, page = file.read().rpartition(b"OggS\0")
    sizes = page[22 : 22 + page[21]] if len(page) > 21 else b""
    is_last = bool(sizes) and page[0] & 4
    end = start + len(before) + 27 + len(sizes) + sum(sizes)
    return end if is_last else max(end, file.tell()) + 27


def _declared_bytes(file: BinaryIO) -> int:
    """The least size that the container's own framing promises."""
    head = file.read(28)
    if head.startswith(b"OggS"):
        return _ogg_bytes(file)
    if head[4:8] == b"ftyp":
        return mp4.declared_bytes(file)
    if head.startswith((b"RF64", b"BW64")):
        return int.from_bytes(head[20:28], "little")
    if head.startswith(b"RIFF") and (size := int.from_bytes(head[4:8], "little")) < 2**31 - 1:
        return size
    return matroska.declared_bytes(file)


def check_file(path: Path) -> None:
    if not path.is_file():
        raise UserError(f"{path}: no such file. Check the name.")
    size = path.stat().st_size
    if size == 0:
        raise UserError(f"{path} is empty. Copy or download it again.")
    with path.open("rb") as file:
        if size < (declared := _declared_bytes(file)):
            raise damaged(path, f"it has {size:,} of at least {declared:,} bytes")
        promised = mp4.promised_seconds(file)
    if promised == math.inf:
        raise UserError(
            f"{path} is a fragmented mp4 without its closing index, so it may be truncated. Copy "
            "or download it again. To use it as it is, run: ffmpeg -i IN -map 0 -c copy OUT.mp4"
        )
    if promised:
        with opened(path) as container:
            if (seconds := (container.duration or 0) / av.time_base) < promised - _SLACK:
                raise damaged(path, f"it stops at {seconds:.1f} of {promised:.1f} s")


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


def _frames(path: Path, stream: Any, after_seek: bool) -> Iterator[Any]:
    """The stream's frames from the current position. Raises rather than ending early."""
    kind = stream.container.format.name
    # AVI stores no times, only a chunk for each tick, which is empty where no frame is due.
    ticks: collections.deque[int] = collections.deque()
    reached = -math.inf
    for packet in stream.container.demux(stream):
        if after_seek and packet.size and not packet.is_keyframe:
            continue
        after_seek = False
        if packet.pts is not None:
            reached = max(reached, float((packet.pts + (packet.duration or 0)) * stream.time_base))
        if kind == "avi" and stream.type == "video" and packet.size:
            ticks.append(packet.dts)
        for frame in packet.decode():
            if frame.is_corrupt:
                raise damaged(path, f"the frame at {frame.time or 0:.1f} s does not decode")
            if ticks:
                frame.pts, frame.time_base = ticks.popleft(), stream.time_base
            yield frame
    promised = declared_end(stream)
    # Other containers either estimate their length or have been measured by `check_file`.
    exact = kind.startswith(("flac", "matroska", "avi", "caf", "aiff"))
    if exact and promised and -math.inf < reached < promised - _SLACK:
        raise damaged(path, f"it stops at {reached:.1f} of {promised:.1f} s")


def _first_lost_sync(path: Path) -> int | None:
    """Every packet of MPEG-TS starts with one byte, after a timestamp in camcorders' files."""
    data = np.memmap(path, np.uint8, "r")
    for first, size in ((0, 188), (4, 192)):
        in_sync = data[first::size] == 0x47
        if in_sync[:5].all():
            return None if in_sync.all() else first + size * int(in_sync.argmin())
    return None


# For containers in which FFmpeg skips over damage: what finds its offset.
_DAMAGE_FINDERS = {"matroska,webm": matroska.first_damage, "mpegts": _first_lost_sync}


def _without_holes(path: Path, kind: str, frames: Iterator[Any]) -> Iterator[Any]:
    """A jump in a file's times is a pause if the file is intact, and else lost frames."""
    due = math.inf
    for frame in frames:
        if frame.time is not None and frame.time > due:
            if (offset := _DAMAGE_FINDERS[kind](path)) is not None:
                raise damaged(path, f"frames are missing after {due:.1f} s, at byte {offset:,}")
            yield frame
            yield from frames
            return
        due = (frame.time or 0) + 1.5 * float((frame.duration or 0) * (frame.time_base or 0))
        yield frame


def decoded(
    path: Path, index: int, since: float = -math.inf, prepare: Callable[[Any], None] | None = None
) -> Generator[Any]:
    """The frames of stream `index`, from `since` on the container's clock or from earlier.

    `prepare` may set the stream's decoder up.
    """
    # A seek can land late: in fragments, in MPEG-TS, or where frames take a while to refresh.
    run_up = 0.0
    while True:
        with opened(path) as container:
            stream, kind = container.streams[index], container.format.name
            if prepare:
                prepare(stream)
            seeks = since - run_up > start_of(stream) and kind != "avi"
            if seeks:
                container.seek(int((since - run_up) / stream.time_base), stream=stream)
            frames = _frames(path, stream, seeks)
            if kind in _DAMAGE_FINDERS:
                frames = _without_holes(path, kind, frames)
            first = next(frames, None)
            if not seeks or (first and first.time is not None and first.time <= since):
                yield from [first] if first else []
                yield from frames
                return
        run_up = 4 * run_up + 1
