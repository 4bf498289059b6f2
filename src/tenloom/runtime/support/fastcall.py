"""A built-in function that calls a kernel: the Python side of `call.ll`."""

from __future__ import annotations

import ctypes
import struct
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import BOOL, FLOAT64, INT64
from tenloom.ir.expr import Var
from tenloom.ir.function import Function
from tenloom.runtime import autograd, dlpack
from tenloom.runtime.copies import plain_copy
from tenloom.runtime.ndarray import NDArray, TensorView, is_plain
from tenloom.runtime.signature import Signature, scalar_limits
from tenloom.runtime.slots import to_slot
from tenloom.runtime.support import jit
from tenloom.runtime.support.results import Results, member_offset

_INPUT, _OUTPUT, _INTEGER, _FLOAT = range(4)
METH_NOARGS, _METH_KEYWORDS, _METH_FASTCALL = 0x4, 0x2, 0x80
# Each of these variables in `call.ll` is for the address of a function in `torch.ll`.
_TORCH_HOOKS = {"tenloom_other_array": "tenloom_tensor", "tenloom_recorder": "tenloom_record"}


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def fast_function(
    signature: Signature,
    solve: int,
    run: int,
    checked_call: Callable[..., Any],
    report_failure: Callable[[int], NoReturn],
    results: Results | None = None,
    record_call: Callable[..., None] | None = None,
) -> Callable[..., Any]:
    """Call the kernel whose entry points are at the addresses `solve` and `run`.

    Unusual arguments go to `checked_call`, which must keep the kernel's code loaded.
    `report_failure` receives the address of the failure record. A graph's call gives its `results`,
    and has a `record_call` of its own for arguments that require grad.
    """
    function = signature.function
    count = len(function.params)
    words = [count, results.slot_count if results else count + len(function.sizes), solve, run]
    words += id(np.ndarray), id(NDArray), member_offset("memory")
    words += object.__basicsize__, id(TensorView)
    in_place = (ctypes.c_bool * count**2)()
    words += results.collector if results else 0, ctypes.addressof(in_place)
    for param in function.params:
        words += _describe(param, function)
    table = struct.pack(f"{len(words)}q", *words)

    def unusual_call(*args: object, **named: object) -> Any:
        if any(autograd.tensor_of(arg) is not None for arg in args):
            _admit_torch()
        result = checked_call(*args, **named)
        for (output, source), is_safe in signature.in_place.copy().items():
            in_place[output * count + source] = is_safe
        return result

    def native(otherwise: Callable[..., Any]) -> Callable[..., Any]:
        recorder, layout = record_call or signature.record_call, results and results.layout
        return builtin(_method()[1], (table, otherwise, report_failure, recorder, layout))

    on_plain_arrays = native(unusual_call)
    written = {n for n, param in enumerate(function.params) if param in function.outputs}

    def copying_call(*args: Any, **named: Any) -> Any:
        """Strided inputs are common, and all the checks in Python take far longer than a copy."""
        strided = [n for n, x in enumerate(args) if type(x) is np.ndarray and not is_plain(x)]
        if named or not strided or not written.isdisjoint(strided):
            return unusual_call(*args, **named)
        return on_plain_arrays(*[plain_copy(x) if n in strided else x for n, x in enumerate(args)])

    return native(copying_call)


def builtin(method: _MethodDef, own: object) -> Callable[..., Any]:
    """A built-in function, whose native code is given `own` as its `self`."""
    function: Callable[..., Any] = _new_builtin(ctypes.addressof(method), own, None)
    return function


def _describe(param: Buffer | Var, function: Function) -> tuple[int, int, int, int, int]:
    """A parameter's row in the table."""
    dtype = param.dtype
    numpy_type = id(dtype.numpy.type)
    if isinstance(param, Buffer):
        kind = _OUTPUT if param in function.outputs else _INPUT
        rank = len(param.shape) + (dtype.lanes > 1)
        return kind, numpy_type, dlpack.element_type(dtype), rank, dtype.numpy.itemsize
    if dtype.is_float:
        if dtype.bits < 32:
            return _FLOAT, 0, 0, 0, 0  # Python does the rounding.
        return _FLOAT, numpy_type, id(float), 0, to_slot(dtype.greatest_finite, FLOAT64)
    least, most = scalar_limits(param)
    # NumPy's bool cannot be converted as an integer.
    numpy_type = id(bool) if dtype == BOOL else numpy_type
    return _INTEGER, numpy_type, id(int), least, min(most, INT64.limits[1])


@jit.once
def _method() -> tuple[jit.Library, _MethodDef]:
    library = jit.load_support("call.ll", ["tenloom_call", *_TORCH_HOOKS])
    return library, method_definition(library["tenloom_call"], _METH_FASTCALL | _METH_KEYWORDS)


def method_definition(function: int, flags: int) -> _MethodDef:
    """What `builtin` takes, for the native function at an address."""
    method = _MethodDef(b"kernel", function, flags, None)
    # Built-ins point to the definition without owning it, and may outlive this module at exit.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(method))
    return method


@jit.once
def _admit_torch() -> jit.Library | None:
    """From now on, take PyTorch's tensors natively, if its version allows that."""
    torch = sys.modules["torch"]
    exporter = dlpack.native_exporter(torch.Tensor)
    if exporter is None:
        return None
    library = jit.load_support("torch.ll", ["tenloom_torch", *_TORCH_HOOKS.values()])
    # These come from PyTorch's C module, since the public names for them run Python code.
    objects = [torch.Tensor, torch.nn.Parameter, torch.Tensor.__base__.is_neg]
    objects += torch._C._increment_version, torch._C.is_grad_enabled
    objects += TensorView, sys.intern("lender"), sys.intern("requires_grad")
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(objects))
    words = [exporter, *map(id, objects)]
    (ctypes.c_void_p * len(words)).from_address(library["tenloom_torch"])[:] = [*words]
    for variable, function in _TORCH_HOOKS.items():
        ctypes.c_void_p.from_address(_method()[0][variable]).value = library[function]
    return library
