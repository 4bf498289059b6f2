"""Kernels as tensor definitions, which is the form in which they are fused and scheduled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tenloom.arith.facts import Facts
from tenloom.arith.simplify import simplify
from tenloom.errors import TenloomError
from tenloom.ir import expr as e
from tenloom.ir.index import as_index
from tenloom.ir.visit import substitute, walk
from tenloom.relax.sizes import Sizes, size_facts, size_vars, substituted
from tenloom.tensor.axis import IterVar
from tenloom.tensor.compute import ComputeOp, spatial_axis
from tenloom.tensor.graph import producers_first
from tenloom.tensor.tensor import (
    Operation,
    PlaceholderOp,
    Tensor,
    reads_in,
    redirected,
)
from tenloom.topi import identity, reshape


@dataclass(frozen=True, eq=False)
class Definition:
    """`outputs` in terms of the placeholders `inputs`. Its kernel takes `args`."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    scalars: tuple[e.Var, ...]

    @staticmethod
    def of(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Definition:
        """Each size that is not simply an extent of an argument becomes a scalar."""
        own: list[Tensor] = []
        for tensor in outputs:
            own.append(identity(tensor) if tensor in (*own, *inputs) else tensor)
        extents = {as_index(extent) for tensor in (*inputs, *own) for extent in tensor.shape}
        ops = [*(x.op for x in inputs), *operations(own)]
        used = size_vars(var for op in ops for var in op.free_vars)
        scalars = [var for var in used if as_index(var) not in extents]
        return Definition(tuple(inputs), tuple(own), tuple(scalars))

    @property
    def args(self) -> list[Any]:
        return [*self.inputs, *self.outputs, *self.scalars]

    @cached_property
    def stages(self) -> list[Operation]:
        return [op for op in operations(self.outputs) if not isinstance(op, PlaceholderOp)]

    @cached_property
    def computes(self) -> list[ComputeOp]:
        return [op for op in self.stages if isinstance(op, ComputeOp)]

    @property
    def is_fusable(self) -> bool:
        return len(self.computes) == len(self.stages)

    @property
    def reduces(self) -> bool:
        return any(op.formula.combiner for op in self.computes)

    @cached_property
    def contracts(self) -> bool:
        """Whether the term of some reduction reads two things, as in a matrix product."""
        terms = (op.formula.values for op in self.computes if op.formula.combiner)
        return any(len(reads_in(*values)) > 1 for values in terms)

    @cached_property
    def rearranges(self) -> bool:
        """Whether it only moves elements, to places that their positions decide."""
        values = [value for op in self.computes for value in op.formula.values]
        return not self.reduces and all(reads_in(x) == [x] for x in values)

    @cached_property
    def divides_positions(self) -> bool:
        reads = reads_in(*(value for op in self.computes for value in op.formula.values))
        nodes = walk(*(index for read in reads for index in read.indices))
        return any(isinstance(node, e.FloorDiv | e.FloorMod) for node in nodes)

    @cached_property
    def is_reshape(self) -> bool:
        """Whether the output's memory would be a copy of the input's."""
        if not (self.is_fusable and self.rearranges and len(self.inputs) == len(self.outputs) == 1):
            return False
        source = self.inputs[0]
        for op in self.computes:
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

    def applied(self, inputs: Sequence[Tensor], sizes: Sizes) -> list[Tensor]:
        """A copy of the outputs that reads `inputs`, with values in place of its own sizes."""
        tensors = dict(zip(self.inputs, inputs, strict=True))
        for op in self.computes:
            tensors.update(zip(op.outputs, _copy(op, tensors, sizes).outputs, strict=True))
        return [tensors[output] for output in self.outputs]


def operations(outputs: Sequence[Tensor]) -> list[Operation]:
    return producers_first([x.op for x in outputs], lambda op: [x.op for x in op.input_tensors])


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
