"""PyTorch's symbolic numbers, which are SymPy expressions, as sizes and as tensors with no axes.

Integer arithmetic on the extents of tensors is a size. A float, and a number that was read from
data, is a tensor with no axes. Such an integer becomes a size only where a shape needs it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from typing import Any

import sympy
import torch
from torch.utils._sympy import functions as symbolic
from torch.utils._sympy.printers import PythonPrinter

from tenloom.ir import expr as tir
from tenloom.ir import ops
from tenloom.ir.dtype import BOOL, FLOAT64, INT64
from tenloom.relax import op as R
from tenloom.relax.block_builder import BlockBuilder
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.torch.tensors import as_tensor
from tenloom.relax.sizes import size
from tenloom.relax.struct_info import Shape
from tenloom.topi.shapes import as_number, quotient, refuse

SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool

# By SymPy's name for a function: its builder for sizes, if any, and its operator for tensors.
_FOLDS: dict[str, tuple[Callable[..., Any] | None, str]] = {
    "Add": (ops.add, "add"),
    "Mul": (ops.multiply, "multiply"),
    "Max": (ops.maximum, "maximum"),
    "Min": (ops.minimum, "minimum"),
    "And": (ops.all_of, "logical_and"),
    "Or": (ops.any_of, "logical_or"),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), (quotient, "floor_divide")),
    **dict.fromkeys(("Mod", "PythonMod"), (ops.floormod, "floor_mod")),
    "Equality": (ops.equal, "equal"),
    "Unequality": (ops.not_equal, "not_equal"),
    "StrictLessThan": (ops.less, "less"),
    "LessThan": (ops.less_equal, "less_equal"),
    "StrictGreaterThan": (lambda a, b: ops.less(b, a), "greater"),
    "GreaterThan": (lambda a, b: ops.less_equal(b, a), "greater_equal"),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), (None, "power")),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), (None, "divide")),
    **{f"BitwiseFn_bitwise_{x}": (None, f"bitwise_{x}") for x in ("and", "or", "xor")},
}
_ROUNDINGS = {"FloorToInt": "floor", "CeilToInt": "ceil", "TruncToInt": "trunc"}
_ROUNDINGS |= {"RoundToInt": "round", "floor": "floor", "ceiling": "ceil"}


def expression(value: Any) -> Any:
    """A number, symbolic or not, as SymPy's."""
    return value.node.expr if isinstance(value, SYMBOLIC) else sympy.sympify(value, strict=True)


def evaluated_at(formula: Any, values: Mapping[Any, Any]) -> Any:
    """A size or a guard, with `values` for some symbols. It is false if it then divides by zero."""
    try:
        return formula.xreplace(values)
    except ZeroDivisionError:
        return sympy.false


def numbers_in(fake: Any) -> list[Any]:
    """The extents of a tensor, or a number alone."""
    if isinstance(fake, torch.Tensor):
        return list(fake.shape)
    return [fake] if isinstance(fake, (*SYMBOLIC, int, float)) else []


class _Printer(PythonPrinter):  # type: ignore[misc]
    """It writes `n - 1`, where PyTorch's own has `(-1) + n`."""

    _print_Add, _print_Mul = sympy.StrPrinter._print_Add, sympy.StrPrinter._print_Mul


class Symbols:
    """What each of PyTorch's symbols stands for in one graph."""

    def __init__(self, builder: BlockBuilder) -> None:
        self._builder = builder
        self.values: dict[Any, Any] = {}  # Also for a formula that is known by another name.
        self.named: dict[str, tir.Var] = {}

    @contextmanager
    def scope(self, keep: bool = True) -> Iterator[None]:
        """A block, such as a side of a branch, whose new symbols are forgotten at its end.

        Without `keep`, it starts with none, as the graph of another export must.
        """
        outer = self.values
        self.values = dict(outer) if keep else {}
        try:
            yield
        finally:
            self.values = outer

    def is_known(self, value: Any) -> bool:
        """Whether every symbol in `value` stands for something."""
        return bool(expression(value).free_symbols <= self.values.keys())

    def declare(self, value: Any, names: Mapping[str, str] | None = None) -> None:
        """Give each new symbol in `value` a size variable. Those with one name share one."""
        for symbol in sorted(expression(value).free_symbols - self.values.keys(), key=str):
            name = (names or {}).get(symbol.name, symbol.name)
            self.values[symbol] = self.named.setdefault(name, tir.Var(name, INT64))

    def define(self, value: Any, actual: Any) -> bool:
        """If `value` is a symbol that is new, let it stand for `actual`. Says whether it was."""
        symbol = expression(value)
        if is_new := symbol.is_Symbol and symbol not in self.values:
            self.values[symbol] = actual
        return bool(is_new)

    def shape(self, tensor: Any) -> Shape:
        """The shape of a fake tensor."""
        return Shape([self.size(extent) for extent in tensor.shape])

    def size(self, value: Any) -> Any:
        """An integer as a Python one, or as a size, which may be negative."""
        if isinstance(value, int):
            return value
        formula = expression(value)
        for symbol in sorted(formula.free_symbols, key=str):
            if symbol.is_integer and isinstance(self.values.get(symbol), Expr):
                self._to_size(symbol, value)
        if isinstance(self.scalar(formula), Expr):
            self._to_size(formula, value)
        return as_number(size(self.scalar(formula)))

    def _to_size(self, formula: Any, within: Any) -> None:
        """No size variable is negative, so an integer that may be is the difference of two."""
        row = R.reshape(as_tensor(self.scalar(formula), INT64), [1])
        ranges = within.node.shape_env if isinstance(within, SYMBOLIC) else None
        if ranges and ranges.bound_sympy(formula).lower >= 0:
            (self.values[formula],) = self._builder.emit(R.tensor_to_shape(row)).struct_info.shape
            return
        parts = R.maximum(R.concat([row, -row]), 0)
        above, below = self._builder.emit(R.tensor_to_shape(parts)).struct_info.shape
        self.values[formula] = size(above - below)

    def described(self, value: Any) -> str:
        """A formula, with the user's names for its sizes."""
        names = {x: sympy.Symbol(y.name) for x, y in self.values.items() if isinstance(y, tir.Var)}
        formula = expression(value)
        match formula.args:
            case (extent, symbolic.Min(args=(limit, same))) if isinstance(formula, sympy.Eq):
                formula = extent <= limit if same == extent else formula
        with sympy.evaluate(False):
            return str(_Printer().doprint(formula.xreplace(names)))

    def scalar(self, value: Any) -> Any:
        """A number as a Python one, a size, a condition on sizes, or a tensor with no axes."""
        formula = expression(value)
        if formula in self.values:
            return self.values[formula]
        if formula.is_Symbol:
            refuse(f"no input gives the number that PyTorch calls {formula}")
        if formula in (sympy.true, sympy.false):
            return bool(formula)
        if formula.is_Atom:
            return int(formula) if formula.is_Integer else float(formula)
        formula = _in_integers(formula)
        return as_number(_applied(formula, [self.scalar(x) for x in formula.args]))


