"""What graph passes ask of a kernel's definition, and how they copy one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from tenloom.arith.facts import Facts
from tenloom.arith.poly import poly
from tenloom.arith.simplify import simplify
from tenloom.errors import TenloomError
from tenloom.ir import expr as e
from tenloom.ir.index import as_index
from tenloom.ir.visit import substitute, walk
from tenloom.relax.sizes import Sizes, size_facts, size_vars, substituted
from tenloom.tensor.axis import IterVar
from tenloom.tensor.compute import ComputeOp, spatial_axis
from tenloom.tensor.definition import Definition
from tenloom.tensor.graph import operations
from tenloom.tensor.tensor import Tensor, reads_in, redirected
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
        facts = _facts(op)
        if simplify(substitute(twin.body[0], axes), facts) is not simplify(op.body[0], facts):
            return False
        source = op.output(0)
    return True


def strided_view(op: ComputeOp, read: Any) -> tuple[int, list[int]] | None:
    """The offset and the strides, in elements, of a read that is linear and surely in range.

    Every extent must be a constant.

        B[i, j] = A[j, 2 + i], with A of shape (8, 5)    ->    2, [1, 5]
    """
    facts, position = _facts(op), poly(e.ZERO)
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


def _facts(op: ComputeOp) -> Facts:
    facts = size_facts(*op.shape)
    for axis, extent in zip(op.axis, op.shape, strict=True):
        index = as_index(axis.var)
        facts = facts.assuming(e.And(e.LE(e.ZERO, index), e.LT(index, as_index(extent))))
    return facts


def _copy(op: ComputeOp, tensors: dict[Tensor, Tensor], sizes: Sizes) -> ComputeOp:
    values = {var: as_index(value) for var, value in sizes.items()}

    def change(expr: e.Expr) -> e.Expr:
        return redirected(substitute(expr, values), tensors)

    axis = [
        spatial_axis(x.name, substituted(n, sizes)) for x, n in zip(op.axis, op.shape, strict=True)
    ]
    values.update((old.var, new.var) for old, new in zip(op.axis, axis, strict=True))
    reduce_axis = []
    for old in op.reduce_axis:
        reduce_axis.append(IterVar(old.name, old.kind, old.dom and old.dom.map(change)))
        values[old.var] = reduce_axis[-1].var
    return ComputeOp(op.name, axis, reduce_axis, op.formula.map(change), op.tag, op.attrs)
