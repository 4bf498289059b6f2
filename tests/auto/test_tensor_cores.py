"""The rules for sm_80 and later, interpreted lane by lane and assembled."""

import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers.attention import expected
from helpers.gpus import HAS_NVRTC, needs_nvrtc, ptx
from helpers.tensor_cores import (
    CASES,
    FLOAT32_CASES,
    assert_close,
    drawn,
    interpreted,
    machine_code,
)

import tenloom as tl
from tenloom import relax, te, topi
from tenloom.auto.choices import Choices
from tenloom.auto.scheduler import scheduled
from tenloom.auto.typical_sizes import planning_for
from tenloom.runtime.gpu.nvrtc import compile_cuda
from tenloom.target import Target
from tenloom.target.processor import oldest_local_gpu

ALL_CASES = CASES | FLOAT32_CASES


def built(args, target, rules="cuda"):
    return tl.build(tl.autoschedule(args[-1], rules), args, target)


def product(m, n, k, dtype="float16"):
    A, B = te.placeholder((m, k), dtype, name="A"), te.placeholder((k, n), dtype, name="B")
    return [A, B, topi.matmul(A, B)]


@pytest.mark.parametrize("name", ALL_CASES)
@pytest.mark.slow
def test_the_interpreter_matches_pytorch_with_no_race_or_bank_conflict(name):
    case = ALL_CASES[name]
    args = case.tensors(case.small)
    kernel = built(args, "interp")
    case.check(kernel, case.small, args[-1].dtype)
    products = 0 if name in FLOAT32_CASES else 2 if name == "attention" else 1
    assert len(kernel.stats.bank_conflicts) == 2 * products
    assert kernel.stats.bank_conflicts.total() == 0


@pytest.mark.slow
def test_one_kernel_takes_aligned_rows_and_others_and_none():
    args = product(*map(te.var, "mnk"))
    kernel = built(args, "interp")
    for m, n, k in (3, 8, 16), (1, 7, 13), (2, 3, 0), (0, 3, 5):
        a, b, c = drawn((m, k), "float16"), drawn((k, n), "float16"), np.ones((m, n), "float16")
        kernel(a, b, c)
        assert_close(c, a.astype("float64") @ b)


def test_an_infinity_reaches_only_its_own_row_and_column():
    a, b, c = np.ones((5, 9), "float16"), np.ones((9, 3), "float16"), np.empty((5, 3), "float16")
    a[4, 8] = b[8, 2] = np.inf
    built(product(5, 3, 9), "interp")(a, b, c)
    np.testing.assert_array_equal(c, a.astype("float64") @ b)


@pytest.mark.slow
@pytest.mark.parametrize("tile", ["128x128", "32x128"])
def test_the_tiles_of_large_products_are_right_too(tile):
    """The pipeline goes once round its slots, and each warp of the one block has rows."""
    args = product(te.var("m"), te.var("n"), 128)
    sizes = {args[0].shape[0]: int(tile.partition("x")[0]), args[1].shape[1]: 1 << 20}
    with planning_for(sizes):
        s = scheduled(args[-1], Target("cuda"), Choices())
    assert f"tile=[{tile.replace('x', ', ')}," in str(s)
    a, b, c = drawn((67, 128), "float16"), drawn((128, 72), "float16"), np.ones((67, 72), "float16")
    kernel = tl.build(s, args, "interp")
    rows = min(len(a), sizes[args[0].shape[0]])
    kernel(a[:rows], b, c[:rows])
    assert_close(c[:rows], a[:rows].astype("float64") @ b)
    assert kernel.stats.bank_conflicts.total() == 0


def test_gathered_rows_are_checked_and_then_multiplied():
    (Table, W, _), Ids = product(9, 16, 64), te.placeholder((5,), "int32", name="Ids")
    k = te.reduce_axis((0, 64), "k")
    args = [Table, W, Ids, te.compute((5, 16), lambda i, j: te.sum(Table[Ids[i], k] * W[k, j], k))]
    table, w, ids = (
        drawn((9, 64), "float16"),
        drawn((64, 16), "float16"),
        np.arange(5, dtype="int32"),
    )
    kernel = built(args, "interp")
    kernel(table, w, 2 * ids, c := np.empty((5, 16), "float16"))
    assert_close(c, table[::2].astype("float64") @ w)
    with pytest.raises(tl.BoundsError, match="out of range"):
        kernel(table, w, 3 * ids, c)
    assert not HAS_NVRTC or "mma.sync" in ptx(built(args, "cuda"))


def test_factors_that_were_widened_first_are_copied_as_they_were():
    A, B = (te.placeholder((32, 256), "int8", name=name) for name in "AB")
    C = topi.matmul(A.astype("int32"), B.astype("int32"), False, True)
    source = built([A, B, C], "cuda").get_source()
    assert "s32.s8.s8.s32" in source and "cp.async.cg" in source


