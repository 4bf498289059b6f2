"""Hand-written functions, under decorators."""

import linecache
import re

import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.gpus import required_opencl
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te
from tenloom.ir import assert_structural_equal, structural_equal
from tenloom.lowering.lifting import lifted
from tenloom.script import from_source
from tenloom.script import ir as I
from tenloom.script import tir as T


@I.ir_module
class Kernels:
    @T.prim_func
    def matmul(a: T.handle, b: T.handle, c: T.handle) -> None:
        """A docstring."""
        T.func_attr({"global_symbol": "main", "tir.noalias": T.bool(True)})
        m, n = T.int64(), T.int64()
        A = T.match_buffer(a, (m, n))
        B = T.match_buffer(b, [n, T.int64(8)], dtype="float32")
        C = T.match_buffer(c, (m, 8), "float32")
        with T.block("root"):
            for i, j, k in T.grid(m, T.int64(8), n):
                with T.block("C"):
                    vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                    T.reads(A[vi, 0:n], B[vk, vj])
                    T.writes([C[vi, vj]])
                    with T.init():
                        C[vi, vj] = 0.0
                    C[vi, vj] += A[vi, vk] * B[vk, vj]

    @T.prim_func(private=True)
    def tiled(a: T.handle, b: T.handle, c: T.handle):
        m, n = T.int32(), T.int32()
        A, B, C = T.match_buffer(a, (m, n)), T.match_buffer(b, (n, 8)), T.match_buffer(c, (m, 8))
        for i in T.parallel(m):
            for outer in T.serial(T.ceildiv(n, 4)):
                for inner in T.unroll(4):
                    for j in T.vectorized(8):
                        with T.block("C"):
                            vi, vj = T.axis.remap("SS", [i, j])
                            vk = T.axis.reduce(n, outer * 4 + inner)
                            T.where(outer * 4 + inner < n)
                            with T.init():
                                C[vi, vj] = T.float32(0)
                            C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]


@pytest.mark.parametrize("target", ["llvm", "interp"])
@pytest.mark.parametrize("name", Kernels)
def test_a_product_is_right_even_with_no_terms(name, target):
    kernel = tl.build(Kernels[name], target=target)
    for n in 0, 1, 10:
        a, b, c = whole((3, n)), whole((n, 8), seed=1), stale((3, 8))
        kernel(a, b, c)
        assert_array_equal(c, a @ b)


def test_a_module_reads_back_saves_and_builds_whole():
    assert_structural_equal(from_source(Kernels.script()), Kernels)
    loaded = tl.ir.load_json(tl.ir.save_json(Kernels))
    assert loaded.script() == Kernels.script()
    assert sorted(loaded["tiled"].lines.values()) == sorted(Kernels["tiled"].lines.values())
    a, b, c = whole((3, 5)), whole((5, 8)), stale((3, 8))
    tl.build(loaded)["tiled"](a, b, c)
    assert_array_equal(c, a @ b)


def test_a_definition_gives_the_block_form_that_one_would_write():
    m, n = te.var("m", "int64"), te.var("n", "int64")
    A, B, k = te.placeholder((m, n)), te.placeholder((n, 8)), te.reduce_axis((0, n))
    C = te.compute((m, 8), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k))
    assert_structural_equal(te.create_prim_func([A, B, C]), Kernels["matmul"])
    assert lifted(Kernels["matmul"])[2].op.formula.combiner.name == "sum"
    assert lifted(Kernels["tiled"]) is None
    with pytest.raises(ValueError, match="differ"):
        assert_structural_equal(Kernels["matmul"], Kernels["tiled"])


def test_closure_variables_and_python_helpers_are_used():
    def made(size, dtype, activation, doubles):
        @T.prim_func
        def kernel(A: T.Buffer((size,), dtype), B: "T.Buffer((size,), dtype)"):
            for i in range(size - 1, -1, -1):
                if doubles:
                    B[i] = activation(A[i]) * 2
                else:
                    B[i] = activation(A[i] + np.float32(1))

        return kernel

    a, b = whole(5), stale(5)
    tl.build(made(5, "float32", lambda x: T.max(x, 0), True))(a, b)
    assert_array_equal(b, np.maximum(a, 0) * 2)
    tl.build(made(5, "float32", abs, False))(a, b)
    assert_array_equal(b, abs(a + 1))


