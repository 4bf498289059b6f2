"""Expressions as text, in TVMScript's style. `script` reads each back as the same node.

A bare integer is an index, and data has its type written, as in `T.int32(1)`. An integer variable
or load is converted to an index without saying so in a subscript, a range or a shape, and beside
another index; `T.index(...)` is such a place too. A part that is very deep, or long and repeated,
is written once beforehand as a `T.meta_var`, which names the expression and evaluates nothing.
"""

from __future__ import annotations

import enum
import json
import keyword
import math
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from tenloom.errors import InternalError
from tenloom.ir import expr as e
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INT32, INT64, UINT32, UINT64
from tenloom.ir.expr import ONE, Expr, IntImm, Var
from tenloom.ir.foreign import Access, Address, ForeignCall, Language
from tenloom.ir.gpu import Shuffle
from tenloom.ir.numerics.fold import fold
from tenloom.ir.visit import bare, walk

_RESERVED = ("I", "R", "T", "range", "__debug__", *keyword.kwlist)
_MAX_DEPTH = 100  # Python parses at most 200 nested brackets.
_MAX_REPEATED_LENGTH = 240

_LEVELS = ("or", "and", "not", "== != < <=", "|", "^", "&", "<< >>", "+ -", "* / // %")
_PRECEDENCE = {symbol: rank for rank, level in enumerate(_LEVELS) for symbol in level.split()}
_ATOM = len(_LEVELS)
_WIDENED = (e.Add, e.Sub, e.Mul, e.FloorDiv, e.Min, e.Max)  # `as_index` does these in `index`.


def format_expr(expr: Expr) -> str:
    """An expression for a message or a report, with the user's names as they are."""
    printer = ExprPrinter(None, [expr])
    parts = ", ".join(f"{name} = {text}" for name, text in printer.parts)
    return printer.index(expr) + (f" where {parts}" if parts else "")


class Names:
    """Identifiers, distinct among those in scope, for anything with a `name`."""

    def __init__(self) -> None:
        self._taken = set(_RESERVED)
        self._stem_uses: Counter[str] = Counter()
        self._names: dict[Any, str] = {}
        self._bound: list[Any] = []

    def fresh(self, hint: str) -> str:
        stem = identifier(hint)
        number = self._stem_uses[stem]
        while (name := f"{stem}_{number}" if number else stem) in self._taken:
            number += 1
        self._stem_uses[stem] += 1
        self._taken.add(name)
        return name

    def __getitem__(self, thing: Any) -> str:
        """A name that lasts to the end of the text, unless `thing` is bound."""
        if thing not in self._names:
            self._names[thing] = self.fresh(thing.name)
        return self._names[thing]

    def bind(self, thing: Any) -> str:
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
    text = unicodedata.normalize("NFKC", text)
    return text if text.isidentifier() else f"_{text}"


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).encode(errors="backslashreplace").decode()


def call(name: str, *args: str) -> str:
    return f"{name}({', '.join(args)})"


def _is_known(node: Expr) -> bool:
    """A node from a higher layer prints through its own `__repr__` instead."""
    return isinstance(node, e.InRange) or type(node).__repr__ is Expr.__repr__


def _is_stored_integer(node: Expr) -> bool:
    return isinstance(bare(node), Var | e.Load | e.Read) and node.dtype.is_integer


class _Reads(enum.IntEnum):
    """What a text is taken for where nothing says that it is an index."""

    ITSELF = enum.auto()
    LITERAL = enum.auto()  # A Python integer.
    SIZE = enum.auto()  # Signed data with no load, which becomes an index beside one.
    DATA = enum.auto()  # Signed data, whose plain arithmetic is converted along with it.
    OPAQUE = enum.auto()  # Narrow or unsigned data, whose arithmetic is not.


class _Text(NamedTuple):
    code: str
    precedence: int = _ATOM
    reads: _Reads = _Reads.ITSELF

    def within(self, precedence: int) -> str:
        return self.code if self.precedence >= precedence else f"({self.code})"