def _in_integers(formula: Any) -> Any:
    """A rounded quotient, such as `ceil(n / 4)` or `int(n * 2.0)`, with no floats in it."""
    rounding = _ROUNDINGS.get(type(formula).__name__)
    if rounding not in ("floor", "ceil", "trunc"):
        return formula
    (inner,) = formula.args
    factor, rest = inner.as_coeff_Mul()
    if isinstance(inner, symbolic.IntTrueDiv):
        above, below = inner.args
    # A double holds the product exactly if the factor has few bits.
    elif isinstance(rest, symbolic.ToFloat) and sympy.Rational(factor).q <= 1024:
        above, below = rest.args[0] * sympy.Rational(factor).p, sympy.Rational(factor).q
    else:
        return formula
    if rounding == "ceil":
        return sympy.Mul(-1, symbolic.FloorDiv(-above, below), evaluate=False)
    is_floor = rounding == "floor" or (above * below).is_nonnegative
    return symbolic.FloorDiv(above, below, evaluate=False) if is_floor else formula


def _applied(formula: Any, operands: list[Any]) -> Any:
    """The function at the root of `formula`, of operands that are translated."""
    name = type(formula).__name__
    are_sizes = not any(isinstance(x, Expr | float) for x in operands)
    match name, operands:
        case "Identity", [x]:
            return x
        case "ToFloat", [x]:
            return as_tensor(x, FLOAT64)
        case "TruncToFloat", [x]:
            return R.trunc(as_tensor(x, FLOAT64))
        case "Not", [x]:
            return (ops if are_sizes else R).logical_not(x)
        case "Abs", [x]:
            return ops.maximum(x, -x) if are_sizes else R.abs(x)
        case (("Pow" | "PowByNatural"), [x, int(count)]) if are_sizes and count >= 0:
            return ops.power(x, count)
        case "ExprCondPair", _:
            return operands
        case "Piecewise", [*pairs, [last, True]]:
            return reduce(lambda rest, x: _chosen(x[1], x[0], rest), reversed(pairs), last)
        case "Where", _:
            return _chosen(*operands)
        case _, [x] if name in _ROUNDINGS:
            return as_tensor(getattr(R, _ROUNDINGS[name])(as_tensor(x, FLOAT64)), INT64)
        case _, [x] if name.startswith("OpaqueUnaryFn_"):
            return getattr(R, name.partition("_")[2])(as_tensor(x, FLOAT64))
    if name not in _FOLDS:
        refuse(f"the number {formula} has no translation")
    on_sizes, on_tensors = _FOLDS[name]
    if on_sizes and are_sizes:
        return reduce(on_sizes, operands)
    dtype = FLOAT64 if on_tensors == "divide" else _common_type(operands)
    return reduce(getattr(R, on_tensors), [as_tensor(x, dtype) for x in operands])


def _chosen(condition: Any, *values: Any) -> Any:
    if not any(isinstance(x, Expr | float) for x in (condition, *values)):
        return ops.select(condition, *values)
    dtype = _common_type(list(values))
    return R.where(as_tensor(condition, BOOL), *(as_tensor(x, dtype) for x in values))


def _common_type(operands: list[Any]) -> str:
    dtypes = [x.struct_info.dtype for x in operands if isinstance(x, Expr)]
    has_float = any(x.is_float for x in dtypes) or any(isinstance(x, float) for x in operands)
    return FLOAT64 if has_float else INT64