def test_a_notebooks_cell_is_found_and_other_text_is_refused(monkeypatch):
    cell = "size = 3\n@T.prim_func\ndef f(A: T.Buffer(size)):\n    A[size - 1] = 7\n"
    monkeypatch.setitem(linecache.cache, "<cell 4>", (0, None, cell.splitlines(True), "<cell 4>"))
    exec(compile(cell, "<cell 4>", "exec"), names := {"T": T})
    assert "A[2] = T.float32(7.0)" in names["f"].script()
    with pytest.raises(tl.ArgumentError, match="from_source"):
        exec(cell, {"T": T})


def test_printed_text_can_be_pasted_into_a_file(tmp_path):
    module = tl.lower(Kernels)
    module["an odd name"] = module["tiled"]
    path = tmp_path / "pasted.py"
    path.write_text(module.script())
    exec(compile(path.read_text(), str(path), "exec"), names := {"I": I, "T": T})
    assert_structural_equal(names["Module"], module)


def test_while_branches_names_and_asserts():
    @T.prim_func
    def collatz(Starts: T.Buffer(("n",), "int32"), Steps: T.Buffer(("n",), "int32"), most: T.int32):
        value = T.alloc_buffer((), "int32", scope="local")
        for i in T.parallel(Starts.shape[0]):
            assert Starts[i] > 0, "a start must be positive"
            value[()], Steps[i] = Starts[i], 0
            while value[()] != 1 and Steps[i] < most:
                half: T.int32 = value[()] // 2
                if value[()] % 2 == 0:
                    value[()] = half
                elif half > 0:
                    value[()] = 3 * value[()] + 1
                Steps[i] += 1

    kernel, steps = tl.build(collatz), np.zeros(4, "int32")
    kernel(np.array([1, 6, 7, 27], "int32"), steps, 100)
    assert steps.tolist() == [0, 8, 16, 100]
    with pytest.raises(tl.BoundsError, match="must be positive"):
        kernel(np.zeros(4, "int32"), steps, 100)


def test_a_swap_reads_both_sides_first_and_slices_are_vectors():
    @T.prim_func
    def shuffled(A: T.Buffer((2, 8), "float32")):
        A[0, 0], A[0, 1] = A[0, 1], A[0, 0]
        A[1, 4:8] = A[0, 0:4] * 2

    a = np.arange(16, dtype="float32").reshape(2, 8)
    tl.build(from_source(shuffled.script()))(a)
    assert a.tolist() == [[1, 0, 2, 3, 4, 5, 6, 7], [8, 9, 10, 11, 2, 0, 4, 6]]


@T.prim_func
def reversed_tiles(A: T.Buffer((4, 32), "float32"), B: T.Buffer((4, 32), "float32")):
    Tile = T.alloc_buffer((32,), scope="shared")
    for b in T.thread_binding(4, "blockIdx.x"):
        for t in T.thread_binding(32, "threadIdx.x"):
            Tile[t] = A[b, t]
            B[b, t] = Tile[31 - t]


@T.prim_func
def row_sums(A: T.Buffer((4, 50), "float32"), B: T.Buffer((4,), "float32")):
    for i in T.thread_binding(4, thread="blockIdx.x"):
        for outer in range(2):
            for t in T.thread_binding(32, thread="threadIdx.x"):
                with T.block("B"):
                    vi = T.axis.spatial(4, i)
                    vk = T.axis.reduce(50, outer * 32 + t)
                    T.where(outer * 32 + t < 50)
                    with T.init():
                        B[vi] = 1
                    B[vi] += A[vi, vk]


@T.prim_func
def launched(A: T.Buffer((4, 32), "float32"), B: T.Buffer((4, 32), "float32")):
    t = T.env_thread("threadIdx.x")
    b = T.launch_thread("blockIdx.x", 4)
    T.launch_thread(t, 32)
    B[b, t] = A[b, 31 - t]


@pytest.mark.parametrize("target", ["interp", "opencl"])
@pytest.mark.parametrize("function", [reversed_tiles, launched, row_sums], ids=lambda f: f.name)
def test_threads_share_tiles_and_reduce_together(function, target):
    a = whole((4, 50 if function is row_sums else 32))
    expected = a.sum(1) + 1 if function is row_sums else a[:, ::-1]
    device = required_opencl() if target == "opencl" else tl.cpu()
    out = tl.nd.array(stale(expected.shape), device)
    tl.build(function, target=target)(tl.nd.array(a, device), out)
    assert_array_equal(out.numpy(), expected)


