"""Runs flat functions through the LLVM back end alone, with a stand-in for the runtime."""

import ctypes
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

from tenloom.codegen.llvm import compile_ir, emit_kernel
from tenloom.codegen.llvm.values import memory_type
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX, as_dtype
from tenloom.ir.expr import IntImm
from tenloom.ir.function import Function
from tenloom.runtime.support.jit import load_object
from tenloom.target import Target

X86 = "llvm -mtriple=x86_64-linux-gnu"
AVX2 = f"{X86} -mcpu=haswell"
AVX512 = f"{X86} -mcpu=cascadelake"
ARM = "llvm -mtriple=aarch64-linux-gnu"
# The baseline x86 has no float16 conversions, no masked accesses and no fused multiply-add.
MACHINES = [
    pytest.param("llvm", id="host"),
    pytest.param(X86, id="x86"),
    pytest.param(ARM, id="arm"),
]

_POINTER, _I32, _I64 = ctypes.c_void_p, ctypes.c_int32, ctypes.c_int64
_DRIVER = """
#include <stdio.h>
#include <stdlib.h>
int run(void **args, long *failure);
void *tenloom_alloc(long bytes) { return aligned_alloc(64, (bytes + 63) / 64 * 64); }
void tenloom_free(void *memory) { free(memory); }
int tenloom_parallel_for(int task(void *, long, long), void *closure, long count) {
  return task(closure, count / 2, count) || (count > 1 && task(closure, 0, count / 2));
}
int main(int argc, char **argv) {
  void *args[argc];
  long failure[16] = {0};
  for (int i = 1; i < argc; i++) fread(args[i] = malloc(atol(argv[i])), 1, atol(argv[i]), stdin);
  int status = run(args + 1, failure);
  for (int i = 1; i < argc; i++) fwrite(args[i], 1, atol(argv[i]), stdout);
  return status;
}
"""


def index(value):
    return IntImm(INDEX, value) if isinstance(value, int) else value


def buffer(name, dtype, *shape):
    return Buffer(name, as_dtype(dtype), tuple(map(index, shape)))


def function(params, *body, imports=()):
    return Function("kernel", tuple(params), body, imports)


def compiled(kernel, spec):
    return compile_ir(emit_kernel(kernel, Target(spec)).text, Target(spec))


@dataclass
class Outcome:
    """What a call did. The allocator refuses any request over `limit`."""

    limit: int = 1 << 30
    status: int = 0
    failure: list = field(default_factory=list)
    requests: list = field(default_factory=list)
    live: dict = field(default_factory=dict)
    peak: int = 0
    tasks: list = field(default_factory=list)

    def alloc(self, size):
        self.requests.append(size)
        if size > self.limit:
            return None
        memory = np.full(size + 64, 0xAB, "uint8")
        address = memory.ctypes.data + -memory.ctypes.data % 64
        self.live[address] = memory
        self.peak = max(self.peak, len(self.live))
        return address

    def free(self, address):
        del self.live[address]

    def parallel_for(self, task, closure, count):
        """Two tasks, the later one first."""
        call = ctypes.CFUNCTYPE(_I32, _POINTER, _I64, _I64)(task)
        parts = [(count // 2, count)] + [(0, count // 2)] * (count > 1)
        self.tasks += parts
        return max(call(closure, *part) for part in parts)


def run(kernel, *args, on="llvm", limit=1 << 30, python=None):
    """Call with the parameters and then the sizes. Skips the test if nothing here runs `on`."""
    target = Target(on)
    tools = shutil.which("qemu-aarch64") and shutil.which("aarch64-linux-gnu-gcc")
    if not (target.runs_here or (target.architecture == "aarch64" and tools)):
        pytest.skip(f"cannot run {on}")
    params = (*kernel.params, *kernel.sizes)
    arrays = [np.asarray(arg, param.dtype.numpy) for param, arg in zip(params, args, strict=True)]
    source = emit_kernel(kernel, target)
    code = compile_ir(source.text + _wrapper(params, source.symbol), target).object_code
    if not target.runs_here:
        return _emulate(code, arrays)
    outcome = Outcome(limit)
    runtime = {
        "tenloom_alloc": ctypes.CFUNCTYPE(_POINTER, _I64)(outcome.alloc),
        "tenloom_free": ctypes.CFUNCTYPE(None, _POINTER)(outcome.free),
        "tenloom_parallel_for": ctypes.CFUNCTYPE(_I32, _POINTER, _POINTER, _I64)(
            outcome.parallel_for
        ),
        "tenloom_call_python": ctypes.CFUNCTYPE(_I32, _POINTER, _I64, ctypes.POINTER(_I64))(
            lambda failure, site, slots: python(source.python_calls[site], slots)
        ),
    }
    addresses = {name: ctypes.cast(callback, _POINTER).value for name, callback in runtime.items()}
    library = load_object(code, ["run"], addresses)
    pointers, failure = (_POINTER * len(arrays))(*(x.ctypes.data for x in arrays)), (_I64 * 16)()
    outcome.status = ctypes.CFUNCTYPE(_I32, _POINTER, _POINTER)(library["run"])(pointers, failure)
    outcome.failure = list(failure)
    assert not outcome.live, "scratch was not freed"
    return outcome


def _wrapper(params, symbol):
    lines, args = [], []
    for n, param in enumerate(params):
        lines.append(f"%slot{n} = getelementptr ptr, ptr %args, i64 {n}")
        lines.append(f"%p{n} = load ptr, ptr %slot{n}")
        if isinstance(param, Buffer):
            args.append(f"ptr %p{n}")
        else:
            lines.append(f"%v{n} = load {memory_type(param.dtype)}, ptr %p{n}")
            args.append(f"{memory_type(param.dtype)} %v{n}")
    lines.append(f"%status = call i32 @{symbol}({', '.join([*args, 'ptr %failure'])})")
    return "define i32 @run(ptr %args, ptr %failure) {\n" + "\n".join(lines) + "\nret i32 %status }"


def _emulate(code, arrays):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.o").write_bytes(code)
        Path(folder, "main.c").write_text(_DRIVER)
        link = ["aarch64-linux-gnu-gcc", "-static", "main.c", "kernel.o", "-lm"]
        subprocess.run(link, cwd=folder, check=True)
        output = subprocess.run(
            ["qemu-aarch64", "./a.out", *(str(array.nbytes) for array in arrays)],
            input=b"".join(array.tobytes() for array in arrays),
            cwd=folder,
            stdout=subprocess.PIPE,
            check=True,
        ).stdout
    for array in arrays:
        array[...] = np.frombuffer(output, array.dtype, array.size).reshape(array.shape)
        output = output[array.nbytes :]
    return Outcome()
