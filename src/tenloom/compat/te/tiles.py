"""A tensor intrinsic that is called on slices, as the body of a `te.compute`.

C = te.compute((n, 16), lambda i: add16(A[i, 0:16], B[i, 0:16]))

is the ordinary definition that the intrinsic's own formula gives, and starts out tensorized.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn
from weakref import WeakKeyDictionary

from tenloom import runtime, te
from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import ops
from tenloom.ir.expr import Expr, Read, Var
from tenloom.ir.index import as_index
from tenloom.ir.visit import rewrite, substitute
from tenloom.schedule.schedule import Schedule
from tenloom.tensor.axis import IterVar, as_shape, same_size
from tenloom.tensor.intrinsic import TensorIntrin
from tenloom.tensor.tensor import Operation, Tensor, TensorSlice, tensor_of

__all__ = ["compute", "create_schedule"]

_tiled: WeakKeyDictionary[Operation, TensorIntrin] = WeakKeyDictionary()


@dataclass(frozen=True)
class _Call:
    intrin: TensorIntrin
    parts: Sequence[Any]
    reduce_axis: Sequence[IterVar]
    scalars: Sequence[Any]

    def refuse(self, why: str) -> NoReturn:
        raise DefinitionError(diagnosis(f"cannot call the intrinsic '{self.intrin.name}'", why))

    def element(self, indices: Sequence[Expr], extents: Sequence[Expr]) -> list[Expr]:
        """Each output at `indices` of a tile of `extents`."""
        op, formula = self.intrin.op, self.intrin.op.formula
        wanted = len(op.input_tensors), len(op.axis), len(self.intrin.scalar_params)
        if (len(self.parts), len(indices), len(self.scalars)) != wanted:
            self.refuse("It takes {} slices, fills {} axes and takes {} scalars.".format(*wanted))
        if self.reduce_axis and formula.combiner is None:
            self.refuse("It reduces nothing, so it takes no reduce_axis.")
        values = dict(zip(self.intrin.scalar_params, map(ops.convert, self.scalars), strict=True))
        self._match(op.shape, extents, values)
        origins = {
            own: self._origin(own, part, values)
            for own, part in zip(op.input_tensors, self.parts, strict=True)
        }
        values |= {axis.var: index for axis, index in zip(op.axis, indices, strict=True)}
        inner = [
            te.reduce_axis((0, substitute(axis.dom.extent, values)), axis.name)
            for axis in op.reduce_axis
            if axis.dom
        ]
        values |= {a.var: b.var for a, b in zip(op.reduce_axis, inner, strict=True)}

        def redirected(node: Expr) -> Expr:
            if not isinstance(node, Read) or tensor_of(node) not in origins:
                return node
            tensor, starts = origins[tensor_of(node)]
            steps = [0] * (len(starts) - len(node.indices)) + list(node.indices)
            return tensor(*map(ops.add, starts, steps))

        new = formula.map(lambda x: rewrite(substitute(x, values), redirected))
        return list(new.bodies((*self.reduce_axis, *inner)))

    def _origin(self, own: Tensor, part: Any, values: dict[Var, Expr]) -> tuple[Tensor, list[Expr]]:
        if not isinstance(part, TensorSlice | Read):
            self.refuse(f"Give a slice such as A[i, 0:16], and not {part!r}.")
        tensor: Any = part.tensor
        given = [*part.indices, *[slice(None)] * (tensor.ndim - len(part.indices))]
        spans = [x if isinstance(x, slice) else slice(x, x + 1) for x in given]
        if len(spans) != tensor.ndim or any(x.step is not None for x in spans):
            self.refuse(f"Slice each axis of '{tensor.name}' at most once, and with no step.")
        starts = [ops.convert(0 if x.start is None else x.start) for x in spans]
        stops = [n if x.stop is None else x.stop for x, n in zip(spans, tensor.shape, strict=True)]
        extents = [as_index(b) - as_index(a) for a, b in zip(starts, stops, strict=True)]
        self._match([*[1] * (tensor.ndim - own.ndim), *own.shape], extents, values)
        return tensor, list(map(as_index, starts))

    def _match(self, own: Sequence[Any], given: Sequence[Expr], values: dict[Var, Expr]) -> None:
        """Give the intrinsic's sizes their values."""
        for size, extent in zip(own, given, strict=False):
            if isinstance(size, Var):
                values.setdefault(size, ops.astype(extent, size.dtype))
        sizes = [substitute(ops.convert(size), values) for size in own]
        if len(sizes) != len(given) or not all(map(same_size, sizes, given)):
            self.refuse(f"It has a tile of shape {sizes}, where it is given {list(given)}.")


class CallableIntrin(TensorIntrin):
    """What TVM's `decl_tensor_intrin` gives."""

    saved_as = TensorIntrin

    def __call__(self, *args: Any, reduce_axis: Any = (), scalar_inputs: Any = ()) -> _Call:
        """The intrinsic on the slices among `args`. The rest are its scalars."""
        parts = [x for x in args if isinstance(x, TensorSlice | Read)]
        scalars = [*(x for x in args if not isinstance(x, TensorSlice | Read)), *scalar_inputs]
        axes = [reduce_axis] if isinstance(reduce_axis, IterVar) else reduce_axis
        return _Call(self, parts, axes, scalars)


@functools.wraps(te.compute)
def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Any = None,
    varargs_names: Any = None,
) -> Any:
    extents, attrs = as_shape(shape, name), runtime.convert(attrs)
    names = _named_axes(fcompute)
    if names is None or len(names) >= len(extents):
        return te.compute(shape, fcompute, name, tag, attrs, varargs_names)
    count = len(names)
    calls: list[_Call] = []

    def element(*indices: Expr) -> list[Expr]:
        calls.append(fcompute(*indices[:count]))
        if not isinstance(calls[0], _Call):
            te.compute(shape, fcompute, name)  # It says how many parameters are needed.
        return calls[0].element(indices[count:], extents[count:])

    result = te.compute(shape, element, name, tag, attrs, names)
    _tiled[(result if isinstance(result, Tensor) else result[0]).op] = calls[0].intrin
    return result


def _named_axes(fcompute: Any) -> list[str] | None:
    """The parameters of a plain function that takes only so many."""
    is_plain = inspect.isfunction(fcompute) and not fcompute.__code__.co_flags & inspect.CO_VARARGS
    return (
        list(fcompute.__code__.co_varnames[: fcompute.__code__.co_argcount]) if is_plain else None
    )


@functools.wraps(te.create_schedule)
def create_schedule(ops: Any) -> Schedule:
    schedule = te.create_schedule(ops)
    for stage in schedule.stages if _tiled else ():
        if intrin := _tiled.get(op := stage.op):
            count, depth = len(op.axis) - len(intrin.op.axis), len(intrin.op.reduce_axis)
            inner = *op.axis[count:], *op.reduce_axis[len(op.reduce_axis) - depth :]
            outer = *op.axis[:count], *op.reduce_axis[: len(op.reduce_axis) - depth]
            stage.reorder(*outer, *inner)
            stage.tensorize(inner[0], intrin)
    return schedule
