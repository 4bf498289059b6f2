"""Chains of operators at real sizes are about as exact as PyTorch's, and integers are exact.

`TENLOOM_ACCURACY_SEEDS=0:500` runs those seeds in place of the usual ones.
"""

import os
from itertools import product

import numpy as np
import pytest

pytest.importorskip("torch")

from helpers.operator_chains import FLOATS, INTEGERS, KINDS, draw_chain, epsilon
from helpers.operators import run_graph

import tenloom as tl

MULTIPLE = 4
WAYS = "topi", "graph"
# Each kind of step starts a chain of floats in each way, and so does each integer type.
CASES = [(way, name, FLOATS) for name, way in product(KINDS, WAYS)]
CASES += [(way, None, [dtype]) for dtype, way in product(INTEGERS, WAYS)]
SEEDS = range(*map(int, os.environ.get("TENLOOM_ACCURACY_SEEDS", f"0:{len(CASES)}").split(":")))


def chain_of(seed):
    through, first, dtypes = CASES[seed % len(CASES)]
    dtype = dtypes[(seed + seed // 4) % len(dtypes)]
    return through, draw_chain(np.random.default_rng(seed), dtype, through, first)


def result_of(chain, through):
    def define(X, *operands):
        rest = iter(operands)
        for step in chain.steps:
            X = getattr(step, through)(X, *(next(rest) for _ in step.operands))
        return X

    arrays = [chain.start, *(x for step in chain.steps for x in step.operands)]
    axes = [axis for axis in (0, 1) if chain.symbolic[axis]]
    if through == "graph":
        return run_graph(define, *arrays, symbolic=axes)
    return tl.jit(define, symbolic={"X": axes} if axes else None)(*arrays)


def size(x):
    return float(np.sqrt(np.mean(np.square(x))))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_a_chain_is_within_a_small_multiple_of_pytorchs_error(seed):
    """No chain may be refused, so each seed that passes is a success."""
    through, chain = chain_of(seed)
    got, exact, dtype = result_of(chain, through), chain.exact.numpy(), chain.steps[-1].dtype
    case = f"{through} {chain.start.dtype}{chain.start.shape} {chain.symbolic} {chain.names}"
    assert (got.shape, str(got.dtype)) == (exact.shape, dtype), case
    if dtype not in FLOATS:
        np.testing.assert_array_equal(got, exact.astype(dtype), case)
        return
    # PyTorch may be lucky, so its error counts as no less than one rounding for each step.
    errors = [size(x.numpy() - exact) for x in (chain.torch, chain.jittered)]
    # float64 has nothing wider to be held against, and the two differ by the order of their sums.
    floor = size(exact) * epsilon(dtype) * (1024 if dtype == "float64" else 1)
    error, allowed = size(got.astype("float64") - exact), MULTIPLE * max(*errors, floor)
    assert np.isfinite(allowed), case
    assert error <= allowed, f"{case}: {error / allowed * MULTIPLE:.1f} times PyTorch's error"
