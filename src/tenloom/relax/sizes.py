"""Symbolic sizes. Each is kept in one normal form, and no variable in it is ever negative."""

from __future__ import annotations

import ast
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, Set
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

from tenloom.arith.facts import Facts
from tenloom.arith.poly import poly
from tenloom.arith.simplify import simplify
from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import ops
from tenloom.ir.dtype import INDEX, INT64
from tenloom.ir.expr import LE, ZERO, Cast, Expr, IntImm, Var
from tenloom.ir.index import as_index
from tenloom.ir.visit import ordered, substitute, walk
from tenloom.tensor.axis import as_size

Sizes = Mapping[Var, Expr]

_LONGEST_TEXT = 2000
_TYPICAL_SIZE = 128
_SPELLINGS: dict[object, Callable[..., Expr]] = {
    ast.Add: ops.add,
    ast.Sub: ops.subtract,
    ast.Mult: ops.multiply,
    ast.FloorDiv: ops.floordiv,
    ast.Mod: ops.floormod,
    ast.Lt: ops.less,
    ast.LtE: ops.less_equal,
    ast.Eq: ops.equal,
    ast.NotEq: ops.not_equal,
    "if_then_else": ops.select,
    "min": ops.minimum,
    "max": ops.maximum,
    "ceildiv": ops.ceildiv,
}
_named: MutableMapping[str, Var] = weakref.WeakValueDictionary()
_names = ContextVar("the sizes that text names", default=_named)


def size(value: Any) -> Expr:
    """An integer, an expression, or text such as `"n * 4"`, as a variable or int64 arithmetic."""
    value = _parsed(value) if isinstance(value, str) else value
    return _normal(value if isinstance(value, Expr) else as_size(value, "a size"))


@lru_cache(maxsize=4096)
def _normal(value: Expr) -> Expr:
    index = as_index(as_size(value, "a size"))
    index = simplify(index, size_facts(index))
    if isinstance(index, Cast) and isinstance(index.value, Var):
        return index.value
    done: dict[Expr, Expr] = {}
    for node in walk(index):
        if isinstance(node, Cast) and node.dtype == INDEX:
            done[node] = ops.astype(node.value, INT64)
        elif node.operands:
            done[node] = node.with_operands([done[x] for x in node.operands])
        else:
            done[node] = ops.astype(node, INT64) if node.dtype == INDEX else node
    return index if isinstance(index, Var) else done[index]


def size_facts(*sizes: Expr) -> Facts:
    return Facts().assuming(ops.all_of(*(LE(ZERO, as_index(var)) for var in size_vars(sizes))))


def size_vars(sizes: Iterable[Expr]) -> list[Var]:
    """The integer variables in some expressions, oldest first."""
    return ordered({var for x in sizes for var in x.free_vars if var.dtype.is_integer})


def are_equal(a: Any, b: Any) -> bool | None:
    """Whether two sizes are equal. None means that only a call can tell."""
    if a is b:
        return True
    return _is_zero(ops.subtract(as_index(a), as_index(b)))


@lru_cache(maxsize=4096)
def _is_zero(value: Expr) -> bool | None:
    difference = as_index(size(value))
    if isinstance(difference, IntImm):
        return difference.value == 0
    facts, gap = size_facts(difference), poly(difference)
    never_zero = facts.proves(gap - 1) or facts.proves(-gap - 1) or gap.constant % gap.content
    return False if never_zero else None


@lru_cache(maxsize=4096)
def may_be_negative(extent: Expr) -> bool:
    return not size_facts(extent).proves(poly(as_index(extent)))


def product(sizes: Iterable[Expr]) -> Expr:
    total: Expr = IntImm(INDEX, 1)
    for extent in sizes:
        total = ops.multiply(total, as_index(extent))
    return size(total)


def substituted(extent: Expr, values: Sizes) -> Expr:
    if extent.free_vars.isdisjoint(values):
        return extent
    if isinstance(extent, Var):
        return size(values[extent])
    return size(substitute(as_index(extent), {v: as_index(x) for v, x in values.items()}))


def solved(
    pairs: Iterable[tuple[Expr, Expr]], unknown: Set[Var], given: Sizes | None = None
) -> dict[Var, Expr]:
    """Values for the `unknown` variables that can make each pattern equal the size beside it.

    The caller still compares the pairs: `2 * n` beside `m` gives `n = m // 2`, whatever `m` is.
    """
    values = dict(given or {})
    waiting = sorted(pairs, key=lambda pair: not isinstance(pair[0], Var))
    for _ in unknown:
        for pattern, actual in waiting:
            missing = [var for var in pattern.free_vars if var in unknown and var not in values]
            if len(missing) != 1:
                continue
            if pattern is missing[0]:
                values[missing[0]] = actual
                continue
            factor, rest = poly(as_index(pattern)).split(as_index(missing[0]))
            if missing[0] not in factor.free_vars | rest.free_vars:
                by, offset = (as_index(substituted(x.expr, values)) for x in (factor, rest))
                values[missing[0]] = size(ops.floordiv(ops.subtract(as_index(actual), offset), by))
    return values


def estimate(extent: Expr) -> int:
    """A value that a size might have, for choices that change no result."""
    typical = dict.fromkeys(extent.free_vars, IntImm(INDEX, _TYPICAL_SIZE))
    value = substituted(extent, typical)
    return value.value if isinstance(value, IntImm) else _TYPICAL_SIZE


@contextmanager
def naming(sizes: dict[str, Var]) -> Iterator[None]:
    """Within this, a name in text is one of `sizes`, or is added to them.

    Anywhere else, a name is one variable for the whole process.
    """
    token = _names.set(sizes)
    try:
        yield
    finally:
        _names.reset(token)


def renamed(variables: Iterable[Var]) -> dict[Var, Expr]:
    """For each variable that was named outside of `naming`, the one that has its name now."""
    return {var: size(var.name) for var in variables if _named.get(var.name) is var}


def _parsed(text: str) -> Expr:
    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int(number)):
                return ops.const(number, INT64)
            case ast.Name(name):
                return _names.get().setdefault(name, Var(name, INT64))
            case ast.UnaryOp(ast.USub(), operand):
                return ops.negative(value(operand))
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]) if type(op) in _SPELLINGS:
                return _SPELLINGS[type(op)](value(a), value(b))
            case ast.Call(ast.Attribute(ast.Name("T"), name), args, []) if name in _SPELLINGS:
                return _SPELLINGS[name](*map(value, args))
            case ast.Call(ast.Attribute(ast.Name("T"), "int64"), [ast.Constant() as number], []):
                return value(number)
        raise SyntaxError

    try:
        if len(text) <= _LONGEST_TEXT:
            return ops.convert(value(ast.parse(text.strip(), mode="eval").body))
    except DefinitionError:
        raise
    except (SyntaxError, ValueError, TypeError, RecursionError):
        pass
    advice = "Use names and integers with + - * // %, T.min and T.max."
    raise DefinitionError(diagnosis(f"cannot read {text[:80]!r} as a size", advice))
