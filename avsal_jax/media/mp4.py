"""The mp4 boxes for 360° media that FFmpeg does not read or write."""

import io
import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from avsal_jax.sphere.coverage import Coverage

_VITAL = (b"moov", b"mdat", b"moof")
_TO_SAMPLE_ENTRY = (b"mdia", b"minf", b"stbl", b"stsd")
_SPHERICAL_V1 = bytes.fromhex("ffcc8263f8554a938814587a02521fdd")
_SPHERICAL_XML = (
    b'<?xml version="1.0"?><rdf:SphericalVideo'
    b' xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"'
    b' xmlns:GSpherical="http://ns.google.com/videos/1.0/spherical/">'
    b"<GSpherical:Spherical>true</GSpherical:Spherical>"
    b"<GSpherical:Stitched>true</GSpherical:Stitched>"
    b"<GSpherical:StitchingSoftware>avsal_jax</GSpherical:StitchingSoftware>"
    b"<GSpherical:ProjectionType>equirectangular</GSpherical:ProjectionType>"
    b"</rdf:SphericalVideo>"
)
# FFmpeg writes this comment into moov, and the 360° tags then take its place.
ROOM_FOR_TAGS = " " * 2048
_SA3D = struct.Struct(">BBIBBI")


class Box(NamedTuple):
    kind: bytes
    start: int
    body: int
    end: int


class SpatialAudio(NamedTuple):
    """An SA3D box."""

    channels: tuple[int, ...] = (0, 1, 2, 3)
    order: int = 1
    head_locked: bool = False
    ordering: int = 0
    normalisation: int = 0

    @property
    def picks(self) -> tuple[int, ...]:
        """The track's channels that hold W, Y, Z and X.

        The specification's examples disagree. Without head-locked stereo, the map says where each
        ambisonic channel lies. With it, the map says what each channel holds, as FFmpeg reads it.
        """
        if self.head_locked:
            return tuple(self.channels.index(held) for held in range(4) if held in self.channels)
        return self.channels[:4]

    def to_box(self) -> bytes:
        fields = self.head_locked << 7, self.order, self.ordering, self.normalisation
        count = len(self.channels)
        return _box(
            b"SA3D", _SA3D.pack(0, *fields, count), struct.pack(f">{count}I", *self.channels)
        )


def file_boxes(file: BinaryIO, start: int = 0, end: int | None = None) -> Iterator[Box]:
    end = file.seek(0, io.SEEK_END) if end is None else end
    while start + 8 <= end:
        file.seek(start)
        header = file.read(16)
        size, body = int.from_bytes(header[:4]), start + 8
        if size == 1:
            size, body = int.from_bytes(header[8:]), start + 16
        if size < 8:  # It runs to the end.
            size = end - start
        yield Box(header[4:8], start, body, start + size)
        start += size


def _children(file: BinaryIO, parent: Box, kind: bytes) -> list[Box]:
    return [box for box in file_boxes(file, parent.body, parent.end) if box.kind == kind]


def _tracks(file: BinaryIO) -> Iterator[list[Box]]:
    """For each track, the boxes from moov down to its first sample entry."""
    for movie in [box for box in file_boxes(file) if box.kind == b"moov"]:
        for track in _children(file, movie, b"trak"):
            path = [movie, track]
            for kind in _TO_SAMPLE_ENTRY:
                path += _children(file, path[-1], kind)[:1]
            yield path + list(file_boxes(file, path[-1].body + 8, path[-1].end))[:1]


def _is_mp4(file: BinaryIO) -> bool:
    file.seek(4)
    return file.read(4) in (b"ftyp", b"moov", b"mdat", b"wide", b"free")


def _contents(file: BinaryIO, box: Box) -> bytes:
    file.seek(box.body)
    return file.read(min(box.end - box.body, 1 << 20))


def _indexed_end(file: BinaryIO, sidx: Box) -> int:
    """Where the fragments that a segment index lists end."""
    body = _contents(file, sidx)
    width = 8 if body[:1] == b"\1" else 4
    offset, entries = body[12 + width : 12 + 2 * width], body[16 + 2 * width :]
    sizes = (int.from_bytes(entries[at : at + 4]) % 2**31 for at in range(0, len(entries), 12))
    return sidx.end + int.from_bytes(offset) + sum(sizes)


def declared_bytes(file: BinaryIO) -> int:
    boxes = list(file_boxes(file))
    ends = [box.end for box in boxes if box.kind in _VITAL]
    return max(ends + [_indexed_end(file, box) for box in boxes if box.kind == b"sidx"], default=0)


