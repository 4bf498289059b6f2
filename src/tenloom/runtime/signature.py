"""Checking a call's arguments, and bringing them to the form that kernels take."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import SizeVar, Var
from tenloom.ir.function import Function
from tenloom.ir.visit import ordered
from tenloom.runtime import autograd
from tenloom.runtime.copies import assign, plain_copy
from tenloom.runtime.devices import Device
from tenloom.runtime.dlpack import Array
from tenloom.runtime.gpu.memory import Memory
from tenloom.runtime.ndarray import (
    DeviceArray,
    NDArray,
    as_number,
    device_view,
    host_view,
    is_plain,
    repeats_elements,
)
from tenloom.runtime.shapes import Equation, SizeSolver, array_shape, evaluate
from tenloom.runtime.support.locks import cached_property

# Deciding whether strided arrays share an element is NP-hard. Slices take a few steps.
_OVERLAP_EFFORT = 100_000


@dataclass(frozen=True, eq=False)
class BoundCall:
    """Checked arguments. Leaving its `with` block normally completes the outputs.

    `values` has a C-contiguous, aligned NumPy array or a Python scalar for each parameter.
    """

    values: list[Any]
    sizes: dict[Var, int]
    copied_outputs: list[tuple[Array, Array]]

    def __enter__(self) -> BoundCall:
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        if failure is None:
            for original, copy in self.copied_outputs:
                assign(original, copy)


class Signature:
    """What a function demands of its arguments. `labels` can say how errors name them.

    If `function` is only a prototype, `lowered` gives the whole of it, when that is first needed.
    """

    def __init__(
        self,
        function: Function,
        labels: Sequence[str] = (),
        lowered: Callable[[], Function] | None = None,
    ) -> None:
        self.function, self._lowered = function, lowered
        # By the positions of an output and an input, whether they may be one array, once known.
        self.in_place: dict[tuple[int, int], bool] = {}
        self.solver = SizeSolver(function)
        self._shapes = {buffer: array_shape(buffer) for buffer in function.buffers}
        self._dtypes = {buffer: buffer.dtype.numpy for buffer in function.buffers}
        self._labels = {
            param: f"argument {position} ('{param.name}') of '{function.name}'"
            for position, param in enumerate(function.params, 1)
        } | dict(zip(function.params, labels, strict=False))
        for param in function.params:
            if isinstance(param, Var) and param.dtype.lanes > 1:
                raise self._error(param, f"is a {param.dtype}", "Pass a vector in an array.")

    def bind(self, args: Sequence[object]) -> BoundCall:
        """Check `args` for a call that is about to be made, writing to none of them."""
        function = self.function
        self._check_count(args)
        arrays: dict[Buffer, Array] = {}
        scalars: dict[Var, float] = {}
        for param, arg in zip(function.params, args, strict=True):
            if isinstance(param, Buffer):
                arrays[param] = self._array(param, arg)
            else:
                scalars[param] = checked_scalar(param, arg, self._labels[param])
        self._solve_sizes({buffer: array.shape for buffer, array in arrays.items()}, scalars)
        for output in function.outputs:
            self._check_output(output, arrays)
        copied_outputs = []
        direct = {x: arrays[x] for x in function.outputs if is_plain(arrays[x])}
        for buffer, array in arrays.items():
            if not is_plain(array) or self._would_be_spoiled(buffer, array, direct):
                # An output is copied in too: the kernel may read it, or write only part of it.
                copy = arrays[buffer] = plain_copy(array)
                if buffer in function.outputs:
                    copied_outputs.append((array, copy))
        self.record_call(*args)
        values = [arrays[p] if isinstance(p, Buffer) else scalars[p] for p in function.params]
        return BoundCall(values, {var: int(scalars[var]) for var in function.sizes}, copied_outputs)

    def _would_be_spoiled(self, buffer: Buffer, array: Array, outputs: dict[Buffer, Array]) -> bool:
        return any(
            (array.ctypes.data, array.nbytes) != (written.ctypes.data, written.nbytes)
            or not self._may_overwrite(buffer, output)
            for output, written in outputs.items()
            if output is not buffer and _overlap(array, written)
        )

    def _may_overwrite(self, source: Buffer, output: Buffer) -> bool:
        pair = self.function.params.index(output), self.function.params.index(source)
        if pair not in self.in_place:
            from tenloom.analysis.in_place import may_overwrite  # Few programs need the prover.

            whole = self._lowered() if self._lowered else self.function
            params: Sequence[Any] = whole.params
            self.in_place[pair] = may_overwrite(whole, params[pair[1]], params[pair[0]])
        return self.in_place[pair]

    def record_call(self, *args: object) -> None:
        """Tell PyTorch's autograd which of `args` a call reads, and which it writes."""
        if "torch" in sys.modules:
            inputs, outputs = self._positions
            name = self.function.name
            autograd.record_call(name, [args[n] for n in inputs], [args[n] for n in outputs])

    @cached_property
    def _positions(self) -> tuple[list[int], list[int]]:
        """Those of the inputs, and those of the outputs."""
        params, written = self.function.params, self.function.outputs
        outputs = [n for n, param in enumerate(params) if param in written]
        return [n for n in range(len(params)) if n not in outputs], outputs

    def sizes_for(self, types: Sequence[tuple[np.dtype[Any], tuple[int, ...]]]) -> dict[Var, float]:
        """The sizes of a function that takes only arrays, given the dtype and shape of each."""
        values: dict[Var, float] = {}
        given = dict(zip(self.function.buffers, types, strict=True))
        for buffer, (dtype, shape) in given.items():
            self._check_type(buffer, dtype, shape)
        self._solve_sizes({buffer: shape for buffer, (_, shape) in given.items()}, values)
        return values

    def device_views(self, args: Sequence[object]) -> tuple[object, ...]:
        """`args`, with each tensor that is on a GPU as a `DeviceArray`, for the methods below."""
        self._check_count(args)
        labels, outputs = self._labels, self.function.outputs
        return tuple(
            [
                (device_view(x, labels[p], p not in outputs) or x) if isinstance(p, Buffer) else x
                for p, x in zip(self.function.params, args, strict=True)
            ]
        )

    def solve_on_device(
        self, args: Sequence[object], device_type: int
    ) -> tuple[Device, dict[Var, float]]:
        """The one device that the arrays are on, and the value of each scalar and size.

        It checks all but where in its memory the arrays lie, which is for `device_memories`.
        """
        device: Device | None = None
        arrays: dict[Buffer, DeviceArray] = {}
        values: dict[Var, float] = {}
        for param, arg in zip(self.function.params, args, strict=True):
            if isinstance(param, Buffer):
                arrays[param] = self._device_array(param, arg, device_type, device)
                device = arrays[param].device
            else:
                values[param] = checked_scalar(param, arg, self._labels[param])
        self._solve_sizes({buffer: array.extents for buffer, array in arrays.items()}, values)
        return device or Device(device_type, 0), values

    def device_memories(
        self, args: Sequence[object], alignments: Mapping[Buffer, int]
    ) -> tuple[list[Memory], list[int]]:
        """The memory of each array, for a launch with what `solve_on_device` would accept.

        With them come the positions of those that the kernels must get a copy of: one that does
        not start on the boundary that vectors need, or an input that an output would spoil.
        """
        spoiled: dict[int, None] = {}
        storage = [arg.storage for arg in args if isinstance(arg, DeviceArray)]
        memories = dict(zip(self.function.buffers, storage, strict=True))
        for position, (buffer, memory) in enumerate(memories.items()):
            if buffer in alignments and not memory.is_aligned(alignments[buffer]):
                spoiled[position] = None
            if memory.is_read_only and buffer in self.function.outputs:
                raise self._error(buffer, "is an output, but got a read-only array", "Pass a copy.")
            for output in self.function.outputs:
                if buffer is output or not memory.overlaps(written := memories[output]):
                    continue
                if buffer in self.function.outputs:
                    raise self._overlap_error(output, buffer)
                is_same = (memory.handle, memory.size) == (written.handle, written.size)
                if not (is_same and self._may_overwrite(buffer, output)):
                    spoiled[position] = None
        self.record_call(*args)
        return storage, [*spoiled]

    def _check_count(self, args: Sequence[object]) -> None:
        function = self.function
        if len(args) != len(function.params):
            names = ", ".join(param.name for param in function.params)
            count = f"{len(function.params)} argument{'s' * (len(function.params) != 1)}"
            raise ArgumentError(
                diagnosis(f"'{function.name}' takes {count} ({names}), but got {len(args)}")
            )

    def _error(self, param: Buffer | Var, what: str, *details: str) -> ArgumentError:
        return ArgumentError(diagnosis(f"{self._labels[param]} {what}", *details))

    def _array(self, buffer: Buffer, arg: object) -> Array:
        array = host_view(arg, self._labels[buffer])
        if array is None or (isinstance(arg, np.generic) and buffer in self.function.outputs):
            raise self._error(
                buffer,
                f"must be an array, but got a value of type {type(arg).__name__}",
                "Pass a NumPy array, a tl.nd array or a DLPack tensor.",
            )
        self._check_type(buffer, array.dtype, array.shape)
        return array

    def _device_array(
        self, buffer: Buffer, arg: object, device_type: int, device: Device | None
    ) -> DeviceArray:
        """`device` is where the arrays before this one are."""
        if (
            isinstance(arg, DeviceArray)
            and arg.device.device_type == device_type
            and device in (None, arg.device)
        ):
            self._check_type(buffer, arg.dtype.numpy, arg.extents)
            return arg
        device = device or Device(device_type, 0)
        got = f"an array on {arg.device}" if isinstance(arg, NDArray) else f"a {type(arg).__name__}"
        raise self._error(
            buffer,
            f"must be an array on the device {device}, but got "
            + ("a NumPy array, which is on the host" if isinstance(arg, np.ndarray) else got),
            f"Copy it there with tl.nd.array(x, tl.{device}), and results back with .numpy().",
        )

    def _check_type(self, buffer: Buffer, given: np.dtype[Any], extents: tuple[int, ...]) -> None:
        dtype, shape = self._dtypes[buffer], self._shapes[buffer]
        if given != dtype and given != dtype.newbyteorder():
            raise self._error(
                buffer,
                f"must have dtype {dtype}, but got {given}",
                "Convert the array, or declare the tensor with the array's dtype.",
            )
        if len(extents) != len(shape):
            raise self._error(
                buffer,
                f"must have rank {len(shape)} and shape {shape}, "
                f"but got rank {len(extents)} and shape {extents}",
            )

    def _solve_sizes(self, shapes: dict[Buffer, tuple[int, ...]], values: dict[Var, float]) -> None:
        sources = self.solver.solve(shapes, values)
        for var, source in sources.items():
            least, greatest = scalar_limits(var)
            if not least <= values[var] <= greatest:
                raise self._error(
                    source.buffer,
                    f"must have shape {self._shapes[source.buffer]}, "
                    f"but got {shapes[source.buffer]}",
                    f"That makes '{var.name}' {values[var]}, which is outside its range.",
                )
        for buffer, shape in shapes.items():
            expected = tuple([max(evaluate(x, values), 0) for x in self._shapes[buffer]])
            if shape != expected:
                raise self._shape_error(buffer, expected, shape, values, sources)

    def _shape_error(
        self,
        buffer: Buffer,
        expected: tuple[int, ...],
        shape: tuple[int, ...],
        values: dict[Var, float],
        sources: dict[Var, Equation],
    ) -> ArgumentError:
        declared = self._shapes[buffer]
        reasons = []
        for var in ordered({var for extent in declared for var in extent.free_vars}):
            if var not in sources:
                reasons.append(f"'{var.name}' is {values[var]}, as passed.")
                continue
            owner, axis = sources[var].buffer, sources[var].axis
            if owner is buffer and shape[axis] != expected[axis]:
                return self._error(
                    buffer,
                    f"must have shape {declared}, but got {shape}",
                    f"No whole '{var.name}' makes {declared[axis]} equal {shape[axis]}.",
                )
            reasons.append(f"'{var.name}' is {values[var]}, from axis {axis} of '{owner.name}'.")
        wanted = f"{declared} = {expected}" if reasons else str(expected)
        return self._error(buffer, f"must have shape {wanted}, but got {shape}", *reasons)

    def _check_output(self, output: Buffer, arrays: dict[Buffer, Array]) -> None:
        array = arrays[output]
        if not array.flags.writeable:
            raise self._error(output, "is an output, but got a read-only array", "Pass a copy.")
        if repeats_elements(array):
            raise self._error(
                output,
                f"is an output, but its strides {array.strides} make elements share memory",
                "Pass a copy.",
            )
        for buffer in self.function.outputs:
            if buffer is not output and _overlap(array, arrays[buffer]):
                raise self._overlap_error(output, buffer)

    def _overlap_error(self, output: Buffer, other: Buffer) -> ArgumentError:
        what = f"is an output, but overlaps {self._labels[other]}"
        return self._error(output, what, "Give each output memory of its own.")


