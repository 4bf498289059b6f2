"""Targets and their spelling."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tenloom.errors import TargetError, diagnosis
from tenloom.target.instructions import FIRST_ARCHITECTURE, WARP
from tenloom.target.kinds import KINDS, LIMITS, NO_LIMIT, Limits, TargetKind
from tenloom.target.machines import Cpu, cpu_of
from tenloom.target.processor import (
    Processor,
    find_gpu,
    find_processor,
    host_processor,
    oldest_local_gpu,
)

_entered: ContextVar[tuple[Target, ...]] = ContextVar("targets", default=())

# These chose TVM's schedules, libraries, packaging and liberties with floats. They are kept for
# programs to read, and no code depends on them.
_HINTS = (
    *("keys", "device", "model", "libs", "tag", "host", "num-cores", "opt-level", "jit"),
    *("mfloat-abi", "system-lib", "link-params", "registers_per_block", "max_threads_per_block"),
    *(f"fast-math{x}" for x in ("", "-nnan", "-ninf", "-nsz", "-arcp", "-contract", "-reassoc")),
)


@dataclass(frozen=True, init=False, repr=False)
class Target:
    """What to compile for: a kind, then options, as in `"llvm -mcpu=skylake-avx512"`.

    Plain `"llvm"` is the host CPU with all its features. `-mtriple` without `-mcpu` is the
    architecture's baseline. `-mattr=+a,-b` turns features on and off.

    A GPU's `-arch` or `-mcpu` names its chip, and `-max_num_threads`,
    `-max_shared_memory_per_block` and `-thread_warp_size` replace the kind's limits.

    It may also be a dict with a "kind" and options. `host` is TVM's, and is only kept.
    """

    kind: TargetKind
    options: tuple[tuple[str, str], ...]
    processor: Processor = field(compare=False)
    limits: Limits = field(compare=False)
    hints: Mapping[str, str] = field(compare=False)
    host: Target | None = field(compare=False)

    def __init__(self, target: Spec = "llvm", host: Spec | None = None) -> None:
        if isinstance(target, Mapping):
            host, target = host or target.get("host"), _spelled(target)
        kind, options, hints = _parse(target)
        host = host or hints.pop("host", None) or getattr(target, "host", None)
        object.__setattr__(self, "hints", hints)
        object.__setattr__(self, "host", Target(host) if host else None)
        object.__setattr__(self, "kind", kind)
        object.__setattr__(self, "options", tuple(options.items()))
        limits = {name: value for name, value in options.items() if name in LIMITS}
        chip = {name: value for name, value in options.items() if name not in LIMITS}
        processor = find_gpu(kind.base, **chip) if self.is_gpu else find_processor(**chip)
        object.__setattr__(self, "processor", processor)
        if kind.base == "rocm" and processor.warp_size < kind.limits.thread_warp_size:
            limits.setdefault("thread_warp_size", str(processor.warp_size))
        object.__setattr__(self, "limits", kind.limits.changed(**limits))

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        """The target of this thread's innermost `with target:` block."""
        if entered := _entered.get():
            return entered[-1]
        if not allow_none:
            advice = 'Run this inside `with tl.target.Target("cuda"):`, or whichever you build for.'
            raise TargetError(diagnosis("there is no current target", advice))
        return None

    def __enter__(self) -> Target:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *failure: object) -> None:
        _entered.set(_entered.get()[:-1])

    @property
    def keys(self) -> tuple[str, ...]:
        given = (key for name in ("keys", "device") for key in self._listed(name))
        return tuple(dict.fromkeys([*given, *self.kind.keys]))

    @property
    def attrs(self) -> dict[str, object]:
        """Its options and limits by name, as TVM has them."""
        limits = {name: getattr(self.limits, name) for name in LIMITS if name in self.kind.options}
        lists = {name: found for name in ("mattr", "libs") if (found := self._listed(name))}
        return {**dict(self.options), **self.hints, **limits, **lists}

    mcpu = property(lambda self: self.attrs.get("mcpu", ""))
    arch = property(lambda self: self.attrs.get("arch", ""))
    model = property(lambda self: self.attrs.get("model", "unknown"))
    device_name = property(lambda self: self.attrs.get("device", ""))
    mattr = property(lambda self: self._listed("mattr"))
    libs = property(lambda self: self._listed("libs"))
    id = property(lambda self: self.kind)
    target_name = property(lambda self: self.kind.name)

    def get_target_device_type(self) -> int:
        return self.kind.device_type

    def with_host(self, host: Spec | None = None) -> Target:
        return Target(self, host)

    def export(self) -> dict[str, Any]:
        """The dict that `Target` takes."""
        host = {"host": self.host.export()} if self.host else {}
        return {"kind": self.kind.name, **dict(self.options), **self.hints, **host}

    def _listed(self, name: str) -> list[str]:
        value = dict(self.options).get(name) or self.hints.get(name)
        return value.split(",") if value else []

    @property
    def is_gpu(self) -> bool:
        return "gpu" in self.kind.keys

    @property
    def max_num_threads(self) -> int:
        """In one block. Where there is no limit, it is the greatest index."""
        return self.limits.max_num_threads

    @property
    def max_shared_memory_per_block(self) -> int:
        """In bytes. Where there is no limit, it is the greatest index."""
        return self.limits.max_shared_memory_per_block

    @property
    def thread_warp_size(self) -> int:
        """How many threads can shuffle values among themselves. With 1, none can."""
        return self.limits.thread_warp_size

    @property
    def has_tensor_cores(self) -> bool:
        """Whether it has `mma.sync`, `ldmatrix` and `cp.async`.

        Plain "cuda" has, unless this machine has a GPU that does not.
        """
        if self.kind.base not in ("cuda", "nvptx") or self.thread_warp_size != WARP:
            return False
        version = int(self.cpu.strip("sm_af")) if self.cpu else oldest_local_gpu()
        return version is None or version >= FIRST_ARCHITECTURE

    @property
    def architecture(self) -> str:
        """`"x86_64"` or `"aarch64"`, or for a GPU `"nvptx64"`, `"amdgcn"` or `"spir64"`."""
        return self.processor.architecture

    @property
    def triple(self) -> str:
        return self.processor.triple

    @property
    def cpu(self) -> str:
        return self.processor.cpu

    @property
    def features(self) -> str:
        """What LLVM is told on top of the CPU's name, such as `"+avx2,-fma"`."""
        return self.processor.features

    def has_feature(self, name: str) -> bool:
        """Whether the CPU or the options give the feature that LLVM calls `name`."""
        return name in self.processor.enabled

    @cached_property
    def machine(self) -> Cpu:
        """What its CPU has, and what things cost there."""
        return cpu_of(self.processor, self.runs_here)

    @property
    def vector_bytes(self) -> int:
        """The width of the widest vector register."""
        return self.machine.vector_bytes

    def can_mask(self, itemsize: int) -> bool:
        """Whether one instruction loads or stores only some lanes of `itemsize` bytes each."""
        return self.has_feature("avx512bw") or (self.has_feature("avx") and itemsize >= 4)

    @property
    def runs_here(self) -> bool:
        """Whether this machine's CPU can execute the target's code."""
        return not self.is_gpu and host_processor().can_run(self.processor)

    @property
    def built_in(self) -> str:
        """A spelling that generates the same code, and needs no registered kind."""
        limits = {name: getattr(self.limits, name) for name in LIMITS if name in self.kind.options}
        options = dict(self.options) | limits
        words = [f"-{name}={value}" for name, value in options.items() if value != NO_LIMIT]
        return " ".join([self.kind.base, *words])

    def __str__(self) -> str:
        options = *self.options, *self.hints.items()
        return " ".join([self.kind.name, *(f"-{name}={value}" for name, value in options)])

    def __repr__(self) -> str:
        return f"Target({str(self)!r})"


