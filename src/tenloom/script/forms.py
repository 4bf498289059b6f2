"""The calls in a loop function that are not expressions. Each gives a record for the reader."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import ops
from tenloom.ir import stmt as s
from tenloom.ir.asynchronous import Async, Wait
from tenloom.ir.expr import ZERO, Expr, Load
from tenloom.ir.foreign import Address, Import, Language
from tenloom.ir.gpu import Barrier, Combine, Shuffle
from tenloom.ir.index import as_index
from tenloom.ir.stmt import NO_OPTIONS, LoopKind, LoopOptions, Thread, checked_options
from tenloom.script.reader import Namespace, Reader, suggestion
from tenloom.script.values import BufferType
from tenloom.tensor.handwritten import calls
from tenloom.tensor.handwritten.buffers import UserBuffer, access_of


@dataclass(frozen=True, eq=False)
class Loops:
    """A nest with a start and a stop for each loop."""

    spans: tuple[tuple[Expr, Expr], ...]
    kind: LoopKind = LoopKind.SERIAL
    thread: Thread | None = None
    step: int = 1
    options: LoopOptions = NO_OPTIONS


@dataclass(frozen=True, eq=False)
class Axis:
    """A block's axis. Without a `span`, it has that of the loop whose variable `value` is."""

    span: tuple[Expr, Expr] | None
    value: Expr
    is_reduction: bool


@dataclass(frozen=True, eq=False)
class Form:
    """A call that only the reader can carry out. `name` is its spelling."""

    name: str
    value: Any = None

    def __repr__(self) -> str:
        return f"T.{self.name}(...)"


def _span(start: Any, stop: Any, role: str = "an end of a loop") -> tuple[Expr, Expr]:
    start, stop = (0, start) if stop is None else (start, stop)
    return as_index(start, role), as_index(stop, role)


def _loop(kind: LoopKind) -> Any:
    def loop(start: Any, stop: Any = None, *, annotations: Any = None, **options: Any) -> Loops:
        """A loop from `start`, or else zero, up to `stop`. `annotations` change nothing."""
        given = checked_options(options, f"cannot make this T.{kind.value} loop")
        return Loops((_span(start, stop),), kind, options=given)

    loop.__qualname__ = f"T.{kind.value}"
    return loop


serial, parallel = _loop(LoopKind.SERIAL), _loop(LoopKind.PARALLEL)
vectorized, unroll = _loop(LoopKind.VECTORIZED), _loop(LoopKind.UNROLLED)


def range_(start: Any, stop: Any = None, step: Any = 1, *, annotations: Any = None) -> Loops:
    if not hasattr(step, "__index__") or int(step) == 0:
        raise DefinitionError(diagnosis(f"the step of a range is a constant, not {step!r}"))
    return Loops((_span(start, stop),), step=int(step))


def grid(*extents: Any) -> Loops:
    """A serial loop from zero for each extent, the first outermost."""
    return Loops(tuple(_span(extent, None) for extent in extents))


def thread_of(name: Any) -> Thread:
    known = {x.value: x for x in Thread} | {f"vthread.{x}": Thread.VIRTUAL for x in "xyz"}
    if not isinstance(name, str) or name not in known:
        raise DefinitionError(diagnosis(f"unknown thread {name!r}", f"Use {', '.join(known)}."))
    return known[name]


def thread_binding(
    start: Any, stop: Any = None, thread: Any = None, *, annotations: Any = None
) -> Loops:
    """A loop whose iterations are a GPU's blocks or threads."""
    if isinstance(stop, str) and thread is None:
        stop, thread = None, stop
    return Loops((_span(start, stop),), LoopKind.THREAD, thread_of(thread))


def launch_thread(thread: Any, extent: Any) -> Form:
    """Run the rest of the block in `extent` threads of a name, or of a `T.env_thread`."""
    return Form("launch_thread", (thread, as_index(extent, "a count of threads")))


def env_thread(thread_tag: str) -> Form:
    """A name for a thread axis such as "threadIdx.x", to give to `T.launch_thread`."""
    return Form("env_thread", thread_of(thread_tag))


def kernel(index_bits: int = 64) -> Form:
    """One launch of a lowered GPU program. It starts with a `T.launch_thread` for each axis."""
    if index_bits not in (32, 64):
        raise DefinitionError(diagnosis(f"index_bits is 32 or 64, not {index_bits!r}"))
    return Form("kernel", index_bits == 32)


