"""What a kernel takes: its parameters, its sizes, and what it demands of them on entry."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tenloom.analysis.context import entry_facts
from tenloom.arith.facts import Facts
from tenloom.arith.poly import poly
from tenloom.arith.simplify import simplify
from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import LE, ONE, TRUE, ZERO, Expr, SizeVar, Var
from tenloom.ir.index import INDEX_LIMIT, as_index
from tenloom.ir.stmt import Check
from tenloom.ir.visit import ordered, substitute
from tenloom.schedule.relations import Split, stretching
from tenloom.schedule.schedule import Schedule
from tenloom.schedule.stage import Stage, original
from tenloom.tensor.axis import AxisVar, IterVar
from tenloom.tensor.tensor import PlaceholderOp, Tensor


@dataclass(frozen=True)
class Stretched:
    """An argument whose axes of extent 1 give their one element, whatever the index."""

    tensor: Tensor


class Interface:
    """The user's sizes become indices here, whatever their type. Scalar arguments keep theirs."""

    def __init__(self, schedule: Schedule, args: Sequence[Any]) -> None:
        self.stretched: set[Tensor] = set()
        if isinstance(args, list):
            self.stretched = {arg.tensor for arg in args if isinstance(arg, Stretched)}
            args = [arg.tensor if isinstance(arg, Stretched) else arg for arg in args]
        check_arguments(args, schedule)
        tensors = [arg for arg in args if isinstance(arg, Tensor)]
        exprs = [*schedule.positive, *(extent for tensor in tensors for extent in tensor.shape)]
        used = {var for expr in exprs for var in expr.free_vars}
        used = used.union(*(stage.op.free_vars for stage in schedule.created))
        scalars = {arg for arg in args if isinstance(arg, Var)}
        self.sizes: dict[Var, Expr] = {
            var: Var(var.name) for var in ordered(used - scalars) if var.dtype.is_integer
        }
        self.facts = Facts()
        self._shapes: dict[Tensor, tuple[Expr, ...]] = {}
        self.buffers: dict[Tensor, Buffer] = {}
        params: list[Buffer | Var] = []
        for arg in args:
            if isinstance(arg, Tensor):
                tensor = original(schedule, arg) if arg in schedule else arg
                arg = self.buffers[tensor] = Buffer(arg.name, arg.dtype, self.shape_of(arg))
            params.append(arg)
        self.params = tuple(params)
        # An argument that is inlined or attached is never whole in memory, yet the caller must get
        # it. So it is computed a second time.
        stages = [schedule[tensor] for tensor in self.buffers if tensor in schedule]
        self.repeated = [x.origin_op for x in stages if x.is_inlined or x.attachment]
        self.facts = entry_facts(self.params)
        self.checks: list[Check] = []
        for var in ordered(used | scalars):
            if isinstance(var, SizeVar):
                self._require(var, ZERO, f"the size '{var}'")
        for factor, role in schedule.positive.items():
            self._require(factor, ONE, role)
        for stage in schedule.created:
            for root in stage.op.root_axes if stage.relations else ():
                self._limit_product(stage, root)

    def index(self, value: Expr) -> Expr:
        """An integer in the user's sizes, as an index in the kernel's."""
        return simplify(substitute(as_index(value), self.sizes), self.facts)

    def shape_of(self, tensor: Tensor) -> tuple[Expr, ...]:
        if tensor not in self._shapes:
            self._shapes[tensor] = tuple(map(self.index, tensor.shape))
        return self._shapes[tensor]

    def _limit_product(self, stage: Stage, root: IterVar) -> None:
        """Tiles of tiles multiply their factors. Those made of sizes are small enough."""
        outers = stretching(stage.relations, root)
        splits = [x for x in stage.relations if isinstance(x, Split) and x.parent in outers]
        product: Expr = ONE
        most = 1.0
        for factor in (self.index(x.size) for x in splits):
            if factor.free_vars.issubset(self.params):
                most *= self.facts.most(poly(factor))
                if most > 4 * INDEX_LIMIT and product is not ONE:
                    message = f"the factors of axis '{root}' of '{stage.name}' multiply past 2**62"
                    fits = ops.less_equal(factor, ops.floordiv(4 * INDEX_LIMIT, product))
                    self.checks.append(Check(fits, (f"{message}, with '{factor}' = ", factor)))
                product = ops.multiply(product, factor)

    def _require(self, value: Expr, least: Expr, role: str) -> None:
        index = self.index(value)
        condition = simplify(LE(least, index), self.facts)
        if condition is not TRUE:
            message = f"{role} must be at least {least}, but '{index}' is ", index
            self.checks.append(Check(condition, message))
            self.facts = self.facts.assuming(ops.as_condition(condition))


def check_arguments(args: Sequence[Any], schedule: Schedule) -> None:
    if not isinstance(args, list | tuple):
        raise ArgumentError(
            diagnosis(f"the kernel's arguments are {args!r}", "Pass a list, such as [A, B, C].")
        )
    seen: set[Tensor | Var] = set()
    for position, arg in enumerate(args):
        if not isinstance(arg, Tensor | Var) or isinstance(arg, AxisVar):
            raise ArgumentError(
                diagnosis(
                    f"argument {position} of the kernel has the type {type(arg).__name__}",
                    "List tensors, and scalars made with te.var.",
                )
            )
        if arg in seen:
            raise ArgumentError(diagnosis(f"'{arg.name}' is listed twice among the arguments"))
        seen.add(arg)
        if isinstance(arg, Tensor) and not (arg in schedule or isinstance(arg.op, PlaceholderOp)):
            raise ArgumentError(
                diagnosis(
                    f"the schedule does not compute '{arg.name}', so nothing would write it",
                    "Give te.create_schedule a list of every output, or leave it out here.",
                )
            )
