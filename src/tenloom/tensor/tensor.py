"""Tensors, and the operations that produce them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from types import FrameType
from typing import Any

from tenloom.errors import DefinitionError, diagnosis, user_line
from tenloom.ir import ops
from tenloom.ir.dtype import DType, as_dtype
from tenloom.ir.expr import ZERO, Expr, Read, Var
from tenloom.ir.index import as_index
from tenloom.ir.operand import Equality, Operand, follows_tvm
from tenloom.ir.ranges import Interval
from tenloom.ir.saving.pickling import Saved
from tenloom.ir.visit import has_load, rewrite, walk
from tenloom.tensor.axis import IterVar, as_shape, within

Shape = tuple[Expr, ...]


class Operation:
    """The definition of one or more tensors, equal only to itself."""

    axis: tuple[IterVar, ...] = ()
    reduce_axis: tuple[IterVar, ...] = ()
    shapes: tuple[Shape, ...]
    dtypes: tuple[DType, ...]
    equality: Equality | None = None  # The `==` or `!=` that made it, if one did.

    def __init__(self, name: str, tag: str = "", attrs: Mapping[str, Any] | None = None) -> None:
        if not isinstance(attrs, Mapping | None):
            raise DefinitionError(diagnosis(f"the attrs of '{name}' must be a dict, not {attrs!r}"))
        self.name, self.tag, self.attrs = str(name), tag, dict(attrs or {})
        self.line = user_line()

    @cached_property
    def outputs(self) -> tuple[Tensor, ...]:
        return tuple(Tensor(self, index) for index in range(self.num_outputs))

    @property
    def num_outputs(self) -> int:
        return len(self.dtypes)

    def output(self, index: int) -> Tensor:
        """One of the tensors that this operation makes, by its position."""
        if index not in range(self.num_outputs):
            raise DefinitionError(
                diagnosis(f"'{self.name}' has no output {index!r}: it has {self.num_outputs}")
            )
        return self.outputs[index]

    @property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return ()

    @property
    def free_vars(self) -> frozenset[Var]:
        """The sizes and scalars that the definition uses."""
        return frozenset().union(*(extent.free_vars for shape in self.shapes for extent in shape))

    @property
    def root_axes(self) -> tuple[IterVar, ...]:
        """The axes that a schedule starts from."""
        return self.axis + self.reduce_axis

    def reading(self, replacements: Mapping[Tensor, Tensor]) -> Operation:
        """This operation, with the same axes, on other inputs."""
        raise NotImplementedError

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


class PlaceholderOp(Operation):
    """An input."""

    def __init__(self, name: str, shape: Shape, dtype: DType) -> None:
        super().__init__(name)
        self.shape, self.dtype = shape, dtype
        self.shapes, self.dtypes = (shape,), (dtype,)


def placeholder(shape: Any, dtype: object = None, name: str = "placeholder") -> Tensor:
    """An input tensor. Its dtype is float32 unless given."""
    kind = as_dtype("float32" if dtype is None else dtype)
    return PlaceholderOp(name, as_shape(shape, name), kind).output(0)


class Tensor(Operand, Saved):
    """One output of an operation. Index it to read an element; operators on it broadcast."""

    __slots__ = ("op", "value_index")
    broadcasts = True

    def __init__(self, op: Operation, value_index: int) -> None:
        self.op, self.value_index = op, value_index

    @property
    def name(self) -> str:
        return self.op.name if self.op.num_outputs == 1 else f"{self.op.name}.v{self.value_index}"

    @property
    def shape(self) -> Shape:
        return self.op.shapes[self.value_index]

    @property
    def dtype(self) -> DType:
        return self.op.dtypes[self.value_index]

    @property
    def axis(self) -> tuple[IterVar, ...]:
        return self.op.axis

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __call__(self, *indices: Any) -> Expr:
        if len(indices) != self.ndim:
            raise DefinitionError(
                diagnosis(
                    f"'{self.name}' has {self.ndim} axes, but is read with {len(indices)} indices",
                    f"Its shape is {self.shape}. Give one index for each axis.",
                )
            )
        return Read(self, tuple(as_index(i, f"an index of '{self.name}'") for i in indices))

    def __getitem__(self, indices: Any) -> Any:
        return TensorSlice(self, ())[indices]

    __iter__ = None  # Indexing never runs out, so Python would otherwise iterate for ever.

    def as_expr(self) -> Expr:
        return self()

    def apply(self, name: str, *operands: Any) -> Any:
        from tenloom.tensor.compute import broadcast

        build = getattr(ops, name)
        if any(isinstance(x, Tensor) and x.ndim for x in operands):
            return broadcast(build, operands, f"T_{name}")
        return build(*operands)

    def truth(self, caller: FrameType) -> bool:
        """The mask `A == B` is true if they are one tensor, so that lists can be searched."""
        equality = self.op.equality
        return super().truth(caller) if equality is None else equality.truth(caller)

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"Tensor(shape={list(self.shape)}, dtype={self.dtype}, name={self.name!r})"


class TensorSlice(Operand):
    """A tensor with its first indices given, on the way to `A[i][j]`."""

    __slots__ = ("indices", "tensor")

    def __init__(self, tensor: Tensor, indices: tuple[Any, ...]) -> None:
        self.tensor, self.indices = tensor, indices

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    def __getitem__(self, more: Any) -> Any:
        indices = self.indices + (tuple(more) if isinstance(more, tuple | list) else (more,))
        is_partial = len(indices) < self.tensor.ndim
        # TVM's programs call an intrinsic on tiles, as in `add16(A[i, 0:16])`.
        is_partial |= follows_tvm() and any(isinstance(x, slice) for x in indices)
        return TensorSlice(self.tensor, indices) if is_partial else self.tensor(*indices)

    __iter__ = None

    def as_expr(self) -> Expr:
        return self.tensor(*self.indices)


def tensor_of(read: Read) -> Tensor:
    assert isinstance(read.tensor, Tensor)
    return read.tensor


def reads_in(*exprs: Expr) -> list[Read]:
    return [node for node in walk(*exprs, enter=has_load) if isinstance(node, Read)]


def without_reads(expr: Expr) -> Expr:
    """With a new variable for each read, so that an axis remains only if it is used as a value."""

    def hidden(node: Expr) -> Expr:
        return Var("element", node.dtype) if isinstance(node, Read) else node

    return rewrite(expr, hidden, enter=has_load)


def in_range(read: Read) -> list[Expr]:
    """What must hold for a read to be made."""
    pairs = zip(read.indices, tensor_of(read).shape, strict=True)
    return [x for i, n in pairs for x in within(i, Interval(ZERO, as_index(n))).operands]


def tensors_in(exprs: Iterable[Expr]) -> tuple[Tensor, ...]:
    """The tensors that the expressions read, in order of first appearance."""
    return tuple({tensor_of(read): None for read in reads_in(*exprs)})


def redirected(expr: Expr, replacements: Mapping[Tensor, Tensor]) -> Expr:
    def change(node: Expr) -> Expr:
        if isinstance(node, Read) and tensor_of(node) in replacements:
            return Read(replacements[tensor_of(node)], node.indices)
        return node

    return rewrite(expr, change, enter=has_load)


def as_tensors(value: Any, role: str) -> tuple[Tensor, ...]:
    """One tensor or a sequence of them, as a tuple."""
    values = tuple(value) if isinstance(value, Sequence) else (value,)
    for item in values:
        if not isinstance(item, Tensor):
            raise DefinitionError(diagnosis(f"{role} must be tensors, but one is {item!r}"))
    return values


def one_or_all(tensors: Sequence[Tensor]) -> Any:
    return tensors[0] if len(tensors) == 1 else tuple(tensors)
