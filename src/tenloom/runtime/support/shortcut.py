"""Calls under `jit` that run no Python code: the Python side of `shortcut.ll`."""

from __future__ import annotations

import ctypes
import math
import struct
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenloom.ir.dtype import as_dtype
from tenloom.ir.transform import entered_contexts
from tenloom.runtime import dlpack
from tenloom.runtime.ndarray import ALIGNMENT
from tenloom.runtime.support import jit
from tenloom.runtime.support.fastcall import METH_NOARGS, builtin, method_definition
from tenloom.runtime.support.results import numpy_symbols

Shortcut = tuple[Any, ...]

_MATCHERS = "tuple", "same", "equal", "float", "numpy", "tensor", "result"
_PY_TP_CALL = 50
# NumPy aligns to 16 bytes. From this size on, a whole cache line repays a second object.
_BYTES_TO_ALIGN = 8 * 1024

_type_slot = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_int)(
    ("PyType_GetSlot", ctypes.pythonapi)
)


class Node(NamedTuple):
    """What one object must be like, as `%Node` has it. `detail` is an object or a `c_int64`."""

    matcher: str
    kind: type
    detail: Any = 0
    length: int = 0
    slot: int = 0
    distance: int = 0
    low_bits: int = 0
    layout: Sequence[int] = ()


def array_node(array: Any, slot: int, distance: int, is_result: bool) -> Node | None:
    """For arrays like this one, whose bases start `distance` bytes after their first elements."""
    kind, torch = type(array), sys.modules.get("torch")
    if kind is np.ndarray:
        place = slot, distance, array.itemsize - 1
        return Node("numpy", kind, array.dtype, array.ndim, *place, array.shape + array.strides)
    # Other subclasses may change what any operation does.
    if not (torch and kind in (torch.Tensor, torch.nn.Parameter) and _admit_torch()):
        return None
    element = dlpack.element_type(as_dtype(str(array.dtype).removeprefix("torch.")))
    place, layout = (slot, distance, array.itemsize - 1), (*array.shape, *array.stride())
    matcher = "result" if is_result else "tensor"
    return Node(matcher, kind, ctypes.c_int64(element), array.ndim, *place, layout)


def shortcut(
    run: int,
    slots: Sequence[int],
    nodes: Sequence[Node],
    guard: Callable[[Any], object] | None,
    makers: Sequence[Callable[[], Any]],
    pack: Callable[[tuple[Any, ...]], Any] | None,
    owner: object,
) -> Shortcut:
    """What calls the code at `run`, which `owner` keeps loaded, on `slots` that `nodes` fill."""
    layouts = [(ctypes.c_int64 * len(node.layout))(*node.layout) for node in nodes]
    words: list[int] = []
    for (matcher, kind, detail, *fields, _), layout in zip(nodes, layouts, strict=True):
        word = detail.value if isinstance(detail, ctypes.c_int64) else id(detail)
        words += _library()[f"tenloom_match_{matcher}"], id(kind), word, *fields
        words.append(ctypes.addressof(layout))
    described = (ctypes.c_int64 * len(words))(*words)
    table = _packed(run, ctypes.addressof(described), len(slots), *slots)
    return table, guard, tuple(makers), pack, (owner, nodes, layouts, described)


def numpy_allocator(
    shape: Sequence[int], strides: Sequence[int], dtype: np.dtype[Any]
) -> Callable[[], Any]:
    """A built-in function that makes an unwritten array. A large one starts on a cache line."""
    size, byte = math.prod(shape) * dtype.itemsize, np.dtype(np.uint8)
    if size + ALIGNMENT > sys.maxsize:
        return lambda: np.empty(shape, dtype)  # It says that the array is too large.
    alignment = id(byte) * (size >= _BYTES_TO_ALIGN), size + ALIGNMENT
    new = _packed(id(dtype), len(shape), *alignment, *shape, *strides)
    return builtin(_new_array(), (new, dtype))


def try_shortcuts_first(kind: type) -> None:
    """Make a call of any instance try its tuple of `_shortcuts`, and only then `__call__`.

    A Python frame takes as long as all the rest of a small call, but `torch.compile` can trace
    nothing else. So `__call__` stays a method, and only the type's `tp_call` slot is changed.
    """
    usual, library = _type_slot(kind, _PY_TP_CALL), _library()
    if usual == library["tenloom_call_jitted"]:
        return
    objects = sys.intern("_shortcuts"), entered_contexts
    _fill(library["tenloom_python"], [usual, *map(id, objects)], objects)
    fields = (ctypes.c_size_t * (type.__basicsize__ // 8)).from_address(id(kind))
    fields[[*fields].index(usual)] = library["tenloom_call_jitted"]


def _packed(*words: int) -> bytes:
    return struct.pack(f"{len(words)}q", *words)


def _fill(address: int, words: Sequence[int], objects: object) -> None:
    """Set a global of `shortcut.ll`. The `objects` may then outlive this module at exit."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(objects))
    (ctypes.c_size_t * len(words)).from_address(address)[:] = [*words]


@jit.once
def _library() -> jit.Library:
    exports = ["call_jitted", "new_array", "header", "python", "torch"]
    names = [f"tenloom_{name}" for name in exports] + [f"tenloom_match_{x}" for x in _MATCHERS]
    library = jit.load_support("shortcut.ll", names, imports=numpy_symbols())
    _fill(library["tenloom_header"], [object.__basicsize__], library)
    return library


@jit.once
def _new_array() -> Any:
    return method_definition(_library()["tenloom_new_array"], METH_NOARGS)


@jit.once
def _admit_torch() -> bool:
    """Whether this version of PyTorch lets native code read its tensors."""
    torch = sys.modules["torch"]
    if exporter := dlpack.native_exporter(torch.Tensor):
        # These come from PyTorch's C module, since the public names for them run Python code.
        is_neg, is_grad_enabled = torch.Tensor.__base__.is_neg, torch._C.is_grad_enabled
        objects = is_neg, sys.intern("requires_grad"), is_grad_enabled
        _fill(_library()["tenloom_torch"], [exporter, *map(id, objects)], objects)
    return bool(exporter)
