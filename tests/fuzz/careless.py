"""Primitives applied with no thought for what is legal. Each is refused, or keeps the result."""

import contextlib
import random

import tenloom as tl
from tenloom import te

THREADS = ["blockIdx.x", "threadIdx.x", "vthread"]


class Careless:
    """Each public method is a primitive, on `stage` and on whatever else comes to hand."""

    def __init__(self, s, args, rng):
        self._s, self._args, self._rng = s, args, rng
        computed = [x for x in s.stages if not isinstance(x.op, te.PlaceholderOp)]
        self._stage = rng.choice(computed if rng.random() < 0.95 else s.stages)

    def _other(self):
        return self._rng.choice(self._s.stages)

    def _axis(self, stage=None):
        """Mostly one of the stage's loops, but also a consumed or a foreign axis."""
        stage = stage or self._stage
        sources = [stage.leaf_iter_vars, stage.all_iter_vars, self._other().all_iter_vars]
        axes = self._rng.choices(sources, [12, 1, 1])[0]
        return self._rng.choice(axes or [te.reduce_axis((0, 2))])

    def _axes(self):
        return [self._axis() for _ in range(self._rng.randint(1, 3))]

    def _tensor(self, stage=None):
        op = (stage or self._other()).op
        return op.output(self._rng.randrange(op.num_outputs))

    def _input(self):
        inputs = self._stage.op.input_tensors
        return self._rng.choice(inputs) if inputs and self._rng.random() < 0.8 else self._tensor()

    def _factor(self):
        return self._rng.choice([2, 2, 3, 3, 4, 1, 40, 0, -1])

    def _scope(self):
        return self._rng.choice(["local", "global", "shared", "warp"])

    def split(self):
        self._stage.split(self._axis(), **{self._rng.choice(["factor", "nparts"]): self._factor()})

    def fuse(self):
        loops = self._stage.leaf_iter_vars
        start = self._rng.randint(0, len(loops))
        self._stage.fuse(*self._rng.choice([loops[start : start + 2], self._axes()]))

    def reorder(self):
        self._stage.reorder(*self._axes())

    def mark(self):
        getattr(self._stage, self._rng.choice(["vectorize", "parallel", "unroll"]))(self._axis())

    def compute_at(self):
        host = self._other()
        self._stage.compute_at(host, self._axis(host))

    def attach_input(self):
        self._s[self._input()].compute_at(self._stage, self._axis())

    def compute_inline(self):
        self._stage.compute_inline()

    def compute_root(self):
        self._stage.compute_root()

    def cache_read(self):
        self._s.cache_read(self._input(), self._scope(), [self._stage])

    def cache_write(self):
        self._s.cache_write(self._tensor(self._stage), self._scope())

    def rfactor(self):
        self._s.rfactor(self._tensor(self._stage), self._axis(), self._rng.randint(-2, 2))

    def store(self):
        if self._rng.random() < 0.5:
            self._stage.set_scope(self._scope())
        else:
            self._stage.storage_align(self._axis(), self._factor(), self._rng.randint(0, 2))

    def prefetch(self):
        self._stage.prefetch(self._input(), self._axis(), self._factor())

    def sum_in_blocks(self):
        self._stage.sum_in_blocks(self._factor())

    def widen_carry(self):
        self._stage.widen_carry()

    def slide_input(self):
        stage = self._s[self._input()]
        stage.compute_at(self._stage, self._axis())
        stage.rolling_buffer()

    def tile_scan(self):
        scans = [x for x in self._s.stages if isinstance(x.op, te.ScanOp)] or [self._stage]
        is_parallel = self._rng.random() < 0.5
        self._rng.choice(scans).tile_scan(self._rng.randint(1, 2), self._factor(), is_parallel)

    def double_buffer(self):
        self._stage.double_buffer()

    def pipeline_input(self):
        stage = self._s[self._input()]
        stage.compute_at(self._stage, self._axis())
        stage.pipeline(self._rng.randint(2, 4))

    def bind(self):
        self._stage.bind(self._axis(), te.thread_axis(self._rng.choice(THREADS)))

    def limit_unrolling(self):
        self._stage.pragma(self._axis(), "auto_unroll_max_step", self._rng.choice([4, 64]))

    def group(self):
        group = self._s.create_group(self._input(), self._tensor(), self._rng.random() < 0.5)
        group.compute_at(self._stage, self._axis())

    def inline_all(self):
        te.schedule.AutoInlineInjective(self._s)

    def transform_layout(self):
        factor = self._rng.choice([2, 3])
        layouts = [
            lambda *i: i[::-1],
            lambda *i: [*(x // factor for x in i[-1:]), *i[:-1], *(x % factor for x in i[-1:])],
            lambda *i: [x // factor for x in i],
        ]
        # An argument's array would change its shape.
        if not any(getattr(x, "op", None) is self._stage.origin_op for x in self._args):
            self._stage.transform_layout(self._rng.choice(layouts))


PRIMITIVES = [name for name in vars(Careless) if not name.startswith("_")]


def schedule_carelessly(s, args, seeds):
    """A step for each seed. One that is refused must leave the schedule as it was."""
    for rng in map(random.Random, seeds):
        with contextlib.suppress(tl.TenloomError):
            getattr(Careless(s, args, rng), rng.choice(PRIMITIVES))()
