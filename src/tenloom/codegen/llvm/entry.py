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

from tenloom.ir import expr as e
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import Expr, IntImm, SizeVar, Var
from tenloom.ir.function import Function
from tenloom.ir.visit import walk
from tenloom.runtime.native import RUN, SOLVE
from tenloom.runtime.shapes import Equation, array_shape
from tenloom.runtime.signature import Signature

_OVERFLOWING: dict[type[Expr], str] = {e.Add: "sadd", e.Sub: "ssub", e.Mul: "smul"}


def emit_entry(signature: Signature, symbol: str) -> str:
    """LLVM IR to append to that of the kernel `symbol`."""
    return _Solver(signature).text() + _emit_run(signature.function, symbol)


class _Body:
    """Straight-line code."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def value(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def word(self, array: str, index: int) -> str:
        return self.value(f"getelementptr i64, ptr {array}, i64 {index}")

    def load(self, kind: str, array: str, index: int) -> str:
        return self.value(f"load {kind}, ptr {self.word(array, index)}")

    def function(self, head: str, result: str) -> str:
        # Optimizing these would cost more at each build than it saves in a million calls.
        body = "".join(f"  {line}\n" for line in [*self.lines, f"ret {result}"])
        return f"\ndefine {head} nounwind noinline optnone {{\n{body}}}\n"


def _emit_run(function: Function, symbol: str) -> str:
    body = _Body()
    args = []
    for slot, param in enumerate((*function.params, *function.sizes)):
        dtype = param.dtype
        if isinstance(param, Buffer) or dtype == "handle":
            args.append(f"ptr {body.load('ptr', '%slots', slot)}")
        elif dtype == "float64":
            args.append(f"double {body.load('double', '%slots', slot)}")
        elif dtype == "float32":
            wide = body.load("double", "%slots", slot)
            args.append(f"float {body.value(f'fptrunc double {wide} to float')}")
        else:
            kind = f"i{8 * dtype.itemsize}"  # Every target is little-endian.
            args.append(f"{kind} {body.load(kind, '%slots', slot)}")
    status = body.value(f'call i32 @"{symbol}"({", ".join([*args, "ptr %failure"])})')
    return body.function(f"i32 @{RUN}(ptr %slots, ptr %failure)", f"i32 {status}")


class _Solver:
    """Writes `tenloom_solve`. It answers false to whatever is unusual, overflow included."""

    def __init__(self, signature: Signature) -> None:
        self.body = _Body()
        self.fits = "true"
        function = signature.function
        self.slots = {x: slot for slot, x in enumerate((*function.params, *function.sizes))}
        self.values: dict[Expr, str] = {}
        for equation in signature.solver.plan:
            self.solve(equation)
        exact = {(x.buffer, x.axis) for x in signature.solver.plan if x.is_plain}
        for buffer in function.buffers:
            for axis, extent in enumerate(array_shape(buffer)):
                if (buffer, axis) not in exact:
                    self.check(extent, self.length(buffer, axis))

    def text(self) -> str:
        return self.body.function(f"i1 @{SOLVE}(ptr %slots, ptr %shapes)", f"i1 {self.fits}")

    def require(self, instruction: str) -> None:
        self.fits = self.body.value(f"and i1 {self.fits}, {self.body.value(instruction)}")

    def length(self, buffer: Buffer, axis: int) -> str:
        return self.body.load("i64", self.body.load("ptr", "%shapes", self.slots[buffer]), axis)

    def solve(self, equation: Equation) -> None:
        value = self.length(equation.buffer, equation.axis)
        if not equation.is_plain:
            # An empty axis may not settle the size.
            self.require(f"icmp ne i64 {value}, 0")
            rest = self.arithmetic("ssub", value, self.evaluate(equation.offset))
            value = self.floor_divide(rest, self.evaluate(equation.coefficient))
            if isinstance(equation.var, SizeVar):
                self.require(f"icmp sge i64 {value}, 0")
        self.values[equation.var] = value
        slot = self.body.word("%slots", self.slots[equation.var])
        self.body.lines.append(f"store i64 {value}, ptr {slot}")

    def check(self, extent: Expr, length: str) -> None:
        expected = self.evaluate(extent)
        if extent.operands:
            expected = self.extreme("smax", expected, "0")
        self.require(f"icmp eq i64 {length}, {expected}")

    def evaluate(self, extent: Expr) -> str:
        for node in walk(extent, enter=lambda node: node not in self.values):
            self.values[node] = self.operation(node)
        return self.values[extent]

    def operation(self, node: Expr) -> str:
        operands = [self.values[operand] for operand in node.operands]
        match node:
            case Var() if node.dtype.is_integer:
                return self.body.load("i64", "%slots", self.slots[node])
            case IntImm(_, value) if node.dtype == INDEX:
                return str(value)
            case e.Cast(_, Var()) if node.dtype == INDEX:
                return operands[0]
            case e.Add() | e.Sub() | e.Mul() if node.dtype == INDEX:
                return self.arithmetic(_OVERFLOWING[type(node)], *operands)
            case e.Min() | e.Max() if node.dtype == INDEX:
                return self.extreme("smin" if isinstance(node, e.Min) else "smax", *operands)
            case e.FloorDiv() if node.dtype == INDEX:
                return self.floor_divide(*operands)
            case e.FloorMod() if node.dtype == INDEX:
                whole = self.arithmetic("smul", self.floor_divide(*operands), operands[1])
                return self.arithmetic("ssub", operands[0], whole)
        self.fits = "false"
        return "0"

    def arithmetic(self, name: str, a: str, b: str) -> str:
        pair = self.body.value(f"call {{i64, i1}} @llvm.{name}.with.overflow.i64(i64 {a}, i64 {b})")
        self.require(f"xor i1 {self.body.value(f'extractvalue {{i64, i1}} {pair}, 1')}, true")
        return self.body.value(f"extractvalue {{i64, i1}} {pair}, 0")

    def extreme(self, name: str, a: str, b: str) -> str:
        return self.body.value(f"call i64 @llvm.{name}.i64(i64 {a}, i64 {b})")

    def floor_divide(self, a: str, b: str) -> str:
        """Unsigned division rounds down, and cannot trap once the divisor is kept from zero."""
        self.require(f"icmp sge i64 {a}, 0")
        self.require(f"icmp sgt i64 {b}, 0")
        return self.body.value(f"udiv i64 {a}, {self.extreme('smax', b, '1')}")
