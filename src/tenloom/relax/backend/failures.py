"""Wording a failed instruction in the user's own names, for Python and for C alike."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

from tenloom.errors import ArgumentError, BoundsError, diagnosis
from tenloom.ir.function import Function
from tenloom.ir.stmt import Check
from tenloom.relax.backend.program import Fault, KernelCall, Program, Require, Value
from tenloom.runtime.slots import failure_text

_ERRORS = {Fault.ARGUMENT: ArgumentError, Fault.BOUNDS: BoundsError, Fault.MEMORY: MemoryError}
_CITATION = r" \((?:[^()\n]+:\d+|unknown line)\)"


def refusal(failed: Require, values: Iterable[int]) -> Exception:
    """The error of a check, given the values of the sizes in its message."""
    text = failure_text(Check(failed.condition, tuple(failed.message)), values)
    return _ERRORS[failed.fault](diagnosis(*text.split("\n")))


def in_step(text: str, program: Program, step: KernelCall, kernel: Function) -> str:
    """A kernel's message, as one call of it should say it.

    A kernel is shared by equal layers, and knows only the first one's names. One that an operator
    or fusion defined also cites the line of the build, where the user has nothing to change.
    """
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for param, arg in zip(kernel.params, step.args, strict=True):
        if isinstance(arg, Value) and param not in kernel.outputs:
            names[param.name][arg.name] = None
    if names:
        known = "|".join(map(re.escape, names))
        mention = rf"(?<=of ')(?:{known})(?=')|(?<=from ')(?:{known})(?=')|(?<= )(?:{known})(?=\[)"
        text = re.sub(mention, lambda found: "' or '".join(names[found[0]]), text)
    if not step.layers:
        return text.replace(f" ({program.line})", "")
    return f"{re.sub(_CITATION, '', text)}\n  {where(step.layers)}"


def where(layers: Iterable[str]) -> str:
    """A sentence that names the layers that something came from."""
    first, *others = map(repr, layers)
    return f"It is in the layer{'s' * bool(others)} {', '.join([first, *others])}."


def no_memory(program: Program, count: str) -> str:
    """What to say when `count` bytes cannot be had."""
    return f"'{program.name}' cannot allocate {count} bytes"
