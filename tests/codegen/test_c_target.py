"""The target "c", against the interpreter. Every kernel must also compile without a warning."""

import os
import random
import textwrap

import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.programs import buffer, index, load, loop, ramp, store

from tenloom.driver.c_kernel import CModule
from tenloom.errors import ArgumentError, BoundsError, TargetError
from tenloom.interp import Interpreter
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir import stmt as s
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import as_dtype
from tenloom.ir.foreign import Access, Address, ForeignCall, Language
from tenloom.ir.function import Function
from tenloom.runtime import register_func
from tenloom.target import Target

INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def build(params, *body, name="f", **imports):
    return CModule(Function(name, tuple(params), body, **imports), Target("c"))


def both(params, body, *args):
    """The arguments after running the C, and after interpreting."""
    function = Function("f", tuple(params), tuple(body))
    results = []
    for module in CModule(function, Target("c")), Interpreter(function):
        results.append([x.copy() if isinstance(x, np.ndarray) else x for x in args])
        module(*results[-1])
    return results


def agree(params, body, *args):
    for param, actual, expected in zip(params, *both(params, body, *args), strict=True):
        np.testing.assert_array_equal(actual, expected, param.name)


def foreign(dtype, name, *args, language=Language.C):
    return ForeignCall(as_dtype(dtype), language, name, tuple(map(ops.convert, args)))


def address(array, at=0, layout=None):
    return Address(array, (index(at),), Access.READ | Access.WRITE, layout)


def test_the_source_reads_like_the_program():
    n, i, j = e.SizeVar("n"), e.Var("i.outer"), e.Var("j")
    a, b = buffer("A", (n, 4)), buffer("résumé", n)
    tile = Buffer("A.local", a.dtype, (index(4),), "local.UB")
    copy = store(tile, ramp(0, 4), load(a, ramp(i * 4, 4)))
    add = loop(j, 4, store(b, i, load(b, i) + (load(tile, j) - 1.5) * 2))
    module = build([a, b], loop(i, n, s.Allocate(tile), copy, add, kind="parallel"), name="row sum")
    assert module.get_source() == textwrap.dedent("""\
        #include <stdint.h>

        /* Returns 0, or 1 with the reason in the 16 words of its last argument. */
        int32_t tenloom_kernel_row_sum(
            const float *restrict A,
            float *restrict resume,
            int64_t n,
            int64_t *failure) {
          (void)failure;
          #ifdef _OPENMP
          #pragma omp parallel for
          #endif
          for (int64_t i_outer = 0; i_outer < n; ++i_outer) {
            _Alignas(64) float A_local[4] /* scope: local.UB */;
            for (int64_t lane = 0; lane < 4; ++lane) {
              A_local[lane] = A[i_outer * 4 + lane];
            }
            for (int64_t j = 0; j < 4; ++j) {
              resume[i_outer] = resume[i_outer] + (A_local[j] - 1.5f) * 2.0f;
            }
          }
          return 0;
        }
        """)
    with pytest.raises(ArgumentError, match="Use 'c'"):
        module.get_source("asm")


def test_small_constants_do_not_make_64_bit_arithmetic_narrow(strict):
    out, flag = buffer("out", 2, "int64"), e.Var("flag", "bool")
    big = [e.Select(flag, *(ops.const(x, t) for x in (2**30, 1))) for t in ("index", "uint64")]
    body = [store(out, k, e.Mul(x, x)) for k, x in enumerate(big)]
    agree([out, flag], body, stale(2, "int64"), True)


def test_scalars_of_every_type_arrive(strict):
    scalars = [e.Var("x", dtype) for dtype in ["bool", *INTEGERS, *FLOATS]]
    out = buffer("out", len(scalars), "float64")
    values = [True, -3, -300, -70_000, -(2**40), 200, 60_000, 2**31, 2**63, 1.5, -2.5, 0.25, 0.1]
    result = stale(len(scalars), "float64")
    build([out, *scalars], *(store(out, k, x) for k, x in enumerate(scalars)))(result, *values)
    assert result.tolist() == values


def test_masked_lanes_touch_no_memory(strict):
    n, i = e.SizeVar("n"), e.Var("i")
    a, b = buffer("A", n), buffer("B", n)
    at, before = ramp(i * 4, 4), ramp(i * 4 - 2**40, 4)
    inside, never = e.LT(at, e.Broadcast(n, 4)), e.LE(e.Broadcast(index(0), 4), before)
    value = e.Select(never, load(a, before, never), load(a, at, inside))
    padded, result = whole(7), stale(8)
    build([a, b], loop(i, 2, store(b, at, value, inside)))(padded, result[:7])
    assert result.tolist() == [*padded, 77]


