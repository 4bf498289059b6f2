"""The statements of a `te.update`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from tenloom.arith.poly import poly
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import FLOAT64, DType, as_dtype
from tenloom.ir.expr import LT, TRUE, ZERO, Expr, Load, Var
from tenloom.ir.stmt import Allocate, Block, For, If, Let
from tenloom.ir.visit import substitute_block
from tenloom.lowering.bounds.frames import Frame
from tenloom.lowering.bounds.inference import StagePlan
from tenloom.lowering.emit.accumulators import assigned, blocking_refusal, loop_cap
from tenloom.schedule.stage import Stage
from tenloom.schedule.threads import bindings
from tenloom.tensor.update import UpdateOp

Nested = Callable[[Frame, Frame, Block], Block]  # A body, in the frames from one to another.

_BLOCK = 64  # The terms that a float32 element takes at a time, unless the schedule says.


def update_body(
    stage: Stage, op: UpdateOp, plan: StagePlan, results: Sequence[Load], nested: Nested
) -> Block:
    """The loops over the domain, which change the `results`."""
    nest, step = plan.nest, plan.formula.combiner
    assert step is not None
    if stage.blocking and not op.is_float32_sum:
        raise blocking_refusal(stage, "Of updates, only a sum of one float32 value has blocks.")
    size, terms = stage.blocking.terms if stage.blocking else _BLOCK, 1.0
    for frame in nest.core.inside(nest.fork):
        if frame.loop and frame.parent and frame.loop.var not in nest.init_core.variables:
            terms *= max(1, frame.parent.facts.most(poly(frame.loop.stop) - poly(frame.loop.start)))
    if terms > size and op.is_float32_sum:
        blocked = _BlockedUpdate(stage, op, plan, results[0], size)
        # An index that is checked cannot be worked out for an element that no point reaches.
        is_plain = not any(index.has_load for index in blocked.result.indices)
        return blocked.term_by_term(nested) if size == 1 and is_plain else blocked.loops(nested)
    return nested(nest.site, nest.core, assigned(results, step(results, plan.formula.values)))


class _BlockedUpdate:
    """Blocked summation, where the data decides how many terms an element gets.

    for p in range(n):
        for j in range(d): Sums[Ids[p], j] += Rows[p, j]
        hits[Ids[p]] += 1
        if hits[Ids[p]] is a multiple of 64:
            for j in range(d): move Sums[Ids[p], j] into the float64 earlier[Ids[p], j]
    for each row with 64 hits or more: add earlier to Sums

    The `row` is the innermost loops, whose elements are hit together and so share a count. Only the
    rows that are hit often ever touch `earlier`.
    """

    def __init__(
        self, stage: Stage, op: UpdateOp, plan: StagePlan, result: Load, size: int
    ) -> None:
        self.nest, self.term, self.size = plan.nest, plan.formula.values[0], size
        self.places = {Var(f"at{n}"): result.indices[n] for n in op.colliding_dimensions}
        self.extents = [result.buffer.shape[n] for n in op.colliding_dimensions]
        named = dict(zip(op.colliding_dimensions, self.places, strict=True))
        indices = tuple(named.get(n, index) for n, index in enumerate(result.indices))
        # The pass that prefetches rows must see the read of the position in the address.
        self.result, self.gathered = Load(result.buffer, indices), result
        name, shape = result.buffer.name, result.buffer.shape
        self.earlier = Load(Buffer(f"{name}.earlier", FLOAT64, shape), indices)
        self.above_terms, self.above_row, self.row = self._find_row()
        # A GPU's thread has no room for scratch of its own.
        self.home = self.nest.site if bindings(stage) else self.nest.fork

    def _beside(self, role: str, dtype: DType, inner: Frame) -> Load:
        """An element of new scratch, for each position and each step of the loops to `inner`."""
        shape, indices = list(self.extents), list[Expr](self.places)
        for frame in inner.inside(self.home):
            if frame.loop:
                cap = loop_cap(poly(frame.loop.stop), frame, self.nest.site.facts)
                assert cap is not None
                shape.append(cap.expr)
                indices.append(frame.loop.var)
        return Load(Buffer(f"{self.result.buffer.name}.{role}", dtype, tuple(shape)), (*indices,))

    def _find_row(self) -> tuple[Frame, Frame, list[For]]:
        """The row's loops, and the frame around them among the terms' frames and the elements'."""
        nest, row = self.nest, list[For]()
        used = set().union(*(x.free_vars for x in self.places.values()))
        terms, elements = (
            [nest.fork, *(x for x in inner.inside(nest.fork) if x.loop or x.guard is not TRUE)]
            for inner in (nest.core, nest.init_core)
        )
        while len(elements) > 1 and (a := terms[-1].loop) and (b := elements[-1].loop):
            is_same = all(x is y for x, y in zip((a.var, *a.exprs), (b.var, *b.exprs), strict=True))
            if not is_same or a.thread or a.var in used:
                break
            row.insert(0, b)
            used |= b.start.free_vars | b.stop.free_vars
            terms.pop(), elements.pop()
        return terms[-1], elements[-1], row

    def loops(self, nested: Nested) -> Block:
        nest, result, earlier = self.nest, self.result, self.earlier
        hits = self._beside(
            "hits", as_dtype("uint8" if self.size < 128 else "int64"), self.above_row
        )
        finish = self._in_row(assigned([result], [earlier + result]))
        body = (
            *self._for_each_row(assigned([hits], [ops.const(0, hits.dtype)])),
            *self._adding(nested, self.gathered, self._count(hits)),
            *self._for_each_row((If(hits >= self.size, finish),)),
        )
        inside = Allocate(hits.buffer), *nested(self.home, nest.fork, body)
        return Allocate(earlier.buffer), *nested(nest.site, self.home, inside)

    def term_by_term(self, nested: Nested) -> Block:
        """Blocks of one term need no counts: every element has a float64 total."""
        nest, total = self.nest, self._beside("total", FLOAT64, self.nest.init_core)
        body = (
            *self._for_each_row(self._in_row(assigned([total], [self.result]))),
            *self._adding(nested, total, ()),
            *self._for_each_row(self._in_row(assigned([self.result], [total]))),
        )
        inside = Allocate(total.buffer), *nested(self.home, nest.fork, body)
        return nested(nest.site, self.home, inside)

    def _adding(self, nested: Nested, total: Load, after_row: Block) -> Block:
        row = nested(self.above_terms, self.nest.core, assigned([total], [total + self.term]))
        body = *map(Let, self.places, self.places.values()), *row, *after_row
        return nested(self.nest.fork, self.above_terms, self._if_any(body))

    def _count(self, hits: Load) -> Block:
        """After its first block, a count goes round from one block's length to two."""
        count, size = Var("hits", hits.dtype), ops.const(self.size, hits.dtype)
        start = self._in_row(assigned([self.earlier], [ops.const(0, FLOAT64)]))
        move = (
            *assigned([self.earlier], [self.earlier + self.result]),
            *assigned([self.result], [ops.const(0, self.result.dtype)]),
        )
        flush = If(ops.equal(count, size), start), *self._in_row(move), *assigned([hits], [size])
        return (
            Let(count, (hits + 1).astype(count.dtype)),
            *assigned([hits], [count]),
            If(ops.equal(count % size, 0), flush),
        )

    def _in_row(self, body: Block) -> Block:
        for loop in reversed(self.row):
            body = (replace(loop, body=body),)
        return body

    def _if_any(self, body: Block) -> Block:
        return (
            (If(ops.all_of(*(LT(*loop.exprs) for loop in self.row)), body),) if self.row else body
        )

    def _for_each_row(self, body: Block) -> Block:
        places: dict[Var, Expr] = {var: Var(var.name) for var in self.places}

        def in_places(inner: Block) -> Block:
            for var, extent in reversed(list(zip(places.values(), self.extents, strict=True))):
                assert isinstance(var, Var)
                inner = (For(var, ZERO, extent, inner),)
            return inner

        is_launched, body = self.home is not self.nest.fork, substitute_block(body, places)
        body = self._if_any(in_places(body) if is_launched else body)
        for frame in reversed(self.above_row.inside(self.nest.fork)):
            body = frame.around(body)
        return body if is_launched else in_places(body)
