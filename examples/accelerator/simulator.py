"""Loads simulator.c, where a real device would have its vendor's library."""

import ctypes
import functools
import os
import subprocess
import tempfile
from pathlib import Path


class Cycles(ctypes.Structure):
    """All the cycles, those in which each unit was busy, and those spent waiting for the DMA."""

    _fields_ = [(name, ctypes.c_int64) for name in ("total", "matrix", "vector", "dma", "stalled")]

    def __repr__(self):
        shares = (f"{x} {getattr(self, x) / max(self.total, 1):4.0%}" for x, _ in self._fields_[1:])
        return f"{self.total:9,} cycles: {', '.join(shares)}"


@functools.cache
def library():
    """Kernels find its functions by name, once it is loaded."""
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_suffix(".c"), Path(folder, "simulator.so")
        compiler = os.environ.get("CC", "cc")
        subprocess.run(
            [compiler, "-O2", "-shared", "-fPIC", source, "-o", built, "-lm"], check=True
        )
        return ctypes.CDLL(built, ctypes.RTLD_GLOBAL)


def simulate(function, *args):
    """What a call returns, and its cycles."""
    library().npu_reset()
    result = function(*args)
    cycles = Cycles.from_buffer_copy(Cycles.in_dll(library(), "npu_cycles"))
    if left := library().npu_reset():
        raise RuntimeError(f"nothing waited for {left} of the transfers")
    return result, cycles
