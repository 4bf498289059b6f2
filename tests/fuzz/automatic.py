"""Automatic schedules as a search or another machine would make them."""

import random
from dataclasses import replace

import numpy as np
from fuzz.cases import GUARD, STALE
from fuzz.operators import Chain

import tenloom as tl
from tenloom import te
from tenloom.auto.choices import Choices
from tenloom.auto.cpu import schedule_cpu
from tenloom.auto.summation import keep_sums_exact
from tenloom.target import Target


class AnyChoices(Choices):
    """Takes a random one of the options that the rules offer."""

    def __init__(self, seed):
        super().__init__()
        self.rng = random.Random(seed)

    def pick(self, name, default, others):
        options = [default, *others]
        self.wanted[name] = self.rng.choice(options)
        return super().pick(name, default, options)


def schedule_anyhow(s, seed):
    """Plan for a machine so small that little tensors are tiled, packed and shared out too."""
    rng = random.Random(seed)
    cpu = rng.choice(["", "-mtriple=x86_64-linux-gnu", "-mtriple=x86_64-linux-gnu -mcpu=haswell"])
    first, waking = rng.choice([64, 512, 4096, 32768]), rng.choice([1, 64, 4096])
    target = Target(f"llvm {cpu}")
    machine = replace(
        target.machine,
        vector_registers=rng.choice([16, 32]),
        first_cache=first,
        second_cache=8 * first,
        cores=rng.choice([2, 6]),
        wake_cost=waking,
    )
    schedule_cpu(s, target, machine, AnyChoices(seed) if seed % 2 else Choices(), frozenset())
    keep_sums_exact(s)
    for stage in s.stages:
        if stage.op.reduce_axis and not stage.tensorized and rng.random() < 0.5:
            stage.sum_in_blocks(rng.choice([1, 2, 3, 5, 16]))


def check_chain(seed):
    chain = Chain(seed)
    outputs = [x.tensor for x in chain.outputs]
    s = te.create_schedule(outputs)
    schedule_anyhow(s, seed)
    kernel = tl.build(s, [x.tensor for x in chain.inputs] + outputs)
    zones = [np.full(x.array.size + 2 * GUARD, STALE, chain.dtype) for x in chain.outputs]
    pairs = list(zip(zones, chain.outputs, strict=True))
    arrays = [zone[GUARD:-GUARD].reshape(x.array.shape) for zone, x in pairs]
    kernel(*(x.array for x in chain.inputs), *arrays)
    for zone, x in pairs:
        np.testing.assert_array_equal(zone, np.pad(x.array.ravel(), GUARD, constant_values=STALE))
