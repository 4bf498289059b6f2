"""Expressions and names in a loop function."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from inspect import signature
from typing import Any

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import Expr, IntImm
from tenloom.ir.index import as_index
from tenloom.ir.operand import Operand
from tenloom.script import arithmetic, forms
from tenloom.script.reader import Reader, is_plain
from tenloom.script.source import Source
from tenloom.script.values import BufferType, Region
from tenloom.tensor.handwritten.buffers import UserBuffer

MAX_RANK = 32
_ON_EXPRESSIONS: dict[Any, Any] = {
    min: arithmetic.minimum,
    max: arithmetic.maximum,
    float: lambda x: x if x.dtype.is_float else arithmetic.cast("float32", x),
    int: lambda x: x if x.dtype.is_integer else arithmetic.cast("int64", x),
    bool: ops.as_condition,
}


class ExpressionReader(Reader):
    ATTRIBUTES = Reader.ATTRIBUTES | {"vload", "vstore", "data", "access_ptr"}

    def __init__(self, source: Source, outer: Mapping[str, Any]) -> None:
        super().__init__(source, outer)
        self.allows_flat = False

    def operate(self, op: type[ast.AST], *operands: Any) -> Any:
        for operand in operands:
            if isinstance(operand, UserBuffer):
                what = f"'{operand}' is a whole buffer, and an operator needs an element"
                raise DefinitionError(diagnosis(what, "Give it an index for each axis."))
        if op in arithmetic.OPERATORS and any(isinstance(x, Operand) for x in operands):
            return arithmetic.OPERATORS[op](*operands)
        return super().operate(op, *operands)

    def choose(self, condition: Any, if_true: Any, if_false: Any) -> Any:
        if isinstance(condition, Operand):
            return arithmetic.select(condition, if_true, if_false)
        return super().choose(condition, if_true, if_false)

    def call(self, callee: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        if any(isinstance(arg, Operand) for arg in args) and callee in list(_ON_EXPRESSIONS):
            callee = _ON_EXPRESSIONS[callee]
        if "dtype" in keywords and id(callee) not in self._theirs and not _takes_dtype(callee):
            del keywords["dtype"]  # Older text gives every intrinsic its result's type.
        return super().call(callee, args, keywords)

    def arguments(self, node: ast.Call) -> tuple[list[Any], dict[str, Any]]:
        match node:
            case ast.Call(ast.Attribute() as callee, [ast.Subscript() as first, *rest]) if (
                self.value(callee) is forms.match_buffer
            ):
                args, keywords = super().arguments(ast.Call(callee, rest, node.keywords))
                return [self.region(first), *args], keywords
        return super().arguments(node)

    def subscript(self, owner: Any, index: Any) -> Any:
        if isinstance(owner, Expr):
            what = f"'{owner}' is a {owner.dtype}, and only a buffer has elements"
            advice = ["Match it to one with T.match_buffer."] * (owner.dtype == "handle")
            raise DefinitionError(diagnosis(what, *advice))
        if is_plain(owner) and isinstance(index, Expr) and not isinstance(index, IntImm):
            what = f"cannot index a Python {type(owner).__name__} with '{index}'"
            raise DefinitionError(diagnosis(what, "Pass the values as an array."))
        return super().subscript(owner, index)

    def require_regions(self, nodes: list[ast.expr]) -> None:
        """The arguments of `T.reads` or `T.writes` are parts of buffers."""
        for node in nodes:
            if isinstance(node, ast.List | ast.Tuple):
                self.require_regions(node.elts)
            else:
                self.region(node)

    def region(self, node: ast.expr) -> Region:
        buffer = self.value(node.value if isinstance(node, ast.Subscript) else node)
        if not isinstance(buffer, UserBuffer):
            raise self.error(node, "this is not a part of a buffer")
        if not isinstance(node, ast.Subscript):
            return Region(buffer, (slice(None),) * len(buffer.shape))
        with self.at(node):
            return Region(buffer, buffer.require_rank(self.value(node.slice)))

    def unpacked(self, target: ast.expr, value: Any) -> Iterator[tuple[Any, Any]]:
        """Each name or element of an assignment's left side, with its value."""
        if isinstance(target, ast.Name | ast.Subscript):
            yield target, value
        elif not isinstance(target, ast.Tuple | ast.List):
            raise self.error(target, "only a name or an element of a buffer can be assigned")
        else:
            values = value if isinstance(value, list | tuple) else [value]
            if len(values) != len(target.elts):
                what = f"there are {len(target.elts)} names here, for {len(values)} values"
                raise self.error(target, what)
            for part, item in zip(target.elts, values, strict=True):
                yield from self.unpacked(part, item)

    def extent(self, value: Any) -> Any:
        return value

    def buffer(self, name: str, kind: BufferType) -> Buffer:
        """A new buffer, with `name` bound to it."""
        role = f"the shape of '{name}'"
        shape, strides = (
            tuple(as_index(self.extent(x), role) for x in part or ())
            for part in (kind.shape, kind.strides)
        )
        if any(isinstance(x, IntImm) and x.value < 0 for x in shape + strides):
            raise DefinitionError(diagnosis(f"{role} is negative: {shape}"))
        if len(shape) > MAX_RANK or kind.dtype == "handle":
            raise DefinitionError(
                diagnosis(f"'{name}' must hold numbers, on up to {MAX_RANK} axes")
            )
        steps = None if kind.strides is None or (shape and not strides) else strides
        buffer = Buffer(name, kind.dtype, shape, kind.scope, steps)
        self.bind(name, UserBuffer(buffer, self.allows_flat))
        return buffer


def _takes_dtype(callee: Any) -> bool:
    params = signature(callee).parameters.values()
    return any(x.name == "dtype" or x.kind is x.VAR_KEYWORD for x in params)
