"""The statements that only a GPU has, and those that it writes differently."""

from __future__ import annotations

from dataclasses import replace

from tenloom.codegen.c.expressions import evaluate
from tenloom.codegen.c.frame import FunctionState
from tenloom.codegen.c.gpu.dialects import GpuDialect
from tenloom.codegen.c.gpu.failures import Guarded, Leave
from tenloom.codegen.c.gpu.ptx import inline_assembly
from tenloom.codegen.c.gpu.vectors import Vectors, WideAccess
from tenloom.codegen.c.statements import Statements
from tenloom.codegen.c.text import braced
from tenloom.codegen.kernels import Kernel, copied_alignments
from tenloom.ir import ops
from tenloom.ir import stmt as s
from tenloom.ir.dtype import BOOL, INDEX, INT32
from tenloom.ir.expr import Expr, IntImm, Load, Select, Var
from tenloom.ir.foreign import ForeignCall, Language
from tenloom.ir.function import Function
from tenloom.ir.gpu import Barrier, Shuffle, is_shared
from tenloom.ir.visit import choice, has_load, rewrite


class GpuStatements(Statements):
    """`alignments` gets the bytes to which vector accesses need each buffer to be aligned."""

    def __init__(
        self, function: Function, kernel: Kernel, frame: FunctionState, dialect: GpuDialect
    ) -> None:
        super().__init__(function, frame)
        self.checks = {check: number for number, check in enumerate(kernel.checks)}
        self.alignments = copied_alignments(function.body)
        self.failed, self.ballot = Var("failed", BOOL), Var("ballot", INT32)
        self.frame, self.dialect = frame, dialect
        memories = {*function.buffers, *kernel.shared.static, *kernel.shared.dynamic}
        self._vectors = Vectors(function.body, memories, dialect.needs_aligned_vectors)
        frame.way_out = ["return;"]

    def statement(self, stmt: s.Stmt) -> list[str]:
        names = self.frame.names
        match stmt:
            case Barrier():
                return [self.dialect.barrier]
            case s.Allocate(buffer) if not is_shared(buffer):
                return [f"{self.array(buffer)};"]
            case s.Allocate() | s.Free():
                return []
            case s.Evaluate(ForeignCall(_, Language.PTX) as call):
                return inline_assembly(call, self.frame)
            case Guarded(body):
                return self._guarded(body)
            case Leave(together):
                failed = names.read(self.failed)
                test = self.dialect.vote(names.read(self.ballot), failed) if together else failed
                return [f"if ({test}) return;"]
            case s.Let(var, Shuffle(value, distance)):
                return self._shuffle(var, value, distance)
            case s.Let(_, value) if value.dtype.lanes > 1:
                lines, value = self._loaded_wide(value)
                return lines + super().statement(replace(stmt, value=value))
            case s.Store(_, _, value) if value.dtype.lanes > 1:
                return self._store_vector(stmt)
        return super().statement(stmt)

    def _guarded(self, body: s.Block) -> list[str]:
        frame, exits = self.frame, self.frame.exits
        failed, resume = frame.names.read(self.failed), frame.names.fresh("resume")
        outer, frame.way_out = frame.way_out, [f"{failed} = true;", f"goto {resume};"]
        lines = braced(f"if (!{failed})", self.block(body))
        frame.way_out = outer
        return lines + [f"{resume}:;"] * (frame.exits > exits)

    def _shuffle(self, var: Var, value: Expr, distance: int) -> list[str]:
        frame, count = self.frame, var.dtype.lanes
        lanes = [frame.lanes.of(value, IntImm(INDEX, lane)) for lane in range(count)]
        lines, codes = evaluate(frame, lanes)
        received = [str(self.dialect.shuffle(x, var.dtype.element, distance)) for x in codes]
        initializer = f"{{{', '.join(received)}}}" if count > 1 else received[0]
        return [*lines, f"{frame.declared(var)} = {initializer};"]

    def _store_vector(self, store: s.Store) -> list[str]:
        value = store.value
        # A padded fetch chooses between a load and a constant. The load can then stay wide.
        if isinstance(value, Select) and choice(value) and store.mask is None:
            condition, *sides = value.operands
            if any(isinstance(x, Load) and self._vectors.wide(x) for x in sides):
                then, otherwise = ((replace(store, value=side),) for side in sides)
                if not any(map(choice, sides)):
                    return super().statement(s.If(condition, then, otherwise))
        lines, value = self._loaded_wide(value)
        wide = self._vectors.wide(store)
        if wide is None:
            return lines + super().statement(replace(store, value=value))
        if not isinstance(value, Var):
            var = Var("stored", value.dtype)
            lines, value = lines + super().statement(s.Let(var, value)), var
        return lines + self._copy(wide, value, is_store=True)

    def _loaded_wide(self, expr: Expr) -> tuple[list[str], Expr]:
        """Statements that make the wide loads of `expr`, and `expr` in terms of their results."""
        lines: list[str] = []
        loaded: dict[Expr, Expr] = {}
        for load, wide in self._vectors.wide_loads(expr).items():
            var = loaded[load] = Var(f"{wide.buffer.name} lanes", load.dtype)
            lines += [f"{self.frame.declared(var)};", *self._copy(wide, var, is_store=False)]
        return lines, rewrite(expr, lambda node: loaded.get(node, node), enter=has_load)

    def _copy(self, wide: WideAccess, var: Var, is_store: bool) -> list[str]:
        frame, dialect = self.frame, self.dialect
        firsts = range(0, var.dtype.lanes, wide.piece.lanes)
        lines, places = evaluate(frame, [frame.lanes.of(ops.add(wide.start, n)) for n in firsts])
        memory, lanes = (frame.names.read(frame.lanes.memory(x)) for x in (wide.buffer, var))
        for first, place in zip(firsts, places, strict=True):
            ends = dialect.address(f"{memory}[{place}]"), dialect.address(f"{lanes}[{first}]")
            target, source = ends if is_store else reversed(ends)
            lines.append(f"{dialect.copy(target, source, wide.piece)};")
        if dialect.needs_aligned_vectors:
            needed = max(self.alignments.get(wide.buffer, 1), wide.piece.itemsize)
            self.alignments[wide.buffer] = needed
        return lines
