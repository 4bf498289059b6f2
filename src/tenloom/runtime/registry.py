"""Python functions that kernels call by name."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir.foreign import TRACE, WITH_TEXT

Callback = Callable[..., Any]

_functions: dict[str, Callback] = {"tvm.default_trace_action": print}
# Each gives ready-made functions, which a registered one hides. The top layer lists them.
libraries: list[Callable[[], Mapping[str, Callback]]] = []


def register_func(name: str | Callback, f: Callback | None = None, override: bool = False) -> Any:
    """Register `f` under a name. Without `f` it is a decorator, and the name is optional too."""
    if callable(name):
        name, f = getattr(name, "__name__", name), name
    if f is None:
        return lambda function: register_func(name, function, override)
    if not isinstance(name, str) or not callable(f):
        raise ArgumentError(
            diagnosis(f"cannot register {f!r} as {name!r}", "Give a name, then a function.")
        )
    if name in _functions and not override:
        raise ArgumentError(
            diagnosis(
                f"a function is already registered as {name!r}", "Pass override=True to replace it."
            )
        )
    _functions[name] = f
    return f


def get_global_func(name: str, allow_missing: bool = False) -> Any:
    """The function registered under a name. A missing one is an error, or None if allowed."""
    if str(name).startswith(WITH_TEXT):
        plain, *texts = json.loads(name.removeprefix(WITH_TEXT))
        return partial(_with_text, get_global_func(plain), texts)
    if str(name).startswith(TRACE):
        return partial(_traced, get_global_func(name.removeprefix(TRACE)))
    function = _functions[name] if name in _functions else _all_functions().get(name)
    if function is None and not allow_missing:
        raise ArgumentError(
            diagnosis(
                f"no function is registered as {name!r}",
                f"Register one with tl.register_func({name!r}, function).",
            )
        )
    return function


def _all_functions() -> dict[str, Callback]:
    return {name: f for library in libraries for name, f in library().items()} | _functions


def list_global_func_names() -> list[str]:
    return list(_all_functions())


def _traced(action: Callback, *values: Any) -> Any:
    result = action(*values)
    return values[-1] if result is None else result


def _with_text(function: Callback, texts: list[str | None], *values: Any) -> Any:
    given = iter(values)
    return function(*(next(given) if text is None else text for text in texts))
