"""Strided transposed convolutions, as a product that makes patches and a sum of those.

    conv2d_transpose(x, w, strides=2)   ->   overlap_add(conv2d(x, w as filters of 1x1), strides=2)

The operator's own definition does the same work. But as a convolution, the product keeps its
channels last and has its weights packed. And within one kernel, its bounds would follow from the
tiles of the sum, which with symbolic sizes take long to prove and are slow to run.
"""

from __future__ import annotations

from typing import Any

from tenloom.ir.function import IRModule
from tenloom.relax import op as R
from tenloom.relax.expr import Call, Expr
from tenloom.relax.function import Function
from tenloom.relax.kernels.members import Functions, te_call
from tenloom.relax.network.layouts import MIN_CHANNELS
from tenloom.relax.rewriting import GraphBody, rewritten
from tenloom.relax.sizes import product
from tenloom.relax.transform.base import with_graphs
from tenloom.tensor.tensor import Tensor
from tenloom.topi.dtypes import converted, working_type
from tenloom.topi.nn.patches import Overlap, overlap_add
from tenloom.topi.nn.utils import SPACES, get_pad_tuple, reach
from tenloom.topi.shapes import ravel, steps

_LETTERS = {f"relax.nn.conv{len(letters)}d_transpose": letters for letters in SPACES}


def split_transposed_convolutions(mod: IRModule) -> IRModule:
    """Split each one of floats with channels first, if it has many outputs or symbolic pixels."""

    def change(function: Function, functions: Functions) -> Function:
        return rewritten(function, lambda call, body: _split(call, body, functions))

    return with_graphs(mod, change)


def _split(call: Call, body: GraphBody, functions: Functions) -> Expr:
    if (letters := _LETTERS.get(getattr(call.op, "name", ""))) is None:
        return call
    (x, weight), attrs, rank = call.args, call.attrs, len(letters)
    (_, channels, *pixels), (_, *each) = x.struct_info.shape, weight.struct_info.shape
    strides, dtype = steps(attrs["strides"], rank, "the strides"), call.struct_info.dtype
    layouts = attrs["data_layout"], attrs["kernel_layout"], attrs["out_layout"] or f"NC{letters}"
    if (
        layouts != (f"NC{letters}", f"IO{letters}", f"NC{letters}")
        or set(strides) == {1}
        or not (dtype.is_float and dtype == x.struct_info.dtype == weight.struct_info.dtype)
        or any(extent.free_vars for extent in (channels, *weight.struct_info.shape))
        or not (product(pixels).free_vars or int(each[0]) >= MIN_CHANNELS)
    ):
        return call
    groups, window, gaps = attrs["groups"], each[1:], steps(attrs["dilation"], rank, "the dilation")
    # A tap's outputs lie side by side.
    grouped = R.reshape(weight, [groups, channels // groups, each[0], product(window)])
    filters = R.reshape(
        R.permute_dims(grouped, [0, 3, 2, 1]), [-1, channels // groups, *[1] * rank]
    )
    convolve = getattr(R.nn, f"conv{rank}d")
    patches = body.bind(convolve(x, filters, groups=groups, out_dtype=working_type(dtype)))
    pads = get_pad_tuple(attrs["padding"], list(map(reach, window, gaps)))

    def added(patches: Tensor) -> Any:
        def term(n: Any, c: Any, taps: list[Any], places: list[Any]) -> Any:
            group, output = (0, c) if groups == 1 else (c // each[0], c % each[0])
            return patches(n, ravel([group, *taps, output], [groups, *window, each[0]]), *places)

        axes = list(map(Overlap, window, pixels, strides, gaps, pads))
        return converted(overlap_add(term, call.struct_info.shape, axes, by_phases=False), dtype)

    return te_call(functions, "overlap_add", added, [patches], {}, None)
