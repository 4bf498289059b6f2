"""The pass that skips padding, in each graph that is marked with its mask."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir.function import IRModule
from tenloom.relax.expr import Call, TupleGetItem, Var
from tenloom.relax.function import Function
from tenloom.relax.kernels.members import Functions
from tenloom.relax.op.control import COND
from tenloom.relax.padding.packing import Packer
from tenloom.relax.padding.plan import PackingPlan
from tenloom.relax.padding.tokens import Place
from tenloom.relax.struct_info import TensorStructInfo
from tenloom.relax.transform.base import graphs, without_orphans
from tenloom.relax.transform.legalize import legalize

# The attribute of a graph that gives the number of that parameter. Its result must be a flat tuple.
PADDING_MASK = "padding_mask"

Places = Sequence[Sequence[Place]]  # For each result.


def skip_padding(mod: IRModule) -> IRModule:
    marked = {name: x for name, x in graphs(mod).items() if PADDING_MASK in x.attrs}
    if not marked:
        return mod
    functions = Functions(mod)
    for name, function in marked.items():
        mask = function.params[position := function.attrs[PADDING_MASK]]
        _require_mask(mask)
        functions[name] = function.without_attr(PADDING_MASK)
        if _skip(name, position, functions, ()) is None:
            what = f"no layer or result has the positions that '{mask.name_hint}' marks"
            advice = (
                "The first two axes of another input must be its own. Name them with symbolic=."
            )
            raise DefinitionError(diagnosis(what, advice))
    return legalize(without_orphans(functions, mod), {})


def _require_mask(mask: Var) -> None:
    info = mask.struct_info
    if not isinstance(info, TensorStructInfo) or info.ndim != 2 or info.shape[1] == 1:
        what = f"padding='{mask.name_hint}' must be of shape (batch, length), but is {info}"
        raise DefinitionError(diagnosis(what))


def _skip(name: str, mask: int, functions: Functions, known: Places) -> Places | None:
    """Rewrite a graph, and give its results' places, unless it has no tokens at all.

    The other side of a branch may have told the places, which a side for a length of 1 cannot see.
    """
    function = functions[name]
    if (branch := _only_branch(function, mask)) is not None:
        position = branch.args[3].operands.index(function.params[mask])
        general, special = (x.name for x in reversed(branch.graphs))
        places = _skip(general, position, functions, known)
        return _skip(special, position, functions, places or known) or places
    plan = PackingPlan(function, functions, mask)
    own = map(plan.places_of, function.body.body.operands)
    places = [x or y for x, y in zip_longest(own, known, fillvalue=())]
    if not (plan.packed or any(places)):
        return None
    functions[name] = Packer(plan, functions).rewritten(places)
    return places


def _only_branch(function: Function, mask: int) -> Any:
    """The branch that gives all the results, in order, if it is handed the mask."""
    values: dict[Any, Any] = {x.var: x.value for x in function.bindings}
    fields: list[Any] = [values.get(x) for x in function.body.body.operands]
    if not fields or not all(isinstance(x, TupleGetItem) for x in fields):
        return None
    (source, *others), places = (x.tuple_value for x in fields), [x.index for x in fields]
    call = values.get(source)
    if not (isinstance(call, Call) and call.op is COND and all(x is source for x in others)):
        return None
    is_whole = places == list(range(len(call.struct_info.fields)))
    return call if is_whole and function.params[mask] in set(call.args[3].operands) else None
