"""The products of examples/tensorized_gemm.py against PyTorch and NumPy."""

from __future__ import annotations

import sys
from pathlib import Path
from timeit import repeat, timeit

import numpy as np
import torch
from harness import THREADS, best_times, table, threads

import tenloom as tl

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
from tensorized_gemm import int8_gemm, small_gemm

# Rows of C, columns of C, and the length of each sum.
INT8_SIZES = [(1024, 1024, 1024), (1023, 1021, 1019)]
SMALL = 30
# Without VNNI, PyTorch falls back on plain loops that take seconds. One call is then enough.
SLOW_SECONDS = 0.5
SAMPLE_ROWS = 32


def int8_rows(m: int, n: int, depth: int) -> list[list[str]]:
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-128, 128, shape, "int8") for shape in ((m, depth), (depth, n)))
    c = np.full((m, n), 77, "int32")
    kernel = tl.build(*int8_gemm(m, n, depth))
    kernel(a, b, c)
    np.testing.assert_array_equal(c, a.astype("float64") @ b.astype("float64"))
    x, y, z = map(torch.from_numpy, (a, b, c))
    p, q, r = (array.astype("float32") for array in (a, b, c))
    sides = {
        "tenloom": lambda: kernel(a, b, c),
        "torch": lambda: torch._int_mm(x, y, out=z),
        "float32": lambda: np.matmul(p, q, out=r),
    }
    rows = []
    for count in THREADS:
        torch.set_num_threads(count)
        with threads(count):
            # A few rows warm PyTorch up, and show how long all of them would take.
            sample = min(repeat(lambda: torch._int_mm(x[:SAMPLE_ROWS], y), number=1, repeat=3))
            is_slow = sample * m / SAMPLE_ROWS > SLOW_SECONDS
            once = {"torch": timeit(sides["torch"], number=1)} if is_slow else {}
            times = once | best_times(
                {name: run for name, run in sides.items() if name not in once}
            )
        speeds = [f"{2e-9 * m * n * depth / times[side]:.1f}" for side in ("tenloom", "torch")]
        ratios = [f"{times[side] / times['tenloom']:.2f}x" for side in ("torch", "float32")]
        rows.append([f"{m} x {n} x {depth}", str(count), *speeds, *ratios])
    return rows


def small_row(is_symbolic: bool) -> list[str]:
    a, b = np.random.default_rng(0).random((2, SMALL, SMALL), dtype="float32")
    c = np.full_like(a, np.nan)
    kernel = tl.build(*small_gemm(*(tl.te.var(x) if is_symbolic else SMALL for x in "mnk")))
    kernel(a, b, c)
    np.testing.assert_allclose(c, a @ b, rtol=1e-5)
    with threads(1):
        times = best_times(
            {"tenloom": lambda: kernel(a, b, c), "numpy": lambda: np.matmul(a, b, out=c)}
        )
    return [
        "any size" if is_symbolic else "this size",
        *(f"{1e6 * time:.2f}" for time in times.values()),
        f"{times['numpy'] / times['tenloom']:.2f}x",
    ]


def report() -> str:
    int8 = table(
        [
            "M x N x K",
            "Threads",
            "GOP/s",
            "`torch._int_mm`, GOP/s",
            "over it",
            "over float32 NumPy",
        ],
        [row for size in INT8_SIZES for row in int8_rows(*size)],
    )
    small = table(
        ["Compiled for", "tenloom, µs", "`np.matmul`, µs", "over NumPy"],
        [small_row(is_symbolic) for is_symbolic in (False, True)],
    )
    return "\n\n".join(
        [
            f"int8 by int8 through `{tl.intrinsics.int8_gemm().name}`, packing included:",
            int8,
            f"float32 at {SMALL} x {SMALL} x {SMALL} through `float32_gemm`, call included:",
            small,
        ]
    )


if __name__ == "__main__":
    print(report())
