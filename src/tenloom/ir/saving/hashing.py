"""Structural hashing: a digest of a value's saved form, names apart, that every process shares.

Tuning logs hold these digests, so how they are worked out must never change.
"""

from __future__ import annotations

import hashlib
import json
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from tenloom.ir.expr import SizeVar
from tenloom.ir.saving.kinds import Role, kind_of
from tenloom.ir.visit import Descent, descend


class StructuralHash(NamedTuple):
    """Values of one `structure` compute the same. `names` and `lines` show only in messages."""

    structure: str
    names: str
    lines: tuple[str, ...]


def structural_hash(value: Any) -> StructuralHash:
    hasher = Hasher()
    root = hasher.digest_of(value)
    sizes = [isinstance(x, SizeVar) for x in hasher.identities]
    lines = [*(getattr(x, "line", None) for x in hasher.identities), *hasher.lines]
    return StructuralHash(digest(root, sizes), digest(hasher.names), tuple(filter(None, lines)))


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


class Hasher:
    """Numbers each variable, buffer and operation as it is first met, and lists the labels."""

    def __init__(self) -> None:
        self.identities: list[Any] = []
        self.names: list[Any] = []
        self.lines: list[str] = []
        self._seen: dict[int, tuple[str, Any]] = {}  # Holding a value keeps its id its own.

    def digest_of(self, value: Any) -> str:
        return descend(self._visit(value))

    def _visit(self, value: Any) -> Descent[str]:
        value = value.item() if isinstance(value, np.generic) else value
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        kind = kind_of(value)
        # Whether a size was declared to be one changes no schedule.
        parts: list[Any] = ["variable" if isinstance(value, SizeVar) else kind.name]
        if kind.has_identity:
            self.identities.append(value)
            parts.append(len(self.identities))
        for field in kind.fields:
            # An operation's attributes are the user's own notes, and may be objects of any type.
            if field.name in ("attributes", "line"):
                continue
            part = field.of(value)
            if field.name == "lines":
                self.lines += part
            elif field.role is Role.LABEL:
                self.names.append(field.form.write(part, str))
            else:
                digests = deque[Any]()
                for child in field.form.children(part):
                    seen = self._seen.get(id(child))
                    digests.append(seen[0] if seen else (yield self._visit(child)))
                parts.append(field.form.write(part, lambda _: digests.popleft()))
        self._seen[id(value)] = digest(*parts), value
        return self._seen[id(value)][0]
