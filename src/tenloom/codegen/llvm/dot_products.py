"""The call of a dot-product instruction."""

from __future__ import annotations

from tenloom.codegen.llvm.builder import Builder
from tenloom.codegen.llvm.values import Type, Value
from tenloom.target.dots import DotInstruction

_ELEMENTS = {"uint8": "i8", "int8": "i8", "int16": "i16", "bfloat16": "bfloat"}


def dot_product(
    code: Builder, instruction: DotInstruction, total: Value, first: Value, second: Value
) -> Value:
    """The factors are vectors of words. One narrower than a register is widened for the call."""
    machine, own = code.target.machine, total.type.lanes
    lanes, callee = machine.lanes(4), f"@llvm.{machine.dots[instruction]}"
    if own < lanes:
        order = [n % own for n in range(lanes)]
        total, first, second = (code.shuffle(x, order) for x in (total, first, second))
    kind = Type(_ELEMENTS[instruction.first], lanes * instruction.terms)
    factors = code.bitcast(first, kind), code.bitcast(second, kind)
    if instruction.adds:
        total = code.call(total.type, callee, total, *factors)
    else:
        total = code.op("add", total, code.call(total.type, callee, *factors))
    return code.shuffle(total, range(own)) if own < lanes else total
