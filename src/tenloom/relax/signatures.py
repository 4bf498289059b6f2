"""Matching a call's operands against what its callee takes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import expr as tir
from tenloom.ir import function as loops
from tenloom.ir.callees import refuse_call
from tenloom.ir.dtype import INT64
from tenloom.lowering.defined_function import DefinedFunction, parameters
from tenloom.relax.expr import Call, Expr, describe
from tenloom.relax.sizes import Sizes, are_equal, size, size_vars, solved, substituted
from tenloom.relax.struct_info import StructInfo, TensorStructInfo, paired_sizes


class Demand(NamedTuple):
    """That two sizes be equal, which only a call can tell. `role` says what has the second."""

    role: str
    wanted: tir.Expr
    actual: tir.Expr


@dataclass(frozen=True)
class Match:
    """The callee's sizes in terms of the caller's, and what is left to check at the call."""

    sizes: Sizes
    demands: list[Demand]


class Operand(NamedTuple):
    role: str
    wanted: StructInfo
    actual: StructInfo


def matched(operands: Sequence[Operand], unknown: Set[tir.Var], given: Sizes) -> Match:
    """Solve the `unknown` sizes, and refuse the operands that cannot be what is wanted."""
    pairs = [paired_sizes(x.wanted, x.actual) for x in operands]
    sizes = solved([x for part in pairs for x in part or ()], unknown, given)
    demands = []
    for (role, wanted, actual), part in zip(operands, pairs, strict=True):
        own = [(substituted(pattern, sizes), extent) for pattern, extent in part or ()]
        verdicts = [are_equal(*pair) for pair in own]
        if part is None or False in verdicts:
            what = f"{role} must be {wanted.substituted(sizes)}, but is {actual}"
            raise DefinitionError(diagnosis(what))
        doubtful = [n for n, verdict in enumerate(verdicts) if verdict is None]
        demands += [Demand(f"axis {n} of {role}", *own[n]) for n in doubtful]
    return Match(sizes, demands)


def require_fit(role: str, wanted: StructInfo, actual: StructInfo) -> list[Demand]:
    if wanted is actual:
        return []
    return matched([Operand(role, wanted, actual)], set(), {}).demands


def match_graph(name: str, function: Any, args: Sequence[Expr]) -> Match:
    if not hasattr(function, "ret_struct_info"):
        refuse_call(name)
    if len(args) != len(function.params):
        what = f"'{name}' takes {len(function.params)} arguments, but got {len(args)}"
        raise DefinitionError(diagnosis(what))
    operands = [
        Operand(f"{describe(arg)}, given to '{name}',", param.struct_info, arg.struct_info)
        for param, arg in zip(function.params, args, strict=True)
    ]
    return matched(operands, set(function.sizes), {})


class NewSizes(dict[Hashable, tir.Var]):
    """The variables that a call defines: one for each size that its caller has no words for."""

    def standing_for(self, *extents: tir.Expr) -> tir.Var:
        name = next((x.name for x in extents if isinstance(x, tir.Var)), "size")
        return self.setdefault(tuple(map(id, extents)), tir.Var(name, INT64))


def in_caller(extent: tir.Expr, sizes: Sizes) -> tir.Expr | None:
    """A size of a callee in terms of its caller's `sizes`, unless it depends on another."""
    return substituted(extent, sizes) if extent.free_vars <= sizes.keys() else None


def result_of(name: str, function: Any, args: Sequence[Expr]) -> StructInfo:
    sizes, new = match_graph(name, function, args).sizes, NewSizes()
    info: StructInfo = function.ret_struct_info
    known = [in_caller(extent, sizes) for extent in info.sizes]
    pairs = zip(info.sizes, known, strict=True)
    return info.with_sizes(new.standing_for(own) if x is None else x for own, x in pairs)


def scalars_of(call: Call) -> Sequence[Any]:
    """The `tir_vars` of a `call_tir`."""
    return [extent for arg in call.args[2:] for extent in arg.struct_info.shape]


def arguments(kernel: loops.Function, arrays: Iterable[Any], scalars: Iterable[Any]) -> list[Any]:
    """Arrays and scalars, in the order in which `kernel` takes them."""
    sources = iter(scalars), iter(arrays)
    return [next(sources[not isinstance(param, tir.Var)]) for param in parameters(kernel)]


def match_kernel(call: Call, kernel: Any) -> Match:
    """Match a `call_tir`. Its kernel takes the inputs and then the outputs, and some integers."""
    callee: Any = call.args[0]
    name, inputs = callee.name, list(call.args[1])
    if not isinstance(kernel, loops.Function):
        raise DefinitionError(diagnosis(f"'{name}' is not a T.prim_func of the module"))
    outputs, values = list(call.sinfo_args[0].leaves), scalars_of(call)
    scalars = [x for x in parameters(kernel) if isinstance(x, tir.Var)]
    arrays = [x for x in parameters(kernel) if not isinstance(x, tir.Var)]
    written = kernel.definition.outputs if isinstance(kernel, DefinedFunction) else kernel.outputs
    if (len(arrays), len(scalars)) != (len(inputs) + len(outputs), len(values)):
        raise DefinitionError(
            diagnosis(
                f"'{name}' takes {len(arrays)} arrays and {len(scalars)} scalars",
                f"The call has {len(inputs)} inputs, {len(outputs)} outputs "
                f"and {len(values)} tir_vars.",
            )
        )
    for var in scalars:
        if not var.dtype.is_integer:
            what = f"'{name}' takes the {var.dtype} '{var.name}', but tir_vars are sizes"
            raise DefinitionError(diagnosis(what, "Pass it in a tensor with no axes."))
    for buffer in arrays[: len(inputs)]:
        if buffer in set(written):
            what = f"'{name}' writes to '{buffer.name}', which R.call_tir passes as an input"
            raise DefinitionError(diagnosis(what, "Put its outputs after all its inputs."))
    roles = [f"{describe(x)}, given to '{name}'," for x in inputs]
    roles += [f"the output '{x.name}' of '{name}'" for x in arrays[len(inputs) :]]
    wanted = [TensorStructInfo(list(map(size, x.shape)), x.dtype) for x in arrays]
    operands = list(map(Operand, roles, wanted, [*(x.struct_info for x in inputs), *outputs]))
    sizes = set(size_vars(extent for x in arrays for extent in x.shape)).difference(scalars)
    return matched(operands, sizes, dict(zip(scalars, values, strict=True)))
