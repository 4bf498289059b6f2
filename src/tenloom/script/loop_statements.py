"""The statements of a loop function."""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import ops
from tenloom.ir import stmt as s
from tenloom.ir.blocks import BlockAxis, NamedBlock
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import TRUE, ZERO, Expr, IntImm, Var
from tenloom.ir.foreign import Address
from tenloom.ir.function import plain_attrs
from tenloom.ir.gpu import Launch, LaunchAxis
from tenloom.ir.operand import Operand
from tenloom.ir.stmt import Block, LoopKind, Stmt, Thread
from tenloom.ir.visit import statements
from tenloom.script import forms
from tenloom.script.forms import Axis, Form, Loops
from tenloom.script.loop_expressions import ExpressionReader
from tenloom.script.macros import MacroCall
from tenloom.script.reader import kind_of
from tenloom.script.source import Source
from tenloom.script.values import UNNAMED, BufferType, Region, ScalarType, ScriptBuffer, converted
from tenloom.script.views import Part, Reshaped

MAX_NESTING = 90  # Python reads no text that is indented 100 times.
MAX_EXPANSIONS = 10_000


@dataclass
class _Head:
    """What the first lines of a `T.block` or a `T.kernel` say of it."""

    is_kernel: bool = False
    axes: list[Any] = field(default_factory=list)
    where: Expr = TRUE
    init: Block | None = None
    identity: tuple[Expr, ...] = ()
    attrs: dict[str, Any] = field(default_factory=dict)


