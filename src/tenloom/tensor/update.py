"""Tensors defined by an initial value and then an update, at positions that may be data."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from tenloom.arith.poly import poly
from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT32, DType
from tenloom.ir.expr import TRUE, ZERO, Expr, Var
from tenloom.ir.index import as_index
from tenloom.ir.operand import tracing
from tenloom.ir.ranges import Interval
from tenloom.ir.support.containers import Array
from tenloom.ir.visit import substitute, walk
from tenloom.tensor.axis import AxisKind, IterVar, as_shape, is_fixed, reduce_axis, same_size
from tenloom.tensor.compute import (
    Formula,
    FormulaOp,
    axis_names,
    check_axes,
    compute,
    settled,
    spatial_axis,
)
from tenloom.tensor.reduction import Combiner, Reduce, Reducer, checked_condition, is_sum, neutral
from tenloom.tensor.tags import scoped
from tenloom.tensor.tensor import Operation, Shape, Tensor, as_tensors, one_or_all

_REPLACE = Reducer(lambda old, new: new, lambda *dtypes: [0] * len(dtypes), "replace")


class UpdateOp(FormulaOp):
    """Each point of a domain combines the formula's values with the elements at its `position`.

    Points that differ along `axis` never meet, and those along `reduce_axis` may. The outputs take
    over the memory of `initial`, which nothing else reads. With no `initial`, they start as what
    the caller's arrays hold.
    """

    def __init__(
        self,
        name: str,
        shape: Shape,
        initial: Sequence[Tensor],
        axis: Sequence[IterVar],
        reduce_axis: Sequence[IterVar],
        formula: Formula,
        tag: str = "",
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(name, axis, reduce_axis, formula, tag, attrs)
        self.shape, self.initial = Array(shape), tuple(initial)
        self.shapes = (self.shape,) * len(self.dtypes)

    @property
    def combiner(self) -> Combiner:
        assert self.formula.combiner is not None
        return self.formula.combiner

    @property
    def replaces(self) -> bool:
        """Whether the last value for a position wins, so that the order of the points matters."""
        return all(x is y for x, y in zip(self.combiner.result, self.combiner.rhs, strict=True))

    @property
    def is_float32_sum(self) -> bool:
        return self.dtypes == (FLOAT32,) and is_sum(self.combiner)

    @property
    def colliding_dimensions(self) -> list[int]:
        """The axes of the result whose index changes along `reduce_axis`."""
        terms = {axis.var for axis in self.reduce_axis}
        return [n for n, x in enumerate(self.formula.position) if not terms.isdisjoint(x.free_vars)]

    @cached_property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return tuple(dict.fromkeys([*self.initial, *super().input_tensors]))

    def with_parts(self, initial: Sequence[Tensor], formula: Formula) -> UpdateOp:
        fields = self.shape, initial, self.axis, self.reduce_axis, formula, self.tag, self.attrs
        changed = UpdateOp(self.name, *fields)
        changed.line = self.line
        return changed

    def reading(self, replacements: Mapping[Tensor, Tensor]) -> Operation:
        initial = [replacements.get(x, x) for x in self.initial]
        return self.with_parts(initial, self.formula.reading(replacements))


def update(
    initial: Any,
    domain: Any,
    fupdate: Callable[..., Any],
    reducer: Reducer | None = None,
    name: str = "update",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """`initial`, changed at each point of `domain` in turn. `initial` itself stays as it is.

    `fupdate(*point)` gives `position, value` or `position, value, condition`. The value replaces
    the element at that position, or is combined with it by a `reducer` such as `te.sum`. An entry
    of `domain` is an extent, or a function from the indices before it to `start, stop`.

        Counts = te.update(Zeros, Ids.shape, lambda p: (Ids[p], 1), te.sum)
    """
    starts = as_tensors(initial, f"the initial values of '{name}'")
    if not starts or not all(_same_shape(x, starts[0]) for x in starts):
        _refuse(f"'{name}' needs initial values of one shape", "Give one tensor for each value.")
    if not isinstance(reducer, Reducer | None):
        advice = "Give te.sum, te.min, te.max, one from te.comm_reducer, or None to replace."
        _refuse(f"the reducer of '{name}' is {reducer!r}", advice)
    axes = _domain(domain, fupdate, name)
    with tracing():
        given = fupdate(*(axis.var for axis in axes))
    if not isinstance(given, tuple | list) or len(given) not in (2, 3):
        advice = "Return `position, value`, or `position, value, condition`."
        _refuse(f"the function of '{name}' gives {given!r}", advice)
    dtypes, is_tuple = [x.dtype for x in starts], not isinstance(initial, Tensor)
    exact = Formula(
        _values(given[1], starts, name),
        neutral((reducer or _REPLACE).combiner(dtypes, is_tuple)),
        where=checked_condition(given[2]) if len(given) == 3 else TRUE,
        position=_position(given[0], starts[0], name),
    )
    if any(isinstance(node, Reduce) for node in walk(*exact.exprs)):
        advice = "Give the reduction a te.compute of its own, and read that."
        _refuse(f"the function of '{name}' has a reduction", advice)
    formula, shape = settled(exact, axes).accumulated, starts[0].shape
    copy = _converted(starts, [x.dtype for x in formula.values], f"{name}.initial")
    op = update_op(name, shape, copy, {x.var: x.dom.map(as_index) for x in axes if x.dom}, formula)
    op.tag, op.attrs = scoped(tag), Operation(name, attrs=attrs).attrs
    return one_or_all(
        op.outputs if [*op.dtypes] == dtypes else _converted(op.outputs, dtypes, name)
    )


def update_op(
    name: str,
    shape: Shape,
    initial: Sequence[Tensor],
    loops: Mapping[Var, Interval],
    formula: Formula,
) -> UpdateOp:
    """The update over `loops`, outermost first, with an axis of the right kind for each."""
    boxed = [var for var, span in loops.items() if span.min is ZERO and is_fixed(span.extent)]
    apart = told_apart(formula.position, boxed, list(loops))
    axes: dict[Var, IterVar] = {}
    fresh: dict[Var, Expr] = {}
    for var, given in loops.items():
        span = given.map(lambda end: substitute(end, fresh))
        axes[var] = (
            spatial_axis(var.name, span.extent)
            if var in apart
            else IterVar(var.name, AxisKind.REDUCTION, span)
        )
        fresh[var] = axes[var].var
    spatial = [axis for var, axis in axes.items() if var in apart]
    terms = [axis for var, axis in axes.items() if var not in apart]
    formula = formula.map(lambda expr: substitute(expr, fresh))
    ranges = tuple(axis.dom for axis in terms if axis.dom)
    op = UpdateOp(name, shape, initial, spatial, terms, replace(formula, ranges=ranges))
    check_axes(op)
    return op


def told_apart(position: Sequence[Expr], wanted: Sequence[Var], every: Sequence[Var]) -> set[Var]:
    """Those of the `wanted` variables that the position gives away, whatever the others are.

    (b, Starts[b] + t, Ids[p], d)    ->    b and d, and then t
    """
    found: set[Var] = set()
    for _ in wanted:
        for index in position:
            unknown = index.free_vars.intersection(every) - found
            for var in unknown.intersection(wanted) if len(unknown) == 1 else ():
                step, rest = poly(index).split(as_index(var))
                if step.constant and not step.terms and var not in rest.free_vars:
                    found.add(var)
    return found


def _domain(domain: Any, fupdate: Callable[..., Any], name: str) -> list[IterVar]:
    entries = list(domain) if isinstance(domain, tuple | list) else [domain]
    axes: list[IterVar] = []
    for entry, label in zip(entries, axis_names(fupdate, len(entries), name, None), strict=True):
        if callable(entry):
            axis_names(entry, len(axes), f"{name}.{label}", None)
            with tracing():
                axes.append(reduce_axis(entry(*(axis.var for axis in axes)), label))
        else:
            axes.append(reduce_axis((0, *as_shape([entry], name)), label))
    return axes


def _position(given: Any, initial: Tensor, name: str) -> tuple[Expr, ...]:
    indices = given if isinstance(given, tuple | list) else [given]
    if len(indices) != initial.ndim:
        what = f"'{name}' has {initial.ndim} axes, but its position has {len(indices)} indices"
        _refuse(what, f"Give one index for each axis of '{initial.name}'.")
    return tuple(as_index(index, f"a position in '{name}'") for index in indices)


def _values(given: Any, initial: Sequence[Tensor], name: str) -> tuple[Expr, ...]:
    values = given if isinstance(given, tuple | list) else [given]
    if len(values) != len(initial):
        _refuse(f"'{name}' has {len(initial)} initial values, but is given {len(values)} new ones")
    for value, start in zip(map(ops.convert, values), initial, strict=True):
        if value.dtype.is_float and not start.dtype.is_float:
            what = f"'{name}' would store the {value.dtype} '{value}' as {start.dtype}"
            _refuse(what, f"Convert the value or '{start.name}' with astype.")
    return tuple(ops.astype(x, start.dtype) for x, start in zip(values, initial, strict=True))


def _converted(tensors: Sequence[Tensor], dtypes: Sequence[DType], name: str) -> tuple[Tensor, ...]:
    def body(*i: Expr) -> list[Expr]:
        return [x(*i).astype(dtype) for x, dtype in zip(tensors, dtypes, strict=True)]

    return as_tensors(compute(tensors[0].shape, body, name), name)


def _same_shape(a: Tensor, b: Tensor) -> bool:
    return a.ndim == b.ndim and all(map(same_size, a.shape, b.shape))


def _refuse(what: str, *advice: str) -> None:
    raise DefinitionError(diagnosis(what, *advice))
