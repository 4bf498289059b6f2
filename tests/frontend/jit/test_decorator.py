import functools
import math
import pickle
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pytest
from helpers import gpus
from helpers.arrays import whole
from numpy.testing import assert_allclose, assert_array_equal

import tenloom as tl
from tenloom import te, topi
from tenloom.auto.building import kernels, scheduling
from tenloom.lowering.pipeline import loop_function


@pytest.fixture(autouse=True)
def builds(tmp_path, monkeypatch):
    """The schedules that are built, starting from an empty cache."""
    monkeypatch.setenv("TENLOOM_CACHE_DIR", str(tmp_path))
    schedules = []

    def loops(schedule, *args):
        schedules.append(schedule)
        return loop_function(schedule, *args)

    monkeypatch.setattr(scheduling, "loop_function", loops)
    return schedules


def product(A, B):
    k = te.reduce_axis((0, A.shape[1]), name="k")
    return te.compute((A.shape[0], B.shape[1]), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k))


@tl.jit
def add(A, B):
    """The sum."""
    return A + B


def test_each_shape_dtype_and_layout_is_built_once(builds):
    f = tl.jit(lambda A, B: A - B)
    for shape, dtype in [((3,), "float32"), ((3,), "int8"), ((2, 3), "float32")] * 2:
        a, b = whole(shape).astype(dtype), whole((3,), seed=1).astype(dtype)
        for result in f(a, b), f(B=b, A=a), f(a[..., ::-1], b[::-1])[..., ::-1]:
            assert type(result) is np.ndarray
            assert_array_equal(result, a - b, strict=True)
    assert len(builds) == 3 * 2


def test_results_are_new_arrays_and_large_ones_are_aligned():
    a = whole((10_000,))
    first, second = add(a, a), add(a, -a)
    assert_array_equal(first, 2 * a)
    assert not second.any() and first.ctypes.data % 64 == 0


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64"])
def test_pytorch_tensors_give_pytorch_tensors(dtype):
    torch = pytest.importorskip("torch")
    a = torch.arange(6).reshape(2, 3).to(getattr(torch, dtype))
    f = tl.jit(lambda A: (A + A, topi.greater(A, 2)))
    for x in a, a, a.T:
        torch.testing.assert_close(f(x), (x + x, x > 2))


def test_tenloom_arrays_stay_on_their_device():
    a = whole((5,))
    for device in tl.cpu, gpus.opencl:
        result = add(*[tl.nd.array(a, device())] * 2)
        assert result.device == device()
        assert_array_equal(result.numpy(), 2 * a)


def test_any_dlpack_tensor_is_taken():
    class Foreign:
        def __dlpack__(self, **options):
            return np.float32([1, 2]).__dlpack__(**options)

    assert_array_equal(add(Foreign(), Foreign()), [2, 4])


def test_out_is_filled_returned_and_checked():
    a, out = whole((4,)), np.zeros(8, "float32")[::2]
    assert add(a, a, out=out) is out and add(a, a, out=(out,)) is out
    assert_array_equal(out, 2 * a)
    for bad, message in (out[:3], "shape"), (np.zeros(4), "dtype"), ((), "0 arr"):
        with pytest.raises(tl.ArgumentError, match=message):
            add(a, a, out=bad)
    assert_array_equal(a, whole((4,)))


def test_out_may_overlap_an_input():
    flip, a = tl.jit(lambda A: topi.flip(A) + A), np.arange(41, dtype="float32")
    assert_array_equal(flip(a[:-1], out=[a[1:]]), np.full(40, 39))
    both, a = tl.jit(lambda A, B: (B + 1, A + 1)), np.float32([[0], [5]])
    both(*a, out=tuple(a))
    assert_array_equal(a, [[6], [1]])
    with pytest.raises(tl.ArgumentError, match="overlaps"):
        both(*a, out=(a[0], a[0]))
    for device in tl.cpu, gpus.opencl:
        x = tl.nd.array(np.float32([1, 2, 4]), device())
        assert_array_equal(flip(x, out=x).numpy(), [5, 4, 5])


def test_a_float_keeps_its_precision_in_a_float64_result():
    f = tl.jit(lambda A, x: topi.full(A.shape, "float64", x))
    assert f(np.ones(1, "float32"), 0.1)[0] == 0.1


