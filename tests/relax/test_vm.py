"""Building graphs and calling them."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers.arrays import whole
from helpers.gpus import needs_nvrtc, opencl, ptx
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import relax, te
from tenloom.script import ir as I
from tenloom.script import relax as R

WEIGHTS = whole((6, 6))
SAMPLE = Path(__file__).parents[1] / "data" / "graph_version_1.tenloom"


@I.ir_module
class Layers:
    @R.function
    def main(x: R.Tensor(("n", 6), "float32")):
        w = R.const(WEIGHTS)
        return R.reshape(R.nn.relu(R.nn.relu(x @ w) @ w) @ w, (-1,))


def layers(x):
    return (np.maximum(np.maximum(x @ WEIGHTS, 0) @ WEIGHTS, 0) @ WEIGHTS).ravel()


def main_of(module, target="llvm", **options):
    return relax.VirtualMachine(relax.build(module, target, **options), tl.device(target))["main"]


@pytest.fixture(scope="module")
def built():
    return relax.build(Layers, "llvm")


@pytest.fixture
def main(built):
    return relax.VirtualMachine(built, tl.cpu())["main"]


def test_results_outlive_later_calls_as_sizes_grow_and_shrink(main):
    inputs = [whole((n, 6), seed=seed) for seed, n in enumerate([3, 3, 0, 900, 3, 40, 900])]
    for x, result in zip(inputs, [main(x) for x in inputs], strict=True):
        assert_array_equal(result.numpy(), layers(x))


def test_threads_that_share_a_graph_do_not_share_its_scratch(main):
    def work(seed):
        x = whole((2000 + seed % 2, 6), seed=seed)
        return all(np.array_equal(main(x).numpy(), layers(x)) for _ in range(20))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(8)))


def test_arrays_of_any_kind_and_layout_are_taken(main):
    x = whole((6, 10))[:, ::2].T
    for given in x, tl.nd.array(x), x.astype(">f4"):
        assert_array_equal(main(given).numpy(), layers(x))


def test_pytorchs_tensors_go_in_and_out(main):
    torch = pytest.importorskip("torch")
    x = whole((4, 6))
    assert_array_equal(torch.from_dlpack(main(torch.from_numpy(x))), layers(x))


def test_equal_layers_share_one_kernel():
    built = relax.build(relax.transform.BindSymbolicVars({"n": 4})(Layers), "llvm")
    assert len(built.programs["main"].steps) == 3
    assert len(set(built.kernels.values())) == 2


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], r"'main' takes 1 argument \(x\), but got 0"),
        ([whole((2, 7))], r"argument 1 \('x'\) of 'main' must have shape \(n, 6\) = \(2, 6\)"),
        ([whole(6)], "must have rank 2"),
        ([whole((2, 6), "float64")], "must have dtype float32"),
        (["text"], "must be an array"),
    ],
)
def test_wrong_arguments_are_named_and_do_no_harm(main, args, message):
    with pytest.raises(tl.ArgumentError, match=message):
        main(*args)
    assert_array_equal(main(whole((2, 6))).numpy(), layers(whole((2, 6))))


def test_sizes_that_only_a_call_can_compare_are_checked_there():
    @R.function
    def main(a: R.Tensor(("n",), "float32"), b: R.Tensor(("m",), "float32")):
        return R.reshape(R.negative(a + b), (-1, 2))

    graph = main_of(main)
    assert_array_equal(graph(whole(4), whole(4)).numpy(), -2 * whole(4).reshape(2, 2))
    with pytest.raises(tl.ArgumentError, match=r"(?s)'b'.* must be 4, but is 6.*'m' is 6"):
        graph(whole(4), whole(6))
    for odd in 1, 5:
        with pytest.raises(tl.ArgumentError, match=f"number of elements.* but is {odd}"):
            graph(whole(odd), whole(odd))


def test_an_image_smaller_than_its_window_is_named():
    @R.function
    def main(x: R.Tensor((1, 1, "h", 5), "float32")):
        pooled = R.nn.max_pool2d(x, pool_size=4)
        return R.sum(pooled)

    with pytest.raises(tl.ArgumentError, match=r"(?s)'pooled' would have the shape.*'h' is 2"):
        main_of(main, "interp")(whole((1, 1, 2, 5)))


def test_tuples_and_shapes_go_in_and_out_and_no_result_is_borrowed():
    @R.function
    def main(pair: R.Tuple(R.Tensor(("2 * n",), "int32"), R.Shape(["k"]))):
        x = pair[0]
        return R.reshape(x, ("n", 2)), (
            R.shape(["n + k"]),
            R.const([1, 2]),
            R.ones(pair[1], "int8"),
        )

    graph, x = main_of(main, "interp"), whole(6, "int32")
    for _ in range(2):
        rows, (shape, constant, ones) = graph((x, [4]))
        assert (shape, constant.numpy().tolist(), ones.numpy().tolist()) == ((7,), [1, 2], [1] * 4)
        assert_array_equal(rows.numpy(), whole(6, "int32").reshape(3, 2))
        rows.copyfrom(np.zeros((3, 2)))
        constant.copyfrom([0, 0])
    with pytest.raises(tl.ArgumentError, match="not negative"):
        graph((x, [-4]))


def test_results_that_are_equal_share_no_memory():
    @R.function
    def main(x: R.Tensor(("n",), "float32")):
        return -x, -x, R.reshape(-x, (-1, 1))

    first, *others = main_of(main, "interp")(whole(3))
    first.copyfrom(np.full(3, 99))
    for other in others:
        assert_array_equal(other.numpy().ravel(), -whole(3))


def test_a_ragged_definition_joins_a_graph_and_keeps_its_checks():
    def segment_sum(rows, offsets):
        def element(i, j):
            k = te.reduce_axis((offsets[i], offsets[i + 1]), "k")
            return te.sum(rows[k, j], k)

        return te.compute((offsets.shape[0] - 1, rows.shape[1]), element, "sums")

    table = relax.Var("table", R.Tensor(("words", 4), "float32"))
    ids = relax.Var("ids", R.Tensor(("n",), "int32"))
    offsets = relax.Var("offsets", R.Tensor(("bags + 1",), "int32"))
    builder = relax.BlockBuilder()
    with builder.function("main", [table, ids, offsets]):
        sums = builder.emit_te(segment_sum, R.take(table, ids, axis=0), offsets)
        builder.emit_func_output(R.nn.relu(sums))
    graph = main_of(builder.get())
    rows, chosen = whole((9, 4)), np.int32([8, 0, 3, 3, 5])
    sums = [rows[chosen[a:b]].sum(0) for a, b in [(0, 2), (2, 2), (2, 5)]]
    assert_array_equal(graph(rows, chosen, np.int32([0, 2, 2, 5])).numpy(), np.maximum(sums, 0))
    for bad in (chosen + 1, np.int32([0, 5])), (chosen, np.int32([0, 6])):
        with pytest.raises(tl.BoundsError):
            graph(rows, *bad)


def test_a_scan_joins_a_graph():
    def cumsum(x):
        state = te.placeholder(x.shape)
        first = te.compute((1, x.shape[1]), lambda _, j: x[0, j])
        return te.scan(first, te.compute(x.shape, lambda t, j: state[t - 1, j] + x[t, j]), state)

    x, builder = relax.Var("x", R.Tensor(("n", 3), "float32")), relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit_te(cumsum, -x) * 2)
    assert_array_equal(main_of(builder.get())(whole((7, 3))).numpy(), -2 * whole((7, 3)).cumsum(0))


def test_params_become_constants_that_later_changes_do_not_reach():
    @R.function
    def main(x: R.Tensor(("n", "k"), "float32"), w: R.Tensor(("m", "k"), "float32")):
        return R.linear(x, w)

    x, w = whole((30, 20)), whole((50, 20), seed=1)
    graph, expected = main_of(main, params={"w": w}), x @ w.T
    w[...] = 0
    assert_array_equal(graph(x).numpy(), expected)
    with pytest.raises(tl.ArgumentError, match="no parameters named 'weight'"):
        relax.build(main, params={"weight": w})


def test_a_graph_is_exported_and_pickled_with_its_constants(built, tmp_path):
    built.export_library(tmp_path / "layers.so")
    for copy in tl.runtime.load_module(tmp_path / "layers.so"), pickle.loads(pickle.dumps(built)):
        result = relax.VirtualMachine(copy, tl.cpu())["main"](whole((5, 6)))
        assert_array_equal(result.numpy(), layers(whole((5, 6))))


def test_a_graph_that_the_first_version_stored_still_runs():
    result = relax.VirtualMachine(tl.runtime.load_module(SAMPLE), tl.cpu())["main"](whole((5, 6)))
    assert_array_equal(result.numpy(), layers(whole((5, 6))))


def test_a_gpu_takes_only_its_own_arrays():
    device, built = opencl(), pickle.loads(pickle.dumps(relax.build(Layers, "opencl")))
    graph = relax.VirtualMachine(built, device)["main"]
    for n in 5, 0, 70:
        x = whole((n, 6))
        assert_array_equal(graph(tl.nd.array(x, device)).numpy(), layers(x))
    with pytest.raises(tl.ArgumentError, match=r"'x'.* must be an array on the device opencl"):
        graph(x)
    with pytest.raises(tl.ArgumentError, match="built for 'opencl"):
        relax.VirtualMachine(built, tl.cpu())


@pytest.mark.parametrize("target", ["llvm", "rocm"])
def test_the_llvm_of_several_kernels_is_one_valid_module(built, target):
    import llvmlite.binding as llvm

    source = (built if target == "llvm" else relax.build(Layers, target)).get_source()
    llvm.parse_assembly(source).verify()
    assert source.count("\ndefine ") > 1


@needs_nvrtc
def test_the_cuda_of_kernels_with_the_same_helpers_compiles_as_one_file():
    @R.function
    def main(x: R.Tensor(("n",), "float16")):
        return -x, R.abs(x)

    assert ptx(relax.build(main, "cuda")).count(".entry") == 2


def test_a_result_too_large_for_any_memory_is_refused():
    @R.function
    def main(sizes: R.Shape(["n"])):
        return R.ones(("n", "n"))

    with pytest.raises(MemoryError, match="would have the shape"):
        main_of(main, "interp")([1 << 40])
