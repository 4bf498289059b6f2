"""The syntax of an `R.function`: the words that only its reader knows, and its statements."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

from tenloom.errors import DefinitionError, diagnosis
from tenloom.relax.struct_info import ShapeStructInfo, TensorStructInfo

_EXTERN = "Call a registered function through te.extern, in a definition for R.emit_te."
MISSING = {
    "Object": "Each value is an R.Tensor, an R.Shape or an R.Tuple.",
    "Callable": "Call another function of the module as cls.name(x).",
    **dict.fromkeys(["call_packed", "call_pure_packed", "call_dps_packed", "print"], _EXTERN),
}


def _misplaced(name: str, place: str) -> NoReturn:
    raise DefinitionError(diagnosis(f"R.{name} belongs {place}"))


def dataflow() -> Any:
    """`with R.dataflow():` opens a block whose variables stay inside it, but for its outputs."""
    _misplaced("dataflow", "in a 'with' statement of an R.function, and not inside another")


def output(*outputs: Any) -> Any:
    """Name the variables that last beyond a dataflow block."""
    _misplaced("output", "at the end of a dataflow block")


def func_attr(attrs: Mapping[str, Any]) -> Any:
    """Give the function attributes."""
    _misplaced("func_attr", "in the body of an R.function, as a statement")


def emit_te(func: Any, *args: Any, **kwargs: Any) -> Any:
    """A call of the kernel that `func` defines, as in `BlockBuilder.emit_te`."""
    _misplaced("emit_te", "in an R.function of an I.ir_module, which can hold its kernel")


class SizeParameter(NamedTuple):
    """An integer parameter, and the shape of one extent that its value gives."""

    info: TensorStructInfo
    shape: ShapeStructInfo


def Prim(dtype: Any = None, value: Any = None) -> TensorStructInfo | SizeParameter:
    """A number, which is a tensor with no axes. A parameter's `value` is the size that it gives."""
    info = TensorStructInfo((), dtype or (None if value is None else "int64"))
    return info if value is None else SizeParameter(info, ShapeStructInfo([value]))


def is_declaration(target: ast.expr, value: ast.expr) -> bool:
    """Whether an assignment is like `n = T.int64()`."""
    match target, value:
        case ast.Name(), ast.Call(ast.Attribute(ast.Name(), dtype), []):
            return bool(re.fullmatch("u?int(8|16|32|64)|index", dtype))
    return False


def always_returns(body: Sequence[ast.stmt]) -> bool:
    """Whether no path goes on past some statements."""
    return any(
        isinstance(x, ast.Return)
        or (isinstance(x, ast.If) and always_returns(x.body) and always_returns(x.orelse))
        for x in body
    )


def stores_in(stmt: ast.stmt) -> dict[str, list[ast.Name]]:
    """The places where a statement assigns to each name."""
    stores: dict[str, list[ast.Name]] = {}
    for node in ast.walk(stmt):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            stores.setdefault(node.id, []).append(node)
    return stores


def names_read_after(stmt: ast.stmt, function: ast.FunctionDef) -> set[str]:
    """The names that the lines below a statement read."""
    nodes = [x for x in ast.walk(function) if getattr(x, "lineno", 0) > (stmt.end_lineno or 0)]
    updated = {x.target for x in nodes if isinstance(x, ast.AugAssign)}
    names = (x for x in nodes if isinstance(x, ast.Name))
    return {x.id for x in names if isinstance(x.ctx, ast.Load) or x in updated}
