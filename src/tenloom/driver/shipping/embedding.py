"""An archive as a constant in an object file.

Weights are too large to pass through LLVM. So an ELF object gets a stand-in, in a section of its
own, and that section's header is then pointed at the archive, which follows the object's bytes.
"""

from __future__ import annotations

import hashlib
import itertools
import struct
from typing import Any

import numpy as np

from tenloom.driver.shipping.archive import Chunk, Record, chunks_of
from tenloom.runtime.ndarray import ALIGNMENT
from tenloom.target import Target

_ELF = b"\x7fELF"
_SECTION_TABLE = struct.Struct("<40xQ10xHH")  # In the file's header: offset, entry size, count.
_SECTION_PLACE, _PLACE_AT = struct.Struct("<QQ"), 24  # In a section's header: offset and size.
# Linkers for x86-64 put this section last, so that it may pass the 2 GiB that code can span.
_SECTION = ".lrodata.tenloom"


class Embedded:
    """The archive of a record, which code in the same object reaches as `symbol`."""

    def __init__(self, record: Record) -> None:
        self._chunks = chunks_of(record)
        self._stand_in = hashlib.sha256(self._chunks[0]).digest()  # Its header has a checksum.
        self.symbol = f"tenloom_archive_{self._stand_in.hex()[:16]}"
        *starts, self._size = itertools.accumulate(map(len, self._chunks), initial=0)
        placed = zip(self._chunks, starts, strict=True)
        self._offsets = {np.frombuffer(x, np.uint8).ctypes.data: at for x, at in placed if len(x)}

    def offset_of(self, blob: Any) -> int:
        """Where the archive has a contiguous array that is one of the record's blobs."""
        return self._offsets[blob.ctypes.data] if blob.size else 0

    def definition(self, target: Target) -> str:
        """The constant in LLVM IR. A linker keeps what is exported, though nothing refers to it."""
        if target.processor.system == "linux":
            contents = f'{byte_array(self._stand_in)}, section "{_SECTION}"'
        else:
            contents = byte_array(b"".join(self._chunks))
        return f"@{self.symbol} = weak constant {contents}, align {ALIGNMENT}"

    def filled_in(self, object_code: bytes) -> list[Chunk]:
        """The pieces of the whole object file, given what LLVM made of the `definition`."""
        if not object_code.startswith(_ELF):
            return [object_code]
        head = bytearray(object_code + bytes(-len(object_code) % ALIGNMENT))
        table, step, count = _SECTION_TABLE.unpack_from(head)
        places = range(table + _PLACE_AT, table + step * count, step)
        old = head.index(self._stand_in), len(self._stand_in)
        [place] = [at for at in places if _SECTION_PLACE.unpack_from(head, at) == old]
        _SECTION_PLACE.pack_into(head, place, len(head), self._size)
        return [bytes(head), *self._chunks]


def byte_array(data: bytes) -> str:
    """A constant of LLVM IR, with its type."""
    escapes = data.hex("\\")
    return f'[{len(data)} x i8] c"\\{escapes}"'
