"""Hand-written statements, made into loop IR for one place and one set of real buffers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

from tenloom.analysis.context import with_ends_read_first
from tenloom.arith import rules
from tenloom.arith.poly import Poly, poly
from tenloom.arith.relax import Relaxation
from tenloom.arith.simplify import simplify
from tenloom.errors import DefinitionError, ScheduleError, diagnosis
from tenloom.ir import ops
from tenloom.ir.blocks import NamedBlock
from tenloom.ir.buffer import Buffer, shifted
from tenloom.ir.dtype import INDEX, INT32
from tenloom.ir.expr import FALSE, TRUE, ZERO, Expr, InRange, Load, Var
from tenloom.ir.foreign import Access, Address
from tenloom.ir.index import as_index, widen_comparisons
from tenloom.ir.stmt import Allocate, Block, Check, For, Let, Stmt, Store
from tenloom.ir.visit import has_load, rewrite, substitute
from tenloom.lowering.bounds.frames import Frame
from tenloom.tensor.axis import axis_vars
from tenloom.tensor.handwritten.declared import DeclaredBuffer
from tenloom.tensor.tensor import reads_in

_NOT_CONTIGUOUS = "It is not contiguous. Declare its strides, with te.var for those that vary."
_ANY_OFFSET = "Declare it with offset_factor=1 to allow any offset."


@dataclass(frozen=True, eq=False)
class View:
    """The window of `buffer` whose first element is at the indices `start`.

    `shape`, `valid_shape` and `strides` have an index for each axis of the declared buffer.
    """

    buffer: Buffer
    start: tuple[Expr, ...]
    shape: tuple[Expr, ...]
    valid_shape: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    is_output: bool

    @staticmethod
    def whole(buffer: Buffer, is_output: bool) -> View:
        shape = buffer.shape
        return View(buffer, (ZERO,) * len(shape), shape, shape, buffer.element_strides, is_output)

    @cached_property
    def offset(self) -> Expr:
        return poly(self.buffer.offset(self.start)).expr


@dataclass(frozen=True, eq=False)
class _Demand:
    """The part of a declaration that is `wanted`, and the `real` value that it must equal."""

    declared: DeclaredBuffer
    what: str
    wanted: Expr
    real: Expr
    advice: str = "Declare a variable there, or schedule it to fit."


def instantiate(
    body: Block,
    views: Mapping[DeclaredBuffer, View],
    site: Frame,
    known: Mapping[Var, Expr],
    user: str,
    line: str | None = None,
) -> Block:
    """`body` as an opaque block on real memory, with variables of its own, to run at `site`.

    `known` has the user's variables that have a value already. Any other that stands alone in a
    declaration takes its value from the view. All else in a declaration is a demand: one that
    cannot hold is a `ScheduleError`, and one that depends on sizes a `Check` ahead of the body.
    Errors call the body `user`, as in "the intrinsic 'dot'", and place its loops at `line`.
    """
    binder = _Binder(site, known, user, line)
    checks = binder.bind(views)
    block = binder.block(body, site)
    return (*checks, NamedBlock(user, (), block)) if block else checks


class _Binder:
    def __init__(self, site: Frame, known: Mapping[Var, Expr], user: str, line: str | None) -> None:
        self._site, self._values, self._user, self._line = site, dict(known), user, line
        self._views: dict[Buffer, View] = {}

    def bind(self, views: Mapping[DeclaredBuffer, View]) -> Block:
        demands: list[_Demand] = []
        for declared, view in views.items():
            self._views[declared.storage] = view
            self._require_kind(declared, view)
            valid = zip(declared.valid_shape, view.valid_shape, strict=True)
            self._values.update((var, real) for var, real in valid if isinstance(var, Var))
            demands += self._demands(declared, view)
        for demand in demands:
            if isinstance(demand.wanted, Var):
                self._values.setdefault(demand.wanted, demand.real)
        checks = [check for demand in demands for check in self._met(demand)]
        return *checks, *(check for pair in views.items() for check in self._aligned(*pair))

    def _demands(self, declared: DeclaredBuffer, view: View) -> Iterator[_Demand]:
        demand = partial(_Demand, declared)
        for axis, (wanted, real) in enumerate(zip(declared.shape, view.shape, strict=True)):
            yield demand(f"the extent of axis {axis}", wanted, real)
        strides = declared.strides or declared.storage.element_strides
        advice = _Demand.advice if declared.strides else _NOT_CONTIGUOUS
        for axis, (wanted, real) in enumerate(zip(strides, view.strides, strict=True)):
            is_stepped = self._site.facts.most(poly(view.valid_shape[axis])) > 1
            is_unbound = isinstance(wanted, Var) and wanted not in self._values
            if is_stepped or (declared.strides and is_unbound):
                yield demand(f"the stride of axis {axis}", wanted, real, advice)
        yield demand("the offset", declared.elem_offset, view.offset, _ANY_OFFSET)
        if (factor := declared.offset_factor) > 1:
            yield demand(f"the offset modulo {factor}", ZERO, ops.floormod(view.offset, factor))

    def _aligned(self, declared: DeclaredBuffer, view: View) -> Block:
        """Outside code may crash on memory that is not aligned as it was promised."""
        real, alignment = view.buffer, declared.data_alignment
        if alignment <= real.dtype.element.itemsize:
            return ()
        address = ops.astype(Address(real, (ZERO,), Access.READ, None), INDEX)
        message = (
            f"{self._user} needs '{real.name}' to be aligned to {alignment} bytes\n"
            "  Pass an array from tl.nd, or leave data_alignment out."
        )
        return (Check(ops.equal(ops.floormod(address, alignment), 0), (message,)),)

    def _require_kind(self, declared: DeclaredBuffer, view: View) -> None:
        real, scope = view.buffer, declared.scope()
        if real.dtype != declared.dtype or len(view.shape) != len(declared.shape):
            wanted = f"{declared.dtype} with {len(declared.shape)} axes"
            found = f"{real.dtype} with {len(view.shape)}"
            raise self._misfit(declared, f"It is declared as {wanted}, but is {found}.")
        if scope not in ("global", real.scope):
            raise self._misfit(
                declared,
                f"It is declared in the scope '{scope}', but is in '{real.scope}'.",
                "Put it there with cache_read, cache_write or set_scope.",
            )

    def _met(self, demand: _Demand) -> Block:
        declared, what, facts = demand.declared, demand.what, self._site.facts
        wanted = simplify(substitute(as_index(demand.wanted), self._values), facts)
        real = simplify(demand.real, facts)
        holds = simplify(ops.equal(wanted, real), facts)
        if holds is TRUE or facts.contradictory:
            return ()
        in_loops = holds.free_vars <= self._site.variables and not holds.has_load
        if holds is not FALSE and not (in_loops and self._fails_soon(holds)):
            name = self._views[declared.storage].buffer.name
            message = f"{self._user} needs {what} of '{name}' to be ", wanted, ", but it is ", real
            return (Check(holds, message),)
        why = f"{what.capitalize()} must be {wanted}, but is {real}."
        raise self._misfit(declared, why, demand.advice)

    def _fails_soon(self, condition: Expr) -> bool:
        """Whether `condition` is false as soon as one loop takes its second step."""
        loops = [f.loop for f in self._site.outwards() if f.loop]
        firsts = {loop.var: loop.start for loop in loops if loop.var in condition.free_vars}
        tries = [firsts, *(firsts | {var: first + 1} for var, first in firsts.items())]
        return any(simplify(substitute(condition, x), self._site.facts) is FALSE for x in tries)

    def _misfit(self, declared: DeclaredBuffer, *details: str) -> ScheduleError:
        real = self._views[declared.storage].buffer
        what = f"'{real.name}' does not fit the buffer '{declared.name}' of {self._user}"
        return ScheduleError(diagnosis(what, *details))

    def block(self, block: Block, frame: Frame) -> Block:
        values, views = dict(self._values), dict(self._views)
        made = tuple(new for stmt in block for new in self._statement(stmt, frame))
        self._values, self._views = values, views
        return made

    def _statement(self, stmt: Stmt, frame: Frame) -> Block:
        stmt = stmt.map_exprs(self._expr)
        match stmt:
            case For():
                return self._loop(stmt, frame)
            case Let(var, value):
                name = self._values[var] = Var(var.name, var.dtype)
                return (Let(name, value),)
            case Allocate(buffer):
                shape = tuple(self._cap(buffer, self._expr(x), frame) for x in buffer.shape)
                scratch = replace(buffer, shape=shape)
                self._views[buffer] = View.whole(scratch, is_output=True)
                return (Allocate(scratch),)
            case Store(buffer, (offset,), value, mask):
                view = self._view(buffer)
                if not view.is_output:
                    raise DefinitionError(
                        diagnosis(
                            f"{self._user} writes to its input '{view.buffer.name}'",
                            "Write to an output, or to scratch from ib.allocate.",
                        )
                    )
                return (Store(view.buffer, (shifted(offset, view.offset),), value, mask),)
        return (stmt.map_blocks(lambda inner: self.block(inner, frame)),)

    def _loop(self, loop: For, frame: Frame) -> Block:
        index = self._values[loop.var] = Var(loop.var.name, INDEX, self._line)
        body = self.block(loop.body, frame.looping(index, loop.start, loop.stop))
        del self._values[loop.var]
        return with_ends_read_first(replace(loop, var=index, body=body))

    def _expr(self, expr: Expr) -> Expr:
        for read in reads_in(expr):
            raise DefinitionError(
                diagnosis(
                    f"{self._user} reads the tensor '{read.tensor.name}' directly",
                    "Make it an input, and read the buffer that your function is given for it.",
                )
            )
        for var in axis_vars([expr]):
            if var not in self._values:
                raise DefinitionError(
                    diagnosis(f"{self._user} uses '{var}' outside the block that gives it a value")
                )
        # Values go in last: they may load from real buffers, which need no redirecting.
        return substitute(rewrite(widen_comparisons(expr), self._node, has_load), self._values)

    def _node(self, node: Expr) -> Expr:
        match node:
            case Load(buffer, (offset,), mask):
                view = self._view(buffer)
                return Load(view.buffer, (shifted(offset, view.offset),), mask)
            case Address(buffer, indices, access, layout):
                view, offset = self._view(buffer), buffer.offset(indices)
                allowed = access if view.is_output else Access.READ
                return Address(view.buffer, (shifted(offset, view.offset),), allowed, layout)
            case InRange(index, extent, value, place, _, is_write):
                return InRange(index, extent, value, place, self._user, is_write)
        return node

    def _view(self, buffer: Buffer) -> View:
        if buffer not in self._views:
            raise DefinitionError(
                diagnosis(
                    f"{self._user} uses the buffer '{buffer.name}' where that has no memory",
                    "Use the buffers that your function is given, and scratch inside its block.",
                )
            )
        return self._views[buffer]

    def _cap(self, buffer: Buffer, extent: Expr, frame: Frame) -> Expr:
        """A size that holds `extent` in every iteration."""
        *_, root = frame.outwards()
        named = {x for var, x in self._values.items() if axis_vars([var]) and isinstance(x, Var)}
        varying = frame.variables | named
        relaxation = Relaxation(lambda x: x.has_load or bool(x.free_vars & varying), root.facts)
        caps = relaxation.highs(poly(extent), frame.facts)
        if not caps or (extent.free_vars and min(map(root.facts.least, caps)) >= INT32.limits[1]):
            raise DefinitionError(
                diagnosis(
                    f"{self._user} allocates '{buffer.name}' with the unbounded extent {extent}",
                    "Allocate the most that is needed.",
                )
            )
        return rules.maximum([rules.minimum(caps, root.facts), Poly()], root.facts).expr
