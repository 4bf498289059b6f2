"""How many elements an attached producer computes, against a count made by brute force."""

import itertools
import math
import random
from collections import defaultdict

import numpy as np
import pytest

import tenloom as tl
from tenloom import te

# An index of the producer from the reader's axis `x` of extent `n`, and the extent that it needs.
INDICES = {
    "same": (lambda x, k, n: x, lambda n: n),
    "shifted": (lambda x, k, n: x + 2, lambda n: n + 3),
    "reversed": (lambda x, k, n: n - 1 - x, lambda n: n),
    "window": (lambda x, k, n: x + k, lambda n: n + 2),
    "halved": (lambda x, k, n: x // 2, lambda n: n),
    "strided": (lambda x, k, n: 2 * x, lambda n: 2 * n),
}


class Reader:
    """`C[i, j]` sums one element of `P` for each `k`. `loops` has each loop's extent and places."""

    def __init__(self, rng, forms):
        self.rng, self.sizes = rng, [rng.choice([1, 4, 5, 6, 7, 9, 12]) for _ in forms]
        self.indices, extents = zip(*(INDICES[form] for form in forms), strict=True)
        self.order = rng.sample(range(len(forms)), len(forms))
        shape = [te.var(f"n{d}") if rng.random() < 0.4 else n for d, n in enumerate(self.sizes)]
        self.input_shape = [extents[d](self.sizes[d]) for d in self.order]
        self.A = te.placeholder([extents[d](shape[d]) for d in self.order], name="A")
        self.P = te.compute(self.A.shape, lambda *i: self.A(*i) + 1, name="P")
        k = te.reduce_axis((0, 3), "k")
        self.C = te.compute(shape, lambda *i: te.sum(self.P(*self.read(i, k, shape)), k), name="C")
        self.schedule = te.create_schedule(self.C.op)
        self.stage = self.schedule[self.C]
        self.points = np.array(list(np.ndindex(*self.sizes, 3)))
        columns = zip([*self.sizes, 3], self.points.T, strict=True)
        self.loops = dict(zip(self.stage.leaf_iter_vars, columns, strict=True))

    def read(self, axes, k, shape):
        return tuple(self.indices[d](axes[d], k, shape[d]) for d in self.order)

    def split(self, axis):
        extent, places = self.loops[axis]
        size, by_parts = self.rng.choice([2, 3, 4, 5, 8]), self.rng.random() < 0.3
        outer, inner = self.stage.split(axis, **{"nparts" if by_parts else "factor": size})
        width = -(-extent // size) if by_parts else size
        self.loops[outer] = size if by_parts else -(-extent // size), places // width
        self.loops[inner] = width, places % width
        return outer, inner

    def fuse(self, outer, inner):
        (rows, row), (width, column) = self.loops[outer], self.loops[inner]
        fused = self.stage.fuse(outer, inner)
        self.loops[fused] = rows * width, row * width + column
        return fused

    def attach(self, axis):
        """The elements that each iteration of `axis` reads, and how many are computed in all."""
        self.schedule[self.P].compute_at(self.stage, axis)
        leaves = self.stage.leaf_iter_vars
        outside = leaves[: next(n for n, leaf in enumerate(leaves) if leaf is axis) + 1]
        reads = defaultdict(set)
        data = np.random.default_rng(0).integers(9, size=self.input_shape).astype("float32")
        expected, result = np.zeros((2, *self.sizes), "float32")
        for number, (*axes, k) in enumerate(self.points):
            element = self.read(axes, k, self.sizes)
            reads[tuple(self.loops[leaf][1][number] for leaf in outside)].add(element)
            expected[tuple(axes)] += data[element] + 1
        kernel = tl.build(self.schedule, [self.A, self.C], "interp")
        kernel(data, result)
        np.testing.assert_array_equal(result, expected)
        return list(reads.values()), kernel.stats.stores["P"]


def box_volume(elements):
    return math.prod(max(column) - min(column) + 1 for column in zip(*elements, strict=True))


def tiled(reader):
    """Split some loops, and shuffle the loops in a way that keeps each outer before its inner."""
    rng, stage = reader.rng, reader.stage
    chains = [[axis] for axis in stage.leaf_iter_vars]
    for chain in rng.choices(chains, k=rng.randrange(4)):
        place = rng.randrange(len(chain))
        chain[place : place + 1] = reader.split(chain[place])
    turns = [chain for chain in chains for _ in chain]
    stage.reorder(*(chain.pop(0) for chain in rng.sample(turns, len(turns))))


@pytest.mark.parametrize("seed", range(60))
def test_box_shaped_reads_give_exact_regions(seed):
    rng = random.Random(seed)
    forms = [
        rng.choice(["same", "shifted", "reversed", "halved"]) for _ in range(rng.choice([1, 2]))
    ]
    if rng.random() < 0.5:
        forms[0] = "window"
    reader = Reader(rng, forms)
    tiled(reader)
    reads, stores = reader.attach(rng.choice(reader.stage.leaf_iter_vars))
    assert stores == sum(map(len, reads)) == sum(map(box_volume, reads))


@pytest.mark.parametrize("seed", range(40))
def test_fuse_then_split_computes_each_element_once(seed):
    rng = random.Random(seed)
    reader = Reader(rng, rng.choices(["same", "shifted", "reversed"], k=rng.choice([2, 2, 3])))
    fused, *others = reader.C.op.axis
    for axis in others:
        fused = reader.fuse(fused, axis)
    _, stores = reader.attach(reader.split(fused)[0])
    assert stores == math.prod(reader.sizes)


@pytest.mark.parametrize("seed", range(60))
def test_a_region_is_never_too_small(seed):
    rng = random.Random(seed)
    reader = Reader(rng, rng.choices(list(INDICES), k=2))
    stage = reader.stage
    for _ in range(rng.randrange(1, 5)):
        reader.split(rng.choice(stage.leaf_iter_vars))
        stage.reorder(*rng.sample(stage.leaf_iter_vars, 2))
        pairs = [(a, b) for a, b in itertools.pairwise(stage.leaf_iter_vars) if a.kind is b.kind]
        if pairs and rng.random() < 0.5:
            reader.fuse(*rng.choice(pairs))
    reads, stores = reader.attach(rng.choice(stage.leaf_iter_vars))
    assert stores >= sum(map(len, reads))
