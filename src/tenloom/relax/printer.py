"""Graphs as text, in TVMScript's style. `script.relax_reader` reads it back."""

from __future__ import annotations

import keyword
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tenloom.ir import expr as tir
from tenloom.ir.callees import GlobalVar
from tenloom.ir.index import as_index
from tenloom.ir.text.expressions import format_expr, identifier, quoted
from tenloom.ir.text.printer import literal
from tenloom.ir.visit import ordered, substitute
from tenloom.relax.bindings import DataflowBlock
from tenloom.relax.expr import (
    Call,
    Constant,
    DataflowVar,
    Expr,
    ShapeExpr,
    Tuple,
    TupleGetItem,
    Var,
    encoded,
)
from tenloom.relax.function import Function
from tenloom.relax.op.base import TensorOp
from tenloom.relax.struct_info import ShapeStructInfo, StructInfo, TupleStructInfo

_MOST_LISTED = 64  # A constant with more elements is printed in Base64.
_LONGEST_REPEAT = 240  # A reader is shown a longer call once, or the text could double with each.


def format_value(value: Expr) -> str:
    return _Printer({}, is_for_parser=False).value(value)


def format_struct_info(info: StructInfo) -> str:
    return _Printer({}, is_for_parser=False).info(info)


def format_shape(shape: Iterable[tir.Expr]) -> str:
    return _tuple(map(_Printer({}, is_for_parser=False).size, shape))


def function_lines(function: Function, name: str, functions: Mapping[str, str]) -> list[str]:
    printer = _Printer(functions, is_for_parser=True)
    declared = ordered({*function.sizes}.union(*function.defined_sizes.values()))
    sizes = [f"{printer.name(var)} = {_size_type(var)}" for var in declared]
    params = [f"{printer.name(x)}: {printer.info(x.struct_info, True)}" for x in function.params]
    result = printer.info(function.ret_struct_info, True)
    attrs = {k: v for k, v in function.attrs.items() if (k, v) != ("global_symbol", name)}
    body = [f"R.func_attr({literal(attrs)})"] if attrs else []
    body += sizes + ["cls = Module"] * bool(function.callees)
    for block in function.body.blocks:
        lines = [
            f"{printer.name(x.var)}: {printer.info(x.var.struct_info)} = {printer.value(x.value)}"
            for x in block.bindings
        ]
        if isinstance(block, DataflowBlock):
            outputs = [x.var for x in block.bindings if not isinstance(x.var, DataflowVar)]
            lines.append(f"R.output({', '.join(map(printer.name, outputs))})")
            lines = ["with R.dataflow():", *(f"    {line}" for line in lines)]
        body += lines
    body.append(f"return {printer.value(function.body.body)}")
    return [
        "@R.function(private=True)" if function.is_private else "@R.function",
        f"def {name}({', '.join(params)}) -> {result}:",
        *(f"    {line}" for line in body),
    ]


def _needs_keywords(op: TensorOp) -> bool:
    """Whether an attribute comes before one of its operands."""
    return list(op.signature.parameters)[: len(op.operands)] != list(op.operands)


def _size_type(var: tir.Var) -> str:
    return f"T.{var.dtype}({'is_size_var=True' if isinstance(var, tir.SizeVar) else ''})"


def _tuple(items: Iterable[str]) -> str:
    texts = list(items)
    return f"({', '.join(texts)}{',' * (len(texts) == 1)})"


