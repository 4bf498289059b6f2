"""Batch norm folding: with constant statistics, it is one multiply-add for each element.

    batch_norm(x, gamma, beta, mean, variance)   ->   x * scale + shift

The scale stays out of the weights of a convolution before it. In that one's epilogue it costs no
more than a bias does, and the weights need no second copy.
"""

from __future__ import annotations

from tenloom.ir.callees import Op
from tenloom.ir.function import IRModule
from tenloom.ir.numerics.math import rsqrt
from tenloom.relax.expr import Call, Constant, Expr, Tuple
from tenloom.relax.function import Function
from tenloom.relax.kernels.members import Functions, te_call
from tenloom.relax.op.elementwise import ewise_fma
from tenloom.relax.rewriting import GraphBody, rewritten
from tenloom.relax.struct_info import TensorStructInfo
from tenloom.relax.transform.base import with_graphs
from tenloom.relax.transform.kernel_calls import on_operands, results_of
from tenloom.tensor.compute import broadcast
from tenloom.tensor.tensor import Tensor


def fold_batch_norms(mod: IRModule) -> IRModule:
    def change(function: Function, functions: Functions) -> Function:
        earlier: dict[object, Call] = {}

        def folded(call: Call, body: GraphBody) -> Expr:
            if call.op is not Op.get("relax.nn.batch_norm") or not _is_constant(call):
                return call
            data, given = call.args[0], [x for x in call.args[1:] if isinstance(x, Constant)]
            # Each lies along the channels' axis, so that the scale and the shift broadcast.
            after = data.struct_info.ndim - 1 - call.attrs.axis % data.struct_info.ndim
            along = [
                Constant.borrowed(x.data.memory.reshape(-1, *[1] * after), x.name) for x in given
            ]
            if (key := (along[0].struct_info, call.attrs.epsilon)) not in earlier:
                operands = [*along, call.attrs.epsilon]
                earlier[key] = te_call(functions, "scale_and_shift", _affine, operands, {}, None)
            scale, shift = results_of(body, on_operands(earlier[key], along))
            return Tuple([ewise_fma(data, scale, shift), *given[2:]])

        return rewritten(function, folded)

    return with_graphs(mod, change)


def _is_constant(call: Call) -> bool:
    """Whether it is the usual kind for inference, in one type that needs no widening."""
    data, *given = call.args
    channels = data.struct_info.shape[call.attrs.axis]
    info = TensorStructInfo([channels], data.struct_info.dtype)
    return (
        all(isinstance(x, Constant) and x.struct_info == info for x in given)
        and not (info.dtype.is_half or call.attrs.training)
        and bool(call.attrs.center and call.attrs.scale)
    )


def _affine(
    gamma: Tensor, beta: Tensor, mean: Tensor, variance: Tensor, epsilon: float
) -> list[Tensor]:
    scale = broadcast(lambda g, v: g * rsqrt(v + epsilon), [gamma, variance], "scale")
    return [scale, broadcast(lambda b, m, s: b - m * s, [beta, mean, scale], "shift")]