def test_a_vector_store_computes_every_lane_before_it_writes(strict):
    a, at = buffer("A", 8), buffer("at", 4, "int64")
    where = index(load(at, ramp(0, 4)))
    body = [
        store(a, ramp(1, 4), load(a, ramp(0, 4))),
        store(a, ramp(0, 4), load(a, ramp(0, 4)) + load(a, 0)),
        store(a, where, load(a, where) + 1),
        store(a, ramp(4, 4), 5.0, load(a, ramp(3, 4)) < 4),
        store(at, where, e.Ramp(ops.const(3, "int64"), ops.const(-1, "int64"), 4)),
    ]
    agree([a, at], body, np.arange(1, 9, dtype="float32") / 2, np.array([1, 2, 3, 0]))


def test_vector_buffers_variables_and_reinterpretation(strict):
    a, b, words = buffer("A", 4, "int8x4"), buffer("B", 4, "int8x4"), buffer("W", 5, "int32")
    v = e.Var("v", "int8x8")
    body = [
        s.Let(v, load(a, ramp(3, 2, -2))),
        store(b, ramp(0, 2), v * v, e.LT(ramp(0, 2), e.Broadcast(index(1), 2))),
        store(words, ramp(0, 2), e.Call(as_dtype("int32x2"), "reinterpret", (v,))),
        store(words, 2, e.Call(as_dtype("int32"), "reinterpret", (load(a, 2),))),
        store(b, 2, e.Call(b.dtype, "reinterpret", (load(words, 4),))),
        store(b, 3, load(b, 3) + e.Ramp(ops.const(100, "int8"), ops.const(50, "int8"), 4)),
    ]
    agree([a, b, words], body, whole((4, 4), "int8"), stale((4, 4), "int8"), whole(5, "int32"))


def test_loop_ends_are_read_once_and_while_conditions_each_time(strict):
    a, i = buffer("A", 2, "int32"), e.Var("i")
    long = load(a, 1)
    for _ in range(12):
        long = ops.maximum(long, 0)
    body = [
        loop(i, load(a, 0), store(a, 0, load(a, 0) + 1)),
        s.While(load(a, 0) < 9, (store(a, 0, load(a, 0) + 2),)),
        s.While(long < 5, (s.If(long < 2, (store(a, 1, 3),), (store(a, 1, long + 4),)),)),
    ]
    agree([a], body, np.array([3, 0], "int32"))


def test_scratch_checks_and_failures(strict):
    n, i = e.SizeVar("n"), e.Var("i")
    out, heap, unread = buffer("out", 1), buffer("heap", (n, n)), buffer("unread", 0)
    check = s.Check(i < 3, ("*/ é ??/\n", i, " of ", ops.const(2**64 - 1, "uint64")))
    rows = loop(i, n, check, store(heap, i, 2.0), kind="parallel")
    allocations = s.Allocate(heap), s.Allocate(unread)
    module = build([out, n], *allocations, rows, store(out, 0, load(heap, 2)), s.Free(heap))
    module(result := stale(1), 3)
    assert result[0] == 2
    with pytest.raises(BoundsError, match=f"\n3 of {2**64 - 1}"):
        module(result, 5)
    with pytest.raises(MemoryError, match="cannot allocate"):
        module(result, 2**32)
    assert module.get_source().count("free(heap);") == 2


def test_any_name_becomes_an_identifier(strict):
    names = [
        "int",
        "x",
        "x",
        "x_1",
        "",
        "9",
        "日本",
        "a b",
        "NULL",
        "expf",
        "failure",
        "t1",
        "lane",
    ]
    names += ["int64_t", "INT32_MIN", "tl_add_int32", "_Bool", "__LINE__", '"*/', "LIMIT"]
    names += ["größe", "é", "e", "it's"]
    scalars, out = [e.Var(name, "int32") for name in names], buffer("main", 2)
    total = sum(x * (k + 1) for k, x in enumerate(scalars))
    value = ops.astype(total, "float32") + ops.call("exp", load(out, 0))
    imports = ("#define LIMIT 3",)
    module = build([out, *scalars], store(out, ramp(0, 2), value), name="*/", c_imports=imports)
    module(result := np.zeros(2, "float32"), *range(len(names)))
    assert result.tolist() == [1 + sum(k * (k + 1) for k in range(len(names)))] * 2


def test_a_very_deep_sum_runs(strict):
    a, x = buffer("A", 1, "uint32"), e.Var("x", "uint32")
    value, expected = load(a, 0), 1
    for _ in range(5000):
        value, expected = value * 3 + x, (expected * 3 + 7) % 2**32
    module = build([a, x], store(a, 0, value))
    module(result := np.ones(1, "uint32"), 7)
    assert result[0] == expected
    assert max(map(len, module.get_source().splitlines())) < 200


def test_deeply_nested_choices_stay_flat_and_lazy(strict):
    a, x = buffer("A", 1, "int32"), e.Var("x")
    value = load(a, 2**45)
    for k in reversed(range(1100)):
        value = e.Select(x < k + 1, ops.const(k, "int32"), value)
    module = build([a, x], store(a, 0, value))
    module(result := stale(1, "int32"), 700)
    assert result[0] == 700
    assert "\n   " not in module.get_source()


