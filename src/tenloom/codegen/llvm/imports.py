"""Vets a user's LLVM code: imported modules, intrinsics, and the symbols that they need.

LLVM ends the process on an instruction that the CPU lacks, and on some malformed modules. So such
code is first compiled by `trial`, in a child process, once for each target.
"""

from __future__ import annotations

import ctypes
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from tenloom.codegen.llvm.values import VOID, Type, Value, global_name
from tenloom.errors import TargetError, diagnosis
from tenloom.target import Target
from tenloom.target.processor import run_apart

_CHOOSE_CPU = "If the CPU lacks the instruction, name one that has it with -mcpu or -mattr."


@dataclass(frozen=True)
class Signature:
    """A function's types, as LLVM spells them."""

    result: str
    params: tuple[str, ...]

    def __str__(self) -> str:
        return f"({', '.join(self.params)}) -> {self.result}"


@dataclass(frozen=True)
class Library:
    """What a kernel uses of its imported modules, known to compile for the target."""

    text: str
    signatures: Mapping[str, Signature]

    def link_into(self, text: str, target: Target) -> str:
        from tenloom.codegen.llvm import toolchain

        machine = toolchain.machine(target.triple, target.cpu, target.features)
        try:
            with toolchain.parsed(machine, text, self.text) as module:
                for name in self.signatures:
                    module.get_function(name).linkage = "internal"
                return str(module)
        except RuntimeError as error:
            what = "cannot link the imported LLVM IR into the kernel"
            raise TargetError(diagnosis(what, str(error).strip())) from None


def load(texts: Sequence[str], called: Iterable[str], target: Target) -> Library:
    """The functions named in `called` that the modules define, with all that those need.

    Of two definitions of one name, the later counts.
    """
    report = _trial(tuple(texts), tuple(sorted(called)), target)
    if "text" not in report:
        raise TargetError(
            diagnosis("the imported LLVM IR is malformed", *report["error"].splitlines())
        )
    if "error" in report:
        names, intrinsics = ", ".join(report["signatures"]), ", ".join(report["instructions"])
        raise TargetError(
            diagnosis(
                f"cannot compile the imported {names} for target '{target}'",
                report["error"],
                *([f"It uses {intrinsics}."] if intrinsics else []),
                _CHOOSE_CPU,
            )
        )
    for name in report["undefined"]:
        require_symbol(name, target)
    signatures = report["signatures"].items()
    return Library(report["text"], {name: Signature(x[0], tuple(x[1:])) for name, x in signatures})


def require_symbol(name: str, target: Target) -> None:
    if target.is_gpu:
        raise TargetError(
            diagnosis(
                f"a kernel calls {name!r}, but target '{target}' links no library",
                "Use one of te's functions, or define it in LLVM IR given to pragma 'import_llvm'.",
            )
        )
    if not _is_in_process(name):
        raise TargetError(
            diagnosis(
                f"unknown C symbol {name!r}",
                "Define it in LLVM IR given to pragma 'import_llvm', or load its library first",
                "with ctypes.CDLL(path, ctypes.RTLD_GLOBAL).",
            )
        )


def _is_in_process(name: str) -> bool:
    try:
        ctypes.CDLL(None)[name]
    except (AttributeError, ValueError):
        return False
    return True


def require_intrinsic(
    name: str, result: Type, args: Sequence[Value], description: str, target: Target
) -> bool:
    """Refuse a call that would not compile. Constants count, since some operands must be ones.

    Returns whether `name` is overloaded, so that LLVM adds the types to it.
    """
    unknown = TargetError(
        diagnosis(
            f"unknown LLVM intrinsic {name!r}", "Use a name such as 'llvm.fma' or 'llvm.ctpop.i32'."
        )
    )
    if not re.fullmatch(r"llvm\.[A-Za-z0-9_.]+", name):
        raise unknown
    given = [arg if arg.is_constant else Value(arg.type, f"%a{n}") for n, arg in enumerate(args)]
    params = ", ".join(str(arg) for arg in given if not arg.is_constant)
    call = f"call {result} {global_name(name)}({', '.join(map(str, given))})"
    body = f"{call}\n  ret void" if result == VOID else f"%result = {call}\n  ret {result} %result"
    text = f"define {result} @trial({params}) {{\n  {body}\n}}"
    report = _trial((text,), ("trial",), target)
    error = report.get("error")
    if error is None:
        missing = [helper for helper in report["undefined"] if not _is_in_process(helper)]
        if not missing:
            return f"@{name}." in report["text"]
        error = f"It needs {missing[0]}, which this process does not have."
    if "unknown intrinsic" in error:
        raise unknown
    if "text" in report:
        raise TargetError(
            diagnosis(f"cannot compile {description} for target '{target}'", error, _CHOOSE_CPU)
        )
    raise TargetError(
        diagnosis(
            f"the call {description} does not fit the LLVM intrinsic",
            re.sub(r"^LLVM IR parsing error\s.*?error: ", "", error).splitlines()[0],
            "Give it the types, and the constants, that LLVM's reference lists.",
        )
    )


@lru_cache(maxsize=256)
def _trial(texts: tuple[str, ...], entries: tuple[str, ...], target: Target) -> Mapping[str, Any]:
    """What `trial` reports, and an "error" if it did not live to the end."""
    request = [[target.triple, target.cpu, target.features], texts, entries]
    report, status, complaints = run_apart(Path(__file__).with_name("trial.py"), request)
    if status:
        last_words = complaints or f"LLVM stopped with status {status}."
        report["error"] = last_words.splitlines()[0] if report else last_words
    return report