def test_odd_names_stay_names():
    names = [
        "a b",
        'q"\n',
        "é",
        "e\u0301",
        "for",
        "T",
        "range",
        "a b",
        "",
        "\ud800",
        "__x",
        "\uff46or",
    ]
    tensors = [te.placeholder((te.var(name),), name=name) for name in names]
    out = te.compute((1,), lambda T: sum(x[T] for x in tensors), name='"""\\ #')
    function = te.create_prim_func([*tensors, out])
    module = tl.IRModule({name: function.with_attr("global_symbol", name[:2]) for name in names})
    parsed = from_source(module.script())
    assert_structural_equal(parsed, module)
    assert [(key, x.name) for key, x in parsed.items()] == [(x, x[:2]) for x in module]
    assert parsed["T"].body[0].body[0].name == out.name


def test_modules_are_equal_in_any_order_but_not_under_other_names():
    a, b = Kernels.values()
    assert structural_equal(tl.IRModule({"a": a, "b": b}), tl.IRModule({"b": b, "a": a}))
    assert not structural_equal(tl.IRModule({"a": a, "b": b}), tl.IRModule({"a": b, "b": a}))


def test_show_highlights_the_same_text(capsys):
    Kernels.show()
    assert capsys.readouterr().out == Kernels.script() + "\n"
    Kernels.show("dark")
    coloured = capsys.readouterr().out
    assert "\x1b[" in coloured and re.sub("\x1b.*?m", "", coloured) == Kernels.script() + "\n"


@T.prim_func
def cached_product(A: T.Buffer((16, 12)), B: T.Buffer((12, 16)), C: T.Buffer((16, 16))):
    Total = T.alloc_buffer((16, 16), scope="local")
    Tile = T.alloc_buffer((16, 12), scope="shared")
    for b in T.thread_binding(4, thread="blockIdx.x"):
        for t in T.thread_binding(16, thread="threadIdx.x"):
            for outer in range(3):
                for fetcher in T.thread_binding(16, thread="threadIdx.x"):
                    with T.block("Tile"):
                        v0 = T.axis.spatial(16, b * 4 + fetcher // 4)
                        v1 = T.axis.spatial(12, outer * 4 + fetcher % 4)
                        Tile[v0, v1] = A[v0, v1]
                for k, i in T.grid(4, 4):
                    with T.block("C"):
                        vi, vj = T.axis.spatial(16, b * 4 + i), T.axis.spatial(16, t)
                        vk = T.axis.reduce(12, outer * 4 + k)
                        with T.init():
                            Total[vi, vj] = 0
                        Total[vi, vj] += Tile[vi, vk] * B[vk, vj]
            for i in range(4):
                C[b * 4 + i, t] = Total[b * 4 + i, t]


def test_whole_caches_shrink_to_the_tiles_of_their_threads():
    text = tl.lower(cached_product, target="cuda").script()
    assert "Tile = T.alloc_buffer((4, 4)" in text and "Total = T.alloc_buffer((4, 1)" in text
    a, b, c = whole((16, 12)), whole((12, 16), seed=1), stale((16, 16))
    tl.build(cached_product, target="interp")(a, b, c)
    assert_array_equal(c, a @ b)


def test_overlapping_tiles_get_their_own_scratch_and_a_carried_one_stays_whole():
    @T.prim_func
    def smoothed(A: T.Buffer((34,)), B: T.Buffer((32,)), C: T.Buffer((32,))):
        Twice, Kept = T.alloc_buffer((34,)), T.alloc_buffer((34,))
        for tile in T.parallel(4):
            for i in range(10):
                Twice[tile * 8 + i] = A[tile * 8 + i] * 2
            for i in range(8):
                B[tile * 8 + i] = Twice[tile * 8 + i] + Twice[tile * 8 + i + 2]
        for tile in range(4):
            for i in range(10):
                if tile == 0 or i >= 2:
                    Kept[tile * 8 + i] = A[tile * 8 + i] * 2
            for i in range(8):
                C[tile * 8 + i] = Kept[tile * 8 + i] + Kept[tile * 8 + i + 2]

    kernel, a, b, c = tl.build(smoothed, target="interp"), whole(34), stale(32), stale(32)
    kernel(a, b, c)
    assert_array_equal([b, c], [2 * (a[:-2] + a[2:])] * 2)
    assert (kernel.stats.peak_elements["Twice"], kernel.stats.peak_elements["Kept"]) == (10, 34)
