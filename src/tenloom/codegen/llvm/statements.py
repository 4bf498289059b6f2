"""Statements: control flow, the lives of scratch buffers, and parallel loops as tasks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from itertools import islice

from tenloom.codegen.common import byte_count, foreign_calls, shown_values, stack_buffers
from tenloom.codegen.llvm import workload
from tenloom.codegen.llvm.builder import UNLIKELY, Module
from tenloom.codegen.llvm.conversions import convert
from tenloom.codegen.llvm.expressions import Evaluation
from tenloom.codegen.llvm.foreign import ForeignCalls
from tenloom.codegen.llvm.frame import StackFrame
from tenloom.codegen.llvm.gpu import hardware
from tenloom.codegen.llvm.loop_hints import loop_hints, only_checks
from tenloom.codegen.llvm.memory import accesses as memory
from tenloom.codegen.llvm.memory import scratch, streaming
from tenloom.codegen.llvm.memory.prefetch import prefetch
from tenloom.codegen.llvm.memory.spare_lanes import buffers_with_spare_lanes
from tenloom.codegen.llvm.memory.transposes import columns_in, load_columns
from tenloom.codegen.llvm.outline import call_part, run_as_tasks
from tenloom.codegen.llvm.values import I32, I64, Value
from tenloom.errors import InternalError
from tenloom.ir import stmt as s
from tenloom.ir.asynchronous import Async, Wait
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INT64
from tenloom.ir.expr import Broadcast, Expr, Load, Var
from tenloom.ir.function import Function
from tenloom.ir.gpu import Barrier, Shuffle
from tenloom.ir.visit import has_load, statements

# LLVM takes quadratic time on the loops of one function: a minute for a thousand in a row.
_MAX_LOOPS_IN_A_ROW = 100


class Kernel:
    """What the functions that make up one kernel share."""

    def __init__(self, function: Function, module: Module) -> None:
        self.module = module
        self.foreign = ForeignCalls(function, module)
        self.on_stack = stack_buffers(function.body)
        self.with_spare_lanes = buffers_with_spare_lanes(function.body, self.on_stack)
        self.streamed = streaming.streamed_buffers(function, module.target)
        self.checks: dict[s.Check, int] = {}
        self.calls_out = bool(foreign_calls(function))


class Statements:
    """Emits statements into one frame."""

    def __init__(self, kernel: Kernel, frame: StackFrame, in_task: bool = False) -> None:
        self._kernel = kernel
        self._in_task = in_task
        self._frame = frame
        self._code = frame.code
        # Inside a loop: the heap memory that was requested before the outermost one.
        self._requested: dict[Buffer, scratch.HeapBlock] | None = None
        self._streamed: Sequence[s.Store] = ()
        self._step: Var | None = None  # The variable of the innermost loop.
        # The values on the way here. Only in a run of stores do they include reads of memory.
        self._known: dict[Expr, Value] = {}

    def block(self, block: s.Block) -> None:
        live: list[Buffer] = []
        parts = set() if self._code.target.is_gpu else _own_functions(block)
        columns = {} if self._code.target.is_gpu else columns_in(block)
        written = {stmt.buffer for stmt in block if isinstance(stmt, s.Store)}
        outside = before_run = len(self._known)
        for position, stmt in enumerate(block):
            if not isinstance(stmt, s.Store):
                self._forget(before_run, has_load)
                before_run = len(self._known)
            for loads in columns.get(position, ()):
                self._known |= load_columns(self._frame, self._evaluation(loads), loads)
            match stmt:
                case s.Allocate(buffer):
                    self._allocate(buffer)
                    live.append(buffer)
                case s.Place(buffer, pointer):
                    self._frame.buffers[buffer] = memory.Memory(self._value(pointer))
                case s.Free(buffer):
                    live.remove(buffer)
                    self._free(buffer)
                case s.Let(var, Shuffle(value, distance)):
                    moved = hardware.shuffle(self._code, self._value(value), var.dtype, distance)
                    self._frame.variables[var] = moved
                case s.Let(var, value):
                    self._frame.variables[var] = self._remembered(value)
                case s.Store():
                    before = len(self._known)
                    self._statement(stmt)
                    self._forget(before, partial(self._may_change, written=written))
                case _ if stmt in parts:
                    part = StackFrame(self._kernel.module, self._frame)
                    Statements(self._kernel, part, self._in_task)._statement(stmt)
                    call_part(part)
                case _:
                    self._statement(stmt)
        self._forget(outside, lambda node: True)
        for buffer in reversed(live):
            self._free(buffer)

    def _forget(self, kept: int, is_stale: Callable[[Expr], bool]) -> None:
        """Drop the stale values among all but the first `kept`."""
        newer = islice(reversed(self._known), len(self._known) - kept)
        for node in list(filter(is_stale, newer)):
            del self._known[node]

    def _may_change(self, node: Expr, written: set[Buffer]) -> bool:
        return node.has_load and (self._kernel.calls_out or not _is_plain_read(node, written))

    def _statement(self, stmt: s.Stmt) -> None:
        code = self._code
        evaluation = self._evaluation(stmt.exprs)
        match stmt:
            case s.Store(buffer, indices, value, mask):
                evaluation.known = self._known
                stored = evaluation.value(value)
                write = streaming.stream if stmt in self._streamed else memory.store
                write(code, evaluation.place(buffer, indices, mask), stored)
            case s.For():
                start, stop = map(self._remembered, stmt.exprs)
                with code.when(code.compare("slt", start, stop)):
                    if self._becomes_tasks(stmt):
                        self._parallel_loop(stmt, start, stop)
                    else:
                        self._loop(stmt, start, stop)
            case s.While():
                self._while(stmt)
            case s.If():
                self._if(stmt, self._remembered(stmt.condition))
            case s.Check():
                self._check(stmt, evaluation)
            case s.Prefetch(buffer, indices):
                prefetch(code, evaluation, buffer, indices, self._step)
            case Async(body=body) | Wait(body=body):
                self.block(body)
            case Barrier():
                hardware.barrier(code, may_leave=bool(self._kernel.checks))
            case s.Evaluate(value):
                evaluation.discard(value)
            case _:
                raise InternalError(f"a flat function cannot hold a {type(stmt).__name__}")

    def _evaluation(self, roots: Sequence[Expr]) -> Evaluation:
        return Evaluation(self._frame, self._kernel.foreign, roots)

    def _value(self, expr: Expr) -> Value:
        return self._evaluation([expr]).value(expr)

    def _remembered(self, expr: Expr) -> Value:
        """`_value`, whose arithmetic the rest of the current block may use again."""
        evaluation, before = self._evaluation([expr]), len(self._known)
        evaluation.known = self._known
        value = evaluation.value(expr)
        self._forget(before, has_load)
        return value

    def _if(self, stmt: s.If, condition: Value) -> None:
        code = self._code
        labels, after = (code.label("then"), code.label("else")), code.label("after")
        # Around loops of checks, this is the cheap test that spares a valid call from them.
        is_screen = only_checks(stmt) and any(isinstance(x, s.For) for x in statements(stmt.then))
        code.branch(condition, *labels, UNLIKELY if is_screen else "")
        for label, block in zip(labels, stmt.blocks, strict=True):
            code.start(label)
            self.block(block)
            code.jump(after)
        code.start(after)

    def _check(self, check: s.Check, evaluation: Evaluation) -> None:
        checks = self._kernel.checks
        number = checks.setdefault(check, len(checks))
        with self._code.unless(evaluation.value(check.condition)):
            shown = [
                convert(self._code, evaluation.value(part), part.dtype, INT64)
                for part in shown_values(check)
            ]
            self._frame.fail(number + 1, shown)

    def _loop(self, loop: s.For, start: Value, stop: Value) -> None:
        """A serial loop, and beside it a version that streams its stores, if it may have to."""
        code = self._code
        stores = streaming.streamed_stores(loop, self._kernel.streamed, code.target.machine)
        if not stores:
            self._serial_loop(loop, start, stop)
            return
        self._frame.variables[loop.var], steps = start, code.op("sub", stop, start)
        tests = []
        for store in stores:
            first = self._evaluation(store.indices).place(store.buffer, store.indices, None)
            size, row = map(self._value, (byte_count(store.buffer), store.buffer.shape[-1]))
            tests.append(streaming.can_stream(code, loop, first, steps, size, row))
        streams = reduce(partial(code.op, "and"), tests)
        for test, self._streamed in (streams, stores), (code.op("xor", streams, 1), []):
            with code.when(test):
                self._serial_loop(loop, start, stop)
        self._frame.streams = True

    def _serial_loop(self, loop: s.For, start: Value, stop: Value) -> None:
        """A loop that is known to run at least once."""
        code, name = self._code, loop.var.name
        head, latch, done = (code.label(f"{name}_{part}") for part in ("loop", "next", "done"))
        kind = I32 if self._frame.is_narrow else I64
        start, stop = (code.cast("trunc", end, kind.element) for end in (start, stop))
        index, following = code.fresh(kind, name), code.fresh(kind)
        with self._scratch_requested(loop.body):
            before = code.block
            code.jump(head)
            code.start(head)
            code.write(
                f"{index.ref} = phi {kind} [{start.ref}, %{before}], [{following.ref}, %{latch}]"
            )
            self._frame.variables[loop.var] = code.cast("sext", index, "i64")
            outer, self._step = self._step, loop.var
            self.block(loop.body)
            self._step = outer
            code.jump(latch)
            code.start(latch)
            code.write(f"{following.ref} = add nsw {index}, 1")
            hints = loop_hints(loop, self._kernel.module, bool(self._streamed))
            code.branch(code.compare("slt", following, stop), head, done, hints)
            code.start(done)

    def _while(self, loop: s.While) -> None:
        code = self._code
        head, body, done = code.label("while"), code.label("do"), code.label("done")
        with self._scratch_requested(loop.body):
            code.jump(head)
            code.start(head)
            code.branch(self._value(loop.condition), body, done)
            code.start(body)
            self.block(loop.body)
            code.jump(head)
            code.start(done)

    def _parallel_loop(self, loop: s.For, start: Value, stop: Value) -> None:
        task = StackFrame(self._kernel.module, self._frame)
        is_shared = workload.is_worth_sharing(loop, self._frame, self._value)
        with run_as_tasks(task, start, stop, is_shared) as (first, last):
            Statements(self._kernel, task, in_task=True)._loop(loop, first, last)

    @contextmanager
    def _scratch_requested(self, body: s.Block) -> Iterator[None]:
        """Around an outermost loop, hold the heap memory of every allocation inside it.

        A refusal counts only where the `Allocate` is reached.
        """
        if self._requested is not None:
            yield
            return
        self._requested = {}
        for buffer in dict.fromkeys(self._allocated_here(body)):
            if buffer not in self._kernel.on_stack:
                self._requested[buffer] = self._request(buffer)
        yield
        for block in reversed(self._requested.values()):
            self._frame.release(block.pointer)
        self._requested = None

    def _allocated_here(self, block: s.Block) -> Iterator[Buffer]:
        """The buffers that this frame allocates for `block`, but not its tasks or its parts."""
        parts = _own_functions(block)
        for stmt in block:
            if isinstance(stmt, s.Allocate):
                yield stmt.buffer
            elif stmt not in parts and not self._becomes_tasks(stmt):
                for inner in stmt.blocks:
                    yield from self._allocated_here(inner)

    def _becomes_tasks(self, stmt: s.Stmt) -> bool:
        """A parallel loop inside another runs serially: the threads are busy already."""
        return stmt.is_parallel and not self._in_task

    def _request(self, buffer: Buffer) -> scratch.HeapBlock:
        size = byte_count(buffer)
        return scratch.request_from_heap(self._frame, self._evaluation([size]), size)

    def _allocate(self, buffer: Buffer) -> None:
        if buffer in self._kernel.on_stack:
            spare = buffer in self._kernel.with_spare_lanes
            self._frame.buffers[buffer] = scratch.allocate_on_stack(self._frame, buffer, spare)
        else:
            block = self._request(buffer) if self._requested is None else self._requested[buffer]
            self._frame.buffers[buffer] = block.require(self._frame)

    def _free(self, buffer: Buffer) -> None:
        freed = self._frame.buffers.pop(buffer)
        if buffer in self._kernel.on_stack:
            scratch.free_on_stack(self._frame, freed)
        elif self._requested is None:
            self._frame.release(freed.pointer)


def _is_plain_read(node: Expr, written: set[Buffer]) -> bool:
    """Whether this is an element of another buffer, at a place that needs no load."""
    read = node.value if isinstance(node, Broadcast) else node
    is_other = isinstance(read, Load) and read.buffer not in written
    return is_other and not any(map(has_load, read.operands))


def _own_functions(block: s.Block) -> set[s.Stmt]:
    """The statements with loops in them, if there are too many for one function."""
    if len(block) <= _MAX_LOOPS_IN_A_ROW:
        return set()
    nests = {stmt for stmt in block if any(isinstance(x, s.For) for x in statements((stmt,)))}
    return nests if len(nests) > _MAX_LOOPS_IN_A_ROW else set()
