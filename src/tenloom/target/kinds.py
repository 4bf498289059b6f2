"""The kinds of target: those built in, and those that a user registers."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tenloom.errors import TargetError, diagnosis
from tenloom.target.scopes import Scope, named_scopes

CPU, CUDA, OPENCL, ROCM = 1, 2, 4, 10  # DLPack's numbers for the kinds of device.
_GPU_TYPES = {"cuda": CUDA, "nvptx": CUDA, "opencl": OPENCL, "rocm": ROCM}
NO_LIMIT = 2**63 - 1
_MOST_THREADS = 2**31 - 1  # LLVM ends the process on a bound that needs more than 32 bits.


@dataclass(frozen=True)
class Limits:
    """What one block of threads may use. A warp of one thread means that there are no shuffles."""

    max_num_threads: int = NO_LIMIT
    max_shared_memory_per_block: int = NO_LIMIT
    thread_warp_size: int = 1

    def changed(self, **values: object) -> Limits:
        """These limits with some replaced, by integers or their digits."""
        numbers = {}
        for name, value in values.items():
            if name not in LIMITS:
                raise TargetError(
                    diagnosis(f"unknown limit {name!r}", f"Use one of: {', '.join(LIMITS)}.")
                )
            least = 0 if name == "max_shared_memory_per_block" else 1
            if not re.fullmatch(r"[0-9]{1,18}", str(value)) or int(str(value)) < least:
                raise TargetError(
                    diagnosis(f"{name} must be an integer of at least {least}, but got {value!r}")
                )
            numbers[name] = int(str(value))
        if (threads := numbers.get("max_num_threads", 1)) > _MOST_THREADS:
            raise TargetError(diagnosis(f"max_num_threads must be below 2**31, but got {threads}"))
        if numbers.get("thread_warp_size", 1).bit_count() != 1:
            size = numbers["thread_warp_size"]
            raise TargetError(diagnosis(f"thread_warp_size must be a power of 2, but got {size}"))
        return replace(self, **numbers)


LIMITS = tuple(Limits.__dataclass_fields__)


@dataclass(frozen=True)
class TargetKind:
    """A family of targets: its name, the keys that select its schedules, and its options.

    `base` is the built-in kind that generates its code.
    """

    name: str
    base: str
    keys: tuple[str, ...]
    options: tuple[str, ...] = ()
    limits: Limits = Limits()
    scopes: tuple[tuple[str, Scope], ...] = ()
    copy: Callable[..., object] | None = field(default=None, compare=False)
    wait: Callable[..., object] | None = field(
        default=None, compare=False
    )  # If `copy` only issues.
    intrinsics: tuple[Any, ...] = field(default=(), compare=False)

    @property
    def is_accelerator(self) -> bool:
        """Whether it has memories or instructions of its own, which its schedules must use."""
        return bool(self.scopes or self.intrinsics)

    @property
    def device_type(self) -> int:
        return _GPU_TYPES.get(self.base, CPU)


_NVIDIA = Limits(1024, 48 * 1024, 32)

KINDS = {
    name: TargetKind(name, name, keys, options, limits)
    for name, keys, options, limits in (
        ("llvm", ("cpu",), ("mtriple", "mcpu", "mattr"), Limits()),
        ("c", ("cpu",), (), Limits()),
        ("interp", ("cpu",), LIMITS, Limits(thread_warp_size=32)),
        ("opencl", ("opencl", "gpu"), LIMITS[:2], Limits(256, 32 * 1024)),
        ("cuda", ("cuda", "gpu"), ("arch", "mcpu", *LIMITS), _NVIDIA),
        ("nvptx", ("cuda", "gpu"), ("arch", "mcpu", *LIMITS), _NVIDIA),
        ("rocm", ("rocm", "gpu"), ("mcpu", *LIMITS), Limits(256, 64 * 1024, 64)),
    )
}
KINDS["stackvm"] = replace(KINDS["llvm"], name="stackvm")  # TVM's host without LLVM.


def register(
    name: str,
    *,
    base: str,
    scopes: Mapping[str, Scope] | None = None,
    copy: Callable[..., object] | None = None,
    issue: Callable[..., object] | None = None,
    wait: Callable[..., object] | None = None,
    intrinsics: Sequence[Any] = (),
    **limits: int,
) -> None:
    """Describe a device of your own, as another kind with other limits.

    An accelerator has named `scopes`. `copy(src, dst, pad_before, pad_after, pad_value)` gives the
    statement that replaces loops which copy into or out of them, or None to keep the outermost.
    An asynchronous DMA has an `issue` instead, which only starts that transfer, and a
    `wait(source_scope, destination_scope, pending)`, whose statement lasts until all but the latest
    `pending` transfers between those scopes have ended.
    Automatic schedules use its `intrinsics`, which come from `te.decl_tensor_intrin`.

    After that, `Target(name)` and `tl.device(name)` know it. Registering a name again replaces it.
    """
    built_in = [kind.name for kind in KINDS.values() if kind.name == kind.base]
    if not isinstance(name, str) or name.split() != [name] or name in (*built_in, "cpu"):
        raise TargetError(
            diagnosis(f"cannot register a target named {name!r}", "Give it a new name of one word.")
        )
    if not isinstance(base, str) or base not in KINDS:
        raise TargetError(diagnosis(f"unknown base {base!r}", f"Use one of: {', '.join(KINDS)}."))
    parent = KINDS[base]
    changed = parent.limits.changed(**limits)
    for limit in limits:
        if limit not in parent.options:
            raise TargetError(diagnosis(f"a target based on {base!r} has no {limit}", "Omit it."))
    memories = dict(parent.scopes) | named_scopes({} if scopes is None else scopes)
    if memories and "gpu" in parent.keys:
        raise TargetError(
            diagnosis(f"a target based on {base!r} has no scopes", "Base it on 'c' or 'llvm'.")
        )
    if (issue is None) != (wait is None) or (issue is not None and copy is not None):
        what = f"{name!r} takes either a copy, or both an issue and a wait"
        raise TargetError(diagnosis(what, "A copy blocks until it is done. An issue does not."))
    for role, function in ("copy", copy), ("issue", issue), ("wait", wait):
        if function is not None and not (callable(function) and memories):
            raise TargetError(
                diagnosis(f"the {role} of {name!r} must be a function, and needs scopes to copy to")
            )
    if copy or issue:
        parent = replace(parent, copy=copy or issue, wait=wait)
    parent = replace(parent, intrinsics=parent.intrinsics + _checked(intrinsics, parent, memories))
    KINDS[name] = replace(parent, name=name, limits=changed, scopes=tuple(memories.items()))


def _checked(intrinsics: Any, base: TargetKind, scopes: Mapping[str, Scope]) -> tuple[Any, ...]:
    is_list = isinstance(intrinsics, list | tuple)
    if not is_list or not all(hasattr(x, "reduce_update") for x in intrinsics):
        advice = "Give a list of what te.decl_tensor_intrin returns."
        raise TargetError(diagnosis(f"cannot use {intrinsics!r} as a device's intrinsics", advice))
    if intrinsics and "gpu" in base.keys:
        what = f"a target based on {base.name!r} takes no intrinsics"
        raise TargetError(diagnosis(what, "Base it on 'c' or 'llvm'."))
    for intrin in intrinsics:
        for scope in (buffer.scope() for buffer in intrin.buffers):
            if scope not in ("global", *scopes):
                what = f"the intrinsic '{intrin.name}' needs the scope '{scope}'"
                known = ", ".join(map(repr, scopes)) or "none"
                raise TargetError(diagnosis(what, f"The device's scopes are {known}."))
    return tuple(intrinsics)
