"""Text with a slip in it is refused with a TenloomError, or means the same on every target.

For a long run, set the number of mutants of each text, as in `MUTATIONS=20000`.
"""

import os
import random
import re

import numpy as np
import pytest
from helpers.arrays import whole

import tenloom as tl
from tenloom import relax
from tenloom.script import from_source
from tenloom.script import relax as R
from tenloom.script import tir as T

LOOPS = """
@T.macro
def put(Out, at, x=1):
    Out[at] = x * 2

@T.prim_func
def main(a: T.handle, M: T.Buffer((8, 8)), L: T.Buffer(8, "int32")):
    n = T.int64()
    A = T.match_buffer(a, (n, 8), "float32")
    C = T.alloc_buffer((8,), "float32", scope="local")
    Flat = T.decl_buffer(64, data=M.data)
    for i, k in T.grid(8, n):
        with T.block("C"):
            x, y = T.axis.remap("SR", [i, k])
            T.where(k < 3)
            T.reads(A[y, x])
            with T.init():
                C[x] = T.float32(0)
            C[x] += A[y, x] * T.abs(M[L[y] % 8, 1])
    for i in T.parallel(8):
        Row = T.match_buffer(M[i, 0:8], (8,))
        for j in T.vectorized(8):
            v: T.int32 = L[i] % 8
            if v < 3 and j > 0:
                Row[j] = T.max(C[v], T.Cast("float32", j))
    for i in range(7, 0, -2):
        assert L[i] < 64, "far"
        put(Flat, i, x=C[i] if i > 2 else -1.5)
"""
GRAPH = """
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def shifted(a: T.handle, b: T.handle, by: T.int64):
        m = T.int64()
        A, B = T.match_buffer(a, (m, 4)), T.match_buffer(b, (m, 4))
        for i, j in T.grid(m, 4):
            B[i, j] = A[m - 1 - i, j] + by

    @R.function(private=True)
    def gate(t: R.Tuple(R.Tensor(("k", 4), "float32"), R.Tensor(("k", 4), "float32"))):
        return t[0] * R.nn.relu(t[1])

    @R.function
    def main(
        x: R.Tensor(("n", 8), "float32"), w: R.Tensor((8, 8), "float32"), at: R.Tensor([8], "int32")
    ):
        n = T.int64()
        cls = Module
        with R.dataflow():
            h: R.Tensor((n, 8), "float32") = R.matmul(x, R.take(w, at, axis=1, mode="wrap"))
            g = cls.gate(R.split(h - R.const(1.5), 2, -1))
            s = R.call_tir(cls.shifted, (g,), R.Tensor((n, 4), "float32"), R.shape([n + 1]))
            R.output(h, s)
        c = R.match_cast(R.concat([s, h], axis=1), R.Tensor((n, 12), "float32"))
        r = R.strided_slice(R.reshape(c, [-1, 2, 3]), [0], [1], [n])
        return R.sum(R.permute_dims(r, [2, 0, 1]), axis=[1], keepdims=True), R.astype(s, "int32")
"""
ODDITIES = ["-1", "0", "0.5", "1e99", "2**62", "None", "True", "()", "[]", "''", "é"]


def mutated(text, names, seed):
    rng = random.Random(seed)
    for _ in range(rng.choice([1, 1, 2])):
        if rng.random() < 0.2:
            lines = text.splitlines(keepends=True)
            place, other = (rng.randrange(len(lines)) for _ in range(2))
            line = lines[place]
            lines[place] = rng.choice(["", line * 2, line[4:], "    " + line, lines[other]])
            text = "".join(lines)
        else:
            tokens = re.findall(r'"\w+"|\w+|\s+|.', text)
            place = rng.choice([n for n, x in enumerate(tokens) if x.strip("(), \n:=")])
            pool = names if tokens[place - 1] == "." else _alike(tokens[place], tokens)
            tokens[place] = rng.choice(pool if rng.random() < 0.7 else ["", *ODDITIES])
            text = "".join(tokens)
    return text


def _alike(token, tokens):
    kinds = (r"\d+", r"\w+", r'"\w+"', r"[-+*%<>]", r"\S")
    kind = next(x for x in kinds if re.fullmatch(x, token))
    return [x for x in tokens if re.fullmatch(kind, x)]


def outcome(program, target):
    """The interpreter gets no fusion, so that the two ways share little."""
    args = [whole((5, 8)), whole((8, 8)), np.arange(8, dtype="int32")[::-1].copy()]
    if isinstance(program, tl.tir.PrimFunc):
        tl.build(program, target=target)(*args)
        return args
    with tl.transform.PassContext(opt_level=0 if target == "interp" else 2):
        results = relax.VirtualMachine(relax.build(program, target), tl.cpu())["main"](*args)
    return (
        [x.numpy() for x in results if isinstance(x, tl.nd.NDArray)]
        if isinstance(results, tuple)
        else []
    )


@pytest.mark.parametrize(
    ("sound", "names", "count"),
    [(LOOPS, T.__all__, 200), (GRAPH, R.__all__, 60)],
    ids=["loops", "graph"],
)
def test_mutated_text_is_refused_or_means_the_same_everywhere(sound, names, count):
    assert outcome(from_source(sound), "interp")
    seeds = range(int(os.environ.get("MUTATIONS", count)))
    texts, right = dict.fromkeys(mutated(sound, names, seed) for seed in seeds), 0
    for text in texts:
        try:
            right += runs_alike(text)
        except Exception as fault:
            fault.add_note(text)
            raise
    assert right >= len(texts) // 20


def runs_alike(text):
    """False if it is refused."""
    try:
        program = from_source(text)
    except tl.TenloomError:
        return False
    tl.ir.assert_structural_equal(from_source(program.script()), program)
    try:
        checked = outcome(program, "interp")
    except tl.TenloomError:
        return False
    for left, right in zip(checked, outcome(program, "llvm"), strict=True):
        np.testing.assert_allclose(left, right, rtol=1e-5)
    return True
