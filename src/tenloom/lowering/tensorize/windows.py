"""The memory that an intrinsic is given: windows of the tensors, or padded copies of them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.paths import loads_with_paths
from tenloom.arith.poly import Poly, poly
from tenloom.arith.relax import Relaxation
from tenloom.arith.simplify import simplify
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import TRUE, ZERO, Expr, IntImm, Load, Var
from tenloom.ir.index import as_index
from tenloom.ir.stmt import Block, For, If, LoopKind, Store
from tenloom.ir.visit import substitute
from tenloom.lowering.bounds.tile import tile_refusal
from tenloom.lowering.emit.binding import View
from tenloom.lowering.emit.storage import Storage
from tenloom.lowering.tensorize.matching import Match
from tenloom.passes.memory.layouts import Relayout
from tenloom.passes.safety.check_ranges import unchecked
from tenloom.tensor.handwritten.declared import DeclaredBuffer
from tenloom.tensor.tensor import Tensor


class Windows:
    """The operands of a tile whose loops have the `valid` extents, where `facts` hold."""

    def __init__(
        self,
        match: Match,
        storage: Storage,
        layouts: Mapping[Buffer, Relayout],
        valid: Mapping[Var, Expr],
        facts: Facts,
    ) -> None:
        self._match, self._storage, self._valid, self._facts = match, storage, valid, facts
        self._layouts = layouts
        for var, extent in valid.items():
            facts = facts.in_loop(var, ZERO, extent)
        self._inside = facts

    def view(self, formal: Tensor) -> View:
        """The tensor's own memory. Its valid shape ends with the last element that is used."""
        view, operand = self._window(formal), self._match.operands[formal]
        for axis, n in () if self._inside.contradictory else enumerate(operand.dimensions):
            if not self._uses_start(formal, axis) and not self._facts.proves(poly(view.start[n])):
                raise tile_refusal(
                    self._match.stage,
                    f"The intrinsic's '{formal.name}' would start at {view.start[n]} on axis {n} "
                    f"of '{operand.tensor.name}', which may be before its memory.",
                    "Write the intrinsic so that the first step of a tile reads index 0.",
                )
        relayout = self._layouts.get(view.buffer)
        return self._in_layout(formal, view, relayout) if relayout else view

    def _in_layout(self, formal: Tensor, view: View, relayout: Relayout) -> View:
        """The same window after `transform_layout`, in which each axis must still have a stride."""
        operand, facts = self._match.operands[formal], self._facts
        element, steps = list(view.start), [Var(f"ax{n}") for n in range(len(view.shape))]
        for n, step, extent in zip(operand.dimensions, steps, view.shape, strict=True):
            element[n], facts = ops.add(element[n], step), facts.in_loop(step, ZERO, extent)
        indices = relayout.indices(tuple(element), facts)
        offset = poly(simplify(relayout.buffer.element_offset(indices), facts))
        strides = []
        for n, step in zip(operand.dimensions, steps, strict=True):
            line = offset.linear_in(step)
            if line is None or not line[0].free_vars.isdisjoint(steps):
                raise tile_refusal(
                    self._match.stage,
                    f"In the layout of '{operand.tensor.name}', a tile may cross from one block "
                    f"into the next along axis {n}, so it has no one stride.",
                    "Make each block a whole number of the intrinsic's tiles.",
                )
            strides.append(line[0].expr)
            offset = line[1]
        return replace(view, buffer=relayout.buffer, start=(offset.expr,), strides=tuple(strides))

    def _window(self, formal: Tensor) -> View:
        operand = self._match.operands[formal]
        window = self._storage.windows[operand.tensor]
        start = window.indices(tuple(map(self._storage.loaded, operand.origin)))
        strides = tuple(window.buffer.element_strides[n] for n in operand.dimensions)
        shape, valid = [], []
        for axis, (extent, n) in enumerate(zip(formal.shape, operand.dimensions, strict=True)):
            is_free = self._match.is_free(extent)
            room = poly(window.buffer.shape[n]) - poly(start[n])
            reach = self._reach(formal, axis, room)
            shape.append(reach.expr if is_free else self._match.size(extent))
            valid.append(rules.minimum([reach, poly(shape[-1])], self._facts).expr)
        is_output = formal.op is self._match.intrin.op
        return View(window.buffer, start, tuple(shape), tuple(valid), strides, is_output)

    def scratch(self, formal: Tensor, declared: DeclaredBuffer) -> Buffer:
        """Memory for a whole tile of the tensor, laid out as the intrinsic demands."""
        shape, strides, stride = self._window(formal).shape, [], Poly(1)
        for n in reversed(range(len(shape))):
            if declared.strides and isinstance(fixed := as_index(declared.strides[n]), IntImm):
                stride = rules.maximum([stride, poly(fixed)], self._facts)
            strides.append(stride.expr)
            stride *= poly(shape[n])
        name = f"{self._match.operands[formal].tensor.name}.padded"
        return Buffer(name, formal.dtype, shape, declared.scope(), tuple(reversed(strides)))

    def copy_in(self, formal: Tensor, scratch: Buffer, pad: Expr) -> Block:
        """Fill `scratch` with `pad`, and copy over that just the elements that the tile uses."""
        everywhere = {Var(f"ax{n}"): extent for n, extent in enumerate(scratch.shape)}
        block = _looped(everywhere, (Store(scratch, _at(scratch, tuple(everywhere)), pad),))
        for read, indices, conditions in self._uses(formal):
            body: Block = (Store(scratch, _at(scratch, indices), read),)
            if conditions:
                body = (If(ops.all_of(*conditions), body),)
            block += _looped(self._loops_for([*indices, *conditions]), body)
        return block

    def copy_out(self, formal: Tensor, scratch: Buffer) -> Block:
        ((read, indices, _),) = self._uses(formal)
        real = self._storage.loaded(read)
        assert isinstance(real, Load)
        store = Store(real.buffer, real.indices, Load(scratch, _at(scratch, indices)))
        return _looped(self._loops_for(indices), (store,))

    def _uses(self, formal: Tensor) -> list[tuple[Expr, tuple[Expr, ...], list[Expr]]]:
        """Each element that the tile uses, with its indices in `formal` and the conditions."""
        match, uses = self._match, self._match.operands[formal].uses
        if formal.op is match.intrin.op:
            return [(read, indices, []) for read, indices in uses.items()]
        where = TRUE if match.pattern.where is TRUE else unchecked(match.tile.where)
        values = (unchecked(value) for value in match.plan.formula.values)
        terms = [ops.select(where, value, ops.const(0, value.dtype)) for value in values]
        paths = loads_with_paths(self._inside, *terms)
        return [(node, uses[node], path.conditions) for node, path in paths if node in uses]

    def _reach(self, formal: Tensor, axis: int, room: Poly) -> Poly:
        """One more than the greatest index used along `axis`, which has `room` in memory."""
        relaxation = Relaxation(lambda x: not x.free_vars.isdisjoint(self._valid), self._facts)
        ends = [Poly()]
        for _, indices, conditions in self._uses(formal):
            index, facts = poly(indices[axis]), self._inside.assuming(ops.all_of(*conditions))
            highs = [] if indices[axis].has_load else relaxation.highs(index, facts)
            # Only a plain line is sure to reach its bound, and so to keep that in range.
            is_loose = conditions or not highs or not all(isinstance(x, Var) for x in index.atoms)
            highs += [room - 1] if is_loose else []
            ends.append(rules.minimum(highs, self._facts) + 1)
        return poly(simplify(rules.maximum(ends, self._facts).expr, self._facts))

    def _uses_start(self, formal: Tensor, axis: int) -> bool:
        """Whether index 0 of `axis` is sure to be used, and so to be in range."""
        firsts = dict.fromkeys(self._valid, ZERO)
        lasts = {var: ops.subtract(extent, 1) for var, extent in self._valid.items()}
        return any(
            simplify(substitute(indices[axis], corner), self._facts) is ZERO
            for _, indices, conditions in self._uses(formal)
            for corner in (() if conditions else (firsts, lasts))
        )

    def _loops_for(self, exprs: Sequence[Expr]) -> dict[Var, Expr]:
        """The loops that `exprs` use, in the order in which they do."""
        used = (var for expr in exprs for var in self._valid if var in expr.free_vars)
        return {var: self._valid[var] for var in used}


