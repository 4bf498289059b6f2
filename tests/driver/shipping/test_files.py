import copy
import ctypes
import os
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import gpus
from helpers.every_target import EVERY_TARGET, needs_cc
from helpers.runtime_programs import run_script
from helpers.shipped_programs import check_gather, gather, gpu_increment
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te
from tenloom.driver.shipping import archive, records
from tenloom.driver.shipping.linking import create_shared
from tenloom.runtime import load_module, native
from tenloom.target.processor import host_processor

DATA = Path(__file__).parents[2] / "data"


@pytest.fixture(scope="module")
def kernel():
    return tl.build(gather())


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_a_kernel_survives_a_file_and_a_pickle_with_its_checks(target, tmp_path):
    built = tl.build(gather(target=target), target=target)
    built.export_library(tmp_path / "f.so")
    loaded = pickle.loads(pickle.dumps(load_module(tmp_path / "f.so")))
    check_gather(loaded["gather"])
    assert loaded.get_source() == built.get_source()
    with pytest.raises(tl.BoundsError, match="50"):
        loaded(np.zeros(50, "float32"), np.int32([50]), 1.0, np.zeros(1, "float32"))


def test_another_process_loads_a_kernel_without_compiling_it(kernel, tmp_path):
    kernel.export_library(str(tmp_path / "f.tar"))
    script = f"""
        import numpy as np, tenloom as tl, tenloom.driver.kernel
        tenloom.driver.kernel.compile_ir = None
        y = np.zeros(1, "float32")
        f = tl.runtime.load_module({str(tmp_path / "f.tar")!r})
        f(np.float32([3, 4]), np.int32([1]), 2, y)
        assert y[0] == 9
    """
    run_script(script, PATH="", CC="")


def test_a_copy_is_a_working_kernel(kernel):
    check_gather(copy.deepcopy(kernel))


@pytest.mark.parametrize("name", ["f.o", "f.ll"])
def test_a_saved_object_or_listing_loads(kernel, name, tmp_path):
    kernel.save(tmp_path / name)
    check_gather(load_module(tmp_path / name))


def test_saved_text_is_the_source(kernel, tmp_path):
    kernel.save(tmp_path / "f.s")
    kernel.save(tmp_path / "f.txt", "ll")
    kernel.save(tmp_path / "f.bc")
    assert (tmp_path / "f.s").read_text() == kernel.get_source("asm")
    assert (tmp_path / "f.txt").read_text().startswith(kernel.get_source("ll"))
    assert (tmp_path / "f.bc").read_bytes().startswith((b"BC\xc0\xde", b"\xde\xc0\x17\x0b"))


def test_an_edited_listing_is_refused_rather_than_ignored(kernel, tmp_path):
    path = tmp_path / "f.ll"
    kernel.save(path)
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    check_gather(load_module(path))
    path.write_bytes(path.read_bytes().replace(b"fmul", b"fdiv"))
    with pytest.raises(tl.TenloomError, match="text has changed"):
        load_module(path)


@needs_cc
def test_a_library_linked_from_objects_has_all_their_functions(kernel, tmp_path):
    kernel.save(tmp_path / "a.o")
    tl.build([gather("b"), gather("c")]).save(tmp_path / "b.o")
    tl.build(gather("d"), target="interp").save(tmp_path / "d.o")
    objects = [tmp_path / f"{name}.o" for name in "abd"]
    create_shared(tmp_path / "all.so", objects)
    loaded = load_module(tmp_path / "all.so")
    assert (loaded.entry_name, [*loaded.functions]) == ("gather", ["gather", "b", "c", "d"])
    for function in loaded.functions.values():
        check_gather(function)


def test_export_hands_an_object_to_the_users_linker(kernel, tmp_path):
    def link(output, objects, flavour):
        Path(output).write_bytes(flavour + Path(objects[0]).read_bytes())

    kernel.export_library(tmp_path / "f.so", link, flavour=b"mine")
    assert (tmp_path / "f.so").read_bytes().startswith(b"mine")
    check_gather(load_module(tmp_path / "f.so"))


def test_a_missing_linker_is_named(kernel, tmp_path):
    with pytest.raises(tl.TargetError, match=r"no-such-cc.*cannot be run"):
        kernel.export_library(tmp_path / "f.so", cc=tmp_path / "no-such-cc")


@needs_cc
def test_cc_may_be_a_relative_name_with_a_space(kernel, tmp_path, monkeypatch):
    (wrapper := tmp_path / "my cc").write_text(f'#!/bin/sh\n{os.environ.get("CC") or "cc"} "$@"\n')
    wrapper.chmod(0o700)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CC", "./my cc")
    check_gather(tl.build(gather(target="c"), target="c"))
    kernel.export_library("f.so", options=["-s"])
    check_gather(load_module("f.so"))


