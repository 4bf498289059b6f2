"""Masks that are data: their least form, their layout, and how many keys they let a block skip.

What the calls on the scores make of a score of zero is the whole of their masks and biases. That is
a value of the graph like any other, so the layers that share a mask share its margins too.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import dropwhile
from typing import Any, TypeGuard

from tenloom.auto.attention import QUERY_BLOCK
from tenloom.relax.expr import Call, Constant, Expr, const, in_layers
from tenloom.relax.kernels.reindexing import is_unit
from tenloom.relax.network.attention.matching import Step, Values, name_of, view_of
from tenloom.relax.network.attention.views import VIEWS, View
from tenloom.relax.op.base import broadcasting
from tenloom.relax.op.nn.scores import from_query_blocks, key_margins, query_blocks, range_margins
from tenloom.relax.op.shapes import broadcast_to
from tenloom.relax.rewriting import GraphBody
from tenloom.target import Target
from tenloom.tensor.masks.conditions import MASKED

_BAND = "relax.nn.band_mask"
_UNARY = "relax.astype", "relax.logical_not", "relax.bitwise_not"
_FILLED = {"relax.zeros": 0, "relax.ones": 1}
_MAX_DEPTH = 8
# No moderate score takes the result of one of these far from what a score of zero gives.
_STEADY = "add", "subtract", "multiply", "maximum", "minimum", "astype", "tanh", "clip", "negative"


def margins_of(steps: Sequence[Step], scores: Expr, body: GraphBody) -> list[Expr] | None:
    """The margins of the `scores` that come of some steps, if data may mask enough of them.

    A band alone is left to the schedule, which needs no data for it.
    """
    *_, rows, keys = scores.struct_info.shape
    if lacks_query_blocks() or (not keys.free_vars and int(keys) <= QUERY_BLOCK):
        return None
    if steps and steps[-1].name == "relax.nn.range_mask":
        return list(body.bind(range_margins(*steps[-1].others, keys, QUERY_BLOCK)))
    steps = list(dropwhile(_is_uniform, steps))  # Layers that scale differently still share.
    if not all(map(_is_steady, steps)) or not any(may_mask(x, body.values) for x in steps):
        return None
    bias: Expr = const(0, steps[0].call.args[steps[0].at].struct_info.dtype)
    if any(step.name == _BAND for step in steps):
        bias = broadcast_to(bias, (rows, keys))
    for step in steps:
        bias = step.applied(bias)
    if bias.struct_info.ndim < 2 or is_unit(bias.struct_info.shape[-1]):
        return None
    return list(body.bind(key_margins(bias, QUERY_BLOCK)))


def unexpanded(value: Expr, body: GraphBody, room: int = _MAX_DEPTH) -> View:
    """A mask as a view of one with no axis that it only repeats along, however it was made.

    Libraries expand a mask of keys to one row for each query, and then go on working on it.
    """
    values: Values = body.values
    view = view_of(value, values)[0]
    base, call = view.base, values.get(view.base)
    least = as_number(base, values)
    if least is None and room and _is_elementwise(call):
        operands = [unexpanded(x, body, room - 1) for x in call.args]
        with in_layers(call.layers):
            args = [body.bind(x.unrepeated(len(x.axes)).spelled()) for x in operands]
            least = Call(call.op, args, call.attrs)
    if least is None or least.struct_info.shape == base.struct_info.shape:
        return view
    whole = View.of(body.bind(least)).broadcast(base.struct_info.shape)
    return (whole and _replayed(whole, value, base, values)) or view


def _replayed(view: View, value: Expr, base: Expr, values: Values) -> View | None:
    """What the calls that make `value` of `base` make of `view`."""
    if value is base:
        return view
    call = values[value]
    assert isinstance(call, Call)
    earlier = _replayed(view, call.args[0], base, values)
    return earlier and earlier.after(call)


def _is_elementwise(call: object) -> TypeGuard[Call]:
    """With no sizes to compare at the call, since those checks would be lost."""
    if not isinstance(call, Call):
        return False
    is_map = name_of(call) in _UNARY or getattr(call.op, "agreement", None) is broadcasting
    return is_map and all(View.of(x).broadcast(call.struct_info.shape) for x in call.args)


def as_number(value: Expr, values: Values) -> Any:
    """A constant with no axes, if every element is the same. No position is below zero."""
    if isinstance(value, Constant):
        data = value.data.memory
        is_same = data.size and data.min() == data.max()
        return const(data.flat[0], value.struct_info.dtype) if is_same else None
    call: Any = values.get(value)
    if name_of(call) in _FILLED:
        return const(_FILLED[call.op.name], value.struct_info.dtype)
    if name_of(call) != "relax.greater_equal":
        return None
    positions, least = (view_of(x, values)[0].base for x in call.args)
    counting: Any = values.get(positions)
    if name_of(counting) != "relax.arange" or not isinstance(least, Constant):
        return None
    start, end, step = (counting.attrs[x] for x in ("start", "end", "step"))
    is_from_zero = end is None or (isinstance(start, int) and start >= 0)
    is_rising = is_from_zero and isinstance(step, int) and step > 0
    is_exact = positions.struct_info.dtype == "int64"
    return const(True) if is_rising and is_exact and (least.data.memory <= 0).all() else None


def in_query_blocks(operand: Expr, scores: Expr) -> Expr:
    """A mask that heads share is transposed once, and not by each of them in each layer."""
    shape, whole = operand.struct_info.shape, scores.struct_info.shape
    is_shared = sum(map(is_unit, shape)) > sum(map(is_unit, whole))
    if lacks_query_blocks() or len(shape) < 2 or any(map(is_unit, shape[-2:])) or not is_shared:
        return operand
    return from_query_blocks(query_blocks(operand, QUERY_BLOCK), *shape[-2:], QUERY_BLOCK)


def lacks_query_blocks() -> bool:
    """Whether the target is one for which no block of queries has a kernel."""
    return (target := Target.current()) is not None and (
        target.is_gpu or target.kind.is_accelerator
    )


def _is_uniform(step: Step) -> bool:
    return step.name != _BAND and all(is_unit(n) for x in step.others for n in x.struct_info.shape)


def _is_steady(step: Step) -> bool:
    name = step.name.removeprefix("relax.")
    is_chosen = name == "where" and step.at > 0
    is_known = name in _STEADY or step.name == _BAND or (name, step.at) == ("divide", 0)
    return bool((is_known or is_chosen) and step.call.struct_info.dtype.is_float)


def may_mask(step: Step, values: Values) -> bool:
    """Whether it adds or chooses something that is not known to be moderate."""
    if step.name not in ("relax.add", "relax.subtract", "relax.where"):
        return False
    return _may_be_vast(step.others[-1], values)


def _may_be_vast(value: Expr, values: Values) -> bool:
    if isinstance(value, Constant):
        return bool((abs(value.data.memory.astype("float64")) >= -MASKED).any())
    call: Any = values.get(value)
    name = name_of(call)
    sources = call.args if name in VIEWS else call.args[1:] if name == "relax.where" else ()
    return not sources or any(_may_be_vast(x, values) for x in sources)
