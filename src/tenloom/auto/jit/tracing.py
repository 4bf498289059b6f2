"""Running the user's function on placeholders, to learn its definition."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

from tenloom.auto.jit.forms import Array, Call, Constant, Float, Form, Nested, Size
from tenloom.errors import ArgumentError, DefinitionError, diagnosis
from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT32, FLOAT64, DType
from tenloom.ir.expr import Cast, Expr, Var
from tenloom.ir.operand import Operand
from tenloom.ir.saving.files import save_json
from tenloom.ir.saving.kinds import reachable
from tenloom.tensor import saving  # noqa: F401  (It tells `reachable` what a tensor holds.)
from tenloom.tensor.axis import size_var, var
from tenloom.tensor.compute import compute
from tenloom.tensor.tensor import Tensor, placeholder


@dataclass(frozen=True)
class Trace:
    """A kernel's arguments. `container` is the list or tuple that the outputs came in, if any."""

    inputs: list[Tensor | Var]
    outputs: list[Tensor]
    container: type | None
    variables: dict[str, Var]

    @property
    def args(self) -> list[Tensor | Var]:
        return [*self.inputs, *self.outputs]

    @cached_property
    def definition(self) -> object:
        """Equal for two traces only if one kernel serves both."""
        try:
            return save_json(self.args)
        except ArgumentError:
            return object()


def trace(function: Callable[..., Any], name: str, call: Call) -> Trace | None:
    """None if its floats cannot be left to run time without changing what the function means."""
    tracer = _Tracer(call)
    args = [*map(tracer.stand_in, call.forms)]
    try:
        result = function(*args)
        container = type(result) if isinstance(result, list | tuple) else None
        outputs = _outputs(result if container else [result], tracer.inputs, name)
        if tracer.floats and (tracer.needs_a_value or not tracer.keeps_meaning(outputs)):
            return None
    except Exception:
        if tracer.floats:
            return None  # If the fault is not theirs, it comes again with constants.
        raise
    return Trace(tracer.inputs, outputs, container, tracer.variables)


def packed(container: type, items: Sequence[Any]) -> Any:
    """`items` in a list, a tuple or a named tuple."""
    return getattr(container, "_make", container)(items)


class _Tracer:
    def __init__(self, call: Call) -> None:
        self._constants = call.constants
        self.inputs: list[Tensor | Var] = []
        self.variables: dict[str, Var] = {}
        self.floats: set[Var] = set()
        self.needs_a_value = False  # It stays known if the function catches the refusal.
        self._float_type = FLOAT64 if any(map(_has_doubles, call.forms)) else FLOAT32

    def stand_in(self, form: Form) -> Any:
        made: Tensor | Var
        match form:
            case Constant(_, path):
                return self._constants[path]
            case Nested(kind, items):
                return packed(kind, [*map(self.stand_in, items)])
            case Float(name):
                made = var(name, FLOAT64)
                self.inputs.append(made)
                self.floats.add(made)
                return _Number(made, self._float_type, self)
            case Size(name, dtype):
                made = self.variables.setdefault(name, var(name, dtype))
            case Array(name, shape, dtype):
                made = placeholder([*map(self._extent, shape)], dtype, name)
        self.inputs.append(made)
        return made

    def _extent(self, size: int | Size) -> int | Var:
        if isinstance(size, int):
            return size
        return self.variables.setdefault(size.name, size_var(size.name, size.dtype))

    def keeps_meaning(self, outputs: list[Tensor]) -> bool:
        """Whether no shape needs the floats, and literals would have the type that they have.

        A literal is a float64 beside a float64, and otherwise a float32.
        """
        if any(x.free_vars & self.floats for output in outputs for x in output.shape):
            return False
        nodes = [x for x in reachable([outputs], {}) if isinstance(x, Expr) and x.dtype.is_float]
        data = [x for x in nodes if x.has_load or not x.free_vars <= self.floats or _is_widening(x)]
        return all((x.dtype.bits == 64) == (self._float_type == FLOAT64) for x in data)


def _is_widening(node: Expr) -> bool:
    return isinstance(node, Cast) and node.dtype.bits == 64


def _has_doubles(form: Form) -> bool:
    if isinstance(form, Nested):
        return any(map(_has_doubles, form.items))
    return isinstance(form, Array) and form.dtype.element == FLOAT64


class _Number(Operand):
    """A Python float that is not known yet. Among other numbers it is a double, as it is in Python.

    So `1 - decay` is rounded to `dtype` once, where it meets an element.
    """

    __slots__ = ("_double", "_tracer", "dtype")

    def __init__(self, double: Expr, dtype: DType, tracer: _Tracer) -> None:
        self._double, self.dtype, self._tracer = double, dtype, tracer

    def as_expr(self) -> Expr:
        return ops.astype(self._double, self.dtype)

    def apply(self, name: str, *operands: Any) -> Any:
        if any(isinstance(x, Operand) and not isinstance(x, _Number) for x in operands):
            return super().apply(name, *operands)
        exact = super().apply(name, *(x._double if isinstance(x, _Number) else x for x in operands))
        is_number = exact.dtype.is_float and name != "astype"
        return _Number(exact, self.dtype, self._tracer) if is_number else exact

    def _refuse(self, *_: object) -> NoReturn:
        self._tracer.needs_a_value = True
        raise TypeError("the value of this float is not known yet")

    __bool__ = __eq__ = __ne__ = __hash__ = __str__ = __repr__ = __format__ = _refuse
    __float__ = __int__ = __round__ = __trunc__ = _refuse


def _outputs(results: Sequence[Any], inputs: Sequence[Tensor | Var], name: str) -> list[Tensor]:
    """Each output is an array of its own, so an input or a repeated tensor is copied."""
    outputs: list[Tensor] = []
    for result in results or [results]:
        if not isinstance(result, Operand):
            raise DefinitionError(
                diagnosis(
                    f"'{name}' must return tensors, but gave a {type(result).__name__}",
                    "Return what te.compute or an operator made, or a list or tuple of those.",
                )
            )
        if not isinstance(result, Tensor):
            result = compute((), result.as_expr, "result")
        elif any(result is other for other in (*inputs, *outputs)):
            result = compute(result.shape, lambda *indices: result(*indices), f"{result.name}.copy")
        outputs.append(result)
    return outputs
