"""Running a function under checks."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from tenloom.interp.foreign import Native
from tenloom.interp.memory import Memory, Stats
from tenloom.interp.operations import scalar
from tenloom.interp.races import Clock
from tenloom.interp.translate import Translator
from tenloom.ir.expr import Var
from tenloom.ir.function import Function, Level
from tenloom.ir.verify import verify
from tenloom.runtime import Module
from tenloom.runtime.signature import Signature


class Interpreter(Module):
    """Runs a function, at any stage of lowering. `stats` describes the last call.

    An access out of range, a read of unwritten scratch, a race between the iterations of a
    parallel or vectorized loop or the threads of a GPU kernel, a barrier that some threads miss,
    and a use of memory during a transfer each raise `BoundsError`. Calls to C functions and LLVM
    intrinsics need `native`.
    """

    def __init__(self, function: Function, native: Native | None = None) -> None:
        super().__init__(function.name)
        verify(replace(function, level=Level.LOOPS))  # It runs a function after any pass.
        self.function = function
        self.stats = Stats()
        self._signature = Signature(function)
        translator = Translator(native)
        self._names = {x: translator.name(x) for x in (*function.params, *function.sizes)}
        self._strides = {buffer: translator.strides(buffer) for buffer in function.buffers}
        self._body = translator.block(function.body)
        self._namespace = translator.namespace

    def __call__(self, *args: object) -> None:
        function, clock = self.function, Clock()
        with self._signature.bind(args) as call, np.errstate(all="ignore"):
            stats = self.stats = Stats()
            namespace = self._namespace | {
                "allocate": partial(Memory, stats=stats, clock=clock),
                "clock": clock,
            }
            values = dict(zip(function.params, call.values, strict=True))
            for param, value in [*values.items(), *call.sizes.items()]:
                if isinstance(param, Var):
                    namespace[self._names[param]] = scalar(param.dtype, value)
            for buffer in function.buffers:
                array = values[buffer]
                shape = array.shape[: len(buffer.shape)]
                # A negative extent stands for an empty array, which has no use for strides.
                strides = eval(self._strides[buffer], namespace) if array.size else [0] * len(shape)
                watch = clock if buffer in function.outputs else None
                namespace[self._names[buffer]] = Memory(buffer, shape, strides, stats, watch, array)
            exec(self._body, namespace)
            clock.queues.require_idle()

    def get_source(self, fmt: str = "") -> str:
        """The program that is interpreted, in its one format."""
        return self.function.script()
