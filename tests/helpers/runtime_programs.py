"""Small flat functions, written by hand, for testing the runtime."""

import os
import subprocess
import sys
import textwrap

from tenloom.driver.kernel import compile_function
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX, as_dtype
from tenloom.ir.expr import ZERO, Load, SizeVar, Var
from tenloom.ir.function import Function
from tenloom.ir.stmt import For, LoopKind, Store
from tenloom.target import Target


def index(value):
    return ops.astype(value, INDEX)


def buffer(name, *shape, dtype="float32"):
    return Buffer(name, as_dtype(dtype), tuple(map(index, shape)))


def load(source, *indices):
    return Load(source, tuple(map(index, indices)))


def store(target, position, value):
    return Store(target, (index(position),), ops.astype(value, target.dtype))


def loop(stop, body, kind=LoopKind.SERIAL):
    i = Var("i")
    return For(i, ZERO, index(stop), tuple(body(i)), kind)


def function(params, *body, name="f"):
    return Function(name, tuple(params), body)


def compiled(program, target="llvm"):
    return compile_function(program, Target(target))


def vector_add(dtype="float32", kind=LoopKind.SERIAL, name="add"):
    n = SizeVar("n")
    a, b, c = (buffer(x, n, dtype=dtype) for x in "ABC")
    body = loop(n, lambda i: [store(c, i, load(a, i) + load(b, i))], kind)
    return function([a, b, c], body, name=name)


def report_sizes(params):
    """A function with one more parameter, which receives the sizes in order of creation."""
    sizes = function(params).sizes
    out = buffer("Sizes", len(sizes), dtype="int64")
    return function([*params, out], *(store(out, k, size) for k, size in enumerate(sizes)))


def run_script(text, **environment):
    """What a script prints in a process of its own, which must exit cleanly."""
    result = subprocess.run(
        [sys.executable, "-c", "from helpers.runtime_programs import *\n" + textwrap.dedent(text)],
        cwd=os.path.dirname(os.path.dirname(__file__)),
        env={k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")} | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()
