"""Attention fusion: however it was spelled, attention takes the form that makes one fast kernel.

    w = softmax(reshape(matmul(q, k * s)) + mask)         scores = matmul(q * s, k) + mask
    y = matmul(reshape(where(isnan(w), 0, w)), v)   ->    y = softmax_matmul(scores, v, "nan")

The calls between the products may be any that work element by element. They all get one batch of
axes, fine enough that no operand is copied to merge or to repeat its heads.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import chain

from tenloom.auto.attention import QUERY_BLOCK
from tenloom.ir import expr as tir
from tenloom.ir.function import IRModule
from tenloom.relax.expr import Call, Expr, in_layers
from tenloom.relax.function import Function, variables
from tenloom.relax.kernels.members import Functions
from tenloom.relax.kernels.reindexing import is_unit
from tenloom.relax.network.attention.masks import (
    in_query_blocks,
    lacks_query_blocks,
    margins_of,
    unexpanded,
)
from tenloom.relax.network.attention.matching import (
    SOFTMAXES,
    Step,
    Values,
    first_product,
    has_own_weights,
    is_product,
    name_of,
    view_of,
    weights_of,
)
from tenloom.relax.network.attention.ranges import with_range_mask
from tenloom.relax.network.attention.views import (
    VIEWS,
    Factor,
    View,
    regrouped,
    reshaped,
)
from tenloom.relax.op.nn.scores import (
    bounded_softmax_matmul,
    first_query,
    if_one_query,
    softmax_matmul,
)
from tenloom.relax.rewriting import GraphBody, rewritten
from tenloom.relax.sizes import are_equal, size
from tenloom.relax.transform.base import with_graphs


def fuse_attention(mod: IRModule) -> IRModule:
    """Rewrite each graph that has a softmax."""

    def change(function: Function, functions: Functions) -> Function:
        values = {x.var: x.value for x in function.bindings}
        if not any(name_of(x) in SOFTMAXES for x in values.values()):
            return function
        uses = Counter(var for x in (function.body.body, *values.values()) for var in variables(x))
        private = (has_own_weights(x, values, uses) for x in values.values() if isinstance(x, Call))
        results: set[Expr] = set()

        def fused(call: Call, body: GraphBody) -> Expr:
            if next(private) and (result := _fused(call, body)) is not None:
                results.add(result)
                return reshaped(result, call.struct_info.shape)
            # Heads that were split for the kernel's sake must not be merged before a transpose.
            if results and name_of(call) in VIEWS:
                view = view_of(call.args[0], body.values)[0].after(call)
                return view.spelled(merges_first=False) if view and view.base in results else call
            return call

        return rewritten(function, fused)

    return with_graphs(mod, change)


def _fused(call: Call, body: GraphBody) -> Expr | None:
    """The second product as `softmax_matmul`, with the batch in axes of its own choice."""
    values: Values = body.values
    weights = weights_of(call.args[0], values)
    if weights is None or (found := first_product(weights.scores, values)) is None:
        return None
    first, steps = found[0], with_range_mask(found[1], body)
    (query, key), scales = zip(*(view_of(x, values, True) for x in first.args), strict=True)
    operands = [(query, first), (key, first), (view_of(call.args[1], values)[0], call)]
    operands += [(unexpanded(x, body), step.call) for step in steps for x in step.others]
    if (fitted := _in_one_batch(operands)) is None:
        return None
    members = [first, *(x.call for x in found[1]), *(values[x] for x in weights.path), call]
    with in_layers(name for x in members if isinstance(x, Call) for name in x.layers):
        query, key, value, *others = (body.bind(x.spelled()) for x in fitted)
        scaling = [x.on([reshaped(y, ()) for y in x.others]) for x in chain(*scales)]
        steps = [step.on([others.pop(0) for _ in step.others]) for step in steps]
        options = weights.guard, f"{call.struct_info.dtype}"

        def attended(queries: Expr, steps: Sequence[Step]) -> Expr:
            for scale in scaling:
                queries = scale.applied(queries)
            scores: Expr = Call(first.op, [queries, key], first.attrs)
            for step in steps:
                scores = step.on([in_query_blocks(x, scores) for x in step.others]).applied(scores)
            if (margins := margins_of(steps, scores, body)) is None:
                # A GPU or an accelerator may have a matrix unit. A CPU would only lose digits.
                return softmax_matmul(scores, value, *options, narrow_weights=lacks_query_blocks())
            return bounded_softmax_matmul(scores, value, *margins, QUERY_BLOCK, *options)

        result, rows = attended(query, steps), query.struct_info.shape[-2]
        if _may_be_decoding(rows, key.struct_info.shape[-1]):
            alone = attended(
                first_query(query), [x.on([*map(_first_row, x.others)]) for x in steps]
            )
            result = if_one_query(if_one_query(alone, 0, rows), result, rows)
        return body.bind(result)


def _may_be_decoding(rows: tir.Expr, keys: tir.Expr) -> bool:
    """Whether a call may bring one query for many keys. That is worth a kernel of its own."""
    return (
        are_equal(rows, size(1)) is None and not are_equal(rows, keys) and not lacks_query_blocks()
    )


def _first_row(operand: Expr) -> Expr:
    shape = operand.struct_info.shape
    return operand if len(shape) < 2 or is_unit(shape[-2]) else first_query(operand)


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
        stretchy = len(batch) if is_product(call) else len(new.axes)
        fitted.append(new.unrepeated(stretchy) if own.axes else own)
    return fitted
