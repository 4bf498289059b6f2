"""The kinds of node that tensor definitions are saved as. docs/saving.md lists them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import BOOL, INDEX, DType
from tenloom.ir.expr import Expr, IntImm, Load, Read, Var
from tenloom.ir.index import as_index
from tenloom.ir.ranges import Range
from tenloom.ir.saving.forms import (
    ANY,
    COUNT,
    FLAG,
    TEXT,
    many,
    node,
    one_of,
    optional,
    pairs,
    require,
)
from tenloom.ir.saving.kinds import Field, Role, register
from tenloom.ir.saving.nodes import BLOCK, EXPR, EXPRS, INDICES, NAME, TYPE
from tenloom.ir.visit import walk
from tenloom.target.instructions import Fragment
from tenloom.tensor.axis import AxisKind, AxisVar, IterVar, as_shape, same_size
from tenloom.tensor.compute import ComputeOp, Formula, FormulaOp, check_axes
from tenloom.tensor.extern import ExternOp
from tenloom.tensor.handwritten.declared import DeclaredBuffer
from tenloom.tensor.intrinsic import TensorIntrin
from tenloom.tensor.reduction import Combiner, Reduce
from tenloom.tensor.scan import ScanOp, scan
from tenloom.tensor.tensor import Operation, PlaceholderOp, Tensor, as_tensors, tensor_of
from tenloom.tensor.update import UpdateOp, told_apart

_AXES = many(node(IterVar))
_BUFFERS = many(node(DeclaredBuffer))
_TENSORS = many(node(Tensor))
_TERMS = (
    Field("values", EXPRS, lambda op: op.formula.values),
    Field("reducer", optional(node(Combiner)), lambda op: op.formula.combiner),
    Field("ranges", many(node(Range)), lambda op: op.formula.ranges),
    Field("where", EXPR, lambda op: op.formula.where),
)


def _register_op(
    name: str,
    cls: type[Operation],
    *fields: Field,
    make: Callable[..., Operation],
    check: Callable[[Any], None] = lambda op: None,
) -> None:
    """`make` takes the operation's name, then `fields`."""

    def labelled(label: str, line: str, tag: str, attrs: dict[str, Any], *own: Any) -> Operation:
        op = make(label, *own)
        op.line, op.tag, op.attrs = line, tag, attrs
        return op

    line = Field("line", TEXT, role=Role.LABEL)
    common = NAME, line, Field("tag", TEXT), Field("attributes", pairs(TEXT, ANY), "attrs")
    register(name, cls, *common, *fields, make=labelled, check=check, has_identity=True)


def _dtypes(exprs: Sequence[Expr]) -> list[DType]:
    return [expr.dtype for expr in exprs]


def _axis(var: AxisVar, kind: AxisKind, dom: Any) -> IterVar:
    require(var.dtype in ("int32", "int64"), "an axis is int32 or int64")
    axis = IterVar(var.name, kind, dom)
    for end in dom or ():
        as_index(end, "an end of an axis")
    axis.var = var
    return axis


def _check_read(read: Read) -> None:
    require(len(read.indices) == tensor_of(read).ndim, "a read takes one index for each axis")


def _check_reducer(reducer: Combiner) -> None:
    first, *others = map(_dtypes, (reducer.lhs, reducer.rhs, reducer.result))
    fits = first and all(x == first for x in (*others, _dtypes(reducer.identity_element)))
    require(fits, "a reducer's totals, terms, results and identity are of the same types")
    names = {*reducer.lhs, *reducer.rhs}
    require(len(names) == 2 * len(first), "a reducer's variables are distinct")


def _check_terms(reducer: Combiner, terms: Sequence[Expr], init: Sequence[Expr]) -> None:
    wanted = _dtypes(reducer.lhs)
    require(_dtypes(terms) == wanted, "the terms do not fit the reducer")
    require(not init or _dtypes(init) == wanted, "the init does not fit the reducer")


def _check_reduction(reduction: Reduce) -> None:
    _check_terms(reduction.combiner, reduction.source, reduction.init)
    is_nested = any(isinstance(x, Reduce) for x in walk(*reduction.operands))
    require(not is_nested, "a reduction cannot hold another")


