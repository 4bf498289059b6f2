"""Statements, functions and modules as text, in TVMScript's style. `script` reads it back."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

from tenloom.errors import InternalError
from tenloom.ir import stmt as s
from tenloom.ir.asynchronous import Async, Wait
from tenloom.ir.blocks import BlockAxis, NamedBlock
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import TRUE, ZERO, Expr, Load, SizeVar, Var
from tenloom.ir.foreign import Address, Import
from tenloom.ir.function import Function, IRModule
from tenloom.ir.gpu import Barrier, Combine, Launch
from tenloom.ir.text.expressions import ExprPrinter, Names, call, format_expr, identifier, quoted
from tenloom.ir.visit import expressions, has_load, statements, walk

__all__ = [
    "FLAT",
    "format_block",
    "format_expr",
    "format_function",
    "format_module",
    "function_lines",
    "identifier",
    "indented",
    "literal",
    "quoted",
]

FLAT = "flat_indices"  # The attribute that lets one offset stand for all the indices of a buffer.
_INDENT = "    "


def format_block(block: s.Block) -> str:
    return "\n".join(_Printer().block(block))


def format_function(function: Function) -> str:
    name = Names().fresh(function.name)
    return "\n".join(function_lines(function, name, name))


def format_module(module: IRModule) -> str:
    names = Names()
    members = {key: names.fresh(key) for key in sorted(module, key=lambda x: identifier(x) != x)}
    lines: list[str] = []
    for key, function in module.items():
        lines += [""] if members[key] == key else ["", f"@I.named({quoted(key)})"]
        lines += function.script_lines(members[key], members)
    return "\n".join(["@I.ir_module", "class Module:", *indented(lines[1:])])


def indented(lines: Iterable[str]) -> list[str]:
    return [line and _INDENT + line for line in lines] or [f"{_INDENT}pass"]


def literal(value: Any) -> str:
    """A string, a number, or a list or a dict of them."""
    match value:
        case str():
            return quoted(value)
        case list() | tuple():
            return f"[{', '.join(map(literal, value))}]"
        case Mapping():
            return f"{{{', '.join(f'{literal(k)}: {literal(v)}' for k, v in value.items())}}}"
        case float() if not math.isfinite(value):
            return f'float("{value}")'
    return str(value)


def function_lines(function: Function, name: str, key: str) -> list[str]:
    """`function` as `def name`, to be filed under `key`."""
    printer = _Printer()
    names = printer.names
    for param in function.params:
        names.bind(param)
    shapes = ExprPrinter(names, [x for buffer in function.buffers for x in _layout(buffer)])
    params, matches = [], []
    for param in function.params:
        if isinstance(param, Var):
            params.append(f"{names[param]}: {_var_type(param).removesuffix('()')}")
        elif not any(x.free_vars for x in _layout(param)):
            params.append(f"{names[param]}: {call('T.Buffer', *_buffer_type(param, shapes))}")
        else:  # Python evaluates annotations, before the body has declared any size.
            handle = names.fresh(f"var_{names[param]}")
            params.append(f"{handle}: T.handle")
            matched = call("T.match_buffer", handle, *_buffer_type(param, shapes))
            matches.append(f"{names[param]} = {matched}")
    attrs = {} if key == function.name else {"global_symbol": function.name}
    attrs |= {**function.attrs, **({FLAT: True} if _has_flat_access(function.body) else {})}
    body = [call("T.func_attr", literal(attrs))] if attrs else []
    body += [f"{names[size]} = {_var_type(size)}" for size in function.sizes]
    body += shapes.definitions + matches
    body += [call("T.import_llvm", quoted(text)) for text in function.llvm_imports]
    body += [call("T.import_c", quoted(text)) for text in function.c_imports]
    body += printer.block(function.body)
    decorator = "@T.prim_func(private=True)" if function.is_private else "@T.prim_func"
    return [decorator, f"def {call(name, *params)}:", *indented(body)]


def _accesses(block: s.Block) -> list[Load | Address | s.Store | s.Prefetch]:
    nodes = *walk(*expressions(block), enter=has_load), *statements(block)
    return [x for x in nodes if isinstance(x, Load | Address | s.Store | s.Prefetch)]


def _has_flat_access(block: s.Block) -> bool:
    return any(len(x.indices) != len(x.buffer.shape) for x in _accesses(block))


def _buffer_type(buffer: Buffer, text: ExprPrinter) -> list[str]:
    args = [text.index_tuple(buffer.shape), quoted(buffer.dtype)]
    if buffer.strides is not None:
        args.append(f"strides={text.index_tuple(buffer.strides)}")
    if buffer.scope != "global":
        args.append(f"scope={quoted(buffer.scope)}")
    return args


def _layout(buffer: Buffer) -> tuple[Expr, ...]:
    return buffer.shape + (buffer.strides or ())


def _var_type(var: Var) -> str:
    return f"T.{var.dtype}({'is_size_var=True' if isinstance(var, SizeVar) else ''})"


class _Printer:
    def __init__(self) -> None:
        self.names = Names()
        self._loops: dict[Expr, s.For] = {}

    def block(self, block: s.Block) -> list[str]:
        with self.names.scope():
            return [line for stmt in block for line in self._statement(stmt)]

    def _statement(self, stmt: s.Stmt) -> list[str]:
        match stmt:
            case s.For():
                return self._loop(stmt)
            case Launch():
                return self._launch(stmt)
            case NamedBlock():
                return self._named(stmt)
        layout = _layout(stmt.buffer) if isinstance(stmt, s.Allocate | s.Place) else ()
        text = ExprPrinter(self.names, layout + stmt.exprs)
        lines = [*text.definitions, _first_line(stmt, text, self.names)]
        if stmt.blocks:
            lines += indented(self.block(stmt.blocks[0]))
        if isinstance(stmt, s.If) and stmt.otherwise:
            lines += ["else:", *indented(self.block(stmt.otherwise))]
        return lines

    def _launch(self, launch: Launch) -> list[str]:
        text = ExprPrinter(self.names, launch.exprs)
        header = f"with T.kernel({'index_bits=32' if launch.is_narrow else ''}):"
        with self.names.scope():
            axes = [
                f"{self.names.bind(x.var)} = "
                + call("T.launch_thread", quoted(x.thread.value), text.index(x.extent))
                for x in launch.axes
            ]
            return [*text.definitions, header, *indented(axes + self.block(launch.body))]

    def _loop(self, loop: s.For) -> list[str]:
        nest = _grid(loop)
        self._loops.update((x.var, x) for x in nest)
        ends = [x.stop for x in nest] if loop.start is ZERO else [loop.start, loop.stop]
        text = ExprPrinter(self.names, ends)
        options = [f"{name}={literal(value)}" for name, value in loop.options.given.items()]
        serial = "T.grid" if len(nest) > 1 else "T.serial" if options else "range"
        over = serial if loop.kind is s.LoopKind.SERIAL else f"T.{loop.kind.value}"
        thread = [] if loop.thread is None else [f"thread={quoted(loop.thread.value)}"]
        with self.names.scope():
            variables = ", ".join([self.names.bind(x.var) for x in nest])
            header = f"for {variables} in {call(over, *map(text.index, ends), *thread, *options)}:"
            return [*text.definitions, header, *indented(self.block(nest[-1].body))]

    def _named(self, block: NamedBlock) -> list[str]:
        with self.names.scope():
            lines: list[str] = []
            for is_remapped, group in groupby(block.axes, self._is_its_loop):
                axes = list(group)
                lines += self._remap(axes) if is_remapped and len(axes) > 1 else self._axes(axes)
            text = ExprPrinter(self.names, [block.where, *block.identity])
            lines += text.definitions
            lines += [] if block.where is TRUE else [call("T.where", text.index(block.where))]
            lines += self._regions(block)
            attrs = [f"{quoted(key)}: {literal(value)}" for key, value in block.attrs.items()]
            if block.identity:
                attrs.append(f'"identity": [{", ".join(map(text.value, block.identity))}]')
            lines += [f"T.block_attr({{{', '.join(attrs)}}})"] if attrs else []
            lines += ["with T.init():", *indented(self.block(block.init))] if block.init else []
            lines += self.block(block.body)
        return [f"with T.block({quoted(block.name)}):", *indented(lines)]

    def _is_its_loop(self, axis: BlockAxis) -> bool:
        loop = self._loops.get(axis.value)
        return loop is not None and loop.start is axis.start and loop.stop is axis.stop

    def _remap(self, axes: Sequence[BlockAxis]) -> list[str]:
        kinds = "".join("R" if axis.is_reduction else "S" for axis in axes)
        loops = ", ".join(self.names[axis.value] for axis in axes)
        variables = ", ".join([self.names.bind(axis.var) for axis in axes])
        return [f'{variables} = T.axis.remap("{kinds}", [{loops}])']

    def _axes(self, axes: Iterable[BlockAxis]) -> list[str]:
        lines: list[str] = []
        for axis in axes:
            text = ExprPrinter(self.names, axis.exprs)
            span = text.index(axis.stop) if axis.start is ZERO else text.index_tuple(axis.exprs[:2])
            kind = "T.axis.reduce" if axis.is_reduction else "T.axis.spatial"
            binding = call(kind, span, text.index(axis.value))
            lines += *text.definitions, f"{self.names.bind(axis.var)} = {binding}"
        return lines

    def _regions(self, block: NamedBlock) -> list[str]:
        """What the block touches outside itself. An index that varies inside it is a whole axis."""
        body = block.init + block.body
        own: set[Var | Buffer] = set()
        for stmt in statements(body):
            own.update(axis.var for axis in getattr(stmt, "axes", ()))
            own.update([stmt.var] if isinstance(stmt, s.For | s.Let) else [])
            own.update([stmt.buffer] if isinstance(stmt, s.Allocate | s.Place) else [])

        def is_fixed(index: Expr) -> bool:
            return not index.has_load and own.isdisjoint(index.free_vars)

        def region(buffer: Buffer, indices: tuple[Expr, ...]) -> str:
            given = indices if len(indices) == len(buffer.shape) else [None] * len(buffer.shape)
            parts = [
                text.subscript(index)
                if index is not None and is_fixed(index)
                else f"0:{text.index(extent)}"
                for index, extent in zip(given, buffer.shape, strict=True)
            ]
            return f"{self.names[buffer]}[{', '.join(parts) or '()'}]"

        accesses = [x for x in _accesses(body) if x.buffer not in own]
        roots = [i for x in accesses for i in x.indices + x.buffer.shape if is_fixed(i)]
        text = ExprPrinter(self.names, roots)
        writes = {region(x.buffer, x.indices): 0 for x in accesses if not isinstance(x, Load)}
        reads = {region(x.buffer, x.indices): 0 for x in accesses if not isinstance(x, s.Store)}
        given = [x for x in reads if not (block.init and x in writes)]
        return [*text.definitions, call("T.reads", *given), call("T.writes", *writes)]


def _first_line(stmt: s.Stmt, text: ExprPrinter, names: Names) -> str:
    match stmt:
        case s.Store(buffer, indices, value, None):
            return f"{text.element(names[buffer], indices)} = {text.value(value)}"
        case s.Store(buffer, indices, value, Expr() as mask):
            args = text.index_list(indices), text.value(value), f"predicate={text.index(mask)}"
            return call(f"{names[buffer]}.vstore", *args)
        case s.If(condition):
            return f"if {text.index(condition)}:"
        case s.While(condition):
            return f"while {text.index(condition)}:"
        case s.Let(var, value):
            return f"{names.bind(var)}: T.{var.dtype} = {text.index(value)}"
        case s.Evaluate(value):
            return call("T.evaluate", text.value(value))
        case s.Allocate(buffer):
            return f"{names.bind(buffer)} = {call('T.alloc_buffer', *_buffer_type(buffer, text))}"
        case s.Place(buffer, pointer):
            data = f"data={text.value(pointer)}"
            declared = call("T.alloc_buffer", *_buffer_type(buffer, text), data)
            return f"{names.bind(buffer)} = {declared}"
        case s.Free(buffer):
            return call("T.free", names[buffer])
        case s.Check(condition, message):
            parts = [quoted(x) if isinstance(x, str) else text.index(x) for x in message]
            return call("T.check", text.index(condition), *parts)
        case s.Prefetch(buffer, indices):
            return call("T.prefetch", text.element(names[buffer], indices))
        case Combine(totals, others, threads):
            groups = (
                [names[x] for x in totals],
                [names[x] for x in others],
                [quoted(x.value) for x in threads],
            )
            lists = (f"[{', '.join(group)}]" for group in groups)
            return f"with {call('T.combine', *lists)}:"
        case Async(queue, _, regions):
            return f"with {call('T.asynchronous', quoted(queue), *map(text.value, regions))}:"
        case Wait(queue, pending, buffers):
            parts = [quoted(queue), text.index(pending), *map(text.value, buffers)]
            return f"with {call('T.wait', *parts)}:"
        case Barrier():
            return 'T.tvm_storage_sync("shared")'
        case Import(language, source):
            return call(f"T.import_{language.name.lower()}", quoted(source))
    raise InternalError(f"cannot print a {type(stmt).__name__}")


def _grid(loop: s.For) -> list[s.For]:
    """`loop`, and the loops inside that form one plain rectangular nest with it."""
    nest = [loop]
    while len(nest[-1].body) == 1 and isinstance(inner := nest[-1].body[0], s.For):
        plain = all(x.kind is s.LoopKind.SERIAL and x.start is ZERO for x in (loop, inner))
        varies = inner.stop.has_load or any(x.var in inner.stop.free_vars for x in nest)
        if varies or not plain or loop.options.given or inner.options.given:
            break
        nest.append(inner)
    return nest
