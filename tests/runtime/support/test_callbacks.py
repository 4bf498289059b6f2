import functools
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.runtime_programs import (
    buffer,
    compiled,
    function,
    index,
    load,
    loop,
    store,
    vector_add,
)
from numpy.testing import assert_array_equal

from tenloom import nd, runtime
from tenloom.errors import ArgumentError
from tenloom.ir import ops
from tenloom.ir.dtype import as_dtype
from tenloom.ir.foreign import Access, Address, ForeignCall, Language
from tenloom.ir.stmt import Allocate, Evaluate, LoopKind


def python(name, *args, dtype="int32", using=None):
    if using:
        runtime.register_func(name, using, override=True)
    return ForeignCall(as_dtype(dtype), Language.PYTHON, name, args)


def view(source, start, shape, strides, access=Access.READ):
    return Address(source, (index(start),), access, tuple(map(index, [*shape, *strides])))


def test_a_function_is_registered_by_name_or_as_a_decorator():
    @runtime.register_func
    def registered_bare():
        pass

    @runtime.register_func("test.named")
    def named():
        pass

    assert runtime.get_global_func("registered_bare") is registered_bare
    assert runtime.get_global_func("test.named") is named
    assert runtime.get_global_func("test.absent", allow_missing=True) is None
    with pytest.raises(ArgumentError, match=r"'test.named'.*\n.*override=True"):
        runtime.register_func("test.named", print)
    with pytest.raises(ArgumentError, match="Give a name"):
        runtime.register_func(functools.partial(print))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("bool", True), ("int8", -5), ("uint64", 2**64 - 1), ("float16", -1.5), ("float64", 0.1)],
)
def test_scalars_reach_the_function_and_come_back(dtype, value):
    seen, out = [], buffer("Out", 1, dtype=dtype)
    echo = python(
        "test.echo", ops.const(value, dtype), dtype=dtype, using=lambda x: seen.append(x) or x
    )
    result = np.zeros(1, dtype)
    compiled(function([out], store(out, 0, echo)))(result)
    assert [(type(x), x) for x in seen] == [(type(value), value)]
    assert result.item() == value


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int16x2"])
def test_arrays_are_views_with_the_given_layout(dtype):
    a, out = buffer("A", 3, 4, dtype=dtype), buffer("Out", 3, 2, dtype=dtype)
    tile, whole = view(a, 5, [3, 2], [1, 4]), view(out, 0, [3, 2], [2, 1], Access.WRITE)
    copy = python("test.copy", tile, whole, using=lambda x, y: x.copyto(y))
    kind = as_dtype(dtype)
    source = np.arange(12 * kind.lanes).astype(kind.numpy).reshape(3, 4, -1).squeeze()
    result = np.zeros_like(source[:, :2])
    compiled(function([a, out], Evaluate(copy)))(source, result)
    assert_array_equal(result, source[1:, 1:].swapaxes(0, 1))


def test_an_input_cannot_be_written():
    a = buffer("A", 1)
    write = python("test.write", view(a, 0, [1], [1]), using=lambda x: x.copyfrom([1]))
    with pytest.raises(ArgumentError, match="read-only"):
        compiled(function([a], Evaluate(write)))(np.zeros(1, "float32"))


def test_an_array_that_is_kept_outlives_the_scratch():
    kept, scratch = [], buffer("Scratch", 1)
    keep = Evaluate(python("test.keep", view(scratch, 0, [], []), using=kept.append))
    compiled(function([], loop(3, lambda i: [Allocate(scratch), store(scratch, 0, i), keep])))()
    assert [x.numpy() for x in kept] == [0, 1, 2]


def test_the_name_is_looked_up_at_each_call():
    out, result = buffer("Out", 1, dtype="int32"), np.zeros(1, "int32")
    kernel = compiled(function([out], store(out, 0, python("test.late"))))
    with pytest.raises(ArgumentError, match=r"no function is registered as 'test\.late'"):
        kernel(result)
    runtime.register_func("test.late", lambda: "seven")
    with pytest.raises(ArgumentError, match=r"'test\.late' must return a scalar int32, .* str"):
        kernel(result)
    runtime.register_func("test.late", lambda: np.int8(7), override=True)
    kernel(result)
    assert result[0] == 7


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
def test_a_result_that_is_no_integer_matters_only_where_it_is_used(value):
    out, call = buffer("Out", 1, dtype="int32"), python("test.odd", using=lambda: value)
    compiled(function([], Evaluate(call)))()
    with pytest.raises(ArgumentError, match=f"must return a scalar int32, but returned {value}"):
        compiled(function([out], store(out, 0, call)))(np.zeros(1, "int32"))


