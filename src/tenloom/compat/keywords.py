"""TVM's names for arguments, where tenloom has others or none."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from tenloom.ir.operand import tvm_rules

_OLD_NAMES = {
    **{"x": "a", "y": "b", "lhs": "a", "rhs": "b", "val": "a", "ctx": "device"},
    **{"cond": "condition", "t": "if_true", "f": "if_false", "func_name": "name"},
    **{"data": "x"},
}
# tenloom has nothing that these ask for, so each is taken only with a value that asks for nothing.
_UNUSED = {
    **{"mem_scope": (None, "", "global"), "required": (None, [], ()), "thread_tag": ("",)},
    **{"auto_scheduler_rewritten_layout": (None, ""), "schedule_rule": (None, "", "None")},
    **{f"meta_schedule_{x}_shape": (None, [], ()) for x in ("origin", "original")},
    "auto_scheduler_should_rewrite_layout": (False, True),
}


def also_taking(function: Callable[..., Any], **renamed: str) -> Callable[..., Any]:
    """`function`, which now takes each old keyword for its new one."""

    @functools.wraps(function)
    def either(*args: Any, **keywords: Any) -> Any:
        return function(*args, **{renamed.get(key, key): x for key, x in keywords.items()})

    return either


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


_defining: dict[Callable[..., Any], Callable[..., Any]] = {}


def defining(function: Callable[..., Any]) -> Callable[..., Any]:
    """`with_keywords`, and with TVM's arithmetic in whatever `function` defines."""
    if function not in _defining:

        @functools.wraps(function)
        def wrapped(*args: Any, **keywords: Any) -> Any:
            with tvm_rules():
                return with_keywords(function)(*args, **keywords)

        # One module of TVM's may take it from another.
        _defining[function] = _defining[wrapped] = wrapped
    return _defining[function]
