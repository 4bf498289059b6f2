"""Which calls of a graph run on packed tokens, and whether the others are right without padding."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NoReturn

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import ops
from tenloom.relax.expr import Call, Constant, Expr, TupleGetItem, Var
from tenloom.relax.function import Function, variables
from tenloom.relax.kernels.definitions import applied, rearranges
from tenloom.relax.kernels.members import Functions
from tenloom.relax.op.base import as_placeholder
from tenloom.relax.op.calls import MATCH_CAST, is_kernel_call, kernel_name
from tenloom.relax.padding.tokens import LeakError, Place, Token, TokenAnalysis
from tenloom.relax.struct_info import TensorStructInfo
from tenloom.relax.transform.base import plain_definition, sizes_at
from tenloom.tensor.compute import ComputeOp, compute
from tenloom.tensor.definition import Definition
from tenloom.tensor.graph import producers_first
from tenloom.tensor.tensor import Tensor, reads_in, tensor_of


@dataclass(frozen=True, eq=False)
class CallPlan:
    """A call's part of the whole graph's definition. It runs packed if it has `places`."""

    inputs: list[Tensor]
    stages: list[ComputeOp]
    outputs: list[Tensor]
    places: dict[Tensor, Place]
    rearranges: bool
    looked_up: list[tuple[ComputeOp, Token]]


class PackingPlan:
    """`tensors` has the outputs of each value of the graph, as tensors of one definition."""

    def __init__(self, function: Function, functions: Functions, mask: int) -> None:
        self.function, self.mask = function, function.params[mask]
        self.tensors: dict[Expr, list[Tensor]] = {}
        self.calls: dict[Var, CallPlan] = {}
        self.packed: set[Tensor] = set()
        self.analysis = TokenAnalysis(self._tensor(self.mask))
        for param in (x for x in function.params if isinstance(x.struct_info, TensorStructInfo)):
            self.analysis.add_input(self._tensor(param))
        for binding in function.bindings:
            var, value = binding.var, binding.value
            if definition := plain_definition(value, functions):
                self._add_call(var, value, definition)
            else:
                self._add_other(var, value)

    def places_of(self, result: Expr) -> tuple[Place, ...]:
        if not isinstance(result.struct_info, TensorStructInfo):
            return ()
        tensor = self._tensor(result)
        return tuple(self.analysis.tokens[tensor])

    def _tensor(self, value: Expr) -> Tensor:
        if value not in self.tensors:
            tensor = as_placeholder(value)
            if isinstance(value, Constant) and value.data.memory.size == 1:  # It may be a position.
                number = ops.const(value.data.memory.item(), tensor.dtype)
                tensor = compute(tensor.shape, lambda *_: number, tensor.name)
            self.tensors[value] = [tensor]
            if isinstance(value, Var) and value not in self.function.params:
                self.analysis.tokens[tensor] = self.analysis.by_shape(tensor)
        return self.tensors[value][0]

    def _add_call(self, var: Var, call: Any, definition: Definition) -> None:
        analysis, inputs = self.analysis, list(map(self._tensor, call.args[1]))
        self.tensors[var] = outputs = applied(definition, inputs, sizes_at(call, definition))
        given = {tensor.op for tensor in inputs}
        stages: list[Any] = producers_first(
            [x.op for x in outputs],
            lambda op: [x.op for x in op.input_tensors if x.op not in given],
        )
        lookups = len(analysis.looked_up)
        try:
            for op in stages:
                analysis.add_stage(op)
        except LeakError as leak:
            self._refuse(call, str(leak))
        is_view = rearranges(definition)
        places = self._places(inputs, stages) if self._gains(inputs, stages, is_view) else {}
        for tensor in (x for x in outputs if x in places):
            self.packed.add(tensor)
            analysis.spoil(tensor)
        self.calls[var] = CallPlan(
            inputs, stages, outputs, places, is_view, analysis.looked_up[lookups:]
        )

    def _gains(self, inputs: list[Tensor], stages: list[ComputeOp], is_view: bool) -> bool:
        """Whether a call is worth packing. What has a fill stays dense, which keeps that."""
        tokens = self.analysis.tokens
        if any(held.fill is not None for held in tokens[stages[-1].output(0)].values()):
            return False
        if is_view:
            return not self.packed.isdisjoint(inputs)
        is_weighted = (
            op.reduce_axis and not all(map(tokens.get, op.input_tensors)) for op in stages
        )
        return any(map(self.analysis.is_spoiled, inputs)) or any(is_weighted)

    def _places(self, inputs: list[Tensor], stages: list[ComputeOp]) -> dict[Tensor, Place]:
        """The tensors to pack, or none if some stage reads another token than its own."""
        analysis = self.analysis
        tensors = [*inputs, *(x for op in stages for x in op.outputs)]
        places = {x: next(iter(own)) for x in tensors if (own := analysis.tokens[x])}
        if any(len(analysis.tokens[x]) > 1 or place.heads > 1 for x, place in places.items()):
            return {}
        for op in stages:
            for read in reads_in(*op.formula.exprs):
                if (source := tensor_of(read)) in places and not analysis.is_own(op, read):
                    if source not in set(inputs) or analysis.is_spoiled(source):
                        return {}
                    del places[source]
        return places if stages[-1].output(0) in places else {}

    def _add_other(self, var: Var, value: Expr) -> None:
        """A binding whose work is unknown gets no spoiled value, unless it only passes that on."""
        operands = [x for x in variables(value) if x in self.tensors]
        if isinstance(value, TupleGetItem):
            self.tensors.update((var, [self.tensors[x][value.index]]) for x in operands)
        elif _keeps_shape(value) and operands:
            self.tensors[var] = self.tensors[operands[0]]
        elif any(self.analysis.is_spoiled(y) for x in operands for y in self.tensors[x]):
            self._refuse(
                value, "is a scan, a sort, a branch or the like, which could mix positions"
            )

    def _refuse(self, call: Any, why: str) -> NoReturn:
        name = self.mask.name_hint
        what = f"cannot skip the positions that '{name}' marks as padding: {described(call)} {why}"
        advice = "A padded position could so change a real one. Compile without padding=."
        raise DefinitionError(diagnosis(what, advice))


def _keeps_shape(value: Expr) -> bool:
    is_cast = isinstance(value, Call) and value.op is MATCH_CAST
    return is_cast and value.struct_info == value.operands[0].struct_info


def described(call: Call) -> str:
    name = kernel_name(call) if is_kernel_call(call) else call.op.name.removeprefix("relax.")
    return f"'{name}' in layer '{call.layers[0]}'" if call.layers else f"'{name}'"
