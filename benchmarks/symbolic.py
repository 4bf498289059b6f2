"""One automatic GEMM for every size, against those built for each size and against NumPy."""

from __future__ import annotations

from functools import partial

import numpy as np
from harness import THREADS, best_times, table, threads
from suite_cases import random_arrays
from suite_definitions import gemm

import tenloom as tl
from tenloom import te

SIZES = 30, 45, 256, 257, 384, 500, 769, 1024, 1500


def built(args):
    return tl.build(tl.autoschedule(args[-1]), args)


def report() -> str:
    general, rows = built(gemm(te.var("m"), te.var("n"), te.var("k"))), []
    for size in SIZES:
        args = gemm(size, size, size)
        a, b, c = random_arrays(args)
        kernels = {"any": general, "own": built(args), "NumPy": np.matmul}
        sides = {name: partial(kernel, a, b, c) for name, kernel in kernels.items()}
        for run in sides.values():
            c.fill(np.nan)
            run()
            np.testing.assert_allclose(c, a @ b, 1e-4, 1e-3)
        rows.append([f"{size}³"])
        for count in THREADS:
            with threads(count):
                times = best_times(sides, seconds=0.15)
            rows[-1] += [f"{times[peer] / times['any']:.2f}x" for peer in ("own", "NumPy")]
    header = [
        f"{n} thread{'s' * (n > 1)}, over {x}" for n in THREADS for x in ("constant", "NumPy")
    ]
    return table(["Size", *header], rows)


if __name__ == "__main__":
    print(report())
