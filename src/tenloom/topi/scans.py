"""Running sums and products, whose error does not grow with their length.

A long sum is the sum so far within a block, plus the total of the blocks before it. Only
those totals are scanned to the end, by Kahan's compensated summation, so no GPU needs float64.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT32, FLOAT64, DType, as_dtype
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.ir.numerics import math
from tenloom.tensor.compute import compute
from tenloom.tensor.scan import scan
from tenloom.tensor.tensor import Tensor, placeholder
from tenloom.topi import tag
from tenloom.topi.dtypes import total_type, working_type
from tenloom.topi.shapes import as_axis, check_tensors, spliced, tidy
from tenloom.topi.transform import reshape

SHORT = 64  # So many float32 roundings in a row lose at most 4e-6.
_FEW = 16  # Along the last axis, each of so few elements takes in all the terms before it.
_LANES = 8, 8  # The lengths of blocks, and of blocks of blocks, along the last axis.
_MOST_CARRIES = 1024  # They are added one after another, which on a GPU is one thread's work.

# An element, from its position along the axis and then its other indices.
_Terms = Callable[..., Expr]


def is_short(count: Any) -> bool:
    """Whether so many steps may round to float32 one after another."""
    return _is_within(count, SHORT)


def _is_within(count: Any, most: int) -> bool:
    return isinstance(count := tidy(count), int) and count <= most


def cumsum(data: Tensor, axis: Any = None, dtype: object = None, exclusive: Any = None) -> Any:
    """The running sums along an axis, or in row-major order. `exclusive` ones start from 0."""
    return _running("cumsum", data, axis, dtype, bool(exclusive))


def cumprod(data: Tensor, axis: Any = None, dtype: object = None, exclusive: Any = None) -> Any:
    """The running products along an axis, or in row-major order. `exclusive` ones start from 1."""
    return _running("cumprod", data, axis, dtype, bool(exclusive))


def _running(name: str, data: Tensor, axis: Any, dtype: object, exclusive: bool) -> Any:
    check_tensors(name, data)
    rows = reshape(data, -1) if axis is None else data
    at, result = as_axis(axis or 0, rows), as_dtype(dtype or total_type(data.dtype))
    count, others, work = rows.shape[at], spliced(rows.shape, at), working_type(result)
    is_long = work == FLOAT32 and not is_short(count)
    if is_long and name == "cumprod":  # Each factor adds its error, however they are grouped.
        work = FLOAT64

    def term(t: Expr, *rest: Expr) -> Expr:
        return rows(*spliced(rest, at, t, count=0)).astype(work)

    is_last = all(extent == 1 for extent in rows.shape[at + 1 :])
    step, start = (ops.add, 0) if name == "cumsum" else (ops.multiply, 1)
    if is_last and _is_within(count, _FEW):
        total = _directly(term, step, ops.const(start, work), tidy(count), exclusive)
    elif name == "cumsum" and is_last and not work.is_bool:
        total = _in_lanes(term, rows.shape, at, exclusive)
    elif name == "cumsum" and is_long:
        total = _in_blocks(term, rows.shape, at, exclusive)
    else:
        states = _scanned(
            lambda before, *i: step(before, term(*i)), start, count, others, work, name
        )
        total = _after(states, exclusive)

    def body(*i: Expr) -> Expr:
        return total(i[at], *spliced(i, at)).astype(result)

    return compute(rows.shape, body, f"T_{name}", tag.INJECTIVE)


def _directly(
    term: _Terms, step: Callable[..., Expr], start: Expr, count: int, exclusive: bool
) -> _Terms:
    """No element waits for another, so that vectors can go along the axis."""

    def total(t: Expr, *rest: Expr) -> Expr:
        last = as_index(t) - int(exclusive)
        parts = (ops.select(k <= last, term(as_index(k), *rest), start) for k in range(count))
        return reduce(step, parts, start)

    return total


def _after(states: _Terms, exclusive: bool) -> _Terms:
    return lambda t, *rest: states(t + int(not exclusive), *rest)


def _scanned(
    step: _Terms, start: int, count: Any, others: Sequence[Any], dtype: DType, name: str
) -> Any:
    """Row `t` is the state after `t` steps, each of which is `step(state, t, *rest)`."""
    state = placeholder((count + 1, *others), dtype, f"{name}_state")
    first = compute((1, *others), lambda *_: ops.const(start, dtype), f"{name}_init")
    following = compute(
        state.shape, lambda t, *rest: step(state(t - 1, *rest), t - 1, *rest), f"{name}_step"
    )
    return scan(first, following, state, name=name)


def _compensated(term: _Terms, count: Any, others: Sequence[Any]) -> _Terms:
    """Row `t` is the sum of `t` terms. What one addition loses goes into the next."""
    shape = (tidy(as_index(count) + 1), *others)
    dtype = term(*[ops.const(0, "int64")] * len(shape)).dtype
    if dtype.is_integer:  # Nothing is lost.
        carry: Tensor = _scanned(lambda old, *i: old + term(*i), 0, count, others, dtype, "cumsum")
        return carry
    total, lost = (placeholder(shape, dtype, f"cumsum_{x}") for x in ("total", "lost"))

    def following(t: Expr, *rest: Expr) -> tuple[Expr, Expr]:
        old, added = total(t - 1, *rest), term(t - 1, *rest) + lost(t - 1, *rest)
        new = old + added
        return new, ops.select(math.isfinite(new), added - (new - old), 0)

    first = compute((1, *others), lambda *_: [ops.const(0, dtype)] * 2, "cumsum_carry_init")
    steps = compute(shape, following, "cumsum_carry_step")
    sums: Tensor = scan(first, steps, [total, lost], name="cumsum_carry")[0]
    return sums


def _in_blocks(term: _Terms, shape: Sequence[Any], at: int, exclusive: bool) -> _Terms:
    """A scan that starts again at each block. Its vectors go across the axis."""
    count, others = shape[at], spliced(shape, at)

    def step(before: Expr, t: Expr, *rest: Expr) -> Expr:
        # Written as a sum, an automatic schedule would take it for a long one, and use float64.
        return term(t, *rest) - ops.select(ops.equal(t % SHORT, 0), 0, -before)

    within: Tensor = _scanned(step, 0, count, others, FLOAT32, "cumsum")
    carried = _compensated(lambda n, *rest: within((n + 1) * SHORT, *rest), count // SHORT, others)

    def total(t: Expr, *rest: Expr) -> Expr:
        block = (ops.maximum(t - 1, 0) if exclusive else t) // SHORT
        return _after(within, exclusive)(t, *rest) + carried(block, *rest)

    return total


def _in_lanes(
    term: _Terms, shape: Sequence[Any], at: int, exclusive: bool, widths: Sequence[int] = _LANES
) -> _Terms:
    """Each element adds up the start of its own block, so that vectors can go along the axis.

    An `exclusive` sum also has a value just past the end.
    """
    count = as_index(shape[at])
    if _is_within(count, _FEW):
        zero = ops.const(0, term(*[ops.const(0, "int64")] * len(shape)).dtype)
        return _directly(term, ops.add, zero, tidy(count), exclusive)
    # With no scan, all the stages of a row can run while it is in the cache.
    is_long = isinstance(tidy(count), int) and not _is_within(count, _MOST_CARRIES)
    if not widths and not is_long and not _is_within(count, _FEW * _LANES[0]):
        return _compensated(term, count, spliced(shape, at))
    width = widths[0] if widths else _LANES[0]

    def whole(*i: Expr) -> Expr:
        return reduce(ops.add, (term(i[at] * width + k, *spliced(i, at)) for k in range(width)))

    totals = compute(spliced(shape, at, tidy(count // width)), whole, "cumsum_block")
    carried = _in_lanes(
        lambda n, *rest: totals(*spliced(rest, at, n, count=0)), totals.shape, at, True, widths[1:]
    )

    def so_far(*i: Expr) -> Expr:
        block, lane = as_index(i[at]), as_index(i[at + 1]) - int(exclusive)
        rest = spliced(i, at, count=2)
        places = enumerate(block * width + k for k in range(width - int(exclusive)))
        parts = (ops.select(ops.all_of(k <= lane, t < count), term(t, *rest), 0) for k, t in places)
        return reduce(ops.add, parts) + carried(block, *rest)

    blocks = tidy(ops.ceildiv(count + int(exclusive), width))
    sums = compute(spliced(shape, at, blocks, width), so_far, "cumsum_lanes")
    return lambda t, *rest: sums(*spliced(rest, at, t // width, t % width, count=0))
