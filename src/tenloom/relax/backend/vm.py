"""Running built graphs.

All that depends on the arguments' shapes alone is worked out once, as a `_Frame`. A call with
known shapes then only makes its results and calls the kernels.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import BOOL, as_dtype
from tenloom.ir.expr import Expr
from tenloom.ir.function import Function
from tenloom.ir.index import INDEX_LIMIT
from tenloom.ir.visit import ordered
from tenloom.relax.backend import program as homes
from tenloom.relax.backend.executable import Executable
from tenloom.relax.backend.memories import Extents, GpuMemory, HostMemory
from tenloom.relax.backend.program import Program, flattened
from tenloom.runtime import autograd, devices
from tenloom.runtime.devices import Device
from tenloom.runtime.ndarray import NDArray
from tenloom.runtime.shapes import evaluate
from tenloom.runtime.signature import Signature
from tenloom.runtime.timing import Timer
from tenloom.target.kinds import CPU

_FRAMES_KEPT = 512
_WITHOUT_GRADIENTS = frozenset([np.ndarray, NDArray])


class VirtualMachine:
    """Runs the graphs of an executable on a device: `vm["main"](x, y)`."""

    def __init__(self, rt_mod: Executable, device: Device | Sequence[Device]) -> None:
        if not isinstance(rt_mod, Executable):
            what = f"a VirtualMachine runs what relax.build gave, not a {type(rt_mod).__name__}"
            raise ArgumentError(diagnosis(what))
        own = device[0] if isinstance(device, list | tuple) and device else device
        wanted = devices.device(rt_mod.target)
        if not isinstance(own, Device) or own.device_type != wanted.device_type:
            what = f"a graph that is built for '{rt_mod.target}' does not run on {device!r}"
            raise ArgumentError(diagnosis(what, f"Use tl.{wanted}."))
        memory = (HostMemory if own.device_type == CPU else GpuMemory)(own)
        constants = list(map(memory.constant, rt_mod.constants))
        self._graphs = {
            name: Graph(program, rt_mod, constants, memory)
            for name, program in rt_mod.programs.items()
        }

    def __getitem__(self, name: str) -> Graph:
        if name not in self._graphs:
            known = ", ".join(map(repr, self._graphs))
            raise ArgumentError(
                diagnosis(f"no public graph is named {name!r}", f"There is {known}.")
            )
        return self._graphs[name]

    def time_evaluator(
        self,
        func_name: str,
        dev: Device,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
    ) -> Timer:
        """A function that takes the arguments of `func_name` and returns how long a call takes."""
        graph = self[func_name]
        return Timer(graph, number, repeat, min_repeat_ms, graph.memory.device.sync)


@dataclass
class _Frame:
    """What each value is. Those that differ from call to call are left to fill in."""

    values: list[Any]
    fresh: list[tuple[int, Callable[[], Any]]] = field(default_factory=list)
    views: list[tuple[int, int, Extents]] = field(default_factory=list)


@dataclass
class _Workspace:
    """Blocks of scratch with their sizes, and the frames that lie in them. One call has it."""

    blocks: dict[int, tuple[Any, int]] = field(default_factory=dict)
    frames: dict[object, _Frame] = field(default_factory=dict)


class Graph:
    """A function to call, from any number of threads. Each call's results are new arrays."""

    def __init__(
        self, program: Program, built: Executable, constants: Sequence[Any], memory: HostMemory
    ) -> None:
        self.memory = memory
        self._program, self._constants = program, constants
        self._params = [x for x in program.values if x.home == homes.PARAMETER]
        self._is_flat = all(isinstance(x, int) for x in program.params)
        self._labels = [
            f"argument {position} ('{program.values[n].name}') of '{program.name}'"
            for position, param in enumerate(program.params, 1)
            for n in flattened(param)
        ]
        self._takers = [memory.argument if x.dtype else _shape_argument for x in self._params]
        buffers = [Buffer(x.name, as_dtype(x.dtype or BOOL), tuple(x.shape)) for x in self._params]
        self._signature = Signature(Function(program.name, tuple(buffers), ()), self._labels)
        self._steps = [(built.kernels[x.kernel].__call__, _picker(x.values)) for x in program.steps]
        self._result = self._collector(program.result, set())
        results = [program.values[n].dtype for n in flattened([program.result])]
        self._gives_floats = any(as_dtype(x).is_float for x in results if x)
        self._idle: list[_Workspace] = []

    def __call__(self, *args: Any) -> Any:
        if not self._is_flat or len(args) != len(self._params):
            args = tuple(self._leaves(self._program.params, args, f"'{self._program.name}'"))
        arrays = list(map(operator.call, self._takers, args, self._labels))
        key = tuple([(array.shape, array.dtype) for array in arrays])
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = _Workspace()
        try:
            frame = workspace.frames.get(key) or self._new_frame(key, arrays, workspace)
            values = arrays + frame.values
            for number, make in frame.fresh:
                values[number] = make()
            for number, base, shape in frame.views:
                values[number] = self.memory.reshaped(values[base], shape)
            for kernel, pick in self._steps:
                kernel(*pick(values))
            if not _WITHOUT_GRADIENTS.issuperset(map(type, args)) and self._gives_floats:
                autograd.record_escape(self._program.name, args)
            return self._result(values)
        finally:
            self._idle.append(workspace)

    def _leaves(self, nest: Sequence[Any], given: Any, role: str) -> Iterator[Any]:
        if not isinstance(given, list | tuple) or len(given) != len(nest):
            names = ", ".join(self._params[n].name for n in flattened(nest))
            got = len(given) if isinstance(given, list | tuple) else f"a {type(given).__name__}"
            count = f"{len(nest)} argument{'s' * (len(nest) != 1)}"
            raise ArgumentError(diagnosis(f"{role} takes {count} ({names}), but got {got}"))
        for item, value in zip(nest, given, strict=True):
            inner = f"a tuple of '{self._program.name}'"
            yield from [value] if isinstance(item, int) else self._leaves(item, value, inner)

    def _collector(self, nest: Any, given: set[int]) -> Callable[[list[Any]], Any]:
        """What makes the result from the values of a call. Other results hold those in `given`."""
        if not isinstance(nest, int):
            fields = [self._collector(item, given) for item in nest]
            return lambda values: tuple([collect(values) for collect in fields])
        value, result = self._program.values[nest], self.memory.result
        if value.dtype is None:
            return lambda values: tuple(getattr(values[nest], "shape", values[nest]))
        owner, dtype = value.place if value.home == homes.VIEW else nest, as_dtype(value.dtype)
        is_borrowed = owner in given or self._program.values[owner].home != homes.FRESH
        given.add(owner)
        return lambda values: result(values[nest], dtype, is_borrowed)

    def _new_frame(self, key: object, arrays: list[Any], workspace: _Workspace) -> _Frame:
        values, memory = self._program.values, self.memory
        shapes = self._shapes(arrays)
        needs: dict[int, int] = {}
        for value, shape in zip(values, shapes, strict=True):
            if value.home == homes.SCRATCH:
                size = math.prod(shape) * as_dtype(value.dtype).itemsize
                needs[value.place] = max(size, needs.get(value.place, 0))
        for place, size in needs.items():
            if size > workspace.blocks.get(place, (None, -1))[1]:
                workspace.frames.clear()
                workspace.blocks.pop(place, None)
                workspace.blocks[place] = memory.block(size), size
        frame = _Frame([None] * len(values))
        for number, (value, shape) in enumerate(zip(values, shapes, strict=True)):
            match value.home:
                case homes.CONSTANT:
                    frame.values[number] = self._constants[value.place]
                case homes.SCRATCH:
                    block, _ = workspace.blocks[value.place]
                    frame.values[number] = memory.within(block, shape, as_dtype(value.dtype))
                case homes.FRESH:
                    make = memory.maker(shape, as_dtype(value.dtype), math.prod(shape))
                    frame.fresh.append((number, make))
                case homes.VIEW if frame.values[value.place] is None:
                    frame.views.append((number, value.place, shape))
                case homes.VIEW:
                    frame.values[number] = memory.reshaped(frame.values[value.place], shape)
                case homes.SHAPE | homes.SCALAR:
                    frame.values[number] = shape if value.home == homes.SHAPE else shape[0]
        del frame.values[: len(arrays)]
        if len(workspace.frames) >= _FRAMES_KEPT:
            workspace.frames.clear()
        workspace.frames[key] = frame
        return frame

    def _shapes(self, arrays: list[Any]) -> list[Extents]:
        """The shape of each value, once all that depends on shapes is checked."""
        pairs = zip(self._params, arrays, strict=True)
        types = [(self.memory.numpy_type(x) if p.dtype else x.dtype, x.shape) for p, x in pairs]
        sizes = self._signature.sizes_for(types)
        known: dict[Expr, int] = {}

        def value_of(extent: Expr) -> int:
            if extent not in known:
                known[extent] = evaluate(extent, sizes)
            return known[extent]

        def refusal(what: str, extents: Sequence[Expr]) -> ArgumentError:
            used = ordered({var for extent in extents for var in extent.free_vars})
            reasons = [self._origin(var, sizes[var]) for var in used]
            return ArgumentError(diagnosis(f"in '{self._program.name}', {what}", *reasons))

        for role, wanted, actual in self._program.demands:
            if value_of(wanted) != value_of(actual):
                what = f"{role} must be {value_of(wanted)}, but is {value_of(actual)}"
                raise refusal(what, [wanted, actual])
        shapes = [tuple(map(value_of, value.shape)) for value in self._program.values]
        for value, shape in zip(self._program.values, shapes, strict=True):
            if value.dtype and math.prod(filter(None, shape)) > INDEX_LIMIT >> 3:
                raise MemoryError(f"'{value.name}' would have the shape {shape}")
            if value.home != homes.SCALAR and min(shape, default=0) < 0:
                what = f"'{value.name}' would have the shape {tuple(value.shape)} = {shape}"
                raise refusal(what, value.shape)
        return shapes

    def _origin(self, var: Any, value: float) -> str:
        source = next(x for x in self._signature.solver.plan if x.var is var)
        return f"'{var.name}' is {value}, from axis {source.axis} of '{source.buffer.name}'."


def _picker(numbers: Sequence[int]) -> Callable[[list[Any]], Any]:
    if len(numbers) > 1:
        return operator.itemgetter(*numbers)
    return lambda values: [values[n] for n in numbers]


def _shape_argument(value: Any, label: str) -> Any:
    """Sizes, as an array of that shape which has no memory."""
    try:
        return np.broadcast_to(False, tuple(map(operator.index, value)))
    except (TypeError, ValueError):
        what = f"{label} must be a tuple of integers that are not negative, but got {value!r}"
        raise ArgumentError(diagnosis(what)) from None