def cleared(view: View) -> Block:
    """Loops that store zeros all over the view."""
    extents = {Var(f"ax{n}"): extent for n, extent in enumerate(view.shape)}
    steps = (poly(var) * poly(stride) for var, stride in zip(extents, view.strides, strict=True))
    offset = sum(steps, poly(view.offset)).expr
    return _looped(extents, (Store(view.buffer, (offset,), ops.const(0, view.buffer.dtype)),))


def demanded_extents(matches: Iterable[Match]) -> dict[tuple[Tensor, int], Poly]:
    """The extents that would give axes of the tensors the strides that their intrinsics declare.

    Scratch takes them, or a tensor smaller than a tile would have rows that are too short.
    """
    extents = {}
    for match in matches:
        intrin, known = match.intrin, match.known
        for formal, declared in zip(intrin.inputs + intrin.op.outputs, intrin.buffers, strict=True):
            operand, strides = match.operands[formal], declared.storage.element_strides
            for n, pair in zip(operand.dimensions[1:], pairwise(strides), strict=True):
                if all(var in known for stride in pair for var in stride.free_vars):
                    outer, inner = (poly(match.size(stride)) for stride in pair)
                    extent = outer.over(inner) if inner.expr is not ZERO else None
                    if extent is not None and match.is_fixed(extent.expr):
                        extents[operand.tensor, n] = extent
    return extents


def _at(scratch: Buffer, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
    """A lone index is a flat offset, so it must have its stride in it."""
    return (ops.multiply(indices[0], scratch.element_strides[0]),) if len(indices) == 1 else indices


def _looped(extents: Mapping[Var, Expr], body: Block) -> Block:
    kind = LoopKind.VECTORIZED
    for var, extent in reversed(list(extents.items())):
        body, kind = (For(var, ZERO, extent, body, kind),), LoopKind.SERIAL
    return body