def checked_scalar(var: Var, arg: object, label: str) -> float:
    """The value that `arg` gives a scalar parameter. Errors call it `label`."""

    def refusal(what: str) -> ArgumentError:
        return ArgumentError(diagnosis(f"{label} {what}"))

    dtype, value = var.dtype, as_number(arg, label)
    if value is None or (isinstance(value, float) and not dtype.is_float):
        raise refusal(f"must be a scalar {dtype}, but got a value of type {type(arg).__name__}")
    if dtype.is_float:
        rounded = dtype.round(_as_float(value))
        if math.isinf(rounded) and value != rounded:
            raise refusal(f"must fit in {dtype}, but got {_shown(value)}")
        return rounded
    least, greatest = scalar_limits(var)
    if not least <= value <= greatest:
        raise refusal(f"must be from {least} to {greatest} ({dtype}), but got {_shown(value)}")
    return bool(value) if dtype.is_bool else value


def scalar_limits(var: Var) -> tuple[int, int]:
    """The least and the greatest value that an integer variable may be given."""
    least, greatest = var.dtype.limits
    return 0 if isinstance(var, SizeVar) else least, greatest


def _as_float(value: float) -> float:
    try:
        return float(value)
    except OverflowError:
        return math.inf


def _shown(value: float) -> str:
    """Python refuses to print an integer of thousands of digits."""
    if isinstance(value, int) and value.bit_length() > 256:
        return f"an integer of {value.bit_length()} bits"
    return str(value)


def _overlap(a: Array, b: Array) -> bool:
    return bool(np.may_share_memory(a, b, _OVERLAP_EFFORT))  # type: ignore[arg-type, unused-ignore]
