"""Writes the straight-line body of a floating-point function, at any number of lanes."""

from collections.abc import Iterable, Sequence

import numpy as np

from tenloom.codegen.llvm.values import Type, constant

# The name of an LLVM value, or a constant that every lane shares.
Operand = str | float


class FloatCode:
    """Each method appends instructions and returns the name of their result.

    No instruction carries a fast-math flag, so LLVM keeps every rounding as it is written here.
    """

    def __init__(self, element: str, lanes: int, fused: bool, avx512: bool = False) -> None:
        self.element = element
        self.width = 32 if element == "float" else 64
        self.fraction_bits = 23 if element == "float" else 52
        self.exponent_bias = 127 if element == "float" else 1023
        self.suffix = f"f{self.width}" if lanes == 1 else f"v{lanes}f{self.width}"
        self.can_scale = avx512 and lanes * self.width == 512
        self._lanes = lanes
        self._fused = fused
        self._float = Type(element, lanes)
        self._integer = Type(f"i{self.width}", lanes)
        self._lines: list[str] = []
        self._declarations: list[str] = []

    def finish(
        self, symbol: str, parameters: Sequence[str], result: str, element: str = ""
    ) -> tuple[str, ...]:
        """What the function needs, then its definition. It may take and give another `element`."""
        kind = Type(element or self.element, self._lanes)
        signature = f"{kind} @{symbol}({', '.join(f'{kind} {name}' for name in parameters)})"
        body = "\n  ".join([*self._lines, f"ret {kind} {result}"])
        definition = f"define internal {signature} alwaysinline nounwind {{\n  {body}\n}}"
        return (*self._declarations, definition)

    def arithmetic(self, opcode: str, *operands: Operand) -> str:
        return self._emit(f"{opcode} {self._float} {', '.join(map(self._value, operands))}")

    def add(self, a: Operand, b: Operand) -> str:
        return self.arithmetic("fadd", a, b)

    def sub(self, a: Operand, b: Operand) -> str:
        return self.arithmetic("fsub", a, b)

    def mul(self, a: Operand, b: Operand) -> str:
        return self.arithmetic("fmul", a, b)

    def div(self, a: Operand, b: Operand) -> str:
        return self.arithmetic("fdiv", a, b)

    def multiply_add(self, a: Operand, b: Operand, c: Operand) -> str:
        # `llvm.fmuladd` would let LLVM choose, and it need not choose alike for every width.
        return self.intrinsic("fma", a, b, c) if self._fused else self.add(self.mul(a, b), c)

    def polynomial(self, x: str, coefficients: Sequence[float]) -> Operand:
        """Horner's rule, on coefficients that start at the lowest power."""
        result: Operand = coefficients[-1]
        for coefficient in reversed(coefficients[:-1]):
            result = self.multiply_add(result, x, coefficient)
        return result

    def compare(self, predicate: str, a: Operand, b: Operand) -> str:
        return self.arithmetic(f"fcmp {predicate}", a, b)

    def select(self, condition: str, if_true: Operand, if_false: Operand) -> str:
        choices = self._arguments((if_true, if_false))
        return self._emit(f"select {Type('i1', self._lanes)} {condition}, {choices}")

    def at_least(self, x: str, low: float) -> str:
        """The greater of the two. NaN stays NaN."""
        return self.select(self.compare("olt", x, low), low, x)

    def at_most(self, x: str, high: float) -> str:
        """The lesser of the two. NaN stays NaN."""
        return self.select(self.compare("ogt", x, high), high, x)

    def to_bits(self, x: Operand) -> str:
        return self._emit(f"bitcast {self._float} {self._value(x)} to {self._integer}")

    def from_bits(self, bits: str) -> str:
        return self._emit(f"bitcast {self._integer} {bits} to {self._float}")

    def from_float32(self, x: str) -> str:
        return self._emit(f"fpext {Type('float', self._lanes)} {x} to {self._float}")

    def to_float32(self, x: str) -> str:
        return self._emit(f"fptrunc {self._float} {x} to {Type('float', self._lanes)}")

    def integer(self, opcode: str, a: str, b: str | int) -> str:
        """An instruction on integers as wide as the floats."""
        right = b if isinstance(b, str) else constant(self._integer, b).ref
        return self._emit(f"{opcode} {self._integer} {a}, {right}")

    def intrinsic(self, name: str, *operands: Operand) -> str:
        callee = f"@llvm.{name}.{self.suffix}"
        return self._emit(f"call {self._float} {callee}({self._arguments(operands)})")

    def scale(self, x: str, n: str) -> str:
        """`x * 2^n`, rounded once, where `can_scale`."""
        callee = f"@llvm.x86.avx512.mask.scalef.p{'s' if self.width == 32 else 'd'}.512"
        arguments = f"{self._arguments((x, n, x))}, i{self._lanes} -1, i32 4"
        return self._emit(f"call {self._float} {callee}({arguments})")

    def libm(self, name: str, *operands: Operand) -> str:
        """Call the C library once for each lane. Nothing reads `errno`, so the call is pure."""
        symbol = f"{name}f" if self.element == "float" else name
        head = f"{self.element} @{symbol}({', '.join([self.element] * len(operands))})"
        declaration = f"declare {head} nounwind willreturn memory(none)"
        return self.each_lane(symbol, [declaration], *operands)

    def each_lane(self, symbol: str, declarations: Iterable[str], *operands: Operand) -> str:
        """Call a scalar function, which `declarations` declare or define, once for each lane."""
        callee = f"{self.element} @{symbol}"
        self._declarations += declarations

        def call(values: Iterable[str]) -> str:
            # Without `nobuiltin`, LLVM works out a call on constants itself and may round it
            # differently, so unrolling a loop could change its result.
            arguments = ", ".join(f"{self.element} {value}" for value in values)
            return self._emit(f"call {callee}({arguments}) nobuiltin")

        values = [self._value(operand) for operand in operands]
        if self._lanes == 1:
            return call(values)
        result = "poison"
        for lane in range(self._lanes):
            value = call(
                self._emit(f"extractelement {self._float} {v}, i32 {lane}") for v in values
            )
            result = self._emit(
                f"insertelement {self._float} {result}, {self.element} {value}, i32 {lane}"
            )
        return result

    def _emit(self, instruction: str) -> str:
        name = f"%t{len(self._lines)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def _arguments(self, operands: Sequence[Operand]) -> str:
        return ", ".join(f"{self._float} {self._value(operand)}" for operand in operands)

    def _value(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        rounded = float(np.float32(operand)) if self.element == "float" else operand
        return constant(self._float, rounded).ref