def test_a_tangle_of_choices_is_lazy_and_of_linear_size(strict):
    a, at = buffer("A", 2, "int32"), e.Var("at")
    value = load(a, at)
    for k in range(20):
        first = e.Select(at < 2, value + k, ops.const(-1, "int32"))
        value = e.Select(e.And(e.LE(ops.const(0, "int32"), first), first < 10**6), value + 1, first)
    assert len(build([a, at], store(a, 0, value)).get_source()) < 20_000
    for position in 1, 2**45:
        agree([a, at], [store(a, 0, value)], np.array([5, 7], "int32"), position)


@pytest.mark.parametrize("seed", range(4))
def test_random_shared_expressions_make_the_interpreters_calls(seed, strict):
    log = []
    register_func("c_test.note", lambda x: log.append(x) or x % 5, override=True)
    rng, a = random.Random(seed), buffer("A", 4, "int32")
    out, body = buffer("out", 12, "int32"), []
    for k in range(12):
        pool = [load(a, j) for j in range(4)]
        for _ in range(3 * k + 3):
            x, y, z = (rng.choice(pool[-6:]) for _ in range(3))
            test = rng.choice([e.And, e.Or])(x < y, e.Not(e.EQ(z, x)))
            note = foreign("int32", "c_test.note", x, language=Language.PYTHON)
            pool.append(
                rng.choice([x - y, x ^ y, e.Select(test, y, z), e.Select(x < 0, y, z), note])
            )
        body.append(store(out, k, pool[-1]))
    agree([a, out], body, whole(4, "int32", seed), stale(12, "int32"))
    assert log and log[: len(log) // 2] == log[len(log) // 2 :]


def test_c_functions_come_from_imports_the_library_and_the_process(strict):
    source = """
        static int calls;
        static int step(void) { return ++calls; }
        void fill(float *out, int count, double value) { while (count--) out[count] = value; }
    """
    out = buffer("out", 9)
    module = build(
        [out],
        s.Evaluate(foreign("int32", "fill", address(out), index(2), 2.5)),
        s.Evaluate(foreign("int32", "memcpy", address(out, 2), address(out), 4)),
        store(out, 3, foreign("float32", "cbrtf", 27.0)),
        store(out, 4, foreign("int32", "getpid") - os.getpid()),
        store(out, ramp(5, 4), foreign("int32", "step")),
        c_imports=(source, source),
    )
    module(result := stale(9))
    assert result.tolist() == [2.5, 2.5, 2.5, 3, 0, 1, 1, 1, 1]
    assert "int32_t getpid(void);" in module.get_source()


def test_python_gets_arrays_and_its_exception_reaches_the_caller(strict):
    def scale(array, factor):
        array.copyfrom(array.numpy() * (1 / factor))

    register_func("c_test.scale", scale, override=True)
    a, x = buffer("A", 6), e.Var("x", "float16")
    view = address(a, 1, (index(2), index(3)))
    module = build(
        [a, x], s.Evaluate(foreign("int32", "c_test.scale", view, x, language=Language.PYTHON))
    )
    module(values := np.ones(6, "float32"), 0.5)
    assert values.tolist() == [1, 2, 1, 1, 2, 1]
    with pytest.raises(ZeroDivisionError):
        module(values, 0)


def test_unknown_symbols_and_bad_imports_fail_at_the_call(strict):
    module = build([], s.Evaluate(foreign("int32", "vendor_dma", 1)))
    assert "void vendor_dma(int32_t);" in module.get_source()
    with pytest.raises(TargetError, match="unknown symbol 'vendor_dma'"):
        module()
    with pytest.raises(TargetError, match=r"(?s)cannot compile 'f'.*not_a_type"):
        build([], c_imports=("not_a_type x;",))()


def test_only_a_call_needs_a_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("CC", str(tmp_path / "absent"))
    module = build([])
    assert "tenloom_kernel_f" in module.get_source()
    with pytest.raises(TargetError, match="needs a C compiler"):
        module()


@pytest.mark.parametrize(
    ("calls", "message"),
    [
        ([foreign("int32", "llvm.ctpop", 1, language=Language.LLVM)], "intrinsic 'llvm.ctpop'"),
        ([foreign("int32", "g(); h")], "not a name"),
        ([foreign("int32", "tl_add_int32")], "Rename"),
        ([foreign("float32x4", "g")], "passes a vector"),
        ([foreign("float16", "g")], "16-bit float"),
        ([foreign("int32", "g", 1), foreign("int32", "g", 1.0)], "disagree"),
    ],
)
def test_calls_that_c_cannot_make_are_refused(calls, message):
    with pytest.raises(TargetError, match=message):
        build([], *map(s.Evaluate, calls))


def test_imported_llvm_is_refused():
    with pytest.raises(TargetError, match="imports LLVM IR"):
        build([], llvm_imports=("declare void @f()",))


def test_imported_c_shows_in_the_printed_function():
    assert 'T.import_c("int g;")' in Function("f", (), (), c_imports=("int g;",)).script()
