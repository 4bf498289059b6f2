"""The two functions through which the runtime reaches a kernel, whatever its parameters.

Both take `slots`: a 64-bit word for each parameter, then one for each size. A word is an array's
address, an integer, a float32 or float64 as a double, or the bits of a 16-bit float.

    i1 @tenloom_solve(ptr %slots, ptr %shapes)
        `shapes` points to each array's extents, by parameter. Stores the sizes and returns true
        if every extent then fits. False leaves the verdict to `Signature.bind`.
    i32 @tenloom_run(ptr %slots, ptr %failure)
        Calls the kernel.
"""

from __future__ import annotations

from tenloom.codegen.llvm import values
from tenloom.codegen.llvm.arithmetic import INTEGER_OPCODES
from tenloom.codegen.llvm.builder import Builder, Module, Operand
from tenloom.codegen.llvm.values import I1, I32, I64, NO, PTR, VOID, Type, Value, constant
from tenloom.ir import expr as e
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import HANDLE, INDEX, as_dtype
from tenloom.ir.expr import Expr, IntImm, SizeVar, Var
from tenloom.ir.function import Function
from tenloom.ir.visit import walk
from tenloom.runtime.native import RUN, SOLVE
from tenloom.runtime.shapes import Equation, array_shape
from tenloom.runtime.signature import Signature
from tenloom.runtime.support.float_mode import (
    FLUSH_SUBNORMALS,
    FLUSHES_SUBNORMALS,
    float_mode_functions,
)
from tenloom.target import Target

_SLOTS, _SHAPES, _FAILURE = (Value(PTR, name) for name in ("%slots", "%shapes", "%failure"))
# Optimizing these functions would cost more at each build than it saves in a million calls.
_UNOPTIMIZED = "noinline", "optnone"


def emit_entry(signature: Signature, kernel: str | int, target: Target) -> str:
    """LLVM IR that reaches `kernel`: a symbol of the same module, or a C function's address."""
    module = Module(target)
    _define_run(signature.function, kernel, Builder(module))
    return emit_solver(signature, target) + module.text()


def emit_solver(signature: Signature, target: Target) -> str:
    """LLVM IR that defines `tenloom_solve`."""
    module = Module(target)
    _Solver(signature, Builder(module)).define()
    return module.text()


def _word(code: Builder, kind: Type, array: Value, index: int) -> Value:
    return code.load(kind, code.element_pointer(array, I64, index, inbounds=False), 8)


def _define_run(function: Function, kernel: str | int, code: Builder) -> None:
    is_c, args = isinstance(kernel, int), []
    for slot, param in enumerate((*function.params, *function.sizes)):
        dtype = HANDLE if isinstance(param, Buffer) else param.dtype
        dtype = as_dtype("uint16") if dtype.is_half else dtype
        kind = values.memory_type(dtype)
        # Every target is little-endian, so a narrow integer is at the start of its word.
        word = _word(code, Type("double") if kind.is_float else kind, _SLOTS, slot)
        value = code.cast("fptrunc", word, kind.element)
        args.append(f"{kind}{values.extension(dtype) if is_c else ''} {value.ref}")
    callee = constant(PTR, kernel).ref if isinstance(kernel, int) else values.global_name(kernel)
    flushes = bool(function.attrs.get(FLUSHES_SUBNORMALS))
    if flushes:
        code.module.include(float_mode_functions(code.module.target.triple))
        mode = code.call(I32, "@float_mode")
        code.call(VOID, "@set_float_mode", code.op("or", mode, FLUSH_SUBNORMALS))
    status = code.call(I32, callee, *args, _FAILURE)
    if flushes:
        code.call(VOID, "@set_float_mode", mode)
    code.write(f"ret {status}")
    code.define(f"i32 @{RUN}", map(str, (_SLOTS, _FAILURE)), *_UNOPTIMIZED)


