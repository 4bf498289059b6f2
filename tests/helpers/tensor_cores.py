"""Definitions that go to tensor cores, each with the same in PyTorch and sizes to run it at."""

import collections
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

import tenloom as tl
from tenloom import te, topi
from tenloom.ir.dtype import as_dtype
from tenloom.topi.nn.attention import softmax_matmul


@dataclass(frozen=True)
class Case:
    """`shapes` spell each input's axes. Those that are `symbolic` are variables in the kernel."""

    define: Callable
    reference: Callable
    shapes: str
    dtypes: str
    small: dict
    large: dict
    symbolic: str = ""

    def tensors(self, sizes):
        sizes = sizes | {name: te.var(name) for name in self.symbolic}
        inputs = [
            te.placeholder(shape, dtype, name=f"X{n}")
            for n, (shape, dtype) in enumerate(self._inputs(sizes))
        ]
        return [*inputs, self.define(*inputs)]

    def check(self, run, sizes, result_type):
        """`run` takes arrays, of which it fills the last."""
        torch = pytest.importorskip("torch")
        arrays = [drawn(*x, seed=n) for n, x in enumerate(self._inputs(sizes))]
        wide = [torch.from_numpy(x.astype("float64")) for x in arrays]
        expected = self.reference(torch, *wide).numpy()
        result = np.full(expected.shape, 77, result_type.numpy)
        run(*arrays, result)
        assert_close(result, expected)

    def _inputs(self, sizes):
        shapes = ([sizes[name] for name in shape] for shape in self.shapes.split())
        return zip(shapes, self.dtypes.split(), strict=True)


def drawn(shape, dtype, seed=0):
    random, dtype = np.random.default_rng(seed), as_dtype(dtype)
    if dtype.is_float:
        return random.standard_normal(shape).astype(dtype.numpy)
    return random.integers(*dtype.limits, shape, endpoint=True).astype(dtype.numpy)


def assert_close(result, expected):
    """Within a rounding or two of the largest result. Integers are exact."""
    errors = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 2e-5}
    allowed = errors.get(result.dtype.name, 0) * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(result.astype("float64"), expected, rtol=0, atol=allowed)


def attention(Q, K, V):
    return softmax_matmul(
        topi.matmul(Q, K, False, True, "float32"), V, dtype=V.dtype, narrow_weights=True
    )


def by_hand(A, B):
    k = te.reduce_axis((0, A.shape[1]), "k")
    shape = B.shape[0], A.shape[0]
    return te.compute(shape, lambda j, i: te.sum(B[j, k] * A[i, k], k, init=1), "C")


def sizes(names, *values):
    return dict(zip(names, values, strict=True))


