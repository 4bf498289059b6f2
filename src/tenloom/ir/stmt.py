"""Statement nodes and what each one means.

A `Block` is a flat tuple of statements. `Let` and `Allocate` have no body: what they introduce
lives to the end of their block. Sibling blocks may bind the same variable or buffer again.
"""

from __future__ import annotations

import enum
import inspect
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import Expr, Var

Block = tuple["Stmt", ...]
ExprMap = Callable[[Expr], Expr]


class Stmt:
    """Its fields of type `Expr` are its `exprs`, and those of type `Block` its `blocks`.

    A statement that holds them in any other way defines the property and its `map_` method.
    """

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        fields = inspect.get_annotations(cls)
        for kind, parts in ("Expr", "exprs"), ("Block", "blocks"):
            names = [name for name, annotation in fields.items() if annotation == kind]
            if names and parts not in vars(cls):
                setattr(cls, parts, property(_getter(names)))
                setattr(cls, f"map_{parts}", _mapper(list(fields), names))

    @property
    def exprs(self) -> tuple[Expr, ...]:
        """The expressions that this statement itself holds, apart from those in its blocks."""
        return ()

    @property
    def blocks(self) -> tuple[Block, ...]:
        return ()

    @property
    def is_parallel(self) -> bool:
        """Whether it is a loop whose iterations are shared among a CPU's threads."""
        return isinstance(self, For) and self.kind is LoopKind.PARALLEL

    def map_exprs(self, change: ExprMap) -> Stmt:
        return self

    def map_blocks(self, change: Callable[[Block], Block]) -> Stmt:
        return self

    def __repr__(self) -> str:
        from tenloom.ir.text.printer import format_block

        return format_block((self,))


def _getter(names: list[str]) -> Callable[[Stmt], tuple[Any, ...]]:
    get = operator.attrgetter(*names)
    return get if len(names) > 1 else lambda stmt: (get(stmt),)


def _mapper(fields: list[str], names: list[str]) -> Callable[..., Stmt]:
    """The method that makes a statement again, with the fields in `names` changed."""
    values_of, positions = _getter(fields), [*map(fields.index, names)]

    def mapped(stmt: Stmt, change: Callable[[Any], Any]) -> Stmt:
        values = list(values_of(stmt))
        for position in positions:
            values[position] = change(values[position])
        return type(stmt)(*values)

    return mapped


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Store(Stmt):
    """Write `value`. Indices and mask are as in `Load`. All lanes are computed, then written."""

    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr
    mask: Expr | None = None

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return (*self.indices, self.value) + (() if self.mask is None else (self.mask,))

    def map_exprs(self, change: ExprMap) -> Stmt:
        mask = None if self.mask is None else change(self.mask)
        return Store(self.buffer, tuple(map(change, self.indices)), change(self.value), mask)


class LoopKind(enum.Enum):
    """How a loop runs. The iterations of a parallel or vectorized loop are independent."""

    SERIAL = "serial"
    PARALLEL = "parallel"
    VECTORIZED = "vectorized"
    UNROLLED = "unroll"
    THREAD = THREAD_BINDING = "thread_binding"


class Thread(enum.Enum):
    """An axis of a GPU's grid of blocks, of a block's threads, or of one thread's own copies."""

    BLOCK_X, BLOCK_Y, BLOCK_Z = "blockIdx.x", "blockIdx.y", "blockIdx.z"
    X, Y, Z = "threadIdx.x", "threadIdx.y", "threadIdx.z"
    VIRTUAL = "vthread"

    @property
    def is_block(self) -> bool:
        return self.value.startswith("blockIdx")

    @property
    def is_in_block(self) -> bool:
        return self.value.startswith("threadIdx")


NEVER = 1 << 60  # As a threshold: no size reaches it.


@dataclass(frozen=True)
class LoopOptions:
    """How to compile a loop, as a schedule's primitives ask. No option changes a result.

    One that is None takes its default, from `target/defaults.py`. Flags are 0 or 1.
    """

    min_work: int | None = None
    stays_rolled: int | None = None  # The back end is not to unroll it.
    peel: int | None = None
    round_up: int | None = None
    tail_sizes: tuple[int, ...] | None = None
    strip_width: int | None = None
    strip_terms: int | None = None
    pad_multiple: int | None = None
    pad_max_bytes: int | None = None
    prefetch_ahead: tuple[int, ...] | None = None  # For tables of over each of the next sizes.
    prefetch_min_bytes: tuple[int, ...] | None = None
    stream_min_bytes: int | None = None

    @property
    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def updated(self, other: LoopOptions) -> LoopOptions:
        return replace(self, **other.given)


