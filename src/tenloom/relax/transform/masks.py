"""A mask that is data, reduced to margins: how many keys each block of queries may skip.

What the calls on the scores make of a score of zero is the whole of their masks and biases. That is
a value of the graph like any other, so the layers that share a mask share its margins too.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile

from tenloom.auto.attention import QUERY_BLOCK
from tenloom.relax.expr import Call, Constant, Expr, TupleGetItem, const
from tenloom.relax.kernels.reindexing import is_unit
from tenloom.relax.op.nn.scores import from_query_blocks, key_margins, query_blocks
from tenloom.relax.op.shapes import broadcast_to
from tenloom.relax.rewriting import GraphBody
from tenloom.relax.transform.views import VIEWS
from tenloom.target import Target
from tenloom.tensor.masks import MASKED

_BAND = "relax.nn.band_mask"
# No moderate score takes the result of one of these far from what a score of zero gives.
_STEADY = "add", "subtract", "multiply", "maximum", "minimum", "astype", "tanh", "clip", "negative"


@dataclass(frozen=True, eq=False)
class Step:
    """A call that works element by element, on the scores and some `others`.

    The scores are its operand number `at`.
    """

    call: Call
    at: int
    others: Sequence[Expr]

    @staticmethod
    def of(call: Call, at: int) -> Step:
        return Step(call, at, [x for n, x in enumerate(call.args) if n != at])

    @property
    def name(self) -> str:
        return str(self.call.op.name)

    def on(self, others: Sequence[Expr]) -> Step:
        return replace(self, others=others)

    def applied(self, scores: Expr) -> Expr:
        args = [*self.others[: self.at], scores, *self.others[self.at :]]
        return Call(self.call.op, args, self.call.attrs)


def margins_of(steps: Sequence[Step], scores: Expr, body: GraphBody) -> list[Expr] | None:
    """The margins of the `scores` that come of some steps, if data may mask enough of them.

    A band alone is left to the schedule, which needs no data for it.
    """
    *_, rows, keys = scores.struct_info.shape
    if _is_on_gpu() or (not keys.free_vars and int(keys) <= QUERY_BLOCK):
        return None
    steps = list(dropwhile(_is_uniform, steps))  # Layers that scale differently still share.
    if not all(map(_is_steady, steps)) or not any(_may_mask(x, body) for x in steps):
        return None
    bias: Expr = const(0, steps[0].call.args[steps[0].at].struct_info.dtype)
    if any(step.name == _BAND for step in steps):
        bias = broadcast_to(bias, (rows, keys))
    for step in steps:
        bias = step.applied(bias)
    if bias.struct_info.ndim < 2 or is_unit(bias.struct_info.shape[-1]):
        return None
    margins = body.bind(key_margins(bias, QUERY_BLOCK))
    return [TupleGetItem(margins, n) for n in range(2)]


def in_query_blocks(operand: Expr, scores: Expr) -> Expr:
    """A mask that heads share is transposed once, and not by each of them in each layer."""
    shape, whole = operand.struct_info.shape, scores.struct_info.shape
    is_shared = sum(map(is_unit, shape)) > sum(map(is_unit, whole))
    if _is_on_gpu() or len(shape) < 2 or any(map(is_unit, shape[-2:])) or not is_shared:
        return operand
    return from_query_blocks(query_blocks(operand, QUERY_BLOCK), *shape[-2:], QUERY_BLOCK)


def _is_on_gpu() -> bool:
    return (target := Target.current()) is not None and target.is_gpu


def _is_uniform(step: Step) -> bool:
    return step.name != _BAND and all(is_unit(n) for x in step.others for n in x.struct_info.shape)


def _is_steady(step: Step) -> bool:
    name = step.name.removeprefix("relax.")
    is_chosen = name == "where" and step.at > 0
    is_known = name in _STEADY or step.name == _BAND or (name, step.at) == ("divide", 0)
    return bool((is_known or is_chosen) and step.call.struct_info.dtype.is_float)


def _may_mask(step: Step, body: GraphBody) -> bool:
    """Whether it adds or chooses something that is not known to be moderate."""
    if step.name not in ("relax.add", "relax.subtract", "relax.where"):
        return False
    return _may_be_vast(step.others[-1], body)


def _may_be_vast(value: Expr, body: GraphBody) -> bool:
    if isinstance(value, Constant):
        return bool((abs(value.data.memory.astype("float64")) >= -MASKED).any())
    call = body.values.get(value)  # type: ignore[call-overload]
    name = call.op.name if isinstance(call, Call) else ""
    sources = call.args if name in VIEWS else call.args[1:] if name == "relax.where" else ()
    return not sources or any(_may_be_vast(x, body) for x in sources)
