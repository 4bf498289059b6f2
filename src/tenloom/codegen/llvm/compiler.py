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

    def __init__(self, text: str, target: Target) -> None:
        from tenloom.codegen.llvm import toolchain

        self._text = text
        self._target = target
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
        with toolchain.parsed(machine, self._text) as module:
            toolchain.optimize(machine, module)
            return finish(machine, module)


def compile_ir(text: str, target: Target) -> Compiled:
    """Compile a module that tenloom wrote. Any thread may call this."""
    return Compiled(text, target)