def _check_formula(op: FormulaOp) -> None:
    formula = op.formula
    for axes, kind in (op.axis, AxisKind.SPATIAL), (op.reduce_axis, AxisKind.REDUCTION):
        require(all(x.kind is kind and x.dom for x in axes), f"a {kind.value} axis is expected")
    starts = [axis.dom.min for axis in op.axis if axis.dom]
    require(all(isinstance(x, IntImm) and x.value == 0 for x in starts), "axes start at zero")
    require(len({x.var for x in op.root_axes}) == len(op.root_axes), "an axis is listed twice")
    require(formula.values, "it has no value")
    require(len(formula.ranges) == len(op.reduce_axis), "each reduction axis needs one range")
    require(all(x.dtype == INDEX for span in formula.ranges for x in span), "ranges are indices")
    require(_dtypes([formula.where, formula.domain]) == [BOOL] * 2, "conditions are bools")
    if formula.combiner:
        _check_terms(formula.combiner, formula.values, formula.init)
    else:
        require(not op.reduce_axis and not formula.init, "a reduction needs a reducer")
    is_plain = not any(isinstance(x, Reduce | Load) for x in walk(*formula.exprs))
    require(is_plain, "a formula holds no reduction and no load from a buffer")
    as_shape([*op.shape, *op.extents], op.name)
    check_axes(op)


def _update(name: str, *fields: Any) -> Operation:
    shape, initial, axes, reducing, position, *terms = fields
    formula = replace(Formula(*terms), position=position)
    return UpdateOp(name, shape, initial, axes, reducing, formula)


def _check_update(op: UpdateOp) -> None:
    _check_formula(op)
    position, own = op.formula.position, [axis.var for axis in op.axis]
    require(op.formula.combiner, "an update needs a reducer")
    require(_dtypes(position) == [INDEX] * len(op.shape), "a position has an index for each axis")
    apart = told_apart(position, own, [axis.var for axis in op.root_axes])
    require(len(apart) == len(own), "points along a spatial axis may meet")
    fits = tuple(x.dtype for x in op.initial) in ((), op.dtypes) and all(
        x.ndim == len(op.shape) and all(map(same_size, x.shape, op.shape)) for x in op.initial
    )
    require(fits, "the initial values do not fit the update")


def _scan(name: str, axis: IterVar, *parts: tuple[Tensor, ...]) -> Operation:
    require(axis.kind is AxisKind.SCAN, "a scan axis is expected")
    init, update, state = parts
    op = as_tensors(scan(init, update, state, name=name), "outputs")[0].op
    assert isinstance(op, ScanOp)
    op.scan_axis = axis
    return op


def _declared_buffer(storage: Buffer, shape: tuple[Expr, ...], *layout: Any) -> DeclaredBuffer:
    buffer = DeclaredBuffer(storage.name, storage.dtype, shape, storage.scope, *layout)
    fits = len(storage.shape) == len(buffer.valid_shape) == len(shape)
    require(fits and len(buffer.strides) in (0, len(shape)), "its parts differ in rank")
    for expr in buffer.layout:
        as_index(expr, "a buffer's layout")
    buffer.storage = storage
    return buffer


def _check_buffers(buffers: Sequence[DeclaredBuffer], tensors: Sequence[Tensor]) -> None:
    require(len(set(buffers)) == len(buffers) == len(tensors), "each tensor needs its own buffer")


def _check_extern(op: ExternOp) -> None:
    require(len(op.shapes) == len(op.dtypes) > 0, "each output needs a shape and a buffer")
    for shape in op.shapes:
        as_shape(shape, op.name)
    _check_buffers(op.input_placeholders + op.output_placeholders, op.inputs + op.outputs)


def _check_intrinsic(intrin: TensorIntrin) -> None:
    _check_buffers(intrin.buffers, intrin.inputs + intrin.op.outputs)
    require(intrin.body is not None or intrin.reduce_update is not None, "it has no code")


