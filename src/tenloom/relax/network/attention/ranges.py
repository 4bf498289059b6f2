"""A mask is a bound: one that compares positions is a range of keys for each row.

    where(arange(keys) <= position[:, None], scores, -inf)
        ->  range_mask(scores, starts=0, stops=position[:, None] + 1)

No such mask is then stored or scanned, so nothing costs time for the empty part of a cache.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from tenloom.relax.expr import Call, Constant, Expr, const
from tenloom.relax.kernels.reindexing import is_unit
from tenloom.relax.network.attention.masks import as_number, lacks_query_blocks, may_mask
from tenloom.relax.network.attention.matching import Step, Values, name_of, view_of
from tenloom.relax.network.attention.views import View
from tenloom.relax.op.elementwise import NAMESAKES, converted, full
from tenloom.relax.op.nn.scores import key_bound, range_mask
from tenloom.relax.op.shapes import broadcast_to
from tenloom.relax.rewriting import GraphBody
from tenloom.relax.sizes import are_equal
from tenloom.tensor.masks.conditions import MASKED

# For each comparison, whether its first operand is the lesser, and whether the two may be equal.
_ORDERS = {
    "relax.less": (True, False),
    "relax.less_equal": (True, True),
    "relax.greater": (False, False),
    "relax.greater_equal": (False, True),
}
_JOINS = {f"relax.{x}_{y}": y == "and" for x in ("logical", "bitwise") for y in ("and", "or")}
_SIGNS = {"relax.add": 1, "relax.subtract": -1}


class _Line(NamedTuple):
    """`slope * key + rest`, where `rest` is the same for all the keys of a row."""

    slope: int
    rest: Expr


class _Bound(NamedTuple):
    """The keys start at `position + extra`, or else stop there."""

    is_start: bool
    position: Expr
    extra: int


def with_range_mask(steps: Sequence[Step], body: GraphBody) -> list[Step]:
    """The steps on some scores, with a range in place of the last if that is their only mask.

    Where the keys are as many as the queries, a mask that is data costs little beside the scores.
    """
    values: Values = body.values
    if lacks_query_blocks() or not steps or any(may_mask(x, values) for x in steps[:-1]):
        return list(steps)
    *others, last = steps
    *_, rows, keys = last.call.struct_info.shape
    found = None if are_equal(rows, keys) else _masking(last, values)
    if found is None or not (bounds := _bounds(*found[:2], keys, values)):
        return list(steps)
    ends = []
    for is_start, join, whole in (True, "maximum", 0), (False, "minimum", keys):
        own = [key_bound(x.position, keys, x.extra) for x in bounds if x.is_start == is_start]
        ends.append(body.bind(reduce(NAMESAKES[join], own or [full((), whole, "uint32")])))
    masked: Any = range_mask(last.call.args[last.at], *ends, found[2])
    return (
        [*others, Step.of(masked, 0)] if masked.struct_info == last.call.struct_info else [*steps]
    )


def _masking(step: Step, values: Values) -> tuple[View, bool, float] | None:
    """The condition of a mask, the truth that keeps a score, and what the others become."""
    if step.name == "relax.where" and step.at:
        fill = _number(step.others[1], values)
        is_masked = fill is not None and fill <= MASKED
        return (view_of(step.others[0], values)[0], step.at == 1, fill) if is_masked else None
    if step.name != "relax.add":
        return None
    view = view_of(step.others[0], values)[0]
    choice: Any = values.get(view.base)
    if name_of(choice) != "relax.where":
        return None
    condition, *sides = choice.args
    numbers = [_number(x, values) for x in sides]
    for kept, fill in numbers, numbers[::-1]:
        is_whole = condition.struct_info.shape == choice.struct_info.shape
        if is_whole and kept == 0 and fill is not None and fill <= MASKED:
            return replace(view, base=condition), numbers[0] == 0, fill
    return None


def _bounds(view: View, truth: bool, keys: Any, values: Values) -> list[_Bound] | None:
    """Those of the keys at which a mask has that `truth`, if they are a range."""
    if (number := _number(view.base, values)) is not None:
        return [] if bool(number) == truth else None
    if not _keeps_keys(view, keys) or not isinstance(call := values.get(view.base), Call):
        return None
    name, found = name_of(call), None
    if name in _ORDERS:
        found = _compared(call, truth, keys, values)
    elif name in ("relax.logical_not", "relax.bitwise_not") or _JOINS.get(name) == truth:
        is_bool = all(x.struct_info.dtype.is_bool for x in call.args)
        wanted = truth == (name in _JOINS)
        parts = [_bounds(view_of(x, values)[0], wanted, keys, values) for x in call.args]
        found = [x for part in parts for x in part or ()] if is_bool and None not in parts else None
    return found and [x._replace(position=_per_row(view, x.position)) for x in found]


def _compared(call: Call, truth: bool, keys: Any, values: Values) -> list[_Bound] | None:
    is_rising, is_inclusive = (x == truth for x in _ORDERS[call.op.name])
    low, high = (_line(x, keys, values) for x in call.args[:: 1 if is_rising else -1])
    if low is None or high is None or abs(high.slope - low.slope) != 1:
        return None
    below, above = (converted(x.rest, "int64") for x in (low, high))
    if high.slope > low.slope:
        return [_Bound(True, NAMESAKES["subtract"](below, above), int(not is_inclusive))]
    return [_Bound(False, NAMESAKES["subtract"](above, below), int(is_inclusive))]


def _line(value: Expr, keys: Any, values: Values) -> _Line | None:
    if value.struct_info.dtype not in ("int32", "int64"):
        return None
    view, dtype = view_of(value, values)[0], f"{value.struct_info.dtype}"
    if not view.axes or not any(x.place for x in view.axes[-1]):
        return _Line(0, view.unrepeated(len(view.axes)).spelled())
    if not _keeps_keys(view, keys):
        return None
    found = None
    call: Any = values.get(view.base)
    if isinstance(view.base, Constant):
        data = view.base.data.memory
        if (np.diff(data) == 1).all():
            found = _Line(1, const(data[..., :1]))
    elif name_of(call) == "relax.arange" and call.attrs["step"] == 1:
        start = 0 if call.attrs["end"] is None else call.attrs["start"]
        found = _Line(1, full((), start, dtype))
    elif name_of(call) in _SIGNS:
        a, b = (_line(x, keys, values) for x in call.args)
        if a and b:
            slope = a.slope + _SIGNS[call.op.name] * b.slope
            found = _Line(slope, Call(call.op, [a.rest, b.rest], call.attrs))
    return found and found._replace(rest=_per_row(view, found.rest))


def _keeps_keys(view: View, keys: Any) -> bool:
    """Whether the keys are the last axis of both a view and its base."""
    shape = view.base.struct_info.shape
    if not (shape and view.axes and are_equal(shape[-1], keys)):
        return False
    return [x.place for x in view.axes[-1]] == [(len(shape) - 1,)]


def _per_row(view: View, value: Expr) -> Expr:
    """What a view that keeps the keys does to its base, done to a `value` for each of its rows."""
    if all(map(is_unit, value.struct_info.shape)) and value.struct_info.ndim <= len(view.axes):
        return value
    rows = broadcast_to(value, (*view.base.struct_info.shape[:-1], 1))
    return View(rows, (*view.axes[:-1], ())).unrepeated(len(view.axes)).spelled()


def _number(value: Expr, values: Values) -> Any:
    number = as_number(view_of(value, values)[0].base, values)
    return None if number is None else number.data.memory.item()
