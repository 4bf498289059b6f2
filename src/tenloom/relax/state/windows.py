"""Assignments to slices of state, as updates that touch only what they write.

layer = R.reshape(R.narrow(cache, 0, 2, 1), ...)                  cache[2][:, at] = rows
new = R.slice_scatter(cache, R.reshape(R.index_put(layer, [at], rows, axes=[1]), ...), 2, 3)
    ->  new = R.window_put(cache, [at], rows, axes=[1], origin=(2, 0, 0, 0), ...)
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tenloom.ir import ops
from tenloom.ir.function import IRModule
from tenloom.ir.index import as_index
from tenloom.relax.expr import Call, Constant, Expr, TupleGetItem
from tenloom.relax.kernels.reindexing import is_unit
from tenloom.relax.network.attention.matching import name_of
from tenloom.relax.network.attention.views import RESHAPES
from tenloom.relax.op.indexing import window_put
from tenloom.relax.rewriting import GraphBody, rewritten
from tenloom.relax.sizes import are_equal, size
from tenloom.relax.state import STATE
from tenloom.relax.transform.base import graphs, with_graphs
from tenloom.topi.scattering import Window, slice_start
from tenloom.topi.shapes import spliced

_WRITES = "relax.slice_scatter", "relax.index_put", "relax.window_put"

Values = Mapping[Any, Any]


def write_windows(mod: IRModule) -> IRModule:
    """Rewrite each `slice_scatter` of a parameter, in a module that has state."""
    if not any(STATE in graph.attrs for graph in graphs(mod).values()):
        return mod

    def change(call: Call, body: GraphBody) -> Expr:
        if name_of(call) != "relax.slice_scatter" or not _may_be_state(call.args[0], body.values):
            return call
        (data, part), attrs = call.args, call.attrs
        shape, axis = data.struct_info.shape, attrs["axis"] % data.struct_info.ndim
        origin = spliced([0] * len(shape), axis, size(slice_start(attrs["start"], shape[axis])))
        steps = spliced([1] * len(shape), axis, attrs["step"])
        window = Window(origin, part.struct_info.shape, range(len(shape)), steps)
        nested = _through(window, call, body.values)
        return window_put(data, [], part, *window) if nested is None else nested

    return with_graphs(mod, lambda function, _: rewritten(function, change))


def _may_be_state(value: Expr, values: Values) -> bool:
    """Whether it is a parameter or what a branch gives, but for views and for earlier writes."""
    while name_of(values.get(value)) in (*RESHAPES, *_WRITES, "relax.narrow"):
        value = values[value].args[0]
    return isinstance(values.get(value), TupleGetItem | None) and not isinstance(value, Constant)


def _through(window: Window, scatter: Call, values: Values) -> Expr | None:
    """One update for a `scatter` that only puts back its `window`, after an update of that."""
    data, part = scatter.args
    write: Any = values.get(_unreshaped(part, values))
    if name_of(write) not in _WRITES[1:] or not write.attrs.get("include_self", True):
        return None
    old, indices, new = write.args
    if not _is_window(_unreshaped(old, values), window, scatter, values):
        return None
    shape, attrs = old.struct_info.shape, write.attrs
    whole = Window([0] * len(shape), shape, range(len(shape)), [1] * len(shape))
    inner = Window(*map(attrs.get, Window._fields)) if "origin" in attrs else whole
    places = dict(zip(_long_axes(shape), _long_axes(window.shape), strict=True))
    origin, along, steps = list(window.origin), [], []
    for axis, target in places.items():
        offset = ops.multiply(as_index(inner.origin[axis]), window.steps[target])
        origin[target] = size(ops.add(as_index(origin[target]), offset))
    for n, (own, step) in enumerate(zip(inner.along, inner.steps, strict=True)):
        place = None if own is None else places.get(own)
        # A position past the end of a slice must fail, though the tensor goes on.
        if n in attrs["axes"] and (
            place is None or window.shape[place] != data.struct_info.shape[place]
        ):
            return None
        along.append(place)
        steps.append(1 if place is None else step * window.steps[place])
    if attrs["reduction"] == "mean" or any(x.free_vars for x in shape):
        return None
    fields = origin, inner.shape, along, steps
    return window_put(data, [*indices], new, *fields, attrs["axes"], attrs["reduction"])


def _is_window(value: Expr, window: Window, scatter: Call, values: Values) -> bool:
    call: Any = values.get(value)
    if name_of(call) != "relax.narrow" or call.args[0] is not scatter.args[0]:
        return False
    axis, own = (x.attrs["axis"] % len(window.shape) for x in (scatter, call))
    # `narrow` fails at a negative start, so one that the two spell alike needs no proof.
    is_same = any(
        x is not None and are_equal(size(x), size(call.attrs["start"]))
        for x in (scatter.attrs["start"], window.origin[axis])
    )
    is_alike = own == axis and call.attrs["step"] == window.steps[axis]
    return bool(is_same and is_alike and value.struct_info.shape == window.shape)


def _unreshaped(value: Expr, values: Values) -> Expr:
    """What it was before any calls that only add or drop axes of length 1."""
    while name_of(values.get(value)) in RESHAPES:
        call = values[value]
        before, after = (
            [x for x in y.struct_info.shape if not is_unit(x)] for y in (call.args[0], value)
        )
        if len(before) != len(after) or not all(map(are_equal, before, after)):
            break
        value = call.args[0]
    return value


def _long_axes(shape: Sequence[Any]) -> list[int]:
    return [n for n, extent in enumerate(shape) if not is_unit(extent)]
