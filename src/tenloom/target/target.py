"""Targets and their spelling."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tenloom.errors import TargetError, diagnosis
from tenloom.target.processor import Processor, find_processor, host_processor


@dataclass(frozen=True)
class TargetKind:
    """A family of targets: its name, the keys that select its schedules, and its options."""

    name: str
    keys: tuple[str, ...]
    options: tuple[str, ...] = ()


KINDS = {
    kind.name: kind
    for kind in (
        TargetKind("llvm", ("cpu",), ("mtriple", "mcpu", "mattr")),
        TargetKind("c", ("cpu",)),
        TargetKind("interp", ("cpu",)),
    )
}


@dataclass(frozen=True, init=False, repr=False)
class Target:
    """What to compile for: a kind, then options, as in `"llvm -mcpu=skylake-avx512"`.

    Plain `"llvm"` is the host CPU with all its features. `-mtriple` without `-mcpu` is the
    architecture's baseline. `-mattr=+a,-b` turns features on and off.
    """

    kind: TargetKind
    options: tuple[tuple[str, str], ...]
    processor: Processor = field(compare=False)

    def __init__(self, spec: str | Target = "llvm") -> None:
        kind, options = _parse(spec)
        object.__setattr__(self, "kind", kind)
        object.__setattr__(self, "options", tuple(options.items()))
        object.__setattr__(self, "processor", find_processor(**options))

    @property
    def keys(self) -> tuple[str, ...]:
        return self.kind.keys

    @property
    def architecture(self) -> str:
        """`"x86_64"` or `"aarch64"`."""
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

    @property
    def vector_bytes(self) -> int:
        """The width of the widest vector register."""
        return 64 if self.has_feature("avx512f") else 32 if self.has_feature("avx") else 16

    def can_mask(self, itemsize: int) -> bool:
        """Whether one instruction loads or stores only some lanes of `itemsize` bytes each."""
        return self.has_feature("avx512bw") or (self.has_feature("avx") and itemsize >= 4)

    @property
    def runs_here(self) -> bool:
        """Whether this machine can execute the target's code."""
        return host_processor().can_run(self.processor)

    def __str__(self) -> str:
        return " ".join([self.kind.name, *(f"-{name}={value}" for name, value in self.options)])

    def __repr__(self) -> str:
        return f"Target({str(self)!r})"


def _parse(spec: object) -> tuple[TargetKind, Mapping[str, str]]:
    if not isinstance(spec, str | Target):
        raise TargetError(
            diagnosis(f"cannot use a {type(spec).__name__} as a target", "Use a string: 'llvm'.")
        )
    name, *words = str(spec).split() or [""]
    if name not in KINDS:
        raise TargetError(diagnosis(f"unknown target {name!r}", f"Use one of: {', '.join(KINDS)}."))
    kind = KINDS[name]
    given: dict[str, str] = {}
    for word in words:
        option, _, value = word.lstrip("-").partition("=")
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
    return kind, {option: given[option] for option in kind.options if option in given}
