"""A graph as a list of instructions, which `codegen` compiles and `executor` runs in Python.

    program      params, body, result
    instruction  Require | Allocate | KernelCall | Read | Assign | Copy | Commit | Swap
                 | Branch | Loop

A size is an index expression. The parameters' shapes settle some of its variables, and `Read` and
`Assign` set the others. A tensor is a shape laid over a parameter, a constant or a block, so a
reshape is no instruction. A block is memory that grows on demand, and that a call's workspace
owns: nothing is freed, and a failure leaks nothing. Each result takes its block away with it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import BOOL, as_dtype
from tenloom.ir.expr import Expr, Var
from tenloom.ir.function import Function
from tenloom.runtime.support.locks import cached_property

Message = Sequence[str | Expr]  # Text, with the value of each size in its place.


class Home(StrEnum):
    """Where a value is. Stored programs hold these words."""

    PARAMETER = "parameter"
    CONSTANT = "constant"
    BLOCK = "block"
    SIZES = "sizes"  # A shape that is no parameter has no memory.


class Fault(StrEnum):
    """What a failed `Require` raises. Stored programs hold these words."""

    ARGUMENT = "argument"
    BOUNDS = "bounds"
    MEMORY = "memory"


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor, or a shape if it has no `dtype`. `place` numbers its home among those of a kind."""

    name: str
    dtype: str | None
    shape: Sequence[Expr]
    home: Home
    place: int = 0

    @property
    def itemsize(self) -> int:
        return as_dtype(self.dtype).itemsize


@dataclass(frozen=True, eq=False)
class Require:
    """Fail unless the comparison holds, with no overflow in its arithmetic.

    No other instruction checks for overflow, so each size that one uses has been through this.
    """

    condition: Expr
    fault: Fault
    message: Message


@dataclass(frozen=True, eq=False)
class Allocate:
    """Make the value's block large enough for it. What the block held is lost."""

    value: Value


@dataclass(frozen=True, eq=False)
class KernelCall:
    """Call a kernel. `sizes` are what it would solve from the shapes of `args`, in its order.

    `flops` and `traffic`, in bytes, are for profiles, and None where they cannot be counted.
    """

    kernel: str
    args: Sequence[Value | Expr]
    sizes: Sequence[Expr]
    layers: Sequence[str] = ()
    flops: Expr | None = None
    traffic: Expr | None = None


@dataclass(frozen=True, eq=False)
class Read:
    """Set each variable to an element of a tensor of integers or bools."""

    variables: Sequence[Var]
    source: Value


@dataclass(frozen=True, eq=False)
class Assign:
    """Set the variables, all at once."""

    variables: Sequence[Var]
    sizes: Sequence[Expr]


@dataclass(frozen=True, eq=False)
class Copy:
    """Put a tensor in a block, after the `position` tensors of its shape that are there already."""

    block: int
    source: Value
    position: Expr


@dataclass(frozen=True, eq=False)
class Commit:
    """Copy a tensor over a parameter that is state. Nothing that may fail comes after this."""

    state: Value
    source: Value


@dataclass(frozen=True, eq=False)
class Swap:
    """Exchange the memory of two blocks."""

    first: int
    second: int


@dataclass(frozen=True, eq=False)
class Branch:
    """Run `then` unless `condition` is zero, and otherwise the other body."""

    condition: Expr
    then: Sequence[Instruction]
    otherwise: Sequence[Instruction]


@dataclass(frozen=True, eq=False)
class Loop:
    """Run `body` until `condition` is zero, which it may be from the start."""

    condition: Expr
    body: Sequence[Instruction]


Instruction = Require | Allocate | KernelCall | Read | Assign | Copy | Commit | Swap | Branch | Loop


@dataclass(frozen=True, eq=False)
class Program:
    """`params` and `result` are values, in lists where the graph has tuples.

    `keywords` name the items of `params`. `line` is where the graph was built. `state` has the
    places of the parameters that it writes.
    """

    name: str
    keywords: Sequence[str]
    params: Sequence[Any]
    body: Sequence[Instruction]
    result: Any
    block_count: int
    line: str
    state: Sequence[int] = ()

    @cached_property
    def inputs(self) -> list[Value]:
        return list(flattened(self.params))

    @cached_property
    def outputs(self) -> list[Value]:
        return list(flattened(self.result))

    @cached_property
    def instructions(self) -> list[Instruction]:
        """Those in branches and loops too. Native code reports a failure by a place in this."""
        return list(_nested(self.body))

    @cached_property
    def steps(self) -> list[KernelCall]:
        return [x for x in self.instructions if isinstance(x, KernelCall)]

    @cached_property
    def kernels(self) -> list[str]:
        """The names of those that it calls."""
        return list(dict.fromkeys(step.kernel for step in self.steps))


def flattened(nest: Any) -> Iterator[Value]:
    """The values in nested lists."""
    if isinstance(nest, Value):
        yield nest
    else:
        for item in nest:
            yield from flattened(item)


def prototype(name: str, inputs: Sequence[Value]) -> Function:
    """A kernel with no body and those parameters, so that they are checked as a kernel's are."""
    buffers = [Buffer(x.name, as_dtype(x.dtype or BOOL), tuple(x.shape)) for x in inputs]
    return Function(name, tuple(buffers), ())


def _nested(body: Sequence[Instruction]) -> Iterator[Instruction]:
    for instruction in body:
        yield instruction
        match instruction:
            case Branch(_, then, otherwise):
                yield from _nested([*then, *otherwise])
            case Loop(_, inner):
                yield from _nested(inner)
