"""Running a program in Python: for GPUs, C, the interpreter, and kernels that call Python."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tenloom.errors import BoundsError
from tenloom.ir.dtype import INT64, as_dtype
from tenloom.ir.expr import Expr, Var
from tenloom.relax.backend import program as p
from tenloom.relax.backend.arguments import Parameters
from tenloom.relax.backend.failures import in_step, refusal
from tenloom.relax.backend.memories import Extents, HostMemory
from tenloom.relax.backend.program import Home, Program, Value
from tenloom.runtime.module import Module
from tenloom.runtime.shapes import evaluate


class Executor:
    """A program with all that it calls and reads. Each call has a workspace of blocks to itself."""

    def __init__(
        self,
        program: Program,
        kernels: Mapping[str, Module],
        constants: Sequence[Any],
        memory: HostMemory,
    ) -> None:
        self.program, self.kernels, self.memory = program, kernels, memory
        self.constants = list(map(memory.block_of, constants))
        self.idle: list[list[Any]] = []

    def function(self, parameters: Parameters) -> Callable[..., tuple[Any, ...]]:
        """A function from flat arguments to flat results."""
        return lambda *args: Run(self, parameters, args).results()


class Run:
    """One call of a program."""

    def __init__(self, executor: Executor, parameters: Parameters, args: Sequence[Any]) -> None:
        self._executor, self._memory = executor, executor.memory
        arrays = parameters.arrays(args)
        self._sizes: dict[Expr, int] = {}  # The variables, and what has been worked out from them.
        self._variables: dict[Var, Any] = parameters.sizes(arrays)
        self._blocks: list[Any] = []
        inputs = zip(executor.program.inputs, arrays, strict=True)
        self._homes = {
            Home.PARAMETER: [x.dtype and self._memory.block_of(array) for x, array in inputs],
            Home.CONSTANT: executor.constants,
        }

    def results(self) -> tuple[Any, ...]:
        """Run the program."""
        program, idle = self._executor.program, self._executor.idle
        try:
            self._blocks = idle.pop()
        except IndexError:
            self._blocks = [None] * program.block_count
        try:
            self._homes[Home.BLOCK] = self._blocks
            self._run(program.body)
            return tuple(map(self._taken, program.outputs))
        finally:
            idle.append(self._blocks)

    def copy_state(self) -> None:
        """Let the call write copies of its state, and leave the arguments as they are."""
        blocks, program = self._homes[Home.PARAMETER], self._executor.program
        for place in program.state:
            copy = self._memory.block(length := self.bytes_in(program.inputs[place]))
            self._memory.copy(blocks[place], copy, length)
            blocks[place] = copy

    def size(self, size: Expr) -> int:
        """The present value of a size."""
        if size not in self._sizes:
            self._sizes[size] = evaluate(size, self._variables)
        return self._sizes[size]

    def bytes_in(self, value: Value) -> int:
        """The present length of a tensor."""
        return math.prod(self._shape(value)) * value.itemsize

    def call(self, step: p.KernelCall, args: Sequence[Any]) -> None:
        """Call the kernel of a step."""
        kernel = self._executor.kernels[step.kernel]
        try:
            kernel(*args)
        except BoundsError as error:
            error.args = (in_step(str(error), self._executor.program, step, kernel.prototype),)
            raise

    def _run(self, body: Sequence[p.Instruction]) -> None:
        blocks = self._blocks
        for instruction in body:
            match instruction:
                case p.KernelCall(_, args):
                    self.call(instruction, list(map(self._argument, args)))
                case p.Allocate(value):
                    self._reserve(value.place, self.bytes_in(value))
                case p.Require(condition, _, message):
                    sides = map(self.size, condition.operands)
                    if not (self.size(condition) and all(map(INT64.holds, sides))):
                        shown = [self.size(part) for part in message if isinstance(part, Expr)]
                        raise refusal(instruction, shown)
                case p.Read(variables, source):
                    dtype = as_dtype(source.dtype)
                    elements = self._memory.elements(self._block(source), len(variables), dtype)
                    self._assign(variables, list(map(INT64.wrap, elements)))
                case p.Assign(variables, sizes):
                    self._assign(variables, list(map(self.size, sizes)))
                case p.Copy(block, source, position):
                    length = self.bytes_in(source)
                    offset = length * self.size(position)
                    self._reserve(block, offset + length, kept=offset)
                    self._memory.copy(self._block(source), blocks[block], length, offset)
                case p.Commit(state, source):
                    self._memory.copy(self._block(source), self._block(state), self.bytes_in(state))
                case p.Swap(first, second):
                    blocks[first], blocks[second] = blocks[second], blocks[first]
                case p.Branch(condition, then, otherwise):
                    self._run(then if self.size(condition) else otherwise)
                case p.Loop(condition, inner):
                    while self.size(condition):
                        self._run(inner)

    def _assign(self, variables: Sequence[Var], values: Sequence[int]) -> None:
        self._variables.update(zip(variables, values, strict=True))
        self._sizes.clear()

    def _shape(self, value: Value) -> Extents:
        return tuple(map(self.size, value.shape))

    def _block(self, value: Value) -> Any:
        return self._homes[value.home][value.place]

    def _argument(self, arg: Value | Expr) -> Any:
        if isinstance(arg, Expr):
            return self.size(arg)
        return self._memory.within(self._block(arg), self._shape(arg), as_dtype(arg.dtype))

    def _reserve(self, block: int, size: int, kept: int = 0) -> None:
        """Grow a block, with its first `kept` bytes. A stack doubles, to grow in linear time."""
        old = self._blocks[block]
        if old is None or old.size < size:
            if not kept:
                self._blocks[block] = old = None  # Its memory may be needed for the new one.
            self._blocks[block] = self._memory.block(max(size, 2 * kept))
            if kept:
                self._memory.copy(old, self._blocks[block], kept)

    def _taken(self, value: Value) -> Any:
        """A result, in memory of just its length that no later call has."""
        if value.dtype is None:
            return self._shape(value)
        block, length = self._blocks[value.place], self.bytes_in(value)
        if block.size == length:
            self._blocks[value.place] = None
        else:
            self._memory.copy(block, block := self._memory.block(length), length)
        return self._memory.within(block, self._shape(value), as_dtype(value.dtype))
