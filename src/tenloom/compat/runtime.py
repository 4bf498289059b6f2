"""Arrays and devices, with the keywords and the kinds of device of every version."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any

import numpy as np

from tenloom import nd, runtime
from tenloom.compat.keywords import with_keywords
from tenloom.ir.dtype import as_dtype
from tenloom.runtime import Device, NDArray

__all__ = [
    "DataType",
    "DataTypeCode",
    "PackedFunc",
    "TVMContext",
    "TVMType",
    "array",
    "cl",
    "context",
    "device",
    "empty",
    "ext_dev",
    "gpu",
    "hexagon",
    "metal",
    "vulkan",
    "webgpu",
]

# Programs name these, and skip them if they do not exist. The numbers are DLPack's.
_ABSENT = {"aocl": 5, "aocl_sw_emu": 5, "sdaccel": 6, "vulkan": 7, "metal": 8, "vpi": 9}
_ABSENT |= {"opengl": 11, "ext_dev": 12, "webgpu": 15, "hexagon": 16}


@dataclass(frozen=True, repr=False)
class _AbsentDevice(Device):
    name: str

    def __repr__(self) -> str:
        return f"{self.name}({self.device_id})"


def device(dev_type: Any, dev_id: int = 0) -> Device:
    """`tl.device`. One of a kind that only TVM has can be named, and never exists."""
    name = str(dev_type).strip().partition(" ")[0]
    if name in _ABSENT:
        return _AbsentDevice(_ABSENT[name], dev_id, name)
    return runtime.device({"gpu": "cuda", "cl": "opencl"}.get(name, dev_type), dev_id)


class _Bits(NDArray):
    """An array of bfloat16, which TVM exchanges with NumPy as the uint16 of the same bits."""

    __slots__ = ()

    def numpy(self) -> Any:
        return super().numpy().view("uint16")

    def copyfrom(self, source_array: Any) -> NDArray:
        is_bits = isinstance(source_array, np.ndarray) and source_array.dtype == "uint16"
        return super().copyfrom(source_array.view(self.memory.dtype) if is_bits else source_array)


def _giving_bits(make: Callable[..., NDArray]) -> Callable[..., NDArray]:
    @wraps(make)
    def made(*args: Any, **keywords: Any) -> NDArray:
        new = make(*args, **keywords)
        is_brain_float = type(new) is NDArray and new.dtype.element == "bfloat16"
        return _Bits(new.memory, new.dtype, new.device) if is_brain_float else new

    return made


context, gpu, cl, TVMContext = device, runtime.cuda, runtime.opencl, Device
metal, vulkan, webgpu, hexagon, ext_dev = (
    partial(device, name) for name in ("metal", "vulkan", "webgpu", "hexagon", "ext_dev")
)
array = with_keywords(_giving_bits(nd.array))
empty = with_keywords(_giving_bits(nd.empty))
DataType = TVMType = as_dtype
DataTypeCode = enum.IntEnum("DataTypeCode", "INT UINT FLOAT HANDLE BFLOAT", start=0)
PackedFunc: Any = Callable
