"""`cp.async`: a pipeline's copies go from global to shared memory without a thread's waiting."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial

from tenloom.analysis.context import by_statement, map_body, map_inside
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.simplify import simplify, slack_of
from tenloom.ir import ops
from tenloom.ir.asynchronous import SHARED_QUEUE, Async, Wait
from tenloom.ir.dtype import INDEX, INT32, UINT32
from tenloom.ir.expr import ONE, TRUE, ZERO, Expr, IntImm, Load, Select, Var
from tenloom.ir.foreign import Access, Address, ForeignCall, Language
from tenloom.ir.function import Function
from tenloom.ir.gpu import is_shared
from tenloom.ir.stmt import Block, Evaluate, For, If, LoopKind, Stmt, Store
from tenloom.ir.visit import ordered, rewrite_statements, statements, substitute
from tenloom.target.instructions import COMMIT, COPIES, WAIT, CopyAsync, Instruction


def use_async_copies(function: Function) -> Function:
    """Make each vector that a pipeline copies a `cp.async`, as wide as its alignment allows.

    for v in T.vectorized(8):                             if n % 8 == 0:
        Tile[t + v] = A[i * n + v] if i < m else 0    ->      copy(Tile[t], A[i * n], 16 * (i < m))
                                                          else: the loop

    What cannot be one stays an ordinary load and store, which has ended by the wait all the same.
    """
    if not any(isinstance(stmt, Async) for stmt in statements(function.body)):
        return function
    sizes = {x for x in (*function.params, *function.sizes) if isinstance(x, Var)}

    def changed(stmt: Stmt, facts: Facts) -> Block:
        match stmt:
            case Async(queue, body) if queue == SHARED_QUEUE:
                return (replace(stmt, body=(*_versions(body, sizes, facts), _call(COMMIT))),)
            case Wait(queue, IntImm(_, pending)) if queue == SHARED_QUEUE:
                return (replace(stmt, body=(_call(WAIT, IntImm(UINT32, pending)),)),)
        return (map_inside(stmt, facts, by_statement(changed)),)

    return map_body(function, by_statement(changed))


def _call(instruction: Instruction, *args: Expr) -> Stmt:
    return Evaluate(ForeignCall(INT32, Language.PTX, instruction.name, args))


def _versions(body: Block, sizes: Set[Var], facts: Facts) -> Block:
    """The widest copies that some `sizes` allow, and for other sizes those that any do."""
    conditions: list[Expr] = []

    def copied(stmt: Stmt, known: Facts, free: Set[Var]) -> Block:
        match stmt:
            case For(_, IntImm(_, 0), IntImm(), [Store() as store], LoopKind.VECTORIZED):
                copy = next(_copies(stmt, store, free, known), _Copy(stmt, TRUE))
                conditions.append(copy.condition)
                return (copy.loop,)
        return (map_inside(stmt, known, by_statement(partial(copied, free=free))),)

    widest = by_statement(partial(copied, free=sizes))(body, facts)
    if (is_aligned := ops.all_of(*dict.fromkeys(conditions))) is TRUE:
        return widest
    others = by_statement(partial(copied, free=set()))(rewrite_statements(body, _rolled), facts)
    return (If(is_aligned, widest, others),)


def _rolled(stmt: Stmt) -> Block:
    """The rare version is not worth the code, nor the registers."""
    if isinstance(stmt, For) and stmt.kind is LoopKind.UNROLLED:
        return (replace(stmt, kind=LoopKind.SERIAL),)
    return (stmt,)


@dataclass(frozen=True, eq=False)
class _Copy:
    """A `loop` of instructions, which is right if a `condition` on sizes holds."""

    loop: For
    condition: Expr


def _copies(loop: For, store: Store, sizes: Set[Var], facts: Facts) -> Iterator[_Copy]:
    source, tests = store.value, list[Expr]()
    while isinstance(source, Select) and source.false_value is ops.const(0, source.dtype):
        tests += ops.conjuncts(source.condition)
        source = source.true_value
    if not isinstance(source, Load) or source.buffer.scope != "global" or source.dtype.is_bool:
        return
    count = poly(loop.stop).constant
    for instruction in COPIES.values() if is_shared(store.buffer) else ():
        width, spare = divmod(instruction.size, source.dtype.itemsize)
        if spare or count % width:
            continue
        piece, lane = Var("piece"), Var("lane")
        known = facts.in_loop(piece, ZERO, Poly(count // width).expr)
        within = known.in_loop(lane, ZERO, Poly(width).expr)
        place = {loop.var: (poly(piece) * width + poly(lane)).expr}
        parts = [simplify(substitute(x, place), within) for x in (*store.indices, *source.indices)]
        conditions = [simplify(substitute(x, place), within) for x in tests]
        multiples = _multiples(parts, conditions, lane) if width > 1 else []
        if multiples is None or (condition := _divisible(multiples, width, sizes)) is None:
            continue
        *offsets, is_read = (
            simplify(substitute(x, {lane: ZERO}), known) for x in (*parts, ops.all_of(*conditions))
        )
        copy = _instruction(instruction, store, source, offsets, is_read)
        yield _Copy(
            For(piece, ZERO, Poly(count // width).expr, (copy,), LoopKind.UNROLLED), condition
        )


def _instruction(
    instruction: CopyAsync, store: Store, source: Load, offsets: Sequence[Expr], is_read: Expr
) -> Stmt:
    to, start = offsets
    if start.has_load:  # Its own reads are safe only under the condition.
        start = ops.select(is_read, start, ops.const(0, INDEX))
    return _call(
        instruction,
        Address(store.buffer, (to,), Access.WRITE, None),
        Address(source.buffer, (start,), Access.READ, None),
        ops.select(is_read, IntImm(UINT32, instruction.size), IntImm(UINT32, 0)),
    )


def _multiples(offsets: Sequence[Expr], tests: Sequence[Expr], lane: Var) -> list[Poly] | None:
    """What a copy's width must divide, for it to be aligned and for its lanes to test alike."""
    found = []
    for offset in offsets:
        line = poly(offset).linear_in(lane)
        if line is None or line[0].expr is not ONE:
            return None
        found.append(line[1])
    for test in (x for x in tests if lane in x.free_vars):
        slack = slack_of(test)
        line = slack.linear_in(lane) if slack else None
        if line is None or line[0].terms or abs(line[0].constant) != 1:
            return None
        found.append(line[1] + (line[0].constant < 0))
    return found


def _divisible(values: Sequence[Poly], width: int, sizes: Set[Var]) -> Expr | None:
    """A condition on the `sizes` under which `width` divides all the values, if one is seen."""
    terms = [term for x in values for term, weight in x.terms.items() if weight % width]
    options = [ordered({x for x in term if isinstance(x, Var)} & sizes) for term in terms]
    if not all(options) or any(x.constant % width for x in values):
        return None
    chosen: list[Var] = []
    for option in sorted(options, key=len):
        chosen += option[-1:] if set(option).isdisjoint(chosen) else []
    return ops.all_of(*(ops.equal(ops.floormod(size, width), 0) for size in chosen))
