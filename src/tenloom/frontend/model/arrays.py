"""Between the caller's values and the graph's: NumPy arrays on the host, or arrays on a GPU."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tenloom.errors import ArgumentError, diagnosis
from tenloom.frontend.model.interface import Slot
from tenloom.ir.dtype import as_dtype
from tenloom.relax.frontend.imported import Passing, is_narrow
from tenloom.runtime import ndarray
from tenloom.runtime.autograd import is_torch
from tenloom.runtime.devices import Device, driver_of
from tenloom.runtime.ndarray import DeviceArray, NDArray


def argument(slot: Slot, value: Any) -> Any:
    """An input as its graph takes it, still where it lies: an array, or a tuple of sizes."""
    if slot.dtype is None:
        return _sizes(slot, value)
    label = f"input '{slot.name}'"
    if is_narrow(slot.dtype):
        return _bits(slot, value)
    array: Any = value if type(value) is np.ndarray else _view(value, label)
    if array is None:
        return _numbers(slot, value)
    given = array.dtype.numpy if isinstance(array, DeviceArray) else array.dtype
    wanted = as_dtype(slot.dtype).numpy
    if given == wanted:
        return array
    if given == wanted.newbyteorder():
        return array.astype(wanted)
    what = f"{label} must have dtype {wanted}, but got {given}"
    raise ArgumentError(diagnosis(what, f"The model takes {slot}."))


def _bits(slot: Slot, value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.name == slot.dtype:
        return np.asarray(value).view(np.uint8)
    what = f"input '{slot.name}' must be a NumPy array of ml_dtypes.{slot.dtype}"
    raise ArgumentError(diagnosis(what, f"The model takes {slot}."))


def from_bits(bits: Any, dtype: str) -> Any:
    """A result of a narrow type, which only NumPy can hold."""
    import ml_dtypes

    return on_host(bits).view(getattr(ml_dtypes, dtype))


def _view(value: Any, label: str) -> Any:
    if is_torch(type(value)) and not value.is_cuda:
        try:
            return value.numpy()
        except (RuntimeError, TypeError):  # It requires grad, or is a bfloat16.
            value = value.detach().resolve_neg()
    return ndarray.device_view(value, label, may_copy=True) or ndarray.host_view(value, label)


def _numbers(slot: Slot, value: Any) -> Any:
    """Python's numbers, and lists of them, take the input's type if they fit. Floats may round."""
    wanted = as_dtype(slot.dtype)
    ndarray.refuse_masked(value, f"input '{slot.name}'")
    try:
        given = np.asarray(value)
    except (ValueError, TypeError, RuntimeError):  # Its rows differ, or NumPy cannot read one.
        given = np.asarray(None)
    if given.dtype.kind in ("biuf" if wanted.is_float else "biu") or not given.size:
        with np.errstate(over="ignore"):
            converted = given.astype(wanted.numpy)
        kept = np.isinf(converted) == np.isinf(given) if wanted.is_float else converted == given
        if kept.all():
            return converted
    got = repr(value) if isinstance(value, int | float | None) else f"a {type(value).__name__}"
    what = f"input '{slot.name}' must be an array of {wanted}, or numbers that fit, but got {got}"
    advice = ["Pass the items of a dict by name, with **."] * isinstance(value, Mapping)
    raise ArgumentError(diagnosis(what, f"The model takes {slot}.", *advice))


def _sizes(slot: Slot, value: Any) -> tuple[int, ...]:
    is_one = slot.passing == Passing.SIZE
    try:
        sizes = tuple(map(operator.index, [value] if is_one else value))
        if min(sizes, default=0) >= 0:
            return sizes
    except TypeError:
        pass
    wanted = "an integer that is" if is_one else "a tuple of integers that are"
    what = f"input '{slot.name}' must be {wanted} not negative, but got {value!r}"
    raise ArgumentError(diagnosis(what))


def on_host(array: Any) -> Any:
    return array.numpy() if isinstance(array, NDArray) else array


def result_maker(
    values: Sequence[Any], arguments: Sequence[Any], is_pytorch: bool
) -> Callable[[Any], Any]:
    """What gives a result the kind of the caller's `values`, and puts it where those lie."""
    given = [x for x in values if hasattr(x, "__dlpack__")]
    is_remote = DeviceArray in map(type, arguments)
    if any(is_torch(type(x)) for x in given) or (
        is_pytorch and not given and sys.modules.get("torch")
    ):
        is_cuda = is_remote and any(getattr(x, "is_cuda", False) for x in given)
        return _as_cuda_tensor if is_cuda else as_tensor
    if is_remote:
        return lambda array: array
    return _as_nd if any(isinstance(x, NDArray) for x in given) else on_host


def as_tensor(array: Any) -> Any:
    """A PyTorch tensor in the memory of a NumPy array."""
    torch, array = sys.modules["torch"], on_host(array)
    if array.dtype.kind == "V":  # PyTorch does not know NumPy's bfloat16.
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _as_cuda_tensor(array: DeviceArray) -> Any:
    return sys.modules["torch"].from_dlpack(array) if array.lender is None else array.lender


def sent(operands: list[Any], gpu: Device) -> list[Any]:
    """With those that are on the host copied to a GPU, on the stream of those that are there."""
    if np.ndarray not in map(type, operands):
        return operands
    there = [x.storage for x in operands if isinstance(x, DeviceArray) and x.device == gpu]
    with driver_of(gpu).turn(there):
        return [ndarray.array(x, gpu) if type(x) is np.ndarray else x for x in operands]


def fetched(results: Sequence[Any]) -> list[Any]:
    """A graph's results, with those that are on a GPU copied to the host in one wait."""
    remote = [x for x in results if isinstance(x, DeviceArray)]
    copies = iter(ndarray.downloaded(remote) if remote else ())
    return [next(copies) if isinstance(x, DeviceArray) else x for x in results]


def _as_nd(array: Any) -> NDArray:
    return NDArray(memory := on_host(array), as_dtype(memory.dtype))


def require_writable(slot: Slot, array: Any, arguments: Sequence[Any]) -> None:
    """The graph reads every input before it writes any, which two views of one would show."""
    if not isinstance(array, np.ndarray):
        return
    others = [x for x in arguments if isinstance(x, np.ndarray) and np.shares_memory(x, array)]
    if not array.flags.writeable or ndarray.repeats_elements(array) or len(others) > 1:
        what = f"the model writes to input '{slot.name}', which is read-only or shares its memory"
        raise ArgumentError(diagnosis(what, "Pass a copy."))


def write_back(value: Any, new: Any) -> None:
    """Give a caller's array the values that the model wrote to it."""
    if is_torch(type(value)):
        is_remote = value.is_cuda and isinstance(new, DeviceArray)
        value.detach().copy_(_as_cuda_tensor(new) if is_remote else as_tensor(new))
    elif isinstance(value, np.ndarray):
        value[...] = on_host(new)
    elif hasattr(value, "__dlpack__"):
        ndarray.from_dlpack(value).copyfrom(new)