class _Printer:
    """For a reader, names are as the user gave them, and large constants are left out."""

    def __init__(self, functions: Mapping[str, str], is_for_parser: bool) -> None:
        self._functions, self._is_for_parser = functions, is_for_parser
        self._names: dict[Var | tir.Var, str] = {}
        self._taken = {"I", "R", "T", "Module", "cls", "float", "__debug__", *keyword.kwlist}
        self._counts: dict[str, int] = {}
        self._repeats: dict[Call, str] = {}

    def name(self, var: Var | tir.Var) -> str:
        hint = var.name_hint if isinstance(var, Var) else var.name
        if self._is_for_parser and var not in self._names:
            name = stem = identifier(hint)
            while name in self._taken:
                self._counts[stem] = self._counts.get(stem, 0) + 1
                name = f"{stem}_{self._counts[stem]}"
            self._taken.add(name)
            self._names[var] = name
        return self._names.get(var, hint)

    def size(self, extent: tir.Expr, as_text: bool = False) -> str:
        stand_ins = {var: tir.Var(self.name(var)) for var in extent.free_vars}
        code = format_expr(substitute(as_index(extent), stand_ins))
        return quoted(code) if as_text and stand_ins else code

    def info(self, info: Any, as_text: bool = False) -> str:
        if isinstance(info, TupleStructInfo):
            return f"R.Tuple({', '.join(self.info(x, as_text) for x in info.fields)})"
        extents = [self.size(x, as_text) for x in info.shape or ()]
        rank = [f"ndim={info.ndim}"] * (info.shape is None and info.ndim >= 0)
        if isinstance(info, ShapeStructInfo):
            return f"R.Shape({''.join(rank) if info.shape is None else f'[{_joined(extents)}]'})"
        parts = [] if info.shape is None else [_tuple(extents)]
        parts += [] if info.dtype is None else [f"dtype={quoted(info.dtype)}"]
        return f"R.Tensor({_joined(parts + rank)})"

    def value(self, value: Expr | GlobalVar) -> str:
        match value:
            case Var():
                return self.name(value)
            case GlobalVar():
                return f"cls.{self._functions.get(value.name, value.name)}"
            case Constant():
                return self._constant(value)
            case ShapeExpr():
                return f"R.shape([{_joined(map(self.size, value.values))}])"
            case Tuple():
                return _tuple(map(self.value, value.fields))
            case TupleGetItem():
                return f"{self.value(value.tuple_value)}[{value.index}]"
        assert isinstance(value, Call)
        if self._is_for_parser:
            return self._call(value)
        if value not in self._repeats:
            text = self._call(value)
            self._repeats[value] = text if len(text) <= _LONGEST_REPEAT else "..."
            return text
        return self._repeats[value]

    def _call(self, call: Call) -> str:
        args = list(map(self.value, call.args))
        if isinstance(call.op, GlobalVar):
            return f"{self.value(call.op)}({_joined(args)})"
        name = call.op.name.removeprefix("relax.")
        if name == "call_tir":
            args[2:] = [f"out_sinfo={self.info(call.sinfo_args[0])}"] + [
                f"tir_vars={text}" for text in args[2:]
            ]
        elif name == "match_cast":
            args.append(self.info(call.sinfo_args[0]))
        elif isinstance(call.op, TensorOp) and _needs_keywords(call.op):
            args = [f"{key}={text}" for key, text in zip(call.op.operands, args, strict=True)]
        args += [f"{key}={self.attribute(item)}" for key, item in call.attrs.items()]
        return f"R.{name}({_joined(args)})"

    def attribute(self, value: Any) -> str:
        if isinstance(value, tuple):
            return f"[{_joined(map(self.attribute, value))}]"
        return self.size(value) if isinstance(value, tir.Expr) else literal(value)

    def _constant(self, constant: Constant) -> str:
        values, dtype = constant.data.memory, quoted(constant.data.dtype)
        if constant.data.dtype.is_float and values.size <= _MOST_LISTED:
            shortest = np.array([float(str(x)) for x in values.flat]).reshape(values.shape)
            values = (
                shortest
                if (shortest.astype(values.dtype) == values).all()
                else values.astype(float)
            )
        if 0 < values.size <= _MOST_LISTED and not np.isnan(values).any() and dtype != '"uint64"':
            return f"R.const({literal(values.tolist())}, {dtype})"
        text = f'"{encoded(constant)}"' if self._is_for_parser else "..."
        return f"R.const({text}, {dtype}, shape={values.shape})"


def _joined(items: Iterable[str]) -> str:
    return ", ".join(items)
