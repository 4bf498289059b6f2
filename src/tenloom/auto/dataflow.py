"""Which stages are kept in memory, and who then reads them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Set

from tenloom.auto.choices import Choices
from tenloom.auto.contraction import contractions
from tenloom.auto.pattern import Pattern, cost, elements
from tenloom.ir.expr import FloorDiv, FloorMod, Read
from tenloom.ir.index import as_index
from tenloom.ir.visit import walk
from tenloom.schedule.schedule import Schedule
from tenloom.schedule.stage import Stage
from tenloom.tensor.compute import ComputeOp
from tenloom.tensor.graph import operations
from tenloom.tensor.scan import ScanOp
from tenloom.tensor.tensor import Tensor, reads_in, tensor_of
from tenloom.tensor.update import UpdateOp

_STORING_COST = 4  # In additions: what it is worth to spare an element the trip through memory.
_MAX_NODES = 200  # Nothing more is inlined into a formula of this size.
_MAX_DOUBTFUL_REPEATS = 10
_MIN_PACKED_REPEATS = 64
_MAX_GATHERS = 4  # That inlining may put in place of one read.


class Dataflow:
    """Inlines each stage that is cheaper to work out again than to store, and describes the rest.

    `patterns` has the compute stages that remain, readers first. Those in `whole` must be computed
    in full where they are, because a caller or a stage of another kind takes them. Those in
    `stepped` run one row at a time, inside a scan. A rule adds to `taken` the stages that it has
    scheduled. A stencil will compute that many `rows` together, which share what is common.
    """

    def __init__(
        self,
        schedule: Schedule,
        choices: Choices,
        rows: int = 1,
        constants: Set[Tensor] = frozenset(),
        has_vectors: bool = False,
    ) -> None:
        stages, self._rows, self._constants = schedule.stages, rows, constants
        self._has_vectors = has_vectors
        self.patterns: dict[Stage, Pattern] = {}
        self.readers: dict[Stage, dict[Stage, Pattern]] = defaultdict(dict)
        self.whole = {schedule[op] for op in schedule.outputs}
        self.updates: list[Pattern] = []
        self.scans = [stage for stage in stages if isinstance(stage.op, ScanOp)]
        self.stepped = inside_scans(stages)
        self._uses = Counter(x for stage in stages for x in stage.op.input_tensors)
        self.taken = set(self.stepped)
        for stage in reversed(stages):
            if isinstance(stage.op, UpdateOp):
                self.whole.update(schedule[tensor] for tensor in stage.op.initial)
                self.updates.append(Pattern(stage))
                self._note_reads(self.updates[-1])
            elif not isinstance(stage.op, ComputeOp):
                self.whole.update(schedule[tensor] for tensor in stage.op.input_tensors)
            elif self._should_inline(stage, choices):
                self.inline(stage)
            else:
                self.patterns[stage] = Pattern(stage)
                self._note_reads(self.patterns[stage])
        for update in self.updates:
            self.whole.update(update.producers)
            self._forget_reads(update, update.producers)

    def inline(self, stage: Stage) -> None:
        stage.compute_inline()
        if own := self.patterns.pop(stage, None):
            self._forget_reads(own, own.producers)
        for reader in self.readers.pop(stage).values():
            before = set(reader.producers)
            reader.absorb_inlined()
            self._note_reads(reader)
            # A formula that ignores an index takes the reads in that index with it.
            self._forget_reads(reader, before.difference(reader.producers))

    def refresh(self, stage: Stage) -> None:
        """Describe a stage again, once a primitive has given it more to read."""
        self.patterns[stage] = Pattern(stage)
        self._note_reads(self.patterns[stage])

    def epilogue(self, stage: Stage) -> Pattern | None:
        """The stage's only reader, if that makes one element of its own from each that it reads."""
        if stage in self.whole or stage in self.stepped or len(self.readers[stage]) != 1:
            return None
        (reader,), source = self.readers[stage].values(), self.patterns[stage]
        if reader.op.reduce_axis or reader.stage in self.taken:
            return None
        first, *others = (reader.plain_axes(read) for read in reader.reads_of(stage))
        pairs = [(x, y) for x, y in zip(source.op.axis, first, strict=True) if x in source.spatial]
        is_same = all(y is not None and reader.ends[y] is source.ends[x] for x, y in pairs)
        is_each = {y for _, y in pairs} == set(reader.spatial) and len(pairs) == len(reader.spatial)
        return reader if is_same and is_each and not others else None

    def partial_sums(self, stage: Stage) -> Pattern | None:
        """The reduction that only this one reads, each element once, as a factor of its terms."""
        reader = self.patterns[stage]
        for source in reader.producers if reader.reducing else ():
            parts = self.patterns.get(source)
            if (
                parts
                and parts.reducing
                and source not in self.taken
                and self._is_private(source, stage)
            ):
                first, *others = (reader.plain_axes(read) for read in reader.reads_of(source))
                pairs = [x for x in zip(parts.op.axis, first, strict=True) if x[0] in parts.spatial]
                is_same = all(y is not None and reader.ends[y] is parts.ends[x] for x, y in pairs)
                is_each = {y for _, y in pairs} == {*reader.spatial, *reader.reducing}
                if is_same and is_each and not others and not parts.is_ragged:
                    return parts
        return None

    def is_packed_ahead(self, tensor: Tensor, reader: Stage) -> bool:
        """Whether it is a constant that the caller will lay out as this one reader wants."""
        return self._is_private(reader.schedule[tensor], reader) and tensor in self._constants

    def _is_private(self, source: Stage, reader: Stage) -> bool:
        return list(self.readers[source]) == [reader] and source not in self.whole

    def _decodes_weights(self, op: ComputeOp) -> bool:
        """Whether it is made of narrow constants alone, which should stay narrow in memory."""
        ops = operations([op])
        sources = [x.output(0) for x in ops if not isinstance(x, ComputeOp)]
        is_narrow = any(x.dtype.itemsize < 4 for x in sources)
        return is_narrow and self._constants >= set(sources) and not any(x.reduce_axis for x in ops)

    def _note_reads(self, reader: Pattern) -> None:
        for producer in reader.producers:
            self.readers[producer][reader.stage] = reader

    def _forget_reads(self, reader: Pattern, producers: Iterable[Stage]) -> None:
        for producer in producers:
            self.readers[producer].pop(reader.stage, None)

    def _follows_a_reduction(self, op: ComputeOp) -> bool:
        """Whether a chain of stages of its size, each with one reader, leads back to one."""
        size, waiting = elements(op.output(0)), list(op.input_tensors)
        for tensor in waiting:
            if self._uses[tensor] == 1 and elements(tensor) == size:
                if tensor.op.reduce_axis:
                    return True
                waiting += tensor.op.input_tensors if isinstance(tensor.op, ComputeOp) else ()
        return False

    def _should_inline(self, stage: Stage, choices: Choices) -> bool:
        op, readers = stage.op, self.readers[stage].values()
        assert isinstance(op, ComputeOp)
        if op.formula.combiner or stage in self.whole or not readers:
            return False
        reads = [(reader, read) for reader in readers for read in reader.reads_of(stage)]
        size = sum(1 for _ in walk(*op.formula.values))
        # A table is cheap only where its cases are unrolled.
        if size > _MAX_NODES // 8 and Pattern(stage).case_axes:
            return False
        for reader in readers:
            growth = size * len(reader.reads_of(stage))
            if growth + sum(1 for _ in walk(*reader.formula.exprs)) > _MAX_NODES:
                return False
        if self._constants and self._decodes_weights(op):
            return True
        if self._has_vectors and any(_would_gather(op, *pair) for pair in reads):
            return False
        repeats = sum(evaluations(*pair) for pair in reads) / sum(map(elements, op.outputs))
        if self._has_vectors and repeats >= _MIN_PACKED_REPEATS and _packs(stage, reads):
            return False
        extra = cost(*op.formula.values) - 1  # Reading it back would cost one.
        if extra > 0 and repeats > 1 and self._follows_a_reduction(op):
            return False  # As that one's epilogue, it is stored in its place and costs nothing.
        shared = min(_shared_by_rows(reader, stage) for reader in readers) * (1 - 1 / self._rows)
        # A stencil in one pass also reads its input while it writes its output.
        is_cheaper = (repeats * (1 - shared) - 1) * extra <= _STORING_COST * (2 if shared else 1)
        if extra <= 0 or not 1 < repeats <= _MAX_DOUBTFUL_REPEATS:
            return is_cheaper
        return bool(choices.pick(f"{stage.index}.inline", int(is_cheaper), [0, 1]))


