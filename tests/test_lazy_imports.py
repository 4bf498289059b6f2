"""What a lower layer leaves to a higher one works in a process that has only imported tenloom."""

import pickle
import subprocess
import sys

import pytest

import tenloom as tl
from tenloom import relax


def printed(program, folder):
    command = [sys.executable, "-c", f"import pickle, sys, tenloom as tl\n{program}"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_importing_tenloom_loads_no_graphs_no_shipping_and_no_llvm(tmp_path):
    loaded = printed("print(*sys.modules)", tmp_path).split()
    late = "relax", "topi", "auto", "script", "compat", "codegen", "driver.shipping"
    assert not {"llvmlite", *(f"tenloom.{name}" for name in late)} & set(loaded)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    x = relax.Var("x", relax.TensorStructInfo((2,), "float32"))
    module, path = tl.IRModule({"main": relax.Function([x], x + x)}), tmp_path_factory.mktemp("x")
    (path / "graph.json").write_text(tl.ir.save_json(module))
    (built := relax.build(module, "llvm")).export_library(path / "graph.so")
    (path / "graph.pickle").write_bytes(pickle.dumps(built))
    return path


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("tl.ir.load_json(open('graph.json').read())['main'].body.blocks[0]", "R.add(x, x)"),
        ("tl.runtime.load_module('graph.so')", "<Executable 'main'>"),
        ("pickle.load(open('graph.pickle', 'rb'))", "<Executable 'main'>"),
        ("tl.ir.Op.get('relax.nn.relu')", "relax.nn.relu"),
        ("tl.tir.transform.DefaultGPUSchedule()", "DefaultGPUSchedule"),
        ("tl.get_global_func('tvm.contrib.cblas.matmul')", "function"),
    ],
)
def test_a_name_loads_the_layer_that_it_needs(folder, value, shown):
    assert shown in printed(f"print({value})", folder)
