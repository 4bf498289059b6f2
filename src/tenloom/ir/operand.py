"""Python's operators for everything that can stand in an expression."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from types import FrameType
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tenloom.errors import DefinitionError, diagnosis, is_ours

if TYPE_CHECKING:
    from tenloom.ir.expr import Expr

_is_tracing, _follows_tvm = ContextVar("tracing", default=False), ContextVar("tvm", default=False)
follows_tvm = _follows_tvm.get


def tracing() -> AbstractContextManager[None]:
    """While a user's function runs on symbols, the truth of an undecided `==` is an error."""
    return _switched_on(_is_tracing)


def tvm_rules() -> AbstractContextManager[None]:
    """TVM's 32-bit numbers and its promotion, and identity as the truth of `==`."""
    return _switched_on(_follows_tvm)


@contextmanager
def _switched_on(switch: ContextVar[bool]) -> Iterator[None]:
    token = switch.set(True)
    try:
        yield
    finally:
        switch.reset(token)


def _operator(name: str, reflected: bool = False) -> Callable[[Operand, Any], Expr]:
    def method(self: Operand, other: Any) -> Any:
        if hasattr(other, "struct_info"):  # A value of a graph takes a size from either side.
            return NotImplemented
        owner = other if isinstance(other, Operand) and other.broadcasts else self
        return owner.apply(name, other, self) if reflected else owner.apply(name, self, other)

    method.__doc__ = f"Apply the operator {name!r} to this value and another."
    return method


class Operand:
    """An expression, an axis or a tensor. Each operator is the function of its name in `ops`."""

    __slots__ = ()
    __array_ufunc__ = None  # Makes a NumPy scalar on the left defer to the reflected operator.
    broadcasts = False  # Whether its `apply` decides what an operator does, from either side.

    def as_expr(self) -> Expr:
        raise NotImplementedError

    def asobject(self) -> Expr:
        return self.as_expr()

    asnode = asobject

    def apply(self, name: str, *operands: Any) -> Expr:
        """Build the operation `name`. Whole tensors override this to broadcast."""
        from tenloom.ir import ops

        result: Expr = getattr(ops, name)(*operands)
        return result

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __mod__, __rmod__ = _operator("floormod"), _operator("floormod", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", True)
    __lshift__, __rlshift__ = _operator("shift_left"), _operator("shift_left", True)
    __rshift__, __rrshift__ = _operator("shift_right"), _operator("shift_right", True)
    __lt__, __gt__ = _operator("less"), _operator("less", True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", True)
    equal = _operator("equal")

    def __neg__(self) -> Expr:
        return self.apply("negative", self)

    def __invert__(self) -> Expr:
        return self.apply("bitwise_not", self)

    def __abs__(self) -> Expr:
        return self.apply("absolute", self)

    def astype(self, dtype: object) -> Expr:
        """This value converted to `dtype`."""
        return self.apply("astype", self, dtype)

    def __bool__(self) -> bool:
        return self.truth(sys._getframe(1))

    def truth(self, caller: FrameType) -> bool:
        """An axis or a tensor is true, as any object is. A traced function would mean its value."""
        if _asks_for_a_value(caller):
            raise _undecided(getattr(self, "name", None) or repr(self))
        return True

    def __eq__(self, other: object) -> Any:
        return _compared(self, other, True) if _is_value(other) else _unrelated(self, other)

    def __ne__(self, other: object) -> Any:
        return _compared(self, other, False) if _is_value(other) else _unrelated(self, other)

    __hash__ = object.__hash__


def _compared(a: Operand, b: Any, wants_equal: bool) -> Any:
    """Whole tensors give a mask, but not to the compiler, which only looks for them in lists."""
    equality = Equality(a, b, wants_equal)
    if a.broadcasts or (isinstance(b, Operand) and b.broadcasts):
        whole = [x for x in (a, b) if _is_whole_tensor(x)]
        if whole and not follows_tvm() and not is_ours(sys._getframe(2)):
            with suppress(DefinitionError):  # Tensors of any shapes may be in one list.
                mask = equality.as_expr()
                cast(Any, mask).op.equality = equality
                return mask
    return equality


def _unrelated(symbol: Operand, other: object) -> Any:
    """Python then calls them unequal, which would be wrong of `x in array`."""
    if isinstance(other, np.ndarray) and _asks_for_a_value(sys._getframe(2)):
        raise _undecided(f"{getattr(symbol, 'name', symbol)} == an array")
    return NotImplemented


def _is_value(other: object) -> bool:
    return isinstance(other, Operand | int | float) or getattr(other, "shape", None) == ()


class Equality(Operand):
    """`a == b` or `a != b`: a comparison inside an expression, and identity as a truth value.

    Integer constants are the same when their values are. Identity is what lists of axes and tensors
    need, but in a traced function `if K[i] == 0` asks about values, so there it is refused.
    """

    __slots__ = ("a", "b", "wants_equal")

    def __init__(self, a: Operand, b: object, wants_equal: bool) -> None:
        self.a, self.b, self.wants_equal = a, b, wants_equal

    @property
    def dtype(self) -> str:
        return self.as_expr().dtype

    def as_expr(self) -> Expr:
        owner = next((x for x in (self.a, self.b) if _is_whole_tensor(x)), self)
        name = "equal" if self.wants_equal else "not_equal"
        return cast(Operand, owner).apply(name, self.a, self.b)

    def truth(self, caller: FrameType) -> bool:
        a, b = _plain(self.a), _plain(self.b)
        same = a is b if isinstance(a, Operand) or isinstance(b, Operand) else bool(a == b)
        is_open = not same and (isinstance(a, Operand) or isinstance(b, Operand))
        if is_open and (_converts(a, b) or _converts(b, a)) and not is_ours(caller):
            return self.wants_equal
        may_be_nan = same and "float" in str(getattr(a, "dtype", "")) and not _is_whole_tensor(a)
        if not ((is_open or may_be_nan) and _asks_for_a_value(caller)):
            return same == self.wants_equal
        is_scalar = not any(map(_is_whole_tensor, (self.a, self.b)))
        if is_scalar and not (test := self.as_expr()).operands:
            return bool(test)
        a, b = (getattr(x, "name", x) for x in (self.a, self.b))
        raise _undecided(f"{a} {'==' if self.wants_equal else '!='} {b}")

    def __repr__(self) -> str:
        return repr(self.as_expr())


def _converts(index: Any, value: object) -> bool:
    """An index holds a user's variable converted, and to the user it is still that variable."""
    return getattr(index, "value", index) is value and getattr(index, "dtype", "") == "index"


def _asks_for_a_value(caller: FrameType) -> bool:
    """An `in`, a dict or a tuple's `==` adds no frame, so `caller` is the code that asks."""
    return _is_tracing.get() and not follows_tvm() and not is_ours(caller)


def _undecided(question: str) -> DefinitionError:
    return DefinitionError(
        diagnosis(
            f"the truth of '{question}' is not known until the kernel runs",
            "Python's 'if', 'and', 'or', 'not' and 'in' cannot wait for it. Use",
            "te.if_then_else, te.all and te.any, or 'is' to ask about the objects themselves.",
        )
    )


def _is_whole_tensor(value: Any) -> bool:
    return isinstance(value, Operand) and getattr(value, "ndim", 0) > 0


def _plain(value: Any) -> Any:
    """An integer constant as a Python int, and anything else as it is."""
    return (
        value.__index__() if isinstance(value, Operand) and hasattr(value, "__index__") else value
    )
