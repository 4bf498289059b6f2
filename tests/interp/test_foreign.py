import ctypes

import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.programs import buffer, indices, load, loop, ramp, store

from tenloom.errors import ArgumentError, BoundsError, TargetError
from tenloom.interp import Interpreter
from tenloom.ir import ops
from tenloom.ir.expr import Var
from tenloom.ir.foreign import Access, Address, ForeignCall, Language
from tenloom.ir.function import Function
from tenloom.ir.stmt import Allocate, Evaluate
from tenloom.runtime import register_func

i = Var("i")
B, S = buffer("B", 4), buffer("S", 4)


def python(function, *args, dtype="int32"):
    register_func("interp.test", function, override=True)
    return ForeignCall(dtype, Language.PYTHON, "interp.test", args)


def address(target, at, access, shape=None, strides=None):
    layout = None if shape is None else indices(shape) + indices(strides)
    return Address(target, indices(at), access, layout)


def run(*body, native=None):
    b = stale(4)
    Interpreter(Function("f", (B,), body), native)(b)
    return b.tolist()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8x2"])
def test_python_receives_views(dtype):
    X, Y = buffer("X", (4, 5), dtype), buffer("Y", 6, dtype)
    tile = address(X, (1, 2), Access.READ, (3, 2), (1, 5))
    out = address(Y, 0, Access.WRITE, (3, 2), (2, 1))
    f = Interpreter(Function("f", (X, Y), (Evaluate(python(lambda a, b: a.copyto(b), tile, out)),)))
    lanes = (2,) * (X.dtype.lanes > 1)
    x, y = whole((4, 5, *lanes), X.dtype.numpy), stale((6, *lanes), X.dtype.numpy)
    f(x, y)
    assert y.tolist() == x[1:3, 2:].swapaxes(0, 1).reshape(y.shape).tolist()
    assert f.stats.loads["X"] == f.stats.stores["Y"] == 6


def test_python_receives_plain_numbers_and_its_result_is_converted():
    seen = []

    def note(*args):
        seen.append(args)
        return 300

    call = python(note, i, ops.const(0.5), ops.const(True), dtype="uint8")
    assert run(loop(i, 1, store(B, i, call + call)))[0] == 88
    assert repr(seen) == "[(0, 0.5, True)]"


@pytest.mark.parametrize("number", [0, 1, 2, 0.5, np.array(4)])
def test_a_result_is_true_unless_it_is_zero(number):
    assert run(store(B, 0, python(lambda: number, dtype="bool")))[0] == bool(number)


@pytest.mark.parametrize("returned", ["3", [1, 2], float("nan"), float("inf")])
def test_a_result_that_is_no_number_is_refused(returned):
    with pytest.raises(ArgumentError, match="must return a scalar int32"):
        run(store(B, 0, python(lambda: returned)))


def test_an_exception_in_python_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        run(Evaluate(python(lambda: 1 / 0)))


def test_a_view_is_checked_like_any_access():
    def fill(*args):
        return Evaluate(python(lambda a: np.asarray(a).fill(1), address(*args)))

    some = Allocate(S), fill(S, 0, Access.READ | Access.WRITE, 2, 2)
    assert run(*some, store(B, 0, load(S, 2)))[0] == 1
    with pytest.raises(BoundsError, match=r"S\[1\] is read while still unwritten"):
        run(*some, store(B, 0, load(S, 1)))
    with pytest.raises(BoundsError, match=r"S\[0\] is read while still unwritten"):
        run(Allocate(S), fill(S, 0, Access.READ, 2, 1))
    with pytest.raises(BoundsError, match=r"B\[4\] is out of range"):
        run(fill(B, 2, Access.WRITE, 3, 1))
    with pytest.raises(BoundsError, match=r"race on B\[1\]"):
        run(loop(i, 2, fill(B, i, Access.WRITE, 2, 1), kind="parallel"))


def test_native_code_needs_the_hook():
    with pytest.raises(TargetError, match="'my_gemm'"):
        run(Evaluate(ForeignCall("int32", Language.C, "my_gemm", ())))


@pytest.mark.parametrize("layout", [(), (3, 1)])
def test_memory_behind_a_pointer_counts_as_written_from_there_on(layout):
    def native(call):
        return lambda pointer: setattr(ctypes.c_float.from_address(pointer), "value", 5)

    call = ForeignCall("int32", Language.C, "put", (address(S, 1, Access.WRITE, *layout),))
    start = Allocate(S), Evaluate(call)
    result = run(*start, store(B, ramp(0, 2), load(S, ramp(1, 2))), native=native)
    assert result[0] == 5
    assert np.isnan(result[1])
    with pytest.raises(BoundsError, match=r"S\[0\] is read while still unwritten"):
        run(*start, store(B, 0, load(S, 0)), native=native)


def test_an_intrinsic_takes_and_gives_vectors():
    call = ForeignCall("float32x4", Language.LLVM, "llvm.vector.reverse", (ramp(0, 4),))
    assert run(store(B, ramp(0, 4), call), native=lambda call: np.flip) == [3, 2, 1, 0]
