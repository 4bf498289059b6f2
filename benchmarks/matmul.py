"""The float32 matrix product of examples/gemm.py against NumPy's BLAS."""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
from harness import THREADS, best_times, geometric_mean, table, threads

import tenloom as tl

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from gemm import gemm

# Rows of C, columns of C, and the length of each sum.
SIZES = [
    (384, 384, 384),
    (509, 509, 509),
    (768, 768, 768),
    (1024, 1024, 1024),
    (1023, 1021, 1019),
    (1531, 1531, 1531),
    (2048, 2048, 2048),
    (384, 2048, 768),
    (2048, 384, 1024),
    (769, 1201, 2039),
    (1999, 1009, 401),
]


def measure(m: int, n: int, depth: int) -> list[tuple[float, float]]:
    """For each thread count, tenloom's GFLOP/s and its speed over NumPy's."""
    rng = np.random.default_rng(0)
    a, b = rng.random((m, depth), dtype="float32"), rng.random((depth, n), dtype="float32")
    c = np.full((m, n), np.nan, dtype="float32")
    kernel = tl.build(*gemm(m, n, depth))
    kernel(a, b, c)
    np.testing.assert_allclose(c, a @ b, rtol=1e-4)
    found = []
    for count in THREADS:
        with threads(count):
            times = best_times(
                {"tenloom": lambda: kernel(a, b, c), "numpy": lambda: np.matmul(a, b, out=c)},
                rounds=4,
            )
        found.append((2e-9 * m * n * depth / times["tenloom"], times["numpy"] / times["tenloom"]))
    return found


def report() -> str:
    results = {size: measure(*size) for size in SIZES}
    header = ["M x N x K"]
    for count in THREADS:
        header += f"{count} thread{'s' * (count > 1)}, GFLOP/s", "over NumPy"
    rows = [
        [" x ".join(map(str, size)), *(x for s, r in found for x in (f"{s:.0f}", f"{r:.2f}x"))]
        for size, found in results.items()
    ]
    columns = [[found[n][1] for found in results.values()] for n in range(len(THREADS))]
    for label, summary in ("Geometric mean", geometric_mean), ("Worst", min):
        rows.append(
            [label, *(x for ratios in columns for x in ("", f"**{summary(ratios):.2f}x**"))]
        )
    return table(header, rows)


if __name__ == "__main__":
    print(report())
