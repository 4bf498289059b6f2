"""The order of operations."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from tenloom.ir.dtype import INDEX
from tenloom.ir.visit import has_load, walk
from tenloom.tensor.compute import FormulaOp
from tenloom.tensor.tensor import Operation, Tensor, tensors_in

Node = TypeVar("Node")


def producers_first(roots: Iterable[Node], inputs: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """The roots and all that they depend on, each after its inputs."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, finished = stack.pop()
        if finished:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            stack += [(producer, False) for producer in reversed(list(inputs(node)))]
    return order


def position_inputs(op: Operation) -> tuple[Tensor, ...]:
    """The inputs that give bounds, indices and what those are compared with."""
    if not isinstance(op, FormulaOp):
        return ()
    positions = [end for span in op.formula.ranges for end in span]
    positions += [x for x in walk(*op.formula.exprs, enter=has_load) if x.dtype == INDEX]
    return tensors_in(positions)


def operations(roots: Iterable[Operation]) -> list[Operation]:
    """The roots and all that they are made from, the producers first."""
    return producers_first(roots, lambda op: (tensor.op for tensor in op.input_tensors))
