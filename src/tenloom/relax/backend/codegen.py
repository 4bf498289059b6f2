"""A program as one function of LLVM IR, with the entry points of a kernel.

    i32 @tenloom_run(ptr %slots, ptr %failure)

`slots` has the parameters and their sizes, as for a kernel. The function writes the results after
those: for a tensor its memory, which the caller must give to `tenloom_free`, and for each its
extents. A failure's first word also has the place of the instruction, above its low 32 bits.

    void @tenloom_release()              frees the scratch that is kept between calls

Whoever links it provides the runtime, each kernel's `tenloom_run` under a symbol of its own, and a
table of the constants' addresses as `tenloom_constants`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

from tenloom.codegen.llvm import arithmetic
from tenloom.codegen.llvm.builder import Builder, Module
from tenloom.codegen.llvm.expressions import operation
from tenloom.codegen.llvm.values import (
    I8,
    I32,
    I64,
    NO,
    PTR,
    VOID,
    Type,
    constant,
    literal,
    memory_type,
)
from tenloom.codegen.llvm.values import Value as Register
from tenloom.ir import expr as e
from tenloom.ir.dtype import INDEX, as_dtype
from tenloom.ir.expr import Expr, Var
from tenloom.ir.visit import walk
from tenloom.relax.backend import program as p
from tenloom.relax.backend.program import Home, Program, Value
from tenloom.runtime.native import RUN
from tenloom.runtime.slots import ALLOCATION_FAILED
from tenloom.runtime.support.scratch import IDLE_WORKSPACES
from tenloom.target import Target

RELEASE, CONSTANTS = "tenloom_release", "tenloom_constants"
PLACE_SHIFT = 32
REFUSED = 1  # The cause that a `Require` reports.

_SLOTS, _FAILURE, _IDLE = (Register(PTR, name) for name in ("%slots", "%failure", "@idle"))
_BLOCK = Type("{ptr, i64}")
# Optimizing would take far longer than it could save: nearly all of this is calls.
_UNOPTIMIZED = "noinline", "optnone"
_DECLARATIONS = f"""\
@idle = internal global [{IDLE_WORKSPACES} x ptr] zeroinitializer
@{CONSTANTS} = external constant [0 x ptr]
declare ptr @tenloom_workspace_take(ptr, i64)
declare void @tenloom_workspace_return(ptr, i64, ptr)
declare void @tenloom_workspace_clear(ptr, i64)
declare i32 @tenloom_poll(ptr, ptr)
declare i32 @tenloom_reserve(ptr, i64, i64, i64, ptr)"""


def step_symbol(number: int) -> str:
    """The symbol for one of several kernels."""
    return f"tenloom_step.{number}"


def emit_program(program: Program, symbols: Mapping[str, str], target: Target) -> str:
    """The text of a module that defines `tenloom_run` and `tenloom_release`."""
    module = Module(target)
    module.include(_DECLARATIONS)
    _Function(program, symbols, Builder(module)).define()
    code = Builder(module)
    code.call(VOID, "@tenloom_workspace_clear", _IDLE, constant(I64, program.block_count))
    code.write("ret void")
    code.define(f"void @{RELEASE}", [], *_UNOPTIMIZED)
    return module.text()


class _Size(NamedTuple):
    value: Register
    has_overflowed: Register


class _Function:
    def __init__(self, program: Program, symbols: Mapping[str, str], code: Builder) -> None:
        self._program, self._code = program, code
        self._places = {x: place for place, x in enumerate(program.instructions)}
        self._symbols = {name: f"@{symbols[name]}" for name in program.kernels}
        self._sizes = p.prototype(program.name, program.inputs).sizes
        self._cells = {x: self._slot(n) for n, x in enumerate(self._sizes, len(program.inputs))}
        self._known: dict[Expr, _Size] = {}  # What holds on every way to the current block.
        widest = max((len(x.args) + len(x.sizes) for x in program.steps), default=0)
        self._arguments = code.alloca(8 * widest, 8, "arguments")
        self._place, self._second = code.alloca(8, 8, "place"), code.alloca(8, 8, "second")
        for cell in self._place, self._second:
            code.store(constant(I64, 0), cell, 8)
        self._blocks = constant(I64, program.block_count)
        self._workspace = code.call(PTR, "@tenloom_workspace_take", _IDLE, self._blocks)

    def define(self) -> None:
        code = self._code
        code.module.include(*(f"declare i32 {x}(ptr, ptr)" for x in self._symbols.values()))
        with code.unless(code.compare("ne", self._workspace, 0)):
            code.store(constant(I64, ALLOCATION_FAILED % (1 << PLACE_SHIFT)), _FAILURE, 8)
            code.write("ret i32 1")
        self._body(self._program.body)
        self._hand_over()
        self._leave(0)
        code.start("failed")
        cause = code.op("and", code.load(I64, _FAILURE, 8), (1 << PLACE_SHIFT) - 1)
        place = code.op("shl", code.load(I64, self._place, 8), PLACE_SHIFT)
        code.store(code.op("or", place, cause), _FAILURE, 8)
        self._leave(1)
        code.define(f"i32 @{RUN}", map(str, (_SLOTS, _FAILURE)), *_UNOPTIMIZED)

    def _leave(self, status: int) -> None:
        self._code.call(VOID, "@tenloom_workspace_return", _IDLE, self._blocks, self._workspace)
        self._code.write(f"ret i32 {status}")

    def _hand_over(self) -> None:
        words = []
        for value in self._program.outputs:
            if value.dtype:
                words.append(self._address(value))
                self._code.store(Register(_BLOCK, "zeroinitializer"), self._block(value.place), 8)
            words += map(self._size, value.shape)
        self._store(words, _SLOTS, len(self._program.inputs) + len(self._sizes))

    def _body(self, body: Sequence[p.Instruction]) -> None:
        for instruction in body:
            if isinstance(instruction, p.Require | p.Allocate | p.KernelCall | p.Copy):
                self._code.store(constant(I64, self._places[instruction]), self._place, 8)
            self._instruction(instruction)

    def _instruction(self, instruction: p.Instruction) -> None:
        code = self._code
        match instruction:
            case p.KernelCall(kernel, args, sizes):
                words = [self._address(x) if isinstance(x, Value) else self._size(x) for x in args]
                self._store([*words, *map(self._size, sizes)], self._arguments)
                self._succeed(code.call(I32, self._symbols[kernel], self._arguments, _FAILURE))
            case p.Allocate(value):
                self._reserve(value.place, self._bytes(value), constant(I64, 0))
            case p.Require():
                self._require(instruction)
            case p.Read(variables, source):
                self._assign(variables, self._elements(source, len(variables)))
            case p.Assign(variables, sizes):
                self._assign(variables, list(map(self._size, sizes)))
            case p.Copy(block, source, position):
                length = self._bytes(source)
                offset = code.op("mul", length, self._size(position))
                self._reserve(block, code.op("add", offset, length), offset)
                target = code.element_pointer(code.load(PTR, self._block(block), 8), I8, offset)
                code.call(VOID, "@llvm.memcpy", target, self._address(source), length, "i1 false")
            case p.Commit(state, source):
                ends = map(self._address, (state, source))
                code.call(VOID, "@llvm.memcpy", *ends, self._bytes(state), "i1 false")
            case p.Swap(first, second):
                one, other = self._block(first), self._block(second)
                held = code.load(_BLOCK, one, 8)
                code.store(code.load(_BLOCK, other, 8), one, 8)
                code.store(held, other, 8)
            case p.Branch(condition, then, otherwise):
                first_side, second_side, after = map(code.label, ("then", "else", "after"))
                code.branch(code.compare("ne", self._size(condition), 0), first_side, second_side)
                self._region(first_side, then, after)
                self._region(second_side, otherwise, after)
                self._start(after)
            case p.Loop(condition, body):
                test, trip, poll, after = map(code.label, ("test", "trip", "poll", "after"))
                code.jump(test)
                self._start(test)
                code.branch(code.compare("ne", self._size(condition), 0), trip, after)
                self._region(trip, body, poll)
                code.start(poll)
                self._succeed(code.call(I32, "@tenloom_poll", self._second, _FAILURE))
                code.jump(test)
                self._start(after)

    def _start(self, label: str) -> None:
        self._known.clear()
        self._code.start(label)

    def _region(self, label: str, body: Sequence[p.Instruction], successor: str) -> None:
        self._start(label)
        self._body(body)
        self._code.jump(successor)

    def _succeed(self, status: Register) -> None:
        code, passed = self._code, self._code.label("passed")
        code.branch(code.compare("eq", status, 0), passed, "failed")
        code.start(passed)

    def _reserve(self, block: int, size: Register, kept: Register) -> None:
        args = self._workspace, constant(I64, block), size, kept, _FAILURE
        self._succeed(self._code.call(I32, "@tenloom_reserve", *args))

    def _require(self, check: p.Require) -> None:
        code, (holds, has_overflowed) = self._code, self._evaluated(check.condition)
        known = dict(self._known)
        with code.unless(code.select(has_overflowed, NO, holds)):
            shown = [self._size(part) for part in check.message if isinstance(part, Expr)]
            self._store([constant(I64, REFUSED), *shown], _FAILURE)
            code.jump("failed")
        self._known = known

    def _elements(self, source: Value, count: int) -> list[Register]:
        code, dtype, address = self._code, as_dtype(source.dtype), self._address(source)
        kind = memory_type(dtype)
        elements = [
            code.load(kind, code.element_pointer(address, kind, n), 1) for n in range(count)
        ]
        return [code.cast("sext" if dtype.is_signed else "zext", x, "i64") for x in elements]

    def _assign(self, variables: Sequence[Var], values: Sequence[Register]) -> None:
        for var, value in zip(variables, values, strict=True):
            if var not in self._cells:
                self._cells[var] = self._code.alloca(8, 8, var.name)
            self._code.store(value, self._cells[var], 8)
        self._known.clear()

    def _store(self, words: Sequence[Register], array: Register, start: int = 0) -> None:
        for position, word in enumerate(words, start):
            self._code.store(word, self._code.element_pointer(array, I64, position), 8)

    def _slot(self, number: int) -> Register:
        return self._code.element_pointer(_SLOTS, I64, number)

    def _block(self, number: int) -> Register:
        return self._code.element_pointer(self._workspace, _BLOCK, number)

    def _address(self, value: Value) -> Register:
        if value.home is Home.CONSTANT:
            cell = self._code.element_pointer(Register(PTR, f"@{CONSTANTS}"), PTR, value.place)
        else:
            cell = (self._block if value.home is Home.BLOCK else self._slot)(value.place)
        return self._code.load(PTR, cell, 8)

    def _bytes(self, value: Value) -> Register:
        size: Expr = e.IntImm(INDEX, value.itemsize)
        for extent in value.shape:
            size = e.Mul(size, extent)
        return self._size(size)

    def _size(self, size: Expr) -> Register:
        return self._evaluated(size).value

    def _evaluated(self, size: Expr) -> _Size:
        if size not in self._known:
            for node in walk(size, enter=lambda node: node not in self._known):
                self._known[node] = self._operation(node)
        return self._known[size]

    def _operation(self, node: Expr) -> _Size:
        code, operands = self._code, [self._known[x].value for x in node.operands]
        flags = [self._known[x].has_overflowed for x in node.operands]
        match node:
            case Var():
                value = code.load(I64, self._cells[node], 8)
            case e.IntImm() | e.FloatImm():
                value = literal(node.dtype, node.value)
            case e.Add() | e.Sub() | e.Mul() if node.dtype == INDEX:
                value, flag = code.checked(arithmetic.INTEGER_OPCODES[type(node)], *operands)
                flags.append(flag)
            case e.Select():  # The side that is not chosen does no harm.
                value, flags[1:] = code.select(*operands), [code.select(operands[0], *flags[1:])]
            case _:
                value = operation(code, node, operands)
        return _Size(value, reduce(partial(code.op, "or"), [x for x in flags if x != NO] or [NO]))
