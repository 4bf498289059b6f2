"""Everything between compiled code and the user's call."""

from tenloom.ir.containers import convert
from tenloom.ir.ops import const
from tenloom.runtime.devices import Device, cpu, cuda, device, enabled, opencl, rocm
from tenloom.runtime.module import Module, ModuleGroup, load_module
from tenloom.runtime.ndarray import NDArray
from tenloom.runtime.registry import get_global_func, register_func
from tenloom.runtime.support.threads import num_threads, set_num_threads
from tenloom.runtime.timing import BenchmarkResult

ShapeTuple: type = tuple

__all__ = [
    "BenchmarkResult",
    "Device",
    "Module",
    "ModuleGroup",
    "NDArray",
    "ShapeTuple",
    "const",
    "convert",
    "cpu",
    "cuda",
    "device",
    "enabled",
    "get_global_func",
    "load_module",
    "num_threads",
    "opencl",
    "register_func",
    "rocm",
    "set_num_threads",
]
