"""An accelerator's copy intrinsic, in place of the loops that fill and empty its scopes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace

from tenloom.analysis.context import after, entry_facts, map_inside
from tenloom.analysis.transfers import Transfer, as_transfer, overlaid
from tenloom.arith.simplify import simplify
from tenloom.errors import TargetError, diagnosis
from tenloom.ir import ops
from tenloom.ir.asynchronous import Async
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX, INT64
from tenloom.ir.expr import Expr, Var
from tenloom.ir.foreign import Access, Address
from tenloom.ir.function import Function, Level
from tenloom.ir.stmt import Block, For, If, Let, Stmt
from tenloom.lowering.bounds.frames import Frame
from tenloom.lowering.emit.binding import View, instantiate
from tenloom.target import Target
from tenloom.tensor.handwritten.builder import as_block
from tenloom.tensor.handwritten.declared import DeclaredBuffer


def use_copy_intrinsic(function: Function, target: Target) -> Function:
    """Offer the target each nest that copies into or out of one of its scopes.

    for i in range(16):
        for j in range(16):                        ->    dma(A[o:o + 14, 0:16], UB, pad=(2, 0))
            UB[i, j] = A[o + i, j] if i < 14 else 0

    If it declines, the outermost loop stays, and it is offered the rest.
    """
    body = _Replacer(target).block(function.body, Frame(entry_facts(function.params)))
    return replace(function, body=body, level=Level.WRITTEN)


def offered(target: Target, *args: object) -> Block | None:
    """What the target's copy intrinsic makes of one transfer, or None if it declines."""
    assert target.kind.copy is not None
    wanted = "src, dst, pad_before, pad_after, pad_value"
    return device_code(target.kind.copy, args, wanted, f"the copy intrinsic of '{target}'")


class _Replacer:
    def __init__(self, target: Target) -> None:
        self._target, self._scopes = target, dict(target.kind.scopes)
        self._user = f"the copy intrinsic of '{target}'"

    def block(self, block: Block, frame: Frame) -> Block:
        done: list[Stmt] = []
        fill: Transfer | None = None
        for stmt in block:
            transfer = as_transfer(stmt, frame.facts)
            both = fill and transfer and overlaid(fill, transfer, frame.facts)
            if both and (call := self._call(both, frame)):
                done[-1] = call
            else:
                done.append((transfer and self._call(transfer, frame)) or self._inside(stmt, frame))
            fill = transfer
            if (facts := after(stmt, frame.facts)) is not frame.facts or isinstance(stmt, Let):
                frame = Frame(facts, frame)
                frame.variables |= {stmt.var} if isinstance(stmt, Let) else set()
        return tuple(done)

    def _inside(self, stmt: Stmt, frame: Frame) -> Stmt:
        loop = stmt if isinstance(stmt, For) else None
        return map_inside(
            stmt, frame.facts, lambda x, facts: self.block(x, Frame(facts, frame, loop))
        )

    def _call(self, transfer: Transfer, outer: Frame) -> Stmt | None:
        source, target, sides = transfer.source, transfer.target, transfer.sides
        if source is None or not {source.scope, target.scope} & self._scopes.keys():
            return None
        frame = outer.guarded(transfer.runs)
        if frame.facts.contradictory:
            return None
        names = _Names(frame)
        counts, extents = [x.count for x in sides], [x.extent for x in sides]
        src = names.buffer(source, (transfer.offset,), counts, [x.source_stride for x in sides])
        dst = names.buffer(target, transfer.start, extents, [x.stride for x in sides], True)
        before = [names.of(x.before) for x in sides]
        after = [names.of(x.extent - x.before - x.count) for x in sides]
        if (code := offered(self._target, src, dst, before, after, names.of(transfer.pad))) is None:
            return None
        body = instantiate(code, names.views, frame, names.values, self._user)
        if self._target.kind.wait is not None:
            regions = tuple(map(_region, (names.views[src], names.views[dst])))
            body = (Async(queue_of(source.scope, target.scope), body, regions),)
        return If(transfer.runs, body)


def device_code(
    function: Callable[..., object], args: Sequence[object], wanted: str, user: str
) -> Block | None:
    """The statements that one of a device's functions returns. It should take what is `wanted`."""
    try:
        inspect.signature(function).bind(*args)
    except TypeError:
        raise TargetError(diagnosis(f"cannot call {user}", f"It must take ({wanted}).")) from None
    code = function(*args)
    return None if code is None else as_block(code, f"what {user} returns")


def queue_of(source: str, destination: str) -> str:
    """The name of the queue for the transfers from one scope to another."""
    return f"{source} to {destination}"


def _region(view: View) -> Address:
    access = Access.WRITE if view.is_output else Access.READ
    return Address(view.buffer, (view.offset,), access, (*view.shape, *view.strides))


class _Names:
    """What the user's function sees: a constant as it is, and a variable for any other value."""

    def __init__(self, frame: Frame) -> None:
        self._facts = frame.facts
        self.values: dict[Var, Expr] = {}
        self.views: dict[DeclaredBuffer, View] = {}

    def of(self, value: Expr) -> Expr:
        value = simplify(value, self._facts)
        dtype = INT64 if value.dtype == INDEX else value.dtype
        if not value.free_vars and not value.has_load:
            return ops.astype(value, dtype)
        name = Var("value", dtype)
        self.values[name] = value
        return name

    def buffer(
        self,
        real: Buffer,
        start: tuple[Expr, ...],
        shape: Sequence[Expr],
        strides: Sequence[Expr],
        is_output: bool = False,
    ) -> DeclaredBuffer:
        extents, steps = (tuple(simplify(x, self._facts) for x in y) for y in (shape, strides))
        layout = tuple(map(self.of, extents)), real.scope, tuple(map(self.of, steps))
        declared = DeclaredBuffer(real.name, real.dtype, *layout, Var("offset", INT64), 1)
        self.views[declared] = View(real, start, extents, extents, steps, is_output)
        return declared
