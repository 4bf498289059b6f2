"""The gradients of operators that are linear in an operand, which `te.gradient` derives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tenloom.autodiff.gradient import gradient
from tenloom.ir.callees import Op
from tenloom.relax.expr import Call, Expr
from tenloom.relax.op.base import TensorOp, operator
from tenloom.relax.struct_info import Shape
from tenloom.tensor.graph import producers_first
from tenloom.tensor.tensor import Tensor, placeholder
from tenloom.topi.shapes import refuse, spliced


def backward(call: Call, head: Expr, position: int = 0) -> Expr:
    """The gradient of an operand of `call`, where `head` is that of its result.

    `call` itself is not made, and only the shape of that operand is used.
    """
    shapes = call.args[position].struct_info.shape, call.struct_info.shape
    operands = [head, *spliced(call.args, position)]
    return adjoint(operands, call.op.name, position, *shapes, list(call.attrs.items()))


def _like_the_result(shapes: Sequence[Shape], attrs: Mapping[str, Any]) -> Any:
    return [[extent, (0, axis)] for axis, extent in enumerate(attrs["result_shape"])]


@operator("adjoint", "operands", _like_the_result, alike=None)
def adjoint(
    operands: Sequence[Tensor], of: str, position: int, shape: Any, result_shape: Any, attrs: Any
) -> Any:
    """The transpose of the operator `of`, as a linear map of its operand at `position`.

    `operands` are a tensor like that operator's result, and then its other operands.
    """
    (head, *others), forward = operands, Op.get(of)
    if not isinstance(forward, TensorOp):
        refuse(f"{of} has no tensor definition to transpose")
    source = placeholder(shape, head.dtype, "source")
    named = zip(forward.operands, spliced(others, position, source, count=0), strict=True)
    [result] = gradient(forward.define(**dict(named), **dict(attrs)), [source], head)
    if source.op in producers_first([result.op], lambda op: [x.op for x in op.input_tensors]):
        refuse(f"{forward.title} is not linear in its operand {forward.operands[position]}")
    return result
