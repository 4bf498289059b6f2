"""Graphs that C programs call, with no Python."""

import pickle
import shutil
import tracemalloc

import numpy as np
import pytest
from helpers.arrays import whole
from helpers.c_programs import CC, output_of
from helpers.control_graphs import ROW, module_of
from helpers.every_target import needs_cc
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import relax, te, tir
from tenloom.script import relax as R

TABLE, WEIGHTS = whole((50, 8)), whole((8, 8), seed=1)

MAIN = r"""
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>
#include "libnet.h"

static void show(const int64_t *ids, int64_t n, int64_t k) {
  tl_net_results results;
  if (tl_net(ids, n, k, &results)) {
    printf("%s;", tenloom_last_error());
  } else {
    printf("%d", (int)results.int_1.shape[0]);
    for (int i = 0; i < results.positive.shape[0]; i++) printf(" %g", results.positive.data[i]);
    printf(" %g;", *results.total.data);
  }
  tl_net_free(&results);
  tl_net_free(&results);
}

int main(void) {
  int64_t ids[] = {7, 49, 0, 50};
  show(ids, 3, 1);
  show(ids, 4, 1);
  show(ids, -1, 1);
  show(ids, 1, 1LL << 56);
  show(ids, 1, 1LL << 62);
  tl_net_free_scratch();
  show(ids, 0, 0);
#ifdef FORK
  fflush(stdout);
  if (fork() == 0) return show(ids, 2, 5), 0;
  wait(NULL);
#else
  show(ids, 2, 5);
#endif
  return 0;
}
"""


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def network(target="llvm"):
    def define(builder, ids, extra):
        with builder.layer("100% words"):
            rows = builder.emit(R.take(relax.Constant.borrowed(TABLE, "words.weight"), ids, axis=0))
        y = builder.emit(R.flatten(rows @ R.const(WEIGHTS)))
        total = R.sum(R.cumsum(R.ones(extra, "float32"), 0))
        return R.index_tensor(y, [y > 0.0]), total, R.shape_of(y), R.const(np.zeros(0, "int8"))

    return relax.build(
        module_of(define, ids=R.Tensor(("n",), "int64"), extra=R.Shape(["k"])), target
    )


def export(built, file_name):
    return built.export_for_c(file_name, name="net", outputs=["positive", "total", "int", "none"])


def check_output(text):
    first, bad_id, negative, no_memory, overflow, empty, last, _ = text.split(";")
    for line, ids, total in (first, [7, 49, 0], 1), (empty, [], 0), (last, [7, 49], 15):
        y = (TABLE[ids] @ WEIGHTS).ravel()
        assert_array_equal(np.float32(line.split()), [y.size, *y[y > 0], total])
    assert "'words.weight', of size 50" in bad_id and "the layer '100% words'" in bad_id
    assert negative == "the size 'n' of 'main' must not be negative, but is -1"
    assert no_memory.startswith(f"'main' cannot allocate {1 << 58} bytes")
    assert "would have the shape (k,)" in overflow and f"'k' is {1 << 62}" in overflow


@pytest.fixture(scope="module")
def built():
    return network()


@needs_cc
def test_one_library_serves_c_and_python(built, tmp_path):
    assert export(built, tmp_path / "libnet.so") == tmp_path / "libnet.h"
    check_output(output_of(MAIN, str(tmp_path / "libnet.so"), "-DFORK", TENLOOM_NUM_THREADS="3"))
    main = relax.VirtualMachine(tl.runtime.load_module("libnet.so"), tl.cpu())["main"]
    y = TABLE[3] @ WEIGHTS
    assert_array_equal(main(np.int64([3]), [0])[0].numpy(), y[y > 0])


@needs_cc
def test_a_loaded_graph_gives_an_object_for_c_or_cpp(built):
    export(pickle.loads(pickle.dumps(built)), "libnet.o")
    compiler = "c++" if shutil.which("c++") else CC
    check_output(output_of(MAIN, "libnet.o", compiler=compiler))


def test_a_graph_for_aarch64_runs_under_an_emulator():
    tools = "aarch64-linux-gnu-gcc", "qemu-aarch64"
    if not all(map(shutil.which, tools)):
        pytest.skip("the cross compiler or qemu-user is not installed")
    export(network("llvm -mtriple=aarch64-linux-gnu"), "libnet.o")
    check_output(output_of(MAIN, "libnet.o", "-static", compiler=tools[0], emulator=tools[1:]))


def test_weights_are_written_once_and_from_where_they_lie(tmp_path):
    weights = np.arange(1 << 22, dtype="float32")
    built = relax.build(module_of(lambda _, x: R.const(weights) + R.sum(x), x=ROW))
    tracemalloc.start()
    built.export_for_c("large.o")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < weights.nbytes / 2
    assert weights.nbytes < (tmp_path / "large.o").stat().st_size < 1.1 * weights.nbytes


@needs_cc
def test_each_graph_of_a_module_is_a_function():
    builder = relax.BlockBuilder()
    for name, define in {"minus": R.negative, "none": lambda x: ()}.items():
        with builder.function(name, [x := relax.Var("results", ROW)]):
            builder.emit_func_output(define(x))
    relax.build(builder.get()).export_for_c("two.o", name="two")
    source = r"""
        #include <stdio.h>
        #include "two.h"
        int main(void) {
          float x[] = {1, 2};
          tl_two_minus_results y;
          int failures = tl_two_minus(x, 2, &y) + tl_two_none(x, 2);
          printf("%d %g", failures, y.output0.data[1]);
        }
    """
    assert output_of(source, "two.o") == "0 -2"


def test_what_c_cannot_call_is_refused(built):
    def calls_python(x):
        return te.extern((1,), [x], lambda *_: tir.call_packed("library.nothing"), dtype="float32")

    tl.register_func("library.nothing", lambda: None, override=True)
    module = module_of(lambda builder, x: builder.emit_te(calls_python, x), x=ROW)
    with pytest.raises(tl.TargetError, match=r"Python function 'library\.nothing'"):
        relax.build(module).export_for_c("f.o")
    with pytest.raises(tl.TargetError, match="built for 'interp"):
        relax.build(module, "interp").export_for_c("f.o")
    for file_name, options, message in [
        ("f.h", {}, "cannot be the library"),
        ("f.o", {"cc": "gcc"}, "neither cc nor options"),
        ("f.o", {"outputs": ["one"]}, "has 4 results, but outputs names 1"),
    ]:
        with pytest.raises(tl.ArgumentError, match=message):
            built.export_for_c(file_name, **options)
