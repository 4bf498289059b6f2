"""Branches, loops, and the passage between data and sizes.

A branch or a loop calls other graphs of the module, so a pass sees only straight-line functions.
Where no expression gives a size of its result, the call defines a new variable.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tenloom.ir import expr as tir
from tenloom.ir import ops
from tenloom.ir.callees import GlobalVar
from tenloom.ir.dtype import BOOL, INT64, DType
from tenloom.relax.expr import (
    Call,
    Constant,
    ControlOp,
    Expr,
    ShapeExpr,
    Tuple,
    as_value,
    const,
    describe,
)
from tenloom.relax.op.shapes import from_sizes
from tenloom.relax.signatures import NewSizes, in_caller, match_graph
from tenloom.relax.sizes import size
from tenloom.relax.struct_info import (
    Shape,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
    paired_sizes,
)
from tenloom.topi.shapes import as_number, refuse

PREDICATE = TensorStructInfo((), BOOL)


def shape_to_tensor(shape: Any) -> Expr:
    """Some sizes, as a row of int64."""
    sizes = Shape(shape)
    return from_sizes(sizes, [len(sizes)]) if sizes else const([], INT64)


def number_as(number: Any, dtype: DType, role: str) -> Expr:
    """A number or a size as a tensor with no axes, for what has that `role` and `dtype`."""
    if isinstance(number := as_number(number), float) and not dtype.is_float:
        refuse(f"{role} is {dtype}, and cannot take {number}")
    if isinstance(number, tir.Expr):
        return from_sizes([number], (), dtype)
    return const(number, dtype)


def as_predicate(value: Any) -> Expr:
    """A bool tensor with no axes, from one of those, a Python bool or a comparison of sizes."""
    if isinstance(value, tir.Expr) and value.dtype.is_bool:
        flag = size(ops.select(value, ops.const(1, INT64), ops.const(0, INT64)))
        if flag.free_vars:
            return from_sizes([flag], (), "bool")
        value = bool(as_number(flag))
    return require_predicate("a condition", as_value(value))


def require_predicate(role: str, value: Expr) -> Expr:
    if value.struct_info != PREDICATE:
        refuse(
            f"{role} must be a bool tensor with no axes, but {describe(value)} is an "
            f"{value.struct_info}",
            "Reduce it to one truth, or choose between elements with R.where.",
        )
    return value


def _infer_tensor_to_shape(call: Call) -> StructInfo:
    match [arg.struct_info for arg in call.args]:
        case [TensorStructInfo(shape=() | (tir.IntImm(),)) as info] if info.dtype.is_integer:
            count = int(info.shape[0]) if info.shape else 1
            return ShapeStructInfo([tir.Var("size", INT64) for _ in range(count)])
        case infos:
            what = "R.tensor_to_shape takes an integer, or a row of a constant number of them"
            refuse(f"{what}, but got {', '.join(map(str, infos))}")


TENSOR_TO_SHAPE = ControlOp("relax.tensor_to_shape", _infer_tensor_to_shape)


def tensor_to_shape(tensor: Any) -> Expr:
    """The shape that a row of integers, or one integer, gives. A negative one is a `BoundsError`.

    Its sizes are new variables, which later calls may use once this one is bound.
    """
    call = Call(TENSOR_TO_SHAPE, [tensor])
    [value] = call.args
    if isinstance(value, Constant) and value.data.memory.min(initial=0) >= 0:
        return ShapeExpr(value.data.memory.ravel().tolist())
    return call


def _require_operands(call: Call, kinds: Sequence[type], spelling: str) -> None:
    if len(call.args) != len(kinds) or not all(map(isinstance, call.args, kinds)):
        name = call.op.name.removeprefix("relax.")
        refuse(f"R.{name} cannot take these operands", f"Write R.{name}({spelling}).")
    for predicate in (arg for arg, kind in zip(call.args, kinds, strict=True) if kind is Expr):
        require_predicate("a condition", predicate)


_COND_OPERANDS = (Expr, GlobalVar, GlobalVar, Tuple), "predicate, cls.f, cls.g, (x, y)"
_LOOP_OPERANDS = (GlobalVar, Expr, Tuple, Tuple), "cls.body, predicate, (x, y), (w,)"


def _infer_cond(call: Call) -> StructInfo:
    _require_operands(call, *_COND_OPERANDS)
    matches = [match_graph(x.name, x.function, call.args[3].operands) for x in call.graphs]
    first, second = (x.function.ret_struct_info for x in call.graphs)
    if (pairs := paired_sizes(first, second)) is None:
        refuse(
            f"one side of a branch gives {first}, and the other {second}",
            "Only their sizes may differ: give them the same structure, ranks and dtypes.",
        )
    new, sizes = NewSizes(), []
    for pair in pairs:
        a, b = (in_caller(x, match.sizes) for x, match in zip(pair, matches, strict=True))
        sizes.append(a if a is b and a is not None else new.standing_for(*pair))
    info: StructInfo = first.with_sizes(sizes)
    return info


COND = ControlOp("relax.cond", _infer_cond)


def cond(predicate: Any, then_graph: GlobalVar, else_graph: GlobalVar, args: Any = ()) -> Expr:
    """Call one of two graphs on `args`. A size on which their results differ is a new variable."""
    return Call(COND, [as_predicate(predicate), then_graph, else_graph, _listed(args)])


def carried_results(params: Sequence[StructInfo], result: StructInfo) -> Sequence[Any]:
    """What the `result` of a loop's body has for each of the carried `params`."""
    fields = result.fields if isinstance(result, TupleStructInfo) else ()
    is_flat = all(isinstance(x, TensorStructInfo) for x in (*params, *fields))
    if not is_flat or len(fields) <= len(params) or fields[0] != PREDICATE:
        refuse(
            f"the body of a loop gives {result}",
            f"It must give a bool with no axes, the {len(params)} carried tensors, and any slices.",
        )
    for n, (before, after) in enumerate(zip(params, fields[1:], strict=False)):
        if paired_sizes(before, after) is None:
            what = f"carried value {n} of a loop is {before} before a trip, and {after} after it"
            refuse(what, "Only its sizes may change.")
    return fields[1 : 1 + len(params)]


