"""Numbers in few bits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tenloom.ir import ops
from tenloom.relax.op.base import operator
from tenloom.relax.struct_info import Shape
from tenloom.topi import quantized


def _served(shapes: Sequence[Shape], attrs: Mapping[str, Any]) -> Any:
    data, block = shapes[0], attrs["block_size"]
    served = [n for n in (1, 2) if any(extent != 1 for extent in shapes[n])]
    if not block:
        yield [(0, attrs["axis"]), *((n, 0) for n in served)]
        return
    for axis, extent in enumerate(data):
        is_blocked = axis == attrs["axis"] % len(data)
        yield [ops.ceildiv(extent, block) if is_blocked else extent, *((n, axis) for n in served)]


quantize, dequantize = (
    operator(define.__name__, "data scale zero_point", _served, alike=None)(define)
    for define in (quantized.quantize, quantized.dequantize)
)
encode = operator("encode")(quantized.encode)
decode = operator("decode")(quantized.decode)
