"""TVM's functions that make targets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import llvmlite.binding as llvm

from tenloom.target import Target

__all__ = ["cuda", "generic_func", "llvm_lookup_intrinsic_id", "llvm_version_major", "rocm"]

Options = str | Sequence[str] | None


def _target(kind: str, options: Options, *more: str) -> Target:
    return Target(
        " ".join([kind, *more, *([options] if isinstance(options, str) else options or ())])
    )


def cuda(model: str = "unknown", arch: str | None = None, options: Options = None) -> Target:
    return _target("cuda", options, f"-model={model}", f"-arch={arch}" if arch else "")


def rocm(model: str = "unknown", options: Options = None) -> Target:
    return _target("rocm", options, f"-model={model}")


def llvm_version_major(allow_none: bool = False) -> int:
    return int(llvm.llvm_version_info[0])


def llvm_lookup_intrinsic_id(name: str) -> str:
    """What `call_llvm_intrin` knows an intrinsic by, which here is its name."""
    return name


def libinfo() -> dict[str, str]:
    return {"USE_LLVM": "ON", "LLVM_VERSION": ".".join(map(str, llvm.llvm_version_info))}


def generic_func(fdefault: Callable[..., Any]) -> Any:
    """A function whose `register(key)` gives it another body for the targets with that key."""
    bodies: dict[str, Callable[..., Any]] = {}

    @wraps(fdefault)
    def dispatch(*args: Any, **keywords: Any) -> Any:
        keys = target.keys if (target := Target.current()) else ()
        return next((bodies[key] for key in keys if key in bodies), fdefault)(*args, **keywords)

    def register(key: str | Sequence[str], func: Any = None, override: bool = False) -> Any:
        if func is None:
            return lambda body: register(key, body)
        bodies.update(dict.fromkeys([key] if isinstance(key, str) else key, func))
        return func

    vars(dispatch).update(register=register, fdefault=fdefault, dispatch_dict=bodies)
    return dispatch
