"""Tensor intrinsics: a computation, and hand-written code that does it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir.expr import ZERO, Var
from tenloom.ir.stmt import Block
from tenloom.ir.support.containers import StmtSeq
from tenloom.target.instructions import Fragment
from tenloom.tensor.axis import AxisVar
from tenloom.tensor.compute import ComputeOp
from tenloom.tensor.handwritten.builder import as_block
from tenloom.tensor.handwritten.declared import DeclaredBuffer, decl_buffer
from tenloom.tensor.tensor import Tensor, reads_in

RECIPE = "tenloom.recipe"  # Among the attrs of an intrinsic's operation, and so saved with it.


@dataclass(frozen=True, eq=False, repr=False)
class TensorIntrin:
    """Make one with `te.decl_tensor_intrin`. `buffers` are the inputs', then the outputs'.

    One that a warp runs has a `fragment`, which says what each lane holds of its result.
    """

    name: str
    op: ComputeOp
    buffers: tuple[DeclaredBuffer, ...]
    scalar_params: tuple[Var, ...]
    body: Block | None
    reduce_init: Block | None
    reduce_update: Block | None
    partial_tiles: bool
    fragment: Fragment | None = None

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self.op.input_tensors

    @property
    def recipe(self) -> tuple[Any, ...]:
        """For one of `tl.intrinsics`, its function's name and arguments. Otherwise it is empty."""
        recipe = self.op.attrs.get(RECIPE)
        return recipe if isinstance(recipe, tuple) else ()

    def __repr__(self) -> str:
        return f"TensorIntrin({self.name!r})"


def decl_tensor_intrin(
    op: ComputeOp,
    fcompute: Callable[..., Any],
    name: str = "tensor_intrin",
    binds: Mapping[Tensor, DeclaredBuffer] | None = None,
    scalar_params: Sequence[Var] | None = None,
    default_buffer_params: Mapping[str, Any] | None = None,
    *,
    partial_tiles: bool = False,
) -> TensorIntrin:
    """An intrinsic that computes `op`, for `Stage.tensorize`.

    `fcompute(ins, outs)` is given a buffer for each tensor, and `scalar_params` if it takes a third
    argument. It returns the code, or for a reduction `(body, reset, update)`. With `partial_tiles`
    the code handles edge tiles too, and must stay inside each buffer's `valid_shape`.
    """
    name = str(name)
    _check_op(op, name)
    if not isinstance(scalar_params, Sequence | None):
        raise _malformed(name, "Give scalar_params as a list.")
    if not all(isinstance(x, Mapping | None) for x in (binds, default_buffer_params)):
        raise _malformed(name, "Give binds and default_buffer_params each as a dict.")
    scalars = tuple(scalar_params or ())
    for scalar in scalars:
        if not isinstance(scalar, Var) or isinstance(scalar, AxisVar):
            raise _malformed(name, f"Its scalar parameter {scalar!r} must be made with te.var.")
    tensors, given = (*op.input_tensors, *op.outputs), dict(binds or {})
    buffers = tuple(_buffer(t, given.get(t), default_buffer_params or {}, name) for t in tensors)
    if len(set(buffers)) < len(buffers):
        raise _malformed(name, "One buffer is bound to two tensors. Declare one for each.")
    count = len(op.input_tensors)
    args = [list(buffers[:count]), list(buffers[count:]), list(scalars)]
    code = fcompute(*args[: _arity(fcompute, name)])
    has_parts = isinstance(code, tuple | list) and not isinstance(code, StmtSeq)
    parts = list(code) if has_parts else [code]
    if len(parts) not in (1, 3):
        raise _malformed(name, "Its function must return the body, or (body, reset, update).")
    body, reset, update = (
        None if part is None else as_block(part, f"the {role} of the intrinsic '{name}'")
        for part, role in zip([*parts, None, None], ("body", "reset", "update"), strict=False)
    )
    if body is None and (update is None or op.formula.combiner is None):
        raise _malformed(name, "Its function returns no body. Return what ib.get() gives.")
    return TensorIntrin(name, op, buffers, scalars, body, reset, update, bool(partial_tiles))


def _check_op(op: object, name: str) -> None:
    if not isinstance(op, ComputeOp):
        raise _malformed(name, f"Pass the .op of a te.compute, not {op!r}.")
    formula = op.formula
    steps = formula.combiner.result + formula.combiner.identity_element if formula.combiner else ()
    if reads_in(*formula.init, *steps):
        raise _malformed(name, "Its reducer or its init reads a tensor. Read in the terms only.")
    for axis, (start, extent) in zip(op.reduce_axis, formula.ranges, strict=True):
        varies = extent.has_load or any(isinstance(v, AxisVar) for v in extent.free_vars)
        if varies or start is not ZERO:
            raise _malformed(name, f"The range of '{axis}' must be from 0 to a constant or a size.")


def _buffer(
    tensor: Tensor, given: object, defaults: Mapping[str, Any], name: str
) -> DeclaredBuffer:
    if given is None:
        options = list(inspect.signature(decl_buffer).parameters)[3:]
        if any(key not in options for key in defaults):
            raise _malformed(name, f"The keys of default_buffer_params must be among {options}.")
        return decl_buffer(tensor.shape, tensor.dtype, tensor.name, **defaults)
    if not isinstance(given, DeclaredBuffer):
        raise _malformed(name, f"Bind '{tensor.name}' to a tir.decl_buffer, not to {given!r}.")
    if given.dtype != tensor.dtype or len(given.shape) != tensor.ndim:
        raise _malformed(name, f"{tensor!r} is bound to {given!r}. Declare it alike.")
    return given


def _arity(fcompute: Callable[..., Any], name: str) -> int:
    """Whether the function is given the scalar parameters too: only if it cannot do without."""
    for count in (2, 3) if callable(fcompute) else ():
        with suppress(TypeError):
            inspect.signature(fcompute).bind(*range(count))
            return count
    raise _malformed(name, "Its function must take (ins, outs), or (ins, outs, scalar_params).")


def _malformed(name: str, why: str) -> DefinitionError:
    return DefinitionError(diagnosis(f"cannot declare the intrinsic '{name}'", why))
