"""Everything between compiled code and the user's call."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from tenloom.ir.ops import const as const
from tenloom.ir.support.containers import convert as convert
from tenloom.runtime.devices import Device as Device
from tenloom.runtime.devices import cpu as cpu
from tenloom.runtime.devices import cuda as cuda
from tenloom.runtime.devices import device as device
from tenloom.runtime.devices import enabled as enabled
from tenloom.runtime.devices import opencl as opencl
from tenloom.runtime.devices import rocm as rocm
from tenloom.runtime.module import Module as Module
from tenloom.runtime.module import ModuleGroup as ModuleGroup
from tenloom.runtime.module import load_module as load_module
from tenloom.runtime.ndarray import NDArray as NDArray
from tenloom.runtime.registry import get_global_func as get_global_func
from tenloom.runtime.registry import register_func as register_func
from tenloom.runtime.support.threads import num_threads as num_threads
from tenloom.runtime.support.threads import set_num_threads as set_num_threads
from tenloom.runtime.timing import BenchmarkResult as BenchmarkResult

ShapeTuple: type = tuple

if not _TYPE_CHECKING:  # A type checker reads the exports from the imports.
    __all__ = [name for name, value in globals().items() if callable(value) and name[0] != "_"]
