"""PTX instructions, as CUDA C's inline assembly."""

from __future__ import annotations

from tenloom.codegen.c.expressions import evaluate
from tenloom.codegen.c.frame import FunctionState
from tenloom.ir.foreign import Address, ForeignCall
from tenloom.target.instructions import INSTRUCTIONS, Operand

# An input's constraint, and how C passes its value or its element.
_INPUTS = {
    Operand.WORD: '"r"((unsigned)({}))',
    Operand.CONSTANT: '"n"({})',
    Operand.SHARED: '"r"((unsigned)__cvta_generic_to_shared(&{}))',
    Operand.GLOBAL: '"l"(__cvta_generic_to_global(&{}))',
}


def inline_assembly(call: ForeignCall, frame: FunctionState) -> list[str]:
    """The call's addresses of a thread's own memory become the registers that it writes."""
    instruction = INSTRUCTIONS[call.name]
    parts = [x.buffer.offset(x.indices) if isinstance(x, Address) else x for x in call.args]
    lines, codes = evaluate(frame, [frame.lanes.of(part) for part in parts])
    outputs, inputs = [], []
    for kind, arg, code in zip(instruction.operands, call.args, codes, strict=True):
        memory = frame.lanes.memory(arg.buffer) if isinstance(arg, Address) else None
        operand = f"{frame.names.read(memory)}[{code}]" if memory else code
        if memory is None or kind in _INPUTS:
            inputs.append(_INPUTS[kind].format(operand))
        else:
            mode, register = "+" if kind is Operand.TOTAL else "=", "rf"[memory.dtype.is_float]
            outputs.append(f'"{mode}{register}"({operand})')
    clobbers = ['"memory"'] * instruction.orders_memory
    sections = " : ".join(", ".join(x) for x in (outputs, inputs, clobbers)).rstrip(" :")
    return [*lines, f'asm volatile("{instruction.text}"', f"  : {sections});"]
