"""What every back end needs, whatever language it writes."""

from __future__ import annotations

import math
import re
from collections import Counter
from dataclasses import dataclass
from functools import reduce

from tenloom.errors import TargetError, diagnosis
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import Expr, IntImm, Mul
from tenloom.ir.foreign import Address, ForeignCall, Language
from tenloom.ir.function import Function
from tenloom.ir.stmt import Allocate, Block, Check, Evaluate
from tenloom.ir.visit import expressions, has_load, statements, walk

ALIGNMENT = 64
# For a kernel and its tasks together. It is half of the smallest default stack, which is musl's.
STACK_BYTES = 64 * 1024
_STACK_BYTES_EACH = 16 * 1024


@dataclass(frozen=True)
class KernelSource:
    """A module's text, its kernel's name, and what the numbers that it reports stand for."""

    text: str
    symbol: str
    checks: tuple[Check, ...]
    python_calls: tuple[ForeignCall, ...]


def shown_values(check: Check) -> tuple[Expr, ...]:
    """The values in a check's message, which follow its number in the failure record."""
    values = check.exprs[1:]
    if len(values) > Check.MAX_VALUES:
        raise TargetError(
            diagnosis(
                f"the message of the check of '{check.condition}' shows {len(values)} values",
                f"Show at most {Check.MAX_VALUES}.",
            )
        )
    return values


def foreign_calls(function: Function) -> list[ForeignCall]:
    nodes = walk(*expressions(function.body), enter=has_load)
    return [node for node in nodes if isinstance(node, ForeignCall)]


def passed(call: ForeignCall) -> list[Expr]:
    """What the callee receives: each argument, and for Python the layout after an `Address`."""
    values: list[Expr] = []
    for arg in call.args:
        values.append(arg)
        if isinstance(arg, Address) and arg.layout and call.language is Language.PYTHON:
            values.extend(arg.layout)
    return values


def describe(call: ForeignCall) -> str:
    return f"{call.name}({', '.join(arg.dtype for arg in call.args)}) -> {call.dtype}"


def with_used_results(function: Function) -> set[Expr]:
    """Every call whose result is used somewhere, among other nodes."""
    roots: list[Expr] = []
    for stmt in statements(function.body):
        is_call = isinstance(stmt, Evaluate) and isinstance(stmt.exprs[0], ForeignCall)
        roots += stmt.exprs[0].operands if is_call else stmt.exprs
    return set(walk(*roots, enter=has_load))


def defined_in_llvm(function: Function) -> set[str]:
    """The functions that the imported LLVM IR defines."""
    return set(re.findall(r'(?m)^\s*define [^@]*@"?([\w.$-]+)', "\n".join(function.llvm_imports)))


def stack_buffers(body: Block) -> set[Buffer]:
    """The buffers to put on the stack. The smallest, such as accumulators, get their place first.

    Each `Allocate` has a slot of its own, so one that cannot stay in registers spoils no other.
    """
    slots = Counter(stmt.buffer for stmt in statements(body) if isinstance(stmt, Allocate))
    sizes = {buffer: size for buffer in slots if (size := stack_bytes(buffer))}
    chosen, left = set(), STACK_BYTES
    for buffer in sorted(sizes, key=lambda buffer: sizes[buffer]):
        if sizes[buffer] * slots[buffer] <= left:
            chosen.add(buffer)
            left -= sizes[buffer] * slots[buffer]
    return chosen


def byte_count(buffer: Buffer) -> Expr:
    """Not `Buffer.size`, which folds constants and so would hide an overflow."""
    size: Expr = IntImm(INDEX, buffer.dtype.itemsize)
    return reduce(Mul, buffer.size_factors, size)


def stack_bytes(buffer: Buffer) -> int | None:
    """What the buffer would take of a frame, if it is fit for one."""
    size = constant_bytes(buffer, ALIGNMENT)
    return size if 0 < size <= _STACK_BYTES_EACH else None


def constant_bytes(buffer: Buffer, unit: int = 1) -> int:
    """Its size in whole units, of which it takes at least one. It is 0 if not constant."""
    elements = constant_elements(buffer)
    return 0 if elements is None else -(-max(elements * buffer.dtype.itemsize, 1) // unit) * unit


def constant_elements(buffer: Buffer) -> int | None:
    extents = [factor.value for factor in buffer.size_factors if isinstance(factor, IntImm)]
    return math.prod(extents) if len(extents) == len(buffer.size_factors) else None
