"""`torch.compile` with tenloom's back end, against eager PyTorch."""

import copy
import warnings
from functools import partial

import pytest

import tenloom as tl

torch = pytest.importorskip("torch")
from helpers.aten import assert_same, tensor  # noqa: E402

from tenloom.frontend.dynamo import backend  # noqa: E402
from tenloom.frontend.dynamo.subgraph import Subgraph  # noqa: E402

nn, F = torch.nn, torch.nn.functional
compiled = partial(torch.compile, backend=backend, fullgraph=True)

pytestmark = pytest.mark.filterwarnings("error:tenloom leaves")


@pytest.fixture(autouse=True)
def builds(monkeypatch):
    """A list with an entry for each subgraph that is built."""
    torch.compiler.reset()
    made, build = [], Subgraph.build
    monkeypatch.setattr(Subgraph, "build", lambda *args: made.append(build(*args)))
    return made


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(8, 32), nn.Linear(16, 8)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (8, 4)).transpose(1, 2).split([4, 2, 2], 1)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        return x + F.gelu(self.out(y.transpose(1, 2).flatten(2)))


def test_one_build_serves_every_size_and_sees_new_weights(builds):
    block = Block().requires_grad_(False)
    model = compiled(block, dynamic=True)
    for shape in (2, 5, 8), (3, 11, 8):
        assert_same(model(x := tensor(*shape)), block(x))
        block.out.weight.data.mul_(2)
    assert len(builds) == 1


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.slow
def test_training_follows_eager(dynamic):
    blocks = [block := Block(), copy.deepcopy(block)]
    models = [compiled(blocks[0], dynamic=dynamic), blocks[1]]
    optimizers = [torch.optim.SGD(x.parameters(), 0.1) for x in blocks]
    for length in (5, 5, 7)[: 2 + dynamic]:
        x, seen = tensor(3, length, 8).requires_grad_(), []
        for model, optimizer in zip(models, optimizers, strict=True):
            loss = model(x).square().mean()
            loss.backward()
            optimizer.step()
            seen.append([loss, x.grad, *(p.grad for p in model.parameters())])
            optimizer.zero_grad()
            x.grad = None
        assert_same(*seen)


def test_inputs_may_have_any_strides_and_results_have_eagers():
    def function(a, b, c):
        return a * 2, b + 1, c.exp(), (a + 1).t()[1:], c.sum(0).expand(3, 4)

    image = tensor(2, 3, 4, 5).to(memory_format=torch.channels_last)
    args = tensor(3, 4).t(), image, tensor(6, 8)[1::2, ::2]
    got, expected = compiled(function)(*args), function(*args)
    assert_same(got, expected)
    assert [x.stride() for x in got] == [x.stride() for x in expected]


def test_results_share_memory_and_inputs_are_written_as_in_eager():
    def function(x):
        x[0].add_(1)
        y = x * 2
        return y, y.view(-1)[2:], x[1]

    x, before = (x := tensor(2, 3)), x.clone()
    y, flat, row = compiled(function)(x)
    assert_same([y, flat, row, x], [*function(before), before])
    flat.zero_(), row.zero_()
    assert y.count_nonzero() == 2 and x.count_nonzero() == 3


def test_python_numbers_may_change(builds):
    def function(x, count, scale):
        return x * count + scale, x.shape[0] * count

    model = compiled(function, dynamic=True)
    for args in (tensor(3), 4, 0.5), (tensor(5), -7, 1.5), (tensor(2), 9, -2.0):
        (got, number), (expected, same) = model(*args), function(*args)
        assert_same(got, expected)
        assert type(number) is int and number == same


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.int16, torch.bool])
def test_other_types(dtype):
    x = tensor(2, 3, dtype=dtype)
    assert_same(compiled(lambda x: (x * x, x.sum()))(x), (x * x, x.sum()))


def test_unsupported_operators_stay_in_pytorch_with_one_warning(builds):
    def function(x):
        y = torch.lgamma(x.view(-1).exp()) + torch.lgamma(x.view(-1) ** 2)
        return torch.fft.rfft(y).abs().sum() * y.view(x.shape)

    model = compiled(function, dynamic=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for x in tensor(2, 3), tensor(5, 4):
            assert_same(model(x), function(x))
    [text] = [str(x.message) for x in caught if "tenloom" in str(x.message)]
    assert text.count("aten.lgamma") == 1 and "aten.exp" not in text
    assert len(builds) == 3


def test_branches_and_sizes_may_depend_on_data():
    def function(x):
        y = torch.cond(x.sum() > 0, torch.sin, lambda x: x + torch.tensor([1.0, 2, 3]), (x,))
        kept = y[y > 0]
        return kept * kept.shape[0], torch.cond(x[0] > 0, torch.lgamma, torch.exp, (kept,))

    model = compiled(function)
    with pytest.warns(UserWarning, match="aten.lgamma"):
        for x in torch.tensor([[1.0, -2, 3], [-4, 1, 1]]):
            assert_same(model(x), function(x))


def test_a_convolutional_network_trains_and_moves_its_statistics():
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    nets = [net := nn.Sequential(*layers, nn.Flatten(), nn.Linear(36, 3)), copy.deepcopy(net)]
    x, labels, seen = tensor(2, 3, 8, 8), torch.tensor([2, 0]), []
    for model in compiled(nets[0]), nets[1]:
        F.cross_entropy(model(x), labels).backward()
        seen.append([*(p.grad for p in model.parameters()), *model.buffers()])
    assert_same(*seen)


def test_random_numbers_follow_the_seed_and_the_gradient_follows_the_mask():
    model, x = compiled(partial(F.dropout, p=0.25)), torch.ones(4000, requires_grad=True)
    torch.manual_seed(1)
    first, second = model(x), model(x)
    torch.manual_seed(1)
    assert torch.equal(model(x), first) and not torch.equal(first, second)
    first.sum().backward()
    assert_same(x.grad, first.detach())
    assert abs((first == 0).float().mean() - 0.25) < 0.03


def test_an_unknown_option_is_refused():
    with pytest.raises(Exception, match="no option 'fast'") as caught:
        compiled(torch.sin, options={"fast": True})(tensor(2))
    assert isinstance(caught.value.inner_exception, tl.ArgumentError)
