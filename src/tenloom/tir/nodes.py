"""TVM's node classes. Each tells its nodes by `isinstance`, and builds one from TVM's arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import ops
from tenloom.ir import stmt as s
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import Expr, Load, Var
from tenloom.ir.index import as_index
from tenloom.ir.support.containers import StmtSeq
from tenloom.ir.visit import substitute
from tenloom.tensor.handwritten.builder import as_block, as_test, stmt_seq
from tenloom.tensor.handwritten.declared import DeclaredBuffer

# In the order of TVM's numbers for them.
_LOOP_KINDS = (s.LoopKind.SERIAL, s.LoopKind.PARALLEL, s.LoopKind.VECTORIZED, s.LoopKind.UNROLLED)


class _NodeClass(type):
    build: Callable[..., Any] | None
    kinds: tuple[type, ...]

    def __call__(cls, *args: Any, span: object = None, **keywords: Any) -> Any:
        if cls.build is None:
            advice = "Write statements with tir.ir_builder."
            raise DefinitionError(diagnosis(f"cannot make a {cls.__name__} by itself", advice))
        return cls.build(*args, **keywords)

    def __instancecheck__(cls, node: object) -> bool:
        head = node.head if isinstance(node, StmtSeq) else None
        return isinstance(node if head is None else head, cls.kinds)


def node_class(name: str, build: Callable[..., Any] | None, *kinds: type, **members: Any) -> Any:
    """The class `name`, whose instances are those of `kinds`. Calling it calls `build`."""
    members |= {"build": staticmethod(build) if build else None, "kinds": kinds}
    doc = (build and build.__doc__) or f"The class of TVM's `{name}` nodes."
    return _NodeClass(name, (), members | {"__doc__": doc})


def select(condition: Any, true_value: Any, false_value: Any) -> Expr:
    """One of two values. Only the chosen one reads memory."""
    return ops.select(condition, true_value, false_value)


def let(var: Var, value: Any, body: Any) -> Expr:
    """`body`, with `value` in place of `var`."""
    return substitute(ops.convert(body), {var: ops.convert(value)})


def buffer_load(buffer: Buffer | DeclaredBuffer, indices: Sequence[Any]) -> Expr:
    """An element of a declared buffer, or of one that a lowered function has."""
    if isinstance(buffer, DeclaredBuffer):
        return buffer.vload(indices)
    return Load(buffer, _indices(indices))


def buffer_store(buffer: Buffer | DeclaredBuffer, value: Any, indices: Sequence[Any]) -> s.Stmt:
    """The statement that writes an element."""
    if isinstance(buffer, DeclaredBuffer):
        return buffer.vstore(indices, value)
    place = _indices(indices)
    return s.Store(buffer, place, ops.astype(value, Load(buffer, place).dtype))


def _indices(indices: Sequence[Any]) -> tuple[Expr, ...]:
    return tuple(x if x.dtype.lanes > 1 else as_index(x) for x in map(ops.convert, indices))


def _inner(body: Any) -> StmtSeq:
    return StmtSeq(as_block(body, "the body of a loop or a branch"))


def loop(
    loop_var: Var,
    min: Any,
    extent: Any,
    kind: Any,
    body: Any,
    thread_binding: Any = None,
    annotations: Any = None,
) -> s.For:
    """A loop of `extent` steps from `min`. `kind` is a `ForKind`."""
    if not isinstance(loop_var, Var):
        raise DefinitionError(diagnosis(f"a loop needs a te.var, but is given {loop_var!r}"))
    thread = getattr(thread_binding, "thread", None)
    kind = s.LoopKind.THREAD if thread else dict(enumerate(_LOOP_KINDS)).get(kind, kind)
    if not thread and kind not in _LOOP_KINDS:
        advice = "Use tir.ForKind.SERIAL, PARALLEL, VECTORIZED or UNROLLED, or give a thread."
        raise DefinitionError(diagnosis(f"unknown kind of loop {kind!r}", advice))
    _, start, count = (as_index(x, f"the loop '{loop_var}'") for x in (loop_var, min, extent))
    return s.For(loop_var, start, start + count, _inner(body), kind, thread)


def while_loop(condition: Any, body: Any) -> s.While:
    """A loop that runs for as long as `condition` holds."""
    return s.While(as_test(condition), _inner(body))


def if_then_else(condition: Any, then_case: Any, else_case: Any = None) -> s.If:
    """A branch between statements."""
    otherwise = () if else_case is None else _inner(else_case)
    return s.If(as_test(condition), _inner(then_case), otherwise)


def let_stmt(var: Var, value: Any, body: Any) -> StmtSeq:
    """`body`, after `value` is evaluated and named `var`."""
    return stmt_seq(s.Let(var, ops.astype(value, var.dtype)), body)


def assert_stmt(condition: Any, message: Any, body: Any) -> StmtSeq:
    """`body`, unless `condition` fails: that stops the call with a `BoundsError`."""
    return stmt_seq(s.Check(as_test(condition), (str(message),)), body)


def sequence(seq: Sequence[Any]) -> StmtSeq:
    """The statements, one after another."""
    return stmt_seq(*seq)
