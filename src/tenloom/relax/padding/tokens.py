"""Token analysis: where each tensor has the batch and the positions, and what padding spoils.

A value that is computed only for real tokens is spoiled at the others, as is what follows from it.
That does no harm while each stage reads it at its own token. A stage that reads it at any other,
as attention does, must have a fill there, which no spoiled value can change.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tenloom.arith.simplify import simplify
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.expr import ONE, ZERO, Expr, Read, Var
from tenloom.ir.index import as_index
from tenloom.ir.visit import has_load, rewrite, substitute
from tenloom.relax.kernels.definitions import facts_in
from tenloom.relax.kernels.reindexing import is_unit
from tenloom.relax.padding.fills import fill_of, is_constant, is_negligible, is_zero
from tenloom.tensor.axis import axis_vars, same_size
from tenloom.tensor.compute import ComputeOp
from tenloom.tensor.reduction import is_sum
from tenloom.tensor.tensor import Tensor, reads_in, tensor_of, tensors_in

Token = tuple[Expr, Expr]  # The indices of a row of the batch and of a position.


class Place(NamedTuple):
    """A tensor's axes for the batch and the position. One may be both. One row needs none."""

    batch: int | None
    position: int
    heads: int = 1  # The steps along the batch's axis for each row, where that also has heads.


class Held(NamedTuple):
    """What a tensor holds where the token of a `Place` is padding. With no `fill` it may vary."""

    is_spoiled: bool = False
    fill: Expr | None = None

    @property
    def is_plain(self) -> bool:
        return not self.is_spoiled and self.fill is None


Tokens = dict[Place, Held]  # Attention's scores have two places, for the query and the key.


class LeakError(Exception):
    """A stage reads a spoiled value in a way that could reach a real position."""


