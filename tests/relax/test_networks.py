"""What the passes for whole networks choose, and that it changes no result."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import tenloom as tl
from tenloom import relax, te, topi
from tenloom.auto.building import kernels
from tenloom.script import relax as R


def normal(*shape, seed=0):
    values = np.random.default_rng([seed, *shape]).standard_normal(shape, "float32")
    return values / np.float32(np.prod(shape[1:]) ** 0.5 if seed else 1)


def built(body, *shapes, dtype="float32", **options):
    params = [relax.Var(f"x{n}", R.Tensor(shape, dtype)) for n, shape in enumerate(shapes)]
    builder = relax.BlockBuilder()
    with builder.function("main", params):
        builder.emit_func_output(body(*params))
    return relax.build(builder.get(), "llvm", **options)


def run(executable, *arrays):
    return relax.VirtualMachine(executable, tl.cpu())["main"](*arrays).numpy()


def windows(x, size, stride, fill=0):
    padded = np.pad(x, [(0, 0), (0, 0), *[(size // 2,) * 2] * 2], constant_values=fill)
    return sliding_window_view(padded.astype("float64"), (size, size), (2, 3))[
        :, :, ::stride, ::stride
    ]


class Plain:
    """Layers in NumPy and float64, under the names that `Graph` has them."""

    concat, mean, permute, reshape = map(
        staticmethod, (np.concatenate, np.mean, np.transpose, np.reshape)
    )

    def conv(x, w, stride=1, groups=1):
        parts = zip(
            np.split(windows(x, w.shape[2], stride), groups, 1), np.split(w, groups), strict=True
        )
        return np.concatenate([np.einsum("ncyxij,fcij->nfyx", *part) for part in parts], 1)

    def up(x, w, stride, groups=1):
        """A transposed convolution with a padding of 1, by what each tap adds."""
        (count, _, *pixels), size = x.shape, w.shape[2]
        high, wide = ((n - 1) * stride + 1 for n in pixels)
        y = np.zeros((count, groups, w.shape[1], high + size - 1, wide + size - 1))
        x, w = x.reshape(count, groups, -1, *pixels), w.reshape(groups, -1, *w.shape[1:])
        for i, j in np.ndindex(size, size):
            added = np.einsum("ngcyx,gcf->ngfyx", x.astype("float64"), w[..., i, j])
            y[..., i : i + high : stride, j : j + wide : stride] += added
        return y.reshape(count, -1, *y.shape[3:])[..., 1:-1, 1:-1]

    def group_norm(x, gamma, beta):
        """As ONNX files have it, with a scale and a shift for each group."""
        rows = x.reshape(len(x), len(gamma), -1)
        rows = (rows - rows.mean(2, keepdims=True)) / np.sqrt(rows.var(2, keepdims=True) + 1e-5)
        return (rows * gamma[:, None] + beta[:, None]).reshape(x.shape)

    def pool(x):
        return windows(x, 3, 2, -np.inf).max((4, 5))

    def relu(x):
        return np.maximum(x, 0)

    def running_sum(x):
        return np.cumsum(x, 2)

    def norm(x, gamma, beta, mean, variance):
        gamma, beta, mean, variance = (y[:, None, None] for y in (gamma, beta, mean, variance))
        return (x - mean) / np.sqrt(variance + 1e-5) * gamma + beta


class Graph:
    concat, mean, permute, reshape, relu = R.concat, R.mean, R.permute_dims, R.reshape, R.nn.relu

    def conv(x, w, stride=1, groups=1):
        return R.nn.conv2d(x, w, stride, w.shape[2] // 2, groups=groups)

    def up(x, w, stride, groups=1):
        return R.nn.conv2d_transpose(x, w, stride, 1, groups=groups)

    def group_norm(x, gamma, beta):
        shape = x.struct_info.shape
        rows = R.reshape(x, (shape[0], len(gamma), -1))
        return R.reshape(R.nn.instance_norm(rows, gamma, beta, 1, [2]), shape)

    def pool(x):
        return R.nn.max_pool2d(x, 3, 2, 1)

    def running_sum(x):
        return R.cumsum(x, 2)

    def norm(x, *statistics):
        return R.nn.batch_norm(x, *statistics)[0]


def filters(outputs, inputs, size, seed=1):
    return normal(outputs, inputs, size, size, seed=seed)


def statistics(channels):
    return [*(normal(channels, seed=n) for n in (1, 2, 3)), abs(normal(channels, seed=4)) + 0.5]


def residual_block(N, x):
    x = N.pool(N.relu(N.norm(N.conv(x, filters(24, 5, 3), 2), *statistics(24))))
    y = N.relu(N.norm(N.conv(x, filters(9, 24, 1)), *statistics(9)))
    return N.mean(N.relu(N.conv(y, filters(40, 9, 3)) + N.conv(x, filters(40, 24, 1))), (2, 3))


def separable_block(N, x):
    x = N.conv(N.relu(N.conv(x, filters(20, 5, 1))), filters(20, 1, 5), 2, 20)
    gate = N.conv(N.reshape(N.mean(x, (2, 3)), (-1, 20, 1, 1)), filters(20, 20, 1))
    return N.conv(x * gate + normal(20, 7, 1), filters(12, 5, 3), 1, 4)


def branches(N, x):
    y = N.conv(x, filters(8, 5, 3))
    both = N.concat([y, x, N.running_sum(y)], 1)
    shuffled = N.permute(N.reshape(both, (-1, 3, 7, 13, 11)), (0, 2, 1, 3, 4))
    return N.conv(N.reshape(shuffled, (-1, 21, 13, 11)), filters(3, 21, 1))


def patches(N, x):
    tokens = N.permute(N.reshape(N.conv(x, filters(16, 5, 3), 3), (-1, 16, 20)), (0, 2, 1))
    return N.reshape((tokens + normal(20, 16)) @ normal(16, 10, seed=1), (-1, 200))


def decoder(N, x):
    x = N.group_norm(N.conv(x, filters(24, 5, 3), 2), *statistics(8)[:2])
    x = N.group_norm(N.up(N.relu(x), filters(24, 16, 4), 2), *statistics(1)[:2])
    return N.up(x, filters(16, 9, 3), 3, groups=2)


def tokens_as_an_image(N, x):
    tokens = N.reshape(x, (-1, 55, 13)) @ normal(13, 32, seed=1)
    image = N.reshape(N.permute(tokens, (0, 2, 1)), (-1, 32, 5, 11))
    mixed = N.reshape(N.conv(image, filters(32, 1, 3), 1, 32), (-1, 32, 55))
    return N.permute(mixed, (0, 2, 1)) + tokens


NETWORKS = residual_block, separable_block, branches, patches, decoder, tokens_as_an_image


@pytest.mark.parametrize("batch", ["n", 1])
@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.slow
def test_a_network_gives_the_same_results_in_its_own_layouts(network, batch):
    executable = built(lambda x: network(Graph, x), (batch, 5, 13, 11))
    for count in [1] if batch == 1 else [1, 3]:
        x = normal(count, 5, 13, 11)
        assert_allclose(run(executable, x), network(Plain, x), atol=2e-5)


@pytest.fixture
def definitions(monkeypatch):
    """The kernels that the last graph is built of."""
    seen = []

    def build_kernels(functions, *args):
        seen[:] = functions
        return kernels.build_kernels(functions, *args)

    monkeypatch.setattr(relax.building, "build_kernels", build_kernels)
    return seen


def test_channels_stay_last_from_one_convolution_to_the_next(definitions):
    built(lambda x: residual_block(Graph, x), (2, 5, 13, 11))
    stored = {x.definition.outputs[0].shape[-1].value for x in definitions}
    assert stored == {24, 9, 40}
    assert not any("batch_norm" in x.name for x in definitions)


@pytest.mark.parametrize("network", [decoder, tokens_as_an_image])
def test_channels_stay_last_through_norms_upsampling_and_transposes(network, definitions):
    built(lambda x: network(Graph, x), (2, 5, 13, 11))
    assert len(definitions) > 1
    assert not any("permute" in x.name or "instance" in x.name for x in definitions[:-1])


def test_an_image_that_a_kernel_transposes_may_be_any_of_its_operands():
    weights, builder = filters(8, 8, 3), relax.BlockBuilder()
    params = [relax.Var(name, R.Tensor((1, 5, 6, 8), "float32")) for name in "ab"]
    with builder.function("main", params):
        image = builder.emit_te(lambda _, b: topi.transpose(b, [0, 3, 1, 2]), *params)
        builder.emit_func_output(Graph.conv(image, weights))
    b = normal(1, 5, 6, 8)
    found = run(relax.build(builder.get(), "llvm"), -b, b)
    assert_allclose(found, Plain.conv(b.transpose(0, 3, 1, 2), weights), atol=1e-5)


@pytest.mark.parametrize(
    "shape", [(1, 32, 150, 211), pytest.param(("n", 32, "h", "w"), marks=pytest.mark.slow)]
)
def test_winograd_convolution_of_a_large_image_keeps_only_blocks_of_its_transforms(shape):
    weights, x = filters(40, 32, 3), normal(1, 32, 150, 211)
    sizes = {"n": 1, "h": 300, "w": 300} if "n" in shape else {}
    executable = built(lambda x: Graph.conv(x, weights), shape, fast_math=True, sizes=sizes)
    (kernel,) = executable.kernels.values()
    text = str(kernel.program.function)
    assert text.index("T.parallel") < text.index("winograd_input = T.alloc")
    for image in [x, x[..., :3, :9].copy()][: 1 + bool(sizes)]:
        assert_allclose(run(executable, image), Plain.conv(image, weights), atol=3e-5)


def test_products_that_differ_only_in_how_their_rows_are_counted_share_a_kernel():
    w = normal(16, 16, seed=1)

    def network(x):
        return R.reshape(R.reshape(x @ w, (6, 4, 16)) @ w, (24, 16)) @ w

    executable, x = built(network, (2, 3, 4, 16)), normal(2, 3, 4, 16)
    assert len(set(executable.kernels.values())) == 1
    assert_allclose(run(executable, x), x.reshape(24, 16) @ w @ w @ w, atol=2e-5)


@pytest.mark.parametrize(
    ("element", "expected"),
    [
        (lambda A, i, j, k: A[i, j, k] + j, lambda a: a + np.arange(3)[:, None]),
        (lambda A, i, j, k: A[i, j, k] + A[i, 0, k], lambda a: a + a[:, :1]),
        (lambda A, i, j, k: A[i, j, k] + A[j, i, k], lambda a: a + a.transpose(1, 0, 2)),
        (
            lambda A, i, j, k: A[i, j, k] + A[i, j, j],
            lambda a: a + np.einsum("ijj->ij", a)[..., None],
        ),
        (lambda A, i, j, k: A[i, j, 2 - k], lambda a: a[..., ::-1]),
    ],
)
def test_axes_are_merged_only_where_every_read_allows(element, expected):
    def define(A):
        return te.compute(A.shape, lambda *at: element(A, *at) * 2)

    a = normal(3, 3, 3)
    executable = built(lambda x: relax.BlockBuilder.current().emit_te(define, x), a.shape)
    assert_allclose(run(executable, a), expected(a) * 2, atol=1e-6)


def test_a_read_past_an_axis_of_one_is_still_refused():
    def define(A):
        return te.compute((4, 2), lambda i, j: A[i, j] + 1)

    with pytest.raises(tl.BoundsError):
        built(lambda x: relax.BlockBuilder.current().emit_te(define, x), (4, 1))


@pytest.mark.parametrize("shape", [("n", 32, 19, 14), ("n", 32, "h", "w")])
@pytest.mark.slow
def test_winograd_convolution_is_chosen_only_if_asked_and_is_as_good(shape):
    def network(N, x):
        y = N.relu(N.conv(x, filters(64, 32, 3)) + normal(64, 1, 1))
        return N.conv(N.conv(y, filters(64, 64, 3, seed=2)) + y, filters(48, 64, 3), 2)

    assert "winograd" not in built(lambda x: network(Graph, x), shape).as_text()
    executable = built(lambda x: network(Graph, x), shape, fast_math=True)
    assert sum("winograd" in name for name in executable.kernels) == 2
    for size in [(19, 14)] if shape[2] == 19 else [(1, 1), (5, 18), (16, 3)]:
        x = normal(2, 32, *size)
        assert_allclose(run(executable, x), network(Plain, x), atol=3e-5)


def test_winograd_convolution_takes_groups():
    def network(N, x):
        return N.relu(
            N.conv(N.conv(x, filters(96, 5, 1)), filters(144, 32, 3), 1, 3) + normal(144, 1, 1)
        )

    executable, x = (
        built(lambda x: network(Graph, x), ("n", 5, 15, 18), fast_math=True),
        normal(2, 5, 15, 18),
    )
    assert any("winograd" in name for name in executable.kernels)
    assert_allclose(run(executable, x), network(Plain, x), atol=3e-5)


def test_a_build_for_typical_sizes_is_right_at_any(definitions):
    def network(x):
        return R.nn.softmax(R.nn.relu(x @ normal(24, 40, seed=1)) + R.sum(x, [1, 2], True))

    executable = built(network, ("b", "n", 24), sizes={"b": 1, "n": 1})
    assert all(set(x.attrs["tir.typical_sizes"]) == {1} for x in definitions)
    for x in normal(1, 1, 24), normal(3, 37, 24), normal(0, 2, 24):
        powers = np.exp(np.maximum(x.astype("float64") @ normal(24, 40, seed=1), 0))
        assert_allclose(run(executable, x), powers / powers.sum(2, keepdims=True), atol=1e-5)
    with pytest.raises(tl.ArgumentError, match="no graph has a size named 'm'"):
        built(network, ("b", "n", 24), sizes={"m": 1})


def test_a_table_that_is_also_a_products_weights_is_stored_once():
    values = np.round(normal(1001, 48) * 4)
    table = relax.Constant.borrowed(values, "words.weight")
    executable = built(lambda ids: R.linear(R.take(table, ids, 0), table), ("n",), dtype="int64")
    assert sum(x.memory.nbytes for x in executable.constants) < 1.1 * values.nbytes
    for ids in np.array([1000]), np.arange(-1001, 1001, 91):
        assert_array_equal(run(executable, ids), values[ids] @ values.T)
    with pytest.raises(tl.BoundsError, match=r"words\.weight"):
        run(executable, np.array([1001]))


def test_a_built_graph_keeps_no_view_of_a_borrowed_weight():
    w = np.ones((3, 5), "float32")
    executable = built(lambda x: x + R.permute_dims(relax.Constant.borrowed(w)), (5, 3))
    w[...] = 7
    assert_array_equal(run(executable, np.zeros((5, 3), "float32")), np.ones((5, 3)))


def test_constants_of_many_shapes_are_folded_by_one_kernel(monkeypatch):
    counts = []

    def build_kernels(functions, *args):
        made = kernels.build_kernels(functions, *args)
        counts.append(len({x.module for x in made}))
        return made

    monkeypatch.setattr(relax.transform.constants, "build_kernels", build_kernels)
    arrays = [normal(*shape) for shape in [(3,), (4, 1), (2, 4, 3)]]
    executable = built(lambda x: sum((R.abs(y) for y in arrays), x), (2, 4, 3))
    assert counts == [1]
    assert_allclose(run(executable, arrays[2]), sum(map(abs, arrays), arrays[2]), atol=1e-6)


@pytest.mark.parametrize("fast_math", [False, True])
def test_every_thread_flushes_subnormals_in_a_product_and_only_there(fast_math):
    tiny, w = np.full((600, 256), 1e-41, "float32"), np.ones((256, 256), "float32")
    executable = built(lambda x: x @ w, ("n", 256), fast_math=fast_math)
    flushes = fast_math and tl.target.Target("llvm").triple.startswith("x86")
    for _ in range(20):
        product = run(executable, tiny)
        assert_array_equal(product, 0 if flushes else tiny * 256)
    assert_array_equal(run(built(lambda x: x + x, ("n", 256), fast_math=True), tiny), tiny * 2)
    assert (tiny * 2).all()


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_linear_layer_on_flattened_rows_keeps_its_epilogue(is_shared, definitions):
    w, bias = normal(8, 8, seed=1), normal(8)

    def network(x):
        b, n, _ = x.struct_info.shape
        flat = R.reshape(x, (b * n, 8)) @ w + bias
        y = R.nn.relu(R.reshape(flat, (b, n, 8)) + x)
        return y + R.sum(flat) if is_shared else y

    executable, x = built(network, ("b", "n", 8)), normal(2, 5, 8)
    assert sum("matmul" in kernel.name for kernel in definitions) == 1
    assert (len(definitions) > 1) == is_shared
    expected = np.maximum(x @ w + bias + x, 0) + is_shared * (x @ w + bias).sum()
    assert_allclose(run(executable, x), expected, atol=2e-5)