def test_an_exception_on_a_worker_reaches_the_caller_as_itself(set_threads):
    set_threads(2)
    error, raised = KeyboardInterrupt("from a worker"), threading.Event()

    def fail_on_worker():
        if threading.current_thread() is threading.main_thread():
            assert raised.wait(60)
        else:
            raised.set()
            raise error

    call = Evaluate(python("test.fail", using=fail_on_worker))
    with pytest.raises(KeyboardInterrupt) as caught:
        compiled(function([], loop(100, lambda i: [call], LoopKind.PARALLEL)))()
    assert caught.value is error


def test_concurrent_callers_each_get_their_own_exception():
    def fail(x):
        raise ValueError(int(x.numpy()))

    a = buffer("A")
    kernel = compiled(function([a], Evaluate(python("test.own", view(a, 0, [], []), using=fail))))
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(kernel, np.float32(k)) for k in range(200)]
    assert [call.exception().args for call in calls] == [(k,) for k in range(200)]


def test_a_function_may_call_a_parallel_kernel_from_a_parallel_loop(set_threads):
    set_threads(3)
    add = compiled(vector_add(kind=LoopKind.PARALLEL))
    a, out = buffer("A", 9, 50), buffer("Out", 9, 50)

    def row(i):
        rows = view(a, i * 50, [50], [1]), view(out, i * 50, [50], [1], Access.WRITE)
        return [Evaluate(python("test.double", *rows, using=lambda x, y: add(x, x, y)))]

    source = np.arange(450, dtype="float32").reshape(9, 50)
    result = np.zeros_like(source)
    compiled(function([a, out], loop(9, row, LoopKind.PARALLEL)))(source, result)
    assert_array_equal(result, 2 * source)


VIEWS = [np.asarray, np.from_dlpack, lambda x: nd.from_dlpack(x).memory]


@pytest.mark.parametrize("take", VIEWS)
def test_a_view_that_is_kept_outlives_the_scratch(take):
    kept, scratch = [], buffer("Scratch", 1)
    keep = python("test.keep", view(scratch, 0, [], []), using=lambda x: kept.append(take(x)))
    body = loop(3, lambda i: [Allocate(scratch), store(scratch, 0, i), Evaluate(keep)])
    compiled(function([], body))()
    assert kept == [0, 1, 2]


@pytest.mark.parametrize("take", VIEWS)
def test_a_view_that_is_kept_holds_on_to_an_argument(take):
    kept, a = [], buffer("A", 4)
    keep = python("test.keep", view(a, 1, [2], [2]), using=lambda x: kept.append(take(x)))
    given = np.arange(4, dtype="float32")
    alive = weakref.ref(given)
    compiled(function([a], Evaluate(keep)))(given)
    del given
    assert alive() is not None and kept[0].tolist() == [1, 3]


@pytest.mark.parametrize("take", VIEWS)
def test_writes_through_views_of_scratch_reach_it_and_each_other(take):
    def running_sum(before, after):
        before, after = take(before), take(after)
        for i in range(3):
            after[i] += before[i]

    scratch, out = buffer("Scratch", 4), buffer("Out", 4)
    parts = view(scratch, 0, [3], [1]), view(scratch, 1, [3], [1], Access.READ | Access.WRITE)
    body = [Allocate(scratch), loop(4, lambda i: [store(scratch, i, i)])]
    body += [Evaluate(python("test.sum", *parts, using=running_sum))]
    body += [loop(4, lambda i: [store(out, i, load(scratch, i))])]
    result = np.zeros(4, "float32")
    compiled(function([out], *body))(result)
    assert_array_equal(result, np.arange(4).cumsum())
