"""Deletion vectors, in the format that Delta's PROTOCOL.md gives. deltalake reads them, and cannot write them.

A vector is a bitmap of the positions of a data file's deleted rows. One commit's vectors share a file.
"""

import base64
import string
import struct
import uuid
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from pyroaring import BitMap64

# The folder of our vector files, under the table's. Other writers use none, or two random characters.
VECTOR_FOLDER = "shardferry_vectors"
_FILE_VERSION = b"\x01"
_MAGIC = struct.pack("<I", 1681511377)
# Delta spells a UUID in Z85, which is Python's base 85 with another alphabet.
_BASE85 = string.digits + string.ascii_uppercase + string.ascii_lowercase + "!#$%&()*+-;<=>?@^_`{|}~"
_Z85 = string.digits + string.ascii_lowercase + string.ascii_uppercase + ".-:+=^!/*?&<>()[]{}@%$#"
_TO_Z85, _FROM_Z85 = str.maketrans(_BASE85, _Z85), str.maketrans(_Z85, _BASE85)
_UUID_LENGTH = 20


@dataclass(frozen=True)
class Vector:
    """Where a data file's deletion vector is, and how many rows it deletes."""

    storage: str
    location: str
    offset: int | None
    size: int
    rows: int

    @classmethod
    def from_json(cls, data: Mapping[str, Any] | None) -> Self | None:
        """From the `deletionVector` of an action in the Delta log."""
        if data is None:
            return None
        return cls(
            data["storageType"], data["pathOrInlineDv"], data.get("offset"), data["sizeInBytes"], data["cardinality"]
        )

    def to_json(self) -> dict[str, Any]:
        offset = {} if self.offset is None else {"offset": self.offset}
        place = {"storageType": self.storage, "pathOrInlineDv": self.location, **offset}
        return place | {"sizeInBytes": self.size, "cardinality": self.rows}

    @property
    def unique_id(self) -> str:
        """With a data file's path, this is what Delta matches a `remove` to its `add` by."""
        return self.storage + self.location + ("" if self.offset is None else f"@{self.offset}")

    @property
    def path(self) -> str | None:
        """The vector's file, or None if it is not one that `pack` named."""
        return vector_path(self.location) if self.storage == "u" else None

    @property
    def stored_size(self) -> int:
        """Its bytes in the file, with the length before it and the checksum after it."""
        return self.size + 8


def vector_path(location: str) -> str | None:
    """The file that a `pathOrInlineDv` stands for, if it is one of ours."""
    if location[:-_UUID_LENGTH] != VECTOR_FOLDER:
        return None
    return _path(uuid.UUID(bytes=base64.b85decode(location[-_UUID_LENGTH:].translate(_FROM_Z85))))


def serialize(positions: BitMap64) -> bytes:
    positions.run_optimize()
    return _MAGIC + positions.serialize()


def pack(bitmaps: Sequence[BitMap64]) -> tuple[str, bytes, list[Vector]]:
    """A new vector file: its path, its content, and the place of each bitmap in it."""
    name, content, vectors = uuid.uuid4(), bytearray(_FILE_VERSION), []
    location = VECTOR_FOLDER + base64.b85encode(name.bytes).decode().translate(_TO_Z85)
    for positions in bitmaps:
        data = serialize(positions)
        vectors.append(Vector("u", location, len(content), len(data), len(positions)))
        content += _framed(data)
    return _path(name), bytes(content), vectors


def unpack(stored: bytes) -> BitMap64 | None:
    """The positions in one vector's bytes. None if its length, checksum or magic number is wrong."""
    data = stored[4:-4]
    if stored != _framed(data) or not data.startswith(_MAGIC):
        return None
    return BitMap64.deserialize(data[len(_MAGIC) :])


def _framed(data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + data + struct.pack(">I", zlib.crc32(data))


def _path(name: uuid.UUID) -> str:
    return f"{VECTOR_FOLDER}/deletion_vector_{name}.bin"
