"""Sequences whose length is known at import, and optionals. Neither reaches the graph."""

from __future__ import annotations

from typing import Any

from tenloom.arith.counts import ceil_div
from tenloom.relax import op as R
from tenloom.relax.expr import Expr, const
from tenloom.relax.frontend.onnx.limits import check_items
from tenloom.relax.frontend.onnx.node import Node
from tenloom.relax.frontend.onnx.table import Takes, translates
from tenloom.relax.frontend.onnx.translations.slicing import cut
from tenloom.relax.frontend.onnx.values import Value, rank_of, shape_of
from tenloom.topi.shapes import refuse, spliced


def _items(sequence: Value) -> list[Any]:
    if not isinstance(sequence, list):
        refuse("its first input is not a sequence")
    return sequence


def _place(node: Node, sequence: Value, position: Expr | None, spare: int = 0) -> int:
    """A position in a sequence, or in the `spare` places after it. By default it is the last."""
    count = len(_items(sequence))
    place = count - 1 + spare if position is None else int(node.scalar(position, "position"))
    if not -count <= place < count + spare:
        refuse(f"a sequence of {count} has no position {place}")
    return place + count if place < 0 else place


@translates("SequenceConstruct SequenceEmpty")
def _construct(node: Node, *items: Expr) -> Value:
    node.ignore("dtype")
    return list(items)


@translates("SequenceLength", takes=Takes.ANYTHING)
def _length(node: Node, sequence: Value) -> Expr:
    return const(len(_items(sequence)), "int64")


@translates("SequenceAt", takes=Takes.ANYTHING)
def _at(node: Node, sequence: Value, position: Expr) -> Any:
    return _items(sequence)[_place(node, sequence, position)]


@translates("SequenceInsert", takes=Takes.ANYTHING)
def _insert(node: Node, sequence: Value, item: Expr, position: Expr | None = None) -> Value:
    return spliced(_items(sequence), _place(node, sequence, position, spare=1), item, count=0)


@translates("SequenceErase", takes=Takes.ANYTHING)
def _erase(node: Node, sequence: Value, position: Expr | None = None) -> Value:
    return spliced(_items(sequence), _place(node, sequence, position))


@translates("ConcatFromSequence", takes=Takes.ANYTHING)
def _concat(node: Node, sequence: Value) -> Expr:
    return (R.stack if node["new_axis"] else R.concat)(_items(sequence), node["axis"])


@translates("SplitToSequence")
def _split(node: Node, x: Expr, split: Expr | None = None) -> Any:
    axis, keeps_axis = node.axis(x), node["keepdims"] or split is not None
    if split is not None and rank_of(split):
        return cut(node, x, node.sizes(split), axis)
    (extent,) = node.ints(shape_of(x)[axis : axis + 1], "number of parts")
    if (step := 1 if split is None else node.scalar(split, "split")) < 1:
        refuse(f"its parts cannot have the length {step}")
    check_items(ceil_div(extent, step), "parts")
    parts = cut(node, x, [min(step, extent - start) for start in range(0, extent, step)], axis)
    return parts if keeps_axis else [R.squeeze(part, axis) for part in parts]


@translates("SequenceMap", takes=Takes.ANYTHING)
def _map(node: Node, sequence: Value, *others: Value) -> tuple[Value, ...]:
    body, count = node["body"], len(_items(sequence))
    columns = [x if isinstance(x, list) else [x] * count for x in (sequence, *others)]
    if any(len(column) != count for column in columns):
        refuse("its sequences differ in length")
    rows = [node.inline(body, items) for items in zip(*columns, strict=True)]
    return tuple([row[n] for row in rows] for n in range(len(body.output)))


@translates("Optional", takes=Takes.ANYTHING)
def _optional(node: Node, content: Value = None) -> Value:
    node.ignore("type")
    return content


@translates("OptionalHasElement", takes=Takes.ANYTHING)
def _has_element(node: Node, optional: Value = None) -> Expr:
    return const(optional is not None, "bool")


@translates("OptionalGetElement", takes=Takes.ANYTHING)
def _get_element(node: Node, optional: Value) -> Value:
    if optional is None:
        refuse("its input is empty")
    return optional
