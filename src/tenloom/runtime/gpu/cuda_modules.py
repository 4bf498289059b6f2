"""Loading kernels into a CUDA context, and laying out the parameters of their launches."""

from __future__ import annotations

import weakref
from array import array
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tenloom.errors import TargetError
from tenloom.runtime.gpu.cuda_context import Context
from tenloom.runtime.gpu.plans import Capacity, LaunchStep, LoadedKernel, Step
from tenloom.target.kinds import NO_LIMIT

_LOG_BYTES = 2048


@dataclass(frozen=True, eq=False)
class LoadedModule:
    """The functions of one CUDA module, which stays loaded while anything refers to this."""

    functions: dict[str, Any]


class Batch:
    """The arguments of `cuLaunchKernel` for some steps, but for the stream.

    Each parameter points to a word, so a call need only write its handles to `positions`. The
    driver knows a parameter's size, and reads that much from the start of its word.
    """

    def __init__(self, steps: Sequence[Step], count: int) -> None:
        launches = [step for step in steps if isinstance(step, LaunchStep)]
        scalars = [int.from_bytes(x.tobytes(), "little") for y in launches for x in y.scalars]
        words = array("Q", [0] * count + scalars)
        self.positions, start = memoryview(words)[:count], words.buffer_info()[0]
        addresses = range(start, start + 8 * len(words), 8)
        unused = iter(addresses[count:])
        self._pointers: list[array[int]] = []
        self.calls: list[tuple[Step, tuple[Any, ...], int]] = []
        for step in steps:
            if isinstance(step, LaunchStep):
                self._add(step, step.arguments(addresses, [next(unused) for _ in step.scalars]))
            else:
                self.calls.append((step, (), 0))

    def _add(self, step: LaunchStep, addresses: Sequence[int]) -> None:
        (module, symbol), geometry = step.kernel.handle, step.geometry
        head = module.functions[symbol], *geometry.grid, *geometry.block, geometry.shared_bytes or 0
        self._pointers.append(array("Q", addresses))
        self.calls.append((step, head, self._pointers[-1].buffer_info()[0]))


def load_image(
    context: Context, image: bytes, symbols: Sequence[str], dropped: deque[Any]
) -> list[LoadedKernel]:
    """The kernels of a cubin or of PTX. A handle is the module and the symbol.

    Unloading has to wait for the device, so a module that is gone is only added to `dropped`.
    """
    cu, doing = context.cu, f"load '{symbols[0]}'"
    with context, context.beside_captures():
        handle, module = _module(context, image, doing), LoadedModule({})
        weakref.finalize(module, dropped.append, handle).atexit = False
        kernels = []
        for symbol in symbols:
            function = context.check(cu.cuModuleGetFunction(handle, symbol.encode()), doing)
            module.functions[symbol] = function
            kernels.append(LoadedKernel((module, symbol), _make_room(context, function, doing)))
        return kernels


def _module(context: Context, image: bytes, doing: str) -> Any:
    log, option = bytearray(_LOG_BYTES), context.cu.CUjit_option
    options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
    answer = context.cu.cuModuleLoadDataEx(image, 2, options, [log, len(log)])
    try:
        return context.check(answer, doing)
    except TargetError as error:
        lines = log.partition(b"\0")[0].decode(errors="replace").splitlines()
        raise TargetError("\n  ".join([str(error), *lines])) from None


def _make_room(context: Context, function: Any, doing: str) -> Capacity:
    """A kernel is held to 48 KB of shared memory until it asks for more."""
    cu, names = context.cu, context.cu.CUfunction_attribute
    threads, static = (
        context.check(cu.cuFuncGetAttribute(name, function), doing)
        for name in (
            names.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK,
            names.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
        )
    )
    shared = context.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
    dynamic = names.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    context.check(cu.cuFuncSetAttribute(function, dynamic, shared - static), doing)
    columns, rows, layers, x, y, z = (
        context.attribute(f"MAX_{level}_DIM_{axis}")
        for level in ("GRID", "BLOCK")
        for axis in "XYZ"
    )
    return Capacity((columns, rows, layers), (x, y, z), threads, shared, NO_LIMIT)
