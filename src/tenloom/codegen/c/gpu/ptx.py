"""PTX instructions, as CUDA C's inline assembly."""

from __future__ import annotations

from tenloom.codegen.c.expressions import evaluate
from tenloom.codegen.c.frame import FunctionState
from tenloom.ir.expr import Expr, Load
from tenloom.ir.foreign import Address, ForeignCall
from tenloom.target.instructions import INSTRUCTIONS, Operand

# A value's constraint, and how C passes it.
_INPUTS = {
    Operand.WORD: '"r"((unsigned)({}))',
    Operand.SHARED: '"r"((unsigned)__cvta_generic_to_shared({}))',
    Operand.GLOBAL: '"l"(__cvta_generic_to_global({}))',
}


def inline_assembly(call: ForeignCall, frame: FunctionState) -> list[str]:
    """One that touches memory says so, which keeps it on its side of each barrier."""
    instruction = INSTRUCTIONS[call.name]
    pairs = list(zip(instruction.operands, call.args, strict=True))
    values = [frame.lanes.of(x if kind in _INPUTS else _register(x)) for kind, x in pairs]
    lines, codes = evaluate(frame, values)
    outputs, inputs = [], []
    for (kind, _), value, code in zip(pairs, values, codes, strict=True):
        if kind in _INPUTS:
            inputs.append(_INPUTS[kind].format(code))
        else:
            mode, register = "+" if kind is Operand.TOTAL else "=", "rf"[value.dtype.is_float]
            outputs.append(f'"{mode}{register}"({code})')
    clobbers = ' : "memory"' * (Operand.SHARED in instruction.operands)
    text = f'asm volatile("{instruction.opcode} {instruction.syntax};"'
    return [*lines, text, f"  : {', '.join(outputs)}", f"  : {', '.join(inputs)}{clobbers});"]


def _register(address: Expr) -> Expr:
    assert isinstance(address, Address)
    return Load(address.buffer, address.indices)
