"""Statements written by hand, for `te.extern` and tensor intrinsics.

What it makes is a template: its variables have the user's types, and its buffers are declared ones.
`lowering.emit.binding` turns that into loop IR.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import ops
from tenloom.ir.dtype import BOOL, as_dtype
from tenloom.ir.expr import ZERO, Expr, IntImm, Var
from tenloom.ir.function import Function, IRModule
from tenloom.ir.index import as_index
from tenloom.ir.operand import Operand
from tenloom.ir.stmt import Allocate, Block, Evaluate, For, If, Let, LoopKind, Stmt, Thread, While
from tenloom.ir.support.containers import StmtSeq
from tenloom.tensor.axis import AxisVar, IterVar, as_size, size_var
from tenloom.tensor.handwritten.declared import DeclaredBuffer
from tenloom.tensor.handwritten.imports import PRAGMAS, imported

T = TypeVar("T")

_KINDS = {
    "serial": LoopKind.SERIAL,
    "parallel": LoopKind.PARALLEL,
    "vectorize": LoopKind.VECTORIZED,
    "unroll": LoopKind.UNROLLED,
}
# These steer TVM's own passes and thread pool, and can change no result.
_IDLE_ATTRIBUTES = (
    *("compute_scope", "double_buffer_scope", "extern_scope", "pragma_auto_unroll_max_step"),
    *("pragma_loop_partition_hint", "pragma_parallel_launch_point", "pragma_unroll_explicit"),
)


def as_block(value: object, role: str) -> Block:
    """What a user gives where statements are wanted: a builder's, one statement, or a call."""
    match value:
        case Function(body=block):
            return block
        case IRModule() if len(value) == 1:  # TVM once lowered to a statement.
            return as_block(next(iter(value.values())), role)
        case Stmt():
            return (value,)
        case tuple() if all(isinstance(part, Stmt) for part in value):
            return tuple(value)
        case IntImm() | int():
            return ()
        case Expr():
            return (Evaluate(value),)
    raise DefinitionError(
        diagnosis(
            f"{role} must be a statement, but is a {type(value).__name__}",
            "Give what ib.get(), vstore or stmt_seq returns, or a call such as tir.call_packed.",
        )
    )


def evaluate(value: Any) -> Stmt:
    """The statement that evaluates `value`, for the sake of the calls in it."""
    return Evaluate(ops.convert(value))


def stmt_seq(*args: Any) -> StmtSeq:
    """The statements or calls, one after another."""
    return StmtSeq(stmt for arg in args for stmt in as_block(arg, "each part of stmt_seq"))


class BufferVar:
    """A buffer to index with `[]`: by one index for each axis, or by one that counts row by row."""

    def __init__(self, builder: IRBuilder, buffer: DeclaredBuffer) -> None:
        self._builder, self._buffer = builder, buffer
        self.dtype, self.as_argument = buffer.dtype, buffer.as_argument

    def asobject(self) -> DeclaredBuffer:
        return self._buffer

    def __getitem__(self, index: Any) -> Expr:
        return self._buffer.vload(index)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._builder.emit(self._buffer.vstore(index, value))

    __iter__ = None  # Indexing never runs out, so Python would otherwise iterate for ever.


@dataclass(frozen=True, eq=False, repr=False)
class _Opening(Stmt):
    """A loop whose body is the rest of the block that is being built."""

    loop: For


def _closed(block: Sequence[Stmt]) -> StmtSeq:
    rest: list[Stmt] = []
    for stmt in reversed(block):
        if isinstance(stmt, _Opening):
            rest = [replace(stmt.loop, body=StmtSeq(reversed(rest)))]
        else:
            rest.append(stmt)
    return StmtSeq(reversed(rest))