def test_several_outputs_come_back_as_they_were_returned():
    Parts = namedtuple("Parts", "same double again first")

    @tl.jit
    def parts(A):
        Double = A * 2
        return Parts(A, Double, Double, A[0] + 1)

    a, out = whole((4,)), np.zeros(4, "float32")
    result = parts(a, out=(None, out, None, None))
    assert result.double is out and result.same is not a
    for got, expected in zip(result, [a, 2 * a, 2 * a, a[0] + 1], strict=True):
        assert_array_equal(got, expected)
    assert type(tl.jit(lambda A: [A + 1])(a)) is list


def test_lists_of_arrays_and_constants_reach_the_function():
    @tl.jit
    def join(parts, *more, axis=0, **options):
        return options["then"](topi.concatenate([*parts, *more], axis))

    a, b = whole((2, 2)), whole((2, 2), seed=1)
    for axis in 0, np.int64(1):
        result = join([a, b], a, then=topi.negative, axis=axis)
        assert_array_equal(result, -np.concatenate([a, b, a], axis))


def test_constants_that_are_equal_but_of_other_types_are_told_apart():
    f = tl.jit(lambda A, kinds: A + len(repr(kinds[0])))
    a = np.zeros(1, "int32")
    assert [f(a, (x,))[0] for x in (1, 1.0, True, 0.0, -0.0)] == [1, 3, 4, 3, 4]


@dataclass(frozen=True)
class Options:
    shown: object
    hidden: object = field(default=None, compare=False)


@pytest.mark.parametrize(
    "wrap", [Options, lambda x: Options((x,)), lambda x: Options(0, [x]), lambda x: frozenset([x])]
)
def test_what_equality_overlooks_inside_a_constant_is_told_apart(wrap):
    f, a = tl.jit(lambda A, x: A + len(repr(x)), target="interp"), np.zeros(1, "int32")
    for x in map(wrap, (1, 1.0, True, 0.0, -0.0)):
        assert f(a, x) == len(repr(x))


def test_equal_dataclasses_share_a_trace():
    runs = []
    f = tl.jit(lambda A, x: runs.append(1) or A * x.hidden, target="interp")
    assert [f(np.ones(1), Options((1, "a"), float("2"))) for _ in range(2)] == [2, 2]
    assert runs == [1]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-7), ("float64", 1e-15)])
def test_one_build_serves_every_float_at_pythons_precision(dtype, tolerance, builds):
    f = tl.jit(lambda A, decay: (1 - decay) * A)
    a = np.arange(1, 5, dtype=dtype)
    for decay in 0.9999, 0.1, np.float32(0.5), np.float64(3):
        result = f(a, decay)
        assert result.dtype == dtype
        assert_allclose(result, (1 - float(decay)) * a, rtol=tolerance)
    assert len(builds) == 1


def matching(A, x):
    match x:
        case float():
            return A * x
    return A


def forgiving(A, x):
    try:
        return A * float(x)
    except TypeError:
        return A


factor = functools.singledispatch(lambda x: 1)
factor.register(float, lambda x: x)


@pytest.mark.parametrize(
    "function",
    [
        lambda A, x: A + 1 if x == 0 else A + x,
        lambda A, x: A * x if x else A,
        lambda A, x: A * x if isinstance(x, float) else A,
        lambda A, x: A * x if x.__class__ is float else A,
        lambda A, x: A if hasattr(x, "dtype") else A * x,
        lambda A, x: A * factor(x),
        matching,
        forgiving,
        lambda A, x: A * max(x, 0.05),
        lambda A, x: A * math.sqrt(x),
        lambda A, x: A.astype("float64") * x,
    ],
)
def test_a_float_becomes_a_constant_where_a_variable_would_mean_something_else(function):
    f, a = tl.jit(function), np.float32([1, 2])
    for x in 0.0, 0.1, 0.0:
        assert_array_equal(f(a, x), function(a, x), strict=True)


def test_named_axes_share_one_build_and_must_agree(builds, monkeypatch):
    monkeypatch.setattr(scheduling, "scheduled", lambda outputs, *_: te.create_schedule(outputs))
    f = tl.jit(product, symbolic={"A": ("m", "k"), "B": ("k", te.var("n"))})
    for m, k, n in (4, 4, 4), (1, 7, 33), (0, 2, 3), (2, 0, 3):
        a, b = whole((m, k)), whole((k, n), seed=1)
        assert_array_equal(f(a, b), a @ b)
    assert len(builds) == 1
    with pytest.raises(tl.ArgumentError, match="'k' is 3"):
        f(whole((2, 3)), whole((4, 2)))


