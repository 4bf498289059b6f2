"""Expression nodes and what each one means.

Nodes are immutable and interned: two expressions are structurally equal exactly when they are the
same object, so compare them with `is`. (`==` builds a comparison.) Interning is not CSE: equal
loads may differ across a store.

The constructors here convert nothing and refuse mismatched operands. `ops` has the forgiving ones.
An operation on vectors works lane by lane.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir.callees import Op
from tenloom.ir.dtype import BOOL, INDEX, DType, as_dtype
from tenloom.ir.operand import Operand
from tenloom.ir.saving.pickling import Saved
from tenloom.ir.support.interning import Interning

if TYPE_CHECKING:
    from tenloom.ir.buffer import Buffer

_serials = itertools.count(1)
# Most integers are dropped at once, and soon wanted again. Making one takes five times finding it.
_recent_integers: deque[Expr] = deque(maxlen=1024)
_set = object.__setattr__
_BITWISE = {"&": "bitwise_and", "|": "bitwise_or", "^": "bitwise_xor"}
_BITWISE |= {"<<": "shift_left", ">>": "shift_right"}


class Expr(Operand, Saved, metaclass=Interning):
    """A value."""

    __slots__ = ("__weakref__", "dtype", "free_vars", "has_load", "normal_form", "operands", "rank")

    dtype: DType
    operands: tuple[Expr, ...]
    free_vars: frozenset[Var]
    has_load: bool
    normal_form: Any  # This and `rank` are caches that belong to `arith`.
    rank: Any

    @classmethod
    def _identity(cls, fields: tuple[Any, ...]) -> tuple[Any, ...] | None:
        return cls, *fields

    def _derive(self, dtype: DType, *operands: Expr, loads: bool = False) -> None:
        free: frozenset[Var] = frozenset()
        for operand in operands:
            loads = loads or operand.has_load
            if not operand.free_vars <= free:
                free = free | operand.free_vars if free else operand.free_vars
        _set(self, "dtype", dtype)
        _set(self, "operands", operands)
        _set(self, "free_vars", free)
        _set(self, "has_load", loads)
        _set(self, "normal_form", None)
        _set(self, "rank", None)

    def _require(self, holds: bool, rule: str, *operands: Expr) -> None:
        if not holds:
            types = ", ".join(operand.dtype for operand in operands)
            raise DefinitionError(diagnosis(f"{type(self).__name__} needs {rule}, but got {types}"))

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        """The same operation on other operands."""
        return type(self)(*operands)

    def as_expr(self) -> Expr:
        return self

    def same_as(self, other: object) -> bool:
        """Whether the two are one expression. `==` builds a comparison instead."""
        return self is other

    def __bool__(self) -> bool:
        raise DefinitionError(
            diagnosis(
                f"the truth of '{self}' is not known until the kernel runs",
                "Use te.all, te.any and te.if_then_else in place of 'and', 'or', 'if' and",
                "chained comparisons, and te.min and te.max in place of Python's.",
            )
        )

    def __repr__(self) -> str:
        from tenloom.ir.text.printer import format_expr

        return format_expr(self)

    def __copy__(self) -> Expr:
        return self

    def __deepcopy__(self, memo: object) -> Expr:
        return self


class Var(Expr):
    """A named value, equal only to itself. `serial` orders variables by creation.

    A loop's variable has the `line` that said how the loop runs, for errors.
    """

    __slots__ = ("line", "name", "serial")
    __match_args__ = ("name",)

    def __init__(self, name: str, dtype: object = INDEX, line: str | None = None) -> None:
        self._derive(as_dtype(dtype))
        self.name, self.line = name, line
        self.serial = next(_serials)
        self.free_vars = frozenset([self])

    @classmethod
    def _identity(cls, fields: tuple[Any, ...]) -> None:
        return None


class SizeVar(Var):
    """A variable that is never negative. A kernel checks that on entry."""

    __slots__ = ()


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class IntImm(Expr):
    """An integer or bool constant."""

    dtype: DType
    value: int

    def __post_init__(self) -> None:
        dtype = as_dtype(self.dtype)
        if dtype.is_float or dtype.lanes > 1 or not dtype.holds(self.value):
            raise DefinitionError(diagnosis(f"{self.value} is not an integer of type {dtype}"))
        _set(self, "value", int(self.value))
        self._derive(dtype)
        _recent_integers.append(self)

    def __index__(self) -> int:
        return self.value

    def __bool__(self) -> bool:
        return self.value != 0


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class FloatImm(Expr):
    """A float constant, rounded to its type."""

    dtype: DType
    value: float

    @classmethod
    def _identity(cls, fields: tuple[Any, ...]) -> tuple[Any, ...]:
        dtype = as_dtype(fields[0])
        if not dtype.is_float or dtype.lanes > 1:
            raise DefinitionError(diagnosis(f"{dtype} is not a scalar float type"))
        return cls, dtype, dtype.round(fields[1]).hex()  # Keeps 0.0 and -0.0 apart.

    def __post_init__(self) -> None:
        self._derive(as_dtype(self.dtype))
        _set(self, "value", self.dtype.round(self.value))

    def __float__(self) -> float:
        return self.value


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Cast(Expr):
    """A conversion, as NumPy's `astype`.

    Integers wrap, floats round to nearest even, float to integer truncates, and to bool is `!= 0`.
    A float that the integer type cannot hold gives an unspecified value.
    """

    dtype: DType
    value: Expr

    def __post_init__(self) -> None:
        self._derive(as_dtype(self.dtype), self.value)
        self._require(self.dtype.lanes == self.value.dtype.lanes, "equal lanes", self, self.value)

    @property
    def widens(self) -> bool:
        """Whether it is to more bits of the same kind, so that converting back undoes it."""
        own, given = self.dtype, self.value.dtype
        return own.is_float == given.is_float and own.bits > given.bits and not given.is_bool

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return Cast(self.dtype.with_lanes(operands[0].dtype.lanes), operands[0])

    def same_as(self, other: object) -> bool:
        return other is self or (other is self.value and self.dtype == INDEX)


class WeakFloatImm(FloatImm):
    """A weakly typed constant, which remembers its `double`. See `promotion`."""

    __slots__ = ("double",)
    double: float

    @classmethod
    def _identity(cls, fields: tuple[Any, ...]) -> tuple[Any, ...]:
        return cls, fields[1].hex()

    def __post_init__(self) -> None:
        _set(self, "double", self.value)
        super().__post_init__()

    def __float__(self) -> float:
        return self.double

    def __int__(self) -> int:
        return int(self.double)


class WeakCast(Cast):
    """A weakly typed number, which is a float32 unless it meets another type. See `promotion`."""

    __slots__ = ()


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Binary(Expr):
    """An operation on two values of one type.

    Integer results wrap. Float results are IEEE's, rounded to the type after each operation, except
    that a float32 or float64 product may be fused into the sum that uses it.
    """

    a: Expr
    b: Expr
    symbol: ClassVar[str]

    def __post_init__(self) -> None:
        dtype = self.a.dtype
        self._require(dtype == self.b.dtype, "operands of one type", self.a, self.b)
        if isinstance(self, Compare):
            dtype = BOOL.with_lanes(dtype.lanes)
        elif isinstance(self, Logical):
            self._require(dtype.is_bool, "bool operands", self.a, self.b)
        elif isinstance(self, Bitwise):
            self._require(dtype.is_integer, "integer operands", self.a, self.b)
        else:
            self._require(dtype.is_integer or dtype.is_float, "numbers", self.a, self.b)
        self._derive(dtype, self.a, self.b)


class Add(Binary):
    __slots__ = ()
    symbol = "+"


class Sub(Binary):
    __slots__ = ()
    symbol = "-"


class Mul(Binary):
    __slots__ = ()
    symbol = "*"


class Div(Binary):
    """True division of floats, truncating division of integers. An integer over zero is 0."""

    __slots__ = ()
    symbol = "truncdiv"


class Mod(Binary):
    """The remainder with the dividend's sign, as `np.fmod`. An integer modulo zero is 0."""

    __slots__ = ()
    symbol = "truncmod"


