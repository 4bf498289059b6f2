"""`precision=`, against NumPy in float64."""

import shutil

import numpy as np
import pytest
from helpers.c_programs import output_of
from helpers.graphs import graph_of
from helpers.llvm_machines import ARM, AVX2, AVX512, X86

import tenloom as tl
from tenloom import relax
from tenloom.script import relax as R

ERRORS = {"bfloat16": 0.004, "int8": 0.015, "int4": 0.11}
BYTES = {"bfloat16": 2, "int8": 1, "int4": 0.5}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, "float32")


def error(got, expected):
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


def built_for(graph, target="llvm", **options):
    if not tl.target.Target(target).runs_here:
        pytest.skip(f"cannot run {target}")
    built = relax.build(graph, target, **options)
    main = relax.VirtualMachine(built, tl.cpu())["main"]
    return built, lambda *arrays: main(*arrays).numpy()


def stored_bytes(built):
    return sum(x.numpy().nbytes for x in built.constants)


def linear(weights, rows="rows"):
    x = relax.Var("x", R.Tensor((rows, weights.shape[1]), "float32"))
    return relax.Function([x], R.linear(x, R.const(weights)))


@pytest.mark.parametrize("target", ["llvm", AVX2], ids=["host", "avx2"])
@pytest.mark.parametrize("precision", ERRORS)
@pytest.mark.slow
def test_one_build_of_uneven_weights_serves_any_number_of_rows(precision, target):
    weights, x = normal(171, 301), normal(15, 301)
    built, run = built_for(linear(weights), target, precision=precision)
    together = run(x)
    assert 1e-4 < error(together, x.astype("float64") @ weights.T) < ERRORS[precision]
    for rows in 0, 1, 2, 5, 7:
        np.testing.assert_allclose(run(x[:rows]), together[:rows], rtol=1e-5, atol=1e-4)
    assert stored_bytes(built) < 1.35 * BYTES[precision] * weights.size


@pytest.mark.parametrize(
    ("precision", "target"), [("bfloat16", "llvm"), ("int4", "llvm"), ("int8", X86)]
)
def test_a_single_row_times_a_few_columns(precision, target):
    weights, x = normal(40, 48), normal(1, 48)
    _, run = built_for(linear(weights, 1), target, precision=precision)
    assert error(run(x), x.astype("float64") @ weights.T) < ERRORS[precision]


@pytest.mark.parametrize(("precision", "groups"), [("bfloat16", 3), ("int8", 1), ("int4", 3)])
def test_a_padded_convolution_is_narrowed(precision, groups):
    filters, image = normal(48, 32, 3, 3), normal(1, 32 * groups, 7, 9)
    graph = graph_of(lambda x: R.nn.conv2d(x, R.const(filters), 2, 1, groups=groups), image)
    built, run = built_for(graph, precision=precision)
    padded = np.pad(image.astype("float64"), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]
    parts = zip(np.split(windows, groups, 1), np.split(filters, groups), strict=True)
    expected = np.concatenate([np.einsum("ncyxij,fcij->nfyx", *x) for x in parts], 1)
    assert error(run(image), expected) < ERRORS[precision]
    assert stored_bytes(built) < 1.15 * BYTES[precision] * filters.size


def test_a_tied_table_is_stored_once_in_bytes_and_its_lookups_are_checked():
    table, ids = normal(600, 128), np.int64([599, 0, -2, 77])
    shared = relax.Constant.borrowed(table, "words")
    graph = graph_of(lambda x: R.linear(R.take(shared, x, axis=0), shared), ids)
    built, run = built_for(graph, precision="int4")
    assert error(run(ids), table[ids].astype("float64") @ table.T) < ERRORS["int8"]
    assert table.size < stored_bytes(built) < 1.1 * table.size
    with pytest.raises(tl.BoundsError, match=r"words.*600|600.*words"):
        run(np.int64([0, 600, 0, 0]))


def test_an_outlier_leaves_its_neighbours_their_levels_and_a_row_keeps_to_itself():
    weights, x = normal(512, 256), normal(6, 256)
    weights[:, 5], x[0, 5] = 0, 300
    x[1] *= 1e-20
    x[2] *= 1e20
    x[3], x[4, 9], x[5, 9] = 0, np.nan, np.inf
    y = built_for(linear(weights, 6), precision="int8")[1](x).astype("float64")
    expected = x[:3].astype("float64") @ weights.T
    # One scale for the row, with no rotation, would err by two thirds.
    assert error(y[0], expected[0]) < 0.3
    assert max(error(y[n], expected[n]) for n in (1, 2)) < ERRORS["int8"]
    assert not y[3].any()
    assert not np.isfinite(y[4:]).any()