@pytest.mark.parametrize("symbolic", [True, ["A", "B"], {"A": 0, "B": {-2: True}}, {0: 0, 1: 0}])
def test_unnamed_axes_of_one_length_are_one_variable(symbolic, builds):
    f = tl.jit(lambda A, B: topi.sum(A * B, axis=1), symbolic=symbolic)
    for rows in 5, 9, 2:
        a, b = whole((rows, 3)), whole((rows, 1), seed=1)
        assert_array_equal(f(a, b), (a * b).sum(axis=1))
    assert len(builds) == 1


def test_a_symbolic_integer_may_give_the_shape(builds):
    f = tl.jit(lambda n: te.compute((2 * n - 1,), lambda i: i + n), symbolic="n")
    for n in 3, 0, 5:
        assert_array_equal(f(n), np.arange(2 * n - 1) + n)
    assert len(builds) == 1


def test_a_symbolic_integer_may_be_of_any_size(builds):
    f = tl.jit(lambda A, n: A * n + n // 7, symbolic="n")
    for n in 3, -(2**31), 2**31, -(2**50), 2**63:
        assert_allclose(f(np.ones(1), n), n + n // 7, rtol=1e-15)
    assert len(builds) == 3


def test_a_symbolic_axis_may_be_longer_than_int32_holds():
    f = tl.jit(lambda A: te.compute((), lambda: A.shape[0] + 1), symbolic=True)
    for n in 5, 2**31 + 5:
        assert f(np.empty((n, 0), "int8")) == n + 1


@pytest.mark.parametrize("power", [lambda n: n * n, lambda n: n**3 // 7, lambda n: 1 << n % 60])
def test_arithmetic_on_a_symbolic_integer_does_not_wrap(power):
    f = tl.jit(lambda A, n: A * power(n), symbolic="n", target="interp")
    for n in 5, 100_003, 6:
        assert f(np.ones(1, "int32"), n) == power(n)
    assert f.build(np.ones(1, "int32"), 5) is f.build(np.ones(1, "int32"), 6)


def test_marking_a_shape_symbolic_does_not_change_a_branch():
    def function(X):
        return X * 2 if X.shape[0] % 2 == 0 else X * 3

    assert_array_equal(tl.jit(function)(np.ones(4)), [2] * 4)
    with pytest.raises(tl.DefinitionError, match="if_then_else"):
        tl.jit(function, symbolic=True)(np.ones(4))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "uint8"])
def test_one_build_serves_every_float_beside_tensors_of_mixed_types(dtype, builds):
    def function(A, x):
        return A * (1 - x), A.astype("float64") / te.sqrt(x), topi.greater(A, x * 10)

    f, a = tl.jit(function, target="interp"), np.array([1, 2, 7], dtype)
    results = {x: f(a, x) for x in (0.1, 0.9999)}
    assert len(builds) == 1
    for x, result in results.items():
        assert_allclose(result[1], a.astype("float64") / math.sqrt(x), rtol=1e-15)
        literal = tl.jit(lambda A: function(A, x), target="interp")(a)
        for got, expected in zip(result, literal, strict=True):
            assert_array_equal(got, expected, strict=True)


GAINS = {3: 2}


@pytest.mark.parametrize(
    "function",
    [
        lambda A, n: A * (2 if n in {3, 5} else 1),
        lambda A, n: A * {3: 2}.get(n, 1),
        lambda A, n: A * {3: 2, 5: 2}.get(n, 1),
        lambda A, n: A * GAINS.get(n, 1),
        lambda A, n: A * (2 if isinstance(n, int) else 1) / (A.shape[0] - 2),
    ],
)
def test_a_mark_is_set_aside_where_python_could_tell_a_variable_from_a_number(function):
    f = tl.jit(function, symbolic=["A", "n"], target="interp")
    assert [f(np.ones(n), n)[0] for n in (3, 4)] == [2, 1]


def test_a_function_under_jit_is_still_a_function():
    class Layer:
        @tl.jit
        def forward(self, A):
            return add(A, A) + 1

    assert_array_equal(Layer().forward(np.ones(2)), [3, 3])
    assert (add.__name__, add.__doc__) == ("add", "The sum.")


def test_it_pickles_by_name(monkeypatch):
    monkeypatch.setattr(add, "__module__", "math")
    monkeypatch.setattr(math, "add", add, raising=False)
    assert pickle.loads(pickle.dumps(add)) is add


def test_the_disk_knows_a_program_by_its_definition(builds):
    a = np.ones(2, "float32")
    assert [tl.jit(lambda A: A * scale)(a)[0] for scale in (2, 3, 2)] == [2, 3, 2]
    assert len(builds) == 2


def test_where_a_function_is_written_matters_only_to_its_errors(builds):
    a, bad = np.ones(2), np.int32([5])
    tl.jit(lambda A: -A)(a)
    tl.jit(lambda A: -A)(a)
    assert len(builds) == 1
    first = tl.jit(lambda A, At: te.compute(At.shape, lambda i: A[At[i]]))
    second = tl.jit(lambda A, At: te.compute(At.shape, lambda i: A[At[i]]))
    for f in first, second, first, second:
        f.cache_clear()
        with pytest.raises(tl.BoundsError, match=f"py:{f.__wrapped__.__code__.co_firstlineno}"):
            f(a, bad)
    assert len(builds) == 2


@pytest.mark.parametrize("name", ["file", "x" * 300])
def test_a_cache_folder_that_cannot_be_reached_costs_only_a_warning(name, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TENLOOM_CACHE_DIR", str(tmp_path / name))
    with pytest.warns(RuntimeWarning, match="TENLOOM_CACHE_DIR"):
        assert tl.jit(lambda A: -A, target="interp")(np.ones(1)) == -1


def test_a_definition_that_cannot_be_saved_still_runs():
    f = tl.jit(lambda A: te.compute(A.shape, lambda i: -A[i], attrs={"note": object()}))
    assert_array_equal(f(np.ones(2)), [-1, -1])


def test_a_tuned_schedule_replaces_the_cached_kernel(builds, monkeypatch):
    f, a, tuned = tl.jit(lambda A: -A), np.ones(8), []

    def best_schedule(outputs, target, path, constants):
        tuned.append(te.create_schedule(outputs))
        tuned[-1][outputs[0]].split(outputs[0].op.axis[0], factor=3)
        return tuned[-1]

    f(a)
    monkeypatch.setattr(kernels, "best_schedule", best_schedule)
    for _ in range(2):
        f.cache_clear()
        assert_array_equal(f(a), -a)
    assert builds[1:] == tuned[:1]


def test_threads_that_start_together_build_once(builds):
    f = tl.jit(lambda A: A * A, symbolic=True)
    with ThreadPoolExecutor(4) as pool:
        results = [*pool.map(lambda n: f(np.full(n, n)).sum(), range(2, 30))]
    assert results == [n**3 for n in range(2, 30)]
    assert len(builds) == 1


def test_the_definition_and_the_kernel_can_be_had():
    f, a, out = tl.jit(lambda A: A + 1, target="interp"), np.ones(3), np.zeros(3)
    A, B = f.trace(a)
    assert B.op.input_tensors == (A,)
    kernel = f.build(a)
    kernel(a, out)
    assert_array_equal(out, a + 1)
    assert kernel.stats.stores[B.name] == 3


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda a: tl.jit("llvm"), "needs a function"),
        (lambda a: tl.jit(max), "parameters of 'max'"),
        (lambda a: tl.jit(lambda out: out), "named 'out'"),
        (lambda a: tl.jit(product, symbolic={"C": 0}), "no parameter of 'product'"),
        (lambda a: tl.jit(product, symbolic={"A": 1.5}), "cannot mark 'A'"),
        (lambda a: tl.jit(product, symbolic=3), "symbolic cannot be 3"),
        (lambda a: tl.jit(product, symbolic={"A": 1})(a, a), "axis 1 of 'A'"),
        (lambda a: tl.jit(product, target="gpu"), "unknown target"),
        (lambda a: add(a), "missing a required argument: 'B'"),
        (lambda a: add(a, {}), "cannot pass a dict"),
        (lambda a: add(a, a.astype("complex64")), "'B' of 'add' has dtype complex64"),
        (lambda a: add(a, np.ones(4)), "cannot broadcast"),
        (lambda a: tl.jit(lambda A, x: None)(a, 1.0), "must return tensors"),
        (lambda a: tl.jit(lambda A: ())(a), "must return tensors"),
    ],
)
def test_a_mistake_is_explained(action, message):
    with pytest.raises(tl.TenloomError, match=message):
        action(np.ones(3))
