"""The mp4 boxes for 360° media that FFmpeg does not read or write."""

import io
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

VITAL = (b"moov", b"mdat", b"moof")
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
_SA3D = struct.Struct(">BBIBBI")


class Box(NamedTuple):
    kind: bytes
    start: int
    body: int
    end: int


class SpatialAudio(NamedTuple):
    """An SA3D box. `channels[n]` is the track's channel that holds ambisonic channel n."""

    channels: tuple[int, ...] = (0, 1, 2, 3)
    order: int = 1
    head_locked: bool = False
    ordering: int = 0
    normalisation: int = 0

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


def sample_entry(path: Path, track: int) -> bytes:
    """The description of a track, which holds its 360° boxes. Empty if the file is no mp4."""
    with path.open("rb") as file:
        if file.read(8)[4:] not in (b"ftyp", b"moov", b"mdat", b"wide", b"free"):
            return b""
        for *_, entry in list(_tracks(file))[track : track + 1]:
            file.seek(entry.start)
            return file.read(min(entry.end - entry.start, 1 << 20))
    return b""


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

    The file's moov must come last, as FFmpeg leaves it, so that no media moves.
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


def tag_as_sphere(path: Path, sound: SpatialAudio | None) -> None:
    """Marks track 0 as a mono equirectangular sphere, and track 1 as `sound`."""
    version = bytes(4)
    projection = _box(b"proj", _box(b"prhd", version, bytes(12)), _box(b"equi", version, bytes(16)))
    header = _box(b"svhd", version, b"avsal_jax\0")
    append_box(path, 0, _box(b"st3d", version, b"\0") + _box(b"sv3d", header, projection))
    # Some players know only the first version of the metadata.
    append_box(path, 0, _box(b"uuid", _SPHERICAL_V1, _SPHERICAL_XML), depth=2)
    if sound:
        append_box(path, 1, sound.to_box())
