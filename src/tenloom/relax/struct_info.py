"""What is known of a graph's value before it runs: a shape and a dtype, or a tuple of those."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir.dtype import INT64, DType, as_dtype
from tenloom.ir.expr import Expr, IntImm, Var
from tenloom.relax.sizes import Sizes, size, substituted

MAX_RANK = 32


class Shape(tuple[Expr, ...]):
    """Sizes, from integers, expressions or text."""

    __slots__ = ()

    def __new__(cls, values: Any) -> Shape:
        if isinstance(info := getattr(values, "struct_info", None), ShapeStructInfo):
            values = info.shape
        if isinstance(values, Shape):
            return values
        if isinstance(values, str) or not np.iterable(values):
            what = f"a shape must be a tuple or a list, but got {values!r}"
            raise DefinitionError(diagnosis(what, 'Write one axis as ("n",).'))
        shape = super().__new__(cls, map(size, values))
        if any(isinstance(extent, IntImm) and extent.value < 0 for extent in shape):
            raise DefinitionError(diagnosis(f"the shape {shape} is negative"))
        return shape

    @property
    def values(self) -> Shape:
        return self

    def __repr__(self) -> str:
        from tenloom.relax.printer import format_shape

        return format_shape(self)


class StructInfo:
    """An annotation may leave parts out. That of a value never does."""

    __slots__ = ()

    @property
    def leaves(self) -> Iterator[Leaf]:
        """The tensors and shapes in it, in order."""
        raise NotImplementedError

    @property
    def sizes(self) -> list[Expr]:
        return [extent for leaf in self.leaves for extent in leaf.shape or ()]

    def map(self, change: Callable[[Leaf], Leaf]) -> StructInfo:
        raise NotImplementedError

    def with_sizes(self, sizes: Iterable[Expr]) -> StructInfo:
        """The same, with others in place of its `sizes`."""
        rest = iter(sizes)
        return self.map(lambda leaf: leaf.shaped(islice(rest, leaf.ndim)))

    def substituted(self, values: Sizes) -> StructInfo:
        if not values:
            return self
        return self.map(
            lambda x: x.shaped(substituted(s, values) for s in x.shape) if x.shape else x
        )

    def __repr__(self) -> str:
        from tenloom.relax.printer import format_struct_info

        return format_struct_info(self)


@dataclass(frozen=True, init=False, repr=False)
class Leaf(StructInfo):
    """A tensor or a shape. A `shape` or a `dtype` of None, or an `ndim` of -1, is not known."""

    shape: Any
    dtype: Any
    ndim: int

    def __init__(self, shape: Any, dtype: DType | None, ndim: int) -> None:
        extents = None if shape is None else Shape(shape)
        rank = ndim if extents is None else len(extents)
        if not isinstance(ndim, int) or ndim not in (-1, rank):
            raise DefinitionError(diagnosis(f"ndim is {ndim!r}, but the shape is {extents}"))
        if not -1 <= rank <= MAX_RANK:
            raise DefinitionError(diagnosis(f"a tensor has 0 to {MAX_RANK} axes, not {rank}"))
        vars(self).update(shape=extents, dtype=dtype, ndim=rank)

    @property
    def leaves(self) -> Iterator[Leaf]:
        yield self

    def map(self, change: Callable[[Leaf], Leaf]) -> StructInfo:
        return change(self)

    def shaped(self, shape: Iterable[Any]) -> Leaf:
        if isinstance(self, ShapeStructInfo):
            return ShapeStructInfo(list(shape))
        return TensorStructInfo(list(shape), self.dtype)


class TensorStructInfo(Leaf):
    """A tensor."""

    def __init__(self, shape: Any = None, dtype: object = "float32", ndim: int = -1) -> None:
        kind = None if dtype is None or dtype == "" else as_dtype(dtype)
        if kind is not None and (kind.lanes > 1 or kind == "handle"):
            raise DefinitionError(diagnosis(f"a graph's tensor holds numbers, and not {kind}"))
        super().__init__(shape, INT64 if kind == "index" else kind, ndim)


class ShapeStructInfo(Leaf):
    """A tuple of sizes."""

    def __init__(self, values: Any = None, ndim: int = -1) -> None:
        super().__init__(values, None, ndim)

    @property
    def values(self) -> Any:
        return self.shape


@dataclass(frozen=True, init=False, repr=False)
class TupleStructInfo(StructInfo):
    """A tuple of values."""

    fields: tuple[StructInfo, ...]

    def __init__(self, fields: Iterable[StructInfo]) -> None:
        vars(self).update(fields=tuple(map(as_struct_info, items_of(fields, "a tuple's fields"))))

    @property
    def leaves(self) -> Iterator[Leaf]:
        for field in self.fields:
            yield from field.leaves

    def map(self, change: Callable[[Leaf], Leaf]) -> StructInfo:
        return TupleStructInfo([field.map(change) for field in self.fields])


def items_of(values: Any, role: str, kind: type = object) -> tuple[Any, ...]:
    """What the user listed, each of which must be a `kind`."""
    if not isinstance(values, Iterable):
        raise DefinitionError(diagnosis(f"{role} must be in a list, but got {values!r}"))
    for item in (items := tuple(values)):
        if not isinstance(item, kind):
            what = f"each of {role} must be a relax.{kind.__name__}"
            raise DefinitionError(diagnosis(f"{what}, but one is a {type(item).__name__}"))
    return items


def as_struct_info(value: Any) -> StructInfo:
    """A list stands for a tuple, and a bare `R.Tensor` for any tensor."""
    if isinstance(value, list | tuple):
        return TupleStructInfo(value)
    value = getattr(value, "bare", value)
    if not isinstance(value, StructInfo):
        advice = 'Write it as R.Tensor(("n", 4), "float32"), or an R.Tuple of those.'
        raise DefinitionError(diagnosis(f"{value!r} is not the struct info of a value", advice))
    return value


def with_own_sizes(info: StructInfo, name: str) -> StructInfo:
    """`info`, with a new variable for each size that it leaves out."""

    def filled(leaf: Leaf) -> Leaf:
        if leaf.ndim < 0 or (isinstance(leaf, TensorStructInfo) and leaf.dtype is None):
            raise DefinitionError(
                diagnosis(
                    f"'{name}' needs a dtype, and a shape or at least an ndim, but is {leaf}",
                    'Kernels are compiled for a rank and a dtype: write R.Tensor(("n", 4), '
                    '"float32").',
                )
            )
        if leaf.shape is not None:
            return leaf
        return leaf.shaped(Var(f"{name}_{axis}", INT64) for axis in range(leaf.ndim))

    return info.map(filled)


def paired_sizes(wanted: StructInfo, actual: StructInfo) -> list[tuple[Expr, Expr]] | None:
    """Each size of `wanted` beside that of `actual`, or None if anything else differs."""
    if isinstance(wanted, TupleStructInfo) and isinstance(actual, TupleStructInfo):
        if len(wanted.fields) != len(actual.fields):
            return None
        parts = list(map(paired_sizes, wanted.fields, actual.fields))
        return None if any(x is None for x in parts) else [x for part in parts for x in part or ()]
    if not (isinstance(wanted, Leaf) and isinstance(actual, type(wanted))):
        return None
    if wanted.ndim not in (-1, actual.ndim) or wanted.dtype not in (None, actual.dtype):
        return None
    return [] if wanted.shape is None else list(zip(wanted.shape, actual.shape, strict=True))
