"""TFRecord files without TensorFlow.

Sharding is where broken images come to light, and that answer should not wait for TensorFlow to load.
"""

import struct
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import google_crc32c

from tfcomp.core.errors import InputError
from tfcomp.core.files import atomic

Features = Mapping[str, bytes | Sequence[int]]


def _varint(number: int) -> bytes:
    out = bytearray()
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    out.append(number)
    return bytes(out)


def _field(number: int, payload: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(payload)) + payload


def encode(features: Features) -> bytes:
    """A serialised Example of byte strings and lists of non-negative integers."""
    entries = []
    for name, value in features.items():
        if isinstance(value, bytes):
            feature = _field(1, _field(1, value))
        else:
            feature = _field(3, _field(1, b"".join(map(_varint, value))) if value else b"")
        entries.append(_field(1, _field(1, name.encode()) + _field(2, feature)))
    return _field(1, b"".join(entries))


def _masked_crc(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def frame(data: bytes) -> bytes:
    """One record of a TFRecord file."""
    length = struct.pack("<Q", len(data))
    return b"".join((length, _masked_crc(length), data, _masked_crc(data)))


def write(path: Path, examples: Iterable[Features]) -> int:
    """Write one shard, and return its `files.checksum`."""
    crc = 0
    with atomic(path) as partial, partial.open("wb", buffering=2**20) as file:
        for features in examples:
            record = frame(encode(features))
            crc = google_crc32c.extend(crc, record)
            file.write(record)
    return crc


def spans(path: Path) -> list[tuple[int, int]]:
    """Where each record's data starts in a file, and its length."""
    found = []
    with path.open("rb", buffering=0) as file:
        while head := file.read(12):
            found.append((file.tell(), struct.unpack("<Q", head[:8])[0]))
            file.seek(found[-1][1] + 4, 1)
    return found


def read_at(path: Path, start: int, length: int) -> bytes:
    """One record's data, checked."""
    with path.open("rb") as file:
        file.seek(start)
        data = file.read(length)
        if file.read(4) != _masked_crc(data):
            raise InputError(f"{path} was damaged while in use. Give the same command again.")
    return data
