"""The IR as text, in TVMScript's style.

A bare integer is an index. An integer variable or load is converted to an index without saying so
in a subscript, a range or a shape, and in arithmetic with another index; `T.index(...)` is such a
place too. A part of an expression that is very deep, or long and repeated, is written once
beforehand as a `T.meta_var`, which names the expression itself and evaluates nothing.
"""

from __future__ import annotations

import json
import keyword
import math
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tenloom.errors import InternalError
from tenloom.ir import expr as e
from tenloom.ir import stmt as s
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX, INT32
from tenloom.ir.expr import ONE, ZERO, Expr, IntImm, Var
from tenloom.ir.foreign import Access, Address, ForeignCall, Import
from tenloom.ir.function import Function, IRModule
from tenloom.ir.gpu import Barrier, Combine, Launch, Shuffle
from tenloom.ir.visit import walk

_INDENT = "    "
_RESERVED = ("I", "R", "T", "range", "__debug__", *keyword.kwlist)
_MAX_DEPTH = 100  # Python parses at most 200 nested brackets.
_MAX_REPEATED_LENGTH = 240

_LEVELS = ("or", "and", "not", "== != < <=", "|", "^", "&", "<< >>", "+ -", "* / // %")
_PRECEDENCE = {symbol: rank for rank, level in enumerate(_LEVELS) for symbol in level.split()}
_ATOM = len(_LEVELS)


def format_expr(expr: Expr) -> str:
    """An expression for a message or a report, with the user's names as they are."""
    printer = _ExprPrinter(None, [expr])
    parts = ", ".join(f"{name} = {text}" for name, text in printer.parts)
    return printer.index(expr) + (f" where {parts}" if parts else "")


def format_block(block: s.Block) -> str:
    return "\n".join(_block(block, _Names()))


def format_function(function: Function) -> str:
    return "\n".join(_function(function, _Names().fresh(function.name)))


def format_module(module: IRModule) -> str:
    names = _Names()
    lines = [
        line
        for key, function in module.items()
        for line in ("", *_function(function, names.fresh(key)))
    ]
    return "\n".join(["@I.ir_module", "class Module:", *_indented(lines[1:])])


class _Names:
    """Identifiers, distinct among those in scope."""

    def __init__(self) -> None:
        self._taken = set(_RESERVED)
        self._stem_uses: Counter[str] = Counter()
        self._names: dict[Var | Buffer, str] = {}
        self._bound: list[Var | Buffer] = []

    def fresh(self, hint: str) -> str:
        stem = identifier(hint)
        number = self._stem_uses[stem]
        while (name := f"{stem}_{number}" if number else stem) in self._taken:
            number += 1
        self._stem_uses[stem] += 1
        self._taken.add(name)
        return name

    def __getitem__(self, thing: Var | Buffer) -> str:
        """A name that lasts to the end of the text, unless `thing` is bound."""
        if thing not in self._names:
            self._names[thing] = self.fresh(thing.name)
        return self._names[thing]

    def bind(self, thing: Var | Buffer) -> str:
        """A name that lasts to the end of the current scope."""
        if thing not in self._names:
            self._bound.append(thing)
        return self[thing]

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer = len(self._bound)
        yield
        for thing in self._bound[outer:]:
            self._taken.remove(self._names.pop(thing))
            self._stem_uses[identifier(thing.name)] -= 1
        del self._bound[outer:]


def identifier(name: str) -> str:
    # Python itself reads identifiers in this normal form.
    letters = unicodedata.normalize("NFKC", name)
    text = "".join(letter if f"_{letter}".isidentifier() else "_" for letter in letters)
    return text if text.isidentifier() else f"_{text}"


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _call(name: str, *args: str) -> str:
    return f"{name}({', '.join(args)})"


def _is_known(node: Expr) -> bool:
    """A node from a higher layer prints through its own `__repr__` instead."""
    return isinstance(node, e.InRange) or type(node).__repr__ is Expr.__repr__


def _is_stored_integer(node: Expr) -> bool:
    while isinstance(node, e.InRange):
        node = node.value
    return isinstance(node, Var | e.Load | e.Read) and node.dtype.is_integer


class _Text(NamedTuple):
    code: str
    precedence: int = _ATOM
    hides_cast: bool = False  # It is an index, but would be read as data if it stood alone.

    def within(self, precedence: int) -> str:
        return self.code if self.precedence >= precedence else f"({self.code})"


