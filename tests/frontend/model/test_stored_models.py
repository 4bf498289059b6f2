"""Saving streams the weights, and loading maps them."""

import os
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers.runtime_programs import run_script
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import relax
from tenloom.driver.shipping import archive
from tenloom.script import relax as R

TABLE = np.arange(2**21, dtype="float32").reshape(-1, 16)
IDS = np.array([0, 77, len(TABLE) - 1])


def lookup(table):
    ids = relax.Var("ids", R.Tensor(("n",), "int64"))
    return tl.compile(relax.Function([ids], R.take(R.const(table), ids, axis=0)))


@pytest.fixture(scope="module")
def model():
    return lookup(TABLE)


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "lookup.tenloom")
    return tmp_path / "lookup.tenloom"


def peak_bytes(action):
    """NumPy reports its memory to tracemalloc too."""
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_neither_saving_nor_loading_copies_the_weights(model, path):
    assert peak_bytes(lambda: model.save(path)) < TABLE.nbytes / 8
    tl.load(path)(IDS)
    assert peak_bytes(lambda: tl.load(path)(IDS)) < TABLE.nbytes / 8
    assert peak_bytes(lambda: tl.load(path).save(path)) < TABLE.nbytes / 8
    assert_array_equal(tl.load(path)(IDS), TABLE[IDS])


def test_weights_are_aligned_in_the_file_and_wherever_the_archive_lies(path):
    data = path.read_bytes()
    assert data.index(TABLE[:4].tobytes()) % 64 == 0
    blobs = {"a": b"abc", "b": np.arange(6, dtype="int16").reshape(2, 3).T}
    for offset in range(3):
        (record,) = archive.unpack(
            bytes(offset) + archive.pack(archive.Record("x", blobs=blobs)), ""
        )
        found = np.frombuffer(record.blobs["b"], "int16")
        assert (found.ctypes.data % 64, found.tolist()) == (0, [0, 3, 1, 4, 2, 5])


def test_a_loaded_model_outlives_its_file(path):
    loaded = tl.load(path)
    lookup(-TABLE).save(path)
    assert_array_equal(tl.load(path)(IDS), -TABLE[IDS])
    path.unlink()
    assert_array_equal(loaded(IDS), TABLE[IDS])
    assert_array_equal(pickle.loads(pickle.dumps(loaded))(IDS), TABLE[IDS])


def test_one_wrong_bit_in_a_weight_is_refused_at_the_load(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        byte = file.read(1)[0]
        file.seek(-1, os.SEEK_CUR)
        file.write(bytes([byte ^ 1]))
    with pytest.raises(tl.ArgumentError, match=r"lookup\.tenloom.*damaged.*\n.*weights"):
        tl.load(path)


def test_a_file_that_is_cut_short_is_refused(path):
    os.truncate(path, path.stat().st_size - 1)
    with pytest.raises(tl.ArgumentError, match="cut short by 1 bytes"):
        tl.load(path)


def test_loading_imports_no_framework_and_compiles_no_kernel(path):
    script = f"""
        import sys, numpy as np, tenloom as tl, tenloom.driver.kernel
        tenloom.driver.kernel.compile_ir = None
        assert tl.load({str(path)!r})(np.array([2]))[0, 0] == 32
        assert not {{"torch", "onnx", "sympy", "tenloom.topi", "tenloom.auto"}} & set(sys.modules)
    """
    run_script(script)


def test_the_sample_of_version_1_loads():
    """It is a module for the interpreter, which writes `pair[0]` and has `scale` fixed at 2."""
    model = tl.load(Path(__file__).parents[2] / "data" / "model_version_1.tenloom")
    x = np.zeros((3, 3), "float32")
    result = model((x, x + 10), scale=2)
    assert (x.tolist(), result.last_hidden_state.tolist()) == ([[1, 1, 1]] * 3, [[2, 4, 6]] * 3)
    assert (result.hidden_states[0].tolist(), result.hidden_states[1]) == ([[8, 6, 4]] * 3, 3)


def test_a_dask_cluster_maps_a_model_over_batches(model):
    distributed = pytest.importorskip("distributed")
    batches = [np.arange(n, 3 * n) for n in range(6)]
    options = {"n_workers": 2, "threads_per_worker": 2, "dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        shared = client.scatter(model, broadcast=True)
        results = client.gather([client.submit(tl.Model.__call__, shared, x) for x in batches])
        small = client.gather(client.map(lookup(TABLE[:20]), batches))
    for ids, *found in zip(batches, results, small, strict=True):
        assert_array_equal(found, [TABLE[ids]] * 2)