def _changing_sizes(name: str, body: Any, count: int) -> set[tir.Expr]:
    """The variables in the shapes of the carried parameters that change from trip to trip."""
    params = [x.struct_info for x in body.params]
    uses = Counter(var for info in params for x in info.sizes for var in x.free_vars)
    changing = set()
    for n, after in enumerate(carried_results(params[:count], body.ret_struct_info)):
        for axis, (old, new) in enumerate(zip(params[n].sizes, after.sizes, strict=True)):
            if old is not new and uses[old] != 1:
                refuse(
                    f"'{name}' changes axis {axis} of '{body.params[n].name_hint}' "
                    f"from {old} to {new}",
                    "Give that axis a size of its own, which no other parameter mentions.",
                    "If it does not really change, say so with R.match_cast.",
                )
            changing.update([old] if old is not new else [])
    return changing


def _infer_while_loop(call: Call) -> StructInfo:
    _require_operands(call, *_LOOP_OPERANDS)
    [graph], carried = call.graphs, call.args[2].operands
    match = match_graph(graph.name, graph.function, [*carried, *call.args[3].operands])
    changing = _changing_sizes(graph.name, graph.function, len(carried))
    steady = {var: extent for var, extent in match.sizes.items() if var not in changing}
    new, trips = NewSizes(), tir.Var("trips", INT64)
    results = [
        x.struct_info.shaped(
            new.standing_for(old) if old in changing else in_caller(old, steady)
            for old in x.struct_info.shape
        )
        for x in graph.function.params[: len(carried)]
    ]
    for n, info in enumerate(graph.function.ret_struct_info.fields[1 + len(carried) :]):
        extents = [in_caller(extent, steady) for extent in info.shape]
        if any(extent is None for extent in extents):
            refuse(
                f"slice {n} of '{graph.name}' is {info}, which may change from trip to trip",
                "Slices are stacked. Give it a shape that the loop keeps, with R.match_cast.",
            )
        results.append(info.shaped([trips, *extents]))
    return TupleStructInfo(results)


WHILE_LOOP = ControlOp("relax.while_loop", _infer_while_loop)


def while_loop(body_graph: GlobalVar, predicate: Any, carried: Any, invariants: Any = ()) -> Expr:
    """While the predicate holds: `predicate, *carried, *slices = body(*carried, *invariants)`.

    The result is a tuple of the last carried values, and of each slice stacked along a new first
    axis. The number of trips is a new size, as is each that the body changes.
    """
    operands = body_graph, as_predicate(predicate), _listed(carried), _listed(invariants)
    return Call(WHILE_LOOP, operands)


def _listed(values: Any) -> Tuple:
    value = as_value(values)
    return Tuple(value if isinstance(value.struct_info, TupleStructInfo) else [value])


def linked(call: Call, functions: Mapping[str, Any]) -> Call:
    """A call that is inferred again, from what the module now has for the graphs that it names."""
    if not call.graphs:
        return call

    def current(part: Any) -> Any:
        is_name = isinstance(part, GlobalVar)
        return GlobalVar(part.name, functions.get(part.name)) if is_name else part

    return Call(current(call.op), map(current, call.args))


def restored(op: ControlOp, args: Sequence[Expr], result: StructInfo) -> Call:
    """A call that was saved. Its graphs are only names, so `linked` has yet to check its result."""
    call = Call(op, args, struct_info=result)
    if op is not TENSOR_TO_SHAPE:
        _require_operands(call, *(_COND_OPERANDS if op is COND else _LOOP_OPERANDS))
    elif paired_sizes(op.infer(call), result) is None or len(call.new_sizes) != len(result.sizes):
        refuse(f"R.tensor_to_shape of {call.args[0].struct_info} cannot give {result}")
    return call
