"""Transposed convolutions of images with symbolic sizes, as a matrix product and a fold.

    conv2d_transpose(x, w, strides=2)   ->   fold(matmul(w as rows, x as columns), strides=2)

The operator's own definition does the same work. But within one kernel, the product's bounds follow
from the tiles of the fold, and with symbolic sizes those take long to prove and are slow to run.
"""

from __future__ import annotations

from tenloom.ir.function import IRModule
from tenloom.relax import op as R
from tenloom.relax.expr import Call, Expr
from tenloom.relax.op.elementwise import converted
from tenloom.relax.rewriting import GraphBody, rewritten
from tenloom.relax.sizes import product
from tenloom.relax.transform.base import with_graphs
from tenloom.topi.dtypes import working_type
from tenloom.topi.nn.utils import SPACES, get_pad_tuple, reach
from tenloom.topi.shapes import one_each, steps

_LETTERS = {f"relax.nn.conv{len(letters)}d_transpose": letters for letters in SPACES}


def split_transposed_convolutions(mod: IRModule) -> IRModule:
    """Split each strided one of floats, with channels first, whose pixels alone are symbolic."""
    return with_graphs(mod, lambda function, _: rewritten(function, _split))


def _split(call: Call, body: GraphBody) -> Expr:
    if (letters := _LETTERS.get(getattr(call.op, "name", ""))) is None:
        return call
    (x, weight), attrs, rank = call.args, call.attrs, len(letters)
    (batch, channels, *pixels), (_, *each) = x.struct_info.shape, weight.struct_info.shape
    strides, dtype = steps(attrs["strides"], rank, "the strides"), call.struct_info.dtype
    layouts = attrs["data_layout"], attrs["kernel_layout"], attrs["out_layout"] or f"NC{letters}"
    if (
        layouts != (f"NC{letters}", f"IO{letters}", f"NC{letters}")
        or set(strides) == {1}
        or not (dtype.is_float and dtype == x.struct_info.dtype == weight.struct_info.dtype)
        or not product(pixels).free_vars
        or any(extent.free_vars for extent in (channels, *weight.struct_info.shape))
    ):
        return call
    groups, window, gaps = attrs["groups"], each[1:], steps(attrs["dilation"], rank, "the dilation")
    rows = R.permute_dims(R.reshape(weight, [groups, channels // groups, product(each)]), [0, 2, 1])
    columns = R.reshape(x, [batch, groups, channels // groups, product(pixels)])
    patches = R.matmul(rows, columns, working_type(dtype))
    patches = R.reshape(patches, [batch, product([groups, *each]), product(pixels)])
    pads = list(get_pad_tuple(attrs["padding"], list(map(reach, window, gaps))))
    for n, extra in enumerate(one_each(attrs["output_padding"], rank, "output_padding")):
        pads[rank + n] -= extra
    images = R.nn.fold(patches, call.struct_info.shape[2:], window, strides, pads, gaps)
    result: Expr = converted(images, dtype)
    return result