def test_searching_for_scales_beats_rounding_by_the_peak():
    weights = normal(64, 64)
    recovered = built_for(linear(weights, 64), precision="int4")[1](np.eye(64, dtype="float32")).T
    groups = weights.reshape(-1, 32)
    scales = np.take_along_axis(groups, np.abs(groups).argmax(1)[:, None], 1) / -8
    plain = np.clip(np.round(groups / scales), -8, 7) * scales
    assert error(recovered, weights) < 0.93 * error(plain, groups)


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_weights_of_any_size_keep_to_their_own_column(precision):
    weights, x = normal(64, 64), normal(64, 64, seed=1)
    weights[0], weights[1, 3], weights[2, 40] = 0, np.nan, -np.inf
    weights[3:7] = np.abs(weights[3:7]) * [[1e-20], [1e25], [-1], [1]]
    y = built_for(linear(weights, 64), precision=precision)[1](x).astype("float64")
    assert not y[:, 0].any()
    assert not np.isfinite(y[:, 1:3]).any()
    expected = x.astype("float64") @ weights[3:].T
    assert max(map(error, y.T[3:], expected.T)) < 1.5 * ERRORS[precision]


def test_a_precision_is_never_silently_ignored():
    square = normal(32, 32)
    with pytest.warns(RuntimeWarning, match="precision='int8' changes nothing"):
        relax.build(graph_of(R.matmul, square, square), precision="int8")
    with pytest.raises(tl.TargetError, match="precision='int4' is for CPUs"):
        relax.build(linear(square), "cuda", precision="int4")
    with pytest.raises(tl.ArgumentError, match="there is no precision 'float8'"):
        relax.build(linear(square), precision="float8")


MAIN = r"""
#include <stdio.h>
#include "libnet.h"

int main(void) {
  static float x[7 * 100];
  tl_net_results results;
  for (int i = 0; i < 700; i++) x[i] = (float)(i * 37 % 101 - 50);
  if (tl_net(x, 7, &results)) return 1;
  for (int i = 0; i < 7 * 42; i++) printf("%g ", results.y.data[i]);
  return 0;
}
"""


@pytest.mark.parametrize(
    ("precision", "features", "instruction"),
    [
        ("bfloat16", "+bf16", "bfdot"),
        ("int8", "+dotprod", "sdot"),
        ("int4", "+dotprod", "sdot"),
        ("int8", "+neon", "smlal"),
    ],
)
@pytest.mark.slow
def test_a_c_library_for_arm_runs_under_an_emulator(
    precision, features, instruction, tmp_path, monkeypatch
):
    tools = "aarch64-linux-gnu-gcc", "qemu-aarch64"
    if not all(map(shutil.which, tools)):
        pytest.skip("the cross compiler or qemu-user is not installed")
    monkeypatch.chdir(tmp_path)
    weights, x = normal(42, 100), np.arange(700).reshape(7, 100) * 37 % 101 - 50
    built = relax.build(linear(weights), f"{ARM} -mattr={features}", precision=precision)
    assert instruction in built.get_source("asm")
    built.export_for_c("libnet.o", name="net", outputs=["y"])
    text = output_of(MAIN, "libnet.o", "-static", compiler=tools[0], emulator=tools[1:])
    assert error(np.float32(text.split()).reshape(7, 42), x @ weights.T) < ERRORS[precision]


def test_a_lookup_that_is_planned_for_more_rows_than_its_table_has_unpacks_only_its_own():
    table, ids = normal(1024, 64), relax.Var("ids", R.Tensor(("n",), "int64"))
    graph = relax.Function([ids], R.take(R.const(table), ids, axis=0))
    built, run = built_for(graph, precision="bfloat16", sizes={"n": 100_000})
    assert error(run(np.int64([5, 1023])), table[[5, 1023]]) < ERRORS["bfloat16"]
    assert "@tenloom_alloc(" not in built.get_source("ll")


def test_a_winograd_convolution_in_bfloat16_stays_accurate():
    filters, image = normal(256, 256, 3, 3), normal(1, 256, 14, 14)
    graph = graph_of(lambda x: R.nn.conv2d(x, R.const(filters), padding=1), image)
    built, run = built_for(graph, precision="bfloat16", fast_math=True)
    assert "winograd" in built.as_text()
    assert stored_bytes(built) < filters.nbytes
    padded = np.pad(image, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    expected = np.einsum("ncyxij,fcij->nfyx", windows, filters, optimize=True)
    assert error(run(image), expected) < 2 * ERRORS["bfloat16"]


@pytest.mark.parametrize(("target", "instruction"), [(AVX512, "vpdpbusd"), (AVX2, "vpmaddwd")])
def test_four_bits_are_unpacked_for_the_instruction(target, instruction):
    built = relax.build(linear(normal(128, 64), 2), target, precision="int4")
    assert instruction in built.get_source("asm")
