"""Modules of machine code for a CPU."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from tenloom.errors import BoundsError, TargetError, diagnosis
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import Var
from tenloom.ir.foreign import ForeignCall
from tenloom.ir.function import Function
from tenloom.ir.stmt import Check
from tenloom.runtime.module import Module, source_in
from tenloom.runtime.signature import Signature
from tenloom.runtime.slots import ALLOCATION_FAILED, FAILURE_SLOTS, failure_text, to_slot
from tenloom.runtime.support import callbacks, jit, scratch, signals, threads
from tenloom.runtime.support.fastcall import fast_function
from tenloom.target.processor import Processor, host_processor

# The entry points of every object file. `codegen.llvm.entry` writes and describes them.
RUN, SOLVE = "tenloom_run", "tenloom_solve"

# Stored machine code records this, and is compiled again if it differs. Raise it with any change
# to the entry points, the slots, the failure record, or what a symbol below takes or promises.
ABI = 1

# Where each symbol that a kernel may use comes from. Each costs a compilation, once.
_SUPPORT: dict[str, Callable[[], jit.Library]] = {
    "tenloom_parallel_for": threads.pool,
    "tenloom_alloc": scratch.allocator,
    "tenloom_free": scratch.allocator,
    **dict.fromkeys(scratch.WORKSPACE_SYMBOLS, scratch.workspaces),
    "tenloom_poll": signals.poller,
    "tenloom_call_python": lambda: {"tenloom_call_python": callbacks.CALL_PYTHON},
}

Failure = ctypes.c_int64 * FAILURE_SLOTS
RunFunction = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)


@dataclass(frozen=True)
class NativeCode:
    """An object file, with the checks and Python calls that its code refers to by number."""

    processor: Processor
    object_code: bytes
    checks: tuple[Check, ...]
    python_calls: tuple[ForeignCall, ...]


class NativeModule(Module):
    """A compiled function. `sources` gives its text in each format, the usual one first."""

    def __init__(
        self, signature: Signature, code: NativeCode, sources: Mapping[str, Callable[[], str]]
    ) -> None:
        super().__init__(signature.function.name)
        self.code = code
        self._sources = sources
        self._prototype = signature.function
        # Nothing is loaded, and a call is refused, if the code is for another machine.
        self.library, self._entry = _load(signature, code)

    @property
    def prototype(self) -> Function:
        return self._prototype

    if TYPE_CHECKING:

        def __call__(self, *args: object) -> None: ...

    else:
        # A method would run a Python frame, which takes as long as all the rest of a call.
        __call__ = property(operator.attrgetter("_entry"))

    def get_source(self, fmt: str = "") -> str:
        return source_in(fmt, self._sources)


class _LoadedKernel:
    """A kernel in memory, and the way to call it that takes any arguments."""

    def __init__(self, signature: Signature, code: NativeCode) -> None:
        self._signature = signature
        self._checks = code.checks
        self._sites = callbacks.find_sites(code.python_calls, signature.function.body)
        self.library = link(code.object_code)
        self._run = RunFunction(self.library[RUN])

    def call(self, *args: object) -> None:
        with self._signature.bind(args) as call:
            words = [*map(_slot, self._signature.function.params, call.values)]
            words += call.sizes.values()
            slots, failure = (ctypes.c_int64 * len(words))(*words), Failure()
            with callbacks.serving(self._sites, ctypes.addressof(failure), call.values):
                status = self._run(slots, failure)
            if status:
                self.report_failure(ctypes.addressof(failure))

    def report_failure(self, record: int) -> NoReturn:
        cause, *words = Failure.from_address(record)
        if cause == ALLOCATION_FAILED:
            name = self._signature.function.name
            raise MemoryError(f"'{name}' cannot allocate {words[0] % 2**64:,} bytes of scratch")
        raise BoundsError(failure_text(self._checks[cause - 1], words))


def link(
    object_code: bytes, exports: Sequence[str] = (), imports: Mapping[str, int] | None = None
) -> jit.Library:
    """Load an object file for its entry points and `exports`, given the runtime and `imports`."""
    # An object file spells out the symbols that it uses.
    support = {
        symbol: provider()[symbol]
        for symbol, provider in _SUPPORT.items()
        if symbol.encode() in object_code
    }
    return jit.load_object(object_code, [RUN, SOLVE, *exports], support | dict(imports or {}))


def require_runnable(name: str, processor: Processor) -> None:
    """Refuse the function `name` unless this machine can run code that is made for `processor`."""
    host = host_processor()
    if host.can_run(processor):
        return
    if (host.architecture, host.system) == (processor.architecture, processor.system):
        why = f"This CPU lacks {', '.join(sorted(processor.required & host.lacking))}."
    else:
        why = f"This is {host.triple}."
    raise TargetError(
        diagnosis(
            f"'{name}' was built for {processor.cpu} on {processor.triple}, "
            "which this machine cannot run",
            why,
            "Build it for 'llvm' to call it here, or give -mcpu the oldest CPU that must run it.",
        )
    )


def _load(signature: Signature, code: NativeCode) -> tuple[jit.Library | None, Callable[..., None]]:
    function = signature.function
    if not host_processor().can_run(code.processor):
        return None, lambda *args: require_runnable(function.name, code.processor)
    kernel = _LoadedKernel(signature, code)
    if code.python_calls:
        return kernel.library, kernel.call
    solve, run = kernel.library[SOLVE], kernel.library[RUN]
    return kernel.library, fast_function(signature, solve, run, kernel.call, kernel.report_failure)


def _slot(param: Buffer | Var, value: object) -> int:
    if isinstance(value, np.ndarray):
        return value.ctypes.data
    assert isinstance(value, int | float)
    if param.dtype.is_half:
        return int(param.dtype.numpy.type(value).view(np.uint16))
    return to_slot(value, param.dtype)
