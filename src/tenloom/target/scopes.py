"""The memories of an accelerator."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tenloom.errors import TargetError, diagnosis

_MAX_CAPACITY = 2**48


@dataclass(frozen=True)
class Scope:
    """A memory of `capacity` bytes, in which each buffer starts at a multiple of `alignment`."""

    capacity: int
    alignment: int = 1

    def __post_init__(self) -> None:
        if not isinstance(self.capacity, int) or not 0 < self.capacity <= _MAX_CAPACITY:
            raise TargetError(
                diagnosis(f"a capacity must be from 1 to 2**48 bytes, but is {self.capacity!r}")
            )
        alignment = self.alignment
        is_in_range = isinstance(alignment, int) and 0 < alignment <= self.capacity
        if not is_in_range or alignment.bit_count() != 1:
            raise TargetError(
                diagnosis(
                    f"an alignment must be a power of 2 within the capacity, but is {alignment!r}"
                )
            )


def named_scopes(scopes: object) -> dict[str, Scope]:
    """What a user gave as a device's scopes, once it is known to be that."""
    if not isinstance(scopes, Mapping) or not all(
        isinstance(name, str) and name not in ("", "global") and isinstance(scope, Scope)
        for name, scope in scopes.items()
    ):
        raise TargetError(
            diagnosis(
                f"cannot use {scopes!r} as a device's scopes",
                'Write {"local.UB": tl.target.Scope(capacity=65536)}, with any name but "global".',
            )
        )
    return dict(scopes)
