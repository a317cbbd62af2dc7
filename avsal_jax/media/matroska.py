"""The little of mkv and webm that FFmpeg reads without saying what it found."""

import os
from pathlib import Path
from typing import BinaryIO

MESH = b"\x76\x71\x81\x03"  # ProjectionType = 3
_START, _SEGMENT, _CLUSTER = 0x1A45DFA3, 0x18538067, 0x1F43B675
# All else that a segment or a cluster may hold.
_OTHER_ELEMENTS = {
    *(0x114D9B74, 0x1549A966, 0x1654AE6B, 0x1C53BB6B, 0x1941A469, 0x1043A770, 0x1254C367),
    *(0xEC, 0xBF, 0xE7, 0xA7, 0xAB, 0xA3, 0xA0, 0xAF, 0x5854),
}


def header(path: Path) -> bytes:
    """What precedes the first frames. Empty for other kinds of file."""
    with path.open("rb") as file:
        head = file.read(1 << 16)
    return head.partition(_CLUSTER.to_bytes(4))[0] if head.startswith(_START.to_bytes(4)) else b""


def _variable_integer(file: BinaryIO) -> bytes:
    """Its first byte's leading zeros count the bytes that follow."""
    first = file.read(1)
    return first + file.read(8 - first[0].bit_length()) if first else b""


def _element(file: BinaryIO) -> tuple[int, int | None]:
    """The next element's id and size. A live recording leaves some sizes open."""
    name, size = _variable_integer(file), _variable_integer(file)
    unknown = (1 << 7 * len(size)) - 1
    length = int.from_bytes(size) & unknown
    return int.from_bytes(name), None if length == unknown else length


def declared_bytes(file: BinaryIO) -> int:
    """Where the segment ends, or 0 if the file does not say. It leaves `file` in the segment."""
    file.seek(0)
    name, size = _element(file)
    if name != _START:
        return 0
    file.seek(size or 0, os.SEEK_CUR)
    name, size = _element(file)
    return file.tell() + size if name == _SEGMENT and size is not None else 0


def first_damage(path: Path) -> int | None:
    """The offset of the first bytes that are no element. FFmpeg skips to the next cluster there."""
    with path.open("rb") as file:
        end = declared_bytes(file) or path.stat().st_size
        while (offset := file.tell()) < end:
            name, size = _element(file)
            if name in _OTHER_ELEMENTS and size is not None and offset + size < end:
                file.seek(size, os.SEEK_CUR)
            elif name != _CLUSTER:
                return offset
    return None