def promised_seconds(file: BinaryIO) -> float:
    """How long a fragmented file must last to be whole.

    It is 0 where the file's framing already tells, and infinite where nothing does.
    """
    listed = list(file_boxes(file)) if _is_mp4(file) else []
    boxes = {box.kind: box for box in listed}
    if not {b"moov", b"moof"} <= boxes.keys() or boxes.keys() & {b"mfra", b"styp"}:
        return 0.0
    # An index for each fragment says nothing about the ones after it.
    if b"sidx" in boxes and boxes[b"sidx"].start < min(
        b.start for b in listed if b.kind == b"moof"
    ):
        return 0.0
    for extends in _children(file, boxes[b"moov"], b"mvex"):
        headers = _children(file, boxes[b"moov"], b"mvhd") + _children(file, extends, b"mehd")
        if len(headers) == 2:
            movie, length = (_contents(file, box) for box in headers)
            ticks_a_second = int.from_bytes(movie[20:24] if movie[:1] == b"\1" else movie[12:16])
            return int.from_bytes(length[4:]) / max(ticks_a_second, 1) or math.inf
    return math.inf


def _track(file: BinaryIO, number: int) -> list[Box]:
    tracks = list(_tracks(file)) if _is_mp4(file) else []
    return tracks[number] if number < len(tracks) else []


def sample_entry(path: Path, track: int) -> bytes:
    """The description of a track, which holds its 360° boxes. Empty if the file is no mp4."""
    with path.open("rb") as file:
        return b"".join(_contents(file, entry) for entry in _track(file, track)[-1:])


def spherical_v1(path: Path, track: int) -> bytes:
    """The XML of a track's Spherical Video V1 tag. Empty if it has none."""
    with path.open("rb") as file:
        boxes = [box for trak in _track(file, track)[1:2] for box in _children(file, trak, b"uuid")]
        bodies = [_contents(file, box) for box in boxes]
    return b"".join(body for body in bodies if body.startswith(_SPHERICAL_V1))


def spatial_audio(entry: bytes) -> SpatialAudio | None:
    body = entry.partition(b"SA3D")[2]
    if len(body) < _SA3D.size:
        return None
    _, kind, order, ordering, normalisation, count = _SA3D.unpack_from(body)
    count = min(count, (len(body) - _SA3D.size) // 4)
    channels = struct.unpack_from(f">{count}I", body, _SA3D.size)
    return SpatialAudio(channels, order, bool(kind >> 7), ordering, normalisation)


def _box(kind: bytes, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return struct.pack(">I4s", 8 + len(body), kind) + body


def append_box(path: Path, track: int, box: bytes, depth: int | None = None) -> None:
    """Adds `box` to a track's sample entry, or to the box at `depth` on the way there.

    All that follows moves, so no media may come after the file's moov.
    """
    with path.open("r+b") as file:
        parents = list(_tracks(file))[track][:depth]
        file.seek(parents[-1].end)
        rest = file.read()
        file.seek(parents[-1].end)
        file.write(box + rest)
        for parent in parents:
            file.seek(parent.start)
            file.write(struct.pack(">I", parent.end - parent.start + len(box)))


def _tag_picture(path: Path, coverage: Coverage, area: dict[str, int]) -> None:
    version = bytes(4)
    pose = struct.pack(">3i", *(round(angle * 2**16) for angle in coverage.pose))
    # The shares that are cut from the top, bottom, left and right.
    margins = [(90 - coverage.top) / 180, (90 + coverage.bottom) / 180]
    margins += [(180 - coverage.left) / 360, (180 + coverage.right) / 360]
    bounds = struct.pack(">4I", *(max(round(margin * 2**32), 0) for margin in margins))
    projection = _box(b"proj", _box(b"prhd", version, pose), _box(b"equi", version, bounds))
    sphere = _box(b"sv3d", _box(b"svhd", version, b"avsal_jax\0"), projection)
    append_box(path, 0, _box(b"st3d", version, b"\0") + sphere)
    # Some players know only the first version of the metadata.
    fields = (f"<GSpherical:{name}>{value}</GSpherical:{name}>" for name, value in area.items())
    xml = _SPHERICAL_XML.replace(b"</rdf:", "".join(fields).encode() + b"</rdf:")
    append_box(path, 0, _box(b"uuid", _SPHERICAL_V1, xml), depth=2)


def write_tags(
    path: Path, coverage: Coverage, area: dict[str, int], sound: SpatialAudio | None
) -> None:
    """Marks track 0 as a mono sphere, or as its part `area`, and track 1 as `sound`.

    The tags replace the comment `ROOM_FOR_TAGS`, so moov can come first and no media moves.
    """
    with path.open("r+b") as file:
        (old,) = (box for box in file_boxes(file) if box.kind == b"moov")
        (comment,) = _children(file, old, b"udta")
        file.seek(old.body)
        movie = path.with_suffix(".moov")
        movie.write_bytes(_box(b"moov", file.read(comment.start - old.body)))

        if coverage.projection == "equirectangular":
            _tag_picture(movie, coverage, {} if coverage.is_whole else area)
        if sound:
            append_box(movie, 1, sound.to_box())

        spare = old.end - old.start - movie.stat().st_size
        file.seek(old.start)
        file.write(movie.read_bytes() + _box(b"free", bytes(spare - 8)))
        movie.unlink()
