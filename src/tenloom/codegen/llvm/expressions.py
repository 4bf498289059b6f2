"""Expressions: the order in which their nodes are emitted, and which are emitted together."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import islice

from tenloom.codegen.common import passed
from tenloom.codegen.llvm import arithmetic
from tenloom.codegen.llvm.builder import Builder
from tenloom.codegen.llvm.conversions import convert
from tenloom.codegen.llvm.dot_products import dot_product
from tenloom.codegen.llvm.foreign import ForeignCalls
from tenloom.codegen.llvm.frame import StackFrame
from tenloom.codegen.llvm.memory import accesses as memory
from tenloom.codegen.llvm.memory.permutations import as_permutation
from tenloom.codegen.llvm.outline import call_unoptimized
from tenloom.codegen.llvm.values import I64, Value, constant, literal, sequence
from tenloom.errors import InternalError
from tenloom.ir import expr as e
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import Expr
from tenloom.ir.foreign import Address, ForeignCall
from tenloom.ir.visit import Descent, choice, descend, walk
from tenloom.passes.loops.dot_products import is_dot_product, selected

# LLVM's passes take quadratic time on one expression: seconds at this size, and soon minutes.
_MAX_OPTIMIZED_NODES = 5000


class Evaluation:
    """Emits the expressions of one statement. Memory does not change meanwhile, so a node that has
    been emitted on the way to the current block is not emitted again.
    """

    def __init__(self, frame: StackFrame, foreign: ForeignCalls, roots: Sequence[Expr]) -> None:
        self.known: dict[Expr, Value] = {}
        self._frame = frame
        self._code = frame.code
        self._foreign = foreign
        self._roots = roots

    def value(self, expr: Expr) -> Value:
        new = walk(expr, enter=lambda node: node not in self.known)
        if next(islice(new, _MAX_OPTIMIZED_NODES, None), None) is None:
            return descend(self._region(expr))
        part = StackFrame(self._code.module, self._frame)
        result = descend(Evaluation(part, self._foreign, [expr])._region(expr))
        return call_unoptimized(part, result)

    def discard(self, expr: Expr) -> None:
        """Evaluate for the sake of the calls, of which the outermost may return nothing."""
        if isinstance(expr, ForeignCall):
            args = [self.value(arg) for arg in passed(expr)]
            self._foreign.call(self._frame, expr, args, is_used=False)
        else:
            self.value(expr)

    def place(self, buffer: Buffer, indices: tuple[Expr, ...], mask: Expr | None) -> memory.Place:
        return descend(self._place(buffer, indices, mask))

    def address(self, buffer: Buffer, indices: tuple[Expr, ...]) -> Value:
        return descend(self._address(buffer, indices))

    def _visit(self, node: Expr) -> Descent[Value]:
        value = self.known.get(node)
        if value is None:
            value = self.known[node] = yield from self._emit(node)
        return value

    def _visit_all(self, nodes: Sequence[Expr]) -> Descent[list[Value]]:
        values = []
        for node in nodes:
            values.append(self.known.get(node) or (yield self._visit(node)))
        return values

    def _emit(self, node: Expr) -> Descent[Value]:
        code = self._code
        match node:
            case e.Var():
                return self._frame.variable(node)
            case e.IntImm() | e.FloatImm():
                return literal(node.dtype, node.value)
            case e.Load(buffer) if not self._frame.memory(buffer).is_table and (
                permuted := as_permutation(node)
            ):
                return code.shuffle((yield self._visit(permuted[0])), permuted[1])
            case e.Load(buffer, indices, mask):
                return memory.load(code, (yield from self._place(buffer, indices, mask)))
            case e.Add() | e.Sub() if _fuses(node):
                return (yield from self._multiply_add(node))
            case e.Compare() if _is_lane_test(node):
                return (yield from self._lane_test(node))
            case e.And(e.LE(_, index), e.LT(_, size)) if _is_range_test(node):
                value, limit = yield from self._visit_all([index, size])
                return code.compare("ult", value, code.intrinsic("smax", limit, 0))
            case e.Select() | e.Logical() if is_lazy(node) and (parts := choice(node)):
                return (yield from self._choose(*parts))
            case e.Call() if is_dot_product(node) and (found := selected(node, code.target)):
                values = yield from self._visit_all([found.total, *found.words])
                return dot_product(code, found.instruction, *values)
            case Address(buffer, indices):
                return (yield from self._address(buffer, indices))
            case ForeignCall():
                args = yield from self._visit_all(passed(node))
                return self._foreign.call(self._frame, node, args, is_used=True)
        operands = yield from self._visit_all(node.operands)
        if isinstance(node, e.Binary) and self._frame.is_narrow and _is_index_arithmetic(node):
            return arithmetic.narrow_binary(code, node, *operands)
        return operation(code, node, operands)

    def _place(
        self, buffer: Buffer, indices: tuple[Expr, ...], mask: Expr | None
    ) -> Descent[memory.Place]:
        offset = buffer.offset(indices)
        lanes = offset.dtype.lanes
        stride: Value | None = None
        match offset:
            case _ if lanes == 1:
                stride = constant(I64, 1)
            case e.Ramp(offset, step):
                stride = self.known.get(step) or (yield self._visit(step))
            case e.Broadcast(offset):
                stride = constant(I64, 0)
        start = self.known.get(offset) or (yield self._visit(offset))
        active = None if mask is None else (yield self._visit(mask))
        return memory.Place(self._frame.memory(buffer), buffer.dtype, lanes, start, stride, active)

    def _address(self, buffer: Buffer, indices: tuple[Expr, ...]) -> Descent[Value]:
        offset = yield self._visit(buffer.offset(indices))
        return memory.address(self._code, self._frame.memory(buffer), buffer.dtype, offset)

    def _multiply_add(self, node: e.Binary) -> Descent[Value]:
        code, subtracts = self._code, isinstance(node, e.Sub)
        if isinstance(node.b, e.Mul):
            addend, x, y = yield from self._visit_all([node.a, *node.b.operands])
            return code.intrinsic("fmuladd", code.negate(x) if subtracts else x, y, addend)
        x, y, addend = yield from self._visit_all([*node.a.operands, node.b])
        return code.intrinsic("fmuladd", x, y, code.negate(addend) if subtracts else addend)

    def _lane_test(self, node: e.Compare) -> Descent[Value]:
        """Compare lane numbers in 32 bits, which takes half the registers that indices would."""
        code, ramp_first = self._code, isinstance(node.a, e.Ramp)
        ramp, bound = node.operands if ramp_first else node.operands[::-1]
        base, stride, limit = yield from self._visit_all(ramp.operands + bound.operands)
        lanes, step = node.dtype.lanes, int(stride.ref)
        reach = abs(step) * lanes + 1
        room = code.op("sub nsw", limit, base)
        room = code.intrinsic("smax", code.intrinsic("smin", room, reach), -reach)
        steps = sequence("i32", (lane * step for lane in range(lanes)))
        rooms = code.splat(code.cast("trunc", room, "i32"), lanes)
        a, b = (steps, rooms) if ramp_first else (rooms, steps)
        return arithmetic.compare_integers(code, node, a, b)

    def _choose(self, test: Expr, *arms: Expr) -> Descent[Value]:
        code = self._code
        condition = yield self._visit(test)
        yield from self._visit_in_order(self._choices_in(arms[0]) & self._choices_in(arms[1]))
        labels, after = (code.label("yes"), code.label("no")), code.label("chosen")
        code.branch(condition, *labels)
        arrivals, known = [], len(self.known)
        for label, arm in zip(labels, arms, strict=True):
            code.start(label)
            arrivals.append(((yield self._region(arm)), code.block))
            code.jump(after)
            while len(self.known) > known:
                self.known.popitem()
        code.start(after)
        return code.phi(*arrivals)

    def _region(self, root: Expr) -> Descent[Value]:
        """Emit all of an expression, or all of one arm of a choice.

        Choices that are certain to be needed come first, inner before outer. One that was first
        met inside an arm would be emitted again after it, which doubles the code at each level.
        """
        if choices := self._choices_in(root):
            yield from self._visit_in_order(choices)
        return (yield from self._visit(root))

    def _choices_in(self, root: Expr) -> set[Expr]:
        """The lazy nodes, not yet emitted, that `root` evaluates whatever the conditions are."""
        choices, seen, stack = set(), set(), [root]
        while stack:
            node = stack.pop()
            if node.has_load and node not in seen and node not in self.known:
                seen.add(node)
                if is_lazy(node):
                    choices.add(node)
                stack.extend(node.operands[:1] if node in choices else node.operands)
        return choices

    def _visit_in_order(self, nodes: set[Expr]) -> Descent[None]:
        yield from self._visit_all(sorted(nodes, key=lambda node: self._ranks[node]))

    @cached_property
    def _ranks(self) -> dict[Expr, int]:
        return {node: rank for rank, node in enumerate(walk(*self._roots))}


def operation(code: Builder, node: Expr, operands: list[Value]) -> Value:
    """The value of a node that touches no memory, from those of all its operands."""
    match node:
        case e.Binary():
            return arithmetic.binary(code, node, *operands)
        case e.Ramp():
            return code.ramp(operands[0], operands[1], node.lanes)
        case e.Broadcast():
            return code.splat(operands[0], node.lanes)
        case e.Cast():
            return convert(code, operands[0], node.value.dtype, node.dtype)
        case e.Not():
            return code.op("xor", operands[0], 1)
        case e.Select():
            return code.select(*operands)
        case e.Call():
            return arithmetic.builtin(code, node, operands)
    raise InternalError(f"a flat function cannot hold a {type(node).__name__}")


def _fuses(node: e.Binary) -> bool:
    has_product = isinstance(node.a, e.Mul) or isinstance(node.b, e.Mul)
    return has_product and node.dtype.is_float and not node.dtype.is_half


def _is_index_arithmetic(node: e.Binary) -> bool:
    return node.dtype.element == INDEX and not isinstance(node, e.Bitwise)


def _is_lane_test(node: e.Compare) -> bool:
    """Whether evenly spaced indices meet one bound, as in the mask of a tail."""
    match node.operands:
        case (e.Ramp(_, e.IntImm(dtype, step), lanes), e.Broadcast()) | (
            e.Broadcast(),
            e.Ramp(_, e.IntImm(dtype, step), lanes),
        ):
            return dtype == INDEX and lanes > 1 and abs(step) * lanes < 1 << 30
    return False


def _is_range_test(node: e.And) -> bool:
    """Whether it is `0 <= i and i < n`, which one unsigned comparison decides."""
    (low, index), (same, size) = node.a.operands, node.b.operands
    return low is e.ZERO and same is index and not size.has_load


def is_lazy(node: Expr) -> bool:
    """Whether the node must branch, because its condition may be what makes a load safe."""
    parts = choice(node)
    return parts is not None and any(arm.has_load for arm in parts[1:])