class FloorDiv(Binary):
    """Integer division that rounds down. Over zero it is 0. Floats never use this node."""

    __slots__ = ()
    symbol = "//"


class FloorMod(Binary):
    """The integer remainder with the divisor's sign. Modulo zero it is 0."""

    __slots__ = ()
    symbol = "%"


class Min(Binary):
    """The lesser operand, or NaN if either is. Of zeros with different signs, either."""

    __slots__ = ()
    symbol = "min"


class Max(Binary):
    """The greater operand, or NaN if either is. Of zeros with different signs, either."""

    __slots__ = ()
    symbol = "max"


class Bitwise(Binary):
    """To a user's pass it is a call, as in TVM."""

    __slots__ = ()
    op = property(lambda self: Op.get(f"tir.{_BITWISE[self.symbol]}"))
    args = property(lambda self: self.operands)


class BitAnd(Bitwise):
    __slots__ = ()
    symbol = "&"


class BitOr(Bitwise):
    __slots__ = ()
    symbol = "|"


class BitXor(Bitwise):
    __slots__ = ()
    symbol = "^"


class ShiftLeft(Bitwise):
    """A count that is negative or past the width gives 0."""

    __slots__ = ()
    symbol = "<<"


class ShiftRight(Bitwise):
    """Arithmetic if signed. A count that is negative or past the width shifts everything out."""

    __slots__ = ()
    symbol = ">>"


class Compare(Binary):
    """A comparison. With a NaN operand only `NE` is true."""

    __slots__ = ()


class EQ(Compare):
    __slots__ = ()
    symbol = "=="


class NE(Compare):
    __slots__ = ()
    symbol = "!="


class LT(Compare):
    __slots__ = ()
    symbol = "<"


class LE(Compare):
    __slots__ = ()
    symbol = "<="


