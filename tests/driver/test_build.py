import ast
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.both_targets import check, lines, next_line, refused, two_stages

import tenloom as tl
from tenloom import te

n = te.var("n")
A, B = te.placeholder((n,), name="A"), te.placeholder((n,), name="B")
C = te.compute(A.shape, lambda i: A[i] + B[i], name="C")
a, b = whole(9), whole(9, seed=1)


@pytest.fixture(scope="module", params=["llvm", "interp"])
def target(request):
    return request.param


@pytest.fixture(scope="module")
def add(target):
    s = te.create_schedule(C.op)
    outer, inner = s[C].split(C.op.axis[0], factor=4)
    s[C].parallel(outer)
    s[C].vectorize(inner)
    return tl.build(s, [A, B, C], target=target, target_host="llvm", name="add")


def test_lower_gives_a_module_that_prints_and_is_indexed_by_name():
    D = te.compute(A.shape, lambda i: A[i] + A[i], name="D")
    module = tl.lower(te.create_schedule(D.op), [A, D], name="add", simple_mode=True)
    assert list(module) == ["add"] and module.script() == str(module)
    assert str(module["add"]).strip() == lines("""
        @T.prim_func
        def add(var_A: T.handle, var_D: T.handle):
            n = T.index()
            A = T.match_buffer(var_A, (n,), "float32")
            D = T.match_buffer(var_D, (n,), "float32")
            for i in range(n):
                D[i] = A[i] + A[i]
    """)


def test_build_takes_a_lowered_module_or_function_or_a_list_of_modules(target):
    D = te.compute(A.shape, lambda i: A[i] * B[i], name="D")
    add = tl.lower(te.create_schedule(C.op), [A, B, C], name="add")
    multiply = tl.lower(te.create_schedule(D.op), [A, B, D], name="multiply")
    both = tl.build([add, multiply], target=target)
    for kernel, expected in [
        (tl.build(add, target), a + b),
        (tl.build(multiply["multiply"], target=tl.target.Target(target)), a * b),
        (both["add"], a + b),
        (both["multiply"], a * b),
    ]:
        c = stale(9)
        kernel(a, b, c)
        assert (c == expected).all()


def test_a_kernel_takes_nd_arrays_and_is_timed(add):
    device = tl.cpu(0)
    arrays = tl.nd.array(a, device), tl.nd.array(b, device), tl.nd.empty((9,), "float32", device)
    timing = add.time_evaluator(add.entry_name, device, number=2, repeat=3)(*arrays)
    assert add.entry_name == "add" and len(timing.results) == 3 and timing.mean > 0
    assert (arrays[2].numpy() == a + b).all()


def test_inputs_may_be_strided_unaligned_and_read_only(add):
    unaligned = np.frombuffer(b"." + b.tobytes(), "float32", offset=1)
    c = stale((9, 2))
    add(a[::-1], unaligned, c[:, 0])
    assert (c[:, 0] == a[::-1] + b).all() and (c[:, 1] == 77).all()


def test_pytorch_tensors_are_taken_as_they_are(add):
    torch = pytest.importorskip("torch")
    c = torch.empty(9)
    add(torch.from_numpy(a), b, c)
    assert (c.numpy() == a + b).all()


BAD_CALLS = {
    "count": (lambda c: (a, c), ["3 arguments", "2"]),
    "dtype": (lambda c: (a, b.astype("float64"), c), ["'B'", "float32", "float64"]),
    "rank": (lambda c: (a, b.reshape(3, 3), c), ["'B'", "(3, 3)"]),
    "shape": (lambda c: (a, b[:8], c), ["'B'", "(9,)", "(8,)"]),
    "a list": (lambda c: (a, list(b), c), ["'B'", "list"]),
    "read-only": (lambda c: (a, b, np.broadcast_to(c, 9)), ["'C'", "read-only"]),
}


@pytest.mark.parametrize(("arguments", "phrases"), BAD_CALLS.values(), ids=BAD_CALLS)
def test_a_wrong_call_writes_nothing(add, arguments, phrases):
    c = stale(9)
    with refused(tl.ArgumentError, *phrases, next_line()):
        add(*arguments(c))
    assert (c == 77).all()


def test_callers_on_several_threads_share_a_kernel(add):
    def call(shift):
        c = stale(9)
        add(a + shift, b, c)
        return c

    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(list(pool.map(call, range(40))), np.add.outer(range(40), a + b))


@pytest.mark.parametrize("name", ["two words", 'quo"te\\', "für", "for", "T", "", "A", "a\nb"])
def test_any_name_stays_a_name(name):
    X = te.placeholder((te.var(name),), name=name)
    k = te.reduce_axis((0, X.shape[0]), name=name)
    Y = te.compute(X.shape, lambda *i: te.sum(X[k], axis=k), name=name, varargs_names=[name])
    Z = te.compute(X.shape, lambda i: Y[i] + A[0], name=name)
    check(None, {X: a, A: b}, {Z: np.full(9, a.sum() + b[0])})
    assert ast.parse(str(tl.lower(te.create_schedule(Z.op), [X, A, Z], name=name))).body


def test_building_leaves_the_schedule_free_to_change():
    X, Y, Z = two_stages()
    s, x = te.create_schedule(Z.op), whole((13, 11))
    assert "B" in check(s, {X: x}, {Z: 2 * x + 2}).stores
    s[Y].compute_inline()
    assert "B" not in check(s, {X: x}, {Z: 2 * x + 2}).stores


def test_what_cannot_be_built_is_refused():
    s = te.create_schedule(C.op)
    with refused(tl.ArgumentError, "te.create_schedule", next_line()):
        tl.lower(C, [A, B, C])
    with refused(tl.ArgumentError, "Pass a schedule", next_line()):
        tl.build(C, [A, B, C])
    with refused(tl.ArgumentError, "Pass a list", next_line()):
        tl.build(s, "llvm")
    with refused(tl.TargetError, "'lvm'", "llvm", next_line()):
        tl.build(s, [A, B, C], "lvm")
    assert tl.TVMError is tl.TenloomError and issubclass(tl.TenloomError, RuntimeError)


SCRIPT = """
import sys
import tenloom as tl
from tenloom import te
assert "llvmlite" not in sys.modules
A = te.placeholder((te.var("m"), te.var("n")), name="A")
B = te.compute(A.shape, lambda i, j: A[i, j] + A[0, j], name="B")
C = te.compute(A.shape, lambda i, j: B[i, j] * B[i, 0], name="C")
s = te.create_schedule(C.op)
outer, inner = s[C].split(s[C].fuse(*C.op.axis), factor=8)
s[C].parallel(outer)
s[B].compute_at(s[C], outer)
print(tl.build(s, [A, C]).get_source("asm"))
"""


def test_llvm_is_loaded_late_and_every_process_makes_the_same_code():
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", SCRIPT], env=os.environ | {"PYTHONHASHSEED": x}
        )
        for x in "12"
    )
    assert first == second and b"default_function" in first


def test_importing_and_building_leave_the_slow_libraries_alone():
    program = """
import sys
import tenloom as tl
assert not {"llvmlite", "ml_dtypes"} & set(sys.modules)
A = tl.te.placeholder((3, 4))
k = tl.te.reduce_axis((0, 4))
B = tl.te.compute((3,), lambda i: tl.te.max(A[i, k], axis=k))
tl.build(tl.te.create_schedule(B.op), [A, B])
assert "ml_dtypes" not in sys.modules
assert all(hasattr(tl, name) for name in tl.__all__)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