def _would_gather(op: ComputeOp, reader: Pattern, read: Read) -> bool:
    """Whether inlining `op` into a map would load far more lane by lane than `read` does."""
    if reader.op.reduce_axis or not reader.spatial:
        return False
    axis, own = reader.spatial[-1], reads_in(*op.formula.values)
    if reader.stride(read, axis) is None:
        return len(own) > _MAX_GATHERS
    is_linear = all(index.linear_in(reader.vars[axis]) for index in reader.indices(read))
    if is_linear or reader.divisors(axis, [read]):
        return False
    # The quotients and remainders of a reshape cancel only where they stay side by side.
    plain = tuple(map(as_index, op.axis))
    return any(x.free_vars and x.indices != plain and not _is_reshape(op, x) for x in own)


def _packs(stage: Stage, reads: Iterable[tuple[Pattern, Read]]) -> bool:
    """Whether it transposes an operand for the vectors of a reduction that packs none itself."""
    is_wanted = any(
        reader.reducing
        and reader.spatial
        and reader.stride(read, reader.spatial[-1]) == 1
        and reader.is_dense(reader.spatial[-1])
        and not contractions(reader, reader)
        for reader, read in reads
    )
    return is_wanted and not all(map((own := Pattern(stage)).is_dense, own.spatial[-1:]))


