"""Hash-consing: one object for each structure, kept only while something uses it."""

from __future__ import annotations

import inspect
import os
import threading
import weakref
from _weakref import _remove_dead_weakref  # type: ignore[attr-defined]
from functools import partial
from typing import Any

_table: dict[tuple[Any, ...], weakref.ref[Any]] = {}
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
        # Python drops a KeyboardInterrupt that is raised in a weak reference's callback, and
        # nodes die all the time. So unlike a WeakValueDictionary's, this one runs no bytecode.
        forget = partial(next, map(_remove_dead_weakref, (_table,), (key,)))
        fresh = weakref.ref(made, forget)
        with _lock:
            if (node := _table.setdefault(key, fresh)()) is not None:
                return node
            _table[key] = fresh
        return made
