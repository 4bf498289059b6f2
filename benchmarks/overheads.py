"""What it costs to import tenloom, to build a kernel and to call one."""

from __future__ import annotations

import compileall
import subprocess
import sys
from pathlib import Path

import numpy as np
from harness import best_times, table

import tenloom as tl
from tenloom import te

EXAMPLES = Path(__file__).parents[1] / "examples"


def in_new_process(setup: str, statement: str, repeats: int = 7) -> float:
    """The least time that `statement` takes in a process that has only run `setup`."""
    timed = f"{setup}\nimport time\nt = time.perf_counter()\n{statement}\n"
    command = [sys.executable, "-c", timed + "print(time.perf_counter() - t)"]
    return min(float(subprocess.check_output(command, cwd=EXAMPLES)) for _ in range(repeats))


def call_times() -> dict[str, float]:
    n = te.var("n")
    X, Y = te.placeholder((n,), name="X"), te.placeholder((n,), name="Y")
    Sum = te.compute((n,), lambda i: X[i] + Y[i], name="Sum")
    kernel = tl.build(te.create_schedule(Sum.op), [X, Y, Sum])
    x, y, out = np.random.default_rng(0).random((3, 8), dtype="float32")
    kernel(x, y, out)
    np.testing.assert_array_equal(out, x + y)
    return best_times({"tenloom": lambda: kernel(x, y, out), "numpy": lambda: np.add(x, y, out)})


def report() -> str:
    call = call_times()
    compileall.compile_dir(Path(tl.__file__).parent, quiet=1)  # As pip does, and did for NumPy.
    ours, numpy = (in_new_process("", f"import {name}") for name in ("tenloom", "numpy"))
    rows = [
        [
            "Call, adding 8 elements",
            f"{call['tenloom'] * 1e6:.2f} µs",
            f"{call['tenloom'] / call['numpy']:.2f}x the time of `np.add(x, y, out)`",
        ],
        ["`import tenloom`", f"{ours:.3f} s", f"{ours / numpy:.2f}x the time of `import numpy`"],
    ]
    for label, sizes in [
        ("1024 x 1024 x 1024", "1024, 1024, 1024"),
        ("1023 x 1021 x 1019", "1023, 1021, 1019"),
        ("symbolic sizes", "*map(tl.te.var, 'mnk')"),
    ]:
        seconds = in_new_process("import tenloom as tl, gemm", f"tl.build(*gemm.gemm({sizes}))")
        rows.append([f"First build of the product, {label}", f"{seconds:.2f} s", ""])
    return table(["", "Time", "Beside NumPy"], rows)


if __name__ == "__main__":
    print(report())
