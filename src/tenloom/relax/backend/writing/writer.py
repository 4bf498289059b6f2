"""From a graph whose memory is planned to its program.

The graphs that a branch or a loop calls are written in line. What one gives moves to blocks of its
caller's: by a swap if the callee made it, and otherwise by a copy.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from tenloom.auto.building.entries import BuiltKernel
from tenloom.auto.building.packing import Packing
from tenloom.errors import DefinitionError, diagnosis, user_line
from tenloom.ir import expr as tir
from tenloom.ir import function as loops
from tenloom.ir import ops
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import ONE, ZERO
from tenloom.ir.index import as_index
from tenloom.ir.visit import substitute
from tenloom.lowering.defined_function import DefinedFunction
from tenloom.relax.backend import program as p
from tenloom.relax.backend.failures import where
from tenloom.relax.backend.program import Fault, Home, Value, flattened
from tenloom.relax.backend.writing.assembler import Assembler
from tenloom.relax.backend.writing.constants import Constants
from tenloom.relax.backend.writing.costs import Cost, cost_of
from tenloom.relax.expr import Call, Constant, Expr, ShapeExpr, Tuple, TupleGetItem, describe
from tenloom.relax.function import Function
from tenloom.relax.op.calls import (
    ASSERT,
    CALL_TIR,
    MATCH_CAST,
    UPDATE_STATE,
    as_call_tir,
    kernel_name,
)
from tenloom.relax.op.control import COND, TENSOR_TO_SHAPE, WHILE_LOOP
from tenloom.relax.signatures import (
    Demand,
    arguments,
    match_graph,
    match_kernel,
    require_fit,
    scalars_of,
)
from tenloom.relax.sizes import are_equal, product
from tenloom.relax.state import IN_PLACE, STATE
from tenloom.relax.struct_info import TupleStructInfo
from tenloom.relax.transform.kernel_calls import signature_of
from tenloom.relax.transform.memory import VIEWS
from tenloom.tensor.compute import ComputeOp


def program_of(
    name: str, mod: Mapping[str, Any], built: Mapping[str, BuiltKernel], constants: Constants
) -> p.Program:
    """The program of the graph `name`. Its constants are added to `constants`."""
    function, inputs = mod[name], list[Value]()
    sizes: dict[tir.Var, tir.Expr] = {var: tir.SizeVar(var.name) for var in function.sizes}

    def parameter(name: str, info: Any) -> Value:
        shape = [substitute(as_index(extent), sizes) for extent in info.shape]
        inputs.append(Value(name, _dtype(info), shape, Home.PARAMETER, len(inputs)))
        return inputs[-1]

    params = [_nest(x.name_hint, x.struct_info, parameter) for x in function.params]
    code = Assembler(name, inputs)
    result = _Graph(_Shared(code, mod, built, constants), sizes).write(function, params)
    state = {params[n]: result.pop() for n in reversed(function.attrs.get(STATE, ()))}
    return code.finished([x.name_hint for x in function.params], params, result, user_line(), state)


@dataclass
class _Shared:
    """What the graphs of one program share. `spare` blocks were the scratch of one that ended."""

    code: Assembler
    mod: Mapping[str, Any]
    built: Mapping[str, BuiltKernel]
    constants: Constants
    spare: list[int] = field(default_factory=list)
    cost: Callable[[loops.Function], Cost] = field(default_factory=lambda: cache(cost_of))


class _Graph:
    """Writes one call of a graph. `sizes` has the program's expression for each of its own."""

    def __init__(self, shared: _Shared, sizes: dict[tir.Var, tir.Expr]) -> None:
        self._shared, self._code, self._sizes = shared, shared.code, sizes
        self._values: dict[Expr, Any] = {}
        self._scratch: dict[int, int] = {}  # The block for each of the memory plan's.
        self._own: set[int] = set()  # The blocks that hold one value each.
        self._costs: dict[object, Cost] = {}  # Of each distinct call, once it is checked.
        self._conditions: dict[Value, tir.Expr] = {}  # Those that need no read, and so no wait.
        self._doubtful_counts = cache(_doubtful_counts)
        self._index = cache(lambda extent: substitute(as_index(extent), sizes))

    def write(self, function: Function, args: Sequence[Any]) -> Any:
        """Emit the graph's bindings, and give its result."""
        for param, arg in zip(function.params, args, strict=True):
            self._values[param] = self._reshaped(arg, param.struct_info)
        for binding in function.bindings:
            self._values[binding.var] = self._bound(binding.var.name_hint, binding.value)
        self._shared.spare += self._scratch.values()
        return self._value(function.body.body)

    def move(self, values: Sequence[Value], targets: Sequence[Value]) -> None:
        """Put the tensors among the graph's results in the blocks of `targets`, all at once."""
        swaps = []
        for value, target in zip(values, targets, strict=True):
            place = value.place if value.home is Home.BLOCK else None
            if value.dtype and (value.home, value.place) != (target.home, target.place):
                if place is None or place not in self._own:
                    self._code.emit(p.Copy(place := self._code.new_block(), value, ZERO))
                self._own.discard(place)
                swaps.append(p.Swap(target.place, place))
        for swap in swaps:
            self._code.emit(swap)

    def _value(self, value: Expr) -> Any:
        match value:
            case Tuple():
                return list(map(self._value, value.fields))
            case ShapeExpr():
                return self._code.checked(self._new("shape", value.struct_info))
            case Constant():
                return self._constant(value, None)
        return self._values[value]

    def _constant(self, value: Any, packing: Packing | None) -> Value:
        shape = packing.shape_of(value.data.shape) if packing else value.data.shape
        place = self._shared.constants.number(value, packing)
        extents = [tir.IntImm(INDEX, extent) for extent in shape]
        return Value(value.name, _dtype(value.struct_info), extents, Home.CONSTANT, place)

    def _new(self, name: str, info: Any, planned: int | None = None) -> Value:
        """A shape, or a tensor in the `planned` block of scratch, or else in one of its own."""
        shape = list(map(self._index, info.shape))
        if not info.dtype:
            return Value(name, None, shape, Home.SIZES)
        if planned is None:
            self._own.add(block := self._code.new_block())
        else:
            if planned not in self._scratch:
                spare = self._shared.spare
                self._scratch[planned] = spare.pop() if spare else self._code.new_block()
            block = self._scratch[planned]
        return Value(name, _dtype(info), shape, Home.BLOCK, block)

    def _reshaped(self, value: Any, info: Any) -> Any:
        if isinstance(info, TupleStructInfo):
            return list(map(self._reshaped, value, info.fields))
        return replace(value, shape=list(map(self._index, info.shape)))

    def _demand(self, demands: Sequence[Demand]) -> None:
        for role, wanted, actual in demands:
            self._code.require_equal(role, self._index(wanted), self._index(actual))

    def _bound(self, name: str, value: Expr) -> Any:
        if isinstance(value, TupleGetItem):
            return self._value(value.tuple_value)[value.index]
        assert isinstance(value, Call)
        self._sizes |= {var: tir.Var(var.name) for var in value.new_sizes}
        writers = {
            CALL_TIR: self._kernel_call,
            UPDATE_STATE: self._update,
            TENSOR_TO_SHAPE: self._sizes_from_data,
            ASSERT: self._assertion,
            COND: self._branch,
            WHILE_LOOP: self._loop,
            **dict.fromkeys(VIEWS, self._view),
        }
        if value.op not in writers:
            raise DefinitionError(diagnosis(f"cannot build a call of {value.op.name}"))
        return writers[value.op](name, value)

    def _view(self, name: str, call: Call) -> Value:
        source, info = call.args[0], call.struct_info
        if call.op is MATCH_CAST:
            self._demand(require_fit(describe(source), info, source.struct_info))
        elif counts := self._doubtful_counts(info.shape, source.struct_info.shape):
            role = f"the number of elements in {describe(source)}, reshaped to {info.shape},"
            self._demand([Demand(role, *counts)])
        view: Value = self._reshaped(self._value(source), info)
        self._code.checked(replace(view, name=name))
        return view

    def _update(self, name: str, call: Call) -> Any:
        return self._kernel_call(name, as_call_tir(call), [self._value(call.args[-1][0])])

    def _kernel_call(self, name: str, call: Call, given: Sequence[Value] = ()) -> Any:
        kernel = self._shared.mod[kernel_name(call)]
        module, packings = self._shared.built[kernel_name(call)]
        if (signature := signature_of(call)) not in self._costs:
            match = match_kernel(call, kernel)
            self._demand(match.demands)
            sizes = {var: self._index(extent) for var, extent in match.sizes.items()}
            self._costs[signature] = self._shared.cost(kernel).at(sizes)
        inputs = [
            self._constant(x, packings[n]) if n in packings else self._value(x)
            for n, x in enumerate(call.args[1])
        ]
        outputs = list(given) or [
            self._code.allocate(self._new(name, info, block))
            for info, block in zip(call.struct_info.leaves, call.attrs["storage"], strict=True)
        ]
        args = arguments(kernel, inputs + outputs, map(self._index, scalars_of(call)))
        notes = {"layers": call.layers, **self._costs[signature]._asdict()}
        self._code.call(kernel_name(call), module.prototype, args, **notes)
        if not inputs and (condition := _condition_on_sizes(kernel)) is not None:
            sizes = {var: self._index(x) for var, x in match_kernel(call, kernel).sizes.items()}
            self._conditions[outputs[0]] = ops.select(substitute(condition, sizes), ONE, ZERO)
        return outputs if isinstance(call.struct_info, TupleStructInfo) else outputs[0]

    def _sizes_from_data(self, name: str, call: Call) -> Value:
        source, shape = self._value(call.args[0]), self._new(name, call.struct_info)
        self._code.read([size for size in shape.shape if isinstance(size, tir.Var)], source)
        for size in shape.shape:
            what = f"a size that is read from '{source.name}' must not be negative, but is ", size
            self._fail_unless(tir.LE(ZERO, size), what, call)
        return shape

    def _assertion(self, name: str, call: Call) -> list[Value]:
        predicate = self._value(call.args[0])
        holds = (
            self._conditions[predicate] if predicate in self._conditions else self._truth(predicate)
        )
        self._fail_unless(tir.NE(holds, ZERO), [call.attrs["message"]], call)
        return []

    def _fail_unless(self, condition: tir.Expr, what: p.Message, call: Call) -> None:
        place = [f"\n{where(call.layers)}"] if call.layers else []
        self._code.require(condition, Fault.BOUNDS, [*what, *place], explains=False)

    def _truth(self, predicate: Value) -> tir.Var:
        self._code.read([var := tir.Var(predicate.name)], predicate)
        return var

    def _callee(self, name: str, args: Sequence[Expr]) -> dict[tir.Var, tir.Expr]:
        """The sizes of the graph `name`, once it is sure that it takes `args`."""
        match = match_graph(name, self._shared.mod[name], args)
        self._demand(match.demands)
        return {var: self._index(extent) for var, extent in match.sizes.items()}

    def _branch(self, name: str, call: Call) -> Any:
        condition, args = self._truth(self._value(call.args[0])), call.args[3]
        result = _nest(name, call.struct_info, self._new)
        targets, bodies = list(flattened(result)), []
        new: list[Any] = [self._sizes[var] for var in call.new_sizes]
        for graph in call.graphs:
            with self._code.nested() as body:
                side = _Graph(self._shared, self._callee(graph.name, args.operands))
                given = list(flattened(side.write(self._shared.mod[graph.name], self._value(args))))
                for n in call.attrs.get(IN_PLACE, ()):
                    targets[n] = result[n] = given[n]
                side.move(given, targets)
                self._assign(new, targets, given)
            bodies.append(body)
        self._code.emit(p.Branch(condition, *bodies), new)
        return result

    def _loop(self, name: str, call: Call) -> Any:
        _, predicate, carried, invariants = call.args
        function, count = self._shared.mod[call.graphs[0].name], len(carried.operands)
        sizes = self._callee(call.graphs[0].name, [*carried.operands, *invariants.operands])
        result = _nest(name, call.struct_info, self._new)
        new: list[Any] = [self._sizes[var] for var in call.new_sizes]
        state, stacks, initial = result[:count], result[count:], self._value(carried)
        # A size that changes is one variable, both in the body and after the loop.
        for param, value in zip(function.params, state, strict=False):
            pairs = zip(param.struct_info.shape, value.shape, strict=True)
            sizes |= {own: size for own, size in pairs if size in set(new)}
        trips = stacks[0].shape[0] if stacks else None
        self._assign(new, state, initial, {trips: ZERO})
        for target, value in zip(state, initial, strict=True):
            self._code.emit(p.Copy(target.place, value, ZERO))
        for stack in stacks:
            self._code.emit(p.Allocate(replace(stack, shape=[ZERO])))
        goes_on = self._truth(self._value(predicate))
        with self._code.nested() as body:
            trip = _Graph(self._shared, sizes)
            again, *given = trip.write(function, [*state, *self._value(invariants)])
            self._code.read([goes_on], again)
            for stack, piece in zip(stacks, given[count:], strict=True):
                self._code.emit(p.Copy(stack.place, piece, stack.shape[0]))
            trip.move(given[:count], state)
            self._assign(new, state, given[:count], {trips: ops.add(trips, ONE)} if stacks else {})
        self._code.emit(p.Loop(goes_on, body), new)
        return list(map(self._code.checked, result))

    def _assign(
        self,
        variables: Sequence[tir.Var],
        targets: Sequence[Value],
        values: Sequence[Value],
        others: Mapping[Any, tir.Expr] | None = None,
    ) -> None:
        """Set each variable that is an extent of a target to that extent of its value."""
        sizes = dict(others or {})
        for target, value in zip(targets, values, strict=True):
            sizes.update(zip(target.shape, value.shape, strict=True))
        if variables:
            self._code.emit(p.Assign(variables, [sizes[var] for var in variables]), variables)


def _nest(name: str, info: Any, make: Callable[[str, Any], Value]) -> Any:
    if isinstance(info, TupleStructInfo):
        return [_nest(f"{name}[{n}]", field, make) for n, field in enumerate(info.fields)]
    return make(name, info)


def _condition_on_sizes(kernel: loops.Function) -> tir.Expr | None:
    """The formula of a kernel that gives one bool, and reads no tensor."""
    if not isinstance(kernel, DefinedFunction) or len(kernel.definition.outputs) != 1:
        return None
    (result,) = kernel.definition.outputs
    if result.shape or not result.dtype.is_bool or not isinstance(op := result.op, ComputeOp):
        return None
    return None if op.reduce_axis or op.input_tensors else op.formula.values[0]


def _doubtful_counts(*shapes: Sequence[tir.Expr]) -> list[tir.Expr]:
    """The numbers of elements in two shapes, unless they are surely equal."""
    counts = list(map(product, shapes))
    return [] if are_equal(*counts) else counts


def _dtype(info: Any) -> str | None:
    return f"{info.dtype}" if info.dtype else None
