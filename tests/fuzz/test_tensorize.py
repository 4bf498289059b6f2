"""Random tilings of random sizes, with each treatment of edges, under the interpreter's checks."""

import math
import random
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.loop_intrinsics import PARTS, in_loops, recorded_calls
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te

product = te.comm_reducer(lambda x, y: x * y, lambda dtype: te.const(1, dtype), "product")


@dataclass
class Body:
    """`term(a, b)` of `A[i, k]` and `B[k, j]`, for tensors or arrays, and each side's reducer."""

    dtype: str
    term: object
    reducer: object = None
    reference: object = None


BODIES = {
    "dot": Body("float32", lambda a, b: a * b, te.sum, np.sum),
    "shifted dot": Body("int32", lambda a, b: (a + 1) * (b - 3), te.sum, np.sum),
    "sum plus one": Body("float32", lambda a, b: a + b + 1, te.sum, np.sum),
    "max plus": Body("float32", lambda a, b: a + b - 30, te.max, partial(np.max, initial=-np.inf)),
    "min": Body("int32", lambda a, b: a | b & 7, te.min, partial(np.min, initial=2**31 - 1)),
    "product": Body("int32", lambda a, b: a * 2 + b, product, partial(np.prod, dtype="int32")),
    "elementwise": Body("int32", lambda a, b: a // (b * b + 1) + 1),
}


def define(body, transposed, m, n, depth):
    A = te.placeholder((m, depth if body.reducer else n), body.dtype, "A")
    shape = (depth if body.reducer else m, n)
    B = te.placeholder(shape[::-1] if transposed else shape, body.dtype, "B")
    k = te.reduce_axis((0, depth), "k")

    def cell(i, j):
        a, b = ((i, k), (k, j)) if body.reducer else ((i, j), (i, j))
        term = body.term(A[a], B[b[::-1] if transposed else b])
        return body.reducer(term, axis=k) if body.reducer else term

    return A, B, te.compute((m, n), cell, "C")


def scheduled(rng, tensors, factors, intrin, tail):
    """Split each axis, perhaps more than once, and order the loops on each side of the tile."""
    A, B, C = tensors
    s = te.create_schedule(C.op)
    stage, host = s[C], None
    if rng.random() < 0.4:
        stage = s[s.cache_write(C, "local")]
        host = s[C].tile(*C.op.axis, *(x * rng.randint(1, 2) for x in factors[:2]))[1]
        stage.compute_at(s[C], host)
    outside, inside = [], []
    for axis, factor in zip(stage.op.root_axes, factors, strict=False):
        outer, inner = stage.split(axis, factor)
        outside += stage.split(outer, 2) if rng.random() < 0.2 else [outer]
        inside += stage.split(inner, rng.randint(2, 3)) if rng.random() < 0.2 else [inner]
    rng.shuffle(outside)
    rng.shuffle(inside)
    stage.reorder(*outside, *inside)
    if outside[0].kind is outside[1].kind and rng.random() < 0.3:
        outside[:2] = [stage.fuse(*outside[:2])]
    for tensor in A, B:
        if rng.random() < 0.6:
            s[s.cache_read(tensor, "local", [stage])].compute_at(stage, rng.choice(outside))
    stage.tensorize(inside[0], intrin, tail)
    return s


def check(seed, treatment, target="interp"):
    rng = random.Random(f"{treatment} {seed}")
    body, transposed = rng.choice(list(BODIES.values())), rng.random() < 0.5
    tile = [rng.randint(1, 4) for _ in range(3)]
    sizes = [rng.choice([0, x, 2 * x, *range(1, 3 * x + 1)]) for x in tile]
    declared = [te.var("size") if rng.random() < 0.4 else size for size in sizes]
    factors = [te.var("factor") if rng.random() < 0.15 else x for x in tile]
    parts = rng.choice([PARTS, ("body", "update"), ("reset", "update"), ("update",)])
    unit = define(body, transposed, *tile)[2]
    intrin = in_loops(unit, parts, partial_tiles=treatment == "partial")
    tensors = define(body, transposed, *declared)
    s = scheduled(rng, tensors, factors, intrin, "pad" if treatment == "pad" else "loops")
    scalars = {x: size for x, size in zip(factors, tile, strict=True) if not isinstance(x, int)}

    m, n, depth = sizes
    a = whole((m, depth if body.reducer else n), body.dtype, seed)
    b = whole((depth if body.reducer else m, n), body.dtype, seed + 1)
    c, calls = stale((m, n), body.dtype), recorded_calls()
    kernel = tl.build(s, [*tensors, *scalars], target)
    kernel(a, b.T.copy() if transposed else b, c, *scalars.values())
    if body.reducer:
        assert_array_equal(c, body.reference(body.term(a[:, :, None], b), axis=1))
    else:
        assert_array_equal(c, body.term(a, b))

    count = math.floor if treatment == "loops" else math.ceil
    tiles = [count(size / x) for size, x in zip(sizes, tile, strict=True)]
    shapes = [shape for part, *shape in calls if part != "reset"]
    assert len(shapes) == math.prod(tiles if body.reducer else tiles[:2])
    assert treatment == "partial" or all(shape == tile[:2] for shape in shapes)


@pytest.mark.parametrize("treatment", ["loops", "pad", "partial"])
@pytest.mark.parametrize("seed", range(30))
@pytest.mark.slow
def test_each_treatment_gives_numpys_answer_and_calls_the_intrinsic_for_its_tiles(seed, treatment):
    check(seed, treatment, "llvm" if seed % 10 == 9 else "interp")


def test_an_empty_product_is_tensorized_under_a_fuse():
    body = BODIES["elementwise"]
    A, B, C = define(body, False, te.var("m"), 0, 1)
    s = te.create_schedule(C.op)
    rows, columns, row, _ = s[C].tile(*C.op.axis, 3, 4)
    s[C].reorder(columns, rows)
    s[C].fuse(columns, rows)
    s[C].tensorize(row, in_loops(define(body, False, 3, 4, 1)[2], PARTS))
    calls = recorded_calls()
    tl.build(s, [A, B, C], "interp")(*(whole((5, 0), "int32") for _ in range(3)))
    assert calls == []
