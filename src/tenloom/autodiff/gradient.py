"""The walk from the outputs back to the inputs, one tensor at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import partial, reduce
from typing import Any

from tenloom.autodiff.adjoints import adjoint
from tenloom.autodiff.derivatives import Flow
from tenloom.autodiff.replay import replayed
from tenloom.autodiff.scatter import Owners
from tenloom.autodiff.uses import (
    Use,
    as_compute,
    check_floats,
    uses_by,
    uses_by_update,
    whole_use,
    with_shared_amounts,
    without_pairs,
)
from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.expr import Expr, Var
from tenloom.ir.index import as_index
from tenloom.ir.visit import substitute
from tenloom.tensor.axis import AxisVar, same_size
from tenloom.tensor.compute import compute
from tenloom.tensor.graph import operations
from tenloom.tensor.scan import ScanOp
from tenloom.tensor.tensor import Operation, Shape, Tensor, as_tensors, placeholder
from tenloom.tensor.update import UpdateOp

Seed = Callable[..., Flow]  # The adjoint of an element, from its indices.


def gradient(output: Tensor, inputs: Any, head: Tensor | None = None) -> list[Tensor]:
    """For each of `inputs`, the product of `head` with the derivative of `output` by that input.

    `head` has the shape `prefix + output.shape`, and each result `prefix + input.shape`. By default
    it is the identity, so a result is the whole Jacobian, or for an output of rank 0 the gradient.
    """
    (output,) = as_tensors([output], "the output and inputs of a gradient")
    wanted = as_tensors(inputs, "the output and inputs of a gradient")
    for tensor in output, *wanted:
        check_floats(tensor)
    prefix: dict[Var, Expr] = {AxisVar(f"h{n}"): x for n, x in enumerate(_prefix(output, head))}

    def seed(*indices: Expr) -> Flow:
        if head is not None:
            return Flow((), head(*prefix, *indices))
        same = (e.EQ(as_index(i), h) for i, h in zip(indices, prefix, strict=True))
        return Flow(tuple(same), ops.const(1, output.dtype))

    return _pulled_back({output: seed}, wanted, prefix)


def joint_gradient(heads: Mapping[Tensor, Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
    """The sum of the gradients of several outputs, each with a head of its own shape."""
    return _pulled_back({x: partial(_element, head) for x, head in heads.items()}, inputs, {})


def _prefix(output: Tensor, head: Tensor | None) -> Shape:
    if head is None:
        return output.shape
    check_floats(*as_tensors([head], "the head, output and inputs of a gradient"))
    count = head.ndim - output.ndim
    if count < 0 or not all(map(same_size, head.shape[count:], output.shape)):
        raise DefinitionError(
            diagnosis(
                f"the shape {head.shape} of the head '{head.name}' "
                f"does not end in the shape {output.shape} of '{output.name}'",
                "The head is the gradient that arrives at the output, with any leading axes.",
            )
        )
    return head.shape[:count]


def _element(tensor: Tensor, *indices: Expr) -> Flow:
    return Flow((), tensor(*indices))


def _pulled_back(
    seeds: Mapping[Tensor, Seed], wanted: Sequence[Tensor], prefix: dict[Var, Expr]
) -> list[Tensor]:
    order = operations(x.op for x in seeds)
    backward = _Backward(prefix, set(wanted), Owners())
    backward.through(order, seeds, _dependents(wanted, order))
    return [*map(backward.adjoint, wanted)]


def _dependents(sources: Iterable[Tensor], order: Sequence[Operation]) -> set[Tensor]:
    """The sources, and the floats that `order` makes from them."""
    moving = set(sources)
    for op in order:
        if not moving.isdisjoint(op.input_tensors):
            moving.update(x for x in op.outputs if x.dtype.is_float)
    return moving


class _Backward:
    """The reads that have been found so far. Every adjoint has the leading axes `prefix`."""

    def __init__(self, prefix: dict[Var, Expr], wanted: Set[Tensor], owners: Owners | None) -> None:
        self._prefix, self._wanted, self._owners = prefix, wanted, owners
        self._uses: dict[Tensor, list[Use]] = defaultdict(list)
        self._adjoints: dict[Tensor, Tensor] = {}

    def adjoint(self, tensor: Tensor) -> Tensor:
        """Ask only once all the readers of `tensor` have been passed."""
        if tensor not in self._adjoints:
            uses = self._uses.get(tensor, [])
            self._adjoints[tensor] = adjoint(tensor, uses, self._prefix, self._owners)
        return self._adjoints[tensor]

    def through(
        self, order: Sequence[Operation], seeds: Mapping[Tensor, Seed], moving: Set[Tensor]
    ) -> None:
        """Pass the adjoints `seeds` back through `order`, to its reads of `moving` tensors."""
        for tensor, seed in seeds.items():
            self._uses[tensor].append(whole_use(tensor, seed))
        for op in reversed(order):
            reached = [x for x in op.outputs if x in self._uses]
            if not reached or moving.isdisjoint(op.input_tensors):
                continue
            flows = {
                x: seeds[x]
                if x in seeds and len(self._uses[x]) == 1
                else partial(_element, self.adjoint(x), *self._prefix)
                for x in reached
            }
            if isinstance(op, ScanOp):
                self._through_scan(op, flows, moving)
                continue
            for tensor, use in self._uses_by(op, flows, moving):
                self._uses[tensor].append(use)

    def _uses_by(
        self, op: Operation, flows: Mapping[Tensor, Seed], moving: Set[Tensor]
    ) -> Iterable[tuple[Tensor, Use]]:
        if isinstance(op, UpdateOp):
            return uses_by_update(op, flows, moving)
        at = [axis.var for axis in as_compute(op).axis]
        given = {tensor.value_index: flow(*at) for tensor, flow in flows.items()}
        whole = without_pairs(as_compute(op), moving - self._wanted)
        return with_shared_amounts(whole, list(uses_by(whole, given, moving)))

    def _through_scan(self, op: ScanOp, heads: Mapping[Tensor, Seed], moving: Set[Tensor]) -> None:
        """Backpropagation through time.

        A scan from the last row back finds the whole adjoint of each row. With those known, the
        step's other inputs get theirs from all steps at once, in stages that are in no scan.
        """
        copies, step = replayed(op, self._wanted)
        for tensor in filter(self._wanted.__contains__, copies):
            what = f"cannot differentiate by '{tensor.name}', which is in the step of '{op.name}'"
            raise DefinitionError(diagnosis(what, "Differentiate by what the step reads."))
        rows = self._reverse_scan(op, heads, copies, step)
        for output, row in rows.items():
            if (init := op.init[output.value_index]) in moving:
                self._uses[init].append(whole_use(init, row))
        outer = moving - set(op.outputs)
        self.through(step, _step_seeds(op, rows, copies), _dependents(outer, step))

    def _reverse_scan(
        self,
        op: ScanOp,
        heads: Mapping[Tensor, Seed],
        copies: Mapping[Tensor, Tensor],
        step: Sequence[Operation],
    ) -> dict[Tensor, Seed]:
        """The adjoint of each float output: what arrives from outside, and from later steps."""
        outputs = [x for x in op.outputs if x.dtype.is_float]
        prefix, last = self._prefix, as_index(op.shapes[0][0]) - 1
        states = [
            placeholder((x.shape[0], *prefix.values(), *x.shape[1:]), x.dtype, f"{x.name}.later")
            for x in outputs
        ]

        def by_time(tensors: Sequence[Tensor]) -> dict[Tensor, Seed]:
            def row(tensor: Tensor, t: Expr, *rest: Expr) -> Flow:
                return _element(tensor, last - as_index(t), *prefix, *rest)

            return {x: partial(row, y) for x, y in zip(outputs, tensors, strict=True)}

        inner = _Backward(prefix, set(outputs), None)
        inner.through(step, _step_seeds(op, by_time(states), copies), _dependents(outputs, step))

        def total(output: Tensor, is_last: bool, back: Expr, *indices: Expr) -> Expr:
            leading, at = indices[: len(prefix)], (last - as_index(back), *indices[len(prefix) :])
            value = ops.const(0, output.dtype) if is_last else inner.adjoint(output)(*leading, *at)
            if output in heads:
                value += substitute(
                    heads[output](*at).expr, dict(zip(prefix, leading, strict=True))
                )
            return value.astype(output.dtype)

        inits, updates = [], []
        for x, state in zip(outputs, states, strict=True):
            inits.append(compute((1, *state.shape[1:]), partial(total, x, True), f"{x.name}.last"))
            updates.append(compute(state.shape, partial(total, x, False), f"{x.name}.back"))
        reverse = ScanOp(f"{op.name}.reversed", tuple(inits), tuple(updates), tuple(states))
        return by_time(reverse.outputs)


def _step_seeds(
    op: ScanOp, rows: Mapping[Tensor, Seed], copies: Mapping[Tensor, Tensor]
) -> dict[Tensor, Seed]:
    """An update gets the adjoint of the rows that it gives, from each state that it gives them."""

    def seed(update: Tensor, t: Expr, *rest: Expr) -> Flow:
        own = (
            row(t, *rest).amount for x, row in rows.items() if op.update[x.value_index] is update
        )
        return Flow((e.LE(op.steps.min, as_index(t)),), reduce(ops.add, own))

    updates = (op.update[x.value_index] for x in rows)
    return {copies.get(x, x): partial(seed, x) for x in updates}
