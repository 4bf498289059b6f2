"""The kinds of node for plain values and for the IR. docs/saving.md lists them.

Files outlive the code, so no name here may change or take on another meaning.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from tenloom.errors import InternalError
from tenloom.ir import expr as e
from tenloom.ir import gpu
from tenloom.ir import stmt as s
from tenloom.ir.asynchronous import Async, Wait
from tenloom.ir.blocks import BlockAxis, NamedBlock
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import DType
from tenloom.ir.expr import Expr, Var
from tenloom.ir.foreign import Access, Address, ForeignCall, Import, Language
from tenloom.ir.function import BaseFunc, Function, IRModule, Level, plain_attrs
from tenloom.ir.numerics import functions
from tenloom.ir.ranges import Interval, Range
from tenloom.ir.saving.forms import (
    ANY,
    COUNT,
    DTYPE,
    FLAG,
    INTEGER,
    MOST_DIGITS,
    REAL,
    TEXT,
    Form,
    Malformed,
    many,
    node,
    one_of,
    optional,
    pairs,
    require,
)
from tenloom.ir.saving.kinds import Field, Role, register
from tenloom.ir.support.containers import Array, StmtSeq
from tenloom.ir.verify import beyond_level, fits_signature, verify
from tenloom.ir.visit import statements

EXPR = node(Expr)
EXPRS = many(EXPR)
NAME = Field("name", TEXT, role=Role.LABEL)
TYPE = Field("dtype", DTYPE)
INDICES = Field("indices", EXPRS)

BLOCK = many(node(s.Stmt))
_BUFFER = Field("buffer", node(Buffer))
_CONDITION = Field("condition", EXPR)
_LANES = Field("lanes", COUNT)
_LANGUAGES = {language.name.lower(): language for language in Language}
_LANGUAGE = Field("language", one_of(_LANGUAGES))
_MASK = Field("mask", optional(EXPR))
_VALUE = Field("value", EXPR)
_VARIABLE = Field("variable", node(Var), "var", Role.BINDS)


def _itself(value: Any) -> Any:
    return value


def _numpy_types(codes: str) -> tuple[type, ...]:
    return tuple(np.dtype(code).type for code in codes)


register("none", type(None))
register("flag", (bool, np.bool_), Field("value", FLAG, _itself))
register(
    "integer",
    (int, *_numpy_types("bhilqBHILQ")),
    Field("value", INTEGER, _itself),
    check=lambda value: require(abs(value) < 10**MOST_DIGITS, "It has too many digits"),
)
register("real", (float, *_numpy_types("efd")), Field("value", REAL, _itself))
register("text", (str, DType), Field("value", TEXT, _itself))
register("list", list, Field("items", many(ANY), _itself))
register("tuple", (tuple, Array, StmtSeq), Field("items", many(ANY), _itself))
register("dict", dict, Field("items", pairs(ANY, ANY), _itself))

register("variable", Var, NAME, TYPE, has_identity=True)
register("size_variable", e.SizeVar, NAME, TYPE, has_identity=True)
register("integer_constant", e.IntImm, TYPE, Field("value", INTEGER))
register("float_constant", (e.FloatImm, e.WeakFloatImm), TYPE, Field("value", REAL))
register("cast", (e.Cast, e.WeakCast), TYPE, _VALUE)
register("not", e.Not, Field("value", EXPR, "a"))
register("ramp", e.Ramp, Field("base", EXPR), Field("stride", EXPR), _LANES)
register("broadcast", e.Broadcast, _VALUE, _LANES)
register("load", e.Load, _BUFFER, INDICES, _MASK)
register(
    "select",
    e.Select,
    _CONDITION,
    Field("then", EXPR, "true_value"),
    Field("otherwise", EXPR, "false_value"),
)
register(
    "in_range",
    e.InRange,
    Field("index", EXPR),
    Field("extent", EXPR),
    _VALUE,
    Field("place", TEXT, role=Role.LABEL),
    Field("reader", TEXT, role=Role.LABEL),
    Field("writes", FLAG, "is_write"),
)


def _check_binary(value: e.Binary) -> None:
    is_floor = isinstance(value, e.FloorDiv | e.FloorMod)
    require(not (is_floor and value.dtype.is_float), "floor division needs integers")


for _name, _type in {
    "add": e.Add,
    "subtract": e.Sub,
    "multiply": e.Mul,
    "divide": e.Div,
    "remainder": e.Mod,
    "floor_divide": e.FloorDiv,
    "floor_remainder": e.FloorMod,
    "minimum": e.Min,
    "maximum": e.Max,
    "bit_and": e.BitAnd,
    "bit_or": e.BitOr,
    "bit_xor": e.BitXor,
    "shift_left": e.ShiftLeft,
    "shift_right": e.ShiftRight,
    "equal": e.EQ,
    "not_equal": e.NE,
    "less": e.LT,
    "less_equal": e.LE,
    "and": e.And,
    "or": e.Or,
}.items():
    register(_name, _type, Field("left", EXPR, "a"), Field("right", EXPR, "b"), check=_check_binary)


def _check_call(call: e.Call) -> None:
    require(call.name in functions.ALL, f"{call.name!r} is not a built-in function")
    require(fits_signature(call), f"{call.name!r} does not take these arguments")


_CALLEE = Field("function", TEXT, "name"), Field("arguments", EXPRS, "args")
register("call", e.Call, TYPE, *_CALLEE, check=_check_call)
register("foreign_call", ForeignCall, TYPE, _LANGUAGE, *_CALLEE)
_ACCESSES = {"": Access(0), "r": Access.READ, "w": Access.WRITE, "rw": Access.READ | Access.WRITE}
register(
    "address",
    Address,
    _BUFFER,
    INDICES,
    Field("access", one_of(_ACCESSES)),
    Field("layout", optional(EXPRS)),
)
register("range", (Interval, Range), Field("min", EXPR), Field("extent", EXPR))
register(
    "buffer",
    Buffer,
    NAME,
    TYPE,
    Field("shape", EXPRS),
    Field("scope", TEXT),
    Field("strides", optional(EXPRS)),
    has_identity=True,
)

_ORDERS = {
    "serial": s.LoopKind.SERIAL,
    "parallel": s.LoopKind.PARALLEL,
    "vectorized": s.LoopKind.VECTORIZED,
    "unrolled": s.LoopKind.UNROLLED,
    "thread": s.LoopKind.THREAD,
}
THREAD = one_of({thread.value: thread for thread in s.Thread})  # CUDA's names.
_LISTED = pairs(TEXT, many(INTEGER))
_OPTIONS = Form(
    lambda options, refer: _LISTED.write(
        {name: x if isinstance(x, tuple) else [x] for name, x in options.given.items()}, refer
    ),
    lambda data, follow: s.checked_options(
        {name: x[0] if len(x) == 1 else x for name, x in _LISTED.read(data, follow).items()},
        "its options are wrong",
    ),
)
register("store", s.Store, _BUFFER, INDICES, _VALUE, _MASK)
register(
    "for",
    s.For,
    _VARIABLE,
    Field("start", EXPR),
    Field("stop", EXPR),
    Field("body", BLOCK),
    Field("order", one_of(_ORDERS), "kind"),
    Field("thread", optional(THREAD)),
    Field("options", _OPTIONS, usual=[]),
)
register("while", s.While, _CONDITION, Field("body", BLOCK))
register("if", s.If, _CONDITION, Field("then", BLOCK), Field("otherwise", BLOCK))
register("let", s.Let, _VARIABLE, _VALUE)
register("evaluate", s.Evaluate, _VALUE)
register("allocate", s.Allocate, Field("buffer", node(Buffer), role=Role.BINDS))
register("place", s.Place, Field("buffer", node(Buffer), role=Role.BINDS), Field("pointer", EXPR))
register("free", s.Free, _BUFFER)
register("check", s.Check, _CONDITION, Field("message", many(node(str, Expr)), role=Role.LABEL))
register("prefetch", s.Prefetch, _BUFFER, INDICES)
register("import", Import, _LANGUAGE, Field("source", TEXT, "text"))

register("launch_axis", gpu.LaunchAxis, Field("thread", THREAD), _VARIABLE, Field("extent", EXPR))
register(
    "launch",
    gpu.Launch,
    Field("axes", many(node(gpu.LaunchAxis))),
    Field("body", BLOCK),
    Field("narrow", FLAG, "is_narrow"),
)
register(
    "combine",
    gpu.Combine,
    Field("totals", many(node(Buffer))),
    Field("others", many(node(Buffer))),
    Field("threads", many(THREAD)),
    Field("step", BLOCK),
)
_QUEUE = Field("queue", TEXT)
register("async", Async, _QUEUE, Field("body", BLOCK), Field("regions", many(EXPR)))
register(
    "wait", Wait, _QUEUE, Field("pending", EXPR), Field("buffers", many(EXPR)), Field("body", BLOCK)
)
register("barrier", gpu.Barrier)
register("shuffle", gpu.Shuffle, _VALUE, Field("distance", COUNT))

_ATTRS = pairs(TEXT, ANY)
register(
    "block_axis",
    BlockAxis,
    _VARIABLE,
    Field("start", EXPR),
    Field("stop", EXPR),
    _VALUE,
    Field("reduces", FLAG, "is_reduction"),
)
register(
    "block",
    NamedBlock,
    NAME,
    Field("axes", many(node(BlockAxis))),
    Field("body", BLOCK),
    Field("init", BLOCK),
    Field("where", EXPR),
    Field("identity", EXPRS),
    Field("attrs", _ATTRS, role=Role.LABEL),
    Field("tag", TEXT, role=Role.LABEL),
)


def _lines(function: Function) -> list[str]:
    found = [function.lines.get(stmt, "") for stmt in statements(function.body)]
    return found if any(found) else []


def _function(*fields: Any) -> Function:
    function = Function(*fields[:-1])
    if beyond_level(function):  # Version 1 says "lowered" of a function between two passes.
        function = replace(function, level=Level.WRITTEN)
    places = zip(statements(function.body), fields[-1], strict=False)
    return replace(function, lines={stmt: line for stmt, line in places if line})


def _check_function(function: Function) -> None:
    plain_attrs(function.attrs)
    try:
        verify(function)
    except InternalError as fault:
        raise Malformed(f"{fault}\n  A function's parameters must list all that it uses") from None


register(
    "function",
    Function,
    NAME,
    Field("parameters", many(node(Buffer, Var)), "params", Role.BINDS),
    Field("body", BLOCK),
    Field("llvm_imports", many(TEXT)),
    Field("c_imports", many(TEXT)),
    Field("attrs", _ATTRS, lambda function: dict(sorted(function.attrs.items())), usual=[]),
    Field("private", FLAG, "is_private", usual=False),
    Field("level", one_of({x.value: x for x in Level}), role=Role.LABEL, usual="lowered"),
    Field("lines", many(TEXT), _lines, Role.LABEL, usual=[]),
    make=_function,
    check=_check_function,
)
register("module", IRModule, Field("functions", pairs(TEXT, node(BaseFunc))))