class Logical(Binary):
    """On scalars, `b` is evaluated only if `a` leaves the answer open, so `a` can guard a load."""

    __slots__ = ()


class And(Logical):
    __slots__ = ()
    symbol = "and"


class Or(Logical):
    __slots__ = ()
    symbol = "or"


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Not(Expr):
    a: Expr

    def __post_init__(self) -> None:
        self._require(self.a.dtype.is_bool, "a bool", self.a)
        self._derive(self.a.dtype, self.a)


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Select(Expr):
    """A choice. A scalar condition evaluates one branch only, and so can guard a load.

    A vector condition evaluates both branches; loads in them carry their own masks.
    """

    condition: Expr
    true_value: Expr
    false_value: Expr

    def __post_init__(self) -> None:
        operands = self.condition, self.true_value, self.false_value
        test, dtype = self.condition.dtype, self.true_value.dtype
        fits = test.is_bool and test.lanes in (1, dtype.lanes) and dtype == self.false_value.dtype
        self._require(fits, "a bool and two values of one type", *operands)
        self._derive(dtype, *operands)


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Call(Expr):
    """A pure built-in function, named in `functions`."""

    dtype: DType
    name: str
    args: tuple[Expr, ...]

    op = property(lambda self: Op.get(f"tir.{self.name}"))

    def __post_init__(self) -> None:
        self._derive(as_dtype(self.dtype), *self.args)

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        lanes = self.dtype.lanes * operands[0].dtype.lanes // self.args[0].dtype.lanes
        return Call(self.dtype.with_lanes(lanes), self.name, tuple(operands))


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Ramp(Expr):
    """The vector `base, base + stride, base + 2 * stride, ...`."""

    base: Expr
    stride: Expr
    lanes: int

    def __post_init__(self) -> None:
        dtype = self.base.dtype
        fits = dtype.is_integer and dtype.lanes == 1 and dtype == self.stride.dtype
        self._require(fits, "two integers of one type", self.base, self.stride)
        self._derive(dtype.with_lanes(self.lanes), self.base, self.stride)

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return Ramp(operands[0], operands[1], self.lanes)


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Broadcast(Expr):
    """A scalar in every lane."""

    value: Expr
    lanes: int

    def __post_init__(self) -> None:
        self._require(self.value.dtype.lanes == 1, "a scalar", self.value)
        self._derive(self.value.dtype.with_lanes(self.lanes), self.value)

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return Broadcast(operands[0], self.lanes)


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Load(Expr):
    """An element of a buffer, by one index per dimension or by a single flat offset.

    A flat offset may be a vector. Then `mask`, if given, says which lanes are read: the others
    touch no memory, may be out of range, and hold an unspecified value.
    """

    buffer: Buffer
    indices: tuple[Expr, ...]
    mask: Expr | None = None

    @classmethod
    def _identity(cls, fields: tuple[Any, ...]) -> tuple[Any, ...]:
        return (cls, *fields, None)[:4]

    def __post_init__(self) -> None:
        self._require(all(i.dtype.element == INDEX for i in self.indices), "indices", *self.indices)
        lanes = self.indices[0].dtype.lanes if self.indices else 1
        dtype = self.buffer.dtype.with_lanes(self.buffer.dtype.lanes * lanes)
        if self.mask is None:
            self._derive(dtype, *self.indices, loads=True)
        else:
            self._require(self.mask.dtype == BOOL.with_lanes(lanes), "a bool a lane", self.mask)
            self._derive(dtype, *self.indices, self.mask, loads=True)

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        rank = len(self.indices)
        return Load(self.buffer, tuple(operands[:rank]), *operands[rank:])


class Readable(Protocol):
    """What the IR knows of a tensor."""

    @property
    def name(self) -> str: ...

    @property
    def dtype(self) -> DType: ...


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Read(Expr):
    """An element of a tensor that has no storage yet. Lowering turns it into a `Load`."""

    tensor: Readable
    indices: tuple[Expr, ...]

    producer = property(lambda self: self.tensor)  # TVM's name.

    def __post_init__(self) -> None:
        self._require(all(i.dtype == INDEX for i in self.indices), "indices", *self.indices)
        self._derive(self.tensor.dtype, *self.indices, loads=True)

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return Read(self.tensor, tuple(operands))


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class InRange(Expr):
    """`value`, provided that `0 <= index < extent`. A pass proves that, or makes it a `Check`.

    `place` says what is indexed, as in "axis 0 of 'A'", and `reader` by whom.
    """

    index: Expr
    extent: Expr
    value: Expr
    place: str
    reader: str = ""
    is_write: bool = False

    def __post_init__(self) -> None:
        self._derive(self.value.dtype, self.index, self.extent, self.value, loads=True)

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        index, extent, value = operands
        return InRange(index, extent, value, self.place, self.reader, self.is_write)


TRUE = IntImm(BOOL, 1)
FALSE = IntImm(BOOL, 0)
ZERO = IntImm(INDEX, 0)
ONE = IntImm(INDEX, 1)