@dataclass(eq=False)
class TokenAnalysis:
    """It is given stages in order, producers first.

    `fixed` has the positions that are read whatever the mask says, as by a pooler, and that must
    so be computed. `looked_up` has each stage that reads a token which data chooses.
    """

    mask: Tensor
    tokens: dict[Tensor, Tokens] = field(default_factory=lambda: defaultdict(dict))
    fixed: dict[Expr, None] = field(default_factory=dict)
    looked_up: list[tuple[ComputeOp, Token]] = field(default_factory=list)
    _of_mask: set[Tensor] = field(default_factory=set)  # The maps that come of the mask.

    def __post_init__(self) -> None:
        self.rows, self.length = map(as_index, self.mask.shape)
        self._of_mask.add(self.mask)

    def add_input(self, tensor: Tensor) -> None:
        """An input has tokens if its first two axes are the mask's."""
        if tensor.ndim >= 2 and all(map(same_size, tensor.shape, self.mask.shape)):
            self.tokens[tensor] = {Place(None if self.rows is ONE else 0, 1): Held()}

    def by_shape(self, tensor: Tensor) -> Tokens:
        """The place of a tensor that nothing spoils, if a symbolic length shows it."""
        rows, positions = (
            [n for n, x in enumerate(tensor.shape) if same_size(x, size)]
            for size in (self.rows, self.length)
        )
        if not self.length.free_vars or len(positions) != 1 or not (rows or self.rows is ONE):
            return {}
        return {Place(None if self.rows is ONE else rows[0], positions[0]): Held()}

    def is_spoiled(self, tensor: Tensor) -> bool:
        return any(held.is_spoiled for held in self.tokens[tensor].values())

    def add_stage(self, op: ComputeOp) -> None:
        found = defaultdict[Token, list[Held]](list)
        for read in reads_in(*op.formula.exprs):
            for token, held in self._read_tokens(read, op):
                found[token].append(held)
        own: Tokens = {}
        plain = []
        for token, helds in found.items():
            place, is_spoiled = self._place(token, op), any(x.is_spoiled for x in helds)
            if place and not all(x.is_plain for x in helds):
                own[place] = self._held(op, token, is_spoiled)
            elif place:
                plain.append(place)
            elif is_spoiled:
                self._require_harmless(op, token)
        if len({place.batch for place in own}) > 1:
            raise LeakError("mixes the rows of the batch")
        for tensor in op.outputs:
            self.tokens[tensor] = own or dict.fromkeys(plain[:1], Held()) or self.by_shape(tensor)
        if not (op.reduce_axis or own or self._of_mask.isdisjoint(op.input_tensors)):
            self._of_mask.update(op.outputs)

    def spoil(self, tensor: Tensor) -> None:
        """Note that a tensor is computed only for real tokens."""
        self.tokens[tensor] = dict.fromkeys(self.tokens[tensor], Held(True))

    def is_own(self, op: ComputeOp, read: Read) -> bool:
        """Whether a stage with one place reads a tensor with one at its own token."""
        places = list(self.tokens[op.output(0)])
        read_at = [self._place(token, op) for token, _ in self._read_tokens(read, op)]
        return len(places) == 1 and read_at == places

    def token_at(self, place: Place, indices: Sequence[Expr]) -> Token:
        at = as_index(indices[place.position])
        if place.batch == place.position:
            return ops.floordiv(at, self.length), ops.floormod(at, self.length)
        row = ZERO if place.batch is None else as_index(indices[place.batch])
        return row if place.heads == 1 else ops.floordiv(row, place.heads), at

    def _read_tokens(self, read: Read, op: ComputeOp) -> Iterator[tuple[Token, Held]]:
        for place, held in self.tokens[tensor_of(read)].items():
            row, position = (_simplified(x, op) for x in self.token_at(place, read.indices))
            yield (row, position), held

    def _place(self, token: Token, op: ComputeOp) -> Place | None:
        """The axes of a stage that are just the token's indices, and are as long as the mask's."""
        row, position = (
            next((n for n, axis in enumerate(op.axis) if axis.var in x.free_vars), None)
            for x in token
        )
        if position is None or (row is None) != (self.rows is ONE):
            return None
        place = Place(row, position)
        extents = {row: self.rows, position: self.length}
        if row == position:
            extents[position] = ops.multiply(self.rows, self.length)
        match token[0]:
            case e.FloorDiv(_, e.IntImm(_, heads)) if row != position:
                place = Place(row, position, heads)
                extents[row] = ops.multiply(self.rows, heads)
        own = (_simplified(x, op) for x in self.token_at(place, [axis.var for axis in op.axis]))
        is_whole = all(n is None or same_size(op.shape[n], x) for n, x in extents.items())
        return place if is_whole and all(x is y for x, y in zip(own, token, strict=True)) else None

    def _held(self, op: ComputeOp, token: Token, is_spoiled: bool) -> Held:
        fill, step = self._fill(op, token), op.formula.combiner
        if step and not (is_sum(step) and is_zero(fill) and not op.formula.init):
            fill = None
        return Held(is_spoiled and not is_constant(fill), fill)

    def _require_harmless(self, op: ComputeOp, token: Token) -> None:
        fill, step = self._fill(op, token), op.formula.combiner
        if is_constant(fill) or (
            is_negligible(fill) and step and isinstance(step.result[0], e.Max)
        ):
            return
        position = _simplified(self._inlined(token[1], op), op)
        if position.has_load and not step and not any(map(self.is_spoiled, tensors_in(token))):
            self.looked_up.append((op, token))
        elif position.has_load or axis_vars([position]):
            raise LeakError("reads other positions than its own, and not all through the mask")
        else:
            self.fixed[position] = None

    def _fill(self, op: ComputeOp, token: Token) -> Expr | None:
        """That of the stage's one value, or of its term, where `token` is padding."""
        value, *others = op.formula.exprs
        if op.num_outputs > 1 or any(map(self.is_spoiled, tensors_in(others))):
            return None

        def known(read: Read) -> Expr | None:
            for (row, position), held in self._read_tokens(read, op):
                if row is token[0] and position is token[1]:
                    if tensor_of(read) is self.mask:
                        return ops.const(0, read.dtype)
                    if held.fill is not None:
                        return held.fill
            return None

        return fill_of(self._inlined(value, op), known)

    def _inlined(self, value: Expr, op: ComputeOp) -> Expr:
        """`value`, in terms of the mask itself. Integers go with it, since they may index it."""

        def expanded(node: Expr) -> Expr:
            if not isinstance(node, Read):
                return node
            source, maker = tensor_of(node), tensor_of(node).op
            is_wanted = source in self._of_mask or not source.dtype.is_float
            is_plain = all(x.is_plain for x in self.tokens[source].values())
            if not (isinstance(maker, ComputeOp) and is_wanted and is_plain) or maker.reduce_axis:
                return node
            indices = (_simplified(index, op) for index in node.indices)
            at: dict[Var, Expr] = {axis.var: x for axis, x in zip(maker.axis, indices, strict=True)}
            formula = substitute(maker.formula.values[source.value_index], at)
            return self._inlined(_simplified(formula, op), op)

        return rewrite(value, expanded, enter=has_load)


def _simplified(value: Expr, op: ComputeOp) -> Expr:
    """An expression in a stage's axes, without those that have one step."""
    units: dict[Var, Expr] = {
        x.var: ZERO for x, n in zip(op.axis, op.shape, strict=True) if is_unit(n)
    }
    return simplify(substitute(value, units), facts_in(op))
