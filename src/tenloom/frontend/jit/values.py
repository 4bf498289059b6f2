"""The kinds of Python value that a function may capture, and how two of each are compared."""

from __future__ import annotations

import ctypes
import math
import sys
import weakref
from collections import deque
from collections.abc import Iterator
from functools import lru_cache, partial
from operator import is_
from types import BuiltinFunctionType, MappingProxyType, MemberDescriptorType, ModuleType, NoneType
from typing import Any

import numpy as np

from tenloom.errors import ArgumentError
from tenloom.runtime.autograd import is_torch
from tenloom.runtime.ndarray import NDArray, host_view

MISSING: Any = type("Missing", (), {})()
_VIEWS: tuple[type, ...] = type({}.keys()), type({}.values()), MappingProxyType
CONTAINERS: tuple[Any, ...] = (tuple, list, set, frozenset, dict, deque, *_VIEWS)
_PROXIES = np.void, *weakref.ProxyTypes
_ATOMS = frozenset([NoneType, bool, int, float, complex, str, bytes, type(MISSING)])
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE

_PURE_PACKAGES = {
    *("builtins", "cmath", "collections", "itertools", "math", "ml_dtypes", "numpy", "re", "sys"),
    *("_abc", "_bisect", "_collections", "_contextvars", "_functools", "_heapq", "_json"),
    *("_operator", "_sre", "_string", "_struct", "_thread", "_weakref", "decimal", "fractions"),
}
_IMPURE = {"eval", "exec", "fromfile", "globals", "input", "start_new_thread", "get_ident"}
_PURE = {"_get_tracing_state", "_has_torch_function_unary", "maketrans"}
_PURE_CLASSES = {"TensorBase", "Size"}  # PyTorch's.
# Callables and helpers that are written in C, and whose state is constant or is in their parts.
_TRANSPARENT_PACKAGES = {"builtins", "functools", "numpy", "types", "weakref"}
_TRANSPARENT = {
    *("property", "classmethod", "staticmethod", "member_descriptor", "getset_descriptor"),
    *("_tuplegetter", "_lru_list_elem", "itemgetter", "lock", "RLock", "slice", "ellipsis"),
    *("dtype", "layout", "memory_format"),
}


def package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def is_atom(value: Any) -> bool:
    """Whether `value` never changes, refers to no object, and may be replaced by an equal one."""
    kind = type(value)
    if kind is tuple:
        return all(map(is_atom, value))
    return kind in _ATOMS or issubclass(kind, np.number | np.bool_ | np.dtype)


def identifiers(atom: Any) -> Iterator[str]:
    if type(atom) in (tuple, frozenset):
        yield from (name for x in atom for name in identifiers(x))
    elif type(atom) is str and atom.isidentifier():
        yield atom


def is_ours(value: Any) -> bool:
    """Whether `value` is tenloom's. Apart from arrays, what a trace reads of those is constant."""
    if isinstance(value, ModuleType):
        return str(vars(value).get("__name__")).partition(".")[0] == "tenloom"
    return package_of(value if isinstance(value, type) else type(value)) == "tenloom"


def is_sealed(kind: type) -> bool:
    """Whether the attributes of the class itself cannot be set."""
    return bool(kind.__flags__ & _IMMUTABLE_TYPE)


@lru_cache(maxsize=256)
def has_native_state(kind: Any) -> bool:
    """Whether instances have fields that Python cannot list, as a file or an iterator does."""
    members = [x for base in kind.__mro__ for x in vars(base).values()]
    words = sum(type(x) is MemberDescriptorType and x.__name__ != "__dict__" for x in members)
    words += (kind.__dictoffset__ > 0) + (kind.__weakrefoffset__ > 0)
    visible = object.__basicsize__ + words * ctypes.sizeof(ctypes.c_void_p)
    return bool(kind.__basicsize__ > visible or kind.__itemsize__)


def has_identity(kind: type) -> bool:
    """Whether an instance is equal only to itself."""
    return kind.__eq__ is object.__eq__  # type: ignore[comparison-overlap, unused-ignore]


def is_opaque(value: Any) -> bool:
    """Whether it has state that a guard cannot read, as a file or a random generator has."""
    kind: Any = type(value)
    if kind is partial and isinstance(value.func, BuiltinFunctionType):
        return not is_pure(value.func)  # No profile hook sees that call.
    if isinstance(value, type) or is_ours(value) or not has_native_state(kind):
        return False
    if kind.__name__ in _TRANSPARENT or (
        callable(value) and package_of(kind) in _TRANSPARENT_PACKAGES
    ):
        return False
    # By Python's convention, what is hashed by value never changes.
    return kind.__hash__ is None or has_identity(kind) or kind in _PROXIES


def is_pure(builtin: Any) -> bool:
    """Whether it depends only on its arguments and its object, unlike `open` or `time.time`."""
    name, owner = builtin.__name__, builtin.__self__
    if name in _PURE or name in _IMPURE:
        return name in _PURE
    if isinstance(owner, ModuleType):
        return str(builtin.__module__).partition(".")[0] in _PURE_PACKAGES
    classes = (*(owner.__mro__ if isinstance(owner, type) else ()), *type(owner).__mro__)
    homes = [x for x in classes if name in vars(x)]
    return any(x.__name__ in _PURE_CLASSES or package_of(x) in _PURE_PACKAGES for x in homes)


def items(container: Any) -> list[Any]:
    if isinstance(container, dict | MappingProxyType):
        return [*container, *container.values()]
    return [*container]


def same(a: Any, b: Any) -> bool:
    """Whether no function can tell `a` from the atom `b`, as it can 1 and 1.0, or 0.0 and -0.0."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is tuple:
        return are_same(a, b)
    return repr(a) == repr(b) if isinstance(a, float | complex | np.inexact) else bool(a == b)


def are_same(given: Any, atoms: Any) -> bool:
    if len(given) != len(atoms):
        return False
    return all(map(is_, given, atoms)) or all(map(same, given, atoms))


def starts_with(table: dict[Any, Any], old: list[Any]) -> bool:
    """Whether a cache still has the results that it had."""
    return len(table) >= len(old) and all(map(is_, table.values(), old))


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | NDArray) or is_torch(type(value))


def layout(array: Any) -> tuple[Any, ...]:
    """All that there is to know of an array but its elements."""
    if isinstance(array, np.ndarray):
        return array.shape, array.dtype
    return array.shape, array.dtype, array.device, getattr(array, "requires_grad", None)


def size_in_bytes(array: Any) -> int:
    return int(math.prod(array.shape) * array.dtype.itemsize)


def data(array: Any) -> bytes | None:
    """An array's elements, or None if they are on a GPU or are not all that it holds.

    PyTorch's version counter would not do, since a write through `.data` or NumPy leaves it be.
    """
    kind = type(array)
    if is_torch(kind):
        torch = sys.modules["torch"]
        if kind not in (torch.Tensor, torch.nn.Parameter) or not array.is_cpu:
            return None
        is_dense = array.layout is torch.strided and array.is_contiguous()
        if is_dense and not (array.is_neg() or array.is_quantized) and (start := array.data_ptr()):
            return ctypes.string_at(start, array.nbytes)
    elif isinstance(array, np.ndarray):
        return array.tobytes() if kind is np.ndarray and not array.dtype.hasobject else None
    try:
        memory = host_view(array, "an array")
    except ArgumentError:
        return None
    return None if memory is None else memory.tobytes()
