"""The spellings of tl.compile, on small models. Each expected value comes from PyTorch."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import tenloom as tl

onnx, torch = pytest.importorskip("onnx"), pytest.importorskip("torch")
nn, assert_close = torch.nn, torch.testing.assert_close


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(50, 32), nn.Embedding(64, 32)
        self.qkv, self.out, self.norm = nn.Linear(32, 96), nn.Linear(32, 32), nn.LayerNorm(32)

    def forward(self, ids, mask):
        x = self.words(ids) + self.places(torch.arange(ids.shape[1]))
        q, k, v = self.qkv(x).unflatten(2, (3, 4, 8)).permute(2, 0, 3, 1, 4)
        y = nn.functional.scaled_dot_product_attention(q, k, v, mask[:, None, None].bool())
        return self.norm(x + nn.functional.gelu(self.out(y.transpose(1, 2).flatten(2))))


def batch(*lengths):
    mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
    return torch.randint(50, mask.shape), mask


def close(got, expected, tolerance=1e-4):
    assert_close(torch.as_tensor(got), expected, rtol=tolerance, atol=tolerance)


ANY_SIZE = {"ids": ("batch", "length"), "mask": ("batch", "length")}


@pytest.fixture
def encoder():
    torch.manual_seed(0)
    return Encoder().eval().requires_grad_(False)


@pytest.fixture
def exported(encoder, tmp_path):
    pytest.importorskip("onnxscript")
    path, axes = tmp_path / "encoder.onnx", {0: "batch", 1: "length"}
    torch.onnx.export(encoder, batch(5, 9), path, dynamic_shapes=(axes, axes), verbose=False)
    return path


def test_a_module_is_built_once_for_every_size(encoder):
    model = tl.compile(encoder, batch(5, 9), symbolic=ANY_SIZE)
    for inputs in batch(1), batch(7, 3, 31), batch(64, 2):
        assert isinstance(model(*inputs), torch.Tensor)
        close(model(*inputs), encoder(*inputs))


def test_an_onnx_file_takes_numpy_arrays_by_position_or_name(encoder, exported):
    model, (ids, mask) = tl.compile(exported), batch(4, 11, 6)
    for result in model(ids.numpy(), mask.numpy()), model(mask=mask.numpy(), ids=ids.numpy()):
        assert isinstance(result, np.ndarray)
        close(result, encoder(ids, mask))


def test_a_saved_model_runs_without_pytorch_or_onnx(encoder, exported, tmp_path):
    model, (ids, mask) = tl.compile(exported), batch(8, 5)
    close(pickle.loads(pickle.dumps(model))(ids, mask), encoder(ids, mask))
    model.save(tmp_path / "encoder.tenloom")
    np.savez(tmp_path / "inputs.npz", ids=ids, mask=mask)
    program = """if True:
        import sys
        sys.modules["torch"] = sys.modules["onnx"] = None
        import numpy as np, tenloom as tl
        np.save("result.npy", tl.load("encoder.tenloom")(**np.load("inputs.npz")))
    """
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    close(np.load(tmp_path / "result.npy"), encoder(ids, mask))


def test_torch_compile_finds_the_back_end_by_name(encoder):
    model = torch.compile(encoder, backend="tenloom")
    for inputs in batch(5, 9), batch(12, 3, 4):
        close(model(*inputs), encoder(*inputs))


def test_a_shape_and_a_branch_may_depend_on_data():
    class Positives(nn.Module):
        def forward(self, x):
            y = torch.cond(x.sum() > 0, lambda x: x * 2, lambda x: -x, (x,))
            return y[y > 0]

    model = tl.compile(Positives(), (torch.ones(4),))
    for x in torch.tensor([[1.0, -2, 3, 4], [-9, 1, -2, 0], [0, 0, 0, 0]]):
        y = x * 2 if x.sum() > 0 else -x
        close(model(x), y[y > 0])


def test_a_bad_token_is_an_error_that_names_the_weight(encoder):
    ids, mask = batch(5, 9)
    model = tl.compile(encoder, (ids, mask))
    with pytest.raises(tl.BoundsError, match=r"words\.weight"):
        model(torch.full_like(ids, 50), mask)
    close(model(ids, mask), encoder(ids, mask))


def test_every_unsupported_operator_is_named_at_once():
    nodes = [
        onnx.helper.make_node("Frobnicate", ["x"], ["y"], domain="example"),
        onnx.helper.make_node("Twiddle", ["y"], ["z"], domain="example"),
    ]
    x, z = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2]) for name in "xz")
    opsets = [onnx.helper.make_opsetid("", 18), onnx.helper.make_opsetid("example", 1)]
    source = onnx.helper.make_model(
        onnx.helper.make_graph(nodes, "g", [x], [z]), opset_imports=opsets
    )
    with pytest.raises(tl.TenloomError, match=r"(?s)Frobnicate.*Twiddle"):
        tl.compile(source)


def test_a_file_that_is_not_whole_is_refused(exported):
    exported.write_bytes(exported.read_bytes()[:300])
    with pytest.raises(tl.TenloomError, match=r"encoder\.onnx"):
        tl.compile(exported)


# Padding costs nothing.


@pytest.mark.parametrize("side", ["right", "left"])
def test_padding_gives_the_same_values_where_the_mask_is_set_and_zeros_elsewhere(encoder, side):
    model = tl.compile(encoder, batch(5, 9), symbolic=ANY_SIZE, padding="mask")
    ids, mask = batch(3, 40, 0, 17)
    mask = mask.flip(1) if side == "left" else mask
    close(model(ids, mask), encoder(ids, mask) * mask[..., None])


def test_padding_is_right_or_refused_where_padded_positions_reach_real_ones():
    class Leaky(Encoder):
        def forward(self, ids, mask):
            x = super().forward(ids, mask)
            return x + x.mean(1, keepdim=True)

    leaky, (ids, mask) = Leaky().eval().requires_grad_(False), batch(3, 9)
    try:
        model = tl.compile(leaky, (ids, mask), padding="mask")
    except tl.TenloomError:
        return
    close(model(ids, mask) * mask[..., None], leaky(ids, mask) * mask[..., None])


# State and small weights.


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.zeros(16, 8))

    def forward(self, x, position):
        self.keys.index_copy_(0, position, x)
        scores = (x @ self.keys.T).masked_fill(torch.arange(16) > position[:, None], -torch.inf)
        return scores.softmax(1) @ self.keys


def test_a_buffer_that_the_module_writes_is_kept_from_call_to_call():
    eager, rows = Memory(), torch.randn(5, 1, 8)
    model = tl.compile(Memory(), (rows[0], torch.tensor([0])))
    for n, x in enumerate(rows):
        close(model(x, torch.tensor([n])), eager(x, torch.tensor([n])))
    with pytest.raises(tl.BoundsError):
        model(rows[0], torch.tensor([16]))
    model.reset()
    close(model(rows[0], torch.tensor([3])), Memory()(rows[0], torch.tensor([3])))


@pytest.mark.parametrize(
    ("precision", "share", "error"),
    [("bfloat16", 0.6, 0.01), ("int8", 0.35, 0.03), ("int4", 0.22, 0.2)],
)
def test_narrow_weights_stay_narrow(precision, share, error, tmp_path):
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Linear(1024, 2048), nn.GELU(), nn.Linear(2048, 1000))
    x = torch.randn(3, 1024)
    model = tl.compile(layers.requires_grad_(False), (x,), precision=precision)
    assert model(x).dtype == torch.float32
    assert (model(x) - layers(x)).norm() < error * layers(x).norm()
    model.save(tmp_path / "narrow.tenloom")
    weights = sum(weight.nbytes for weight in layers.parameters())
    assert (tmp_path / "narrow.tenloom").stat().st_size < share * weights
