"""Compiling a program's native function, linking it to its kernels, and calling it."""

from __future__ import annotations

import ctypes
import hashlib
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from tenloom.codegen.llvm.entry import emit_solver
from tenloom.driver.cache import CacheEntry
from tenloom.driver.shipping.archive import Record
from tenloom.errors import BoundsError
from tenloom.ir.dtype import INT32, as_dtype
from tenloom.ir.expr import ZERO
from tenloom.relax.backend.arguments import Parameters
from tenloom.relax.backend.codegen import CONSTANTS, PLACE_SHIFT, RELEASE, emit_program, step_symbol
from tenloom.relax.backend.failures import in_step, no_memory, refusal
from tenloom.relax.backend.program import KernelCall, Program, Require, Value, prototype
from tenloom.runtime.devices import Device
from tenloom.runtime.native import RUN, SOLVE, Failure, RunFunction, link
from tenloom.runtime.signature import Signature
from tenloom.runtime.slots import ALLOCATION_FAILED, CALLBACK_RAISED, failure_text
from tenloom.runtime.support import jit, signals
from tenloom.runtime.support.fastcall import fast_function
from tenloom.runtime.support.results import Results
from tenloom.target import Target


def compile_program(program: Program, target: Target) -> bytes:
    """An object file for any CPU of the target's architecture, through the disk cache."""
    from tenloom.codegen.llvm import toolchain

    text = emit_program(program, _symbols(program), target)
    text += emit_solver(_signature(program), target)
    entry = CacheEntry(["graph", hashlib.sha256(text.encode()).hexdigest()], target)
    if record := entry.read():
        return bytes(record.blobs["object"])
    machine = toolchain.machine(target.triple, "", "", optimizes=False)
    with toolchain.parsed(machine, text) as module:
        object_code = toolchain.object_code(machine, module)
    entry.write(Record("function", blobs={"object": object_code}))
    return object_code


class NativeFunction:
    """A program's code in this process. Each of its `kernels` has a `library` and its `code`."""

    def __init__(
        self, program: Program, code: bytes, kernels: Mapping[str, Any], constants: Sequence[Any]
    ) -> None:
        self._program, self._kernels, self._constants = program, kernels, constants
        self._addresses = np.array([x.ctypes.data for x in constants], np.uintp)
        imports = {symbol: kernels[x].library[RUN] for x, symbol in _symbols(program).items()}
        imports[CONSTANTS] = self._addresses.ctypes.data
        self._library = link(code, [RELEASE], imports)
        weakref.finalize(self, _release, self._library).atexit = False
        self._signature = _signature(program)
        self._kinds = [
            (len(x.shape), as_dtype(x.dtype) if x.dtype else None) for x in program.outputs
        ]
        self._first_result = len(program.inputs) + len(self._signature.function.sizes)
        self._results = Results(self._first_result, self._kinds)

    def function(self, parameters: Parameters) -> Callable[..., tuple[Any, ...]]:
        """A built-in from flat arguments to flat results. The usual call runs no Python."""
        on_arrays = self._builtin(lambda *arrays: self._call(arrays, parameters.sizes(arrays)))

        def converting(*args: Any) -> Any:
            return on_arrays(*parameters.arrays(args))

        # A shape is always converted, lest an array pass for one.
        takes_shapes = not all(x.dtype for x in self._program.inputs)
        return converting if takes_shapes else self._builtin(converting)

    def entry(
        self, otherwise: Callable[..., Any], record_call: Callable[..., None], device: Device
    ) -> Callable[..., Any]:
        """A built-in that gives tenloom's arrays, for a graph that has no shapes and no nesting."""
        is_single = isinstance(self._program.result, Value)
        results = Results(self._first_result, self._kinds, device, is_single)
        steps = self._library[SOLVE], self._library[RUN], otherwise, self._raise
        return fast_function(self._signature, *steps, results, record_call)

    def _builtin(self, otherwise: Callable[..., Any]) -> Callable[..., Any]:
        entries = self._library[SOLVE], self._library[RUN]
        return fast_function(self._signature, *entries, otherwise, self._raise, self._results)

    def _call(self, arrays: Sequence[Any], sizes: Mapping[Any, int]) -> tuple[Any, ...]:
        """For the sizes that only Python can solve, such as one that an empty axis leaves open."""
        words = *(x.ctypes.data for x in arrays), *sizes.values()
        slots, failure = (ctypes.c_int64 * self._results.slot_count)(*words), Failure()
        if RunFunction(self._library[RUN])(slots, failure):
            self._raise(ctypes.addressof(failure))
        return self._results.collect(ctypes.addressof(slots))

    def _raise(self, record: int) -> NoReturn:
        program, (first, *words) = self._program, Failure.from_address(record)
        if (cause := INT32.wrap(first)) == ALLOCATION_FAILED:
            raise MemoryError(no_memory(program, f"{words[0] % 2**64:,}"))
        if cause == CALLBACK_RAISED:
            raise signals.raised(words[0])
        failed = program.instructions[first >> PLACE_SHIFT]
        if isinstance(failed, Require):
            raise refusal(failed, words)
        assert isinstance(failed, KernelCall)
        kernel = self._kernels[failed.kernel]
        text = failure_text(kernel.code.checks[cause - 1], words)
        raise BoundsError(in_step(text, program, failed, kernel.prototype))


def _symbols(program: Program) -> dict[str, str]:
    return {name: step_symbol(number) for number, name in enumerate(program.kernels)}


def _signature(program: Program) -> Signature:
    """It takes a shape as an array of that shape with one more axis, which is empty."""
    arrays = [x if x.dtype else replace(x, shape=[*x.shape, ZERO]) for x in program.inputs]
    return Signature(prototype(program.name, arrays))


def _release(library: jit.Library) -> None:
    jit.procedure(library[RELEASE])()
