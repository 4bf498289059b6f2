"""TVM's names for arguments, where tenloom has others or none."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

_OLD_NAMES = {
    **{"x": "a", "y": "b", "lhs": "a", "rhs": "b", "val": "a", "ctx": "device"},
    **{"cond": "condition", "t": "if_true", "f": "if_false", "func_name": "name"},
}
# tenloom has nothing that these ask for, so each is taken only with a value that asks for nothing.
_UNUSED = {"mem_scope": (None, "", "global"), "required": (None, [], ()), "thread_tag": ("",)}


@functools.cache
def with_keywords(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which now takes TVM's keywords too, and any `span`."""
    own = inspect.signature(function).parameters
    renamed = {old: new for old, new in _OLD_NAMES.items() if old not in own and new in own}

    def is_needed(key: str, value: Any) -> bool:
        return key in own or (key != "span" and not (key in _UNUSED and value in _UNUSED[key]))

    @functools.wraps(function)
    def either(*args: Any, **keywords: Any) -> Any:
        given = {renamed.get(key, key): x for key, x in keywords.items() if is_needed(key, x)}
        return function(*args, **given)

    return either
