"""The nodes of a graph. Each is immutable, and knows its struct info from the moment it is made."""

from __future__ import annotations

import base64
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import numpy as np

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import expr as tir
from tenloom.ir.callees import GlobalVar, Op
from tenloom.relax.sizes import Sizes, size_vars, substituted
from tenloom.relax.struct_info import (
    Shape,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
    as_struct_info,
    items_of,
    with_own_sizes,
)
from tenloom.runtime import ndarray
from tenloom.runtime.ndarray import NDArray


def _operator(name: str, reflected: bool = False) -> Callable[..., Expr]:
    def method(*operands: Any) -> Expr:
        from tenloom.relax import op

        made = op.elementwise.true_divide if name == "true_divide" else getattr(op, name)
        result: Expr = made(*(operands[::-1] if reflected else operands))
        return result

    method.__doc__ = f"Apply the operator {name!r} to this value."
    return method


def _of_tensor(name: str) -> Any:
    def get(value: Expr) -> Any:
        if not isinstance(value.struct_info, TensorStructInfo):
            what = f"{describe(value)} is an {value.struct_info}, and only a tensor has a {name}"
            raise AttributeError(what)
        return getattr(value.struct_info, name)

    return property(get)


class Expr:
    """A value in a graph. Python's operators on it make calls, but `==` is identity."""

    struct_info: Any
    operands: tuple[Expr, ...] = ()
    new_sizes: Sequence[tir.Var] = ()
    __array_ufunc__ = None  # Makes a NumPy array on the left defer to the reflected operator.

    def rebuilt(self, operands: Sequence[Expr], sizes: Sizes) -> Expr:
        """The same node on other operands, with values in place of some size variables."""
        return self

    def same_as(self, other: object) -> bool:
        return self is other

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("true_divide"), _operator("true_divide", True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", True)
    __mod__, __rmod__ = _operator("floor_mod"), _operator("floor_mod", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", True)
    __lshift__, __rlshift__ = _operator("left_shift"), _operator("left_shift", True)
    __rshift__, __rrshift__ = _operator("right_shift"), _operator("right_shift", True)
    __neg__, __abs__, __invert__ = _operator("negative"), _operator("abs"), _operator("bitwise_not")
    astype = _operator("astype")

    shape, dtype, ndim = _of_tensor("shape"), _of_tensor("dtype"), _of_tensor("ndim")

    def __getitem__(self, index: Any) -> Any:
        """A field of a tuple, a size of a shape, or what NumPy's indexing takes from a tensor."""
        from tenloom.relax.op.subscripts import subscript

        if isinstance(self.struct_info, ShapeStructInfo):
            return self.struct_info.values[index]
        is_tensor = isinstance(self.struct_info, TensorStructInfo)
        return subscript(self, index) if is_tensor else TupleGetItem(self, index)

    def __iter__(self) -> Iterator[Any]:
        if isinstance(self.struct_info, ShapeStructInfo):
            return iter(Shape(self))
        return iter([self[n] for n in range(len(_fields(self)))])

    def __bool__(self) -> bool:
        what = "the truth of a graph's value is not known until it runs"
        advice = "Choose between elements with R.where, or branch with BlockBuilder.cond."
        raise DefinitionError(diagnosis(what, advice))

    def __repr__(self) -> str:
        from tenloom.relax.printer import format_value

        return format_value(self)


class Var(Expr):
    """A parameter, or the name of a binding's value. It is equal only to itself."""

    def __init__(self, name_hint: str, struct_info: Any = None) -> None:
        self.name_hint = str(name_hint)
        self.struct_info = with_own_sizes(as_struct_info(struct_info), self.name_hint)


class DataflowVar(Var):
    """A variable that only its own dataflow block can see."""


class Constant(Expr):
    """A tensor whose values are known. Make one with `const`. Messages call it by its `name`."""

    name = "constant"

    def __init__(self, data: NDArray) -> None:
        self.data = ndarray.array(data)
        self.data.memory.flags.writeable = False
        self.struct_info = TensorStructInfo(self.data.shape, self.data.dtype)

    @staticmethod
    def empty(info: Any, name: str = "constant") -> Constant:
        """One whose values are still to be written."""
        constant = Constant.__new__(Constant)
        constant.data, constant.struct_info = ndarray.empty(info.shape, info.dtype), info
        constant.name = name
        return constant

    @staticmethod
    def borrowed(array: Any, name: str = "constant") -> Constant:
        """One that reads a NumPy array where it lies, until `build` copies what it keeps."""
        constant, view = Constant.__new__(Constant), np.asarray(array).view()
        view.flags.writeable = False
        constant.struct_info = TensorStructInfo(view.shape, view.dtype)
        constant.data = NDArray(view, constant.struct_info.dtype)
        constant.name = name
        return constant


def const(value: Any, dtype: object = None, shape: Any = None) -> Constant:
    """A copy of a number, a list or an array. Python's numbers become float32 and int32.

    With a `shape`, the value is the elements' bytes in Base64, as large constants are printed.
    """
    if shape is not None:
        return _decoded(value, TensorStructInfo(shape, dtype or "float32"))
    if isinstance(value, tir.IntImm | tir.FloatImm):
        value, dtype = value.value, dtype or value.dtype.replace("index", "int32")
    if isinstance(value, Constant):
        value = value.data
    if hasattr(value, "detach"):  # A PyTorch parameter is not lent while it tracks gradients.
        value = value.detach()
    is_python = isinstance(value, int | float | list | tuple) and not isinstance(value, np.generic)
    values = ndarray.array(value).memory
    if dtype is None and is_python:
        dtype = {"f": "float32", "i": "int32"}.get(values.dtype.kind)
    kind = TensorStructInfo((), dtype or values.dtype).dtype
    if kind.is_integer and values.size:
        ends = values.min().item(), values.max().item()
        if not all(math.isfinite(end) and kind.holds(int(end)) for end in ends):
            raise DefinitionError(
                diagnosis(f"{kind} cannot hold values from {ends[0]} to {ends[1]}")
            )
    with np.errstate(over="ignore"):
        return Constant(NDArray(values.astype(kind.numpy, copy=False), kind))


def _decoded(text: Any, info: TensorStructInfo) -> Constant:
    try:
        values = np.frombuffer(base64.b64decode(text, validate=True), info.dtype.numpy)
        values = values.view(np.uint8) != 0 if info.dtype.is_bool else values
        return Constant(NDArray(values.reshape(info.shape), info.dtype))
    except (TypeError, ValueError) as fault:
        what = f"the text of a constant is not the Base64 of an {info}"
        raise DefinitionError(diagnosis(what, f"{fault}.")) from None


def encoded(constant: Constant) -> str:
    return base64.b64encode(constant.data.memory.tobytes()).decode()


class ShapeExpr(Expr):
    """Sizes, as a value."""

    def __init__(self, values: Any) -> None:
        self.values = Shape(values)
        self.struct_info = ShapeStructInfo(self.values)

    def rebuilt(self, operands: Sequence[Expr], sizes: Sizes) -> Expr:
        return ShapeExpr([substituted(x, sizes) for x in self.values]) if sizes else self

    def __len__(self) -> int:
        return len(self.values)


class Tuple(Expr):
    """Values side by side."""

    def __init__(self, fields: Iterable[Any]) -> None:
        self.fields = self.operands = tuple(map(as_value, items_of(fields, "a tuple's fields")))
        self.struct_info = TupleStructInfo([field.struct_info for field in self.fields])

    def rebuilt(self, operands: Sequence[Expr], sizes: Sizes) -> Expr:
        return Tuple(operands)

    def __len__(self) -> int:
        return len(self.fields)

    def __getitem__(self, index: int) -> Any:
        return self.fields[TupleGetItem(self, index).index]


class TupleGetItem(Expr):
    """One field of a tuple."""

    def __init__(self, tuple_value: Expr, index: int) -> None:
        self.tuple_value = as_value(tuple_value)
        fields = _fields(self.tuple_value)
        is_number = isinstance(index, int | np.integer | tir.IntImm)
        if not is_number or not -len(fields) <= int(index) < len(fields):
            what = f"{describe(self.tuple_value)} has {len(fields)} fields, and none at {index!r}"
            raise DefinitionError(diagnosis(what))
        self.index, self.operands = int(index) % len(fields), (self.tuple_value,)
        self.struct_info = fields[self.index]

    def rebuilt(self, operands: Sequence[Expr], sizes: Sizes) -> Expr:
        return TupleGetItem(operands[0], self.index)


def _fields(value: Expr) -> tuple[StructInfo, ...]:
    if not isinstance(value.struct_info, TupleStructInfo):
        what = f"{describe(value)} is an {value.struct_info}, and only a tuple has fields"
        raise DefinitionError(diagnosis(what, "Cut a tensor with R.split, or index it."))
    return value.struct_info.fields


class Attrs(dict[str, Any]):
    """The settings of a call, by key or as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the call has no attribute {name!r}, only {', '.join(self)}")
        return self[name]


def map_sizes(attribute: Any, change: Callable[[tir.Expr], Any]) -> Any:
    """An attribute of a call, with `change` applied to each symbolic size in it."""
    if isinstance(attribute, tuple):
        return tuple(map_sizes(item, change) for item in attribute)
    return change(attribute) if isinstance(attribute, tir.Expr) else attribute


_layers: ContextVar[tuple[str, ...]] = ContextVar("the layers being built", default=())


@contextmanager
def in_layers(names: Iterable[str]) -> Iterator[None]:
    """Within this, each new call comes from the layers of these `names`, if there are any."""
    token = _layers.set(tuple(dict.fromkeys(names)) or _layers.get())
    try:
        yield
    finally:
        _layers.reset(token)


class ControlOp(Op):
    """An operator that may take graphs as operands, and whose result may have new sizes."""


class Call(Expr):
    """An operator, or a function of the module, applied to `args`. It changes none of them.

    With a `struct_info`, the call is one that has been checked before, and nothing is inferred.
    `layers` names the parts of the user's model that it came from, for messages and profiles.
    """

    def __init__(
        self,
        op: Op | GlobalVar,
        args: Iterable[Any],
        attrs: Mapping[str, Any] | None = None,
        sinfo_args: Iterable[StructInfo] | None = None,
        struct_info: StructInfo | None = None,
    ) -> None:
        if not isinstance(op, GlobalVar) and not getattr(op, "infer", None):
            raise DefinitionError(diagnosis(f"{op!r} is neither an operator nor a GlobalVar"))
        self.op: Any = op
        self.layers = _layers.get()
        takes_functions = op.name in ("relax.call_tir", "relax.update_state") or isinstance(
            op, ControlOp
        )
        convert = as_operand if takes_functions else as_value
        self.args = self.operands = tuple(map(convert, items_of(args, "a call's arguments")))
        attrs = attrs or {}
        self.attrs = Attrs(op.completed(attrs) if isinstance(op, Op) and not struct_info else attrs)
        self.sinfo_args = tuple(map(as_struct_info, items_of(sinfo_args or (), "sinfo_args")))
        self.struct_info = struct_info or self._inferred()

    @property
    def graphs(self) -> list[GlobalVar]:
        """The graphs that it calls: its callee, its branches, or the body of its loop."""
        named = self.args if isinstance(self.op, ControlOp) else [self.op]
        return [x for x in named if isinstance(x, GlobalVar)]

    @cached_property
    def new_sizes(self) -> Sequence[tir.Var]:  # type: ignore[override]
        """The size variables that it defines. Each is a whole extent of its result."""
        if not isinstance(self.op, ControlOp | GlobalVar):
            return ()
        given = size_vars(x for arg in self.args if arg.struct_info for x in arg.struct_info.sizes)
        return [var for var in size_vars(self.struct_info.sizes) if var not in set(given)]

    @property
    def own_sizes(self) -> list[tir.Expr]:
        """The sizes in its result and its attributes."""
        found: list[tir.Expr] = self.struct_info.sizes
        map_sizes(tuple(self.attrs.values()), found.append)
        return found

    def _inferred(self) -> Any:
        from tenloom.relax.signatures import result_of

        if isinstance(self.op, Op):
            return self.op.infer(self)
        if self.op.function is None and self.sinfo_args:
            return self.sinfo_args[0]
        return result_of(self.op.name, self.op.function, self.args)

    def rebuilt(self, operands: Sequence[Expr], sizes: Sizes) -> Expr:
        call = self._on(operands, sizes)
        call.layers = self.layers or call.layers
        return call

    def _on(self, operands: Sequence[Expr], sizes: Sizes) -> Call:
        pairs = zip(operands, self.operands, strict=True)
        is_resized = sizes and any(not x.free_vars.isdisjoint(sizes) for x in self.own_sizes)
        if not is_resized and all(new.struct_info == old.struct_info for new, old in pairs):
            return Call(self.op, operands, self.attrs, self.sinfo_args, self.struct_info)
        attrs = {k: map_sizes(v, lambda x: substituted(x, sizes)) for k, v in self.attrs.items()}
        infos = [info.substituted(sizes) for info in self.sinfo_args]
        # A call that was loaded, or written with a bare name, has no signature to infer from.
        is_bare = any(graph.function is None for graph in self.graphs)
        known = self.struct_info.substituted(sizes) if is_bare else None
        return Call(self.op, operands, attrs, infos, known)


def as_operand(value: Any) -> Any:
    """As `as_value`, but the name of a function stays: `call_tir` and `cond` take those."""
    return value if isinstance(value, GlobalVar) else as_value(value)


def as_value(value: Any) -> Expr:
    """A node as it is, a Python tuple as a `Tuple`, and an array or a number as a `Constant`."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, Shape):
        return ShapeExpr(value)
    if isinstance(value, list | tuple):
        return Tuple(value)
    if isinstance(value, int | float | np.generic | tir.IntImm | tir.FloatImm) or hasattr(
        value, "__dlpack__"
    ):
        return const(value)
    if isinstance(value, GlobalVar):
        what = f"{describe(value)} is a function, which a graph can only call"
        raise DefinitionError(diagnosis(what))
    raise DefinitionError(
        diagnosis(
            f"cannot use {value!r}, a {type(value).__name__}, as a value in a graph",
            "Use a variable of the graph, the result of an operator, or a relax.const.",
        )
    )


def describe(value: Expr | GlobalVar) -> str:
    """A few words for a value, in a message."""
    match value:
        case Var() | GlobalVar():
            return f"'{value.name_hint}'"
        case Call():
            return f"the result of {value.op.name.removeprefix('relax.')}"
        case TupleGetItem():
            return f"field {value.index} of {describe(value.tuple_value)}"
        case ShapeExpr():
            return f"the shape {value.values}"
    return "a constant" if isinstance(value, Constant) else "a tuple"
