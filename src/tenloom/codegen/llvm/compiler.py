"""From LLVM IR to machine code."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

from tenloom.target import Target

T = TypeVar("T")


class Compiled:
    """An optimized, position-independent object file, or PTX.

    Its IR and its assembly are seldom wanted, so each is made on request, by compiling again.
    """

    def __init__(self, text: str, target: Target, is_vectorized: bool) -> None:
        from tenloom.codegen.llvm import toolchain

        self._text = text
        self._target = target
        self._is_vectorized = is_vectorized
        self.object_code = self._compile(toolchain.object_code)

    @cached_property
    def optimized_ir(self) -> str:
        return self._compile(lambda machine, module: str(module))

    @cached_property
    def assembly(self) -> str:
        return self._compile(lambda machine, module: str(machine.emit_assembly(module)))

    def _compile(self, finish: Callable[[Any, Any], T]) -> T:
        from tenloom.codegen.llvm import toolchain

        machine = toolchain.machine(self._target.triple, self._target.cpu, self._target.features)
        optimize = toolchain.optimize_vectorized if self._is_vectorized else toolchain.optimize
        with toolchain.parsed(machine, self._text) as module:
            optimize(machine, module)
            return finish(machine, module)


def compile_ir(text: str, target: Target, is_vectorized: bool = False) -> Compiled:
    """Compile a module that tenloom wrote. Any thread may call this.

    One that `is_vectorized` has nothing left for LLVM to vectorize or to unroll in part.
    """
    return Compiled(text, target, is_vectorized)
