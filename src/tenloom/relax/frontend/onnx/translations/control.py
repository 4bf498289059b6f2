"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from tenloom.errors import DefinitionError
from tenloom.ir import ops
from tenloom.relax import op as R
from tenloom.relax.expr import Constant, Expr, const
from tenloom.relax.frontend.loops import counted_loop, with_extent
from tenloom.relax.frontend.onnx.folding import folded
from tenloom.relax.frontend.onnx.limits import check_items
from tenloom.relax.frontend.onnx.node import Node
from tenloom.relax.frontend.onnx.structure import free_names
from tenloom.relax.frontend.onnx.table import Takes, translates
from tenloom.relax.frontend.onnx.values import (
    Narrow,
    Value,
    is_known,
    rank_of,
    shape_of,
    tensors_in,
)
from tenloom.relax.sizes import size
from tenloom.topi.shapes import refuse, spliced


def _refilled(like: Value, tensors: Iterator[Any]) -> Any:
    """A value of the same structure, which takes its tensors from an iterator."""
    match like:
        case list():
            return [_refilled(item, tensors) for item in like]
        case Narrow():
            return replace(like, bits=next(tensors))
    return None if like is None else next(tensors)


def _structure(value: Value) -> Any:
    return _refilled(value, iter(lambda: "tensor", None))


def _single(x: Any) -> Expr:
    """ONNX lets a condition or a count be any tensor of one element."""
    if not isinstance(x, Expr):
        refuse("its condition and its trip count must be tensors")
    return folded(R.reshape(x, ())) if rank_of(x) else x


def _is_true(x: Expr) -> bool:
    return isinstance(x, Constant) and bool(x.data.memory.item())


@translates("If", takes=Takes.ANYTHING)
def _if(node: Node, condition: Expr) -> tuple[Value, ...]:
    graphs = node["then_branch"], node["else_branch"]
    if isinstance(condition := _single(condition), Constant):
        return tuple(node.inline(graphs[not _is_true(condition)]))
    sides: list[list[Value]] = []

    def side(graph: Any) -> list[Expr]:
        sides.append(node.inline(graph))
        if _structure(sides[0]) != _structure(sides[-1]):
            refuse("its branches give sequences or optionals that differ")
        return list(tensors_in(sides[-1]))

    try:
        results = node.builder.cond(condition, lambda: side(graphs[0]), lambda: side(graphs[1]))
    except DefinitionError:
        # Exporters write a squeeze of a symbolic axis as branches of two ranks, and a branch may
        # make no sense for the shapes that choose the other. Such a model is built for each choice.
        with suppress(DefinitionError):
            node.constant(condition, "condition")
        raise
    return tuple(_refilled(sides[0], iter(results)))


class _LoopBody:
    """The body of a Loop, which takes `(i, condition, *carried)`."""

    def __init__(self, node: Node, carried: list[Value]) -> None:
        self.node, self.graph, self.carried = node, node["body"], carried
        self.goes_on: Expr = const(True)  # The condition and the slices of the latest trip.
        self.slices: list[Value] = []

    def run(self, i: Expr, carried: Sequence[Value]) -> list[Value]:
        """Emit a trip, and give its carried values."""
        declared = (len(x.type.tensor_type.shape.dim) for x in self.graph.input)
        given = zip((i, const(True)), declared, strict=False)
        own = [folded(R.reshape(x, [1] * rank)) if rank else x for x, rank in given]
        outputs = self.node.inline(self.graph, [*own, *carried])
        if len(outputs) <= len(carried):
            refuse(f"its body must give a condition and {len(carried)} carried values")
        self.goes_on, self.slices = _single(outputs[0]), outputs[1 + len(carried) :]
        return outputs[1 : 1 + len(carried)]

    def trip(self, i: Expr, *tensors: Expr) -> list[Expr]:
        """`run`, from tensors to the tensors of the carried values and the slices."""
        carried = self.run(i, _refilled(self.carried, iter(tensors)))
        if _structure(carried) != _structure(self.carried):
            refuse("its body changes the kind of a carried value")
        return list(tensors_in([*carried, *self.slices]))

    def results(self, tensors: Sequence[Expr]) -> tuple[Value, ...]:
        return tuple(_refilled([*self.carried, *self.slices], iter(tensors)))

    def has_sequences(self) -> bool:
        outer = (self.node.scope.values[name] for name in free_names(self.graph))
        return None in self.carried or any(isinstance(x, list) for x in (*self.carried, *outer))