class ExprPrinter:
    """The text of some expressions. Without `names` it is for a reader, and not for a parser."""

    def __init__(self, names: Names | None, roots: Sequence[Expr]) -> None:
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
        return self._explicit(self._text(node)).code

    @property
    def definitions(self) -> list[str]:
        """The lines that must come before the texts."""
        return [f"{name} = T.meta_var({text})" for name, text in self.parts]

    def _explicit(self, text: _Text) -> _Text:
        is_plain = text.reads is _Reads.ITSELF or self._names is None
        return text if is_plain else _Text(f"T.index({text.code})")

    def index_tuple(self, nodes: Sequence[Expr]) -> str:
        return f"({', '.join(map(self.index, nodes))}{',' if len(nodes) == 1 else ''})"

    def index_list(self, nodes: Sequence[Expr]) -> str:
        return f"[{', '.join(map(self.index, nodes))}]"

    def element(self, name: str, indices: Sequence[Expr]) -> str:
        return f"{name}[{', '.join(map(self.subscript, indices)) or '()'}]"

    def _text(self, node: Expr) -> _Text:
        return self._texts.get(node) or _Text(repr(node))

    def _name(self, thing: Var | Buffer) -> str:
        return thing.name if self._names is None else self._names[thing]

    def subscript(self, index: Expr) -> str:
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
            case IntImm("index", number):
                return _Text(str(number), reads=_Reads.LITERAL)
            case e.Cast("index", value) if _is_stored_integer(value):
                is_plain = value.dtype in (INT32, INT64)
                reads = _Reads.DATA if bare(value).has_load else _Reads.SIZE
                text = _Text(self.index(value), reads=reads if is_plain else _Reads.OPAQUE)
                return self._explicit(text) if value.dtype == UINT64 else text
            case e.Select(condition, a, b):
                name = "T.if_then_else" if condition.dtype.lanes == 1 else "T.Select"
                left, right, _ = self._operands(node, a, b)
                return _Text(call(name, self.index(condition), left.code, right.code))
            case e.Ramp(base, stride, lanes):
                is_told = self._text(stride).reads <= _Reads.LITERAL
                step = self.index(stride) if is_told else self.value(stride)
                return _Text(call("T.Ramp", self.index(base), step, str(lanes)))
            case e.Broadcast(value, lanes):
                is_told = self._text(value).reads is _Reads.LITERAL
                lane = self.index(value) if is_told else self.value(value)
                return _Text(call("T.Broadcast", lane, str(lanes)))
        return _Text(self._atom(node))

    def _operands(self, node: Expr, a: Expr, b: Expr) -> tuple[_Text, _Text, _Reads]:
        """The texts of two operands of one type, and what the text of `node` is then taken for."""
        left, right = self._text(a), self._text(b)
        low, high = sorted([left.reads, right.reads])
        compares = isinstance(node, e.Compare)
        if low is _Reads.ITSELF and (high <= _Reads.SIZE or compares):
            return left, right, _Reads.ITSELF
        is_vast = any(isinstance(x, IntImm) and abs(x.value) >> 31 for x in (a, b))
        plain = node.with_operands([bare(a), bare(b)]) if isinstance(node, _WIDENED) else None
        if (
            high in (_Reads.SIZE, _Reads.DATA)
            and plain is not None
            and not is_vast
            and fold(plain) is plain
        ):
            return left, right, high
        if high is _Reads.LITERAL or (compares and left.reads is not _Reads.LITERAL):
            return self._explicit(left), right, _Reads.ITSELF
        left, right = (x if x.reads is _Reads.LITERAL else self._explicit(x) for x in (left, right))
        return left, right, _Reads.ITSELF

    def _binary(self, node: e.Binary) -> _Text:
        symbol = "/" if isinstance(node, e.Div) and node.dtype.is_float else node.symbol
        a, b, reads = self._operands(node, node.a, node.b)
        if symbol not in _PRECEDENCE:
            return _Text(call(f"T.{symbol}", a.code, b.code), reads=reads)
        rank = _PRECEDENCE[symbol]
        left = a.within(rank + isinstance(node, e.Compare))
        return _Text(f"{left} {symbol} {b.within(rank + 1)}", rank, reads)

    def _atom(self, node: Expr) -> str:
        match node:
            case Var():
                return self._name(node)
            case IntImm(dtype, value):
                digits = str(bool(value) if dtype.is_bool else value)
                is_bare = self._names is None and (dtype == INT32 or dtype.is_bool)
                return digits if is_bare else f"T.{dtype}({digits})"
            case e.FloatImm(dtype, number):
                digits = str(dtype.numpy.type(number))
                if dtype.round(float(digits)) != number:  # Through a double, it rounded twice.
                    digits = repr(number)
                return f"T.{dtype}({float(digits) if math.isfinite(number) else quoted(digits)})"
            case e.Cast(dtype, operand) | e.Call(dtype, "reinterpret", (operand,)):
                name = "T.Cast" if isinstance(node, e.Cast) else "T.reinterpret"
                return call(name, quoted(dtype), self.value(operand))
            case e.Call(_, name, args):
                return call(f"T.{name}", *map(self.value, args))
            case e.Load(buffer, indices, None):
                return self.element(self._name(buffer), indices)
            case e.Load(buffer, indices, Expr() as mask):
                where = self.index_list(indices), f"predicate={self.index(mask)}"
                return call(f"{self._name(buffer)}.vload", *where)
            case e.Read(tensor, indices):
                name = tensor.name if self._names is None else identifier(tensor.name)
                return self.element(name, indices)
            case Shuffle(value, distance):
                return call("T.tvm_warp_shuffle_xor", self.value(value), str(distance))
            case Address():
                return self._address(node)
            case ForeignCall(dtype, language, name, args):
                callee = [quoted(dtype), quoted(name)]
                if language is Language.LLVM and args and args[0].dtype == UINT32:
                    callee.append(f"T.uint32({len(args)})")  # Or it would be read as TVM's count.
                return call(f"T.{language.value}", *callee, *map(self.value, args))
        raise InternalError(f"a {type(node).__name__} needs a __repr__ of its own")

    def _address(self, node: Address) -> str:
        access = "r" * (Access.READ in node.access) + "w" * (Access.WRITE in node.access)
        args = [self.element(self._name(node.buffer), node.indices), quoted(access)]
        if node.layout is not None:
            rank = len(node.layout) // 2
            args.append(f"shape={self.index_tuple(node.layout[:rank])}")
            args.append(f"strides={self.index_tuple(node.layout[rank:])}")
        return call("T.address_of", *args)
