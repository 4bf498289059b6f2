"""Pickling by way of the saved form, which needs no stack and keeps expressions interned."""

from __future__ import annotations

from typing import Any


class Saved:
    """Each such object in a pickle comes back with its own copy of all that it refers to."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        from tenloom.ir.saving.files import load_json, save_json

        return load_json, (save_json(self),)
