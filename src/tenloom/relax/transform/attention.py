"""Attention fusion: however it was spelled, attention takes the form that makes one fast kernel.

    w = softmax(reshape(matmul(q, k * s)) + mask)         scores = matmul(q * s, k) + mask
    y = matmul(reshape(where(isnan(w), 0, w)), v)   ->    y = softmax_matmul(scores, v, "nan")

The calls between the products may be any that work element by element. They all get one batch of
axes, fine enough that no operand is copied to merge or to repeat its heads.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from tenloom.auto.attention import QUERY_BLOCK
from tenloom.ir.function import IRModule
from tenloom.relax.expr import Call, Constant, Expr, Var, in_layers
from tenloom.relax.function import Function, variables
from tenloom.relax.kernels.members import Functions
from tenloom.relax.kernels.reindexing import is_unit
from tenloom.relax.op.base import TensorOp, broadcasting
from tenloom.relax.op.nn.scores import bounded_softmax_matmul, softmax_matmul
from tenloom.relax.rewriting import GraphBody, rewritten
from tenloom.relax.sizes import are_equal, product, size
from tenloom.relax.transform.base import with_graphs
from tenloom.relax.transform.masks import Step, in_query_blocks, margins_of
from tenloom.relax.transform.views import RESHAPES, VIEWS, Factor, View, regrouped, reshaped

_SOFTMAXES = {"relax.nn.softmax": "none", "relax.nn.safe_softmax": "empty"}  # With their guards.
_UNARY = "relax.astype", "relax.tanh", "relax.clip", "relax.negative", "relax.nn.band_mask"
_BETWEEN = *_SOFTMAXES, *VIEWS, "relax.where", "relax.astype"
_MAX_STEPS = 12

Values = Mapping[Any, Any]  # Of a graph's variables.


@dataclass(frozen=True, eq=False)
class _Weights:
    """A softmax of `scores`. `path` has every variable from that to the second product."""

    scores: Expr
    guard: str
    path: list[Expr]


def fuse_attention(mod: IRModule) -> IRModule:
    def change(function: Function, functions: Functions) -> Function:
        values = {x.var: x.value for x in function.bindings}
        if not any(_name(x) in _SOFTMAXES for x in values.values()):
            return function
        uses = Counter(var for x in (function.body.body, *values.values()) for var in variables(x))
        private = (
            _has_own_weights(x, values, uses) for x in values.values() if isinstance(x, Call)
        )
        results: set[Expr] = set()

        def fused(call: Call, body: GraphBody) -> Expr:
            if next(private) and (result := _fused(call, body)) is not None:
                results.add(result)
                return reshaped(result, call.struct_info.shape)
            # Heads that were split for the kernel's sake must not be merged before a transpose.
            if results and _name(call) in VIEWS:
                view = _view_of(call.args[0], body.values)[0].after(call)
                return view.spelled(merges_first=False) if view and view.base in results else call
            return call

        return rewritten(function, fused)

    return with_graphs(mod, change)


def _has_own_weights(call: Call, values: Values, uses: Counter[Var]) -> bool:
    """Whether it is a product of a softmax of a product, which nothing else needs."""
    if not _is_product(call) or (weights := _weights(call.args[0], values)) is None:
        return False
    if (found := _first_product(weights.scores, values)) is None:
        return False
    scores = [weights.scores, *(x.call.args[x.at] for x in found[1])]
    if any(uses[x] > 1 for x in scores):  # type: ignore[index]
        return False
    inside = Counter(x for var in weights.path for x in variables(values[var]))
    return all(uses[x] == inside[x] + (x is call.args[0]) for x in weights.path)  # type: ignore[index]


def _fused(call: Call, body: GraphBody) -> Expr | None:
    """The second product as `softmax_matmul`, with the batch in axes of its own choice."""
    values, weights = body.values, _weights(call.args[0], body.values)
    if weights is None or (found := _first_product(weights.scores, values)) is None:
        return None
    first, steps = found
    (query, key), scales = zip(*(_view_of(x, values, True) for x in first.args), strict=True)
    operands = [(query, first), (key, first), (_view_of(call.args[1], values)[0], call)]
    operands += [(_view_of(x, values)[0], step.call) for step in steps for x in step.others]
    if (fitted := _in_one_batch(operands)) is None:
        return None
    members = [first, *(x.call for x in steps), *(values[x] for x in weights.path), call]
    with in_layers(name for x in members if isinstance(x, Call) for name in x.layers):
        query, key, value, *others = (body.bind(x.spelled()) for x in fitted)
        for scale in chain(*scales):
            query = scale.on([reshaped(x, ()) for x in scale.others]).applied(query)
        scores: Expr = Call(first.op, [query, key], first.attrs)
        moved = [step.on([others.pop(0) for _ in step.others]) for step in steps]
        for step in moved:
            scores = step.on([in_query_blocks(x, scores) for x in step.others]).applied(scores)
        options = weights.guard, f"{call.struct_info.dtype}"
        if (margins := margins_of(moved, scores, body)) is None:
            return body.bind(softmax_matmul(scores, value, *options))
        return body.bind(bounded_softmax_matmul(scores, value, *margins, QUERY_BLOCK, *options))


def _weights(value: Expr, values: Values) -> _Weights | None:
    """Look back from a product's operand, through conversions and a guard, for a softmax."""
    path, guard = [], None
    while _name(call := values.get(value)) in _BETWEEN and call.struct_info.dtype.is_float:
        path.append(value)
        if _name(call) in _SOFTMAXES:
            is_last = (call.attrs["axis"] + 1) % call.struct_info.ndim == 0
            return (
                _Weights(call.args[0], guard or _SOFTMAXES[call.op.name], path) if is_last else None
            )
        if _name(call) == "relax.where" and _is_zero(call.args[1], values):
            test, value, guard = values.get(call.args[0]), call.args[2], "nan"
            if _name(test) != "relax.isnan" or test.operands != (value,):
                return None
            path.append(call.args[0])
        elif _name(call) == "relax.astype" or _regroups_batch(call):
            value = call.args[0]
        else:
            return None
        if not _is_alike(value, call):
            return None
    return None


