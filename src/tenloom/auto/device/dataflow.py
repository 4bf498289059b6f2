"""Which stages an accelerator keeps, before instructions are chosen for them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence, Set

from tenloom.auto.choices import Choices
from tenloom.auto.contraction import contractions
from tenloom.auto.dataflow import Dataflow, evaluations, inside_scans
from tenloom.auto.pairing import unified
from tenloom.auto.pattern import Pattern, elements
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import Expr, FloatImm, IntImm, Read, Select
from tenloom.ir.index import as_index
from tenloom.ir.visit import choice, walk
from tenloom.schedule.rewriting.precomputing import compute_op, obstacle, stays_unrounded
from tenloom.schedule.schedule import Schedule
from tenloom.schedule.stage import Stage
from tenloom.target import Target
from tenloom.tensor.axis import IterVar
from tenloom.tensor.compute import ComputeOp, is_map
from tenloom.tensor.graph import position_inputs
from tenloom.tensor.tensor import PlaceholderOp, Tensor, reads_in, tensor_of

_MAX_NODES = 100  # Nothing more is inlined into a formula of this size.


def moved(value: Expr) -> Read | None:
    """The read, if `value` is no more than one, or one with padding: what a DMA can do."""
    match value:
        case Read():
            return value
        case Select(_, Read() as read, IntImm() | FloatImm()):
            return read
        case Select(_, IntImm() | FloatImm(), Read() as read):
            return read
    return None


def is_move(value: Expr) -> bool:
    return moved(value) is not None


class DeviceFlow(Dataflow):
    """A view is inlined into the transfer that reads it, and arithmetic where it is done once.

    A unit stores every result, so computing one again saves nothing. `taken` has the stages that
    no unit can have, each with its entry in `reasons`. A load that several share goes to `home`.
    """

    def __init__(
        self, schedule: Schedule, target: Target, constants: Set[Tensor], home: str
    ) -> None:
        self._home = home
        self._shared: set[Stage] = set()
        stepped = inside_scans(schedule.stages)
        self._share_loads([x for x in schedule.stages if x not in stepped])
        for stage in [x for x in schedule.stages if x not in stepped]:
            if isinstance(stage.op, ComputeOp) and stage.op.num_outputs == 1:
                self._name_shared_values(_widened(stage, target))
        self._positions = {schedule[t] for x in schedule.stages for t in position_inputs(x.op)}
        super().__init__(schedule, Choices(), constants=constants)
        self.reasons = dict.fromkeys(self.stepped, "it is a part of a scan")
        for stage, pattern in list(self.patterns.items()):
            if stage.op.num_outputs > 1:
                self.reasons.setdefault(stage, "it has several results")
            elif stage not in self.stepped:
                if any(schedule[x].is_inlined for x in stage.op.input_tensors):
                    schedule.absorb_inlined(stage.origin_op.output(0))
                    self.refresh(stage)
                if contractions(pattern, pattern):  # Each tile reads its operands again.
                    self.whole.update(x for x in pattern.producers if x in self.patterns)
        self.taken.update(self.reasons)
        self.whole.update(self._positions)

    def packed_order(self, reader: Pattern, read: Read, axes: Sequence[IterVar]) -> list[int]:
        """The dimensions of a constant, in the order in which a buffer over `axes` has them.

        There are none if it is no constant that the caller will lay out, or is in that order.
        """
        places = {as_index(axis): n for n, axis in enumerate(axes)}
        order = sorted(range(len(read.indices)), key=lambda n: places.get(read.indices[n], -1))
        is_only = len(reader.reads_of(source := reader.producer(read))) == 1
        is_free = (
            is_only and not source.layout and self.is_packed_ahead(tensor_of(read), reader.stage)
        )
        return order if is_free and order != sorted(order) else []

    def is_shared_load(self, stage: Stage) -> bool:
        """Whether it is only there to let several readers in a group share one transfer."""
        return stage in self._shared and stage.scope == self._home

    def _share_loads(self, stages: list[Stage]) -> None:
        """Copy each input that several stages go through, one element at each of their steps."""
        readers = defaultdict[Tensor, list[Stage]](list)
        for stage in (x for x in stages if isinstance(x.op, ComputeOp)):
            axes = set(map(as_index, stage.op.root_axes))
            for read in reads_in(*compute_op(stage).formula.values):
                if isinstance(tensor_of(read).op, PlaceholderOp) and set(read.indices) == axes:
                    readers[tensor_of(read)].append(stage)
        for tensor, own in readers.items():
            if len(set(own)) > 1:
                schedule = own[0].schedule
                self._shared.add(schedule[schedule.cache_read(tensor, self._home, own)])

    def _name_shared_values(self, stage: Stage) -> None:
        """Common subexpression elimination: what a formula uses twice becomes a stage."""
        op, schedule = stage.op, stage.schedule
        assert isinstance(op, ComputeOp)
        nodes = list(walk(*op.formula.values, enter=lambda x: x.has_load and x.dtype != INDEX))
        uses = Counter(x for node in nodes for x in set(node.operands))
        for node in (x for x in nodes if uses[x] > 1 and not op.reduce_axis):
            axes = [axis for axis in op.axis if axis.var in node.free_vars]
            if isinstance(node, Read) and not isinstance(tensor_of(node).op, PlaceholderOp):
                source = schedule[tensor_of(node)]
                if is_map(source.op) and not is_move(compute_op(source).body[0]):
                    self._shared.add(source)
            elif axes and not obstacle(op, node, axes):
                scope = self._home if isinstance(node, Read) else "global"
                made = schedule.precompute(stage.origin_op.output(0), node, axes, scope)
                self._shared.add(schedule[made])
                return self._name_shared_values(stage)

    def _should_inline(self, stage: Stage, choices: Choices) -> bool:
        op, readers = stage.op, self.readers[stage].values()
        if not is_map(op) or stage in self.whole | self._shared or not readers:
            return False
        reads = [(reader, read) for reader in readers for read in reader.reads_of(stage)]
        sizes = [sum(1 for _ in walk(*x.formula.values)) for x in (Pattern(stage), *readers)]
        if sizes[0] + max(sizes[1:]) > _MAX_NODES:
            return False
        value = compute_op(stage).body[0]
        if any(stays_unrounded(reader.formula, read, value) for reader, read in reads):
            return False
        if isinstance(value, Read) or not value.has_load:
            return True
        if is_move(value):
            return not any(_is_chosen(*pair) for pair in reads)
        is_once = sum(evaluations(*pair) for pair in reads) <= elements(op.output(0))
        return is_once and len(reads) == 1 and not _is_chosen(*reads[0])


def _widened(stage: Stage, target: Target) -> Stage:
    """The stage with a 16-bit sum's work, which is in float32 if an intrinsic accumulates so."""
    assert isinstance(stage.op, ComputeOp)
    wide = stage.op.formula.accumulated
    units = [x for x in target.kind.intrinsics if any(True for _ in unified(x, wide))]
    if not units or any(x.op.dtypes == stage.op.dtypes for x in units):
        return stage
    return stage.schedule[stage.schedule.cache_accumulators(stage.op.output(0), "global")]


def _is_chosen(reader: Pattern, read: Read) -> bool:
    """Whether it is read only on one side of a choice, such as inside the padding."""
    sides = [x for node in walk(*reader.formula.values) for x in (choice(node) or ())[1:]]
    return read in set(walk(*sides))
