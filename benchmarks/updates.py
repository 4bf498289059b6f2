"""Scatters, histograms and the gradient of an embedding, under `jit`, against PyTorch's."""

from __future__ import annotations

import numpy as np
import torch
from harness import THREADS, best_times, table, threads

import tenloom as tl
from tenloom import te, topi


def embedding_gradient(Table, Ids, Head):
    return te.gradient(topi.take(Table, Ids, 0), Table, Head)[0]


def cases():
    """For each name: our function, PyTorch's, and their arguments."""
    rng = np.random.default_rng(0)

    def floats(*shape):
        return torch.from_numpy(rng.standard_normal(shape, "float32"))

    def ids(limit, *shape):
        return torch.from_numpy(rng.integers(0, limit, shape))

    words = torch.from_numpy(rng.zipf(1.1, 8192) % 20_000)
    embedding_backward = torch.ops.aten.embedding_dense_backward
    index_add = (
        lambda x, i, y: topi.index_put(x, [i], y, "add"),
        lambda x, i, y: x.index_add(0, i, y),
    )

    def scatter_add(axis):
        return (
            lambda x, i, y: topi.scatter_elements(x, i, y, axis, "add"),
            lambda x, i, y: x.scatter_add(axis, i, y),
        )

    square = floats(1000, 1000), ids(1000, 1000, 1000), floats(1000, 1000)
    return {
        "`index_add`, 100,000 rows of 64 into 1,000": (
            *index_add,
            (floats(1000, 64), ids(1000, 100_000), floats(100_000, 64)),
        ),
        "`index_add`, 10,000 rows of 256 into 10,000": (
            *index_add,
            (floats(10_000, 256), ids(10_000, 10_000), floats(10_000, 256)),
        ),
        "`scatter_add` along the rows of 1000x1000": (*scatter_add(1), square),
        "`scatter_add` along its columns": (*scatter_add(0), square),
        "`scatter_add`, 1,000,000 into 100,000": (
            *scatter_add(0),
            (floats(100_000), ids(100_000, 1_000_000), floats(1_000_000)),
        ),
        "`scatter_reduce` by maximum, along the rows": (
            lambda x, i, y: topi.scatter_elements(x, i, y, 1, "max"),
            lambda x, i, y: x.scatter_reduce(1, i, y, "amax"),
            square,
        ),
        "`bincount`, 2,000,000 into 256": (
            lambda i: topi.bincount(i, 256),
            lambda i: torch.bincount(i, minlength=256),
            (ids(256, 2_000_000),),
        ),
        "`bincount` with weights": (
            lambda i, w: topi.bincount(i, 256, w),
            lambda i, w: torch.bincount(i, w, minlength=256),
            (ids(256, 2_000_000), floats(2_000_000)),
        ),
        "An embedding's gradient, 8,192 words of 20,000, by 256": (
            embedding_gradient,
            lambda t, i, g: embedding_backward(g, i, len(t), -1, False),
            (floats(20_000, 256), words, floats(8192, 256)),
        ),
    }


def report(seconds: float = 0.1) -> str:
    rows = []
    for name, (define, theirs, arrays) in cases().items():
        ours, row = tl.jit(define), [name]
        np.testing.assert_allclose(ours(*arrays), theirs(*arrays), 1e-4, 2e-3)
        for count in THREADS:
            torch.set_num_threads(count)
            with threads(count):
                sides = {"ours": lambda: ours(*arrays), "theirs": lambda: theirs(*arrays)}
                times = best_times(sides, 2, seconds)
            row.append(f"{times['ours'] * 1e3:.2f} ({times['theirs'] / times['ours']:.2f}x)")
        rows.append(row)
    return table(["Case", "One thread, ms", "Two threads, ms"], rows)


if __name__ == "__main__":
    print(report())
