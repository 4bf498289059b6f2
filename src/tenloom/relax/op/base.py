"""Operators. Each is one tensor definition, which gives both its shape and its kernel."""

from __future__ import annotations

import functools
import inspect
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from itertools import islice
from typing import Any

import numpy as np

from tenloom.errors import DefinitionError, TenloomError, diagnosis
from tenloom.ir import expr as tir
from tenloom.ir import ops
from tenloom.ir.callees import Op
from tenloom.ir.dtype import INDEX, INT64, as_dtype
from tenloom.ir.operand import follows_tvm
from tenloom.relax.expr import (
    Call,
    Constant,
    Expr,
    ShapeExpr,
    Tuple,
    Var,
    as_value,
    const,
    describe,
)
from tenloom.relax.sizes import are_equal, size
from tenloom.relax.struct_info import (
    Shape,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
)
from tenloom.tensor.tensor import Tensor, placeholder
from tenloom.topi.dtypes import holding

# From the operands' shapes and the attributes: lists of (operand, axis) that must be equally long.
# A list may also hold the size that they must have.
Agreement = Callable[[Sequence[Shape], Mapping[str, Any]], Iterable[Sequence[Any]]]

_LISTS = "tensors", "operands"  # The names of an operand that is a tuple of tensors.

_REMEMBERED_CALLS = 256  # Of each operator.

# What makes the calls of a program that is written for other defaults, in place of `plain_call`.
Dialect = Callable[["TensorOp", Sequence[Any], Mapping[str, Any]], Expr]
dialect: ContextVar[Dialect | None] = ContextVar("dialect", default=None)


