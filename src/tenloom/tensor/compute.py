"""Tensors defined element by element."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

from tenloom.arith.facts import Facts
from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import ops
from tenloom.ir.expr import TRUE, ZERO, Cast, Expr, IntImm, Var
from tenloom.ir.index import as_index, widen_comparisons
from tenloom.ir.operand import follows_tvm, tracing
from tenloom.ir.ranges import Interval
from tenloom.ir.stmt import ExprMap
from tenloom.ir.support.containers import Array
from tenloom.ir.visit import walk
from tenloom.tensor.axis import AxisKind, IterVar, as_shape, axis_vars, same_size
from tenloom.tensor.integers import widen_integers
from tenloom.tensor.lookups import looks_up, refusing_lookups
from tenloom.tensor.nested import is_one_reduction, unnested
from tenloom.tensor.reduction import Combiner, Reduce, in_float32, rounded_types, step_in_float32
from tenloom.tensor.tags import scoped
from tenloom.tensor.tensor import Operation, Shape, Tensor, one_or_all, redirected, tensors_in


@dataclass(frozen=True, eq=False)
class Formula:
    """What each element is. With a `combiner`, `values` are the terms of a reduction.

    `ranges` are the reduction axes', as indices. They are kept here and not on the axes, so that a
    cache can redirect their reads while each axis keeps its identity. Elements outside `domain` do
    not exist: they are the spare part of an uneven tiling. Only an update has a `position`.
    """

    values: tuple[Expr, ...]
    combiner: Combiner | None = None
    ranges: tuple[Interval, ...] = ()
    where: Expr = TRUE
    init: tuple[Expr, ...] = ()
    domain: Expr = TRUE
    position: tuple[Expr, ...] = ()

    @property
    def exprs(self) -> tuple[Expr, ...]:
        step = self.combiner.result + self.combiner.identity_element if self.combiner else ()
        ends = (end for span in self.ranges for end in span)
        return *self.values, self.where, *self.init, *ends, *step, *self.position, self.domain

    def map(self, change: ExprMap) -> Formula:
        return Formula(
            tuple(map(change, self.values)),
            self.combiner and self.combiner.map(change),
            tuple(span.map(change) for span in self.ranges),
            change(self.where),
            tuple(map(change, self.init)),
            change(self.domain),
            tuple(map(change, self.position)),
        )

    def reading(self, replacements: Mapping[Tensor, Tensor]) -> Formula:
        return self.map(lambda expr: redirected(expr, replacements))

    def bodies(self, axes: tuple[IterVar, ...]) -> tuple[Expr, ...]:
        """An expression for each output, where a reduction runs over `axes`."""
        if self.combiner is None:
            return self.values
        fields = self.combiner, self.values, axes, self.where, self.init
        return tuple(Reduce(*fields, index) for index in range(len(self.values)))

    @cached_property
    def accumulated(self) -> Formula:
        """This formula in the types that it accumulates in: float32 for 16-bit floats."""
        step = self.combiner
        if not (step and any(x.dtype.is_half for x in self.values) and rounded_types(step)):
            return self
        values = tuple(map(in_float32, self.values))
        init = tuple(ops.astype(x, y.dtype) for x, y in zip(self.init, values, strict=False))
        return replace(self, values=values, combiner=step_in_float32(step), init=init)


class FormulaOp(Operation):
    """Tensors of one shape, from a formula that is evaluated along `axis` and `reduce_axis`."""

    def __init__(
        self,
        name: str,
        axis: Sequence[IterVar],
        reduce_axis: Sequence[IterVar],
        formula: Formula,
        tag: str = "",
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name, tag, attrs)
        self.axis, self.reduce_axis, self.formula = Array(axis), Array(reduce_axis), formula
        self.dtypes = tuple(value.dtype for value in formula.values)
        self.shape = self.extents = Array(x.dom.extent for x in axis if x.dom)
        self.shapes = (self.shape,) * len(self.dtypes)

    @property
    def root_ranges(self) -> list[Interval]:
        """The range of each of `root_axes`, in indices."""
        return [
            *(Interval(ZERO, as_index(extent)) for extent in self.extents),
            *self.formula.ranges,
        ]

    @cached_property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return tensors_in(self.formula.exprs)

    @property
    def free_vars(self) -> frozenset[Var]:
        combiner = self.formula.combiner
        bound = [x.var for x in self.root_axes] + [
            *(combiner.lhs + combiner.rhs if combiner else ())
        ]
        exprs = *self.extents, *self.formula.exprs
        return super().free_vars.union(*(x.free_vars for x in exprs)).difference(bound)


class ComputeOp(FormulaOp):
    """The formula gives the element at `axis`."""

    @property
    def body(self) -> tuple[Expr, ...]:
        return self.formula.bodies(self.reduce_axis)

    def with_formula(self, formula: Formula, reduce_axis: Sequence[IterVar]) -> ComputeOp:
        changed = ComputeOp(self.name, self.axis, reduce_axis, formula, self.tag, self.attrs)
        changed.line = self.line
        return changed

    def reading(self, replacements: Mapping[Tensor, Tensor]) -> Operation:
        return self.with_formula(self.formula.reading(replacements), self.reduce_axis)


def is_map(op: Operation) -> bool:
    """Whether it is a `te.compute` of one value and no reduction."""
    return isinstance(op, ComputeOp) and op.num_outputs == 1 and not op.formula.combiner


def spatial_axis(name: str, extent: Expr) -> IterVar:
    match extent:
        case Cast("index", Var() as size) if size.dtype == "int32":
            extent = size  # So that the shape of a cache has the user's own variable.
    return IterVar(name, AxisKind.SPATIAL, Interval(IntImm(extent.dtype, 0), extent))


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
    varargs_names: Sequence[str] | None = None,
) -> Any:
    """The tensor whose element at `indices` is `fcompute(*indices)`.

    If `fcompute` gives several values, so does this. The axes are named after its parameters.
    """
    extents = as_shape(shape, name)
    names = axis_names(fcompute, len(extents), name, varargs_names)
    axis = [spatial_axis(*pair) for pair in zip(names, extents, strict=True)]
    may_look_up = hasattr(fcompute, "__code__") and looks_up(fcompute.__code__)
    try:
        with tracing(), refusing_lookups() if may_look_up else nullcontext():
            body = fcompute(*(x.var for x in axis))
    except (TypeError, IndexError) as error:
        # The fault may be in any of the user's code, so the exception stays what it is.
        error.add_note(
            f"The function of '{name}' runs once, on symbolic indices. It cannot index lists or "
            "arrays with them, or call NumPy or math: use te.placeholder and te's functions."
        )
        raise
    bodies = [ops.convert(x) for x in (body if isinstance(body, tuple | list) else [body])]
    if not bodies:
        raise DefinitionError(diagnosis(f"the function of '{name}' gives no value"))
    flat = bodies if follows_tvm() else unnested(bodies, axis, name, compute)
    formula, reduce_axis = _formula(flat, name)
    formula = settled(formula, (*axis, *reduce_axis))
    op = ComputeOp(name, axis, reduce_axis, formula, scoped(tag), attrs)
    check_axes(op)
    return one_or_all(op.outputs)


def settled(formula: Formula, axes: Sequence[IterVar]) -> Formula:
    """`formula`, with each weakly typed number in the type that it is to be worked out in."""
    own = {x.var for x in axes}

    @cache
    def facts() -> Facts:
        spans = [(as_index(x), x.dom.map(as_index)) for x in axes if x.dom]
        inside = (ops.all_of(span.min <= x, x < span.min + span.extent) for x, span in spans)
        return Facts().assuming(ops.all_of(*inside))

    def typed(expr: Expr) -> Expr:
        expr = widen_comparisons(ops.astype(expr, expr.dtype), own)
        return expr if follows_tvm() else widen_integers(expr, facts)

    # A reducer's variables are data, so its arithmetic keeps its types.
    return replace(replace(formula, combiner=None).map(typed), combiner=formula.combiner)


def axis_names(
    fcompute: Callable[..., Any], rank: int, name: str, rest: Sequence[str] | None
) -> list[str]:
    try:
        signature = inspect.signature(fcompute)
    except (TypeError, ValueError):
        raise DefinitionError(
            diagnosis(
                f"'{name}' needs a Python function of its indices, but got {fcompute!r}",
                "Write te.compute(shape, lambda i, j: ...).",
            )
        ) from None
    try:
        bound = signature.bind(*range(rank))
    except TypeError:
        raise DefinitionError(
            diagnosis(
                f"'{name}' has {rank} axes, but its function takes {signature}",
                "Give the function one parameter for each axis, or *indices.",
            )
        ) from None
    names = [key for key, value in bound.arguments.items() if isinstance(value, int)]
    names += rest or []
    return (names + [f"i{position}" for position in range(len(names), rank)])[:rank]


def _formula(bodies: Sequence[Expr], name: str) -> tuple[Formula, tuple[IterVar, ...]]:
    """As in TVM, a reduction must by now be the whole of the bodies."""
    first = bodies[0]
    if not isinstance(first, Reduce):
        formula, axes = Formula(tuple(bodies)), tuple[IterVar, ...]()
    else:
        ranges = tuple(axis.dom.map(as_index) for axis in first.axis if axis.dom)
        formula = Formula(first.source, first.combiner, ranges, first.condition, first.init)
        axes = first.axis
        if not is_one_reduction(bodies):
            raise DefinitionError(
                diagnosis(
                    f"the outputs of '{name}' are not the values of one reduction, in order",
                    "Reduce a tuple with te.comm_reducer and return all of it, or use one",
                    "te.compute for each reduction.",
                )
            )
    if any(isinstance(node, Reduce) for node in walk(*formula.exprs)):
        raise DefinitionError(
            diagnosis(
                f"a reduction is only part of the body of '{name}'",
                "Give the reduction a te.compute of its own, and read that.",
            )
        )
    return formula, axes


def check_axes(op: FormulaOp) -> None:
    """Refuse an axis that is used where it has no value."""
    known = {axis.var for axis in op.axis}
    formula = op.formula
    uses: list[Sequence[Expr]] = [formula.init]
    uses += [tuple(span) for span in formula.ranges]
    for exprs, next_axis in zip([*uses, formula.exprs], [None, *op.reduce_axis, None], strict=True):
        for var in axis_vars(exprs):
            if var not in known:
                raise DefinitionError(
                    diagnosis(
                        f"'{op.name}' uses the axis '{var}' where that has no value",
                        "Use only its own axes, and those that it reduces over. The range of a",
                        "reduction axis may use the axes listed before it, and init none of them.",
                    )
                )
        if next_axis is not None:
            known.add(next_axis.var)


def broadcast(build: Callable[..., Any], operands: Sequence[Any], name: str) -> Any:
    """`build` on the elements of whole tensors, whose shapes join as in NumPy, and on scalars."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    if not tensors:
        return build(*operands)

    def body(*indices: Expr) -> Any:
        return build(*(stretched(x, indices) if isinstance(x, Tensor) else x for x in operands))

    return compute(joined_shape(tensors), body, name=name, tag="broadcast")


def stretched(tensor: Tensor, indices: Sequence[Expr]) -> Expr:
    """The element of `tensor` that broadcasting puts at `indices`."""
    own = zip(tensor.shape, indices[len(indices) - tensor.ndim :], strict=True)
    return tensor(*(0 if extent == 1 else index for extent, index in own))


def joined_shape(tensors: list[Tensor]) -> Shape:
    """The shape to which some tensors broadcast."""
    shape: list[Expr] = []
    for back in range(1, max(tensor.ndim for tensor in tensors) + 1):
        extents = [tensor.shape[-back] for tensor in tensors if tensor.ndim >= back]
        longer = [extent for extent in extents if extent != 1] or extents
        if not all(same_size(extent, longer[0]) for extent in longer):
            shapes = " and ".join(f"{tensor.shape} of '{tensor.name}'" for tensor in tensors)
            raise DefinitionError(
                diagnosis(
                    f"cannot broadcast the shapes {shapes}",
                    "From the last axis back, extents must be the same, or the constant 1.",
                )
            )
        shape.insert(0, longer[0])
    return tuple(shape)
