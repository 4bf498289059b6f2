"""Tests in the style of those written for TVM, with its decorators and its `main`."""

import numpy as np
import pytest
import tvm
import tvm.testing
import tvm.topi.testing
from tvm import te, topi
from tvm.contrib import cblas

rng = np.random.default_rng(0)
dtype = tvm.testing.parameter("float32", "int64")
size, lanes = tvm.testing.parameters((5, 2), (64, 4))
word, length = tvm.testing.parameters(("a", 1), ("bc", 2))


def run(Out, inputs, s=None, **options):
    """`inputs` has an array for each tensor. `Out` has the shape of the first, or its own."""
    shape = topi.utils.get_const_tuple(Out.shape)
    if not all(isinstance(x, int) for x in shape):
        shape = np.broadcast_shapes(*(x.shape for x in inputs.values()))
    out = tvm.nd.empty(shape, Out.dtype)
    func = tvm.build(s or te.create_schedule(Out.op), [*inputs, Out], "llvm", **options)
    func(*inputs.values(), out)
    return out.numpy()


@tvm.testing.requires_llvm
def test_vectors_as_elements(size, lanes, dtype):
    A = te.placeholder((tvm.runtime.convert(size),), name="A", dtype=f"{dtype}x{lanes}")
    B = te.compute((size,), lambda i: A[i] + tvm.tir.const(1, A.dtype), name="B")
    a = tvm.nd.empty((size,), A.dtype).copyfrom(rng.integers(0, 9, (size, lanes)))
    assert tvm.runtime.DataType(A.dtype).lanes == lanes
    tvm.testing.assert_allclose(run(B, {A: a}), a.numpy() + 1)


@tvm.testing.parametrize_targets("llvm", "vulkan", "llvm -keys=cpu -libs=cblas --system-lib")
def test_named_targets(target, dev):
    A = te.placeholder((5, 7))
    with tvm.target.Target(target):
        B = topi.sum(A, axis=1)
        s = tvm.topi.testing.get_reduce_schedule(target)(B)
    b = tvm.nd.empty((5,), device=dev)
    tvm.build(s, [A, B], target)(tvm.nd.array(np.ones((5, 7), "float32"), dev), b)
    assert b.numpy().tolist() == [7] * 5


@tvm.testing.exclude_targets("cuda", "opencl")
def test_enabled_targets(target, dev):
    assert (target, dev) == ("llvm", tvm.cpu())


@pytest.mark.parametrize("target_count", [1])
def test_each_set_of_parameters_keeps_its_own_values(target, target_count, size, word, length):
    assert size in (5, 64) and len(word) == length


@tvm.testing.requires_metal
def test_what_needs_a_missing_device_is_skipped():
    raise AssertionError


def test_a_device_of_another_kind_can_be_named():
    assert not tvm.device("metal", 0).exist and not tvm.vulkan().exist
    assert not tvm.testing.device_enabled("metal")
    with pytest.raises(tvm.TVMError, match=r"metal\(0\)"):
        tvm.nd.empty((1,), device=tvm.metal())


def test_pragmas_for_the_thread_pool():
    A = te.placeholder((128,), name="A")
    B = te.compute(A.shape, lambda *i: A(*i) + 1, name="B")
    C = te.compute(A.shape, lambda *i: te.sqrt(B(*i)) * 2 + 2, name="C")
    s = te.create_schedule(C.op)
    xo, xi = s[C].split(C.op.axis[0], factor=8)
    launch, _ = s[C].split(xo, nparts=1)
    s[B].compute_at(s[C], launch)
    s[B].parallel(s[B].op.axis[0])
    s[B].pragma(s[B].op.axis[0], "parallel_barrier_when_finish")
    s[C].parallel(xi)
    s[C].pragma(launch, "parallel_launch_point")
    s[C].pragma(xi, "parallel_stride_pattern")
    a = rng.random(128, "float32")
    tvm.testing.assert_allclose(run(C, {A: a}, s), np.sqrt(a + 1) * 2 + 2, rtol=1e-6)


def test_cblas_products_and_their_packed_function():
    A, B = te.placeholder((7, 5)), te.placeholder((7, 3))
    a, b = rng.random((7, 5), "float32"), rng.random((7, 3), "float32")
    C = cblas.matmul(A, B, transa=True)
    tvm.testing.assert_allclose(run(C, {A: a, B: b}), a.T @ b, rtol=1e-5)
    D = te.extern(
        (5, 3),
        [A, B],
        lambda ins, outs: tvm.tir.call_packed("tvm.contrib.cblas.matmul", *ins, *outs, True, False),
    )
    tvm.testing.assert_allclose(run(D, {A: a, B: b}), a.T @ b, rtol=1e-5)
    with pytest.raises(tvm.TVMError, match=r"axis 1 of .* \(7, 5\) to be as long as axis 0"):
        cblas.matmul(A, B)
    A, B = te.placeholder((1, 7, 5)), te.placeholder((2, 7, 3))
    a, b = a[None], np.stack([b, 2 * b])
    tvm.testing.assert_allclose(run(cblas.batch_matmul(A, B, True), {A: a, B: b}), a.mT @ b, 1e-5)


def test_a_python_function_fills_an_extern():
    @tvm.register_func("habits.add_one")
    def add_one(x, y):
        tvm.nd.array(x.asnumpy() + 1).copyto(y)

    A = te.placeholder((4,))
    B = te.extern(
        A.shape, [A], lambda ins, outs: tvm.tir.call_packed("habits.add_one", *ins, *outs)
    )
    assert run(B, {A: np.zeros(4, "float32")}).tolist() == [1] * 4


