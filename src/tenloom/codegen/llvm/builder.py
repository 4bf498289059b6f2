"""Writes the instructions of one function, and collects the parts of a module."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from tenloom.codegen.llvm.values import I1, I64, VOID, Type, Value, constant, identifier, sequence
from tenloom.target import Target

Operand = Value | float  # A number takes the type of the value beside it.

_LIKELY = ', !prof !{!"branch_weights", i32 2000, i32 1}'
UNLIKELY = ', !prof !{!"branch_weights", i32 1, i32 2000}'


class Module:
    """The top-level parts of a module, in the order of their first use."""

    def __init__(self, target: Target, flushes_subnormals: bool = False) -> None:
        self.target, self.flushes_subnormals = target, flushes_subnormals
        self._parts: dict[str, None] = {}
        self._numbers = itertools.count()

    def fresh_name(self, kind: str) -> str:
        """A name for an internal function."""
        return f"tenloom.{kind}{next(self._numbers)}"

    def include(self, *parts: str) -> None:
        """Add declarations or definitions, unless the same text is there already."""
        self._parts.update(dict.fromkeys(parts))

    def text(self) -> str:
        return "\n\n".join(self._parts) + "\n"


class Builder:
    """Appends to the current basic block. Intrinsics need no declaration and no type suffix."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.target = module.target
        self.block = "entry"
        self._numbers = itertools.count()
        self._prologue: list[str] = []
        self._lines: list[str] = []

    def define(self, head: str, params: Iterable[str], *attributes: str) -> None:
        """Add the finished function to the module. `head` is its linkage, result and name."""
        attributes += ("nounwind",)
        if self.target.vector_bytes == 64:
            attributes += ('"prefer-vector-width"="512"',)
        signature = f"define {head}({', '.join(params)}) {' '.join(attributes)}"
        body = "\n".join([*self._prologue, *self._lines])
        self.module.include(f"{signature} {{\nentry:\n{body}\n}}")

    def fresh(self, kind: Type, hint: str = "t") -> Value:
        """A register that nothing defines yet."""
        return Value(kind, f"%{self.label(hint)}")

    def label(self, hint: str) -> str:
        return f"{identifier(hint)}.{next(self._numbers)}"

    def write(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def emit(self, kind: Type, instruction: str) -> Value:
        result = Value(kind, f"%t.{next(self._numbers)}")
        self._lines.append(f"  {result.ref} = {instruction}")
        return result

    def alloca(self, size: int, alignment: int, hint: str) -> Value:
        """Bytes in the function's frame."""
        pointer = self.fresh(Type("ptr"), hint)
        slot = f"alloca [{size} x i8], align {alignment}"
        if self.target.architecture == "amdgcn":  # Its frames have an address space of their own.
            self._prologue.append(f"  {pointer.ref}.private = {slot}, addrspace(5)")
            slot = f"addrspacecast ptr addrspace(5) {pointer.ref}.private to ptr"
        self._prologue.append(f"  {pointer.ref} = {slot}")
        return pointer

    def start(self, label: str) -> None:
        self.block = label
        self._lines.append(f"{label}:")

    def jump(self, label: str) -> None:
        self.write(f"br label %{label}")

    def branch(self, condition: Value, if_true: str, if_false: str, metadata: str = "") -> None:
        self.write(f"br {condition}, label %{if_true}, label %{if_false}{metadata}")

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """What is emitted inside runs only if `condition` holds."""
        then, after = self.label("then"), self.label("after")
        self.branch(condition, then, after)
        self.start(then)
        yield
        self.jump(after)
        self.start(after)

    @contextmanager
    def unless(self, condition: Value) -> Iterator[None]:
        """What is emitted inside runs in the rare case that `condition` fails, and must leave."""
        failed, passed = self.label("failed"), self.label("passed")
        self.branch(condition, passed, failed, _LIKELY)
        self.start(failed)
        yield
        self.start(passed)

    def phi(self, *arrivals: tuple[Value, str]) -> Value:
        """The value that is paired with the block that control came from."""
        kind = arrivals[0][0].type
        pairs = ", ".join(f"[{value.ref}, %{block}]" for value, block in arrivals)
        return self.emit(kind, f"phi {kind} {pairs}")

    def op(self, opcode: str, a: Value, b: Operand) -> Value:
        return self.emit(a.type, f"{opcode} {a}, {_beside(a, b).ref}")

    def negate(self, a: Value) -> Value:
        return self.emit(a.type, f"fneg {a}")

    def freeze(self, a: Value) -> Value:
        return self.emit(a.type, f"freeze {a}")

    def compare(self, predicate: str, a: Value, b: Operand) -> Value:
        opcode = "fcmp" if a.type.is_float else "icmp"
        return self.emit(Type("i1", a.type.lanes), f"{opcode} {predicate} {a}, {_beside(a, b).ref}")

    def select(self, condition: Value, a: Operand, b: Value) -> Value:
        return self.emit(b.type, f"select {condition}, {_beside(b, a)}, {b}")

    def cast(self, opcode: str, a: Value, element: str) -> Value:
        """`a` with another type in each lane."""
        kind = Type(element, a.type.lanes)
        return a if kind == a.type else self.emit(kind, f"{opcode} {a} to {kind}")

    def bitcast(self, a: Value, kind: Type) -> Value:
        return a if kind == a.type else self.emit(kind, f"bitcast {a} to {kind}")

    def call(self, kind: Type, callee: str, *args: Value | str, attributes: str = "") -> Value:
        instruction = f"call {kind} {callee}({', '.join(map(str, args))}){attributes}"
        if kind == VOID:
            self.write(instruction)
            return Value(VOID, "")
        return self.emit(kind, instruction)

    def intrinsic(self, name: str, a: Value, *others: Operand) -> Value:
        """An intrinsic whose result has the type of its first argument."""
        return self.call(a.type, f"@llvm.{name}", a, *(_beside(a, other) for other in others))

    def checked(self, opcode: str, a: Value, b: Value) -> tuple[Value, Value]:
        """The signed "add", "sub" or "mul" of two i64, and whether it overflowed."""
        pair = self.fresh(Type("{i64, i1}"), "checked")
        self.write(f"{pair.ref} = call {pair.type} @llvm.s{opcode}.with.overflow({a}, {b})")
        return self.emit(I64, f"extractvalue {pair}, 0"), self.emit(I1, f"extractvalue {pair}, 1")

    def element_pointer(
        self, pointer: Value, element: Type, offset: Value | int, inbounds: bool = True
    ) -> Value:
        """The address of an element, or a vector of addresses for a vector of offsets."""
        index = offset if isinstance(offset, Value) else constant(I64, offset)
        opcode = "getelementptr inbounds" if inbounds else "getelementptr"
        kind = Type(pointer.type.element, index.type.lanes)
        return self.emit(kind, f"{opcode} {element}, {pointer}, {index}")

    def load(self, kind: Type, pointer: Value, alignment: int) -> Value:
        return self.emit(kind, f"load {kind}, {pointer}, align {alignment}")

    def store(self, value: Value, pointer: Value, alignment: int) -> None:
        self.write(f"store {value}, {pointer}, align {alignment}")

    def lane(self, vector: Value, number: int) -> Value:
        return self.emit(Type(vector.type.element), f"extractelement {vector}, i32 {number}")

    def with_lane(self, vector: Value, number: int, scalar: Value) -> Value:
        return self.emit(vector.type, f"insertelement {vector}, {scalar}, i32 {number}")

    def shuffle(self, vector: Value, order: Sequence[int]) -> Value:
        """The vector whose lane `i` is lane `order[i]` of `vector`."""
        kind = Type(vector.type.element, len(order))
        picks = sequence("i32", order) if any(order) else f"<{len(order)} x i32> zeroinitializer"
        return self.emit(kind, f"shufflevector {vector}, {vector.type} poison, {picks}")

    def mix(self, a: Value, b: Value, order: Sequence[int]) -> Value:
        """`shuffle` of two vectors, whose lanes are numbered one after the other."""
        kind = Type(a.type.element, len(order))
        return self.emit(kind, f"shufflevector {a}, {b}, {sequence('i32', order)}")

    def splat(self, scalar: Value, lanes: int) -> Value:
        if lanes == 1:
            return scalar
        kind = Type(scalar.type.element, lanes)
        if scalar.is_constant and kind.element != "ptr":
            return Value(kind, f"splat ({scalar})")
        return self.shuffle(self.with_lane(Value(kind, "poison"), 0, scalar), [0] * lanes)

    def ramp(self, base: Value, stride: Value, lanes: int) -> Value:
        if lanes == 1:
            return base
        element = base.type.element
        numbers = self.cast("trunc", sequence("i64", range(lanes)), element)
        steps = self.op("mul", self.splat(stride, lanes), numbers)
        return self.op("add", self.splat(base, lanes), steps)


def _beside(value: Value, other: Operand) -> Value:
    return other if isinstance(other, Value) else constant(value.type, other)
