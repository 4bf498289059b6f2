"""Tables that higher layers add to, such as the operators and the saved node kinds of graphs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

# Each imports a package that adds entries. The top layer lists those that it loads lazily.
deferred: list[Callable[[], object]] = []


class Registry(dict[Any, T]):
    """Entries by name, or by type."""

    def find(self, name: object) -> T | None:
        """As `get`, but a name is missing only once every package has added its entries."""
        for load in deferred:
            if name not in self:
                load()
        return self.get(name)