class _ExprPrinter:
    """The text of some expressions. Without `names` it is for a reader, and not for a parser."""

    def __init__(self, names: _Names | None, roots: Sequence[Expr]) -> None:
        self.parts: list[tuple[str, str]] = []
        self._names = names
        self._texts: dict[Expr, _Text] = {}
        nodes = list(walk(*roots, enter=_is_known))
        uses = Counter(operand for node in nodes for operand in node.operands)
        depths: dict[Expr, int] = {}
        for node in nodes:
            text = self._texts[node] = self._format(node)
            depths[node] = 1 + max((depths.get(x, 0) for x in node.operands), default=0)
            repeated = uses[node] > 1 and node.operands and len(text.code) > _MAX_REPEATED_LENGTH
            if repeated or (uses[node] and depths[node] >= _MAX_DEPTH):
                name = f"part_{len(self.parts)}" if names is None else names.fresh("part")
                self.parts.append((name, self.value(node)))
                self._texts[node], depths[node] = _Text(name), 0

    def index(self, node: Expr) -> str:
        """`node` in a place that says what its type is."""
        return self._text(node).code

    def value(self, node: Expr) -> str:
        """`node` anywhere else."""
        text = self._text(node)
        return f"T.index({text.code})" if text.hides_cast and self._names else text.code

    def index_tuple(self, nodes: Sequence[Expr]) -> str:
        return f"({', '.join(map(self.index, nodes))}{',' if len(nodes) == 1 else ''})"

    def index_list(self, nodes: Sequence[Expr]) -> str:
        return f"[{', '.join(map(self.index, nodes))}]"

    def element(self, name: str, indices: Sequence[Expr]) -> str:
        return f"{name}[{', '.join(map(self._subscript, indices)) or '()'}]"

    def _text(self, node: Expr) -> _Text:
        return self._texts.get(node) or _Text(repr(node))

    def _name(self, thing: Var | Buffer) -> str:
        return thing.name if self._names is None else self._names[thing]

    def _subscript(self, index: Expr) -> str:
        if not isinstance(index, e.Ramp) or index.stride is not ONE:
            return self.index(index)
        match index.base:
            case IntImm(_, first):
                return f"{first}:{first + index.lanes}"
            case e.Add(rest, IntImm(_, first)):
                past = first + index.lanes
            case rest:
                past = index.lanes
        return f"{self.index(index.base)}:{self._text(rest).within(_PRECEDENCE['+'])} + {past}"

    def _format(self, node: Expr) -> _Text:
        match node:
            case e.Binary():
                return self._binary(node)
            case e.InRange(value=value):
                return self._text(value)
            case e.Not(a):
                rank = _PRECEDENCE["not"]
                return _Text(f"not {self._text(a).within(rank)}", rank)
            case e.Cast("index", value) if _is_stored_integer(value):
                return _Text(self.index(value), hides_cast=True)
            case e.Select(condition, a, b):
                name = "T.if_then_else" if condition.dtype.lanes == 1 else "T.Select"
                return self._applied(name, (a, b), before=[self.index(condition)])
            case e.Ramp(base, stride, lanes):
                return self._applied("T.Ramp", (base, stride), after=[str(lanes)])
            case e.Broadcast(value, lanes):
                return self._applied("T.Broadcast", (value,), after=[str(lanes)])
        return _Text(self._atom(node))

    def _applied(
        self,
        name: str,
        alike: Sequence[Expr],
        before: Iterable[str] = (),
        after: Iterable[str] = (),
    ) -> _Text:
        """A call whose operands `alike`, and its result, have one element type."""
        code = _call(name, *before, *map(self.index, alike), *after)
        return _Text(code, hides_cast=all(self._text(x).hides_cast for x in alike))

    def _binary(self, node: e.Binary) -> _Text:
        symbol = "/" if isinstance(node, e.Div) and node.dtype.is_float else node.symbol
        if symbol not in _PRECEDENCE:
            return self._applied(f"T.{symbol}", node.operands)
        rank, a, b = _PRECEDENCE[symbol], self._text(node.a), self._text(node.b)
        hidden = a.hides_cast and b.hides_cast
        if isinstance(node, e.Compare):
            left = self.value(node.a) if hidden else a.within(rank + 1)
            return _Text(f"{left} {symbol} {b.within(rank + 1)}", rank)
        return _Text(f"{a.within(rank)} {symbol} {b.within(rank + 1)}", rank, hidden)

    def _atom(self, node: Expr) -> str:
        match node:
            case Var():
                return self._name(node)
            case IntImm(dtype, value):
                if dtype.is_bool:
                    return str(bool(value))
                bare = dtype == INDEX or (dtype == INT32 and self._names is None)
                return str(value) if bare else f"T.{dtype}({value})"
            case e.FloatImm(dtype, number):
                digits = str(dtype.numpy.type(number))
                return f"T.{dtype}({float(digits) if math.isfinite(number) else quoted(digits)})"
            case e.Cast(dtype, operand) | e.Call(dtype, "reinterpret", (operand,)):
                name = "T.Cast" if isinstance(node, e.Cast) else "T.reinterpret"
                return _call(name, quoted(dtype), self.value(operand))
            case e.Call(_, name, args):
                return _call(f"T.{name}", *map(self.value, args))
            case e.Load(buffer, indices, None):
                return self.element(self._name(buffer), indices)
            case e.Load(buffer, indices, Expr() as mask):
                where = self.index_list(indices), f"predicate={self.index(mask)}"
                return _call(f"{self._name(buffer)}.vload", *where)
            case e.Read(tensor, indices):
                name = tensor.name if self._names is None else identifier(tensor.name)
                return self.element(name, indices)
            case Shuffle(value, distance):
                return _call("T.tvm_warp_shuffle_xor", self.value(value), str(distance))
            case Address():
                return self._address(node)
            case ForeignCall(dtype, language, name, args):
                callee = quoted(dtype), quoted(name)
                return _call(f"T.{language.value}", *callee, *map(self.value, args))
        raise InternalError(f"a {type(node).__name__} needs a __repr__ of its own")

    def _address(self, node: Address) -> str:
        access = "r" * (Access.READ in node.access) + "w" * (Access.WRITE in node.access)
        args = [self.element(self._name(node.buffer), node.indices), quoted(access)]
        if node.layout is not None:
            rank = len(node.layout) // 2
            args.append(f"shape={self.index_tuple(node.layout[:rank])}")
            args.append(f"strides={self.index_tuple(node.layout[rank:])}")
        return _call("T.address_of", *args)


