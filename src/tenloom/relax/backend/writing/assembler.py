"""Appending instructions to a program, each with the checks of sizes that make it safe."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import INDEX, INT64
from tenloom.ir.expr import ONE, ZERO, Expr, IntImm, Var
from tenloom.ir.function import Function
from tenloom.ir.index import INDEX_LIMIT, as_index
from tenloom.ir.stmt import Check
from tenloom.ir.visit import ordered, substitute
from tenloom.relax.backend import program as p
from tenloom.relax.backend.program import Fault, Home, Instruction, Message, Value
from tenloom.relax.sizes import are_equal, may_be_negative
from tenloom.relax.sizes import size as normal_size
from tenloom.runtime.shapes import SizeSolver
from tenloom.runtime.signature import scalar_limits

_MOST_ELEMENTS = INDEX_LIMIT >> 3


@dataclass
class _Stretch:
    """Instructions that set no variable. The checks that wait for the `defined` ones go first."""

    defined: frozenset[Var] = frozenset()
    checks: list[p.Require] = field(default_factory=list)
    rest: list[Instruction] = field(default_factory=list)


class Assembler:
    """It puts each check as early in its body as its variables allow, and makes it only once."""

    def __init__(self, name: str, inputs: Sequence[Value]) -> None:
        self.name = name
        self.block_count = 0
        self._stretches = [_Stretch()]
        self._checked: set[object] = {
            tuple(x.shape) for x in inputs if x.dtype and not any(n.operands for n in x.shape)
        }
        self._solved: dict[object, list[Expr]] = {}
        self._origins = {
            x.var: f", from axis {x.axis} of '{x.buffer.name}'"
            for x in SizeSolver(p.prototype(name, inputs)).plan
        }
        for value in inputs:
            self.checked(value)

    def new_block(self) -> int:
        """The number of a block that nothing uses yet."""
        self.block_count += 1
        return self.block_count - 1

    def emit(self, instruction: Instruction, defined: Sequence[Var] = ()) -> None:
        """Append an instruction, after which the variables that it has `defined` can be used."""
        self._stretches[-1].rest.append(instruction)
        if defined:
            self._stretches.append(_Stretch(frozenset(defined)))

    @contextmanager
    def nested(self) -> Iterator[list[Instruction]]:
        """What is emitted inside goes to the list, as the body of a branch or a loop."""
        body: list[Instruction] = []
        outer = self._stretches, self._checked
        self._stretches, self._checked = [_Stretch()], set(self._checked)
        yield body
        body += self._body()
        self._stretches, self._checked = outer

    def read(self, variables: Sequence[Var], source: Value) -> None:
        """Take sizes from the elements of a tensor."""
        self._origins |= dict.fromkeys(variables, f", as read from '{source.name}'")
        self.emit(p.Read(variables, source), variables)

    def require(self, condition: Expr, fault: Fault, what: Message, explains: bool = True) -> None:
        """Fail with `what` unless a comparison holds. It `explains` each variable's value."""
        if condition in self._checked:
            return
        self._checked.add(condition)
        message: list[str | Expr] = [f"in '{self.name}', ", *what]
        room = Check.MAX_VALUES - sum(isinstance(part, Expr) for part in what)
        for var in ordered(condition.free_vars)[:room] if explains else ():
            message += f"\n'{var.name}' is ", var, f"{self._origins.get(var, '')}."
        used = condition.free_vars.union(*(x.free_vars for x in what if isinstance(x, Expr)))
        waiting = (x for x in reversed(self._stretches) if x.defined & used)
        next(waiting, self._stretches[0]).checks.append(p.Require(condition, fault, message))

    def require_equal(self, role: str, wanted: Expr, actual: Expr) -> None:
        """Refuse the arguments of the call unless two sizes are equal."""
        if wanted is not actual:
            what = f"{role} must be ", wanted, ", but is ", actual
            self.require(e.EQ(wanted, actual), Fault.ARGUMENT, what)

    def checked(self, value: Value) -> Value:
        """`value`, whose extents are then not negative, and not too many for any memory."""
        shape = tuple(value.shape)
        if shape in self._checked:
            return value
        what = f"'{value.name}' would have the shape {shape}"
        if value.dtype:
            self._checked.add(shape)
            known = math.prod(max(x.value, 1) for x in shape if isinstance(x, IntImm))
            factors = [ops.maximum(x, ONE) for x in shape if not isinstance(x, IntImm)]
            if factors or known > _MOST_ELEMENTS:
                most = IntImm(INDEX, _MOST_ELEMENTS // known)
                self.require(e.LE(reduce(e.Mul, factors or [ONE]), most), Fault.MEMORY, [what])
        # A tensor's extents cannot overflow by now, but a shape's still may.
        is_doubtful = may_be_negative if value.dtype else lambda extent: bool(extent.operands)
        if doubtful := [x for x in shape if is_doubtful(x)]:
            shown: Message = [part for x in shape for part in (", ", x if x.free_vars else f"{x}")]
            if sum(isinstance(part, Expr) for part in shown) <= Check.MAX_VALUES:
                shown = " = (", *shown[1:], ",)" if len(shape) == 1 else ")"
            else:
                shown = ()
            self.require(e.LE(ZERO, reduce(e.Min, doubtful)), Fault.ARGUMENT, [what, *shown])
        return value

    def allocate(self, value: Value) -> Value:
        """`value`, with room in its block."""
        self.emit(p.Allocate(self.checked(value)))
        return value

    def call(self, name: str, kernel: Function, args: Sequence[Any], **notes: Any) -> None:
        """Call the lowered `kernel`, checking here all that its own entry would."""
        key = kernel, *(tuple(x.shape) if isinstance(x, Value) else x for x in args)
        if key not in self._checked:
            self._checked.add(key)
            self._solved[key] = self._kernel_sizes(name, kernel, args)
        self.emit(p.KernelCall(name, args, self._solved[key], **notes))

    def finished(
        self,
        keywords: Sequence[str],
        params: Any,
        result: Any,
        line: str,
        state: Mapping[Value, Value] = {},
    ) -> p.Program:
        """The program. A result that shares its memory with anything else is copied.

        `state` has the new value of each parameter that is written. They all change at once.
        """
        taken: set[int] = set()

        def owned(nest: Any) -> Any:
            if not isinstance(nest, Value):
                return list(map(owned, nest))
            if nest.dtype is None:
                return nest
            if nest.home is not Home.BLOCK or nest.place in taken:
                self.emit(p.Copy(block := self.new_block(), nest, ZERO))
                nest = replace(nest, home=Home.BLOCK, place=block)
            taken.add(nest.place)
            return nest

        result = owned(result)
        places = [x.place for x in state]
        commits = [
            p.Commit(old, owned(new) if new.home is Home.PARAMETER else new)
            for old, new in state.items()
            if (new.home, new.place) != (old.home, old.place)
        ]
        body = [*self._body(), *commits]
        return p.Program(self.name, keywords, params, body, result, self.block_count, line, places)

    def _body(self) -> list[Instruction]:
        return [x for stretch in self._stretches for x in (*stretch.checks, *stretch.rest)]

    def _kernel_sizes(self, name: str, kernel: Function, args: Sequence[Any]) -> list[Expr]:
        given = dict(zip(kernel.params, args, strict=True))
        sizes = {param: arg for param, arg in given.items() if isinstance(param, Var)}
        for var, size in sizes.items():
            self._require_within(name, var, size)
        for x in SizeSolver(kernel).plan:
            sizes[x.var] = given[x.buffer].shape[x.axis]
            if not x.is_plain:
                rest = ops.subtract(sizes[x.var], substitute(x.offset, sizes))
                quotient = ops.floordiv(rest, substitute(x.coefficient, sizes))
                sizes[x.var] = as_index(normal_size(quotient))
                self._require_within(name, x.var, sizes[x.var])
        for buffer in kernel.buffers:
            arg = given[buffer]
            for axis, (extent, actual) in enumerate(zip(buffer.shape, arg.shape, strict=True)):
                if not are_equal(wanted := substitute(extent, sizes), actual):
                    role = f"axis {axis} of '{arg.name}', given to '{name}',"
                    self.require_equal(role, wanted, actual)
        return [sizes[var] for var in kernel.sizes]

    def _require_within(self, kernel: str, var: Var, size: Expr) -> None:
        least, most = scalar_limits(var)
        most = min(most, INT64.limits[1])
        if isinstance(size, IntImm) and least <= size.value <= most:
            return
        what = f"the size '{var.name}' of '{kernel}' must be from {least} to {most}, but is ", size
        if size.operands or isinstance(size, IntImm):
            self.require(e.LE(IntImm(INDEX, least), size), Fault.ARGUMENT, what)
        if most < INT64.limits[1]:
            self.require(e.LE(size, IntImm(INDEX, most)), Fault.ARGUMENT, what)
