"""Built kernels as records, which workers send and the disk cache keeps."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tenloom.auto.building.packing import Packing
from tenloom.driver.shipping.archive import Record
from tenloom.driver.shipping.records import restore
from tenloom.runtime.module import Module


class BuiltKernel(NamedTuple):
    """`packings` say how to lay out the constant inputs that have one, by their places."""

    module: Module
    packings: Mapping[int, Packing]


def entry_of(kernel: Record, packings: Mapping[int, Packing], lines: Sequence[str]) -> Record:
    """`lines` are those of the kernel's definition, which its messages may cite."""
    return Record("built", 1, {"lines": lines, "packings": list(packings.items())}, parts=[kernel])


def kernel_in(entry: Record, lines: Sequence[str]) -> BuiltKernel:
    """The kernel, for an equal definition that is written at `lines`."""
    (kernel,), moves = entry.parts, zip(entry.fields["lines"], lines, strict=True)
    if cited := {f"({old})": f"({new})" for old, new in moves if old != new}:
        moved = {k: _relocated(bytes(x), cited) for k, x in kernel.blobs.items() if k != "object"}
        kernel = replace(kernel, blobs={**kernel.blobs, **moved})
    packings = {
        n: Packing(tuple(map(tuple, steps)), tuple(order))
        for n, (steps, order) in entry.fields["packings"]
    }
    return BuiltKernel(restore(kernel), packings)


def _relocated(saved: bytes, cited: Mapping[str, str]) -> bytes:
    """Saved JSON, with new citations in its texts. The machine code knows a message by number."""
    if not any(json.dumps(old)[1:-1].encode() in saved for old in cited):
        return saved
    document, citation = json.loads(saved), re.compile("|".join(map(re.escape, cited)))
    for node in document["nodes"]:
        texts = {name: text for name, text in node.items() if isinstance(text, str)}
        node |= {k: citation.sub(lambda found: cited[found[0]], x) for k, x in texts.items()}
    del document["checksum"]
    return json.dumps(document).encode()
