"""What each precision means on a target: the types of the operands, the groups and the panels."""

from __future__ import annotations

from dataclasses import dataclass

from tenloom.errors import ArgumentError, TargetError, diagnosis
from tenloom.relax.precision.panels import Panels, panel_width
from tenloom.target import Target
from tenloom.target.dots import DotInstruction
from tenloom.target.machines import Cpu
from tenloom.topi.quantized.groups import LANES, Activations, Grouping

BITS = {"bfloat16": 16, "int8": 8, "int4": 4}

# With these, a language model diverges less than with 8 bits in plain groups of 32. A group costs
# two operations for each total, so only 4 bits, whose own error is far greater, have short ones.
_ROTATION, _LONGEST_GROUP, _NIBBLE_GROUP = 64, 256, 32
_WITHOUT_ADDING, _IN_GROUPS = 0.9, 0.8  # The shares of an instruction's rate that these leave.


@dataclass(frozen=True)
class Format:
    """Weights of so many `bits`, in panels of `width` columns. A step takes `terms` of each column.

    The product multiplies activations of the type `left` by weights that are unpacked to `right`.
    """

    bits: int
    grouping: Grouping
    left: str
    right: str
    terms: int
    width: int

    @property
    def panels(self) -> Panels:
        return Panels(self.width, self.terms, self.bits == 4)

    @property
    def activations(self) -> Activations:
        """Bytes are stored with a sign unless the instruction takes none. Half a byte has none."""
        return Activations(self.grouping, self.left, self.bits == 4 or self.right == "uint8")


def check_precision(precision: object, target: Target) -> None:
    if precision is None:
        return
    if not isinstance(precision, str) or precision not in BITS:
        known = ", ".join(map(repr, BITS))
        what = f"there is no precision {precision!r}"
        raise ArgumentError(diagnosis(what, f"Use {known}, or None for the model's own types."))
    if BITS[precision] < 16 and not _is_cpu(target):
        what = f"precision={precision!r} is for CPUs, but the target is '{target}'"
        raise TargetError(diagnosis(what, "Use 'bfloat16', or leave it out."))


def speedup(bits: int, machine: Cpu) -> float:
    """Of a product whose weights have so many bits, over one in float32."""
    if (dot := instruction_for(bits, machine)) is None:
        return 1
    return dot.terms * (1 if dot.adds else _WITHOUT_ADDING) * (1 if bits == 16 else _IN_GROUPS)


def instruction_for(bits: int, machine: Cpu) -> DotInstruction | None:
    """The machine's fastest for weights of so many bits."""
    total = "float32" if bits == 16 else "int32"
    return next((x for x in machine.dots if x.total == total), None)


def _is_cpu(target: Target) -> bool:
    return not target.is_gpu and not target.kind.is_accelerator


def format_of(bits: int, depth: int, columns: int, target: Target) -> Format:
    """For weights with so many `columns`, each of which is a sum over `depth` terms."""
    if not _is_cpu(target):
        return Format(bits, Grouping(depth, depth), "bfloat16", "bfloat16", 1, columns)
    machine = target.machine
    dot, plain = instruction_for(bits, machine), "float32" if bits == 16 else "int16"
    # The weights take an instruction's unsigned side, as their zero point costs nothing there.
    right, left, terms = (dot.first, dot.second, dot.terms) if dot else (plain, plain, 1)
    width = panel_width(columns, machine)
    return Format(bits, _grouping(bits, depth, terms), left, right, terms, width)


def _grouping(bits: int, depth: int, terms: int) -> Grouping:
    if bits == 16:
        return Grouping(depth, depth + -depth % terms)
    if bits == 4:
        return Grouping(depth, _NIBBLE_GROUP)
    rotation = _ROTATION if depth > _LONGEST_GROUP or depth % _ROTATION == 0 else LANES
    blocks = -(-depth // rotation)
    # A few blocks of padding are cheaper than groups of one block each.
    sizes = range(min(blocks, _LONGEST_GROUP // rotation), 0, -1)
    size = next(x for x in sizes if -blocks % x <= blocks // 16)
    return Grouping(depth, size * rotation, rotation)
