"""Writes the body of a floating-point function, at any number of lanes."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

import numpy as np

from tenloom.codegen.llvm.values import Type, Value, constant, sequence

# The name of an LLVM value, or a constant that every lane shares.
Operand = str | float

TABLE_LANES = 16

# Applies a scalar function to each lane. It seldom runs, so a CPU keeps it out of line.
_EACH_LANE = """define internal {V} @{symbol}({parameters}) {placement} nounwind memory(none) {{
entry:
  br label %lane
lane:
  %i = phi i32 [0, %entry], [%next, %lane]
  %before = phi {V} [poison, %entry], [%after, %lane]
  {extractions}
  %value = call {T} @{scalar}({arguments})
  %after = insertelement {V} %before, {T} %value, i32 %i
  %next = add i32 %i, 1
  %more = icmp ult i32 %next, {lanes}
  br i1 %more, label %lane, label %done
done:
  ret {V} %after
}}"""


class DoubleWord(NamedTuple):
    """A number with about twice a float's digits: the unevaluated sum of two floats."""

    high: Operand
    low: Operand


class FloatCode:
    """Each method appends instructions and returns the name of their result.

    No instruction carries a fast-math flag, so LLVM keeps every rounding as it is written here.
    """

    def __init__(
        self, element: str, lanes: int, fused: bool, avx512: bool = False, on_gpu: bool = False
    ) -> None:
        self.element = element
        self.width = 32 if element == "float" else 64
        self.fraction_bits = 23 if element == "float" else 52
        self.exponent_bias = 127 if element == "float" else 1023
        self.suffix = f"f{self.width}" if lanes == 1 else f"v{lanes}f{self.width}"
        # Adding this rounds a small number to an integer, which is then the sum's low bits.
        self.shifter = 1.5 * 2.0**self.fraction_bits
        self.can_scale = avx512 and lanes * self.width % 512 == 0
        self.can_look_up = avx512 and element == "float"
        self.is_fused = fused
        self.on_gpu = on_gpu
        self._lanes = lanes
        self._block = "entry"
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
        body = "\n  ".join(["entry:", *self._lines, f"ret {kind} {result}"])
        definition = f"define internal {signature} alwaysinline nounwind {{\n{body}\n}}"
        return (*self._declarations, definition)

    def arithmetic(self, opcode: str, *operands: Operand) -> str:
        return self.emit(f"{opcode} {self._float} {', '.join(map(self._value, operands))}")

    def add(self, a: Operand, b: Operand) -> str:
        return self.arithmetic("fadd", a, b)

    def sub(self, a: Operand, b: Operand) -> str:
        return self.arithmetic("fsub", a, b)

    def mul(self, a: Operand, b: Operand) -> str:
        return self.arithmetic("fmul", a, b)

    def div(self, a: Operand, b: Operand) -> str:
        return self.arithmetic("fdiv", a, b)

    def negate(self, x: Operand) -> str:
        return self.arithmetic("fneg", x)

    def size(self, x: Operand) -> str:
        return self.intrinsic("fabs", x)

    def with_sign(self, x: Operand, sign: Operand) -> str:
        return self.intrinsic("copysign", x, sign)

    def multiply_add(self, a: Operand, b: Operand, c: Operand) -> str:
        # `llvm.fmuladd` would let LLVM choose, and it need not choose alike for every width.
        return self.intrinsic("fma", a, b, c) if self.is_fused else self.add(self.mul(a, b), c)

    def cancelling_add(self, a: Operand, b: Operand, c: Operand) -> str:
        """`a * b + c` where the two nearly cancel, to full precision with or without FMA."""
        if self.is_fused:
            return self.multiply_add(a, b, c)
        product = self.exact_product(a, b)
        return self.add(self.add(product.high, c), product.low)

    def exact_product(self, a: Operand, b: Operand) -> DoubleWord:
        """Dekker's product, for factors that are far from overflow."""
        high = self.mul(a, b)
        low = self.negate(high)
        if self.is_fused:
            return DoubleWord(high, self.multiply_add(a, b, low))
        for x, y in itertools.product(self._halves(a), self._halves(b)):
            low = self.multiply_add(x, y, low)
        return DoubleWord(high, low)

    def exact_sum(self, larger: Operand, smaller: Operand) -> DoubleWord:
        """Fast2Sum. `larger` may also be zero."""
        high = self.add(larger, smaller)
        return DoubleWord(high, self.add(self.sub(larger, high), smaller))

    def terms(self, number: Fraction, count: int = 2) -> list[float]:
        """Floats that add up to nearly `number`, each the nearest to what the others leave."""
        first = self._rounded(float(number))
        return [first, *self.terms(number - Fraction(first), count - 1)] if count else []

    def short_terms(self, number: Fraction) -> tuple[float, float]:
        """`number` as a sum, whose first term is so short that it times an exponent is exact."""
        unit = 1 << (self.fraction_bits - self.exponent_bias.bit_length())
        high = round(float(number) * unit) / unit
        return high, float(number - Fraction(high))

    def polynomial(self, x: str, coefficients: Sequence[Operand]) -> Operand:
        """Horner's rule, on coefficients that start at the lowest power."""
        result: Operand = coefficients[-1]
        for coefficient in reversed(coefficients[:-1]):
            result = self.multiply_add(result, x, coefficient)
        return result

    def compare(self, predicate: str, a: Operand, b: Operand) -> str:
        return self.arithmetic(f"fcmp {predicate}", a, b)

    def select(self, condition: str, if_true: Operand, if_false: Operand) -> str:
        choices = self._arguments((if_true, if_false))
        return self.emit(f"select {Type('i1', self._lanes)} {condition}, {choices}")

    def either(self, *conditions: str) -> str:
        return reduce(lambda a, b: self.emit(f"or {Type('i1', self._lanes)} {a}, {b}"), conditions)

    def where(self, a: Operand, test: str, b: Operand, then: Operand, other: Operand) -> str:
        return self.select(self.compare(test, a, b), then, other)

    def at_least(self, x: str, low: float) -> str:
        """The greater of the two. NaN stays NaN."""
        return self.select(self.compare("olt", x, low), low, x)

    def at_most(self, x: str, high: float) -> str:
        """The lesser of the two. NaN stays NaN."""
        return self.select(self.compare("ogt", x, high), high, x)

    def to_bits(self, x: Operand) -> str:
        return self.emit(f"bitcast {self._float} {self._value(x)} to {self._integer}")

    def from_bits(self, bits: str) -> str:
        return self.emit(f"bitcast {self._integer} {bits} to {self._float}")

    def is_set(self, bits: str, bit: int) -> str:
        return self.integer("icmp ne", self.integer("and", bits, 1 << bit), 0)

    def flip_sign(self, x: str, bits: str, bit: int) -> str:
        """`x`, negated where one bit of some integers is set."""
        moved = self.integer("shl", bits, self.width - 1 - bit)
        sign = self.integer("and", moved, -1 << (self.width - 1))
        return self.from_bits(self.integer("xor", self.to_bits(x), sign))

    def from_float32(self, x: str) -> str:
        return self.emit(f"fpext {Type('float', self._lanes)} {x} to {self._float}")

    def to_float32(self, x: str) -> str:
        return self.emit(f"fptrunc {self._float} {x} to {Type('float', self._lanes)}")

    def integer(self, opcode: str, a: str, b: str | int) -> str:
        """An instruction on integers as wide as the floats."""
        right = b if isinstance(b, str) else constant(self._integer, b).ref
        return self.emit(f"{opcode} {self._integer} {a}, {right}")

    def intrinsic(self, name: str, *operands: Operand) -> str:
        callee = f"@llvm.{name}.{self.suffix}"
        return self.emit(f"call {self._float} {callee}({self._arguments(operands)})")

    def scale(self, x: str, n: str) -> str:
        """`x * 2^n`, rounded once, where `can_scale`."""
        return self._avx512("scalef", "{0}, {1}, {0}, {all}, i32 4", x, n)

    def exponent_and_significand(self, x: str) -> tuple[str, str]:
        """n and m, for which |x| = 2^n m with m in [1, 2), where `can_scale`."""
        exponent = self._avx512("getexp", "{0}, {0}, {all}, i32 4", x)
        return exponent, self._avx512("getmant", "{0}, i32 4, {0}, {all}, i32 4", x)

    def fix_up(self, result: str, x: str, table: int) -> str:
        """`result`, or what `table` has for the class of `x`, where `can_scale`."""
        cases = constant(Type(self._integer.element, 512 // self.width), table)
        return self._avx512("fixupimm", f"{{0}}, {{1}}, {cases}, i32 0, {{all}}, i32 4", result, x)

    def look_up(self, table: Sequence[float], bits: str) -> str:
        """The entry that the low bits choose, of `TABLE_LANES` in a register, if `can_look_up`."""
        row = Type("float", TABLE_LANES)
        entries = ", ".join(str(constant(Type("float"), self._rounded(x))) for x in table)
        if self._lanes == 1:
            index = self.integer("and", bits, TABLE_LANES - 1)
            return self.emit(f"extractelement {row} <{entries}>, i32 {index}")
        callee = "@llvm.x86.avx512.permvar.sf.512"
        return self._by_register(
            lambda row, index: f"call {row} {callee}({row} <{entries}>, {index})",
            Value(self._integer, bits),
        )

    def unless_rare(self, is_rare: str, usual: str, rare: Callable[[], str]) -> str:
        """`select(is_rare, rare(), usual)`, which skips `rare` if no lane needs it."""
        flags = Type("i1", self._lanes)
        # A lane that is masked off may be undefined, and a branch must not be.
        is_rare = self.emit(f"freeze {flags} {is_rare}")
        mask = self.emit(f"bitcast {flags} {is_rare} to i{self._lanes}")
        needed = self.emit(f"icmp ne i{self._lanes} {mask}, 0")
        needed = self.emit(f"call i1 @llvm.expect.i1(i1 {needed}, i1 false)")
        start, detour, end = self._block, f"rare{len(self._lines)}", f"join{len(self._lines)}"
        self._lines += [f"br i1 {needed}, label %{detour}, label %{end}", f"{detour}:"]
        mended = self.select(is_rare, rare(), usual)
        self._lines += [f"br label %{end}", f"{end}:"]
        self._block = end
        return self.emit(f"phi {self._float} [{usual}, %{start}], [{mended}, %{detour}]")

    def each_lane(self, scalar: str, definitions: Iterable[str], *operands: str) -> str:
        """Call the function `scalar`, which `definitions` define, once for each lane."""
        kind, symbol = self._float, f"{scalar}.x{self._lanes}"
        vector, names = f"<{self._lanes} x {self.element}>", "xy"[: len(operands)]
        loop = _EACH_LANE.format(
            V=vector,
            T=self.element,
            symbol=symbol,
            scalar=scalar,
            lanes=self._lanes,
            placement="alwaysinline" if self.on_gpu else "cold noinline",
            parameters=", ".join(f"{vector} %{n}s" for n in names),
            extractions="\n  ".join(f"%{n} = extractelement {vector} %{n}s, i32 %i" for n in names),
            arguments=", ".join(f"{self.element} %{n}" for n in names),
        )
        self._declarations += [*definitions, loop]
        vectors = [self.emit(f"bitcast {kind} {x} to {vector}") for x in operands]
        result = self.emit(
            f"call {vector} @{symbol}({', '.join(f'{vector} {x}' for x in vectors)})"
        )
        return self.emit(f"bitcast {vector} {result} to {kind}")

    def emit(self, instruction: str) -> str:
        name = f"%t{len(self._lines)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def _arguments(self, operands: Sequence[Operand]) -> str:
        return ", ".join(f"{self._float} {self._value(operand)}" for operand in operands)

    def _avx512(self, name: str, arguments: str, *operands: str) -> str:
        callee = f"@llvm.x86.avx512.mask.{name}.p{'s' if self.width == 32 else 'd'}.512"

        def call(row: Type, *parts: Value) -> str:
            return f"call {row} {callee}({arguments.format(*parts, all=f'i{row.lanes} -1')})"

        return self._by_register(call, *(Value(self._float, x) for x in operands))

    def _by_register(self, instruction: Callable[..., str], *operands: Value) -> str:
        """Apply an instruction of AVX-512 to each register's worth of the operands."""
        row, every, result = Type(self.element, 512 // self.width), range(self._lanes), "poison"
        for first in every[:: row.lanes]:
            lanes = [min(first + n, self._lanes - 1) for n in range(row.lanes)]
            parts = [
                Value(Type(x.type.element, row.lanes), self._shuffle(x.type, x.ref, x.ref, lanes))
                for x in operands
            ]
            found = self.emit(instruction(row, *parts))
            spread = self._shuffle(row, found, found, (n % row.lanes for n in every))
            chosen = (n + self._lanes * (n >= first) for n in every)
            result = self._shuffle(self._float, result, spread, chosen)
        return result

    def _shuffle(self, kind: Type, a: str, b: str, lanes: Iterable[int]) -> str:
        return self.emit(f"shufflevector {kind} {a}, {kind} {b}, {sequence('i32', lanes)}")

    def _halves(self, x: Operand) -> DoubleWord:
        """Veltkamp's split, into parts so short that their products are exact."""
        scaled = self.mul(x, 2.0 ** (self.fraction_bits // 2 + 1) + 1)
        high = self.sub(scaled, self.sub(scaled, x))
        return DoubleWord(high, self.sub(x, high))

    def _rounded(self, number: float) -> float:
        return float(np.float32(number)) if self.element == "float" else number

    def _value(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        return constant(self._float, self._rounded(operand)).ref
