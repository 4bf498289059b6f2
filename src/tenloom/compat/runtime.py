"""Arrays and devices, with the keywords and the kinds of device of every version."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from tenloom import nd, runtime
from tenloom.compat.old import also_taking
from tenloom.ir.dtype import as_dtype
from tenloom.runtime import Device

__all__ = [
    "DataType",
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


context, gpu, cl, TVMContext = device, runtime.cuda, runtime.opencl, Device
metal, vulkan, webgpu, hexagon, ext_dev = (
    partial(device, name) for name in ("metal", "vulkan", "webgpu", "hexagon", "ext_dev")
)
array = also_taking(nd.array, ctx="device")
empty = also_taking(nd.empty, ctx="device")
DataType = TVMType = as_dtype
PackedFunc = Callable