def _indented(lines: Iterable[str]) -> list[str]:
    return [line and _INDENT + line for line in lines] or [f"{_INDENT}pass"]


def _definitions(printer: _ExprPrinter) -> list[str]:
    return [f"{name} = T.meta_var({text})" for name, text in printer.parts]


def _buffer_type(buffer: Buffer, maker: str, printer: _ExprPrinter) -> str:
    args = [printer.index_tuple(buffer.shape), quoted(buffer.dtype)]
    if buffer.strides is not None:
        args.append(f"strides={printer.index_tuple(buffer.strides)}")
    if buffer.scope != "global":
        args.append(f"scope={quoted(buffer.scope)}")
    return _call(maker, *args)


def _layout(buffer: Buffer) -> tuple[Expr, ...]:
    return buffer.shape + (buffer.strides or ())


def _var_type(var: Var) -> str:
    return f"T.{var.dtype}({'is_size_var=True' if isinstance(var, e.SizeVar) else ''})"


def _function(function: Function, name: str) -> list[str]:
    names = _Names()
    labels = [names.bind(param) for param in function.params]
    shapes = _ExprPrinter(names, [x for buffer in function.buffers for x in _layout(buffer)])
    types = [
        _buffer_type(param, "T.Buffer", shapes)
        if isinstance(param, Buffer)
        else _var_type(param).removesuffix("()")
        for param in function.params
    ]
    params = [f"{label}: {kind}" for label, kind in zip(labels, types, strict=True)]
    body = [f"{names[size]} = {_var_type(size)}" for size in function.sizes]
    if name != function.name:
        body.insert(0, f'T.func_attr({{"global_symbol": {quoted(function.name)}}})')
    body += [_call("T.import_llvm", quoted(text)) for text in function.llvm_imports]
    body += [_call("T.import_c", quoted(text)) for text in function.c_imports]
    body += _definitions(shapes) + _block(function.body, names)
    return ["@T.prim_func", f"def {_call(name, *params)}:", *_indented(body)]


def _block(block: s.Block, names: _Names) -> list[str]:
    with names.scope():
        return [line for stmt in block for line in _statement(stmt, names)]


