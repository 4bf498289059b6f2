"""The bytes of a stored program: a header with a checksum, a JSON manifest, and blobs.

An archive may lie anywhere in a file, so one that a linker has put in a library is found too.
"""

from __future__ import annotations

import hashlib
import json
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tenloom._version import __version__
from tenloom.errors import ArgumentError, diagnosis

VERSION = 1
_MAGIC = b"\x89tenloom\r\n\x1a\n"
# The magic, the version, the payload's SHA-256, and its bytes. No version may change these.
_HEADER = struct.Struct("<12sI32sQ")
_MANIFEST_BYTES = struct.Struct("<Q")
_ALIGNMENT = 64


@dataclass(frozen=True)
class Record:
    """One stored thing. `fields` are JSON, and `version` counts the changes to this kind's form."""

    kind: str
    version: int = 1
    fields: Mapping[str, Any] = field(default_factory=dict)
    blobs: Mapping[str, bytes | memoryview] = field(default_factory=dict)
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
    chunks: list[bytes | memoryview] = []
    size = 0

    def place(blob: bytes | memoryview) -> list[int]:
        nonlocal size
        start, length = size, memoryview(blob).nbytes
        chunks.extend([blob, bytes(-length % _ALIGNMENT)])
        size += length + len(chunks[-1])
        return [start, length]

    def described(x: Record) -> dict[str, Any]:
        return {
            "kind": x.kind,
            "version": x.version,
            "fields": dict(x.fields),
            "blobs": {name: place(blob) for name, blob in x.blobs.items()},
            "parts": [*map(described, x.parts)],
        }

    manifest = json.dumps({"tenloom": __version__, "root": described(record)}).encode()
    manifest += b" " * (-len(manifest) % _ALIGNMENT)
    payload = b"".join([_MANIFEST_BYTES.pack(len(manifest)), manifest, *chunks])
    return _HEADER.pack(_MAGIC, VERSION, hashlib.sha256(payload).digest(), len(payload)) + payload


def unpack(data: bytes, what: str) -> list[Record]:
    """The record of each archive in `data`, checked against its checksum. `what` names `data`."""
    records, end = [], 0
    while (start := data.find(_MAGIC, end)) >= 0:
        if len(data) < start + _HEADER.size:
            raise damaged(what, "It ends within its header.")
        _, version, checksum, length = _HEADER.unpack_from(data, start)
        if version > VERSION:
            raise too_new(what, f"Its format has version {version}, and this reads {VERSION}.")
        end = start + _HEADER.size + length
        if end > len(data):
            raise damaged(what, f"It is cut short by {end - len(data):,} bytes.")
        payload = memoryview(data)[end - length : end]
        if version < 1 or hashlib.sha256(payload).digest() != checksum:
            raise damaged(what, "It does not match its checksum.")
        try:
            records.append(_root(payload))
        except (AttributeError, LookupError, TypeError, ValueError, struct.error) as fault:
            raise damaged(what, f"Its manifest is malformed: {fault!r}.") from None
    return records


def _root(payload: memoryview) -> Record:
    first_blob = _MANIFEST_BYTES.size + _MANIFEST_BYTES.unpack_from(payload)[0]

    def record(x: dict[str, Any]) -> Record:
        blobs = {name: payload[first_blob + at :][:size] for name, (at, size) in x["blobs"].items()}
        return Record(x["kind"], x["version"], x["fields"], blobs, [*map(record, x["parts"])])

    return record(json.loads(bytes(payload[_MANIFEST_BYTES.size : first_blob]))["root"])
