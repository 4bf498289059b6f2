"""Vectors, one lane at a time."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX, DType, as_dtype
from tenloom.ir.expr import ZERO, Expr, IntImm, Var
from tenloom.ir.foreign import Address, ForeignCall
from tenloom.ir.numerics.fold import fold
from tenloom.ir.stmt import Store
from tenloom.ir.visit import Descent, descend, has_load, rebuilt, walk


class Lanes:
    """Turns a lane of an expression into one on scalars, flat offsets and buffers of scalars."""

    def __init__(self) -> None:
        self._memory: dict[Buffer | Var, Buffer] = {}

    def memory(self, thing: Buffer | Var) -> Buffer:
        """The scalars that make up a buffer or a vector variable."""
        if thing not in self._memory:
            element = thing.dtype.element
            if isinstance(thing, Var):
                self._memory[thing] = Buffer(thing.name, element, (_index(thing.dtype.lanes),))
            else:
                self._memory[thing] = replace(thing, dtype=element)
        return self._memory[thing]

    def of(self, expr: Expr, lane: Expr = ZERO, known_mask: Expr | None = None) -> Expr:
        """Lane `lane` of `expr`, for use only where `known_mask` holds."""
        done: dict[tuple[Expr, Expr], Expr] = {}

        def visit(node: Expr, lane: Expr) -> Descent[Expr]:
            lane = lane if node.dtype.lanes > 1 else ZERO
            if (node, lane) not in done:
                done[node, lane] = yield scalar(node, lane)
            return done[node, lane]

        def scalar(node: Expr, lane: Expr) -> Descent[Expr]:
            if isinstance(node, e.Call) and _regroups(node):
                return (yield regrouped(node, lane))  # type: ignore[no-any-return]
            at = element_of(lane, node.buffer, node.dtype) if isinstance(node, e.Load) else lane
            operands = []
            for operand in node.operands:
                operands.append((yield visit(operand, at)))
            return self._scalar(node, lane, operands, known_mask)

        def regrouped(node: e.Call, lane: Expr) -> Descent[Expr]:
            """Lanes are joined and parted as on a little-endian machine."""
            source, result = node.args[0], node.dtype.element
            width, bits = source.dtype.bits, _unsigned(result)
            if width > result.bits:
                parts = _index(width // result.bits)
                whole = _as_bits((yield visit(source, fold(e.Div(lane, parts)))))
                skipped = ops.multiply(fold(e.Mod(lane, parts)), _index(result.bits))
                value = e.Cast(bits, e.ShiftRight(whole, ops.astype(skipped, whole.dtype)))
                return _reinterpreted(value, result)
            pieces: list[Expr] = []
            for part in range(count := result.bits // width):
                at = ops.add(ops.multiply(lane, _index(count)), _index(part))
                piece = e.Cast(bits, _as_bits((yield visit(source, at))))
                pieces.append(e.ShiftLeft(piece, IntImm(bits, part * width)) if part else piece)
            return _reinterpreted(reduce(e.BitOr, pieces), result)

        return descend(visit(expr, lane))

    def _scalar(self, node: Expr, lane: Expr, operands: list[Expr], known: Expr | None) -> Expr:
        match node:
            case Var() if node.dtype.lanes > 1:
                return e.Load(self.memory(node), (lane,))
            case e.Broadcast():
                return operands[0]
            case e.Ramp():
                steps = ops.astype(lane, node.dtype.element)
                return fold(e.Add(operands[0], fold(e.Mul(steps, operands[1]))))
            case e.Load(buffer, indices) | Address(buffer, indices):
                element, rest = (
                    buffer.offset(tuple(operands[: len(indices)])),
                    operands[len(indices) :],
                )
                if isinstance(node, Address):
                    at = offset(buffer, element, ZERO, buffer.dtype)
                    return Address(
                        self.memory(buffer), (at,), node.access, node.layout and tuple(rest)
                    )
                value = e.Load(self.memory(buffer), (offset(buffer, element, lane, node.dtype),))
                if node.mask is None or node.mask is known:
                    return value
                return e.Select(rest[0], value, ops.const(0, value.dtype))
        return rebuilt(node, operands)


def element_of(lane: Expr, buffer: Buffer, accessed: DType) -> Expr:
    """Which lane of an access's offset and mask serves a lane of its value."""
    if buffer.dtype.lanes == 1:
        return lane
    return ZERO if accessed == buffer.dtype else fold(e.Div(lane, _index(buffer.dtype.lanes)))


def offset(buffer: Buffer, element: Expr, lane: Expr, accessed: DType) -> Expr:
    """Where a lane of an access is, in scalars, given the offset of its element."""
    if buffer.dtype.lanes == 1:
        return element
    width = _index(buffer.dtype.lanes)
    within = lane if accessed == buffer.dtype else fold(e.Mod(lane, width))
    return ops.add(ops.multiply(element, width), within)


def needs_unrolling(*exprs: Expr) -> bool:
    """Whether lanes share work that a loop over them would repeat, or that must not be repeated."""
    return any(isinstance(node, ForeignCall) or _regroups(node) for node in walk(*exprs))


def sees_own_lanes(store: Store, expr: Expr) -> bool:
    """Whether a lane of `expr` might read what an earlier lane of `store` writes."""
    match store.indices:
        case (e.Ramp(_, stride),):
            are_distinct = isinstance(stride, IntImm) and stride.value != 0
        case _:
            are_distinct = store.value.dtype == store.buffer.dtype
    return any(
        not are_distinct or list(map(id, node.indices)) != list(map(id, store.indices))
        for node in walk(expr, enter=has_load)
        if isinstance(node, e.Load) and node.buffer is store.buffer
    )


def _regroups(node: Expr) -> bool:
    return isinstance(node, e.Call) and node.dtype.lanes != node.args[0].dtype.lanes


def _index(value: int) -> Expr:
    return IntImm(INDEX, value)


def _unsigned(dtype: DType) -> DType:
    return as_dtype(f"uint{dtype.bits}")


def _as_bits(value: Expr) -> Expr:
    return _reinterpreted(value, _unsigned(value.dtype))


def _reinterpreted(value: Expr, dtype: DType) -> Expr:
    return value if value.dtype == dtype else e.Call(dtype, "reinterpret", (value,))
