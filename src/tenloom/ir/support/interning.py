"""Hash-consing: one object for each structure, kept only while something uses it."""

from __future__ import annotations

import inspect
import os
import threading
import weakref
from types import MethodType
from typing import Any

_table: dict[tuple[Any, ...], weakref.ref[Any]] = {}
# Nodes made again between the death of their twin and the removal of its entry.
_revived: weakref.WeakValueDictionary[tuple[Any, ...], Any] = weakref.WeakValueDictionary()
_lock = threading.RLock()
# The thread that holds it may not exist in the child.
os.register_at_fork(after_in_child=lambda: globals().update(_lock=threading.RLock()))


class Interning(type):
    """Classes whose `_identity(fields)` gives a node's key, or None if it equals only itself."""

    def __call__(cls, *fields: Any, **named: Any) -> Any:
        if named:  # Only a user's program gives fields by name.
            named.pop("span", None)
            fields = inspect.signature(cls.__init__).bind(None, *fields, **named).args[1:]  # type: ignore[misc]
        key = cls._identity(fields)  # type: ignore[attr-defined]
        if key is None:
            return super().__call__(*fields)
        entry = _table.get(key)
        if entry is not None and (node := entry()) is not None:
            return node
        made = super().__call__(*fields)
        with _lock:
            entry = _table.get(key)
            if entry is not None and (node := entry()) is not None:
                return node
            if entry is not None or (_revived and key in _revived):
                return _revived.setdefault(key, made)
            remember(_table, key, made)
        return made


def remember(table: dict[Any, weakref.ref[Any]], key: object, node: object) -> None:
    """Keep a weak reference to `node` in `table` for as long as it lives."""
    # Python drops a KeyboardInterrupt that is raised in a weak reference's callback, and nodes
    # die all the time. So unlike a WeakValueDictionary's, this one runs no bytecode.
    table[key] = weakref.ref(node, MethodType(table.pop, key))
