"""What graph passes ask of a kernel's definition, and how they copy one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, wraps
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from tenloom.arith.facts import Facts
from tenloom.arith.poly import poly
from tenloom.arith.simplify import simplify
from tenloom.errors import TenloomError
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.index import as_index
from tenloom.ir.visit import has_load, rewrite, substitute, walk
from tenloom.relax.sizes import Sizes, size_facts, size_vars, substituted
from tenloom.tensor.axis import IterVar, axis_vars
from tenloom.tensor.compute import ComputeOp, spatial_axis
from tenloom.tensor.definition import Definition
from tenloom.tensor.graph import operations
from tenloom.tensor.tensor import Tensor, reads_in, tensor_of
from tenloom.topi import identity, reshape

T = TypeVar("T")


def kernel_definition(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Definition:
    """Each size that is not simply an extent of an argument becomes a scalar, after the arrays."""
    own: list[Tensor] = []
    for tensor in outputs:
        own.append(identity(tensor) if tensor in (*own, *inputs) else tensor)
    extents = {as_index(extent) for tensor in (*inputs, *own) for extent in tensor.shape}
    ops = operations(x.op for x in (*inputs, *own))
    used = size_vars(var for op in ops for var in op.free_vars)
    scalars = [var for var in used if as_index(var) not in extents]
    return Definition([*inputs, *own, *scalars], own)


def remembered(ask: Callable[[Definition], T]) -> Callable[[Definition], T]:
    """Ask once of each definition, however many layers call it."""
    answers: WeakKeyDictionary[Definition, T] = WeakKeyDictionary()

    @wraps(ask)
    def answer(definition: Definition) -> T:
        if definition not in answers:
            answers[definition] = ask(definition)
        return answers[definition]

    return answer


def computes(definition: Definition) -> list[ComputeOp]:
    return [op for op in definition.stages if isinstance(op, ComputeOp)]


def is_fusable(definition: Definition) -> bool:
    return computes(definition) == definition.stages


@remembered
def rearranges(definition: Definition) -> bool:
    """Whether it only moves elements, to places that their positions decide."""
    formulas = [op.formula for op in computes(definition)]
    return is_fusable(definition) and all(
        not x.combiner and all(reads_in(value) == [value] for value in x.values) for x in formulas
    )


@remembered
def divides_positions(definition: Definition) -> bool:
    reads = reads_in(*(value for op in computes(definition) for value in op.formula.values))
    nodes = walk(*(index for read in reads for index in read.indices))
    return any(isinstance(node, e.FloorDiv | e.FloorMod) for node in nodes)


@remembered
def is_reshape(definition: Definition) -> bool:
    """Whether the output's memory would be a copy of the input's."""
    if not (len(definition.inputs) == len(definition.outputs) == 1 and rearranges(definition)):
        return False
    source = definition.inputs[0]
    for op in computes(definition):
        try:
            twin = reshape(source, op.shape).op
        except TenloomError:
            return False
        if any(extent == 0 for extent in op.shape):
            return False  # Anything at all holds of the elements of an empty slice.
        axes: Sizes = {x.var: y.var for x, y in zip(twin.axis, op.axis, strict=True)}
        facts = facts_in(op)
        if simplify(substitute(twin.body[0], axes), facts) is not simplify(op.body[0], facts):
            return False
        source = op.output(0)
    return True


def strided_view(op: ComputeOp, read: Any) -> tuple[int, list[int]] | None:
    """The offset and the strides, in elements, of a read that is linear and surely in range.

    Every extent must be a constant.

        B[i, j] = A[j, 2 + i], with A of shape (8, 5)    ->    2, [1, 5]
    """
    facts, position = facts_in(op), poly(e.ZERO)
    for index, extent in zip(read.indices, read.tensor.shape, strict=True):
        at = poly(simplify(index, facts))
        if not (facts.proves(at) and facts.proves(-at + (int(extent) - 1))):
            return None
        position = position * poly(as_index(extent)) + at
    position, strides = poly(simplify(position.expr, facts)), []
    for axis in op.axis:
        stride, position = position.split(as_index(axis.var))
        strides.append(stride)
    if op.formula.domain is not e.TRUE or any(x.terms for x in (position, *strides)):
        return None
    return position.constant, [x.constant for x in strides]


def applied(definition: Definition, inputs: Sequence[Tensor], sizes: Sizes) -> list[Tensor]:
    """A copy of the outputs that reads `inputs`, with values in place of its own sizes."""
    tensors = dict(zip(definition.inputs, inputs, strict=True))
    for op in computes(definition):
        tensors.update(zip(op.outputs, _copy(op, tensors, sizes).outputs, strict=True))
    return [tensors[output] for output in definition.outputs]


def facts_in(op: ComputeOp) -> Facts:
    """What holds of its axes. A range that is loaded or that varies tells nothing."""
    spans = zip(op.root_axes, op.root_ranges, strict=True)
    fixed = [(x, y) for x, y in spans if not (axis_vars(y) or any(end.has_load for end in y))]
    return _within(tuple((as_index(x.var), span.min, span.extent) for x, span in fixed))


@lru_cache(maxsize=64)
def _within(spans: tuple[tuple[e.Expr, e.Expr, e.Expr], ...]) -> Facts:
    facts = size_facts(*(extent for _, _, extent in spans))
    for index, start, extent in spans:
        facts = facts.assuming(e.And(e.LE(start, index), e.LT(index, ops.add(start, extent))))
    return facts


def copied(
    op: ComputeOp,
    axes: Sequence[IterVar],
    values: Sizes,
    moved: Callable[[e.Read], e.Expr],
    terms: Sequence[IterVar] | None = None,
) -> ComputeOp:
    """A stage over new `axes`, with `values` in place of its own variables, and its reads `moved`.

    It reduces over copies of its reduction axes, or of the `terms` among them.
    """
    values, spans = dict(values), dict(zip(op.reduce_axis, op.formula.ranges, strict=True))
    terms = op.reduce_axis if terms is None else terms

    def change(expr: e.Expr) -> e.Expr:
        expr = substitute(expr, values)
        return rewrite(expr, lambda x: moved(x) if isinstance(x, e.Read) else x, enter=has_load)

    reducing = []
    for axis in terms:
        reducing.append(IterVar(axis.name, axis.kind, axis.dom and axis.dom.map(change)))
        values[axis.var] = reducing[-1].var
    formula = replace(op.formula, ranges=tuple(spans[axis] for axis in terms)).map(change)
    return ComputeOp(op.name, axes, reducing, formula, op.tag, op.attrs)


def _copy(op: ComputeOp, tensors: dict[Tensor, Tensor], sizes: Sizes) -> ComputeOp:
    pairs = zip(op.axis, op.shape, strict=True)
    axes = [spatial_axis(axis.name, substituted(extent, sizes)) for axis, extent in pairs]
    values = {var: as_index(value) for var, value in sizes.items()}
    values.update((old.var, new.var) for old, new in zip(op.axis, axes, strict=True))
    return copied(
        op, axes, values, lambda x: e.Read(tensors.get(tensor_of(x), x.tensor), x.indices)
    )