NO_OPTIONS = LoopOptions()


def checked_options(options: Mapping[str, Any], refusal: str) -> LoopOptions:
    """The options that a user or a file gives. `refusal` says what a fault prevents."""
    checked: dict[str, Any] = {}
    for name, value in options.items():
        if (field := LoopOptions.__dataclass_fields__.get(name)) is None:
            known = ", ".join(vars(NO_OPTIONS))
            raise ScheduleError(diagnosis(refusal, f"{name!r} is none of the options {known}."))
        is_list = "tuple" in str(field.type)
        items = value if is_list and isinstance(value, list | tuple) else [value]
        least = int(name in ("tail_sizes", "strip_terms", "pad_multiple"))
        most = NEVER if name.endswith(("work", "bytes")) else 1 << 20
        if not all(isinstance(x, Integral) and least <= int(x) <= most for x in items):
            why = f"Its {name.replace('_', ' ')} must be constant, whole and from {least} to {most}"
            raise ScheduleError(diagnosis(refusal, f"{why}, not {value!r}."))
        checked[name] = tuple(map(int, items)) if is_list else int(value)
    if len(checked.get("prefetch_ahead", ())) != len(checked.get("prefetch_min_bytes", ())):
        raise ScheduleError(diagnosis(refusal, "Give a size for each distance to prefetch."))
    return LoopOptions(**checked)


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class For(Stmt):
    """Run `body` for `var` from `start` up to `stop`. All are indices; the ends are read once.

    A `THREAD` loop starts at zero and names its `thread`. A pass turns such loops into a `Launch`.
    """

    var: Var
    start: Expr
    stop: Expr
    body: Block
    kind: LoopKind = LoopKind.SERIAL
    thread: Thread | None = None
    options: LoopOptions = NO_OPTIONS

    # TVM's names, for a user's passes.
    loop_var = property(lambda self: self.var)
    for_type = property(lambda self: self.kind)
    min = property(lambda self: self.start)
    extent = property(lambda self: self.stop - self.start)


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class While(Stmt):
    """Run `body` for as long as the scalar `condition` holds."""

    condition: Expr
    body: Block


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class If(Stmt):
    """Branch on a scalar bool."""

    condition: Expr
    then: Block
    otherwise: Block = ()

    then_case = property(lambda self: self.then)
    else_case = property(lambda self: self.otherwise or None)


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Let(Stmt):
    """Evaluate `value` now and name it."""

    var: Var
    value: Expr


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Evaluate(Stmt):
    """Evaluate `value` for the sake of the foreign calls in it."""

    value: Expr


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Allocate(Stmt):
    """Make unwritten scratch memory. It lasts until its `Free` or the end of the block."""

    buffer: Buffer

    buffer_var = property(lambda self: self.buffer)
    dtype = property(lambda self: self.buffer.dtype)
    extents = property(lambda self: (self.buffer.size,))


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Place(Stmt):
    """Make unwritten scratch of the memory at `pointer`, an `Address` in another buffer.

    It is not used once another is placed over it. Only the last pass makes these.
    """

    buffer: Buffer
    pointer: Expr


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Free(Stmt):
    """End early the life of a buffer that the same block allocated."""

    buffer: Buffer


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Check(Stmt):
    """Stop the call with a `BoundsError` unless the scalar `condition` holds.

    The error's text is `message` joined, its scalar integer expressions evaluated only then.
    """

    condition: Expr
    message: tuple[str | Expr, ...]

    MAX_VALUES = 15  # That machine code can report for a message.

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return self.condition, *(part for part in self.message if isinstance(part, Expr))

    def map_exprs(self, change: ExprMap) -> Stmt:
        message = tuple(change(part) if isinstance(part, Expr) else part for part in self.message)
        return Check(change(self.condition), message)


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Prefetch(Stmt):
    """Hint that an element's cache line will be read. The element may be out of range."""

    buffer: Buffer
    indices: tuple[Expr, ...]

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return self.indices

    def map_exprs(self, change: ExprMap) -> Stmt:
        return Prefetch(self.buffer, tuple(map(change, self.indices)))