def test_opencl_kernels_are_saved_loaded_and_imported_as_in_tvm(tmp_path):
    built = gpu_increment("opencl")
    built.save(tmp_path / "f.o")
    built.imported_modules[0].save(tmp_path / "f.cl")
    assert (tmp_path / "f.cl").read_text() == built.get_source()
    loaded = load_module(tmp_path / "f.o")
    loaded.import_module(load_module(tmp_path / "f.cl"))
    with pytest.raises(tl.ArgumentError, match="not the device code"):
        loaded.import_module(gpu_increment("opencl", step=2.0).imported_modules[0])
    a = np.arange(11, dtype="float32")
    assert_array_equal(gpus.run(loaded, a, np.zeros_like(a))[1], a + 1)


@pytest.mark.parametrize("target", [pytest.param("cuda", marks=gpus.needs_nvrtc), "nvptx"])
def test_nvidia_kernels_are_stored_without_a_device(target, tmp_path):
    built = gpu_increment(target)
    built.imported_modules[0].save(tmp_path / "f.ptx")
    assert ".entry" in (tmp_path / "f.ptx").read_text()
    loaded = pickle.loads(pickle.dumps(built))
    loaded.import_module(load_module(tmp_path / "f.ptx"))
    assert loaded.get_source() == built.get_source()


def test_a_stored_kernel_calls_python_by_name():
    tl.register_func("shipping.fill", lambda a: a.copyfrom(np.float32([1, 2])), override=True)
    A = te.extern((2,), [], lambda _, y: tl.tir.call_packed("shipping.fill", y[0]), dtype="float32")
    a = np.zeros(2, "float32")
    pickle.loads(pickle.dumps(tl.build(te.create_schedule(A.op), [A])))(a)
    assert_array_equal(a, [1, 2])


def test_every_damaged_or_shortened_file_is_refused(kernel, tmp_path):
    path = tmp_path / "f.so"
    kernel.export_library(path)
    whole = path.read_bytes()
    for at in [*range(70), *range(70, len(whole), 211), len(whole) - 1]:
        for data in whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]:
            path.write_bytes(data)
            with pytest.raises(tl.TenloomError, match=r"f\.so"):
                load_module(path)


def test_a_later_format_asks_for_a_newer_tenloom(kernel, monkeypatch):
    with pytest.raises(tl.TenloomError, match="newer"):
        records.loads(archive.pack(replace(kernel.to_record(), version=records.KERNEL_VERSION + 1)))
    with monkeypatch.context() as patch:
        patch.setattr(archive, "VERSION", 3)
        pickled = pickle.dumps(kernel)
    with pytest.raises(tl.TenloomError, match="version 3"):
        pickle.loads(pickled)


def test_a_cpu_that_lacks_a_feature_refuses_the_file(kernel, tmp_path, monkeypatch):
    kernel.export_library(tmp_path / "f.so")
    host = host_processor()
    feature = min(host.required)
    lesser = replace(host, enabled=host.enabled - {feature}, lacking=host.lacking | {feature})
    monkeypatch.setattr(native, "host_processor", lambda: lesser)
    with pytest.raises(tl.TargetError, match=f"lacks {feature}"):
        load_module(tmp_path / "f.so")


def test_code_for_another_runtime_is_compiled_again(kernel):
    record = kernel.to_record()
    fields = {**record.fields, "machine": {**record.fields["machine"], "abi": 0}}
    stale = replace(record, fields=fields, blobs={**record.blobs, "object": b""})
    check_gather(records.loads(archive.pack(stale)))


@pytest.mark.parametrize("version", [1, 2])
def test_the_sample_of_each_version_loads(version):
    """It is gather() for x86-64 Linux, and then for the interpreter."""
    sample = DATA / f"kernels_version_{version}.tenloom"
    compiled, interpreted = archive.unpack(sample.read_bytes(), "the sample")[0].parts
    check_gather(records.restore(interpreted))
    if (host_processor().architecture, host_processor().system) == ("x86_64", "linux"):
        check_gather(records.restore(compiled))
    else:
        with pytest.raises(tl.TargetError, match="x86_64"):
            records.restore(compiled)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda f: load_module("missing.so"), "cannot read 'missing.so'"),
        (lambda f: load_module("."), "cannot read"),
        (lambda f: load_module(ctypes.__file__), "stored nothing"),
        (lambda f: load_module(None), "not the name of a file"),
        (lambda f: f.export_library("missing/f.so"), "cannot write"),
        (lambda f: f.export_library("."), "cannot write"),
        (lambda f: f.export_library("f.so", "gcc"), "cc='gcc'"),
        (lambda f: f.export_library("f.so", linker="ld"), "no option 'linker'"),
        (lambda f: f.export_library("f.so", options="-O2"), "options must be a list"),
        (lambda f: f.export_library("f.so", addons="more.c"), "addons must be a list"),
        (lambda f: f.export_library("f.so", cc=3), "Give their names"),
        (lambda f: f.save("f.so"), "use export_library"),
        (lambda f: f.save("f.cl"), "unknown source format"),
        (lambda f: f.import_module(f), "not the device code"),
    ],
)
def test_a_bad_request_is_explained_and_writes_nothing(
    kernel, action, message, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(tl.ArgumentError, match=message):
        action(kernel)
    assert not [*tmp_path.iterdir()]
