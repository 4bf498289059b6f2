"""A graph as the virtual machine runs it: numbered values, and calls of kernels on them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tenloom.auto.building.entries import BuiltKernel
from tenloom.auto.building.packing import Packing
from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import expr as tir
from tenloom.ir import function as loops
from tenloom.ir.foreign import Address
from tenloom.ir.index import as_index
from tenloom.ir.stmt import Store
from tenloom.ir.visit import expressions, statements, substitute, walk
from tenloom.lowering.defined_function import DefinedFunction
from tenloom.relax.expr import Call, Constant, Expr, ShapeExpr, Tuple, TupleGetItem, describe
from tenloom.relax.function import Function
from tenloom.relax.op.calls import CALL_TIR, MATCH_CAST, kernel_name
from tenloom.relax.signatures import Demand, arguments, match_kernel, require_fit, scalars_of
from tenloom.relax.sizes import are_equal, product
from tenloom.relax.struct_info import StructInfo, TupleStructInfo
from tenloom.relax.transform.memory import VIEWS

# Where a value is. Stored programs hold these words.
PARAMETER, CONSTANT, SCRATCH, FRESH, VIEW, SHAPE, SCALAR = [
    "parameter",
    "constant",
    "scratch",
    "fresh",
    "view",
    "shape",
    "scalar",
]

# The number of each constant, as it is or in a packing.
Constants = dict[tuple[Constant, Packing | None], int]


class Value(NamedTuple):
    """`place` is the number of a constant, of a block of scratch, or of the value that it views.

    A parameter that is a shape has no `dtype`. The `shape` of a scalar holds its value.
    """

    name: str
    dtype: str | None
    shape: Sequence[tir.Expr]
    home: str
    place: int = 0


class KernelCall(NamedTuple):
    kernel: str
    values: Sequence[int]


class Program(NamedTuple):
    """The parameters are the first values. `params` and `result` are numbers, nested as tuples are.

    Each size is an index expression, in variables that the parameters' shapes settle.
    """

    name: str
    params: Sequence[Any]
    values: Sequence[Value]
    demands: Sequence[Demand]
    steps: Sequence[KernelCall]
    result: Any


def flattened(nest: Any) -> Iterator[int]:
    if isinstance(nest, int):
        yield nest
    else:
        for item in nest:
            yield from flattened(item)


def called_kernels(function: Function, mod: Mapping[str, Any]) -> dict[str, loops.Function]:
    """The kernels that a graph calls, once it is sure that each fits its calls."""
    kernels: dict[str, Any] = {}
    for call in (x.value for x in function.bindings):
        if isinstance(call, Call) and call.op is CALL_TIR:
            kernel = kernels[kernel_name(call)] = mod.get(kernel_name(call))
            match_kernel(call, kernel)
    for kernel in (x for x in kernels.values() if not isinstance(x, DefinedFunction)):
        _require_started(kernel)
    return kernels


def program_of(
    name: str, mod: Mapping[str, Any], built: Mapping[str, BuiltKernel], constants: Constants
) -> Program:
    """The program of a graph whose memory is planned. Its constants are added to `constants`."""
    function = mod[name]
    writer = _Writer(function, mod, built, constants)
    params = []
    for param in function.params:
        writer.numbers[param] = writer.add(param.name_hint, param.struct_info, PARAMETER)
        params.append(writer.numbers[param])
    for binding in function.bindings:
        writer.numbers[binding.var] = writer.bound(binding.var.name_hint, binding.value)
    result = writer.number(function.body.body)
    return Program(name, params, writer.values, writer.demands, writer.steps, result)


def _require_started(kernel: loops.Function) -> None:
    """An output holds whatever its memory held before, so a kernel cannot only add to it."""
    stores = [x for x in statements(kernel.body) if isinstance(x, Store)]
    started = {x.buffer for x in walk(*expressions(kernel.body)) if isinstance(x, Address)}
    for store in stores:
        own, value = tir.Load(store.buffer, store.indices), store.value
        if not (isinstance(value, tir.Binary) and any(x is own for x in value.operands)):
            started.add(store.buffer)
    for store in (x for x in stores if x.buffer in kernel.outputs and x.buffer not in started):
        what = f"'{kernel.name}' updates its output '{store.buffer.name}', but never sets it"
        advice = "The outputs of R.call_tir are new memory. Give each a first value, as in T.init."
        raise DefinitionError(diagnosis(what, advice, line=kernel.lines.get(store)))


class _Writer:
    def __init__(
        self,
        function: Function,
        kernels: Mapping[str, Any],
        built: Mapping[str, BuiltKernel],
        constants: Constants,
    ) -> None:
        self.values: list[Value] = []
        self.demands: list[Demand] = []
        self.steps: list[KernelCall] = []
        self.numbers: dict[object, Any] = {}
        self._kernels, self._built, self._constants = kernels, built, constants
        self._sizes = {var: tir.SizeVar(var.name) for var in function.sizes}

    def add(self, name: str, info: Any, home: str, place: int = 0) -> Any:
        if isinstance(info, TupleStructInfo):
            return [self.add(f"{name}[{n}]", x, home) for n, x in enumerate(info.fields)]
        dtype = info.dtype and f"{info.dtype}"
        self.values.append(Value(name, dtype, list(map(self._index, info.shape)), home, place))
        return len(self.values) - 1

    def number(self, value: Expr) -> Any:
        if isinstance(value, Tuple):
            return list(map(self.number, value.fields))
        if isinstance(value, ShapeExpr):
            return self.add("shape", value.struct_info, SHAPE)
        return self._constant(value) if isinstance(value, Constant) else self.numbers[value]

    def _constant(self, value: Any, packing: Packing | None = None) -> Any:
        key, info = (value, packing), value.struct_info
        if key not in self.numbers:
            place = self._constants.setdefault(key, len(self._constants))
            info = info.shaped(packing.applied(value.data.memory).shape) if packing else info
            self.numbers[key] = self.add("constant", info, CONSTANT, place)
        return self.numbers[key]

    def bound(self, name: str, value: Expr) -> Any:
        if isinstance(value, TupleGetItem):
            return self.number(value.tuple_value)[value.index]
        assert isinstance(value, Call)
        if value.op is CALL_TIR:
            return self._step(name, value)
        if value.op not in VIEWS:
            raise DefinitionError(diagnosis(f"cannot build a call of {value.op.name}"))
        source, info = value.args[0], value.struct_info
        if value.op is MATCH_CAST:
            self._demand(require_fit(describe(source), info, source.struct_info))
        else:
            counts = product(info.shape), product(source.struct_info.shape)
            role = f"the number of elements in {describe(source)}, reshaped to {info.shape},"
            self._demand([] if are_equal(*counts) else [Demand(role, *counts)])
        if not info.dtype:
            return self.add(name, info, SHAPE)
        base = self.number(source)
        is_view = self.values[base].home == VIEW
        return self.add(name, info, VIEW, self.values[base].place if is_view else base)

    def _step(self, name: str, call: Call) -> Any:
        kernel: Any = self._kernels.get(kernel_name(call))
        self._demand(match_kernel(call, kernel).demands)
        packings, scalars = self._built[kernel_name(call)].packings, []
        inputs = [
            self._constant(x, packings[n]) if n in packings else self.number(x)
            for n, x in enumerate(call.args[1])
        ]
        outputs = [
            self.add(name, info, FRESH) if block is None else self.add(name, info, SCRATCH, block)
            for info, block in zip(call.struct_info.leaves, call.attrs["storage"], strict=True)
        ]
        for extent in scalars_of(call):
            scalars.append(len(self.values))
            self.values.append(Value("size", None, [self._index(extent)], SCALAR))
        self.steps.append(
            KernelCall(kernel_name(call), arguments(kernel, inputs + outputs, scalars))
        )
        info: StructInfo = call.struct_info
        return outputs if isinstance(info, TupleStructInfo) else outputs[0]

    def _demand(self, demands: Sequence[Demand]) -> None:
        self.demands += [Demand(role, self._index(a), self._index(b)) for role, a, b in demands]

    def _index(self, extent: tir.Expr) -> tir.Expr:
        return substitute(as_index(extent), self._sizes)
