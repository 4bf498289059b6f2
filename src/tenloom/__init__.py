"""A tensor compiler: write what to compute and how, get fast machine code."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tenloom import arith, ir, nd, runtime, target, te, tir
from tenloom._version import __version__
from tenloom.driver.build import build, lower
from tenloom.errors import (
    ArgumentError,
    BoundsError,
    DefinitionError,
    ScheduleError,
    TargetError,
    TenloomError,
)
from tenloom.errors import TenloomError as TVMError
from tenloom.ir.function import IRModule
from tenloom.ir.support import registry as _registry
from tenloom.runtime import copies as _copies
from tenloom.runtime import cpu, cuda, device, get_global_func, opencl, register_func, rocm
from tenloom.runtime.module import Shipping, Storable

if TYPE_CHECKING:
    from tenloom import (
        compat,
        container,
        contrib,
        error,
        intrinsics,
        relax,
        script,
        testing,
        topi,
        transform,
    )
    from tenloom.auto.scheduler import autoschedule
    from tenloom.driver.explain import explain_lowering
    from tenloom.frontend.explain_device import explain_device
    from tenloom.frontend.jit.decorator import jit
    from tenloom.frontend.model.compiling import compile
    from tenloom.frontend.model.model import Model, load
    from tenloom.frontend.tuning import tune
    from tenloom.lowering.report.bounds import explain_bounds

__all__ = [
    "ArgumentError",
    "BoundsError",
    "DefinitionError",
    "IRModule",
    "Model",
    "ScheduleError",
    "TVMError",
    "TargetError",
    "TenloomError",
    "__version__",
    "arith",
    "autoschedule",
    "build",
    "compat",
    "compile",
    "container",
    "contrib",
    "cpu",
    "cuda",
    "device",
    "error",
    "explain_bounds",
    "explain_device",
    "explain_lowering",
    "get_global_func",
    "intrinsics",
    "ir",
    "jit",
    "load",
    "lower",
    "nd",
    "opencl",
    "register_func",
    "relax",
    "rocm",
    "runtime",
    "script",
    "target",
    "te",
    "testing",
    "tir",
    "topi",
    "transform",
    "tune",
]


def _shipping() -> Shipping:
    from tenloom.driver.shipping import files

    return files


# What the lower layers leave open is filled in here, and is still imported only on first use.
Storable.shipping = staticmethod(_shipping)
runtime.registry.libraries.append(lambda: import_module("tenloom.compat.packed").REGISTERED)
_copies.kernels.append(lambda *x: import_module("tenloom.frontend.jit.copying").copy(*x))
_registry.deferred.append(lambda: import_module("tenloom.relax.names"))
_registry.deferred.append(lambda: import_module("tenloom.frontend.model.model"))


def __getattr__(name: str) -> Any:
    """What most programs never use is imported when one first does."""
    homes = {
        "Model": "frontend.model.model",
        "autoschedule": "auto.scheduler",
        "compile": "frontend.model.compiling",
        "explain_bounds": "lowering.report.bounds",
        "explain_device": "frontend.explain_device",
        "explain_lowering": "driver.explain",
        "jit": "frontend.jit.decorator",
        "load": "frontend.model.model",
        "tune": "frontend.tuning",
    }
    if name in homes:
        return getattr(import_module(f"tenloom.{homes[name]}"), name)
    if name in __all__:
        return import_module(f"tenloom.{name}")
    raise AttributeError(f"module 'tenloom' has no attribute {name!r}")