class TensorOp(Op):
    """`define` takes tensors for the parameters named in `operands`. The others are attributes.

    The operands from `alike` on have one dtype, which a number or a size among them takes. If the
    operator `promotes`, they may differ, and a number takes a type that holds it. A call keeps a
    keyword-only attribute only where it is not the default. A starred operand is a tuple.
    """

    def __init__(
        self,
        name: str,
        define: Callable[..., Any],
        operands: Sequence[str],
        agreement: Agreement | None,
        alike: int | None,
        promotes: bool,
    ) -> None:
        super().__init__(f"relax.{name}", self._infer)
        self.define, self.agreement, self.alike = define, agreement, alike
        self.operands = [x.removeprefix("*") for x in operands]
        self._is_list = [x.startswith("*") or x in _LISTS for x in operands]
        self.promotes = promotes
        self.signature = inspect.signature(define)
        self.title = f"R.{name}"
        self._inferred: dict[object, StructInfo] = {}

    def call(self, *args: Any, **kwargs: Any) -> Expr:
        return (dialect.get() or TensorOp.plain_call)(self, args, kwargs)

    def plain_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
        given, attrs = self._bound(args, kwargs)
        return Call(self, self._values(given, attrs), attrs)

    def completed(self, attrs: Mapping[str, Any]) -> Mapping[str, Any]:
        return self._bound((), {**dict.fromkeys(self.operands), **attrs})[1]

    def _bound(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        """The operands among some arguments, and the attributes."""
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as fault:
            takes = f"It takes {', '.join(self.signature.parameters)}."
            raise DefinitionError(diagnosis(f"cannot call {self.title}: {fault}", takes)) from None
        bound.apply_defaults()
        given = [bound.arguments.pop(name) for name in self.operands]
        attrs = {key: attribute(value) for key, value in bound.arguments.items()}
        for key, parameter in self.signature.parameters.items():
            if parameter.kind is parameter.KEYWORD_ONLY and attrs[key] == parameter.default:
                del attrs[key]
        if isinstance(attrs.get("shape"), tuple):
            attrs["shape"] = attribute([size(x) for x in attrs["shape"]])
        return given, attrs

    def _values(self, given: list[Any], attrs: Mapping[str, Any]) -> list[Expr]:
        """The operands, with a tensor for each number or size."""
        values = [x if is_number(x) else as_value(x) for x in given]
        if "dtype" in attrs:  # A number that is converted is not first rounded to another type.
            dtype = attrs["dtype"] or _first_dtype(values)
            if dtype and not attrs["dtype"] and self.promotes:
                dtype = holding(dtype, *(x for x in values if not isinstance(x, Expr)))
            return [x if isinstance(x, Expr) else _as_tensor(x, dtype) for x in values]
        alike = range(0) if self.alike is None else range(self.alike, len(values))
        shared = _first_dtype([values[n] for n in alike])
        for n, number in enumerate(values):
            if isinstance(number, Expr):
                continue
            dtype = shared if n in alike else None
            plain = number.value if isinstance(number, tir.IntImm | tir.FloatImm) else number
            if type(plain) is bool and (n < alike.start or (dtype and dtype != "bool")):
                advice = "To compare elements, use R.equal or R.not_equal, and not == or !=."
                raise DefinitionError(diagnosis(f"{self.title} was given {plain}", advice))
            if dtype and self.promotes:
                dtype = holding(dtype, plain)
            if dtype and not dtype.is_float and isinstance(plain, float) and not plain.is_integer():
                what = f"{self.title} cannot take {plain} beside a tensor of {dtype}"
                raise DefinitionError(diagnosis(what, "Convert the tensor with R.astype."))
            values[n] = _as_tensor(number, dtype)
        return values

    def defined(self, call: Call) -> tuple[list[Expr], list[Tensor], Any]:
        """The call's tensors, a placeholder for each, and the result in terms of those."""
        if len(call.args) != len(self.operands):
            what = f"{self.title} takes {len(self.operands)} operands, but got {len(call.args)}"
            raise DefinitionError(diagnosis(what))
        groups = self._groups(call)
        values = [value for group in groups for value in group]
        self._check_types(values)
        try:
            return self._applied_to(values, list(map(len, groups)), call.attrs)
        except TenloomError:  # Most are ValueErrors too.
            raise
        except (TypeError, ValueError, AttributeError) as fault:
            what = f"{self.title} cannot work with the attributes {dict(call.attrs)}"
            raise DefinitionError(diagnosis(what, f"{fault}.")) from fault

    def _applied_to(
        self, values: list[Expr], counts: list[int], attrs: Mapping[str, Any]
    ) -> tuple[list[Expr], list[Tensor], Any]:
        shapes = self._agreed([x.struct_info.shape for x in values], attrs)
        tensors = [as_placeholder(x, shape) for x, shape in zip(values, shapes, strict=True)]
        args: list[Any] = list(tensors)
        for n in reversed(self._numbers(values)):
            number: Any = values.pop(n)
            args[n] = ops.const(number.data.memory.item(), tensors.pop(n).dtype)
        rest = iter(args)
        named = {
            name: list(islice(rest, count)) if many else next(rest)
            for name, count, many in zip(self.operands, counts, self._is_list, strict=True)
        }
        return values, tensors, self.define(**named, **attrs)

    def tensors(self, call: Call) -> list[Expr]:
        """Those that `defined` gives, without the definition."""
        values = [value for group in self._groups(call) for value in group]
        numbers = self._numbers(values)
        return [value for n, value in enumerate(values) if n not in numbers]

    def _groups(self, call: Call) -> list[list[Expr]]:
        return [list(x) if many else [x] for x, many in zip(call.args, self._is_list, strict=True)]

    def _numbers(self, values: Sequence[Expr]) -> list[int]:
        """The places of the operands that are part of the formula, as they would be by hand."""
        found = [
            n for n, x in enumerate(values) if isinstance(x, Constant) and not x.struct_info.ndim
        ]
        return found if self.agreement is broadcasting and len(found) < len(values) else []

    def _check_types(self, values: Sequence[Expr]) -> None:
        for value in values:
            if not _is_tensor(value):
                what = (
                    f"{self.title} takes tensors, but {describe(value)} is an {value.struct_info}"
                )
                raise DefinitionError(diagnosis(what))
        alike = [] if self.alike is None or self.promotes else values[self.alike :]
        if len({x.struct_info.dtype for x in alike}) > 1:
            types = " and ".join(f"{describe(x)} is {x.struct_info.dtype}" for x in alike)
            what = f"{self.title} takes tensors of one dtype, but {types}"
            raise DefinitionError(diagnosis(what, "Convert one with R.astype."))

    def _agreed(self, shapes: list[Shape], attrs: Mapping[str, Any]) -> list[list[tir.Expr]]:
        """The shapes, with one size for all that must be equal. The kernel's call checks those."""
        agreed = [list(shape) for shape in shapes]
        for group in self.agreement(shapes, attrs) if self.agreement else ():
            given = [size(x) for x in group if not isinstance(x, tuple)]
            places = [x for x in group if isinstance(x, tuple)]
            places = [(n, k) for n, k in places if k in range(-len(shapes[n]), len(shapes[n]))]
            extents = given or [shapes[n][axis] for n, axis in places]
            for n, axis in places:
                best = min(extents, key=lambda extent: not isinstance(extent, tir.IntImm))
                if are_equal(best, shapes[n][axis]) is not False:
                    agreed[n][axis] = best
        return agreed

    def _infer(self, call: Call) -> StructInfo:
        """The like layers of a network are defined once. An error is never remembered."""
        key = call_key(call, lambda operand: operand.struct_info), follows_tvm()
        if (info := self._inferred.get(key)) is None:
            if len(self._inferred) >= _REMEMBERED_CALLS:
                self._inferred.clear()
            info = self._inferred[key] = info_of(self.defined(call)[2])
        return info


def operator(
    name: str,
    operands: str = "",
    agreement: Agreement | None = None,
    alike: int | None = 0,
    promotes: bool = False,
) -> Callable[[Callable[..., Any]], Callable[..., Expr]]:
    """Make an operator of a definition. By default its first parameter is its only operand."""

    def register(define: Callable[..., Any]) -> Callable[..., Expr]:
        names = operands.split() if operands else list(inspect.signature(define).parameters)[:1]
        op = TensorOp(name, define, [x for x in names if x != "-"], agreement, alike, promotes)

        @functools.wraps(define)
        def call(*args: Any, **kwargs: Any) -> Expr:
            return op.call(*args, **kwargs)

        call.__name__ = call.__qualname__ = name.rpartition(".")[2]
        return call

    return register


def call_key(call: Call, operand_key: Callable[[Expr], object]) -> object:
    """What calls share if they do the same to operands that have the same `operand_key`."""

    def key(value: Expr) -> object:
        if isinstance(value, Tuple):
            return tuple(map(key, value.fields))
        if isinstance(value, Constant) and not value.struct_info.ndim:
            return value.struct_info, value.data.memory.tobytes()
        return value.struct_info if isinstance(value, ShapeExpr) else operand_key(value)

    # By its text, an attribute of 0.0 differs from one of -0.0, and 1 from 1.0.
    attrs = repr(call.attrs), tuple(call.attrs.values())
    return call.op, tuple(map(key, call.args)), attrs, call.sinfo_args


def broadcasting(shapes: Sequence[Shape], attrs: object = None, skip: int = 0) -> Any:
    """The agreement of axes that broadcast, which are all but the last `skip`."""
    for back in range(skip + 1, max(map(len, shapes)) + 1):
        yield [(n, -back) for n, x in enumerate(shapes) if len(x) >= back and x[-back] != 1]


def attribute(value: Any) -> Any:
    """`value` as an attribute: None, a bool, a number, text, a size, or a tuple of those."""
    if isinstance(getattr(value, "struct_info", None), ShapeStructInfo):
        value = value.struct_info.shape
    if isinstance(value, tir.Expr) and value.dtype.is_integer:
        value = size(value)
    match value:
        case tir.IntImm() | tir.FloatImm():
            return bool(value) if value.dtype.is_bool else value.value
        case np.bool_():
            return bool(value)
        case None | bool():
            return value
        case tir.Expr() if value.dtype.is_integer:
            return value
        case str():
            return f"{value}"
        case numbers.Real():
            return int(value) if isinstance(value, numbers.Integral) else float(value)
        case Constant() if not value.struct_info.ndim:
            return attribute(value.data.memory.item())
        case tuple() | list() | range() | np.ndarray():
            return tuple(map(attribute, value))
        case np.dtype() | type():
            return f"{as_dtype(value)}"
    what = describe(value) if isinstance(value, Var | Tuple | Call) else repr(value)
    raise DefinitionError(
        diagnosis(f"an attribute must be known when the graph is built, but is {what}")
    )


def as_placeholder(value: Expr, shape: Any = None) -> Tensor:
    maker = value.op.name.rpartition(".")[2] if isinstance(value, Call) else "operand"
    name = getattr(value, "name_hint", value.name if isinstance(value, Constant) else maker)
    extents = value.struct_info.shape if shape is None else shape
    return placeholder(
        [x if x.free_vars else int(x) for x in extents], value.struct_info.dtype, name
    )


def info_of(result: Any) -> StructInfo:
    """The struct info of a tensor, or of a list of them."""
    if isinstance(result, Tensor):
        return TensorStructInfo(result.shape, result.dtype)
    return TupleStructInfo(map(info_of, result))


def _first_dtype(values: Sequence[Any]) -> Any:
    """That of the first tensor, or else of the first number that has one. A size is int64."""
    dtypes = [x.struct_info.dtype for x in values if _is_tensor(x)]
    for number in (x for x in values if isinstance(x, tir.Expr)):
        dtypes.append(INT64 if number.free_vars or number.dtype == INDEX else number.dtype)
    return dtypes[0] if dtypes else None


def _as_tensor(number: Any, dtype: object) -> Expr:
    if not isinstance(number, tir.Expr) or isinstance(number, tir.IntImm | tir.FloatImm):
        return const(number, dtype)
    span = {"start": size(number), "end": size(number + 1), "step": 1}
    row = Call(Op.get("relax.arange"), [], {**span, "dtype": f"{dtype or 'int64'}"})
    return Call(Op.get("relax.reshape"), [row], {"shape": ()})


def is_number(value: object) -> bool:
    """Whether `value` is a number or a size, which can take the dtype of a tensor beside it."""
    is_size = isinstance(value, tir.Expr) and value.dtype.is_integer
    return is_size or type(value) in (bool, int, float, tir.IntImm, tir.FloatImm)


def _is_tensor(value: object) -> bool:
    return isinstance(getattr(value, "struct_info", None), TensorStructInfo)
