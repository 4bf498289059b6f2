"""Instruction selection: covering a stage's formula with intrinsics, transfers and scalar loops.

Each part of the formula gets a buffer. The cheapest cover is found from the root down, with a memo.

    D[i, j] = max(C[i, j] + Bias[j], 0)        D           global    DMA
                                                 max(., 0)   UB        vector maximum
                                                   C + .       UB        vector add
                                                     Bias[j]     UB        DMA
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from tenloom.auto.device import costs
from tenloom.auto.device.dataflow import DeviceFlow, is_move, moved
from tenloom.auto.device.memories import GLOBAL, Memories
from tenloom.auto.device.parts import Axes, Demand, Part, is_last
from tenloom.auto.pairing import Pairing, pairings, unified
from tenloom.auto.pattern import Pattern, cost
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import Expr, Read, Var
from tenloom.ir.visit import choice, substitute, walk
from tenloom.schedule.rewriting.precomputing import compute_op, obstacle
from tenloom.schedule.stage import Stage
from tenloom.tensor.intrinsic import TensorIntrin
from tenloom.tensor.reduction import Reduce

_MAX_PAIRINGS = 12


class _Misfit(Exception):
    """Why an intrinsic that matches cannot be used."""


class Selector:
    """Covers one stage. `resident` has the covers of the stages that it finds in a scope.

    With `is_rigid`, each buffer is taken to be one tile of its intrinsic, whatever that declares.
    """

    def __init__(
        self,
        pattern: Pattern,
        flow: DeviceFlow,
        memories: Memories,
        intrinsics: Sequence[TensorIntrin],
        resident: Mapping[Stage, Part],
        is_rigid: bool,
    ) -> None:
        self._pattern, self._op, self._extents = pattern, compute_op(pattern.stage), pattern.extents
        self._flow, self._memories, self._intrinsics = flow, memories, intrinsics
        self._resident, self._is_rigid = resident, is_rigid
        self._delivered = cache(self._cheapest)

    def cover(self, scope: str | None) -> Part:
        """The stage's own part, in `scope` or wherever it is cheapest."""
        value = None if self._op.formula.combiner else self._op.formula.values[0]
        return self._delivered(value, tuple(self._op.axis), scope, False)

    def _cheapest(self, value: Expr | None, axes: Axes, scope: str | None, copied: bool) -> Part:
        """With `copied`, the last step is a transfer, so that the buffer serves one intrinsic."""
        options = []
        if value is not None and (read := moved(value)) is not None:
            options.append(self._fetched(value, read, axes, scope or self._memories.home))
        for part in self._computed(value, axes, scope):
            is_there = part.axes == axes and scope in (None, part.scope)
            is_usable = is_there and not (copied or part.blocks)
            options.append(part if is_usable else self._relayed(part, axes, scope))
        return min(options, key=lambda part: part.cost)

    def _computed(self, value: Expr | None, axes: Axes, scope: str | None) -> Iterator[Part]:
        natural = tuple(axis for axis in self._op.root_axes if axis in set(axes))
        place = self._memories.home if scope is None or scope == GLOBAL else scope
        reasons = []
        for intrin in self._intrinsics:
            found = pairings(self._pattern, intrin, None if value is None else (value, natural))
            whys = list[str]()
            for pairing in [x for x in found if _does_work(x, value)][:_MAX_PAIRINGS]:
                try:
                    yield self._instruction(pairing, value, (axes, natural), place)
                    whys.insert(0, "it would take longer")
                except _Misfit as misfit:
                    whys.append(str(misfit))
            if value is None and not found and any(unified(intrin, self._op.formula)):
                whys.append("a range or a where would vary within its tile")
            reasons += [f"'{intrin.name}' matches, but {why}" for why in whys]
        if value is None or not is_move(value):
            reasons.append(_unmatched(self._op.body[0] if value is None else value))
            yield self._scalar(value, natural, reasons[0])

    def _instruction(
        self, pairing: Pairing, value: Expr | None, layouts: Sequence[Axes], place: str
    ) -> Part:
        """The part that an intrinsic computes, in the first of the `layouts` that suits it."""
        intrin, dtype = pairing.intrin, pairing.intrin.op.dtypes[0]
        if intrin.op.dtypes != (self._op.dtypes if value is None else (value.dtype,)):
            raise _Misfit(f"its result is {dtype}")
        if any(choice(x) and x.has_load for x in walk(*pairing.scalars.values())):
            raise _Misfit("its scalar would have to be read outside its condition")
        if value is None and intrin.reduce_update is None and not pairing.takes_all_terms:
            raise _Misfit("it has no update, and the reduction is more than one of its tiles")
        formals = list(intrin.op.axis)
        if len(formals) <= len(layouts[0]) and all(map(pairing.is_idle, formals)):
            formals = []  # Any element of the buffer will do for its one result.
        result = Demand(pairing, formals, intrin.buffers[-1], self._is_rigid)
        if (axes := next(filter(result.suits, layouts), None)) is None:
            own = [x for x in result.tile if x in self._extents]
            if value is not None and own and not is_last(own[-1], layouts[-1], self._extents):
                raise _Misfit("each of its operands would have to be transposed")
            axes = (*(x for x in layouts[-1] if x not in set(result.tile)), *result.tile)
        operands: dict[Expr, Part] = {}
        for formal, declared in zip(intrin.inputs, intrin.buffers, strict=False):
            given, dimensions = (
                pairing.operands[formal],
                [*filter(None, pairing.dimensions(formal))],
            )
            if len(set(dimensions)) < formal.ndim:
                raise _Misfit(f"the indices of its '{formal.name}' are not plain axes")
            demand = Demand(pairing, dimensions, declared, self._is_rigid)
            if not (isinstance(given, Read) and self._is_in_place(given, demand)):
                part = self._operand(given, demand)
                first = operands.setdefault(given, part)
                if (first.axes, first.scope) != (part.axes, part.scope):
                    raise _Misfit(f"it would take {given} from two places")
        total = pairing.calls * costs.call(pairing, self._extents)
        total += sum(x.cost for x in operands.values())
        scope = place if result.declared.scope() == GLOBAL else result.declared.scope()
        return result.met_by(
            Part(value, dtype, axes, scope, total, 0, (*operands.values(),), pairing)
        )

    def _operand(self, value: Expr, demand: Demand) -> Part:
        tile, scope = demand.tile, demand.declared.scope()
        axes = (*(x for x in self._axes_of(value) if x not in set(tile)), *tile)
        if obstacle(self._op, value, [x for x in axes if x in self._extents]):
            raise _Misfit(f"{value} may be out of range where it is not used")
        wanted = None if scope == GLOBAL else scope
        return demand.met_by(self._delivered(value, axes, wanted, not demand.is_loose))

    def _is_in_place(self, read: Read, demand: Demand) -> bool:
        """Whether an intrinsic can take an operand from where it already is."""
        source = self._resident.get(self._pattern.producer(read))
        scope, aligned = (source.scope, source.aligned) if source else (GLOBAL, 1)
        if demand.declared.scope() not in (GLOBAL, scope) or not demand.is_loose:
            return False
        own = self._renamed(read)
        plain = zip(self._pattern.plain_axes(own), self._pattern.indices(own), strict=True)
        axes = [axis for axis, index in plain if index.terms]
        is_aligned = aligned % demand.declared.offset_factor == 0
        return is_aligned and all(axes) and demand.suits([*filter(None, axes)])

    def _scalar(self, value: Expr | None, axes: Axes, reason: str) -> Part:
        """Loops that do the root's operation, and read the operands that units can compute."""
        op = self._op
        root = op.formula.values[0] if value is None else value
        steps = self._pattern.volume(op.root_axes if value is None else axes)
        rate, total, operands = costs.SCALAR + cost(root), 0.0, []
        terms = [root] * bool(op.reduce_axis) if value is None else root.operands
        for term in dict.fromkeys(x for x in terms if x.has_load and x.dtype != INDEX):
            if not (is_move(term) or obstacle(op, term, self._axes_of(term))):
                part = self._delivered(term, self._axes_of(term), None, False)
                if any(x.pairing for x in part.parts()) and part.cost < steps * cost(term):
                    rate, total = rate - cost(term) + 1, total + part.cost
                    operands.append(part)
        dtype, home = op.dtypes[0] if value is None else value.dtype, self._memories.home
        return Part(
            value, dtype, axes, home, total + steps * rate, rate, (*operands,), None, reason
        )

    def _fetched(self, value: Expr, read: Read, axes: Axes, scope: str) -> Part:
        """Transfers of a read. The first of them rearranges and pads it."""
        source = self._resident.get(self._pattern.producer(read))
        stride: int | None = 1
        if (last := self._long_axes(axes)[-1:]) and not self._flow.packed_order(
            self._pattern, read, axes
        ):
            stride = self._pattern.stride(self._renamed(read), last[0])
        first = Part(value, value.dtype, axes, source.scope if source else GLOBAL, 0)
        return self._transfers(replace(first, is_load=not source), (), axes, scope, stride)

    def _relayed(self, part: Part, axes: Axes, scope: str | None) -> Part:
        last = self._long_axes(axes)[-1:]
        is_dense = all(is_last(x, part.axes, self._extents) for x in last if x in set(part.axes))
        stride = 1 if is_dense else costs.ANY_STRIDE
        return self._transfers(part, (part,), axes, scope or self._memories.home, stride)

    def _transfers(
        self, part: Part, operands: tuple[Part, ...], axes: Axes, scope: str, stride: int | None
    ) -> Part:
        """The parts along the route from `part` to `scope`. The first has these `operands`."""
        shape, dtype = [self._extents.get(axis, 1) for axis in axes], part.dtype
        for hop in self._memories.route(part.scope, scope, dtype):
            is_moved = stride is not None and self._memories.moves(part.scope, hop, dtype, stride)
            rate = costs.transfer(dtype, stride, shape) if is_moved else costs.SCALAR + 1
            total = part.cost + math.prod(shape) * rate
            part = Part(part.value, dtype, axes, hop, total, rate, operands, is_load=part.is_load)
            operands, stride = (part,), 1
        return part

    def _axes_of(self, value: Expr) -> Axes:
        return tuple(axis for axis in self._op.root_axes if axis.var in value.free_vars)

    def _long_axes(self, axes: Axes) -> Axes:
        return tuple(axis for axis in axes if self._extents.get(axis, 1) > 1)

    def _renamed(self, read: Read) -> Read:
        """In the pattern's variables."""
        own = substitute(read, {axis.var: var for axis, var in self._pattern.vars.items()})
        assert isinstance(own, Read)
        return own


def _does_work(pairing: Pairing, value: Expr | None) -> bool:
    """Whether it does more than copy its operand, or store one element that the core worked out."""
    is_copy = any(operand is value for operand in pairing.operands.values())
    return not is_copy and any(pairing.axes.values())


def _unmatched(value: Expr) -> str:
    """The operation at the root, on operands that are only named."""
    if isinstance(value, Reduce):
        return f"no intrinsic computes a {value.combiner.name} of {value.dtype}"
    if not value.has_load:
        return f"no intrinsic fills a buffer with {value}"
    named = zip(value.operands, "abcdefgh", strict=False)
    operands = [Var(name, x.dtype) if x.free_vars or x.has_load else x for x, name in named]
    types = " and ".join(dict.fromkeys(x.dtype for x in operands))
    return f"no intrinsic computes {value.with_operands(operands)} of {types}"