def combine(totals: Any, others: Any, threads: Any) -> Form:
    """Reduce `totals` along `threads`, with the body as the step that folds in `others`."""
    own, theirs = (tuple(_buffer(x).storage for x in group) for group in (totals, others))
    axes = tuple(map(thread_of, threads))
    fits = [x.dtype for x in own] == [x.dtype for x in theirs] and own and axes
    if not fits or not all(x.is_in_block for x in axes) or len(set(axes)) < len(axes):
        what = "T.combine takes totals, as many others of their types, and distinct threadIdx axes"
        raise DefinitionError(diagnosis(what))
    return Form("combine", Combine(own, theirs, axes, ()))


def asynchronous(queue: str, *regions: Any) -> Form:
    """One group of transfers in `queue`: the body's stores, or what it starts in `regions`."""
    return Form("transfers", Async(_queue(queue), (), tuple(map(ops.convert, regions))))


def wait(queue: str, pending: Any, *buffers: Any) -> Form:
    """Wait, by running the body, until only the latest `pending` groups of `queue` may be left."""
    count = as_index(pending, "a count of transfers")
    return Form("transfers", Wait(_queue(queue), count, tuple(map(ops.convert, buffers))))


def _queue(name: object) -> str:
    if not isinstance(name, str):
        raise DefinitionError(diagnosis(f"a queue's name is a string, not {name!r}"))
    return name


def block(name: str = "", no_realize: bool = False) -> Form:
    """Statements for one element, at axes that `T.axis` binds to the loops around them."""
    if not isinstance(name, str):
        raise DefinitionError(diagnosis(f"a block's name is a string, not {name!r}"))
    return Form("block", name)


def init() -> Form:
    """What a reduction block runs once for each element, before its terms."""
    return Form("init")


def where(predicate: Any) -> Form:
    """Run the block only if `predicate` holds."""
    return Form("where", ops.as_condition(predicate))


def reads(*regions: Any) -> Form:
    """What a block reads. It is worked out from the block's statements, whatever is listed here."""
    return Form("reads")


def writes(*regions: Any) -> Form:
    """As `reads`, for what a block writes."""
    return Form("writes")


def func_attr(attrs: Any) -> Form:
    """Strings, numbers and lists of them, for passes. "global_symbol" names the built kernel."""
    return Form("func_attr", attrs)


def block_attr(attrs: Any) -> Form:
    """Give the block a dict of attributes."""
    return Form("block_attr", attrs)


def meta_var(value: Any) -> Form:
    """Name an expression or a Python value, and evaluate nothing."""
    return Form("meta_var", value)


def match_buffer(param: Any, *args: Any, **keywords: Any) -> Form:
    """The array that is a `T.handle` parameter, or a part of a buffer. The rest is `T.Buffer`'s."""
    return Form("match_buffer", (param, BufferType(*args, **keywords)))


def alloc_buffer(*args: Any, **keywords: Any) -> Form:
    """Unwritten scratch, for the rest of the block. The arguments are those of `T.Buffer`."""
    return Form("alloc_buffer", BufferType(*args, **keywords))


def decl_buffer(*args: Any, **keywords: Any) -> Form | BufferType:
    """A view of `data`, or else scratch."""
    kind = BufferType(*args, **keywords)
    return Form("alloc_buffer", kind) if kind.data is None else kind


def allocate(
    extents: Any, dtype: object, scope: str = "global", *, annotations: Any = None
) -> Form:
    """A pointer to scratch, to give to `T.Buffer` as its `data`."""
    return Form("allocate", BufferType(extents, dtype, scope=scope))


