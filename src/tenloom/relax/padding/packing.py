"""Rewriting a graph to compute only the tokens that are kept.

    y = linear(x)              y' = linear(pack(x))
    z = attention(y)    ->     z = attention(unpack(y'))
    return norm(z + y)         return unpack(norm(pack(z) + y'))

A product with weights starts the packing, and each call that keeps to its own token goes on with
it. Any other runs as it was, on values that are unpacked, which the plan has shown to be right.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tenloom.ir import ops
from tenloom.relax import op as R
from tenloom.relax.expr import Call, Expr, Tuple, Var, in_layers
from tenloom.relax.function import Function
from tenloom.relax.kernels.definitions import (
    kernel_definition,
)
from tenloom.relax.kernels.members import Functions, te_call
from tenloom.relax.op.base import as_placeholder
from tenloom.relax.padding.packed_stages import cleared, pack, packed_stage, unpack
from tenloom.relax.padding.plan import CallPlan, PackingPlan, described
from tenloom.relax.padding.tokens import Place
from tenloom.relax.rewriting import GraphBody, mapped
from tenloom.relax.transform.kernel_calls import (
    call_like,
    is_tuple,
    on_operands,
    results_of,
    signature_of,
)
from tenloom.tensor.compute import Formula, compute
from tenloom.tensor.tensor import Tensor, redirected


class Packer:
    """Each value has a dense form, and a packed one if it has a place. Most are never read."""

    def __init__(self, plan: PackingPlan, functions: Functions) -> None:
        self._plan, self._analysis, self._functions = plan, plan.analysis, functions
        self._body = GraphBody()
        self._dense: dict[Var, Expr] = {}
        self._packed: dict[Tensor, Expr] = {}
        self._earlier: dict[object, Call] = {}
        self._kept = self._te(_kept, [plan.mask], tuple(plan.analysis.fixed))
        self._sources = self._body.bind(R.nonzero(flat := self._body.bind(R.flatten(self._kept))))
        self._ranks = self._body.bind(R.cumsum(flat, 0, "int64"))

    def rewritten(self, places: Sequence[Sequence[Place]]) -> Function:
        """The graph on packed tokens. Each of its results is cleared at its `places`."""
        function, body = self._plan.function, self._body
        for binding in function.bindings:
            var, value = binding.var, mapped(binding.value, self._dense, {})
            with in_layers(getattr(value, "layers", ())):
                step = self._plan.calls.get(var)
                if step and step.places:
                    value = self._run_packed(binding.value, step, value)
                self._dense[var] = body.bind(value, var.name_hint)
                if step and step.looked_up:
                    self._check_lookups(binding.value, step)
        results = map(self._cleared, function.body.body.operands, places)
        return body.in_place_of(function, Tuple(results))

    def _run_packed(self, call: Any, step: CallPlan, as_written: Expr) -> Expr:
        """Bind the packed call, and give its dense form. A view stays a view of a dense value."""
        inputs = step.inputs
        args = [
            self._packed_form(arg, tensor) if tensor in step.places else self._dense.get(arg, arg)
            for arg, tensor in zip(call.args[1], inputs, strict=True)
        ] + [self._sources]
        last = {tensor: n for n, tensor in enumerate(inputs)}  # An operand may be given twice.
        key = signature_of(call), *((last[x], step.places.get(x)) for x in inputs)
        if key not in self._earlier:
            own = list(map(as_placeholder, args))
            tensors = dict(zip(inputs, own, strict=False))
            for op in step.stages:
                copy = packed_stage(op, tensors, step.places, own[-1], self._analysis.length)
                tensors.update(zip(op.outputs, copy.outputs, strict=True))
            definition = kernel_definition(own, [tensors[x] for x in step.outputs])
            self._earlier[key] = call_like(call, definition, args, self._functions)
        dense = []
        made = results_of(self._body, on_operands(self._earlier[key], args))
        for tensor, value in zip(step.outputs, made, strict=True):
            if place := step.places.get(tensor):
                self._packed[tensor] = value
                operands = [value, self._kept, self._ranks]
                value = self._te(unpack, operands, tuple(tensor.shape), place, self._analysis)
            dense.append(value)
        if step.rearranges:
            return as_written
        return Tuple(dense) if is_tuple(call) else dense[0]

    def _packed_form(self, value: Any, tensor: Tensor) -> Expr:
        if tensor not in self._packed:
            (place,) = self._analysis.tokens[tensor]
            operands = [self._dense.get(value, value), self._sources]
            self._packed[tensor] = self._te(pack, operands, place, self._analysis.length)
        return self._packed[tensor]

    def _check_lookups(self, call: Any, step: CallPlan) -> None:
        """Where data chooses the position to read, only a call can tell that it is a real one."""
        args = [*(self._dense.get(arg, arg) for arg in call.args[1]), self._kept]
        for op, token in step.looked_up:

            def are_kept(*given: Tensor) -> Any:
                tensors = dict(zip(step.inputs, given, strict=False))
                for stage in step.stages[: step.stages.index(op)]:
                    tensors.update(zip(stage.outputs, stage.reading(tensors).outputs, strict=True))
                formula = Formula((redirected(given[-1](*token), tensors),))
                return op.with_formula(formula, ()).output(0)

            found = te_call(self._functions, "are_kept", are_kept, args, {}, None)
            name = self._plan.mask.name_hint
            what = f"{described(call)} reads a position that '{name}' marks as padding"
            self._body.bind(R.assert_op(R.all(self._body.bind(found)), what))

    def _cleared(self, result: Expr, places: Sequence[Place]) -> Expr:
        dense = mapped(result, self._dense, {})
        return (
            self._te(cleared, [dense, self._plan.mask], tuple(places), self._analysis)
            if places
            else dense
        )

    def _te(self, define: Callable[..., Any], args: Sequence[Expr], *options: Any) -> Expr:
        """Bind a call of a definition, which like layers share."""
        if (key := (define, *(x.struct_info for x in args), *options)) not in self._earlier:
            name = define.__name__.strip("_")
            self._earlier[key] = te_call(
                self._functions, name, lambda *x: define(*x, *options), args, {}, None
            )
        return self._body.bind(on_operands(self._earlier[key], args))


def _kept(mask: Tensor, fixed: Sequence[Any]) -> Any:
    def element(row: Any, position: Any) -> Any:
        return ops.any_of(
            mask(row, position).astype("bool"), *(ops.equal(position, x) for x in fixed)
        )

    return compute(mask.shape, element, "kept")
