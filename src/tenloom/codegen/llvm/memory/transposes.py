"""Strided loads that lie side by side, as dense loads and shuffles.

`A[0:512:32]`, `A[1:513:32]` ... `A[15:527:32]` take 256 loads one lane at a time. They are the
columns of a square that takes 16 loads and 64 shuffles.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from tenloom.analysis.context import calls_out
from tenloom.arith.poly import poly
from tenloom.codegen.llvm.builder import Builder
from tenloom.codegen.llvm.expressions import Evaluation, is_lazy
from tenloom.codegen.llvm.frame import StackFrame
from tenloom.codegen.llvm.memory import accesses as memory
from tenloom.codegen.llvm.values import I64, Value, constant
from tenloom.ir.expr import Expr, IntImm, Load, Ramp
from tenloom.ir.stmt import Block, Store
from tenloom.ir.visit import expressions, walk

Columns = tuple[Load, ...]  # Each starts one element after the last.


def columns_in(block: Block) -> dict[int, list[Columns]]:
    """The loads to make together, by the position of the store that first needs one of them."""
    found: dict[int, list[Columns]] = defaultdict(list)
    for _, numbered in groupby(enumerate(block), key=lambda pair: type(pair[1])):
        run = {position: stmt for position, stmt in numbered if isinstance(stmt, Store)}
        written = {store.buffer for store in run.values()}
        first_use: dict[Load, int] = {}
        for position, store in run.items():
            # A load in an arm of a branch may be out of range when the branch goes the other way.
            for node in walk(store.value, enter=lambda x: x.has_load and not is_lazy(x)):
                if isinstance(node, Load) and node.buffer not in written and _is_strided(node):
                    first_use.setdefault(node, position)
        if first_use and not calls_out(*expressions(tuple(run.values()))):
            for columns in _side_by_side(list(first_use)):
                found[min(first_use[load] for load in columns)].append(columns)
    return found


def load_columns(frame: StackFrame, evaluation: Evaluation, columns: Columns) -> dict[Expr, Value]:
    code, first = frame.code, columns[0]
    ramp, source = _ramp(first), frame.memory(first.buffer)
    mask = None if first.mask is None else evaluation.value(first.mask)
    rows = []
    for lane in range(ramp.lanes):
        start = evaluation.value((poly(ramp.base) + poly(ramp.stride) * lane).expr)
        exists = mask and code.splat(code.lane(mask, lane), len(columns))
        place = memory.Place(
            source, first.buffer.dtype, len(columns), start, constant(I64, 1), exists
        )
        rows.append(memory.load(code, place))
    return dict(zip(columns, _transposed(code, rows), strict=False))


def _transposed(code: Builder, rows: list[Value]) -> list[Value]:
    """The columns of no fewer rows than each has lanes. Their number is a power of two."""
    lanes, count = len(rows), rows[0].type.lanes
    side = 1 << (count - 1).bit_length()
    vectors = [code.shuffle(x, [min(n, count - 1) for n in range(side)]) for x in rows]
    # Squares of that side go next to each other, and are all transposed at once.
    while len(vectors) > side:
        both = range(2 * vectors[0].type.lanes)
        low = [n for n in range(len(vectors)) if not n & side]
        vectors = [code.mix(vectors[n], vectors[n + side], both) for n in low]
    for step in (1 << power for power in range(side.bit_length() - 1)):
        for n in (n for n in range(side) if not n & step):
            pair = vectors[n], vectors[n + step]
            vectors[n] = code.mix(
                *pair, [x + (lanes - step) * bool(x & step) for x in range(lanes)]
            )
            picks = [x + (lanes if x & step else step) for x in range(lanes)]
            vectors[n + step] = code.mix(*pair, picks)
    return vectors


def _side_by_side(loads: Sequence[Load]) -> Iterator[Columns]:
    alike: dict[object, dict[int, Load]] = defaultdict(dict)
    for load in loads:
        ramp = _ramp(load)
        base = poly(ramp.base)
        key = load.buffer, (base - base.constant).expr, ramp.stride, ramp.lanes, load.mask
        alike[key][base.constant] = load
    for by_start in alike.values():
        for _, pairs in groupby(enumerate(sorted(by_start)), key=lambda pair: pair[1] - pair[0]):
            adjacent = [by_start[start] for _, start in pairs]
            lanes = adjacent[0].dtype.lanes
            for n in range(0, len(adjacent) - 1, lanes):
                yield tuple(adjacent[n : n + lanes])


def _is_strided(load: Load) -> bool:
    match load.indices:
        case (Ramp(_, IntImm(_, step)),) if abs(step) <= memory.MAX_SHUFFLED_STRIDE:
            return False
        case (Ramp(lanes=lanes),) if load.buffer.dtype.lanes == 1 and lanes.bit_count() == 1:
            return lanes > 1 and not any(operand.has_load for operand in load.operands)
    return False


def _ramp(load: Load) -> Ramp:
    (ramp,) = load.indices
    assert isinstance(ramp, Ramp)
    return ramp