def _first_product(
    value: Expr, values: Values, room: int = _MAX_STEPS
) -> tuple[Call, list[Step]] | None:
    """The product that some scores come from, and the steps from that to them."""
    if not isinstance(call := values.get(value), Call) or not room:
        return None
    if _is_product(call):
        return call, []
    if _regroups_batch(call):
        return _first_product(call.args[0], values, room - 1)
    if _name(call) in _UNARY or getattr(call.op, "agreement", None) is broadcasting:
        for n, arg in enumerate(call.args):
            is_whole = arg.struct_info.shape == call.struct_info.shape
            if is_whole and (found := _first_product(arg, values, room - 1)):
                return found[0], [*found[1], Step.of(call, n)]
    return None


def _view_of(value: Expr, values: Values, takes_scales: bool = False) -> tuple[View, list[Step]]:
    """A value as a view of the earliest that it can be. It may be one but for some scaling."""
    call = values.get(value)
    if isinstance(call, Call):
        if _name(call) in VIEWS:
            view, scales = _view_of(call.args[0], values, takes_scales)
            if (later := view.after(call)) is not None:
                return later, scales
        elif takes_scales and (scale := _as_scale(call)):
            view, scales = _view_of(call.args[scale.at], values, takes_scales)
            return view, [*scales, scale]
    return View.of(value), []


def _as_scale(call: Call) -> Step | None:
    """If it scales by one number. In 16 bits, that may be what keeps a product from overflowing."""
    places = {"relax.multiply": (0, 1), "relax.divide": (0,)}.get(_name(call), ())
    for n in places if places and not call.struct_info.dtype.is_half else ():
        is_single = all(map(is_unit, call.args[1 - n].struct_info.shape))
        if (
            is_single
            and call.args[n].struct_info == call.struct_info
            and call.struct_info.dtype.is_float
        ):
            return Step.of(call, n)
    return None


def _in_one_batch(operands: Sequence[tuple[View, Call]]) -> list[View] | None:
    """The operands of some calls, with the same leading axes in place of each call's own."""
    whole = []
    for view, call in operands:
        shape = [*call.struct_info.shape[:-2], *[size(1), size(1), *view.shape][-2:]]
        if (broadcast := view.broadcast(shape)) is None:
            return None
        whole.append(broadcast)
    batch = list(whole[0].shape[:-2])
    for view in whole:
        pieces = [x.extent for axis in view.axes[:-2] for x in axis]
        if (axes := regrouped([Factor(x) for x in batch if not is_unit(x)], pieces)) is None:
            return None
        batch = [x.extent for axis in axes for x in axis]
    fitted = []
    for (own, call), view in zip(operands, whole, strict=True):
        if (new := view.reshaped([*batch, *view.shape[-2:]])) is None:
            return None
        stretchy = len(batch) if _is_product(call) else len(new.axes)
        fitted.append(new.unrepeated(stretchy) if own.axes else own)
    return fitted


def _is_product(call: Call) -> bool:
    return _name(call) == "relax.matmul" and all(x.struct_info.ndim >= 2 for x in call.args)


def _regroups_batch(call: Call) -> bool:
    """Whether it leaves each matrix as it is, and in its place."""
    if _name(call) == "relax.broadcast_to":
        return bool(call.struct_info == call.args[0].struct_info)
    return _name(call) in RESHAPES and _is_alike(call.args[0], call)


def _is_alike(a: Expr, b: Expr) -> bool:
    """Whether two tensors hold as many matrices, of one shape."""
    shapes = [x.struct_info.shape for x in (a, b)]
    counts = [(*shape[-2:], product(shape[:-2])) for shape in shapes if len(shape) >= 2]
    return len(counts) == 2 and all(map(are_equal, *counts))


def _is_zero(value: Expr, values: Values) -> bool:
    base = _view_of(value, values)[0].base
    if isinstance(base, Constant):
        return not base.data.memory.any()
    return _name(values.get(base)) in ("relax.zeros", "relax.zeros_like")


def _name(value: object) -> str:
    return value.op.name if isinstance(value, Call) and isinstance(value.op, TensorOp) else ""