class _Axes(Namespace):
    """`T.axis`: `spatial(extent, value)`, `reduce(extent, value)` and `remap("SR", [i, k])`."""

    def member(self, name: str, reader: Reader) -> Any:
        known = "spatial", "reduce", "remap", "opaque", "scan", "S", "R"
        if name not in known:
            raise DefinitionError(diagnosis(f"T.axis has no '{name}'", *suggestion(name, known)))
        return getattr(self, name)

    def spatial(self, dom: Any, binding: Any, dtype: object = None) -> Axis:
        return self._axis(dom, binding, False)

    def reduce(self, dom: Any, binding: Any, dtype: object = None) -> Axis:
        return self._axis(dom, binding, True)

    S, R, opaque, scan = spatial, reduce, spatial, spatial

    def _axis(self, dom: Any, binding: Any, is_reduction: bool) -> Axis:
        start, stop = dom if isinstance(dom, list | tuple) and len(dom) == 2 else (0, dom)
        span = _span(start, stop, "an end of an axis")
        return Axis(span, as_index(binding, "the value of an axis"), is_reduction)

    def remap(self, kinds: str, bindings: Any, dtype: object = None) -> Any:
        is_listed = isinstance(kinds, str) and isinstance(bindings, list | tuple)
        if not is_listed or kinds.strip("SR") or len(kinds) != len(bindings):
            what = (
                f"T.axis.remap takes an S or an R for each loop, but got {kinds!r} for {bindings}"
            )
            raise DefinitionError(diagnosis(what))
        pairs = zip(kinds, bindings, strict=True)
        axes = tuple(Axis(None, as_index(value), kind == "R") for kind, value in pairs)
        return axes[0] if len(axes) == 1 else axes


axis = _Axes()


def _buffer(value: Any) -> UserBuffer:
    if not isinstance(value, UserBuffer):
        raise DefinitionError(diagnosis(f"{value!r} is not a buffer"))
    return value


def _element(value: Any) -> Load:
    if isinstance(value, UserBuffer):
        return value.element((ZERO,) * len(value.shape))
    if not isinstance(value, Load) or value.mask is not None:
        raise DefinitionError(diagnosis(f"{value!r} is not an element of a buffer"))
    return value


def address_of(element: Any, access: str = "rw", shape: Any = None, strides: Any = ()) -> Expr:
    """A pointer for outside code. With a shape and strides, Python gets the array that is there."""
    if shape is not None and len(shape) != len(strides):
        raise DefinitionError(diagnosis("T.address_of needs a stride for each axis of its shape"))
    layout = None if shape is None else tuple(map(as_index, (*shape, *strides)))
    return Address(_element(element).buffer, _element(element).indices, access_of(access), layout)


def _foreign(language: Language) -> Any:
    def call(*args: Any, dtype: object = "int32") -> Expr:
        """Call outside code: give the result's dtype if you like, a name, and the arguments."""
        if len(args) > 1 and isinstance(args[1], str):
            dtype, args = args[0], args[1:]
        return calls.foreign_call(language, dtype, *args)

    call.__qualname__ = f"T.{language.value}"
    return call


call_extern, call_packed = _foreign(Language.C), _foreign(Language.PYTHON)
call_llvm_pure_intrin, call_ptx = _foreign(Language.LLVM), _foreign(Language.PTX)


def evaluate(value: Any) -> s.Stmt:
    """An expression as a statement, for its effects."""
    return value if isinstance(value, s.Stmt) else s.Evaluate(ops.convert(value))


def check(condition: Any, *message: Any) -> s.Stmt:
    """Stop the call with a `BoundsError` unless `condition` holds. Give strings and integers."""
    parts = tuple(part if isinstance(part, str) else ops.convert(part) for part in message)
    return s.Check(ops.as_condition(condition), parts)


def assume(cond: Any) -> s.Stmt:
    """A promise, which is checked, since accesses may be proved in range by it."""
    return check(cond, f"the assumption '{cond}' fails")


def prefetch(element: Any) -> s.Stmt:
    """Hint that an element is about to be read."""
    return s.Prefetch(_element(element).buffer, _element(element).indices)


def free(buffer: Any) -> s.Stmt:
    """End the life of some scratch."""
    return s.Free(_buffer(buffer).storage)


def tvm_storage_sync(storage_scope: str) -> s.Stmt:
    """Wait for every thread of a GPU's block."""
    calls.call_intrin("int32", "tir.tvm_storage_sync", storage_scope)  # It checks the scope.
    return Barrier()


def tvm_warp_shuffle_xor(value: Any, distance: int) -> Expr:
    """`value` as it is in the lane whose number is this one's xor `distance`."""
    if type(distance) is not int or not 0 < distance < 64:
        raise DefinitionError(diagnosis(f"a shuffle's distance is from 1 to 63, not {distance!r}"))
    return Shuffle(ops.convert(value), distance)


def _importer(language: Language) -> Any:
    def imported(text: str) -> s.Stmt:
        """Source that defines functions for `T.call_extern`."""
        if not isinstance(text, str):
            raise DefinitionError(diagnosis(f"what is imported is a string, not {text!r}"))
        return Import(language, text)

    return imported


import_llvm, import_c = _importer(Language.LLVM), _importer(Language.C)
