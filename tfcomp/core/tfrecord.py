"""TFRecord files, written and read without TensorFlow.

Sharding is where broken images are found, and that answer should not wait for TensorFlow to load.
Its writer and its `Example` class cannot be imported on their own, so both formats are written out
here. They are stable and small, and the tests hold them to TensorFlow's reader.
"""

import os
import struct
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import google_crc32c

from tfcomp.core.errors import InputError
from tfcomp.core.files import atomic

type Features = Mapping[str, bytes | Sequence[int]]

_LENGTH_DELIMITED = 2  # the protobuf wire type of strings, messages and packed lists
# Field numbers from TensorFlow's example.proto and feature.proto.
_EXAMPLE_FEATURES = 1
_FEATURES_ENTRY = 1
_ENTRY_KEY = 1
_ENTRY_VALUE = 2
_FEATURE_BYTES_LIST = 1
_FEATURE_INT64_LIST = 3
_LIST_VALUE = 1


def _varint(number: int) -> bytes:
    """Seven bits a byte, lowest first. The top bit says that another byte follows."""
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    out.append(number)
    return bytes(out)


def _field(number: int, payload: bytes) -> bytes:
    return _varint(number << 3 | _LENGTH_DELIMITED) + _varint(len(payload)) + payload


def _feature(value: bytes | Sequence[int]) -> bytes:
    if isinstance(value, bytes):
        return _field(_FEATURE_BYTES_LIST, _field(_LIST_VALUE, value))
    packed = _field(_LIST_VALUE, b"".join(map(_varint, value))) if value else b""
    return _field(_FEATURE_INT64_LIST, packed)


def encode(features: Features) -> bytes:
    """A serialised `tf.train.Example` of byte strings and lists of non-negative integers."""
    entries = []
    for name, value in features.items():
        entry = _field(_ENTRY_KEY, name.encode()) + _field(_ENTRY_VALUE, _feature(value))
        entries.append(_field(_FEATURES_ENTRY, entry))
    return _field(_EXAMPLE_FEATURES, b"".join(entries))


def _masked_crc(data: bytes) -> bytes:
    """The CRC-32C, rotated and offset as the TFRecord format prescribes."""
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def frame(data: bytes) -> bytes:
    """One record of a TFRecord file: the length and the data, each followed by its checksum."""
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
        while header := file.read(12):
            (length,) = struct.unpack("<Q", header[:8])
            found.append((file.tell(), length))
            file.seek(length + 4, os.SEEK_CUR)  # past the data and its checksum
    return found


def read_at(path: Path, start: int, length: int) -> bytes:
    """One record's data, checked."""
    with path.open("rb") as file:
        file.seek(start)
        data = file.read(length)
        if file.read(4) != _masked_crc(data):
            raise InputError(f"{path} was damaged while in use. Give the same command again.")
    return data
