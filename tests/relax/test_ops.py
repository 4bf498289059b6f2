"""Each operator against NumPy or PyTorch, and what it refuses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tenloom as tl
from tenloom import relax
from tenloom.relax import op


def tensor(name, *shape, dtype="float32"):
    return relax.Var(name, relax.TensorStructInfo(shape, dtype))


def graph(params, result):
    module = tl.IRModule({"main": relax.Function(params, result)})
    tl.ir.assert_structural_equal(tl.script.from_source(module.script()), module)
    return relax.VirtualMachine(relax.build(module, "interp"), tl.cpu())["main"]


def agree(ours, theirs):
    theirs = np.asarray(theirs)
    assert ours.shape == theirs.shape
    assert_allclose(ours.numpy(), theirs, rtol=1e-4, atol=1e-5)


def uniform(*shape):
    return np.random.default_rng(len(shape)).uniform(-1, 1, shape).astype("float32")


LIKE_NUMPY = {
    "floor_mod": (lambda x: x % 0.3, lambda a: a % np.float32(0.3)),
    "power": (lambda x: 2**x + x**2, lambda a: 2**a + a**2),
    "where": (lambda x: op.where(x > 0, x, -np.inf), lambda a: np.where(a > 0, a, -np.inf)),
    "clip": (lambda x: op.clip(x, -0.5, np.inf), lambda a: a.clip(-0.5)),
    "astype": (lambda x: (x * 9).astype("int8") // 2, lambda a: (a * 9).astype("int8") // 2),
    "size": (lambda x: x / x.struct_info.shape[0], lambda a: a / len(a)),
    "sum": (lambda x: op.sum(x, [0, 2]), lambda a: a.sum((0, 2))),
    "prod": (lambda x: op.prod(x, -1, keepdims=True), lambda a: a.prod(-1, keepdims=True)),
    "min": (op.min, np.min),
    "std": (lambda x: op.std(x, 0), lambda a: a.std(0)),
    "argmax": (lambda x: op.argmax(x, 0), lambda a: a.argmax(0)),
    "flatten": (op.flatten, np.ravel),
    "expand_dims": (lambda x: op.expand_dims(x, [0, -1]), lambda a: np.expand_dims(a, [0, -1])),
    "squeeze": (lambda x: op.squeeze(op.max(x, 1, True)), lambda a: a.max(1)),
    "broadcast_to": (
        lambda x: op.broadcast_to(x, (2, "n", 3, 4)),
        lambda a: np.broadcast_to(a, (2, *a.shape)),
    ),
    "concat": (
        lambda x: op.concat(op.split(x, [1, 3], 2), None),
        lambda a: np.concatenate(np.split(a, [1, 3], 2), None),
    ),
    "strided_slice": (
        lambda x: op.strided_slice(x, [0, 2], [-4, 3], [99, 0], [2, -1]),
        lambda a: a[-4:99:2, :, 3:0:-1],
    ),
    "flip": (lambda x: op.flip(x, 0), lambda a: a[::-1]),
    "repeat": (lambda x: op.repeat(x, 2), lambda a: a.repeat(2)),
    "tile": (lambda x: op.tile(x, [2, 1, 2]), lambda a: np.tile(a, [2, 1, 2])),
    "triu": (lambda x: op.triu(x, 1), lambda a: np.triu(a, 1)),
    "full": (lambda x: op.full(op.shape_of(x), 2.5) + op.ones_like(x), lambda a: a * 0 + 3.5),
    "arange": (lambda x: op.arange(x.struct_info.shape[0]), lambda a: np.arange(len(a))),
    "einsum": (
        lambda x: op.einsum([x, x], "nij,nik->jk"),
        lambda a: np.einsum("nij,nik->jk", a, a),
    ),
    "masks": (
        lambda x: ~(x > 0) | (abs(x) < 0.5) & (x > 0.2),
        lambda a: (a <= 0) | (abs(a - 0.35) < 0.15),
    ),
    "no_axes": (lambda x: op.sum(x, []), lambda a: a),
    "kept_extent": (lambda x: op.reshape(x, [0, -1, 2]), lambda a: a.reshape(len(a), -1, 2)),
    "cumsum": (lambda x: op.cumsum(x, 0) + op.cumprod(x, 1), lambda a: a.cumsum(0) + a.cumprod(1)),
    "stack": (lambda x: op.stack([x, -x], 1), lambda a: np.stack([a, -a], 1)),
    "one_hot": (
        lambda x: op.one_hot(op.argmax(x, 2), op.prim_value(1.0), op.prim_value(0.0), 4),
        lambda a: np.eye(4)[a.argmax(2)],
    ),
    "dropout": (lambda x: op.multiply(*op.nn.dropout(x)), lambda a: a),
    "pad": (
        lambda x: op.nn.pad(x, [1, 0, 0, 0, 2, 1]),
        lambda a: np.pad(a, [(1, 0), (0, 0), (2, 1)]),
    ),
}


@pytest.mark.parametrize("name", LIKE_NUMPY)
def test_an_operator_agrees_with_numpy_at_two_sizes(name):
    ours, theirs = LIKE_NUMPY[name]
    x = tensor("x", "n", 3, 4)
    main = graph([x], ours(x))
    for n in 2, 5:
        agree(main(uniform(n, 3, 4)), theirs(uniform(n, 3, 4)))


FILTER, ROW, CHANNEL = uniform(4, 1, 3, 2), uniform(6), uniform(2) + 2
LIKE_TORCH = {
    "gelu": (op.nn.gelu, lambda f, t: f.gelu),
    "gelu_tanh": (op.nn.gelu_tanh, lambda f, t: lambda a: f.gelu(a, approximate="tanh")),
    "silu": (op.nn.silu, lambda f, t: f.silu),
    "leakyrelu": (op.nn.leakyrelu, lambda f, t: f.leaky_relu),
    "log_softmax": (lambda x: op.nn.log_softmax(x, 2), lambda f, t: lambda a: f.log_softmax(a, 2)),
    "layer_norm": (
        lambda x: op.nn.layer_norm(x, ROW, ROW, axes=[-1]),
        lambda f, t: lambda a: f.layer_norm(a, [6], t(ROW), t(ROW)),
    ),
    "rms_norm": (
        lambda x: op.nn.rms_norm(x, ROW),
        lambda f, t: lambda a: f.rms_norm(a, [6], t(ROW), 1e-5),
    ),
    "batch_norm": (
        lambda x: op.nn.batch_norm(x, *[CHANNEL] * 4, axis=1)[0],
        lambda f, t: lambda a: f.batch_norm(a, *[t(CHANNEL)] * 4),
    ),
    "conv2d": (
        lambda x: op.nn.conv2d(x, FILTER, [2, 1], 1, groups=2, out_layout="NHWC"),
        lambda f, t: lambda a: f.conv2d(a, t(FILTER), None, [2, 1], 1, 1, 2).permute(0, 2, 3, 1),
    ),
    "conv2d_transpose": (
        lambda x: op.nn.conv2d_transpose(x, FILTER[:2], [2, 1], 1, [1, 0]),
        lambda f, t: lambda a: f.conv_transpose2d(a, t(FILTER[:2]), None, [2, 1], 1, [1, 0]),
    ),
    "grouped_conv2d_transpose": (
        lambda x: op.nn.conv2d_transpose(x, FILTER.reshape(2, 2, 3, 2), 2, 1, 1, [2, 1], 2),
        lambda f, t: (
            lambda a: f.conv_transpose2d(a, t(FILTER.reshape(2, 2, 3, 2)), None, 2, 1, 1, 2, [2, 1])
        ),
    ),
    "training_batch_norm": (
        lambda x: op.nn.batch_norm(x, *[CHANNEL] * 4, training=True)[0],
        lambda f, t: lambda a: f.batch_norm(a, None, None, t(CHANNEL), t(CHANNEL), True),
    ),
    "reflecting_pad": (
        lambda x: op.nn.pad(x, [0, 0, 0, 0, 1, 0, 2, 3], pad_mode="reflect"),
        lambda f, t: lambda a: f.pad(a, [2, 3, 1, 0], "reflect"),
    ),
    "group_norm": (
        lambda x: op.nn.group_norm(x, CHANNEL, CHANNEL, 2, 1, [2, 3], center=False),
        lambda f, t: lambda a: f.group_norm(a, 2, t(CHANNEL)),
    ),
    "max_pool2d": (
        lambda x: op.nn.max_pool2d(x, 3, 2, 1),
        lambda f, t: lambda a: f.max_pool2d(a, 3, 2, 1),
    ),
    "avg_pool2d": (
        lambda x: op.nn.avg_pool2d(x, 3, 2, 1),
        lambda f, t: lambda a: f.avg_pool2d(a, 3, 2, 1, count_include_pad=False),
    ),
    "adaptive_avg_pool2d": (
        lambda x: op.nn.adaptive_avg_pool2d(x, [2, 1]),
        lambda f, t: lambda a: f.adaptive_avg_pool2d(a, [2, 1]),
    ),
}


@pytest.mark.parametrize("name", LIKE_TORCH)
def test_a_layer_agrees_with_pytorch_at_two_sizes(name):
    torch = pytest.importorskip("torch")
    ours, theirs = LIKE_TORCH[name]
    x = tensor("x", "n", 2, "height", 6)
    main, reference = graph([x], ours(x)), theirs(torch.nn.functional, torch.from_numpy)
    for shape in (1, 2, 5, 6), (2, 2, 4, 6):
        agree(main(uniform(*shape)), reference(torch.from_numpy(uniform(*shape))))


@pytest.mark.parametrize(("mask", "diagonal"), [("TopLeft", 0), ("BottomRight", 1)])
def test_attention_shares_heads_and_masks_from_either_corner(mask, diagonal):
    q, k = tensor("q", 1, "n", 4, 2), tensor("k", 1, "m", 2, 2)
    a, b, bias = uniform(1, 2, 4, 2), uniform(1, 3, 2, 2)[..., ::-1], uniform(2, 3)
    main = graph([q, k], op.nn.attention(q, k, -k, bias, causal_mask=mask))
    keys = b.repeat(2, 2)
    weights = np.tril(np.exp(np.einsum("bnhd,bmhd->bhnm", a, keys) / 2**0.5 + bias), diagonal)
    agree(main(a, b), np.einsum("bhnm,bmhd->bnhd", weights / weights.sum(-1, keepdims=True), -keys))


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda x: op.full((1,), 0.1, "float64"), np.float64(0.1)),
        (lambda x: op.full_like(x, 0.1), np.float64(0.1)),
        (lambda x: op.full((1,), op.prim_value(0.1, "float64")), np.float64(0.1)),
        (lambda x: op.full((1,), 2**40, "int64"), np.int64(2**40)),
        (lambda x: op.full((1,), 2.5, "int8"), np.int8(2)),
        (lambda x: op.where(x < 1, x.struct_info.shape[0], 0), np.int64(1)),
        (lambda x: 8 >> (1 << x.astype("int8")), np.int8(4)),
    ],
)
def test_a_number_goes_straight_to_the_dtype_that_is_asked_for(make, expected):
    x = tensor("x", "n", dtype="float64")
    (found,) = graph([x], make(x))(np.zeros(1)).numpy()
    assert (found, found.dtype) == (expected, expected.dtype)


@pytest.mark.parametrize(
    ("on", "off", "dtype"),
    [
        *((op.prim_value(1, x), op.prim_value(0, x), x) for x in ["int8", "float16", "float64"]),
        (1, 0, "int64"),
        (1, 0.0, "float32"),
    ],
)
def test_one_hot_has_the_dtype_of_its_values(on, off, dtype):
    x = tensor("x", 2, dtype="int32")
    found = graph([x], op.one_hot(x, on, off, 3))(np.int32([2, 0])).numpy()
    assert (found.tolist(), found.dtype) == ([[0, 0, 1], [1, 0, 0]], dtype)


def test_a_call_that_is_made_by_hand_has_its_operators_defaults():
    x, named = tensor("x", "n", 1, 4), tl.ir.Op.get
    total = relax.Call(named("relax.sum"), [relax.Call(named("relax.squeeze"), [x])], {"axis": [0]})
    agree(graph([x], total)(uniform(2, 1, 4)), uniform(2, 1, 4).sum((0, 1)))


@pytest.mark.parametrize(
    ("make", "fits"),
    [
        (lambda x: op.squeeze(x, [1]), 1),
        (lambda x: op.broadcast_to(x, (1, 1, 2, 1, 1)), 2),
        (lambda x: op.stack([x, uniform(1, 2, 1, 1)]), 2),
        (lambda x: op.einsum(operands=[x, uniform(2)], subscripts="ac...,c"), 2),
        (lambda x: op.nn.conv2d(x, uniform(2, 1, 1, 1), groups=2), 2),
    ],
)
def test_a_size_that_may_fit_is_checked_at_the_call(make, fits):
    x = tensor("x", 1, "c", 1, 1)
    main = graph([x], make(x))
    main(uniform(1, fits, 1, 1))
    with pytest.raises(tl.ArgumentError, match=f"axis 1 of 'x'.* must be {fits}, but is 3"):
        main(uniform(1, 3, 1, 1))


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda x: op.reshape(x, (-1, 2)), "(n * 6, 2)"),
        (lambda x: op.concat([x, x, x]), "(n * 3, 3, 4)"),
        (lambda x: op.matmul(x, tensor("w", 4, "k")), "(n, 3, k)"),
        (lambda x: x + tensor("y", 7, 1, 1), "(7, 3, 4)"),
        (lambda x: op.take(x, tensor("i", "k", dtype="int32"), 1), "(n, k, 4)"),
    ],
)
def test_shapes_are_inferred_in_the_users_sizes(make, shape):
    assert str(make(tensor("x", "n", 3, 4)).struct_info.shape) == shape


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: x + tensor("bias", 5), r"\(n, 4\) of 'x' and \(5,\) of 'bias'"),
        (lambda x: x + tensor("y", "n + 1", 4), "cannot broadcast"),
        (lambda x: x @ tensor("w", 3, 2), "axis 1 of 'x'.*axis 0 of 'w'"),
        (lambda x: x * tensor("y", 4, dtype="int32"), "'x' is float32 and 'y' is int32"),
        (lambda x: x.astype("int32") * 0.5, "cannot take 0.5"),
        (lambda x: op.reshape(x, ("n", 5)), "cannot reshape 'x'"),
        (lambda x: op.sum(x, axis=2), "axis 2 is out of range"),
        (lambda x: op.sum(x, axes=1), "It takes x, axis, keepdims"),
        (lambda x: op.sum(x, axis=x), "must be known when the graph is built"),
        (lambda x: op.exp([x, x]), "takes tensors"),
        (lambda x: op.concat(x), "only a tuple has fields"),
        (lambda x: op.nn.pad(x, 3), "cannot work with the attributes"),
        (lambda x: op.take(x, x, 0), "must be an integer"),
        (lambda x: op.where(x == 0, x, -x), "use R.equal"),
        (lambda x: x * (x != 0), "use R.equal"),
        (lambda x: x.astype("uint8") / 255, "'/' is ambiguous"),
        (lambda x: bool(x > 0), "not known until it runs"),
        (lambda x: relax.const(300, "int8"), "int8 cannot hold"),
        (lambda x: op.full((1,), 300, "int8"), "int8 cannot hold"),
        (lambda x: relax.const(1, "float32x4"), "holds numbers"),
        (lambda x: relax.Call(tl.ir.Op.get("relax.reshape"), [x]), "missing.*'shape'"),
        (lambda x: relax.Call(tl.ir.Op.get("relax.zeros"), [x], {"shape": ()}), "takes 0 operands"),
        (lambda x: relax.Call(tl.ir.Op.get("relax.match_cast"), [x]), "one struct info"),
        (lambda x: relax.TupleStructInfo(x.struct_info), "must be in a list"),
        (lambda x: relax.Function([x], relax.SeqExpr([x], x)), "must be a relax.BindingBlock"),
        (lambda x: relax.build(relax.Function([x], relax.GlobalVar("f"))), "'f' is a function"),
        (lambda x: tensor("y", "n; import os"), "cannot read"),
    ],
)
def test_what_cannot_be_right_is_refused_in_the_users_names(make, message):
    with pytest.raises(tl.DefinitionError, match=message):
        make(tensor("x", "n", 4))