def _is_reshape(op: ComputeOp, read: Read) -> bool:
    is_divided = any(isinstance(node, FloorMod | FloorDiv) for node in walk(*read.indices))
    is_merged = len(read.indices) < len(op.axis)
    return (is_divided or is_merged) and elements(tensor_of(read)) == elements(op.output(0))


def _shared_by_rows(reader: Pattern, producer: Stage) -> float:
    if reader.op.reduce_axis or len(reader.spatial) < 2:
        return 0
    return reader.overlap(reader.reads_of(producer), reader.spatial[-2])


def evaluations(reader: Pattern, read: Read) -> int:
    """How many times a read is made. One of a padded tensor is made only where that exists."""
    used = reader.axes_in(read)
    indices = reader.indices(read)
    is_one_to_one = all(len(x.terms) <= 1 and reader.axes_in(x.expr) for x in indices if x.terms)
    is_shifted = all(atom in reader.vars.values() for index in indices for atom in index.atoms)
    visits = reader.volume(used)
    if is_one_to_one and is_shifted:
        visits = min(visits, elements(tensor_of(read)))
    return visits * reader.volume(x for x in reader.op.root_axes if x not in set(used))


def inside_scans(stages: list[Stage]) -> set[Stage]:
    """The parts of each scan, and all that lies between its state and them."""
    scans = [stage.op for stage in stages if isinstance(stage.op, ScanOp)]
    parts = {tensor.op for scan in scans for tensor in scan.input_tensors}
    moving = {tensor.op for scan in scans for tensor in scan.state_placeholder}
    for stage in stages:
        is_fed = any(tensor.op in moving for tensor in stage.op.input_tensors)
        if is_fed and not isinstance(stage.op, ScanOp):
            moving.add(stage.op)
    return {stage for stage in stages if stage.op in moving or stage.op in parts}
