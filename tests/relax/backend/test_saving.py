"""Stored graphs: their code, their constants, and their earlier forms."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers.arrays import whole
from helpers.control_graphs import CASES, COUNT, ROW, check_results, module_of
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import relax, te, tir
from tenloom.codegen.llvm import toolchain
from tenloom.driver.shipping import archive, records, stored_kernels
from tenloom.runtime import native
from tenloom.script import relax as R
from tenloom.target.processor import host_processor

DATA = Path(__file__).parents[2] / "data"
CASE = "a_value_that_grows_and_stacks"
IS_X86_LINUX = (host_processor().architecture, host_processor().system) == ("x86_64", "linux")


@pytest.fixture(scope="module")
def built():
    return relax.build(module_of(CASES[CASE][0], x=ROW, count=COUNT))


def test_loading_and_calling_compile_nothing_and_read_no_kernels_program(built, monkeypatch):
    pickled = pickle.dumps(built)
    monkeypatch.setenv("TENLOOM_CACHE_MB", "0")
    with monkeypatch.context() as patch:
        patch.setattr(toolchain, "object_code", None)
        patch.setattr(records, "load_json", None)
        check_results(CASE, loaded := pickle.loads(pickled))
        assert pickle.dumps(loaded) == pickled
    assert (loaded.as_text(), loaded.get_source()) == (built.as_text(), built.get_source())


def test_a_second_build_takes_its_function_from_the_cache(built, monkeypatch):
    assert built.native_code
    monkeypatch.setattr(toolchain, "object_code", None)
    check_results(CASE, relax.build(module_of(CASES[CASE][0], x=ROW, count=COUNT)))


def test_code_for_another_runtime_is_compiled_again(built):
    def stale(record, **fields):
        blobs = {name: b"" if "object" in name else x for name, x in record.blobs.items()}
        return replace(record, fields={**record.fields, **fields}, blobs=blobs)

    record = built.to_record()
    parts = [stale(x, machine={**x.fields["machine"], "abi": 0}) for x in record.parts]
    check_results(CASE, records.loads(archive.pack(replace(stale(record, abi=0), parts=parts))))


def test_a_cpu_that_lacks_a_feature_refuses_the_file(built, monkeypatch):
    pickled, host = pickle.dumps(built), host_processor()
    feature = min(host.required)
    lesser = replace(host, enabled=host.enabled - {feature}, lacking=host.lacking | {feature})
    for module in native, stored_kernels:
        monkeypatch.setattr(module, "host_processor", lambda: lesser)
    with pytest.raises(tl.TargetError, match=f"lacks {feature}"):
        pickle.loads(pickled)


def test_a_graph_for_another_machine_is_refused_at_the_call():
    other = "aarch64" if host_processor().architecture == "x86_64" else "x86_64"
    built = relax.build(module_of(lambda _, x: -x, x=ROW), f"llvm -mtriple={other}-linux-gnu")
    with pytest.raises(tl.TargetError, match=f"{other}.*cannot run"):
        relax.VirtualMachine(built, tl.cpu())["main"](whole(3))


def test_a_stored_graph_finds_the_c_functions_that_it_calls():
    def lengths(x):
        return te.compute(x.shape, lambda i: tir.call_pure_extern("int64", "labs", x[i]))

    built = relax.build(module_of(lambda b, x: b.emit_te(lengths, x), x=R.Tensor((2,), "int64")))
    main = relax.VirtualMachine(pickle.loads(pickle.dumps(built)), tl.cpu())["main"]
    assert main(np.int64([-3, 4])).numpy().tolist() == [3, 4]


def test_equal_constants_are_stored_once_and_come_back_as_views_of_the_file():
    zeros = np.zeros(5000, "float32")
    late, negative = zeros.copy(), -zeros
    late[4321] = 1
    builder, arrays = (
        relax.BlockBuilder(),
        [zeros, zeros.copy(), late, negative, zeros.view("int32")],
    )
    for n, array in enumerate(arrays):
        with builder.function(f"f{n}", []):
            builder.emit_func_output(R.const(array))
    built = relax.build(builder.get())
    record = built.to_record()
    assert len(built.constants) == 4
    assert all(np.shares_memory(record.blobs[str(n)], built.constants[n].memory) for n in range(4))
    [stored] = archive.unpack(archive.pack(record), "the graph")
    loaded = records.restore(stored)
    for n, constant in enumerate(loaded.constants):
        assert np.shares_memory(stored.blobs[str(n)], constant.memory)
        assert not constant.memory.flags.writeable
    machine = relax.VirtualMachine(loaded, tl.cpu())
    for n, array in enumerate(arrays):
        assert machine[f"f{n}"]().numpy().tobytes() == array.tobytes()


@pytest.mark.skipif(not IS_X86_LINUX, reason="its machine code is for x86-64 Linux")
def test_a_kernel_that_is_stored_as_its_loops_runs_and_is_compiled_for_another_runtime(monkeypatch):
    for abi in records.ABI, records.ABI + 1:
        monkeypatch.setattr(records, "ABI", abi)
        kernel = tl.runtime.load_module(DATA / "kernel_as_loops_version_2.tenloom")
        x, y = whole((3, 5)), np.empty(3, "float32")
        kernel(x, y)
        assert_array_equal(y, x.sum(1))
        assert "fadd" in kernel.get_source("ll")


@pytest.mark.skipif(not IS_X86_LINUX, reason="its machine code is for x86-64 Linux")
def test_the_sample_of_version_2_runs():
    check_results(CASE, tl.runtime.load_module(DATA / "graph_version_2.tenloom"))


@pytest.mark.skipif(not IS_X86_LINUX, reason="its machine code is for x86-64 Linux")
def test_a_compiled_graph_of_version_1_gets_a_native_function_and_keeps_its_checks():
    """It gives views, a shape, a constant, `y = x + b` twice, and `arange(k)`."""
    built = tl.runtime.load_module(DATA / "graph_version_1_compiled.tenloom")
    main, x = relax.VirtualMachine(built, tl.cpu())["main"], whole(4)
    rows, shape, constant, y, same, counted = main((x, [3]), b=x)
    assert built.runs_natively(built.programs["main"]) and shape == (5,)
    for got, wanted in (rows, x.reshape(2, 2)), (constant, [1, 2]), (y, 2 * x), (counted, range(3)):
        assert_array_equal(got.numpy(), wanted)
    y.copyfrom(x)
    assert_array_equal(same.numpy(), 2 * x.reshape(4, 1))
    with pytest.raises(tl.ArgumentError, match=r"(?s)'b'.* must be 4, but is 6.*'m' is 6"):
        main((x, [3]), whole(6))
