"""What it costs to import tenloom, to build a kernel and to call one."""

from __future__ import annotations

import compileall
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import best_times, table, threads

import tenloom as tl
from tenloom import te
from tenloom.runtime.copies import plain_copy

EXAMPLES = Path(__file__).parents[1] / "examples"


def in_new_process(setup: str, statement: str, repeats: int = 7) -> float:
    """The least time that `statement` takes in a process that has only run `setup`."""
    timed = f"{setup}\nimport time\nt = time.perf_counter()\n{statement}\n"
    command = [sys.executable, "-c", timed + "print(time.perf_counter() - t)"]
    return min(float(subprocess.check_output(command, cwd=EXAMPLES)) for _ in range(repeats))


def beside(label: str, ours: Callable[[], Any], peer: str, theirs: Callable[[], Any]) -> list[str]:
    """A row for two calls that give the same array."""
    np.testing.assert_array_equal(ours(), theirs())
    times = best_times({"ours": ours, "theirs": theirs})
    ratio = times["ours"] / times["theirs"]
    return [label, f"{times['ours'] * 1e6:.2f} µs", f"{ratio:.2f}x the time of `{peer}`"]


def call_rows() -> list[list[str]]:
    n = te.var("n")
    X, Y = te.placeholder((n,), name="X"), te.placeholder((n,), name="Y")
    Sum = te.compute((n,), lambda i: X[i] + Y[i], name="Sum")
    kernel = tl.build(te.create_schedule(Sum.op), [X, Y, Sum])
    add, add_pair = tl.jit(lambda x, y: x + y), tl.jit(lambda pair: pair[0] + pair[1])
    rng = np.random.default_rng(0)
    x, y, out, other = rng.random((4, 8), dtype="float32")
    a, b, view = torch.from_numpy(x), torch.from_numpy(y), rng.random((1000, 1100), "float32").T
    in_torch = "torch.add(x, y)", lambda: torch.add(a, b)
    return [
        beside("Built kernel, adding 8 elements", lambda: kernel(x, y, out) or out,
               "np.add(x, y, out)", lambda: np.add(x, y, other)),
        beside("`jit` on NumPy arrays", lambda: add(x, y), "np.add(x, y)", lambda: np.add(x, y)),
        beside("`jit` on PyTorch tensors", lambda: add(a, b), *in_torch),
        beside("`jit` on a tuple of them", lambda: add_pair((a, b)), *in_torch),
        beside("Copy of a transposed 1000 x 1100 for a built kernel", lambda: plain_copy(view),
               "x.copy()", view.copy),
    ]  # fmt: skip


def report() -> str:
    with threads(1):
        calls = call_rows()
    compileall.compile_dir(Path(tl.__file__).parent, quiet=1)  # As pip does, and did for NumPy.
    ours, numpy = (in_new_process("", f"import {name}") for name in ("tenloom", "numpy"))
    rows = [
        *calls,
        ["`import tenloom`", f"{ours:.3f} s", f"{ours / numpy:.2f}x the time of `import numpy`"],
    ]
    for label, sizes in [
        ("1024 x 1024 x 1024", "1024, 1024, 1024"),
        ("1023 x 1021 x 1019", "1023, 1021, 1019"),
        ("symbolic sizes", "*map(tl.te.var, 'mnk')"),
    ]:
        seconds = in_new_process("import tenloom as tl, gemm", f"tl.build(*gemm.gemm({sizes}))")
        rows.append([f"First build of the product, {label}", f"{seconds:.2f} s", ""])
    return table(["", "Time", "Beside its peer"], rows)


if __name__ == "__main__":
    print(report())
