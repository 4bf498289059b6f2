"""Looking back from a product for the parts of attention, through what exporters add."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tenloom.relax.expr import Call, Constant, Expr
from tenloom.relax.function import variables
from tenloom.relax.kernels.reindexing import is_unit
from tenloom.relax.network.attention.views import (
    RESHAPES,
    VIEWS,
    View,
)
from tenloom.relax.op.base import TensorOp, broadcasting
from tenloom.relax.sizes import are_equal, product

SOFTMAXES = {"relax.nn.softmax": "none", "relax.nn.safe_softmax": "empty"}  # With their guards.
_UNARY = "relax.astype", "relax.tanh", "relax.clip", "relax.negative", "relax.nn.band_mask"
_BETWEEN = *SOFTMAXES, *VIEWS, "relax.where", "relax.astype"
_MAX_STEPS = 12

Values = Mapping[Any, Any]  # Of a graph's variables.


@dataclass(frozen=True, eq=False)
class Weights:
    """A softmax of `scores`. `path` has every variable from that to the second product."""

    scores: Expr
    guard: str
    path: list[Expr]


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


def has_own_weights(call: Call, values: Values, uses: Counter[Any]) -> bool:
    """Whether it is a product of a softmax of a product, which nothing else needs."""
    if not is_product(call) or (weights := weights_of(call.args[0], values)) is None:
        return False
    if (found := first_product(weights.scores, values)) is None:
        return False
    scores = [weights.scores, *(x.call.args[x.at] for x in found[1])]
    if any(uses[x] > 1 for x in scores):
        return False
    inside: Counter[Any] = Counter(x for var in weights.path for x in variables(values[var]))
    return all(uses[x] == inside[x] + (x is call.args[0]) for x in weights.path)


def weights_of(value: Expr, values: Values) -> Weights | None:
    """Look back from a product's operand, through conversions and a guard, for a softmax."""
    path: list[Expr] = []
    guard = None
    while isinstance(call := values.get(value), Call) and name_of(call) in _BETWEEN:
        if not call.struct_info.dtype.is_float:
            return None
        path.append(value)
        if name_of(call) in SOFTMAXES:
            is_last = (call.attrs["axis"] + 1) % call.struct_info.ndim == 0
            return (
                Weights(call.args[0], guard or SOFTMAXES[call.op.name], path) if is_last else None
            )
        if name_of(call) == "relax.where" and _is_zero(call.args[1], values):
            test, value, guard = values.get(call.args[0]), call.args[2], "nan"
            if name_of(test) != "relax.isnan" or values[call.args[0]].args[0] is not value:
                return None
            path.append(call.args[0])
        elif name_of(call) == "relax.astype" or _regroups_batch(call):
            value = call.args[0]
        else:
            return None
        if not _is_alike(value, call):
            return None
    return None


def first_product(
    value: Expr, values: Values, room: int = _MAX_STEPS
) -> tuple[Call, list[Step]] | None:
    """The product that some scores come from, and the steps from that to them."""
    if not isinstance(call := values.get(value), Call) or not room:
        return None
    if is_product(call):
        return call, []
    if _regroups_batch(call):
        return first_product(call.args[0], values, room - 1)
    if name_of(call) in _UNARY or getattr(call.op, "agreement", None) is broadcasting:
        for n, arg in enumerate(call.args):
            is_whole = arg.struct_info.shape == call.struct_info.shape
            if is_whole and (found := first_product(arg, values, room - 1)):
                return found[0], [*found[1], Step.of(call, n)]
    return None


def view_of(value: Expr, values: Values, takes_scales: bool = False) -> tuple[View, list[Step]]:
    """A value as a view of the earliest that it can be. It may be one but for some scaling."""
    call = values.get(value)
    if isinstance(call, Call):
        if name_of(call) in VIEWS:
            view, scales = view_of(call.args[0], values, takes_scales)
            if (later := view.after(call)) is not None:
                return later, scales
        elif takes_scales and (scale := _as_scale(call)):
            view, scales = view_of(call.args[scale.at], values, takes_scales)
            return view, [*scales, scale]
    return View.of(value), []


def _as_scale(call: Call) -> Step | None:
    """If it scales by one number. In 16 bits, that may be what keeps a product from overflowing."""
    places = {"relax.multiply": (0, 1), "relax.divide": (0,)}.get(name_of(call), ())
    for n in places if places and not call.struct_info.dtype.is_half else ():
        is_single = all(map(is_unit, call.args[1 - n].struct_info.shape))
        if (
            is_single
            and call.args[n].struct_info == call.struct_info
            and call.struct_info.dtype.is_float
        ):
            return Step.of(call, n)
    return None


def is_product(call: Call) -> bool:
    """Whether it multiplies matrices, and no vector."""
    return name_of(call) == "relax.matmul" and all(x.struct_info.ndim >= 2 for x in call.args)


def _regroups_batch(call: Call) -> bool:
    """Whether it leaves each matrix as it is, and in its place."""
    if name_of(call) == "relax.broadcast_to":
        return bool(call.struct_info == call.args[0].struct_info)
    return name_of(call) in RESHAPES and _is_alike(call.args[0], call)


def _is_alike(a: Expr, b: Expr) -> bool:
    """Whether two tensors hold as many matrices, of one shape."""
    shapes = [x.struct_info.shape for x in (a, b)]
    counts = [(*shape[-2:], product(shape[:-2])) for shape in shapes if len(shape) >= 2]
    return len(counts) == 2 and all(map(are_equal, *counts))


def _is_zero(value: Expr, values: Values) -> bool:
    base = view_of(value, values)[0].base
    if isinstance(base, Constant):
        return not base.data.memory.any()
    return name_of(values.get(base)) in ("relax.zeros", "relax.zeros_like")


def name_of(value: object) -> str:
    """The name of its operator, if it is a call of one that has a definition."""
    return value.op.name if isinstance(value, Call) and isinstance(value.op, TensorOp) else ""