@pytest.mark.slow
def test_a_long_sum_with_few_results_is_shared_among_blocks():
    kernel = built(product(13, 16, 2053), "interp")
    a, b = drawn((13, 2053), "float16"), drawn((2053, 16), "float16")
    kernel(a, b, c := np.empty((13, 16), "float16"))
    assert_close(c, a.astype("float64") @ b)
    assert "mma.sync" in kernel.get_source() and kernel.get_source().count("T.kernel") == 2


@pytest.mark.slow
def test_causal_attention_in_a_graph_has_both_products_on_tensor_cores():
    shape = (1, te.var("n", "int64"), 2, 16)
    params = [relax.Var(name, relax.TensorStructInfo(shape, "float16")) for name in "qkv"]
    graph = relax.Function(params, relax.op.nn.attention(*params, causal_mask="TopLeft"))
    executable = relax.build(graph, "cuda")
    kernels = executable.get_source().split("__global__")
    assert sum("mma.sync" in kernel for kernel in kernels) == 2
    q, k, v = (drawn((1, 7, 2, 16), "float16", seed) for seed in range(3))
    assert_close(interpreted(executable)(q, k, v).numpy(), expected(q, k, v, np.tri(7, dtype=bool)))


@pytest.mark.parametrize("target", ["cuda -arch=sm_75", "nvptx", "opencl", "rocm"])
def test_other_gpus_get_no_such_instruction_and_refuse_one(target):
    args = product(16, 16, 16)
    assert "mma" not in str(tl.autoschedule(args[-1], target))
    with pytest.raises(tl.TargetError, match="lacks the instruction"):
        built(args, target)


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a shell script")
@pytest.mark.parametrize("gpus, has_them", [("9.0", True), ("8.6 7.5", False), ("failed", True)])
def test_plain_cuda_keeps_to_the_gpus_of_this_machine(gpus, has_them, tmp_path, monkeypatch):
    (tool := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '%s\\n' {gpus}\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("tenloom.target.target.oldest_local_gpu", oldest_local_gpu.__wrapped__)
    assert Target("cuda").has_tensor_cores == has_them


def test_the_printed_and_the_saved_schedule_make_the_same_kernel():
    args = product(te.var("m"), 24, 40)
    s, names = tl.autoschedule(args[-1], "cuda"), {"T_matmul": args[-1]}
    exec(str(s), names)
    lowered = tl.lower(s, args, target="cuda")
    tl.ir.assert_structural_equal(tl.lower(names["s"], args, target="cuda"), lowered)
    tl.ir.assert_structural_equal(tl.script.from_source(lowered.script()), lowered)
    copy, copied_args = tl.ir.load_json(tl.ir.save_json([s, args]))
    tl.ir.assert_structural_equal(tl.lower(copy, list(copied_args), target="cuda"), lowered)


def assert_is_fast_machine_code(counts, name):
    product = "FFMA" if name in FLOAT32_CASES else "IMMA" if "bytes" in name else "HMMA"
    assert counts[product] and not counts["LDL"] and not counts["STL"]
    assert bool(counts["LDSM"]) == (name in CASES)
    assert counts["LDGSTS"] or name in ("primes", "unsigned bytes across", "convolution")


@needs_nvrtc
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize(
    "name",
    [pytest.param(x, marks=[pytest.mark.slow] * (x != "linear layer")) for x in ALL_CASES],
)
def test_the_machine_code_has_the_instructions_and_no_spills(name, architecture):
    case = ALL_CASES[name]
    source = built(case.tensors(case.large), "cuda").get_source()
    assert_is_fast_machine_code(machine_code(compile_cuda(source, architecture)), name)


def test_a_step_of_the_main_loop_has_one_barrier_and_waits_only_for_its_own_tiles():
    source = built(product(4096, 4096, 4096), "cuda").get_source()
    loop = source[source.index("cp.async.wait_group") :]
    assert loop.count("__syncthreads") == 1 and loop.count("commit_group") == 2
    assert re.search(r'wait_group %0;"\s+:\s+: "n"\(2u?\)', source)
    assert (loop.count("mma.sync"), loop.count("ldmatrix")) == (64, 16)


@pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas is not on PATH")
def test_llvm_writes_the_same_instructions(tmp_path):
    target = "nvptx -arch=sm_80"
    text = built(product(te.var("m"), 64, 256), target, target).get_source("ptx")
    (tmp_path / "f.ptx").write_text(text)
    subprocess.run(["ptxas", "-arch=sm_80", "f.ptx", "-o", "f.cubin"], cwd=tmp_path, check=True)
    assert_is_fast_machine_code(machine_code((tmp_path / "f.cubin").read_bytes()), "linear layer")