_ROLES = {"spatial": AxisKind.SPATIAL, "reduction": AxisKind.REDUCTION, "scan": AxisKind.SCAN}
register("axis_variable", AxisVar, NAME, TYPE, has_identity=True)
register(
    "axis",
    IterVar,
    Field("variable", node(AxisVar), "var"),
    Field("role", one_of(_ROLES), "kind"),
    Field("range", optional(node(Range)), "dom"),
    make=_axis,
    has_identity=True,
)
register(
    "tensor",
    Tensor,
    Field("operation", node(Operation), "op"),
    Field("output", COUNT, "value_index"),
    make=Operation.output,
)
register("read", Read, Field("tensor", node(Tensor)), INDICES, check=_check_read)
register(
    "reducer",
    Combiner,
    NAME,
    Field("totals", many(node(Var)), "lhs", Role.BINDS),
    Field("terms", many(node(Var)), "rhs", Role.BINDS),
    Field("results", EXPRS, "result"),
    Field("identity", EXPRS, "identity_element"),
    check=_check_reducer,
)
register(
    "reduction",
    Reduce,
    Field("reducer", node(Combiner), "combiner"),
    Field("terms", EXPRS, "source"),
    Field("axes", _AXES, "axis", Role.BINDS),
    Field("where", EXPR, "condition"),
    Field("init", EXPRS),
    Field("output", COUNT, "value_index"),
    check=_check_reduction,
)
_register_op(
    "placeholder",
    PlaceholderOp,
    Field("shape", EXPRS, lambda op: op.shapes[0]),
    Field("dtype", TYPE.form, lambda op: op.dtypes[0]),
    make=lambda name, shape, dtype: PlaceholderOp(name, as_shape(shape, name), dtype),
)
_register_op(
    "compute",
    ComputeOp,
    Field("axes", _AXES, "axis"),
    Field("reduction_axes", _AXES, "reduce_axis"),
    *_TERMS,
    Field("init", EXPRS, lambda op: op.formula.init),
    Field("domain", EXPR, lambda op: op.formula.domain),
    make=lambda name, axes, reducing, *formula: ComputeOp(name, axes, reducing, Formula(*formula)),
    check=_check_formula,
)
_register_op(
    "update",
    UpdateOp,
    Field("shape", EXPRS),
    Field("initial", _TENSORS),
    Field("axes", _AXES, "axis"),
    Field("reduction_axes", _AXES, "reduce_axis"),
    Field("position", EXPRS, lambda op: op.formula.position),
    *_TERMS,
    make=_update,
    check=_check_update,
)
_register_op(
    "scan",
    ScanOp,
    Field("axis", node(IterVar), "scan_axis"),
    Field("init", _TENSORS),
    Field("update", _TENSORS),
    Field("state", _TENSORS, "state_placeholder"),
    make=_scan,
)
register(
    "declared_buffer",
    DeclaredBuffer,
    Field("storage", node(Buffer)),
    Field("shape", EXPRS),
    Field("strides", EXPRS),
    Field("offset", EXPR, "elem_offset"),
    Field("offset_factor", COUNT),
    Field("alignment", COUNT, "data_alignment"),
    Field("valid_shape", EXPRS),
    make=_declared_buffer,
    has_identity=True,
)
_register_op(
    "extern",
    ExternOp,
    Field("shapes", many(EXPRS)),
    Field("inputs", _TENSORS),
    Field("input_buffers", _BUFFERS, "input_placeholders"),
    Field("output_buffers", _BUFFERS, "output_placeholders"),
    Field("body", BLOCK),
    make=ExternOp,
    check=_check_extern,
)
register("fragment", Fragment, Field("run", one_of({"2": 2, "4": 4})))
register(
    "intrinsic",
    TensorIntrin,
    NAME,
    Field("operation", node(ComputeOp), "op"),
    Field("buffers", _BUFFERS),
    Field("scalars", many(node(Var)), "scalar_params"),
    Field("body", optional(BLOCK)),
    Field("reset", optional(BLOCK), "reduce_init"),
    Field("update", optional(BLOCK), "reduce_update"),
    Field("partial_tiles", FLAG),
    Field("fragment", optional(node(Fragment)), usual=None),
    check=_check_intrinsic,
)