def _statement(stmt: s.Stmt, names: _Names) -> list[str]:
    if isinstance(stmt, s.For):
        return _loop(stmt, names)
    if isinstance(stmt, Launch):
        return _launch(stmt, names)
    layout = _layout(stmt.buffer) if isinstance(stmt, s.Allocate | s.Place) else ()
    text = _ExprPrinter(names, layout + stmt.exprs)
    lines = [*_definitions(text), _first_line(stmt, text, names)]
    if stmt.blocks:
        lines += _indented(_block(stmt.blocks[0], names))
    if isinstance(stmt, s.If) and stmt.otherwise:
        lines += ["else:", *_indented(_block(stmt.otherwise, names))]
    return lines


def _first_line(stmt: s.Stmt, text: _ExprPrinter, names: _Names) -> str:
    match stmt:
        case s.Store(buffer, indices, value, None):
            return f"{text.element(names[buffer], indices)} = {text.value(value)}"
        case s.Store(buffer, indices, value, Expr() as mask):
            args = text.index_list(indices), text.value(value), f"predicate={text.index(mask)}"
            return _call(f"{names[buffer]}.vstore", *args)
        case s.If(condition):
            return f"if {text.index(condition)}:"
        case s.While(condition):
            return f"while {text.index(condition)}:"
        case s.Let(var, value):
            return f"{names.bind(var)}: T.{var.dtype} = {text.index(value)}"
        case s.Evaluate(value):
            return _call("T.evaluate", text.value(value))
        case s.Allocate(buffer):
            return f"{names.bind(buffer)} = {_buffer_type(buffer, 'T.alloc_buffer', text)}"
        case s.Place(buffer, pointer):
            declared = _buffer_type(buffer, "T.decl_buffer", text).removesuffix(")")
            return f"{names.bind(buffer)} = {declared}, data={text.value(pointer)})"
        case s.Free(buffer):
            return _call("T.free", names[buffer])
        case s.Check(condition, message):
            parts = [
                quoted(part) if isinstance(part, str) else text.value(part) for part in message
            ]
            return _call("T.check", text.index(condition), *parts)
        case s.Prefetch(buffer, indices):
            return _call("T.prefetch", text.element(names[buffer], indices))
        case Combine(totals, others, threads):
            groups = (
                [names[x] for x in totals],
                [names[x] for x in others],
                [quoted(x.value) for x in threads],
            )
            lists = (f"[{', '.join(group)}]" for group in groups)
            return f"with {_call('T.combine', *lists)}:"
        case Barrier():
            return 'T.tvm_storage_sync("shared")'
        case Import(language, source):
            return _call(f"T.import_{language.name.lower()}", quoted(source))
    raise InternalError(f"cannot print a {type(stmt).__name__}")


def _launch(launch: Launch, names: _Names) -> list[str]:
    text = _ExprPrinter(names, launch.exprs)
    header = f"with T.kernel({'index_bits=32' if launch.is_narrow else ''}):"
    with names.scope():
        axes = [
            f"{names.bind(x.var)} = "
            + _call("T.launch_thread", quoted(x.thread.value), text.index(x.extent))
            for x in launch.axes
        ]
        return [*_definitions(text), header, *_indented(axes + _block(launch.body, names))]


def _loop(loop: s.For, names: _Names) -> list[str]:
    nest = _grid(loop)
    ends = [x.stop for x in nest] if loop.start is ZERO else [loop.start, loop.stop]
    text = _ExprPrinter(names, ends)
    serial = "T.grid" if len(nest) > 1 else "range"
    over = serial if loop.kind is s.LoopKind.SERIAL else f"T.{loop.kind.value}"
    thread = [] if loop.thread is None else [f"thread={quoted(loop.thread.value)}"]
    with names.scope():
        variables = ", ".join([names.bind(x.var) for x in nest])
        header = f"for {variables} in {_call(over, *map(text.index, ends), *thread)}:"
        return [*_definitions(text), header, *_indented(_block(nest[-1].body, names))]


def _grid(loop: s.For) -> list[s.For]:
    """`loop`, and the loops inside that form one plain rectangular nest with it."""
    nest = [loop]
    while len(nest[-1].body) == 1 and isinstance(inner := nest[-1].body[0], s.For):
        plain = all(x.kind is s.LoopKind.SERIAL and x.start is ZERO for x in (loop, inner))
        varies = inner.stop.has_load or any(x.var in inner.stop.free_vars for x in nest)
        if varies or not plain:
            break
        nest.append(inner)
    return nest
