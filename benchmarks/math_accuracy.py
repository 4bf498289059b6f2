"""The greatest error of each inline floating-point function, and its speed beside NumPy's.

python benchmarks/math_accuracy.py [--only errors|speed] [function ...]
"""

import argparse
import sys
import timeit
from pathlib import Path

import numpy as np
import scipy.special
from harness import table

from tenloom.ir.numerics.functions import FLOAT_BINARY
from tenloom.target import Target

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from helpers.math_reference import NUMPY, Truth, compiled, samples

REFERENCES = NUMPY | {"erf": scipy.special.erf}
DTYPES = ("float32", "float64")
BLOCK = 1 << 14


def float32_sweep():
    """One float32 in 7 of a size from 1/32 to 16, and one in 1024 of all others."""
    steps = np.arange(BLOCK, dtype="uint32")
    for start in range(*np.float32([1 / 32, 16]).view("uint32"), 7 * BLOCK):
        x = (7 * steps + start).view("float32")
        yield from (x, -x)
    # Vary the low bits too: an argument that ends in zeros has less to round.
    for start in range(0, 1 << 32, 1024 * BLOCK):
        yield (steps * 1024 + steps * 37 % 1024 + start).view("float32")


def arguments(name, dtype):
    if dtype == "float32" and name not in FLOAT_BINARY:
        return ((x,) for x in float32_sweep())
    return [samples(name, dtype, 4_000_000 if dtype == "float32" else 20_000)]


def greatest_errors(name, dtype, targets):
    kernels = [compiled(name, dtype, 8, target) for target in targets]
    worst = np.zeros(len(kernels))
    for args in arguments(name, dtype):
        truth = Truth(name, *args, references=REFERENCES)
        worst = np.maximum(worst, [truth.errors(kernel(*args)).max() for kernel in kernels])
    return worst


def report(names=REFERENCES):
    """The greatest errors, in ULPs."""
    host = Target()
    targets = {"": host}
    if host.has_feature("fma"):
        targets[", no FMA"] = Target("llvm -mattr=-fma")
    rows = []
    for name in names:
        errors = [e for dtype in DTYPES for e in greatest_errors(name, dtype, targets.values())]
        rows.append([f"`{name}`", *(f"{error:.2f}" for error in errors)])
    return table(["Function", *(dtype + label for dtype in DTYPES for label in targets)], rows)


def nanoseconds(name, dtype):
    """For one element, in tenloom and in NumPy, on arrays that stay in the cache."""
    target, reference = Target(), REFERENCES[name]
    low, high = (1, 5) if name == "acosh" else (0.01, 1)
    x, y = np.random.default_rng(0).uniform(low, high, (2, 2 * BLOCK)).astype(dtype)
    args = (x, y) if name in FLOAT_BINARY else (x,)
    out = np.empty_like(x)
    kernel = compiled(name, dtype, target.vector_bytes // x.itemsize, target)
    into = {"out": out} if isinstance(reference, np.ufunc) else {}
    calls = (lambda: kernel(*args, out=out), lambda: reference(*args, **into))
    return [min(timeit.repeat(call, number=1, repeat=200)) / len(x) * 1e9 for call in calls]


def report_speed(names):
    print("\nNanoseconds an element, on one thread (NumPy has no erf: that row is SciPy's)")
    print(f"{'':8} {'':8} {'tenloom':>8} {'NumPy':>8} {'ratio':>8}")
    for dtype in DTYPES:
        for name in names:
            ours, theirs = nanoseconds(name, dtype)
            print(f"{name:8} {dtype:8} {ours:8.2f} {theirs:8.2f} {theirs / ours:8.1f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("functions", nargs="*", help=f"any of {', '.join(REFERENCES)}")
    parser.add_argument("--only", choices=["errors", "speed"])
    options = parser.parse_args()
    names = options.functions or list(REFERENCES)
    if unknown := [name for name in names if name not in REFERENCES]:
        parser.error(f"unknown function {unknown[0]!r}; use any of {', '.join(REFERENCES)}")
    print(f"CPU {Target().cpu}, NumPy {np.__version__}")
    if options.only != "speed":
        print(f"\nGreatest error in ULPs\n\n{report(names)}")
    if options.only != "errors":
        report_speed(names)


if __name__ == "__main__":
    main()
