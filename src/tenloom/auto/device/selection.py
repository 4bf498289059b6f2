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
from dataclasses import dataclass, field, replace
from functools import cache

from tenloom.auto.device import costs
from tenloom.auto.device.dataflow import DeviceFlow, is_move, moved
from tenloom.auto.device.memories import GLOBAL, Memories
from tenloom.auto.pairing import Pairing, pairings, unified
from tenloom.auto.pattern import Pattern, cost
from tenloom.ir.dtype import INDEX, DType
from tenloom.ir.expr import Expr, Read, Var
from tenloom.ir.visit import substitute
from tenloom.schedule.precomputing import obstacle
from tenloom.schedule.stage import Stage
from tenloom.tensor.axis import IterVar
from tenloom.tensor.declared import DeclaredBuffer
from tenloom.tensor.intrinsic import TensorIntrin
from tenloom.tensor.tensor import Tensor

Axes = tuple[IterVar, ...]  # The stage's. One of an intrinsic's stands for a dimension of one.

_MAX_PAIRINGS = 12


@dataclass(frozen=True, eq=False)
class Part:
    """A buffer in `scope` that holds `value` over `axes`. With no `value`, the whole reduction.

    An intrinsic fills it if it has a `pairing`, scalar loops if it has a `reason`, and otherwise a
    transfer. Each element costs `rate`, but for an intrinsic. Its intrinsics need each axis to be
    a multiple of `multiples` and at most `limits`, and rows to start at multiples of `aligned`.
    """

    value: Expr | None
    dtype: DType
    axes: Axes
    scope: str
    cost: float
    rate: float = 0
    operands: tuple[Part, ...] = ()
    pairing: Pairing | None = None
    reason: str = ""
    is_load: bool = False
    multiples: Mapping[IterVar, int] = field(default_factory=dict)
    limits: Mapping[IterVar, int] = field(default_factory=dict)
    aligned: int = 1

    @property
    def is_transfer(self) -> bool:
        return not (self.pairing or self.reason)

    @property
    def reduces(self) -> bool:
        return self.value is None and not self.is_transfer

    def parts(self) -> Iterator[Part]:
        yield self
        for operand in self.operands:
            yield from operand.parts()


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
        self._pattern, self._flow, self._memories = pattern, flow, memories
        self._intrinsics, self._resident, self._is_rigid = intrinsics, resident, is_rigid
        self._delivered = cache(self._cheapest)

    def cover(self, scope: str | None) -> Part:
        """The stage's own part, in `scope` or wherever it is cheapest."""
        op = self._pattern.op
        value = None if op.formula.combiner else op.formula.values[0]
        return self._delivered(value, tuple(op.axis), scope, False)

    def _cheapest(self, value: Expr | None, axes: Axes, scope: str | None, copied: bool) -> Part:
        """With `copied`, the last step is a transfer, so that the buffer serves one intrinsic."""
        options = []
        if value is not None and (read := moved(value)) is not None:
            options.append(self._fetched(value, read, axes, scope or self._memories.home))
        for part in self._computed(value, axes, scope):
            is_there = part.axes == axes and scope in (None, part.scope) and not copied
            options.append(part if is_there else self._relayed(part, axes, scope))
        return min(options, key=lambda part: part.cost)

    def _computed(self, value: Expr | None, axes: Axes, scope: str | None) -> Iterator[Part]:
        op, misfits = self._pattern.op, []
        natural = tuple(axis for axis in op.root_axes if axis in set(axes))
        place = self._memories.home if scope in (None, GLOBAL) else str(scope)
        for intrin in self._intrinsics:
            found = pairings(self._pattern, intrin, None if value is None else (value, natural))
            found = [x for x in found if _does_work(x, value)]
            for pairing in found[:_MAX_PAIRINGS]:
                made = self._instruction(pairing, value, (axes, natural), place)
                if isinstance(made, Part):
                    yield made
                else:
                    misfits.append(f"'{intrin.name}' matches, but {made}")
            if found and not misfits:
                misfits.append(f"'{intrin.name}' matches, but would take longer")
            elif value is None and not found and any(unified(intrin, op.formula)):
                misfits.append(
                    f"'{intrin.name}' matches, but a range or a where varies in its tile"
                )
        if value is None or not is_move(value):
            yield self._scalar(value, natural, next(iter(misfits), ""))

    def _instruction(
        self, pairing: Pairing, value: Expr | None, layouts: Sequence[Axes], place: str
    ) -> Part | str:
        """The part that an intrinsic computes in one of the `layouts`, or why it cannot."""
        intrin, op = pairing.intrin, self._pattern.op
        *inputs, output = intrin.buffers
        if intrin.op.dtypes != (op.dtypes if value is None else (value.dtype,)):
            return f"its result is {intrin.op.dtypes[0]}"
        formals = list(intrin.op.axis)
        if len(formals) <= len(layouts[0]) and all(pairing.is_idle(x) for x in formals):
            formals = []  # Any element of the buffer will do for its one result.
        tile = _played(pairing, formals)
        axes = next((x for x in layouts if self._suits(output, tile, x)), None)
        if axes is None:
            # A map runs along its last axis, or each of its operands would be transposed too.
            own = [x for x in tile if x in self._pattern.extents]
            if value is not None and own and not self._is_last(own[-1], layouts[-1]):
                return "not along the last axis"
            axes = (*(x for x in layouts[-1] if x not in set(tile)), *tile)
        operands: dict[Expr, Part] = {}
        for formal, declared in zip(intrin.inputs, inputs, strict=True):
            given = pairing.operands[formal]
            part = self._operand(pairing, formal, declared)
            if isinstance(part, str):
                return part
            earlier = operands.setdefault(given, part) if part else part
            if part and earlier and (earlier.axes, earlier.scope) != (part.axes, part.scope):
                return f"it takes {given} in two places"
        total = pairing.calls * costs.call(pairing, self._pattern.extents)
        total += sum(x.cost for x in operands.values())
        scope = place if output.scope() == GLOBAL else output.scope()
        dtype = intrin.op.dtypes[0]
        part = Part(value, dtype, axes, scope, total, 0, (*operands.values(),), pairing)
        return self._constrained(part, pairing, formals, output)

    def _operand(
        self, pairing: Pairing, formal: Tensor, declared: DeclaredBuffer
    ) -> Part | str | None:
        """The part that holds an operand, None if it is in place already, or why it cannot be."""
        op, value = self._pattern.op, pairing.operands[formal]
        dimensions = [x for x in pairing.dimensions(formal) if x is not None]
        if len(set(dimensions)) < formal.ndim:
            return f"the indices of its '{formal.name}' are not plain axes"
        tile, scope = _played(pairing, dimensions), declared.scope()
        if isinstance(value, Read) and self._is_in_place(value, tile, declared):
            return None
        outer = (x for x in op.root_axes if x.var in value.free_vars and x not in set(tile))
        axes = (*outer, *tile)
        if obstacle(op, value, [x for x in axes if x in self._pattern.extents]):
            return f"{value} may be out of range where it is not used"
        wanted = None if scope == GLOBAL else scope
        part = self._delivered(value, axes, wanted, not self._is_loose(declared))
        return self._constrained(part, pairing, dimensions, declared)

    def _is_in_place(self, read: Read, tile: Axes, declared: DeclaredBuffer) -> bool:
        source = self._resident.get(self._pattern.producer(read))
        scope = source.scope if source else GLOBAL
        if declared.scope() not in (GLOBAL, scope) or declared.offset_factor == 0:
            return False
        if declared.offset_factor > (source.aligned if source else 1) or self._is_rigid:
            return False
        if (source and source.limits) or not self._is_loose(declared):
            return False
        own = self._renamed(read)
        plain = zip(self._pattern.plain_axes(own), self._pattern.indices(own), strict=True)
        axes = [axis for axis, index in plain if index.terms]
        return None not in axes and self._suits(declared, tile, axes)  # type: ignore[arg-type]

    def _suits(self, declared: DeclaredBuffer, tile: Axes, axes: Sequence[IterVar]) -> bool:
        """Whether an intrinsic can take `tile` from a buffer whose dimensions are `axes`."""
        if not self._is_loose(declared):
            return tuple(axes[len(axes) - len(tile) :]) == tile
        is_in_order = tuple(x for x in axes if x in set(tile)) == tile
        has_any_step = bool(declared.strides) and isinstance(declared.strides[-1], Var)
        return is_in_order and (not tile or has_any_step or self._is_last(tile[-1], axes))

    def _is_last(self, axis: IterVar, axes: Sequence[IterVar]) -> bool:
        return all(self._pattern.extents.get(x) == 1 for x in axes[axes.index(axis) + 1 :])

    def _is_loose(self, declared: DeclaredBuffer) -> bool:
        """Whether a tile's rows may be any distance apart."""
        rows = declared.strides[:-1] or declared.storage.element_strides[:-1]
        return not self._is_rigid and all(isinstance(x, Var) for x in rows)

    def _constrained(
        self, part: Part, pairing: Pairing, formals: Sequence[IterVar], declared: DeclaredBuffer
    ) -> Part:
        """`part`, with what an intrinsic demands of the buffer whose axes are its `formals`."""
        tile = _played(pairing, formals)
        sizes = {x: size for x, y in zip(tile, formals, strict=True) if (size := pairing.extent(y))}
        multiples, limits = dict(part.multiples), {}
        for axis, size in () if pairing.intrin.partial_tiles else sizes.items():
            multiples[axis] = math.lcm(size, multiples.get(axis, 1))
        if declared.offset_factor == 0 or self._is_rigid:
            limits = {axis: 1 for axis in part.axes if axis not in set(tile)} | sizes
        elif not self._is_loose(declared):
            limits = {axis: sizes[axis] for axis in tile[1:] if axis in sizes}
        limits = {x: min(y, limits.get(x, y)) for x, y in (limits | dict(part.limits)).items()}
        aligned = math.lcm(part.aligned, declared.offset_factor if self._is_loose(declared) else 1)
        return replace(part, multiples=multiples, limits=limits, aligned=aligned or 1)

    def _scalar(self, value: Expr | None, axes: Axes, misfit: str) -> Part:
        """Loops that do the root's operation, and read the operands that units can compute."""
        op, memories = self._pattern.op, self._memories
        root = op.formula.values[0] if value is None else value
        steps = self._volume(op.root_axes if value is None else axes)
        rate, total, operands = costs.SCALAR + cost(root), 0.0, []
        terms = [root] * bool(op.reduce_axis) if value is None else root.operands
        for term in dict.fromkeys(terms):
            used = tuple(axis for axis in op.root_axes if axis.var in term.free_vars)
            if (
                term.has_load
                and term.dtype != INDEX
                and not (is_move(term) or obstacle(op, term, used))
            ):
                part = self._delivered(term, used, None, False)
                if any(x.pairing for x in part.parts()) and part.cost < steps * cost(term):
                    rate, total = rate - cost(term) + 1, total + part.cost
                    operands.append(part)
        dtype = op.dtypes[0] if value is None else value.dtype
        reason = misfit or _unmatched(op.body[0] if value is None else value)
        total += steps * rate
        return Part(value, dtype, axes, memories.home, total, rate, (*operands,), reason=reason)

    def _fetched(self, value: Expr, read: Read, axes: Axes, scope: str) -> Part:
        """Transfers of a read. The first of them rearranges and pads it."""
        source = self._resident.get(self._pattern.producer(read))
        moving = [x for x in axes if self._pattern.extents.get(x, 1) > 1]
        stride = self._pattern.stride(self._renamed(read), moving[-1]) if moving else 1
        if moving and self._flow.packed_order(self._pattern, read, axes):
            stride = 1
        first = Part(value, value.dtype, axes, source.scope if source else GLOBAL, 0)
        return self._transfers(replace(first, is_load=not source), (), axes, scope, stride)

    def _relayed(self, part: Part, axes: Axes, scope: str | None) -> Part:
        ends = [
            [x for x in y if self._pattern.extents.get(x, 1) > 1][-1:] for y in (part.axes, axes)
        ]
        is_dense = ends[0] == ends[1] and all(self._is_last(x, part.axes) for x in ends[0])
        stride = 1 if is_dense else costs.ANY_STRIDE
        return self._transfers(part, (part,), axes, scope or self._memories.home, stride)

    def _transfers(
        self, part: Part, operands: tuple[Part, ...], axes: Axes, scope: str, stride: int | None
    ) -> Part:
        shape = [self._pattern.extents.get(axis, 1) for axis in axes]
        for hop in self._memories.route(part.scope, scope, part.dtype):
            is_moved = stride is not None and self._memories.moves(
                part.scope, hop, part.dtype, stride
            )
            rate = costs.transfer(part.dtype, stride, shape) if is_moved else costs.SCALAR + 1
            total = part.cost + self._volume(axes) * rate
            part = Part(
                part.value, part.dtype, axes, hop, total, rate, operands, is_load=part.is_load
            )
            operands, stride = (part,), 1
        return part

    def _volume(self, axes: Sequence[IterVar]) -> int:
        return math.prod(self._pattern.extents.get(axis, 1) for axis in axes)

    def _renamed(self, read: Read) -> Read:
        own = substitute(read, {axis.var: var for axis, var in self._pattern.vars.items()})
        assert isinstance(own, Read)
        return own


def _does_work(pairing: Pairing, value: Expr | None) -> bool:
    """Whether it does more than copy its operand, or store one element that the core worked out."""
    is_copy = any(operand is value for operand in pairing.operands.values())
    return not is_copy and any(axis is not None for axis in pairing.axes.values())


def _played(pairing: Pairing, formals: Sequence[IterVar]) -> Axes:
    return tuple(x if (axis := pairing.axes[x]) is None else axis for x in formals)


def _unmatched(value: Expr) -> str:
    """The operation at the root, on operands that are only named."""
    names = iter("abcdefgh")
    if hasattr(value, "combiner"):
        return f"no intrinsic computes a {value.combiner.name} of {value.dtype}"
    if not value.has_load:
        return f"no intrinsic fills a buffer with {value}"
    operands = [Var(next(names), x.dtype) if x.free_vars else x for x in value.operands]
    types = " and ".join(dict.fromkeys(x.dtype for x in operands))
    return f"no intrinsic computes {value.with_operands(operands)} of {types}"
