"""A factor or a predicate as Python that builds it with `te` and `tir`."""

from __future__ import annotations

from collections.abc import Callable

from tenloom.ir import expr as e
from tenloom.ir.expr import Expr, Var
from tenloom.ir.text.printer import quoted
from tenloom.ir.visit import walk

_FUNCTIONS = {
    e.Div: "te.truncdiv",
    e.Mod: "te.truncmod",
    e.Min: "te.min",
    e.Max: "te.max",
    e.And: "te.all",
    e.Or: "te.any",
    e.Not: "tir.Not",
    e.Select: "te.if_then_else",
}


def python_expr(root: Expr, name_of: Callable[[Var], str], modules: set[str]) -> str:
    """`root` reads no tensor. The modules that its text needs are added to `modules`."""
    texts: dict[Expr, str] = {}

    def enclosed(node: Expr) -> str:
        is_infix = isinstance(node, e.Binary) and type(node) not in _FUNCTIONS
        return f"({texts[node]})" if is_infix else texts[node]

    def beside(node: Expr, other: Expr) -> str:
        """A bare number takes the type of a wide integer next to it."""
        is_bare = node.dtype.is_integer and node.dtype.bits >= 32 and other.free_vars
        return str(node.value) if isinstance(node, e.IntImm) and is_bare else enclosed(node)

    for node in walk(root):
        match node:
            case Var():
                texts[node] = name_of(node)
            case e.IntImm(dtype, value):
                texts[node] = f"te.const({value}, {quoted(dtype)})"
            case e.FloatImm(dtype, number):
                texts[node] = f'te.const(float("{number}"), {quoted(dtype)})'
            case e.Cast(dtype, operand):
                texts[node] = f"{enclosed(operand)}.astype({quoted(dtype)})"
            case e.Binary(a, b) if type(node) not in _FUNCTIONS:
                # Python would turn `0 == n` around.
                left = enclosed(a) if isinstance(node, e.EQ | e.NE) else beside(a, b)
                texts[node] = f"{left} {node.symbol} {beside(b, a)}"
            case _:
                args = [texts[operand] for operand in node.operands]
                function = (
                    f"tir.{node.name}" if isinstance(node, e.Call) else _FUNCTIONS[type(node)]
                )
                if function == "tir.reinterpret":
                    args.insert(0, quoted(node.dtype))
                modules.add(function.partition(".")[0])
                texts[node] = f"{function}({', '.join(args)})"
    return texts[root]
