"""Finding attention: two products, with a softmax between them along the axis that they share.

    S[i, j] = sum(Q[i, d] * K[j, d])    P = softmax(S + Mask)    O[i, e] = sum(P[i, j] * V[j, e])

Here `j` is the key axis and `i` the query axis. Any other axes, such as heads, are the batch.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from tenloom.auto.contraction import hosted
from tenloom.auto.dataflow import Dataflow
from tenloom.auto.pattern import Pattern
from tenloom.ir.expr import ONE, Call, Read
from tenloom.ir.visit import walk
from tenloom.schedule.stage import Stage
from tenloom.tensor.axis import IterVar
from tenloom.tensor.reduction import is_sum

Axes = dict[IterVar, IterVar]  # A stage's own axis for each of the scores' that it follows.

QUERY_BLOCK = 48  # So many queries go through the stages together, and share a range of keys.
_MAX_STAGES = 16


@dataclass(frozen=True, eq=False)
class Attention:
    """The `stages` from the scores to the second product, producers first.

    Only they read one another. The `host` stores the scores and the `leader` the result: each is
    its product, or that one's epilogue.
    """

    stages: list[Pattern]
    host: Pattern
    leader: Pattern
    axes: dict[Stage, Axes]
    key: IterVar

    @property
    def scores(self) -> Pattern:
        return self.stages[0]

    @property
    def product(self) -> Pattern:
        return self.stages[-1]

    @property
    def patterns(self) -> list[Pattern]:
        return list(dict.fromkeys([*self.stages, self.leader]))

    @property
    def shared(self) -> list[IterVar]:
        """The axes along which all the stages keep pace: the batch and the queries."""
        return [axis for axis in self.axes[self.scores.stage] if axis is not self.key]

    @property
    def column(self) -> IterVar:
        """The product's own axis, which runs along a value."""
        followed = set(self.axes[self.product.stage].values())
        return next(axis for axis in _long_axes(self.product) if axis not in followed)

    @cached_property
    def query(self) -> IterVar | None:
        """The longest axis whose steps all read the same keys and values."""
        reads = [(x, read) for x in (self.scores, self.product) for read in self.along_keys(x)]
        free = [
            axis
            for axis in self.shared
            if not any(x.uses(read, self.own(x, axis)) for x, read in reads)
        ]
        return max(reversed(free), key=self.scores.extents.__getitem__, default=None)

    def own(self, pattern: Pattern, axis: IterVar) -> IterVar:
        """A stage's own axis for one of the scores'."""
        return self.axes[pattern.stage][axis]

    def operands(self, pattern: Pattern) -> list[Read]:
        """What a stage reads from outside."""
        return [read for read in pattern.reads if pattern.producer(read) not in self.axes]

    def along_keys(self, pattern: Pattern, is_written: bool = False) -> list[Read]:
        """The keys that the scores read, or the values that the product does."""
        reads = pattern.written if is_written else self.operands(pattern)
        axis = self.key if pattern is self.scores else self.column
        return [read for read in reads if pattern.uses(read, axis)]


def attentions(flow: Dataflow) -> list[Attention]:
    """Each attention among the stages that are not taken. Its stages then are."""
    order = {stage: n for n, stage in enumerate(reversed(flow.patterns))}
    found = []
    for pattern in reversed(flow.patterns.values()):
        if _is_product(pattern) and (attention := _starting_at(pattern, flow, order)):
            flow.taken.update(attention.axes)
            found.append(attention)
    return found


def _is_product(pattern: Pattern) -> bool:
    step = pattern.formula.combiner
    is_single = pattern.op.num_outputs == len(pattern.op.reduce_axis) == 1
    return bool(step and is_single and is_sum(step) and len(pattern.reads) > 1)


def _starting_at(scores: Pattern, flow: Dataflow, order: dict[Stage, int]) -> Attention | None:
    """Follow the scores' axes through their readers, up to those that have an axis of their own."""
    axes = {scores.stage: {x: x for x in _long_axes(scores)}}
    stages, ends, waiting = [scores], [], dict(flow.readers[scores.stage])
    while waiting:
        pattern = waiting.pop(min(waiting, key=order.__getitem__))
        if len(stages) == _MAX_STAGES or (own := _followed(pattern, axes)) is None:
            return None
        if set(own.values()).issuperset(_long_axes(pattern)):
            waiting |= flow.readers[pattern.stage]
            stages.append(pattern)
            axes[pattern.stage] = own
        elif pattern.op.reduce_axis:  # Any other may be the epilogue, which reads a row's total.
            ends.append((pattern, own))
    if len(ends) != 1:
        return None
    product, axes[product.stage] = ends[0]
    return _ending_at(product, stages, axes, flow)


def _ending_at(
    product: Pattern, stages: list[Pattern], axes: dict[Stage, Axes], flow: Dataflow
) -> Attention | None:
    own, leader = axes[product.stage], flow.epilogue(product.stage) or product
    keys = {
        x for p in (*stages[1:], product) for x, y in axes[p.stage].items() if y not in p.op.axis
    }
    has_columns = len(set(_long_axes(product)).difference(own.values())) == 1
    if len(keys) != 1 or not (_is_product(product) and has_columns):
        return None
    shared = axes[stages[0].stage].keys() - keys
    if leader is not product:
        axes[leader.stage] = {x: hosted(product, leader, y) for x, y in own.items() if x in shared}
        if _followed(leader, axes) != axes[leader.stage]:
            return None
    attention = Attention(
        [*stages, product], flow.epilogue(stages[0].stage) or stages[0], leader, axes, keys.pop()
    )
    is_closed = all(
        x.stage not in flow.whole and flow.readers[x.stage].keys() <= axes.keys() for x in stages
    )
    is_open = flow.taken.isdisjoint(axes) and not stages[0].is_ragged
    keeps_pace = all(shared <= x.keys() for x in axes.values())
    return attention if is_closed and is_open and keeps_pace and _has_softmax(stages[1:]) else None


def _followed(pattern: Pattern, axes: dict[Stage, Axes]) -> Axes | None:
    """A stage's own axes for the scores', if it reads all that come of the scores at plain axes."""
    own: Axes = {}
    for read in pattern.reads:
        source = pattern.producer(read)
        if source not in axes:
            continue
        given = dict(zip(source.op.axis, pattern.plain_axes(read), strict=True))
        for axis, theirs in axes[source].items():
            if theirs not in given:
                continue
            x = given[theirs]  # One of extent 1 takes a slice, and has no loop to keep pace with.
            if x is None or pattern.ends[x] is ONE or own.setdefault(axis, x) is not x:
                return None
    is_one_to_one = len(set(own.values())) == len(own)
    is_along_one = len(pattern.op.reduce_axis) <= 1 and {*pattern.op.reduce_axis} <= {*own.values()}
    return own if is_one_to_one and is_along_one and pattern.op.num_outputs == 1 else None


def _has_softmax(stages: list[Pattern]) -> bool:
    nodes = walk(*(value for x in stages for value in x.formula.values))
    has_powers = any(isinstance(x, Call) and x.name in ("exp", "exp2") for x in nodes)
    return has_powers and any(x.op.reduce_axis for x in stages)


def _long_axes(pattern: Pattern) -> list[IterVar]:
    return [axis for axis in pattern.op.axis if pattern.ends[axis] is not ONE]
