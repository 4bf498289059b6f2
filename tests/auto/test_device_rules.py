"""Automatic schedules for accelerators of many designs, against NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from helpers.data_sheets import PROGRAMS, SHEETS, Sheet, defined, product
from helpers.devices import product as tensors_of_product
from helpers.loop_intrinsics import PARTS, in_loops, strided
from numpy.testing import assert_allclose, assert_array_equal

import tenloom as tl
from tenloom import relax, te, topi


def run(tensors, arrays, target):
    *inputs, wanted = arrays
    result = np.zeros(wanted.shape, tensors[-1].dtype)
    tl.build(tl.autoschedule(tensors[-1], target), tensors, target)(*inputs, result)
    assert_allclose(result, wanted, rtol=1e-4, atol=1e-4)


def pairs():
    """Each design runs one program at every run of the tests, and the rest among the slow ones."""
    for row, sheet in enumerate(SHEETS):
        for column, program in enumerate(PROGRAMS):
            marks = [] if column == (row + 7) % len(PROGRAMS) else [pytest.mark.slow]
            yield pytest.param(sheet, program, marks=marks)


@pytest.mark.parametrize(("design", "program"), list(pairs()))
@pytest.mark.slow
def test_a_program_is_right_and_uses_the_units_that_can_compute_it(design, program):
    sheet = SHEETS[design]
    run(*defined(program), sheet.register())
    has_product = program not in ("softmax", "long softmax", "pooling")
    assert bool(sheet.calls) == bool(sheet.vector or has_product)
    assert bool(sheet.transfers) == bool(sheet.calls and sheet.routes != [])


def test_operands_go_through_the_scopes_that_the_dma_joins():
    sheet = SHEETS["two levels"]
    run(*defined("product"), sheet.register("interp"))
    loads = {("global", "m.l1"), ("m.l1", "m.a"), ("m.l1", "m.b")}
    assert set(sheet.transfers) == loads | {("m.sums", "m.vec"), ("m.vec", "global")}


@pytest.mark.parametrize(
    ("unit", "written"), [(("int8", "int32"), "int32"), (("float16", "float32"), "float16")]
)
def test_narrow_operands_reach_a_unit_with_wide_totals(unit, written):
    sheet = Sheet(dtypes=unit, transposed="B")
    A, B = te.placeholder((9, 30), unit[0], "A"), te.placeholder((30, 11), unit[0], "B")
    a, b = np.arange(270).reshape(9, 30) % 7 - 3, np.arange(330).reshape(30, 11) % 5 - 2
    arrays = a.astype(unit[0]), b.astype(unit[0]), a @ b
    run([A, B, product(A, B, written)], arrays, sheet.register())
    assert sheet.calls


def test_16_bit_vectors_round_the_terms_of_a_sum_only_where_its_definition_does():
    """33 * 65 is 2145, which float16 rounds to 2144."""
    sheet = Sheet(matrix=(), vector="sram.main", vector_dtypes=("float16",))
    A, B = te.placeholder((3, 16), "float16", "A"), te.placeholder((16, 8), "float16", "B")
    a, b = np.float16([[33, -1] * 8] * 3), np.float16([[65] * 8, [2144] * 8] * 8)
    run([A, B, product(A, B)], (a, b, np.full((3, 8), 8)), sheet.register())
    terms = te.compute((3, 16, 8), lambda i, k, j: A[i, k] * B[k, j])
    k = te.reduce_axis((0, 16))
    total = te.compute((3, 8), lambda i, j: te.sum(terms[i, k, j], k))
    run([A, B, total], (a, b, np.zeros((3, 8))), sheet.register())
    assert sheet.calls


def test_the_report_says_what_fell_back_and_why():
    target = replace(SHEETS["one scope"], routes=[("global", "sram.main")]).register()
    X = te.placeholder((8, 24), name="X")
    Y = te.compute(X.shape, lambda i, j: te.erf(X[i, j] * 2.0) + 1.0, name="Y")
    report = tl.explain_device(Y, target)
    assert [x.unit for x in report["Y"]] == [
        "DMA",
        "vector",
        "scalar loops",
        "vector",
        "scalar loops",
    ]
    assert [x.reason for x in report.fallbacks] == [
        "no intrinsic computes T.erf(a) of float32",
        "the DMA does not take this copy",
    ]
    assert "it is a part of a scan" in str(tl.explain_device(topi.cumsum(X, 0), target))
    tiny = Sheet(scopes={"sram.main": 64}).register()
    assert "do not fit" in str(tl.explain_device(product(X, topi.transpose(X)), tiny))


def test_a_demand_that_no_schedule_meets_leaves_loops_and_is_reported():
    A, _, C = tensors_of_product(4, 4, 4)
    odd = tl.tir.decl_buffer(A.shape, strides=[3, 5], offset_factor=1)
    tl.target.register("odd", base="llvm", intrinsics=[in_loops(C, binds={A: odd})])
    tensors, arrays = defined("product")
    run(tensors, arrays, "odd")
    assert "The stride of axis" in tl.explain_device(tensors[-1], "odd").fallbacks[0].reason


def test_a_unit_that_cannot_be_used_leaves_the_others_in_use():
    sheet, V = Sheet(), te.placeholder((8,), name="V")
    odd = tl.tir.decl_buffer(V.shape, strides=[3], offset_factor=1, scope="sram.main")
    relu = in_loops(te.compute(V.shape, lambda i: te.max(V[i], 0)), binds={V: odd})
    tl.target.register("odd", base=sheet.register(), intrinsics=[relu])
    tensors, arrays = defined("product")
    tensors[-1], arrays[-1] = topi.nn.relu(tensors[-1]), np.maximum(arrays[-1], 0)
    run(tensors, arrays, "odd")
    (fallback,) = tl.explain_device(tensors[-1], "odd").fallbacks
    assert "The stride of axis 0 must be 3" in fallback.reason and sheet.calls


def test_the_printed_schedule_makes_the_same_program():
    target, (tensors, _) = SHEETS["two levels"].register(), defined("product")
    s = tl.autoschedule(tensors[-1], target)
    names = {"C": tensors[-1], "matrix": tl.target.Target(target).kind.intrinsics[0]}
    exec(s.script(), names)
    assert str(tl.lower(names["s"], tensors, target=target)) == str(
        tl.lower(s, tensors, target=target)
    )


def test_the_cache_of_kernels_tells_devices_with_other_intrinsics_apart():
    a, counts = np.ones((8, 8), "float32"), []
    for shape in (4, 4, 4), (8, 8, 8), (4, 4, 4):
        sheet = Sheet(shape=shape, routes=[])
        assert_array_equal(tl.jit(product_of, target=sheet.register())(a, a), a * 8)
        counts.append(sum(call[0] != "reset" for call in sheet.calls))
    assert counts == [8, 1, 8]


def product_of(A, B):
    return product(A, B)


def test_a_graph_s_weights_are_laid_out_for_a_dma_that_cannot_transpose():
    sheet, builder = Sheet(takes_strides=False), relax.BlockBuilder()
    x, w = defined("layer")[1][:2]
    X = relax.Var("x", relax.TensorStructInfo(x.shape, "float32"))
    with builder.function("main", [X]):
        builder.emit_func_output(builder.emit_te(topi.nn.dense, X, relax.const(w)))
    built = relax.build(builder.get(), sheet.register())
    assert_allclose(relax.VirtualMachine(built, tl.cpu())["main"](x).numpy(), x @ w.T, atol=1e-4)
    assert not tl.explain_device(built).fallbacks and sheet.transfers.total() < 10


def test_bad_input_is_refused():
    A, B, C = tensors_of_product(4, 4, 4)
    unit = tl.target.Target(Sheet().register()).kind.intrinsics[0]
    with pytest.raises(tl.TargetError, match="as a device's intrinsics"):
        tl.target.register("bad", base="c", intrinsics=[C])
    with pytest.raises(tl.TargetError, match=r"needs the scope 'sram\.main'"):
        tl.target.register("bad", base="c", intrinsics=[unit])
    with pytest.raises(tl.TargetError, match="no scopes and no intrinsics"):
        tl.explain_device(C, "llvm")
    with pytest.raises(tl.ArgumentError, match="Give a target with tensors"):
        tl.explain_device(C)
    with pytest.raises(tl.TargetError, match="cannot tune for the accelerator"):
        tl.tune([A, B, C], target="sheet", trials=1)


def test_a_softmax_loads_its_rows_once_and_a_small_operand_does_not_part_an_epilogue():
    target = SHEETS["one scope"].register()
    units = [
        x.unit for x in next(iter(tl.explain_device(defined("softmax")[0][-1], target).values()))
    ]
    assert units.count("DMA") == 2
    X, W, B = (te.placeholder(shape) for shape in [(900, 8), (8, 16), (16,)])
    (stages,) = tl.explain_device(product(X, W) + topi.exp(B), target).values()
    assert ("C", "matrix", "") in stages  # It is not stored.


def other_units():
    """Units of other forms than a matrix's, each with the parts that its code has."""
    n, depth = te.var("n"), te.var("depth")
    for name, rows, terms, parts in [
        ("matrix times vector", 8, 4, PARTS),
        ("of any size", n, depth, PARTS),
        ("with no update", 8, depth, ["body"]),
        ("with no reset", 8, 4, ["body", "update"]),
    ]:
        V, M = te.placeholder((terms,), name="V"), te.placeholder((rows, terms), name="M")
        k = te.reduce_axis((0, terms), "k")
        cell = lambda i, V=V, M=M, k=k: te.sum(V[k] * M[i, k], k)  # noqa: E731
        yield pytest.param(te.compute((rows,), cell), parts, id=name)
    U, V, k = te.placeholder((8,)), te.placeholder((8,)), te.reduce_axis((0, 8))
    yield pytest.param(te.compute((), lambda: te.sum(U[k] * V[k], k)), PARTS, id="dot")
    A, B, k = te.placeholder((2, 4, 3)), te.placeholder((2, 3, 4)), te.reduce_axis((0, 3))
    batched = te.compute((2, 4, 4), lambda b, i, j: te.sum(A[b, i, k] * B[b, k, j], k))
    yield pytest.param(batched, PARTS, id="batched")


@pytest.mark.parametrize(("result", "parts"), list(other_units()))
def test_a_product_reaches_a_unit_of_another_form(result, parts):
    sheet = Sheet(matrix=())
    binds = {x: strided(x, scope="sram.main") for x in (*result.op.input_tensors, result)}
    tl.target.register("other", base=sheet.register(), intrinsics=[in_loops(result, parts, binds)])
    run(*defined("product"), "other")
    assert sheet.calls
