"""The order of operations."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from tenloom.tensor.compute import ComputeOp
from tenloom.tensor.tensor import Operation, Tensor, reads_in, tensors_in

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


def inputs_in_order(op: Operation) -> tuple[Tensor, ...]:
    """The inputs, with those that give bounds and indices first: regions may depend on them."""
    if not isinstance(op, ComputeOp):
        return op.input_tensors
    positions = [end for span in op.formula.ranges for end in span]
    positions += [index for read in reads_in(*op.formula.exprs) for index in read.indices]
    return tuple(dict.fromkeys(tensors_in(positions) + op.input_tensors))
