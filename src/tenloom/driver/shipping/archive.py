"""The bytes of a stored program: a header with a checksum, a JSON manifest, and blobs.

An archive may lie anywhere in a file, so one that a linker has put in a library is found too.

Blobs may be gigabytes of weights. They are written from where they lie and read in place, and all
are checked before any is used. SHA-256 would take longer than the rest of a load, so it covers only
the manifest, which has a CRC-32 of the blobs. In version 1 it covered them too.
"""

from __future__ import annotations

import hashlib
import json
import mmap
import struct
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tenloom._version import __version__
from tenloom.errors import ArgumentError, diagnosis
from tenloom.runtime.ndarray import ALIGNMENT, aligned_empty

VERSION = 2
_MAGIC = b"\x89tenloom\r\n\x1a\n"
# The magic, the version, a SHA-256, and the payload's bytes. No version may change these.
_HEADER = struct.Struct("<12sI32sQ")
_MANIFEST_BYTES = struct.Struct("<Q")

Chunk = bytes | memoryview


@dataclass(frozen=True)
class Record:
    """One stored thing. `fields` are JSON, and `version` counts the changes to this kind's form.

    A blob is bytes or a NumPy array. It comes back as a read-only view that starts on a cache line.
    """

    kind: str
    version: int = 1
    fields: Mapping[str, Any] = field(default_factory=dict)
    blobs: Mapping[str, Any] = field(default_factory=dict)
    parts: Sequence[Record] = ()


def damaged(what: str, why: str) -> ArgumentError:
    return ArgumentError(
        diagnosis(f"cannot load {what}, which is damaged", why, "Copy or export it again.")
    )


def too_new(what: str, why: str) -> ArgumentError:
    return ArgumentError(
        diagnosis(f"cannot load {what}, which a later tenloom saved", why, "Install a newer one.")
    )


def pack(record: Record) -> bytes:
    return b"".join(chunks_of(record))


def chunks_of(record: Record) -> list[Chunk]:
    """The pieces of a record's archive, among which its blobs are views and not copies."""
    chunks: list[Chunk] = []
    size = crc = 0
    places: dict[tuple[int, int], list[int]] = {}  # Memory that several parts share is stored once.

    def place(blob: Any) -> list[int]:
        nonlocal size, crc
        if isinstance(blob, np.ndarray):  # One of bfloat16 is no buffer.
            blob = blob.ravel().view(np.uint8)
        view = memoryview(blob)
        key = np.frombuffer(view, np.uint8).ctypes.data, view.nbytes
        if key in places:
            return places[key]
        places[key] = [size, view.nbytes]
        for chunk in view, bytes(-view.nbytes % ALIGNMENT):
            chunks.append(chunk)
            size, crc = size + len(chunk), zlib.crc32(chunk, crc)
        return places[key]

    def described(x: Record) -> dict[str, Any]:
        return {
            "kind": x.kind,
            "version": x.version,
            "fields": dict(x.fields),
            "blobs": {name: place(blob) for name, blob in x.blobs.items()},
            "parts": [*map(described, x.parts)],
        }

    root = described(record)
    manifest = json.dumps({"tenloom": __version__, "crc32": crc, "root": root}).encode()
    manifest += b" " * (-len(manifest) % ALIGNMENT)
    index = _MANIFEST_BYTES.pack(len(manifest)) + manifest
    header = _HEADER.pack(_MAGIC, VERSION, hashlib.sha256(index).digest(), len(index) + size)
    return [header, index, *chunks]


def unpack(data: bytes | mmap.mmap, what: str) -> list[Record]:
    """The record of each archive in `data`, checked against its checksums. `what` names `data`."""
    records, end = [], 0
    while (start := data.find(_MAGIC, end)) >= 0:
        if len(data) < start + _HEADER.size + _MANIFEST_BYTES.size:
            raise damaged(what, "It ends within its header.")
        _, version, checksum, length = _HEADER.unpack_from(data, start)
        if version > VERSION:
            raise too_new(what, f"Its format has version {version}, and this reads {VERSION}.")
        end = start + _HEADER.size + length
        if end > len(data):
            raise damaged(what, f"It is cut short by {end - len(data):,} bytes.")
        payload = memoryview(data)[end - length : end]
        first_blob = _MANIFEST_BYTES.size + _MANIFEST_BYTES.unpack_from(data, end - length)[0]
        hashed = payload if version == 1 else payload[:first_blob]
        if version < 1 or hashlib.sha256(hashed).digest() != checksum:
            raise damaged(what, "It does not match its checksum.")
        blobs = _aligned(payload[first_blob:])
        try:
            manifest = json.loads(bytes(payload[_MANIFEST_BYTES.size : first_blob]))
            is_whole = version == 1 or manifest["crc32"] == zlib.crc32(blobs)
            records.append(_record(manifest["root"], blobs))
        except (AttributeError, LookupError, TypeError, ValueError) as fault:
            raise damaged(what, f"Its manifest is malformed: {fault!r}.") from None
        if not is_whole:
            raise damaged(what, "Its code or its weights do not match their checksum.")
    return records


def _aligned(view: memoryview) -> memoryview:
    """A mapped archive is aligned as it is. One in a pickle or in a library may need a copy."""
    memory = np.frombuffer(view, np.uint8)
    if memory.ctypes.data % ALIGNMENT == 0:
        return view
    copy = aligned_empty(memory.shape, memory.dtype)
    copy[...] = memory
    return copy.data.toreadonly()


def _record(x: dict[str, Any], blobs: memoryview) -> Record:
    own = {name: blobs[at:][:size] for name, (at, size) in x["blobs"].items()}
    return Record(
        x["kind"], x["version"], x["fields"], own, [_record(y, blobs) for y in x["parts"]]
    )
