"""Statements."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from tenloom.codegen.c import lanes
from tenloom.codegen.c.expressions import evaluate
from tenloom.codegen.c.frame import FunctionState
from tenloom.codegen.c.helpers import helper
from tenloom.codegen.c.text import Code, Level, braced, comment, indented, prefixed
from tenloom.codegen.common import byte_count, constant_elements, shown_values, stack_buffers
from tenloom.errors import InternalError
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir import stmt as s
from tenloom.ir.asynchronous import Async, Wait
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import FLOAT64, INDEX, INT64
from tenloom.ir.expr import ZERO, Expr, IntImm, Var
from tenloom.ir.foreign import ForeignCall, Language
from tenloom.ir.function import Function
from tenloom.ir.visit import choice


class Statements:
    """Writes the statements of one kernel, as lines."""

    def __init__(self, function: Function, frame: FunctionState) -> None:
        self.checks: dict[s.Check, int] = {}
        self._frame = frame
        self._names = frame.names
        self._on_stack = stack_buffers(function.body)
        self._in_parallel = False

    def block(self, block: s.Block) -> list[str]:
        on_heap = self._frame.on_heap
        outer = len(on_heap)
        with self._names.scope() as excuses:
            lines = [line for stmt in block for line in self.statement(stmt)]
            while len(on_heap) > outer:
                lines.append(self._frame.release(on_heap.pop()))
        return lines + excuses

    def statement(self, stmt: s.Stmt) -> list[str]:
        match stmt:
            case s.Store():
                return self._store(stmt)
            case s.For():
                return self._for(stmt)
            case s.While(condition, body):
                lines, (test,) = self._evaluate(condition)
                if not lines:
                    return braced(f"while ({test})", self.block(body))
                leave = f"if ({prefixed('!', test)}) break;"
                return braced("while (true)", [*lines, leave, *self.block(body)])
            case s.If(condition, then, otherwise):
                lines, (test,) = self._evaluate(condition)
                lines += [f"if ({test}) {{", *indented(self.block(then))]
                return lines + (braced("} else", self.block(otherwise)) if otherwise else ["}"])
            case s.Let(var, value):
                return self._let(var, value)
            case s.Evaluate(ForeignCall() as call):
                lines, (made,) = evaluate(self._frame, [self._frame.lanes.of(call)], is_used=False)
                return [*lines, f"{made};"] if call.language is Language.C else lines
            case s.Evaluate(value):
                return self._let(Var("ignored", value.dtype), value)
            case s.Allocate(buffer):
                return self._allocate(buffer)
            case s.Place(buffer, pointer):
                lines, (place,) = self._evaluate(pointer)
                memory = self._frame.lanes.memory(buffer)
                alias = self._frame.dialect.alias(memory, self._names.bind(memory))
                self._names.read(memory)  # A store through a pointer uses it.
                return [*lines, f"{alias} = {place};"]
            case s.Free(buffer) if buffer not in self._on_stack:
                self._frame.on_heap.remove(buffer)
                return [self._frame.release(buffer)]
            case s.Check():
                return self._check(stmt)
            case Async(body=body) | Wait(body=body):
                return ["{", *indented(self.block(body)), "}"] if body else []
            case s.Free() | s.Prefetch():  # Standard C can say neither.
                return []
        raise InternalError(f"a flat function cannot hold a {type(stmt).__name__}")

    def _evaluate(self, *exprs: Expr) -> tuple[list[str], list[Code]]:
        return evaluate(self._frame, [self._frame.lanes.of(expr) for expr in exprs])

    def _let(self, var: Var, value: Expr) -> list[str]:
        frame, count = self._frame, var.dtype.lanes
        if count == 1:
            lines, (code,) = self._evaluate(value)
            return [*lines, f"{frame.declared(var)} = {code};"]
        array, name = frame.declared(var), self._names.written(frame.lanes.memory(var))
        if lanes.needs_unrolling(value):
            # The calls go first: a lane skips the side of a choice that a vector evaluates.
            calls = [frame.lanes.of(call) for call in _certain_calls(value)]
            each = [frame.lanes.of(value, IntImm(INDEX, lane)) for lane in range(count)]
            lines, codes = evaluate(frame, calls + each)
            items = [f"{code}," for code in codes[len(calls) :]]
            return [*lines, f"{array} = {{", *indented(items), "};"]

        def assign(lane: Var) -> list[str]:
            lines, (code,) = evaluate(frame, [frame.lanes.of(value, lane)])
            return [*lines, f"{name}[{self._names.read(lane)}] = {code};"]

        return [f"{array};", *self._for_lanes(count, assign)]

    def _store(self, store: s.Store) -> list[str]:
        count = store.value.dtype.lanes
        if count == 1 and (store.mask is None or not lanes.needs_unrolling(*store.exprs)):
            return self._store_lane(store, ZERO)
        lines: list[str] = []

        def computed_first(expr: Expr) -> Expr:
            if not (lanes.needs_unrolling(expr) or lanes.sees_own_lanes(store, expr)):
                return expr
            var = Var("pending", expr.dtype)
            lines.extend(self._let(var, expr))
            return var

        safe = store.map_exprs(computed_first)
        assert isinstance(safe, s.Store)
        if count == 1:
            return lines + self._store_lane(safe, ZERO)
        return lines + self._for_lanes(count, lambda lane: self._store_lane(safe, lane))

    def _store_lane(self, store: s.Store, lane: Expr) -> list[str]:
        frame, buffer, dtype = self._frame, store.buffer, store.value.dtype
        element = lanes.element_of(lane, buffer, dtype)
        indices = tuple(frame.lanes.of(index, element, store.mask) for index in store.indices)
        at = lanes.offset(buffer, buffer.offset(indices), lane, dtype)
        lines, (place, value) = evaluate(frame, [at, frame.lanes.of(store.value, lane, store.mask)])
        lines.append(f"{self._names.written(frame.lanes.memory(buffer))}[{place}] = {value};")
        if store.mask is None:
            return lines
        before, (test,) = evaluate(frame, [frame.lanes.of(store.mask, element)])
        return before + braced(f"if ({test})", lines)

    def _for_lanes(self, count: int, body: Callable[[Var], list[str]]) -> list[str]:
        lane = Var("lane")
        with self._names.scope():
            return braced(self._loop_head(lane, Code("0"), Code(str(count))), body(lane))

    def _for(self, loop: s.For) -> list[str]:
        lines, (start, stop) = self._evaluate(loop.start, loop.stop)
        if loop.stop.has_load and not stop.text.isidentifier():
            end = Var(f"{loop.var.name} stop")
            lines.append(f"{self._frame.declared(end)} = {stop};")
            stop = Code(self._names.read(end))
        is_parallel = loop.kind is s.LoopKind.PARALLEL and not self._in_parallel
        exits = self._frame.exits
        self._in_parallel ^= is_parallel
        with self._names.scope():
            nest = braced(self._loop_head(loop.var, start, stop), self.block(loop.body))
        self._in_parallel ^= is_parallel
        if is_parallel and self._frame.exits == exits:
            lines += self._frame.dialect.parallel_loop
        elif is_parallel:
            lines.append(comment("The iterations are independent, but any may return."))
        return lines + nest

    def _loop_head(self, var: Var, start: Code, stop: Code) -> str:
        declaration, name = self._frame.declared(var), self._names.read(var)
        return f"for ({declaration} = {start}; {name} < {stop.within(Level.SUM)}; ++{name})"

    def array(self, buffer: Buffer) -> str:
        """The declaration of a buffer of constant size."""
        memory, elements = self._frame.lanes.memory(buffer), constant_elements(buffer)
        assert elements is not None
        length = max(elements * buffer.dtype.lanes, 1)
        return self._frame.dialect.array(memory, self._names.bind(memory), length)

    def _allocate(self, buffer: Buffer) -> list[str]:
        frame, memory = self._frame, self._frame.lanes.memory(buffer)
        if buffer in self._on_stack:
            return [f"{self.array(buffer)};"]
        lines, (count,) = self._evaluate(_in_doubles(byte_count(buffer)))
        name = self._names.bind(memory)
        request = helper("allocate", (), count, self._names.read(frame.failure))
        lines.append(f"{frame.dialect.pointer(memory, name, is_written=True)} = {request};")
        lines += braced(f"if ({name} == NULL)", frame.give_up())
        frame.on_heap.append(buffer)
        return lines

    def _check(self, check: s.Check) -> list[str]:
        frame, failure = self._frame, self._names.read(self._frame.failure)
        number = self.checks.setdefault(check, len(self.checks)) + 1
        before, (failed,) = self._evaluate(e.Not(check.condition))
        parts = shown_values(check)
        lines, values = self._evaluate(*parts)
        message = "".join(part if isinstance(part, str) else "{}" for part in check.message)
        stores = []
        for slot, (part, value) in enumerate(zip(parts, values, strict=True), 1):
            word = frame.operations.convert(value, part.dtype, INT64)
            stores.append(f"{failure}[{slot}] = {word};")
        lines += frame.dialect.record_failure(failure, number, comment(message), stores)
        return before + braced(f"if ({failed})", lines + frame.give_up())


def _certain_calls(root: Expr) -> list[Expr]:
    """The calls that evaluating `root` always makes, apart from those inside others."""
    seen: dict[Expr, None] = {}
    stack = [root]
    while stack:
        if (node := stack.pop()) not in seen:
            seen[node] = None
            if not isinstance(node, ForeignCall):
                stack += node.operands[:1] if choice(node) else reversed(node.operands)
    return [node for node in seen if isinstance(node, ForeignCall)]


def _in_doubles(product: Expr) -> Expr:
    """A product of indices, in a form that cannot overflow."""
    factors, stack = [], [product]
    while stack:
        if isinstance(node := stack.pop(), e.Mul):
            stack += node.b, node.a
        else:
            factors.append(ops.astype(node, FLOAT64))
    return reduce(ops.multiply, factors)
