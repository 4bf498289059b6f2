"""Calls to C functions and LLVM intrinsics from an interpreted program.

They go through a compiled trampoline. One serves all the calls of a back end, so that imported code
has one copy of its global variables.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tenloom.codegen.common import foreign_calls, with_used_results
from tenloom.driver.c_kernel import CModule
from tenloom.driver.kernel import compile_function, defined_only_in_c
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX, DType
from tenloom.ir.expr import Expr, IntImm, Load, Var
from tenloom.ir.foreign import ForeignCall, Language
from tenloom.ir.function import Function
from tenloom.ir.stmt import Evaluate, If, Stmt, Store
from tenloom.runtime import Module
from tenloom.target import Target


def native_calls(function: Function) -> dict[ForeignCall, Callable[..., Any]]:
    """What runs each call that `function` makes to C or to an LLVM intrinsic."""
    calls = [
        call for call in foreign_calls(function) if call.language in (Language.C, Language.LLVM)
    ]
    in_c = defined_only_in_c(function)
    runners: dict[ForeignCall, Callable[..., Any]] = {}
    for compile_, imports, own in (
        (CModule, replace(function, llvm_imports=()), [x for x in calls if x.name in in_c]),
        (compile_function, function, [x for x in calls if x.name not in in_c]),
    ):
        if own:
            trampoline = _Trampoline(imports, own, compile_)
            runners |= {call: partial(trampoline.run, n) for n, call in enumerate(own)}
    return runners


class _Trampoline:
    """A kernel that makes the call with a given number. Values travel in an array for each type."""

    def __init__(
        self,
        function: Function,
        calls: Sequence[ForeignCall],
        compile_: Callable[[Function, Target], Module],
    ) -> None:
        self._calls, self._used = calls, with_used_results(function)
        counts: Counter[DType] = Counter()
        for call in calls:
            counts |= Counter(value.dtype for value in (call, *call.args))
        self._counts = counts
        buffers = {t: Buffer(t, t, (IntImm(INDEX, count),)) for t, count in counts.items()}
        number = Var("number")
        body = [If(ops.equal(number, n), (self._made(x, buffers),)) for n, x in enumerate(calls)]
        kernel = replace(function, params=(number, *buffers.values()), body=tuple(body))
        self._module = compile_(kernel, Target("llvm"))

    def _made(self, call: ForeignCall, buffers: dict[DType, Buffer]) -> Stmt:
        # An intrinsic may demand that an operand is a constant, so those stay as they are.
        args = [
            Load(buffers[x.dtype], (IntImm(INDEX, slot),)) if x.free_vars or x.has_load else x
            for x, slot in zip(call.args, _slots(call.args), strict=True)
        ]
        made = call.with_operands(args)
        if call in self._used:
            return Store(buffers[call.dtype], (IntImm(INDEX, 0),), made)
        return Evaluate(made)

    def run(self, number: int, *values: Any) -> Any:
        call = self._calls[number]
        arrays = {
            dtype: np.zeros((count, dtype.lanes) if dtype.lanes > 1 else count, dtype.numpy)
            for dtype, count in self._counts.items()
        }
        for arg, slot, value in zip(call.args, _slots(call.args), values, strict=True):
            arrays[arg.dtype][slot] = value
        self._module(number, *arrays.values())
        return arrays[call.dtype][0]


def _slots(args: Sequence[Expr]) -> list[int]:
    """Where each argument is, among those of its type."""
    return [sum(x.dtype == arg.dtype for x in args[:n]) for n, arg in enumerate(args)]