class IRBuilder:
    """Collects statements. Those made inside a `with` go inside what it opened."""

    def __init__(self) -> None:
        self._blocks: list[list[Stmt]] = [[]]
        self._unnamed_loops = 0

    def emit(self, stmt: Any) -> None:
        """Add a statement, or a call."""
        self._blocks[-1] += as_block(stmt, "what is emitted")

    def get(self) -> StmtSeq:
        """All that was added."""
        if len(self._blocks) > 1:
            raise DefinitionError(
                diagnosis("ib.get() is called inside a loop or a branch", "Leave the 'with' first.")
            )
        return _closed(self._blocks[0])

    def for_range(
        self, begin: Any, end: Any, name: str = "i", dtype: object = None, kind: str = "serial"
    ) -> AbstractContextManager[Var]:
        """A loop whose `kind` is "serial", "parallel", "vectorize" or "unroll".

        The iterations of a parallel or vectorized loop must be independent.
        """
        if kind not in tuple(_KINDS):
            raise DefinitionError(
                diagnosis(f"unknown kind of loop {kind!r}", f"Use one of {', '.join(_KINDS)}.")
            )
        if name == "i":
            count, self._unnamed_loops = self._unnamed_loops, self._unnamed_loops + 1
            name = "ijk"[count] if count < 3 else f"i_{count - 3}"
        start, stop = (as_index(x, f"an end of the loop '{name}'") for x in (begin, end))
        if dtype is None:
            is_wide = any(ops.convert(x).dtype.bits == 64 for x in (begin, end))
            dtype = "int64" if is_wide else "int32"
        var = AxisVar(str(name), dtype)
        as_index(var, "a loop's variable")
        return self._nested(var, lambda body: For(var, start, stop, body, _KINDS[kind]))

    def while_loop(self, condition: Any) -> AbstractContextManager[None]:
        """A loop that runs for as long as `condition`, read anew each time, holds."""
        test = as_test(condition)
        return self._nested(None, lambda body: While(test, body))

    def if_scope(self, cond: Any) -> AbstractContextManager[None]:
        """A branch that is taken if `cond` holds."""
        test = as_test(cond)
        return self._nested(None, lambda body: If(test, body))

    def else_scope(self) -> AbstractContextManager[None]:
        """The other branch of the `if_scope` just before."""
        match self._blocks[-1]:
            case [*_, If(test, then, ())]:
                self._blocks[-1].pop()
                return self._nested(None, lambda body: If(test, then, body))
        raise DefinitionError(diagnosis("else_scope must come straight after an if_scope"))

    def new_scope(self) -> AbstractContextManager[None]:
        """A block that ends the life of what is allocated in it."""
        return self.if_scope(True)

    def likely(self, expr: Any) -> Expr:
        """`expr`. TVM takes it as a hint."""
        return ops.convert(expr)

    def let(self, var_name: str, value: Any) -> Expr:
        """Evaluate `value` now, and name it for the rest of the block."""
        node = ops.convert(value)
        if node.dtype.is_integer and not node.has_load:
            return node  # It cannot change, and a name would hide from the prover what it is.
        var = AxisVar(str(var_name), node.dtype)
        self.emit(Let(var, node))
        return var

    def allocate(self, dtype: object, shape: Any, name: str = "buf", scope: str = "") -> BufferVar:
        """Unwritten scratch for the rest of the block."""
        role = f"the shape of '{name}'"
        extents = tuple(map(ops.convert, shape if isinstance(shape, Sequence) else [shape]))
        if any(as_index(extent, role).has_load for extent in extents):
            raise DefinitionError(
                diagnosis(f"{role} cannot depend on memory", "Allocate the most that is needed.")
            )
        buffer = DeclaredBuffer(str(name), as_dtype(dtype), extents, str(scope or ""))
        self.emit(Allocate(buffer.storage))
        return BufferVar(self, buffer)

    def pointer(self, content_type: object, name: str = "ptr") -> BufferVar:
        """A vector of any length, to list among the parameters of a `tir.PrimFunc`."""
        length = size_var(f"{name}_size")
        return BufferVar(self, DeclaredBuffer(str(name), as_dtype(content_type), (length,)))

    def buffer_ptr(self, buf: DeclaredBuffer) -> BufferVar:
        """`buf`, to read and write with `[]`."""
        if not isinstance(buf, DeclaredBuffer):
            raise DefinitionError(
                diagnosis(
                    f"buffer_ptr needs a buffer, but is given a {type(buf).__name__}",
                    "Use one of those that your function is called with.",
                )
            )
        return BufferVar(self, buf)

    def scope_attr(self, node: object, attr_key: str, value: Any) -> None:
        """With "thread_extent", run the rest of the block in `value` threads of the axis `node`.

        With "pragma_import_llvm" or "pragma_import_c", import code. Then `node` is unused.
        """
        if attr_key in _IDLE_ATTRIBUTES:
            return
        keys = ["thread_extent", "virtual_thread", *(f"pragma_{name}" for name in PRAGMAS)]
        if attr_key not in keys:
            raise DefinitionError(
                diagnosis(f"unknown attribute {attr_key!r}", f"Use one of {', '.join(keys)}.")
            )
        if attr_key.startswith("pragma_"):
            self.emit(imported(attr_key.removeprefix("pragma_"), value))
        else:
            self._open_threads(node, value)

    def _open_threads(self, axis: object, count: Any) -> None:
        thread = getattr(axis, "thread", None)
        if not isinstance(axis, IterVar) or not isinstance(thread, Thread):
            why = 'Make one with te.thread_axis("threadIdx.x").'
            raise DefinitionError(diagnosis(f"{axis!r} is no thread axis", why))
        extent = as_index(as_size(count, f"the extent of {thread.value}"))
        # Shared and local scratch belongs to the kernel, even if it was allocated just before.
        block, scratch = self._blocks[-1], list[Stmt]()
        while block and isinstance(block[-1], Allocate) and block[-1].buffer.scope != "global":
            scratch.insert(0, block.pop())
        block += _Opening(For(axis.var, ZERO, extent, (), LoopKind.THREAD, thread)), *scratch

    @contextmanager
    def _nested(self, given: T, close: Callable[[Block], Stmt]) -> Iterator[T]:
        self._blocks.append([])
        try:
            yield given
        finally:
            body = _closed(self._blocks.pop())
        self.emit(close(body))


def as_test(value: Operand | bool) -> Expr:
    test = ops.as_condition(value)
    if test.dtype != BOOL:
        raise DefinitionError(
            diagnosis(f"cannot branch on the vector '{test}'", "Choose lanes with tir.Select.")
        )
    return test


def create() -> IRBuilder:
    """A builder with no statements yet."""
    return IRBuilder()
