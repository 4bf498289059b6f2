"""Running the user's function on placeholders, to learn its definition."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

from tenloom.errors import DefinitionError, diagnosis
from tenloom.frontend.jit.forms import Array, Call, Constant, Float, Form, Nested, Size
from tenloom.ir.dtype import FLOAT64, DType
from tenloom.ir.expr import Cast, Expr, IntImm, Var
from tenloom.ir.numerics.fold import INTEGER_RESULTS
from tenloom.ir.numerics.promotion import is_weak, weak
from tenloom.ir.operand import Operand, tracing
from tenloom.ir.saving.kinds import reachable
from tenloom.ir.visit import walk
from tenloom.tensor.axis import size_var, var
from tenloom.tensor.compute import compute
from tenloom.tensor.definition import Definition
from tenloom.tensor.lookups import SymbolLookupError, refusing_lookups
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
    def definition(self) -> Definition:
        return Definition(self.args, self.outputs)

    def wraps(self, sizes: Mapping[str, int]) -> bool:
        """Whether arithmetic on integer arguments overflows at these values, unlike Python's."""
        known: dict[Expr, int] = {self.variables[name]: size for name, size in sizes.items()}
        for node in self._integer_arithmetic:
            if isinstance(node, IntImm):
                known[node] = node.value
            elif node.operands and all(x in known for x in node.operands):
                exact = INTEGER_RESULTS.get(type(node), int)(*(known[x] for x in node.operands))
                if not node.dtype.holds(exact):
                    return True
                known[node] = exact
        return False

    @cached_property
    def _integer_arithmetic(self) -> list[Expr]:
        """Each node comes after its operands."""
        scalars = {x for x in self.inputs if isinstance(x, Var)}
        nodes = [x for x in reachable([self.outputs], {}) if isinstance(x, Expr) and not x.has_load]
        roots = [x for x in nodes if x.free_vars and x.free_vars <= scalars]
        kinds = IntImm, Cast, *INTEGER_RESULTS
        return [x for x in walk(*roots) if type(x) in kinds and x.dtype.is_integer]


def trace(function: Callable[..., Any], name: str, call: Call) -> Trace | None:
    """None if its numbers cannot be left to run time without changing what the function means."""
    tracer = _Tracer(call)
    args = [*map(tracer.stand_in, call.forms)]
    try:
        with tracing(), refusing_lookups():
            result = function(*args)
        container = type(result) if isinstance(result, list | tuple) else None
        outputs = _outputs(result if container else [result], tracer.inputs, name)
        if tracer.floats and (tracer.needs_a_value or tracer.shapes_need_floats(outputs)):
            return None
    except Exception as error:
        if tracer.floats or (int in call.scalars and isinstance(error, SymbolLookupError)):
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
                return _Number(weak(made), self)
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

    def shapes_need_floats(self, outputs: list[Tensor]) -> bool:
        return any(x.free_vars & self.floats for output in outputs for x in output.shape)


class _Number(Operand):
    """A Python float that is not known yet: a weakly typed number that notes who asks its value."""

    __slots__ = ("_tracer", "_weak")

    def __init__(self, weak: Expr, tracer: _Tracer) -> None:
        self._weak, self._tracer = weak, tracer

    @property
    def dtype(self) -> DType:
        return self._weak.dtype

    def as_expr(self) -> Expr:
        return self._weak

    def apply(self, name: str, *operands: Any) -> Any:
        result = super().apply(name, *operands)
        is_number = result.dtype.is_float and is_weak(result)
        return _Number(result, self._tracer) if is_number else result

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