@translates("Loop", takes=Takes.ANYTHING)
def _loop(
    node: Node, most: Any = None, condition: Any = None, *carried: Value
) -> tuple[Value, ...]:
    body, first = _LoopBody(node, list(carried)), list(tensors_in(list(carried)))
    most = None if most is None else _single(most)
    is_counted = condition is None and most is not None  # Then the body's condition has no say.
    condition = const(True) if condition is None else _single(condition)
    if body.has_sequences():
        return _unrolled(body, most, condition, is_counted)

    def below(i: Expr, goes_on: Expr) -> Expr:
        return goes_on if most is None else R.logical_and(goes_on, i < most)

    def trip(i: Expr, *tensors: Expr) -> list[Expr]:
        results, following = body.trip(i, *tensors), node.builder.emit(i + 1)
        return [below(following, const(True) if is_counted else body.goes_on), following, *results]

    zero = const(0, "int64")
    _, *results = node.builder.while_loop(trip, below(zero, condition), [zero, *first])
    if is_known(most) and _is_true(condition) and (is_counted or _is_true(body.goes_on)):
        trips = ops.maximum(size(node.sizes(most)[0]), 0)
        results[len(first) :] = [with_extent(x, 0, trips) for x in results[len(first) :]]
    return body.results(results)


def _unrolled(body: _LoopBody, most: Any, condition: Expr, is_counted: bool) -> tuple[Value, ...]:
    """A sequence exists only at import, so each trip of a loop that has one is written out."""
    node, carried, rows = body.node, body.carried, list[list[Value]]()
    if most is None:
        refuse("a loop over sequences needs a trip count")
    trips = node.scalar(most, "trip count")
    while len(rows) < trips and (is_counted or node.scalar(condition, "condition")):
        check_items(trips if is_counted else len(rows) + 1, "trips over sequences")
        carried = body.run(const(len(rows), "int64"), carried)
        condition = body.goes_on
        rows.append(body.slices)
    if not rows and node.output_count > len(carried):
        refuse("it makes no trip, so the shapes of its scan outputs are not known")
    stacked = (R.stack(list(column)) for column in zip(*map(tensors_in, rows), strict=True))
    return *carried, *_refilled(body.slices, stacked)


@translates("Scan", since=9)
def _scan(node: Node, *inputs: Expr) -> tuple[Expr, ...]:
    if not 0 < (count := node["num_scan_inputs"]) <= len(inputs):
        refuse(f"it cannot scan {count} of its {len(inputs)} inputs")
    carried, scanned = inputs[:-count], inputs[-count:]
    axes = list(map(node.axis, scanned, _one_each(node, "scan_input_axes", count)))
    length = shape_of(scanned[0])[axes[0]]
    scanned = tuple(with_extent(x, axis, length) for x, axis in zip(scanned, axes, strict=True))
    are_reversed = _one_each(node, "scan_input_directions", count)

    def trip(i: Expr, *states: Expr) -> list[Any]:
        places = (-1 - i if is_reversed else i for is_reversed in are_reversed)
        slices = [node.builder.emit(x) for x in map(R.take, scanned, places, axes)]
        return node.inline(node["body"], [*states, *slices])

    scanned = node.builder.normalize(scanned).operands
    results = counted_loop(node.builder, trip, length, carried)
    count = len(results) - len(carried)
    settings = (_one_each(node, f"scan_output_{x}", count) for x in ("axes", "directions"))
    for n, (axis, is_reversed) in enumerate(zip(*settings, strict=True), len(carried)):
        x = R.flip(results[n], 0) if is_reversed else results[n]
        at = node.axis(x, axis)
        results[n] = R.permute_dims(x, spliced(range(1, rank_of(x)), at, 0, count=0)) if at else x
    return tuple(results)


def _one_each(node: Node, name: str, count: int) -> list[int]:
    values: list[int] = node.get(name, [0] * count)
    if len(values) != count:
        refuse(f"its {name} must have {count} values, but is {values}")
    return values