PRIMES, LARGE_PRIMES = sizes("bmnk", 2, 19, 23, 37), sizes("bmnk", 3, 521, 389, 1031)
EVEN, LARGE_EVEN = sizes("bmnk", 2, 19, 40, 72), sizes("bmnk", 3, 2047, 1160, 776)
CASES = {
    "primes": Case(
        topi.matmul, lambda _, a, b: a @ b, "mk kn", "float16 float16", PRIMES, LARGE_PRIMES
    ),
    "linear layer": Case(
        lambda X, W, B: topi.nn.relu(topi.matmul(X, W, False, True) + B),
        lambda torch, x, w, b: torch.nn.functional.linear(x, w, b).relu(),
        *("bmk nk n", "float16 float16 float16", EVEN, LARGE_EVEN, "bm"),
    ),
    "symbolic and transposed": Case(
        lambda A, B: topi.matmul(A, B, True, False),
        lambda _, a, b: a.mT @ b,
        *("bkm bkn", "bfloat16 bfloat16", EVEN, LARGE_EVEN, "mnk"),
    ),
    "written by hand": Case(
        by_hand, lambda _, a, b: b @ a.T + 1, "mk nk", "float16 float16", PRIMES, LARGE_PRIMES, "k"
    ),
    "bytes": Case(
        lambda A, B: topi.matmul(A, B, False, True, "int32"),
        lambda _, a, b: a @ b.T,
        *("mk nk", "int8 int8", EVEN | {"k": 80}, LARGE_EVEN | {"k": 784}, "m"),
    ),
    "unsigned bytes across": Case(
        lambda A, B: topi.matmul(A, B, out_dtype="int32"),
        lambda _, a, b: a @ b,
        *("mk kn", "uint8 int8", PRIMES, LARGE_PRIMES),
    ),
    "convolution": Case(
        lambda X, W: topi.nn.relu(topi.nn.conv2d_nchw(X, W, 1, 1, 1)),
        lambda torch, x, w: torch.nn.functional.conv2d(x, w, padding=1).relu(),
        *("bchw fcrr", "float16 float16"),
        *(sizes("bchwfr", 2, 3, 5, 7, 11, 3), sizes("bchwfr", 5, 61, 29, 31, 131, 3), "bh"),
    ),
    "convolution in blocks of channels": Case(
        lambda X, W: topi.nn.conv2d_nchw(X, W, 2, 1, 1),
        lambda torch, x, w: torch.nn.functional.conv2d(x, w, stride=2, padding=1),
        *("bchw fcrr", "float16 float16"),
        *(sizes("bchwfr", 2, 16, 5, 7, 11, 3), sizes("bchwfr", 5, 128, 57, 59, 256, 3), "b"),
    ),
    "convolution with channels last": Case(
        lambda X, W: topi.nn.conv2d_nhwc(X, W, 2, 1, 1),
        lambda torch, x, w: torch.nn.functional.conv2d(
            x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1), stride=2, padding=1
        ).permute(0, 2, 3, 1),
        *("bhwc rrcf", "bfloat16 bfloat16"),
        *(sizes("bchwfr", 2, 8, 5, 7, 16, 3), sizes("bchwfr", 7, 64, 57, 59, 256, 3)),
    ),
    "attention": Case(
        attention,
        lambda torch, q, k, v: torch.nn.functional.scaled_dot_product_attention(q, k, v, scale=1),
        *("bmd bnd bnd", "float16 float16 float16"),
        *(sizes("bmnd", 2, 5, 11, 16), sizes("bmnd", 12, 257, 389, 64), "mn"),
    ),
}
FLOAT32_CASES = {
    "float32": Case(
        topi.matmul, lambda _, a, b: a @ b, "mk kn", "float32 float32", PRIMES, LARGE_EVEN
    ),
    "float32 by float16": Case(
        topi.matmul,
        lambda _, a, b: a @ b,
        "mk kn",
        "float32 float16",
        PRIMES | {"m": 3},
        LARGE_EVEN,
    ),
    "float32 linear layer": Case(
        lambda X, W, B: topi.matmul(X, W, False, True) + B,
        lambda torch, x, w, b: torch.nn.functional.linear(x, w, b),
        *("mk nk n", "float32 float32 float32", EVEN | {"k": 20}, LARGE_EVEN, "m"),
    ),
}


def machine_code(cubin):
    """How many instructions of each kind NVIDIA's disassembler finds, such as HMMA."""
    if not shutil.which("nvdisasm"):
        pytest.skip("nvdisasm is not on PATH")
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        text = subprocess.check_output(["nvdisasm", "--print-code", file.name], text=True)
    return collections.Counter(re.findall(r"\*/\s+(?:@!?U?P\d+ )?([A-Z][A-Z0-9]*)", text))


def interpreted(executable):
    """The main function of a graph that was built for a GPU, with its kernels interpreted."""
    kernels = {
        name: tl.build(kernel.program.function, target="interp")
        for name, kernel in executable.kernels.items()
    }
    programs = list(executable.programs.values())
    on_host = type(executable)(programs, kernels, executable.constants, "interp")
    return tl.relax.VirtualMachine(on_host, tl.cpu())["main"]
