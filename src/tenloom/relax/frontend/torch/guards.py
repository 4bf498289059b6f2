"""The guards of an export: what it assumed of the symbolic sizes, which each call must check."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sympy
import torch
from torch._guards import detect_fake_mode
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree
from torch.utils._sympy import functions as symbolic

from tenloom.relax.frontend.torch.branches import only_chooses_strides
from tenloom.relax.frontend.torch.symbols import expression, numbers_in
from tenloom.relax.frontend.torch.writes.mutation import writes_depend_on_strides
from tenloom.topi.shapes import refuse

_SQUEEZES = torch.ops.aten.squeeze, torch.ops.aten.squeeze_copy
_SPELLINGS: dict[object, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.USub: operator.neg,
    ast.Pow: operator.pow,
    ast.FloorDiv: symbolic.FloorDiv,
    ast.Mod: symbolic.PythonMod,
    ast.Div: symbolic.IntTrueDiv,
    ast.Eq: sympy.Eq,
    ast.NotEq: sympy.Ne,
    ast.Lt: sympy.Lt,
    ast.LtE: sympy.Le,
    ast.Gt: sympy.Gt,
    ast.GtE: sympy.Ge,
    ast.And: sympy.And,
    ast.Or: sympy.Or,
    ast.Not: sympy.Not,
    "abs": sympy.Abs,
    "min": symbolic.Min,
    "max": symbolic.Max,
    "math.floor": symbolic.FloorToInt,
    "math.ceil": symbolic.CeilToInt,
    "math.trunc": symbolic.TruncToInt,
    "float": symbolic.ToFloat,
    "torch.sym_float": symbolic.ToFloat,
}


def user_inputs(program: ExportedProgram) -> list[Any]:
    """What PyTorch traced for each of the user's inputs, in order."""
    nodes = program.graph.find_nodes(op="placeholder")
    pairs = zip(nodes, program.graph_signature.input_specs, strict=True)
    return [node.meta.get("val") for node, spec in pairs if spec.kind.name == "USER_INPUT"]


def guards_of(program: ExportedProgram, branches: Sequence[Any] | None = None) -> list[Any]:
    """SymPy's conditions on the symbols of the inputs.

    As in PyTorch's own check, a range that starts at 2 admits 0 and 1. The start says only that
    export did not consider those, and any guard that excludes them is listed. If the module's own
    `branches` are known, the guards that only chose strides are left out.
    """
    fakes = user_inputs(program)
    numbers = [n for x in fakes for n in numbers_in(x)]
    symbols = {symbol for n in numbers for symbol in expression(n).free_symbols}
    if (mode := detect_fake_mode(fakes)) is None:
        return []
    traced = [mode.shape_env.replace(x.expr) for x in mode.shape_env.guards]
    if branches is None:
        # Reading a file makes its symbols anew, with guards that the module never asked for.
        is_from_file = symbols.isdisjoint(mode.shape_env.source_to_var.values())
        found = [*_saved(program)] if is_from_file else traced
    elif writes_depend_on_strides(program.graph_module):
        found = [*traced, *map(mode.shape_env.replace, branches)]
    else:
        found = [x for x in traced if not only_chooses_strides(x)]
        found += map(mode.shape_env.replace, branches)
    found += _squeezed(program)
    for symbol, limits in program.range_constraints.items():
        found += [symbol >= limits.lower] if limits.lower > 2 else []
        found += [symbol <= limits.upper] if limits.upper.is_Integer else []
    guards = [part for x in found for part in sympy.And.make_args(x) if part is not sympy.true]
    guards = [x for x in dict.fromkeys(map(_canonical, guards)) if x.free_symbols <= symbols]
    return [x for x in guards if not (isinstance(x, sympy.Or) and set(x.args) & set(guards))]


def _canonical(guard: Any) -> Any:
    """One spelling for an equality, whichever side PyTorch wrote first."""
    return guard.replace(sympy.Eq, lambda *sides: sympy.Eq(*sympy.ordered(sides), evaluate=False))


def _squeezed(program: ExportedProgram) -> Iterator[Any]:
    """Export keeps a symbolic axis that `squeeze` would drop at length 1, and records no guard."""
    for node in program.graph.nodes:
        if getattr(node.target, "overloadpacket", None) in _SQUEEZES:
            shape = node.args[0].meta["val"].shape
            axes = pytree.tree_leaves([node.args[1:], node.kwargs]) or range(len(shape))
            yield from (
                sympy.Ne(expression(shape[n]), 1) for n in axes if shape and _varies(shape[n])
            )


def _varies(extent: Any) -> bool:
    return bool(expression(extent).free_symbols)


def _saved(program: ExportedProgram) -> Iterator[Any]:
    """A program from a file has its guards only as Python, such as `L['x'].size()[0] % 4 == 0`."""
    inputs = dict(zip(_paths(program), user_inputs(program), strict=True))
    # What `*args` took is named as args_0, and what `**kwargs` took by its own key.
    inputs |= {re.sub(r"^L\['(\w+)_(\d+)'\]", r"L['\1'][\2]", k): x for k, x in inputs.items()}
    inputs |= {f"L['kwargs']{key[1:]}": x for key, x in inputs.items()}
    inputs |= {f"L['flat_args'][{n}]": x for n, x in enumerate(user_inputs(program))}

    def formula(node: ast.expr) -> Any:
        text = ast.unparse(node)
        if found := re.fullmatch(r"(L\S*)\.(size|stride)\(\)\[(\d+)\]", text):
            return expression(getattr(inputs[found[1]], found[2])(int(found[3])))
        match node:
            case ast.Constant(value):
                return expression(value)
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]):
                return _SPELLINGS[type(op)](formula(a), formula(b))
            case ast.UnaryOp(op, a):
                return _SPELLINGS[type(op)](formula(a))
            case ast.BoolOp(op, operands):
                return _SPELLINGS[type(op)](*map(formula, operands))
            case ast.Call(function, operands):
                return _SPELLINGS[ast.unparse(function)](*map(formula, operands))
        return expression(inputs[text])

    for code in program._guards_code:
        try:
            yield formula(ast.parse(code, mode="eval").body)
        except KeyError:
            refuse(f"the export assumed that {code}, which tenloom cannot check")


def _paths(program: ExportedProgram) -> list[str]:
    """How a guard spells each of the user's inputs."""
    spec = program.call_spec.in_spec
    args, kwargs = spec.unflatten([0] * spec.num_leaves)
    names = program.module_call_graph[0].signature.forward_arg_names
    named = dict(zip(names or [f"args_{n}" for n in range(len(args))], args, strict=False))
    return [f"L{pytree.keystr(path)}" for path, _ in pytree.tree_leaves_with_path(named | kwargs)]
