"""The loops, threads and blocks of a loop function."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tenloom.arith.poly import poly
from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import ops
from tenloom.ir import stmt as s
from tenloom.ir.blocks import BlockAxis, NamedBlock
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import TRUE, ZERO, Expr, Var
from tenloom.ir.function import plain_attrs
from tenloom.ir.gpu import Launch, LaunchAxis
from tenloom.ir.stmt import Block, LoopKind, Stmt, Thread
from tenloom.ir.visit import statements
from tenloom.script import forms
from tenloom.script.forms import Axis, Form, Loops
from tenloom.script.loop_statements import StatementReader
from tenloom.script.source import Source


@dataclass
class _Head:
    """What the first lines of a `T.block` or a `T.kernel` say of it."""

    is_kernel: bool = False
    axes: list[Any] = field(default_factory=list)
    where: Expr = TRUE
    init: Block | None = None
    identity: tuple[Expr, ...] = ()
    attrs: dict[str, Any] = field(default_factory=dict)


class NestReader(StatementReader):
    def __init__(self, source: Source, outer: Mapping[str, Any]) -> None:
        super().__init__(source, outer)
        self._head: _Head | None = None  # Only directly inside what it belongs to.
        self._loops: dict[Expr, tuple[Expr, Expr]] = {}
        self._named_threads: dict[Expr, Thread] = {}

    def block(self, nodes: Iterable[ast.stmt], head: _Head | None = None) -> Block:
        outer, self._head = self._head, head
        body = super().block(nodes)
        self._head = outer
        return body

    def statement(self, node: ast.stmt, done: list[Stmt]) -> None:
        match node:
            case ast.For(target, over, body, []):
                with self.at(over):
                    self._for(target, self.value(over), body, node, done)
            case ast.With([item]):
                with self.at(item.context_expr):
                    self._with(self.value(item.context_expr), item.optional_vars, node, done)
            case ast.With():
                raise self.error(node, "'with' takes one item", "Nest them.")
            case ast.Expr(ast.Call(callee, args)) if self._lists_regions(callee):
                self._own_head("reads and T.writes")
                self.require_regions(args)
            case _:
                super().statement(node, done)

    def effect(self, value: Any, node: ast.stmt, done: list[Stmt]) -> None:
        match value:
            case Form("where", test):
                head = self._own_head("where")
                head.where = test if head.where is TRUE else ops.all_of(head.where, test)
            case Form("block_attr", attrs):
                head, attrs = self._own_head("block_attr"), dict(attrs)
                head.identity = tuple(map(ops.convert, attrs.pop("identity", head.identity)))
                head.attrs |= plain_attrs(attrs)
            case Form("launch_thread"):
                self._launch(value, None, self.rest, node, done)
            case _:
                super().effect(value, node, done)

    def assign(self, target: ast.Name, value: Any, done: list[Stmt]) -> None:
        name = target.id
        match value:
            case Axis():
                self._axis(name, value)
            case (Axis(), *_):
                self.bind(name, tuple(self._axis(f"{name}{n}", x) for n, x in enumerate(value)))
            case Form("launch_thread"):
                self._launch(value, target, self.rest, target, done)
            case Form("env_thread", thread):
                self._named_threads[var := Var(name)] = thread
                self.bind(name, var)
            case _:
                super().assign(target, value, done)

    def _lists_regions(self, callee: ast.expr) -> bool:
        return any(self.value(callee) is x for x in (forms.reads, forms.writes))

    def _own_head(self, name: str) -> _Head:
        if self._head is None or self._head.is_kernel:
            raise DefinitionError(diagnosis(f"T.{name} can only be directly inside a T.block"))
        return self._head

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
                    start = self.held("start", start, node, done)
                    length = stop - start if over.step > 0 else start - stop
                    count, value = ops.ceildiv(length, abs(over.step)), start + var * over.step
                    last = (poly(start) + (poly(count) - 1) * over.step).expr
                    self._loops[value] = (start, stop) if over.step > 0 else (last, start + 1)
                    start, stop = ZERO, count
                self.bind(var.name, value)
                self._loops[var] = start, stop
                loops.append(s.For(var, start, stop, (), over.kind, over.thread, over.options))
            if whole:
                self.bind(whole, tuple(loop.var for loop in loops))
            self._loop(loops, body, node, done)

    def _loop(
        self, loops: list[s.For], nodes: Iterable[ast.stmt], node: ast.AST, done: list[Stmt]
    ) -> None:
        self.depth += len(loops) - 1
        body = self.block(nodes)
        self.depth -= len(loops) - 1
        for loop in reversed(loops):
            inner: list[Stmt] = []
            self.emit(replace(loop, body=body), node, inner)
            body = tuple(inner)
        done += body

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
            self._head.axes.append(LaunchAxis(thread, var, extent))
        else:
            self._loop([s.For(var, ZERO, extent, (), LoopKind.THREAD, thread)], body, node, done)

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
                body = self.block(node.body, head := _Head(is_kernel=True))
                self.emit(Launch(tuple(head.axes), body, is_narrow), node, done)
            case Form("transfers", stmt), None:
                self.emit(replace(stmt, body=self.block(node.body)), node, done)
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


def _has_loop_or_block(stmt: Stmt) -> bool:
    return any(isinstance(x, s.For | NamedBlock) for x in statements((stmt,)))
