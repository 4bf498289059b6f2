"""A model with the shape of MiniLM. These run on a real device, and smaller on the mock."""

import sys
from functools import cache

import pytest

import tenloom as tl

IS_MOCK = "helpers.mock_cuda" in sys.modules
SIZES = {"words": 50, "width": 16, "heads": 2, "layers": 1} if IS_MOCK else {}
SYMBOLIC = dict.fromkeys(["ids", "mask"], ("batch", "length"))

pytestmark = pytest.mark.slow


@cache
def compiled(dtype="float32"):
    import torch
    from helpers.encoders import Encoder

    torch.manual_seed(0)
    encoder = Encoder(**SIZES).to(getattr(torch, dtype))
    model = tl.compile(encoder, encoder.sample(2, 19), target="cuda", symbolic=SYMBOLIC)
    return encoder.double(), model


def assert_close(results, expected, tolerance=1e-4):
    for got, wanted in zip(results, expected, strict=True):
        assert (got.cpu().double() - wanted).norm() < tolerance * wanted.norm()


@pytest.mark.parametrize("shape", [(1, 1), (1, 13), (3, 37), (1, 13)] + [(5, 211)] * (not IS_MOCK))
def test_it_matches_pytorch_in_float64(torch, shape):
    encoder, model = compiled()
    inputs = encoder.sample(*shape)
    assert_close(model(*(x.cuda() for x in inputs)), encoder(*inputs))
    assert_close(model(*inputs), encoder(*inputs))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 1e-2), ("bfloat16", 5e-2)])
def test_it_matches_in_16_bits(torch, dtype, tolerance):
    encoder, model = compiled(dtype)
    inputs = encoder.sample(3, 37)
    assert_close(model(*(x.cuda() for x in inputs)), encoder(*inputs), tolerance)


def test_a_bad_token_is_refused_in_its_layers_name(torch):
    encoder, model = compiled()
    ids, mask = encoder.sample(1, 5)
    for place in torch.Tensor.cuda, torch.Tensor.numpy:
        with pytest.raises(tl.BoundsError, match=r"the layer.* 'words'"):
            model(place(ids + 10**6), place(mask))
    assert_close(model(ids.cuda(), mask.cuda()), encoder(ids, mask))


def test_it_can_be_captured_as_a_graph_and_still_be_called(torch):
    encoder, model = compiled()
    inputs = [x.cuda() for x in encoder.sample(2, 11)]
    model(*inputs)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = model(*inputs)
        with pytest.raises(tl.TargetError, match="copy from the host while a CUDA graph"):
            model(inputs[0], encoder.sample(2, 11)[1])
    for seed in 1, 2:
        fresh, others = encoder.sample(2, 11, seed), encoder.sample(2, 11, 9 + seed)
        inputs[0].copy_(fresh[0].cuda())
        side, moved = torch.cuda.Stream(), [x.cuda() for x in others]
        torch.cuda.synchronize()
        graph.replay()
        with torch.cuda.stream(side):
            assert_close(model(*moved), encoder(*others))
        assert_close(results, encoder(*fresh))


@pytest.mark.parametrize(("kind", "waits"), [("tenloom", 0), ("PyTorch", 1), ("NumPy", 1)])
def test_a_warm_call_allocates_nothing_and_waits_at_most_once(mock, torch, kind, waits):
    encoder, model = compiled()
    place = {"PyTorch": torch.Tensor.cuda, "NumPy": torch.Tensor.numpy}.get(kind)
    inputs = [place(x) if place else tl.nd.array(x, tl.cuda()) for x in encoder.sample(1, 13)]
    model(*inputs)
    tl.cuda().sync()
    mock.calls.clear()
    model(*inputs)
    assert mock.calls["wait"] == waits and mock.calls["cuLaunchKernel"] > 5
    assert not [
        name for name in mock.calls if "Alloc" in name or "Free" in name or "Create" in name
    ]


def test_state_stays_on_the_device_and_is_not_trusted_after_a_failure(torch):
    class Tally(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("seen", torch.zeros(5))
            self.register_buffer("worth", torch.arange(7.0))

        def forward(self, ids, places):
            return self.seen.index_copy_(0, places, self.worth[ids]).cumsum(0)

    eager, calls = Tally(), torch.tensor([[[6, 2], [0, 1]], [[3, 3], [4, 1]]])
    model = tl.compile(Tally(), tuple(x.clone() for x in calls[0]), target="cuda")
    for inputs in calls:
        assert torch.equal(model(*(x.cuda() for x in inputs)).cpu(), eager(*inputs))
    for ids in calls[0, 0] + 9, calls[0, 0]:
        with pytest.raises(tl.BoundsError):
            model(ids.cuda(), calls[0, 1].cuda())
    model.reset()
    assert torch.equal(model(*(x.cuda() for x in calls[1])).cpu(), Tally()(*calls[1]))