class StatementReader(ExpressionReader):
    def __init__(self, source: Source, outer: Mapping[str, Any]) -> None:
        super().__init__(source, outer)
        self.places: dict[Stmt, ast.AST] = {}
        self.depth = 0
        self._head: _Head | None = None  # Only directly inside what it belongs to.
        self._rest: Iterator[ast.stmt] = iter(())
        self._loops: dict[Expr, tuple[Expr, Expr]] = {}
        self._threads: list[tuple[Thread, Var]] = []
        self._entry = self._expansions = 0
        self._named_threads: dict[Expr, Thread] = {}

    def match(self, name: str, form: Form) -> None:
        raise NotImplementedError

    def emit(self, stmt: Stmt, node: ast.AST, done: list[Stmt]) -> None:
        self.places[stmt] = node
        done.append(stmt)

    def block(self, nodes: Any, head: _Head | None = None, is_top: bool = False) -> Block:
        outer = self._head, self._rest, self.depth, self.names
        self._head, self._rest = head, iter(nodes)
        if not is_top:
            self.depth, self.names = self.depth + 1, self.names.new_child()
        done: list[Stmt] = []
        for node in self._rest:
            with self.at(node):
                self._statement(node, done)
        self._head, self._rest, self.depth, self.names = outer
        return tuple(done)

    def _statement(self, node: ast.stmt, done: list[Stmt]) -> None:
        if self.depth > MAX_NESTING:
            raise self.error(node, f"statements nest at most {MAX_NESTING} deep")
        match node:
            case ast.Assign([ast.Tuple() | ast.List() as target], value):
                pairs = list(self.unpacked(target, self.value(value)))
                if any(isinstance(place, ast.Subscript) for place, _ in pairs):
                    pairs = [(place, self._let("value", x, node, done)) for place, x in pairs]
                for place, item in pairs:
                    self.assign(place, item, done)
            case ast.Assign([target], value) | ast.AnnAssign(
                target, ast.Attribute(_, "Buffer" | "handle"), ast.expr() as value
            ):
                for place, item in self.unpacked(target, self.value(value)):
                    self.assign(place, item, done)
            case ast.Assign():
                raise self.error(node, "a statement has one '='", "Write one for each name.")
            case ast.AugAssign(target, op, value):
                result = self.operate(type(op), self.value(target), self.value(value))
                self.assign(*next(self.unpacked(target, result)), done)
            case ast.AnnAssign(ast.Name(name) as target, annotation, ast.expr() as value):
                if not isinstance(kind := self.value(annotation), ScalarType):
                    raise self.error(annotation, "a name's type is a scalar's, such as T.int32")
                with self.at(value):
                    typed = converted(self.value(value), kind.dtype, f"'{name}'")
                self.emit(s.Let(var := Var(name, kind.dtype), typed), node, done)
                self._name_value(target, var)
            case ast.For(target, over, body, []):
                with self.at(over):
                    self._for(target, self.value(over), body, node, done)
            case ast.While(test, body, []):
                self.emit(s.While(self._condition(test), self.block(body)), node, done)
            case ast.If(test, body, orelse) if isinstance(known := self.value(test), int):
                for inner in body if known else orelse:
                    with self.at(inner):
                        self._statement(inner, done)
            case ast.If(test, body, orelse):
                branch = s.If(self._condition(test), self.block(body), self.block(orelse))
                self.emit(branch, node, done)
            case ast.With([item], body):
                with self.at(item.context_expr):
                    self._with(self.value(item.context_expr), item.optional_vars, node, done)
            case ast.With():
                raise self.error(node, "'with' takes one item", "Nest them.")
            case ast.Assert(test, message):
                text = f"'{ast.unparse(test)}' fails" if message is None else self.value(message)
                said = f"{text} ({self.source.place(node)})"
                self.emit(s.Check(self._condition(test), (said,)), node, done)
            case ast.Expr(ast.Call(callee, args)) if self._lists_regions(callee):
                self._own_head("reads and T.writes")
                self.require_regions(args)
            case ast.Expr(ast.Constant()) | ast.Pass():
                pass
            case ast.Expr(value):
                self._effect(self.value(value), node, done)
            case _:
                raise self.error(
                    node, f"a T.prim_func cannot have this statement ({kind_of(node)})"
                )

    def _lists_regions(self, callee: ast.expr) -> bool:
        return any(self.value(callee) is x for x in (forms.reads, forms.writes))

    def _condition(self, node: ast.expr) -> Expr:
        with self.at(node):
            return ops.as_condition(self.value(node))

    def _own_head(self, name: str) -> _Head:
        if self._head is None or self._head.is_kernel:
            raise DefinitionError(diagnosis(f"T.{name} can only be directly inside a T.block"))
        return self._head

    def _effect(self, value: Any, node: ast.stmt, done: list[Stmt]) -> None:
        match value:
            case Form("where", test):
                head = self._own_head("where")
                head.where = test if head.where is TRUE else ops.all_of(head.where, test)
            case Form("block_attr", attrs):
                head, attrs = self._own_head("block_attr"), dict(attrs)
                head.identity = tuple(map(ops.convert, attrs.pop("identity", head.identity)))
                head.attrs |= plain_attrs(attrs)
            case Form("launch_thread"):
                self._launch(value, None, self._rest, node, done)
            case MacroCall():
                self._expand(value, node, done)
            case Stmt():
                self.emit(replace(value), node, done)  # type: ignore[type-var]
            case Operand() if value.as_expr().dtype != "bool":
                self.emit(s.Evaluate(value.as_expr()), node, done)
            case _:
                raise self.error(node, "this does nothing here", "Assign it, or remove it.")

    def _expand(self, call: MacroCall, node: ast.stmt, done: list[Stmt]) -> None:
        self._expansions += 1
        if self._expansions > MAX_EXPANSIONS:
            raise self.error(node, f"a function calls macros at most {MAX_EXPANSIONS} times")
        macro, placed = call.macro, len(self.places)
        saved = self.source, self.outer, self.names, self._rest
        if macro.is_hygienic:
            self.outer, self.names = macro.outer, ChainMap(self.names.maps[-1])
        self.source, self.names = macro.source, self.names.new_child(call.arguments)
        self._rest = iter(macro.body)
        for stmt in self._rest:
            with self.at(stmt):
                self._statement(stmt, done)
        self.source, self.outer, self.names, self._rest = saved
        # The macro may be in another file, so its statements take the place of the call.
        for made in list(islice(reversed(self.places), len(self.places) - placed)):
            self.places[made] = node

    def _let(self, name: str, value: Any, node: ast.AST, done: list[Stmt]) -> Any:
        """`value` as it is now. A position cannot change, and a name would hide it from proofs."""
        if not isinstance(value, Operand):
            return value
        value = value.as_expr()
        if not value.operands and not value.has_load:
            return value
        if value.dtype.is_integer and not value.has_load:
            return value
        self.emit(s.Let(var := Var(name, value.dtype), value), node, done)
        return var

    def _name_value(self, target: ast.Name, value: Any) -> None:
        if any(target.id in outer for outer in self.names.maps[1:-1]):
            raise self.error(
                target,
                f"'{target.id}' has its value outside this loop or branch, and cannot be changed",
                'Keep what changes in a buffer: x = T.alloc_buffer((), "float32"), then x[()].',
            )
        self.bind(target.id, value)

    def assign(self, target: ast.Name | ast.Subscript, value: Any, done: list[Stmt]) -> None:
        if isinstance(target, ast.Subscript):
            with self.at(target):
                if not isinstance(buffer := self.value(target.value), ScriptBuffer):
                    raise self.error(target.value, "only the elements of a buffer can be assigned")
                self.emit(buffer.vstore(self.value(target.slice), value), target, done)
            return
        name = target.id
        match value:
            case Axis():
                self._axis(name, value)
            case (Axis(), *_):
                self.bind(name, tuple(self._axis(f"{name}{n}", x) for n, x in enumerate(value)))
            case Form("match_buffer", (Region() as region, kind)):
                self.bind(name, Part(self.buffer(name, kind), region))
            case BufferType() if value.data is not None:
                self.bind(name, Reshaped(self.buffer(name, value), value.data))
            case Form("allocate", kind):
                self._allocate(name, kind, target, done)
                self.bind(name, self.names[name].data)
            case Form("match_buffer"):
                self.match(name, value)
            case Form("alloc_buffer", kind):
                self._allocate(name, kind, target, done)
            case Form("launch_thread"):
                self._launch(value, target, self._rest, target, done)
            case Form("env_thread", thread):
                self._named_threads[var := Var(name)] = thread
                self.bind(name, var)
            case Form("meta_var", inner):
                self._name_value(target, inner)
            case Form() | Loops() | Stmt() | MacroCall():
                raise self.error(target, "this gives no value to assign")
            case _:
                if isinstance(value, Var) and value.name == UNNAMED:
                    value.name = name
                self._name_value(target, self._let(name, value, target, done))

    def _allocate(self, name: str, kind: Any, node: ast.AST, done: list[Stmt]) -> None:
        if kind.data is None:
            return self.emit(s.Allocate(self.buffer(name, kind)), node, done)
        scratch = (x.buffer for x in self.places if isinstance(x, s.Allocate))
        if not isinstance(kind.data, Address) or kind.data.buffer not in scratch:
            what = f"'{name}' can be placed only in scratch, and is no view of what is there"
            raise DefinitionError(diagnosis(what, "T.decl_buffer gives a view."))
        return self.emit(s.Place(self.buffer(name, kind), kind.data), node, done)

    def _axis(self, name: str, axis: Axis) -> Var:
        head, span = self._own_head("axis"), axis.span or self._loops.get(axis.value)
        if span is None:
            what = f"T.axis.remap takes the variables of loops, and '{axis.value}' is none"
            raise DefinitionError(diagnosis(what, "Use T.axis.spatial or T.axis.reduce."))
        head.axes.append(BlockAxis(var := Var(name), *span, axis.value, axis.is_reduction))
        self.bind(name, var)
        self._loops[var] = span
        return var

    def _for(
        self, target: ast.expr, over: Any, body: list[ast.stmt], node: ast.AST, done: list[Stmt]
    ) -> None:
        if not isinstance(over, Loops) or not over.spans:
            advice = "Use range, T.grid, T.serial, T.parallel, T.vectorized or T.thread_binding."
            raise DefinitionError(diagnosis("a loop cannot run over this", advice))
        names = target.elts if isinstance(target, ast.Tuple | ast.List) else [target]
        whole = target.id if isinstance(target, ast.Name) and len(over.spans) > 1 else None
        if whole:  # One name for all the loops of a grid.
            names = [ast.Name(f"{whole}.{n}") for n in range(len(over.spans))]
        if len(names) != len(over.spans) or not all(isinstance(x, ast.Name) for x in names):
            raise self.error(target, f"this needs {len(over.spans)} names, one for each loop")
        with self.scope():
            loops = []
            for name, (start, stop) in zip(names, over.spans, strict=True):
                var = Var(name.id, INDEX, self.source.place(node))  # type: ignore[attr-defined]
                value: Expr = var
                if over.step != 1 or (over.thread and start is not ZERO):
                    start = self._let("start", start, node, done)
                    length = stop - start if over.step > 0 else start - stop
                    value = start + var * over.step
                    self._loops[value] = (start, stop) if over.step > 0 else (stop + 1, start + 1)
                    start, stop = ZERO, ops.ceildiv(length, abs(over.step))
                self.bind(var.name, value)
                self._loops[var] = start, stop
                loops.append(s.For(var, start, stop, (), over.kind, over.thread))
            if whole:
                self.bind(whole, tuple(loop.var for loop in loops))
            self._loop(loops, lambda: self.block(body), node, done)

    def _loop(
        self, loops: list[s.For], read: Callable[[], Block], node: ast.AST, done: list[Stmt]
    ) -> None:
        outer, first = len(self._threads), loops[0]
        if first.thread:
            self._enter_thread(first.thread, first.var, first.stop)
        self.depth += len(loops) - 1
        body = read()
        self.depth -= len(loops) - 1
        del self._threads[outer:]
        # Loops on one axis share its index, so they cannot cover two axes of what they write.
        for thread, var in self._threads if first.thread is not Thread.VIRTUAL else ():
            if thread is first.thread and _places_by(body, {var, first.var}):
                what = (
                    f"'{first.var}' and '{var}' are both {thread.value}, so they are always equal"
                )
                raise self.error(node, what, "Bind one of them to another axis.")
        for loop in reversed(loops):
            inner: list[Stmt] = []
            self.emit(replace(loop, body=body), node, inner)
            body = tuple(inner)
        done += body

    def _enter_thread(self, thread: Thread, var: Var, extent: Expr) -> None:
        if thread is Thread.VIRTUAL and not isinstance(extent, IntImm):
            raise DefinitionError(diagnosis(f"a vthread needs a constant extent, not '{extent}'"))
        if not self._threads:
            self._entry = Var("entry").serial  # Whatever the kernel binds is made later.
        own = [x for x in extent.free_vars if x.serial > self._entry]
        if extent.has_load or own or any(x in extent.free_vars for _, x in self._threads):
            what = f"the extent of {thread.value} must be known before the kernel starts"
            advice = "Give it the most that is needed, and guard the rest with T.where or if."
            raise DefinitionError(diagnosis(f"{what}, but is '{extent}'", advice))
        self._threads.append((thread, var))

    def _launch(self, form: Form, target: Any, body: Any, node: ast.AST, done: list[Stmt]) -> None:
        given, extent = form.value
        if isinstance(given, Var) and given in self._named_threads:
            thread, var = self._named_threads[given], given
        else:
            thread = forms.thread_of(given)
            var = Var(getattr(target, "id", "thread"), INDEX, self.source.place(node))
        if target is not None:
            self.bind(var.name if var is not given else target.id, var)
        self._loops[var] = ZERO, extent
        if self._head and self._head.is_kernel and not done:
            self._enter_thread(thread, var, extent)
            self._head.axes.append(LaunchAxis(thread, var, extent))
        else:
            loop = s.For(var, ZERO, extent, (), LoopKind.THREAD, thread)
            self._loop([loop], lambda: self.block(body), node, done)

    def _with(self, form: Any, target: Any, node: ast.With, done: list[Stmt]) -> None:
        match form, target:
            case Form("launch_thread"), ast.Name() | None:
                with self.scope():
                    self._launch(form, target, node.body, node, done)
            case Form("block", name), None:
                self._named(name, node, done)
            case Form("init"), None:
                head = self._own_head("init")
                if head.init is not None or not any(axis.is_reduction for axis in head.axes):
                    what = "a block has one T.init at most, after an axis that it reduces over"
                    raise DefinitionError(diagnosis(what, "Mark one with T.axis.reduce or R."))
                head.init = self.block(node.body)
            case Form("kernel", is_narrow), None:
                outer, head = len(self._threads), _Head(is_kernel=True)
                body = self.block(node.body, head)
                del self._threads[outer:]
                self.emit(Launch(tuple(head.axes), body, is_narrow), node, done)
            case Form("combine", combine), None:
                self.emit(replace(combine, step=self.block(node.body)), node, done)
            case _:
                raise DefinitionError(
                    diagnosis("'with' takes T.block(name) or T.init(), and no 'as'")
                )

    def _named(self, name: str, node: ast.With, done: list[Stmt]) -> None:
        body = self.block(node.body, head := _Head())
        init, axes = head.init or (), tuple(head.axes)
        is_bare = not axes and head.where is TRUE and not head.attrs and not self.depth
        if is_bare and name == "root" and any(map(_has_loop_or_block, body)):
            done += body  # Every function of TVM's has this one, whether or not it is written.
        else:
            block = NamedBlock(name, axes, body, init, head.where, head.identity, head.attrs)
            self.emit(block, node, done)


def _places_by(block: Block, variables: set[Var]) -> bool:
    """Whether all the `variables` go into one element that is written, or one block's axes."""
    places = [x.indices for x in statements(block) if isinstance(x, s.Store)]
    places += [
        tuple(y.value for y in x.axes) for x in statements(block) if isinstance(x, NamedBlock)
    ]
    return any(variables <= set().union(*(x.free_vars for x in place)) for place in places)


def _has_loop_or_block(stmt: Stmt) -> bool:
    return any(isinstance(x, s.For | NamedBlock) for x in statements((stmt,)))
