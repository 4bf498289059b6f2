"""Compiling IR text."""

import hashlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from helpers.llvm_machines import buffer, compiled, function, run

import tenloom as tl
from tenloom import te
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.stmt import For, LoopKind, Store


def guarded_sum(scale):
    """A kernel with many things that a set could put in another order."""
    n, i = e.SizeVar("n"), e.Var("i")
    inputs = [buffer(name, "int32", n) for name in "abcdef"]
    terms = [ops.select(i > k, e.Load(x, (i,)), 0) for k, x in enumerate(inputs)]
    out = buffer("out", "int32", n)
    store = Store(out, (i,), sum(terms[1:], terms[0]) * scale)
    return function([*inputs, out], For(i, e.ZERO, n, (store,), LoopKind.PARALLEL))


def digest():
    return hashlib.sha256(compiled(guarded_sum(3), "llvm").object_code).hexdigest()


def test_another_process_makes_the_same_bytes():
    script = f"import runpy; print(runpy.run_path({__file__!r})['digest']())"
    helpers = {"PYTHONPATH": str(Path(__file__).parents[1])}
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ | helpers)
    assert output.decode().strip() == digest()


def tiled_product(terms):
    """Four rows of one vector, and the arguments."""
    A, B = te.placeholder((4, terms)), te.placeholder((terms, 4))
    k = te.reduce_axis((0, terms))
    C = te.compute((4, 4), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k))
    schedule = te.create_schedule(C.op)
    rows, columns = C.op.axis
    schedule[C].reorder(k, rows, columns)
    schedule[C].unroll(rows)
    schedule[C].vectorize(columns)
    return schedule, [A, B, C]


def test_a_tiles_long_loop_is_compiled_as_written_and_a_short_one_may_vanish():
    for terms, products in (256, 4), (3, 12):
        kernel = tl.build(*tiled_product(terms))
        assert kernel.get_source("ll").count("call <4 x float> @llvm.fmuladd") == products
        a, c = np.arange(4 * terms, dtype="float32").reshape(4, -1) % 7, np.zeros((4, 4), "float32")
        kernel(a, a.T.copy(), c)
        assert np.array_equal(c, a @ a.T)


def test_threads_may_compile_at_once():
    def last_element(scale):
        result = np.zeros(8, "int32")
        run(guarded_sum(scale), *[np.ones(8, "int32")] * 6, result, 8)
        return result[-1]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(last_element, range(8))) == [6 * scale for scale in range(8)]


def test_importing_the_back_end_does_not_load_llvm():
    script = "import sys, tenloom.codegen.llvm; print('llvmlite' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"False"
