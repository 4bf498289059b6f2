"""Passes on normalizations."""

from __future__ import annotations

from typing import Any

from tenloom.ir.callees import Op
from tenloom.ir.function import IRModule
from tenloom.ir.numerics.math import rsqrt
from tenloom.relax.expr import Call, Constant, Expr, Tuple, in_layers
from tenloom.relax.function import Function
from tenloom.relax.kernels.members import Functions, te_call
from tenloom.relax.op import nn
from tenloom.relax.op.elementwise import ewise_fma
from tenloom.relax.op.shapes import repeat
from tenloom.relax.rewriting import GraphBody, operands_of, rewritten
from tenloom.relax.sizes import are_equal
from tenloom.relax.struct_info import TensorStructInfo
from tenloom.relax.transform.base import with_graphs
from tenloom.relax.transform.kernel_calls import on_operands, results_of
from tenloom.target.machines import Cpu
from tenloom.tensor.axis import reduce_axis
from tenloom.tensor.compute import broadcast, compute
from tenloom.tensor.reduction import sum_
from tenloom.tensor.tensor import Tensor
from tenloom.topi.reduction import mean
from tenloom.topi.shapes import as_int, as_list


def fold_batch_norms(mod: IRModule) -> IRModule:
    """Batch norm folding: with constant statistics, it is one multiply-add for each element.

    batch_norm(x, gamma, beta, mean, variance)   ->   x * scale + shift

    The scale stays out of the weights of a convolution before it. In that one's epilogue it costs
    no more than a bias does, and the weights need no second copy.
    """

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


def recognize_group_norms(mod: IRModule) -> IRModule:
    """ONNX files spell it by reshapes, which would hold an image to its written layout.

    reshape(instance_norm(reshape(x, (n, groups, -1))), x.shape)    ->    group_norm(x, groups)
    """

    def change(function: Function, _: object) -> Function:
        is_needed = any(operands_of({}, x.value, "nn.instance_norm") for x in function.bindings)
        return rewritten(function, _group_norm) if is_needed else function

    return with_graphs(mod, change)


def _group_norm(call: Call, body: GraphBody) -> Expr:
    values: Any = body.values
    match [operands_of(values, x, "nn.instance_norm") for x in operands_of({}, call, "reshape")]:
        case [[flat, gamma, beta]] if source := operands_of(values, flat, "reshape"):
            norm = values[call.args[0]]
        case _:
            return call
    shape, grouped, attrs = call.struct_info.shape, flat.struct_info.shape, norm.attrs
    if (
        source[0].struct_info != call.struct_info
        or min(len(shape), len(grouped)) < 3
        or (attrs.channel_axis, as_list(attrs.axes)) != (1, list(range(2, len(grouped))))
        or not are_equal(shape[0], grouped[0])
        or shape[1].free_vars | grouped[1].free_vars
        or not int(grouped[1])
        or int(shape[1]) % int(grouped[1])
    ):
        return call
    groups, settings = int(grouped[1]), (attrs.epsilon, attrs.center, attrs.scale)
    gamma, beta = (repeat(x, int(shape[1]) // groups) for x in (gamma, beta))
    with in_layers(norm.layers):
        axes = list(range(2, len(shape)))
        return body.bind(nn.group_norm(source[0], gamma, beta, groups, 1, axes, *settings))


def split_group_norms(mod: IRModule, machine: Cpu) -> IRModule:
    """Sum by channel and then by group, where a group's channels would not fill whole vectors."""

    def change(function: Function, functions: Functions) -> Function:
        def split(call: Call, body: GraphBody) -> Expr:
            if not operands_of({}, call, "nn.group_norm"):
                return call
            info, attrs = call.struct_info, call.attrs
            is_usual = attrs.center and attrs.scale and not info.dtype.is_half
            axes = attrs.channel_axis, as_list(attrs.axes)
            if not is_usual or axes != (1, list(range(2, max(3, info.ndim)))):
                return call
            lanes = machine.lanes(info.dtype.itemsize)
            if info.shape[1].free_vars or int(info.shape[1]) // attrs.num_groups % lanes == 0:
                return call
            operands = [*call.args, attrs.num_groups, attrs.epsilon]
            return te_call(functions, "group_norm", _by_channels, operands, {}, None)

        is_needed = any(operands_of({}, x.value, "nn.group_norm") for x in function.bindings)
        return rewritten(function, split) if is_needed else function

    return with_graphs(mod, change)


def _by_channels(x: Tensor, gamma: Tensor, beta: Tensor, groups: int, epsilon: float) -> Any:
    each = as_int(x.shape[1], "the number of channels") // groups

    def of_groups(values: Tensor, name: str) -> Any:
        means, k = mean(values, list(range(2, x.ndim))), reduce_axis((0, each), "k")
        return compute(
            x.shape[:2], lambda n, c: sum_(means(n, c // each * each + k) / each, k), name
        )

    centre = of_groups(x, "centre")
    centred = compute(x.shape, lambda *i: x(*i) - centre(*i[:2]), "centred")
    variance = of_groups(broadcast(lambda v: v * v, [centred], "squares"), "variance")
    scale = broadcast(lambda v, g: rsqrt(v + epsilon) * g, [variance, gamma], "scale")
    return compute(
        x.shape, lambda *i: (centred(*i) * scale(*i[:2]) + beta(i[1])).astype(x.dtype), "group_norm"
    )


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
    gamma: Tensor, beta: Tensor, centre: Tensor, variance: Tensor, epsilon: float
) -> list[Tensor]:
    scale = broadcast(lambda g, v: g * rsqrt(v + epsilon), [gamma, variance], "scale")
    return [scale, broadcast(lambda b, m, s: b - m * s, [beta, centre, scale], "shift")]
