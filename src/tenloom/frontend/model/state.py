"""The state of a model: the arrays that its calls write, and their first values."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tenloom.frontend.model.arrays import on_host
from tenloom.ir.dtype import as_dtype
from tenloom.runtime import ndarray
from tenloom.runtime.devices import Device
from tenloom.runtime.ndarray import DeviceArray
from tenloom.runtime.support.locks import fork_safe_lock
from tenloom.target.kinds import CPU


class State:
    """Arrays by name. Whoever uses what `on` gives must hold the `lock`.

    The `first` values never change, and copies share them. The others start as `present`.
    """

    def __init__(self, first: Mapping[str, Any], present: Sequence[Any] | None = None) -> None:
        self.first, self.lock = first, fork_safe_lock()
        self._arrays = _own_copies(first.values() if present is None else present)
        self._device: Device | None = None  # The GPU that has them.

    @staticmethod
    def starting_at(values: Mapping[str, Any]) -> State:
        """It keeps no reference to the arrays."""
        return State(
            {
                name: _zeros(x.shape, x.dtype) if _is_zero(x) else x.copy()
                for name, x in values.items()
            }
        )

    def on(self, device: Device) -> list[Any]:
        """The arrays, which move to the device of a call."""
        if device.device_type != CPU and device != self._device:
            self._arrays = [ndarray.array(on_host(x), device) for x in self._arrays]
            self._device = device
        return self._arrays

    def reset(self) -> None:
        """Put back the first values."""
        with self.lock:
            for array, first in zip(self._arrays, self.first.values(), strict=True):
                if isinstance(array, DeviceArray):
                    array.copyfrom(first)
                else:
                    array[...] = first

    def values(self) -> dict[str, Any]:
        """A NumPy copy of each array, as they all were between two calls."""
        with self.lock:
            copies = [x.numpy() if isinstance(x, DeviceArray) else x.copy() for x in self._arrays]
        return dict(zip(self.first, copies, strict=True))

    def copy(self) -> State:
        """Another with the same values."""
        with self.lock:
            return State(self.first, list(map(on_host, self._arrays)))

    def stored(self) -> tuple[list[Any], dict[str, Any]]:
        """JSON and blobs. Zeros get no blob, so an empty cache takes no room in a file."""
        rows = [[name, f"{as_dtype(x.dtype)}", x.shape] for name, x in self.first.items()]
        versions = {"first": self.first, "present": self.values()}
        blobs = {f"{when} {name}": x for when, all_ in versions.items() for name, x in all_.items()}
        return rows, {key: x for key, x in blobs.items() if not _is_zero(x)}

    @staticmethod
    def restored(rows: Sequence[Any], blobs: Mapping[str, Any]) -> State:
        """The inverse of `stored`."""

        def array(when: str, name: str, dtype: str, shape: Sequence[int]) -> Any:
            kind, blob = as_dtype(dtype).numpy, blobs.get(f"{when} {name}")
            return _zeros(shape, kind) if blob is None else np.ndarray(shape, kind, blob)

        first = {row[0]: array("first", *row) for row in rows}
        return State(first, [array("present", *row) for row in rows])


def _own_copies(arrays: Collection[Any]) -> list[Any]:
    """They lie in one block, which is then large enough to get huge pages."""
    copies = ndarray.side_by_side([x.shape for x in arrays], [x.dtype for x in arrays])
    for copy, array in zip(copies, arrays, strict=True):
        copy[...] = array
    return copies


def _zeros(shape: Sequence[int], dtype: Any) -> Any:
    """They take no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def _is_zero(array: Any) -> bool:
    """As a float, -0.0 would pass for zero."""
    return not array.view(f"u{array.itemsize}").any()
