"""A function as `explain_lowering` shows it, without what only the compiler needs to see."""

from __future__ import annotations

import ast
from dataclasses import replace

from tenloom.ir.blocks import NamedBlock
from tenloom.ir.expr import TRUE
from tenloom.ir.foreign import Import
from tenloom.ir.function import Function
from tenloom.ir.stmt import Block, If, Stmt
from tenloom.ir.visit import rewrite_statements, statements

_FOREIGN = ("T.call_extern", "T.call_packed")


def listing(function: Function) -> list[str]:
    """Its lines. Imported source is only counted, and a foreign call is written as in C."""
    imported = [x.text for x in statements(function.body) if isinstance(x, Import)]
    sources = dict.fromkeys([*imported, *function.c_imports, *function.llvm_imports])
    body = rewrite_statements(function.body, _bare)
    lines = replace(function, body=body, c_imports=(), llvm_imports=()).script().split("\n")
    count = sum(len(text.strip().split("\n")) for text in sources)
    note = [f"    # It imports {count} line{'s' * (count != 1)} of source."] * bool(sources)
    return [*lines[:2], *note, *map(_with_plain_calls, lines[2:])]


def _bare(stmt: Stmt) -> Block:
    """Lowering wraps hand-written code in blocks and sure branches, to keep its names apart."""
    match stmt:
        case Import():
            return ()
        case If(condition, then) if condition is TRUE:
            return then
        case NamedBlock(_, (), body, ()) if stmt.where is TRUE and not stmt.attrs:
            return body
    return (stmt,)


def _with_plain_calls(line: str) -> str:
    code = line.lstrip()
    if not code.startswith(tuple(f"T.evaluate({name}(" for name in _FOREIGN)):
        return line
    return line[: -len(code)] + ast.unparse(_PlainCalls().visit(ast.parse(code)))


class _PlainCalls(ast.NodeTransformer):
    """`T.call_extern("int32", "f", T.address_of(A[0], "r"), T.int64(4))` becomes `f(&A[0], 4)`."""

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        match ast.unparse(node.func), node.args:
            case ("T.call_extern", [_, ast.Constant(name), *args]) | (
                "T.call_packed",
                [ast.Constant(name), *args],
            ):
                return ast.Call(ast.Name(str(name)), args, [])
            case "T.address_of", [element, *_]:
                return ast.Name(f"&{ast.unparse(element)}")
            case ("T.evaluate" | "T.index" | "T.int32" | "T.int64", [value]) | (
                "T.Cast",
                [ast.Constant("int32" | "int64"), value],
            ):
                return value
        return node