Spec = str | Target | Mapping[str, Any]


def _spelled(config: Mapping[str, Any]) -> str:
    words = [str(config.get("kind", ""))]
    for name, value in config.items():
        if name not in ("kind", "host") and value not in ("", []):
            items = value if isinstance(value, list | tuple) else [value]
            words.append(f"-{name}={','.join(map(str, items))}")
    return " ".join(words)


def _parse(spec: object) -> tuple[TargetKind, Mapping[str, str], dict[str, str]]:
    """The kind, its options and the hints."""
    if not isinstance(spec, str | Target):
        raise TargetError(
            diagnosis(f"cannot use a {type(spec).__name__} as a target", "Use a string: 'llvm'.")
        )
    name, *words = str(spec).split() or [""]
    if name not in KINDS:
        raise TargetError(diagnosis(f"unknown target {name!r}", f"Use one of: {', '.join(KINDS)}."))
    kind = KINDS[name]
    given: dict[str, str] = {}
    hints: dict[str, str] = {}
    for word in words:
        option, _, value = word.lstrip("-").partition("=")
        option = "mtriple" if option == "target" else option  # As in TVM 0.6.
        if word.startswith("-") and option in _HINTS:
            hints[option] = value or "1"
            continue
        if not word.startswith("-") or option not in kind.options or not value:
            known = ", ".join(f"-{option}=..." for option in kind.options) or "no options"
            raise TargetError(
                diagnosis(f"unknown option {word!r} of target {name!r}", f"It takes {known}.")
            )
        if option in given:
            raise TargetError(
                diagnosis(f"option -{option} is given twice in {spec!r}", "Give it once.")
            )
        given[option] = value
    return kind, {option: given[option] for option in kind.options if option in given}, hints