class _Solver:
    """Writes `tenloom_solve`. It answers false to whatever is unusual, overflow included."""

    def __init__(self, signature: Signature, code: Builder) -> None:
        self.code = code
        self.fits = constant(I1, 1)
        function = signature.function
        self.slots = {x: slot for slot, x in enumerate((*function.params, *function.sizes))}
        self.values: dict[Expr, Value] = {}

        for equation in signature.solver.plan:
            self.solve(equation)
        exact = {(x.buffer, x.axis) for x in signature.solver.plan if x.is_plain}
        for buffer in function.buffers:
            for axis, extent in enumerate(array_shape(buffer)):
                if (buffer, axis) not in exact:
                    self.check(extent, self.length(buffer, axis))

    def define(self) -> None:
        self.code.write(f"ret {self.fits}")
        self.code.define(f"i1 @{SOLVE}", map(str, (_SLOTS, _SHAPES)), *_UNOPTIMIZED)

    def require(self, predicate: str, a: Value, b: Operand) -> None:
        self.fits = self.code.op("and", self.fits, self.code.compare(predicate, a, b))

    def length(self, buffer: Buffer, axis: int) -> Value:
        return _word(self.code, I64, _word(self.code, PTR, _SHAPES, self.slots[buffer]), axis)

    def solve(self, equation: Equation) -> None:
        value = self.length(equation.buffer, equation.axis)
        if not equation.is_plain:
            self.require("ne", value, 0)  # An empty axis may not settle the size.
            rest = self.arithmetic("sub", value, self.evaluate(equation.offset))
            value = self.floor_divide(rest, self.evaluate(equation.coefficient))
            if isinstance(equation.var, SizeVar):
                self.require("sge", value, 0)
        self.values[equation.var] = value
        slot = self.code.element_pointer(_SLOTS, I64, self.slots[equation.var], inbounds=False)
        self.code.store(value, slot, 8)

    def check(self, extent: Expr, length: Value) -> None:
        expected = self.evaluate(extent)
        if extent.operands:
            expected = self.code.intrinsic("smax", expected, 0)
        self.require("eq", length, expected)

    def evaluate(self, extent: Expr) -> Value:
        for node in walk(extent, enter=lambda node: node not in self.values):
            self.values[node] = self.operation(node)
        return self.values[extent]

    def operation(self, node: Expr) -> Value:
        operands = [self.values[operand] for operand in node.operands]
        match node:
            case Var() if node.dtype.is_integer:
                return _word(self.code, I64, _SLOTS, self.slots[node])
            case IntImm(_, value) if node.dtype == INDEX:
                return constant(I64, value)
            case e.Cast(_, Var()) if node.dtype == INDEX:
                return operands[0]
            case e.Add() | e.Sub() | e.Mul() if node.dtype == INDEX:
                return self.arithmetic(INTEGER_OPCODES[type(node)], *operands)
            case e.Min() | e.Max() if node.dtype == INDEX:
                return self.code.intrinsic(f"s{node.symbol}", *operands)
            case e.FloorDiv() if node.dtype == INDEX:
                return self.floor_divide(*operands)
            case e.FloorMod() if node.dtype == INDEX:
                whole = self.arithmetic("mul", self.floor_divide(*operands), operands[1])
                return self.arithmetic("sub", operands[0], whole)
        self.fits = NO
        return constant(I64, 0)

    def arithmetic(self, opcode: str, a: Value, b: Value) -> Value:
        result, overflowed = self.code.checked(opcode, a, b)
        self.fits = self.code.op("and", self.fits, self.code.op("xor", overflowed, 1))
        return result

    def floor_divide(self, a: Value, b: Value) -> Value:
        """Unsigned division rounds down, and cannot trap once the divisor is kept from zero."""
        self.require("sge", a, 0)
        self.require("sgt", b, 0)
        return self.code.op("udiv", a, self.code.intrinsic("smax", b, 1))
