"""TVM's functions that make targets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import llvmlite.binding as llvm

from tenloom.target import Target
from tenloom.target.kinds import KINDS
from tenloom.tir.nodes import node_class

Options = str | Sequence[str] | None


def _target(kind: str, options: Options, *more: str) -> Target:
    return Target(
        " ".join([kind, *more, *([options] if isinstance(options, str) else options or ())])
    )


def cuda(model: str = "unknown", arch: str | None = None, options: Options = None) -> Target:
    return _target("cuda", options, f"-model={model}", f"-arch={arch}" if arch else "")


def rocm(model: str = "unknown", options: Options = None) -> Target:
    return _target("rocm", options, f"-model={model}")


def arm_cpu(model: str = "unknown", options: Options = None) -> Target:
    """A 64-bit Arm CPU. The `model` is only kept, so name its `-mcpu` among the options."""
    triple = "" if "-mtriple" in str(options) else "-mtriple=aarch64-linux-gnu"
    return _target("llvm", options, "-device=arm_cpu", f"-model={model}", triple)


def _target_and_host(target: Any, target_host: Any = None) -> tuple[Target | None, Target | None]:
    joined = None if target is None else Target(target, target_host)
    return joined, joined and joined.host


TargetClass = node_class(
    "Target",
    Target,
    Target,
    current=Target.current,
    canon_target=lambda target: target and Target(target),
    canon_target_and_host=_target_and_host,
    check_and_update_host_consist=_target_and_host,
    list_kinds=lambda: list(KINDS),
)


def target_has_features(cpu_features: str | Sequence[str], target: Any = None) -> bool:
    machine = Target(target or Target.current() or "llvm")
    names = [cpu_features] if isinstance(cpu_features, str) else cpu_features
    return all(map(machine.has_feature, names))


def llvm_version_major(allow_none: bool = False) -> int:
    return int(llvm.llvm_version_info[0])


def llvm_lookup_intrinsic_id(name: str) -> str:
    """What `call_llvm_intrin` knows an intrinsic by, which here is its name."""
    return name


llvm_get_intrinsic_name = llvm_lookup_intrinsic_id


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
