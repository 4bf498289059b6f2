"""Running built graphs: by their native functions, or else by the executor."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir.dtype import as_dtype
from tenloom.relax.backend.arguments import Parameters, leaves
from tenloom.relax.backend.executable import Executable
from tenloom.relax.backend.executor import Executor
from tenloom.relax.backend.gpu import GpuExecutor
from tenloom.relax.backend.memories import GpuMemory, HostMemory
from tenloom.relax.backend.native import NativeFunction
from tenloom.relax.backend.profiling import RecordingRun, StepProfile, profile
from tenloom.relax.backend.program import Program, Value
from tenloom.runtime import autograd, devices
from tenloom.runtime.devices import Device
from tenloom.runtime.ndarray import NDArray
from tenloom.runtime.support.locks import cached_property
from tenloom.runtime.timing import Timer
from tenloom.target.kinds import CPU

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


class Graph:
    """A function to call, from any number of threads. Each call's results are new arrays."""

    def __init__(
        self, program: Program, built: Executable, constants: Sequence[Any], memory: HostMemory
    ) -> None:
        self.memory = memory
        self._program, self._kernels, self._constants = program, built.kernels, constants
        self._runner: NativeFunction | Executor
        if built.runs_natively(program):
            code = built.native_code[program.name]
            self._runner = NativeFunction(program, code, built.kernels, constants)
        else:
            self._runner = self._executor
        self._parameters = Parameters(program, memory)
        self._entry = self._new_entry()

    if TYPE_CHECKING:

        def __call__(self, /, *args: Any, **named: Any) -> Any: ...

    else:
        # A method would run a Python frame, which takes as long as all the rest of a small call.
        __call__ = property(attrgetter("_entry"))

    def _new_entry(self) -> Callable[..., Any]:
        """It does not refer to `self`, so that a graph's memory goes when the graph does."""
        program, flat = self._program, self._runner.function(self._parameters)
        is_flat = all(isinstance(x, Value) for x in program.params)
        collect = self._collector(program.result, iter(range(len(program.outputs))))
        gives_floats = any(as_dtype(x.dtype).is_float for x in program.outputs if x.dtype)

        def record_call(*args: Any) -> None:
            if gives_floats and not _WITHOUT_GRADIENTS.issuperset(map(type, args)):
                autograd.record_escape(program.name, args)

        def call(*args: Any, **named: Any) -> Any:
            if named or not is_flat:
                args = leaves(program, args, named)
            results = flat(*args)
            record_call(*args)
            return collect(results)

        parts = [program.result] if isinstance(program.result, Value) else program.result
        is_plain = all(isinstance(x, Value) and x.dtype for x in (*program.params, *parts))
        if is_plain and isinstance(self._runner, NativeFunction):
            return self._runner.entry(call, record_call, self.memory.device)
        return call

    def flat(self, labels: Sequence[str] | None = None) -> Callable[..., tuple[Any, ...]]:
        """The graph with the least overhead: no keywords, no nesting, and no word to autograd.

        It gives a tuple, whose arrays on the host are NumPy's. Errors call the arguments `labels`.
        """
        return self._runner.function(Parameters(self._program, self.memory, labels))

    def profile(self, /, *args: Any, repeat: int = 5) -> list[StepProfile]:
        """Each kernel call that these arguments lead to, with its median time in `repeat` runs."""
        if not isinstance(repeat, int) or repeat < 1:
            raise ArgumentError(diagnosis(f"repeat must be a positive integer, but got {repeat!r}"))
        return profile(self._executor, self._parameters, leaves(self._program, args, {}), repeat)

    def arguments_of(self, kernels: Iterable[str], args: Sequence[Any]) -> dict[str, list[Any]]:
        """What a call with these flat `args` first gives each of the `kernels`."""
        return RecordingRun(self._executor, self._parameters, args).recorded(kernels)

    @cached_property
    def _executor(self) -> Executor:
        kind = GpuExecutor if isinstance(self.memory, GpuMemory) else Executor
        return kind(self._program, self._kernels, self._constants, self.memory)

    def _collector(self, nest: Any, places: Iterator[int]) -> Callable[[Sequence[Any]], Any]:
        """What makes a part of the result from the flat results."""
        if not isinstance(nest, Value):
            fields = [self._collector(item, places) for item in nest]
            return lambda results: tuple([collect(results) for collect in fields])
        place, device = next(places), self.memory.device
        if nest.dtype is None or device.device_type != CPU:
            return lambda results: results[place]
        dtype = as_dtype(nest.dtype)
        return lambda results: NDArray(results[place], dtype, device)