def test_a_function_from_a_builders_statements():
    n = te.size_var("n")
    Ab = tvm.tir.decl_buffer((n,), "int64")
    ib = tvm.tir.ir_builder.create()
    A = ib.buffer_ptr(Ab)
    with ib.for_range(0, n - 1, "i") as i:
        A[i + 1] = A[i] + 1
    assert isinstance(ib.get(), tvm.tir.For) and ib.get().loop_var.name == "i"
    mod = tvm.IRModule.from_expr(tvm.tir.PrimFunc([Ab], ib.get()).with_attr("global_symbol", "f"))
    a = tvm.nd.array(np.zeros(10, dtype="int64"))
    tvm.build(mod, target="stackvm")(a)
    assert a.numpy().tolist() == list(range(10))


def test_build_takes_each_versions_positions():
    A = te.placeholder((2,))
    s = te.create_schedule((B := A + 1).op)
    assert tvm.build(s, [A, B], "llvm", "llvm", "old").entry_name == "old"
    assert tvm.build(s, [A, B], "llvm", None, None, "new").entry_name == "new"
    assert tvm.build({"llvm": tvm.lower(s, [A, B], "by_target")}).entry_name == "by_target"


def test_rules_say_what_a_call_becomes_on_one_kind_of_target():
    def by_c(op):
        assert isinstance(op.op, tvm.ir.Op)
        return tvm.tir.call_pure_extern(op.dtype, f"{op.op.name[4:].removeprefix('my')}f", *op.args)

    tvm.ir.register_op_attr("tir.mycbrt", "TCallEffectKind", tvm.tir.CallEffectKind.Pure)
    tvm.ir.register_intrin_lowering("tir.mycbrt", target="llvm", f=by_c, level=99)
    tvm.ir.register_intrin_lowering("tir.tan", target="cuda", f=by_c)
    tvm.register_intrin_rule("llvm", "asinh", lambda op: op.args[0] * 10, override=True)
    A = te.placeholder((2,))
    B = te.compute((2,), lambda i: te.asinh(tvm.tir.call_intrin("float32", "tir.mycbrt", A[i])))
    tvm.testing.assert_allclose(run(B, {A: np.float32([8, 27])}), [20, 30], rtol=1e-6)
    tvm.testing.assert_allclose(run(B, {A: np.float32([1, 8])}, checks=False), [10, 20], rtol=1e-6)
    C = te.compute((2,), lambda i: tvm.tir.call_intrin("float32", "tir.unruled", A[i]))
    with pytest.raises(tvm.TVMError, match=r"tir\.unruled"):
        run(C, {A: np.float32([8, 27])})


def test_round_takes_halves_away_from_zero():
    A, a = te.placeholder((6,)), np.float32([0.5, -2.5, 0.49999997, 8388609, -1.2, np.inf])
    for B in te.compute((6,), lambda i: te.round(A[i])), topi.round(A):
        assert run(B, {A: a}).tolist() == [1, -3, 0, 8388609, -1, np.inf]


def test_bfloat16_meets_numpy_as_its_bits():
    A = te.placeholder((1,), "bfloat16")
    one = tvm.nd.empty((1,), "bfloat16").copyfrom(np.uint16([0x3F80]))
    assert run(A + A, {A: one}).tolist() == [0x4000]


def test_what_programs_inspect():
    n = te.var(name="n")
    A = te.placeholder((n, 4), name="A")
    k = te.reduce_axis((0, 4), name="k")
    B = te.compute(A.shape[:-1] + [1], lambda i, _: te.sum(te.exp(A[i, k]), k))  # noqa: RUF005
    assert isinstance(n, tvm.tir.expr.Var) and isinstance(A, te.tensor.Tensor)
    assert isinstance(B.op, te.tensor.ComputeOp) and tuple(B.op.input_tensors) == (A,)
    assert k.iter_type == tvm.tir.IterVar.CommReduce and k.dom.extent.value == 4
    (call,) = B.op.body[0].source
    assert isinstance(call, tvm.tir.Call) and call.op.name == "tir.exp"
    assert isinstance(call.args[0], tvm.tir.ProducerLoad) and call.args[0].producer == A
    assert isinstance((n + 1).asobject(), tvm.tir.Add)
    s = te.create_schedule(B.op)
    stmt = te.schedule.ScheduleOps(s, te.schedule.InferBound(s.normalize()))
    assert isinstance(stmt, tvm.tir.Stmt) and "for i" in str(stmt)


@pytest.mark.parametrize(
    ("use", "advice"),
    [
        ("from tvm import relay; relay.var('x')", "relax"),
        ("from tvm.autotvm.tuner import XGBTuner; XGBTuner(1)", "tl.tune"),
        ("from tvm import autotvm; autotvm.template('t')", "tl.tune"),
        ("import tvm.rpc; tvm.rpc.LocalSession()", "export_library"),
        ("tvm.tir.Schedule(None)", "te.create_schedule"),
    ],
)
def test_what_is_left_out_names_another_way(use, advice):
    with pytest.raises(tvm.error.TVMError, match=advice):
        exec(use)


def test_a_name_that_nobody_has_is_an_ordinary_error():
    assert not hasattr(tvm, "nothing") and not hasattr(tvm.runtime, "partial")
    with pytest.raises(ImportError):
        import tvm.contrib.nothing as _  # noqa: F401


def test_every_listed_name_resolves():
    import importlib

    from tenloom.compat.names import GATHERED, RENAMED

    for name in GATHERED:
        module = importlib.import_module(name)
        assert all(hasattr(module, member) for member in dir(module)), name
    for path in RENAMED:
        module, _, name = path.rpartition(".")
        assert hasattr(importlib.import_module(module), name), path


if __name__ == "__main__":
    tvm.testing.main()
