"""Functions under jit in PyTorch's autograd, and in torch.compile."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pytest

import tenloom as tl
from tenloom import te, topi

torch = pytest.importorskip("torch")


def leaves(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(x, generator=generator).double().requires_grad_() for x in shapes]


class Results(NamedTuple):
    pooled: object
    best: object
    running: object


@tl.jit(symbolic={"pair": True, "Starts": True})
def layer(pair, Starts, scale, shift=0):
    X, W = pair
    Hidden = topi.tanh(topi.matmul(X, W) * scale + shift)
    return Results(topi.segment_sum(Hidden, Starts), topi.argmax(Hidden, 1), topi.cumsum(Hidden, 0))


def composed(pair, starts, scale, shift=0):
    hidden = torch.tanh(pair[0] @ pair[1] * scale + shift)
    pooled = torch.stack([hidden[a:b].sum(0) for a, b in pairwise(starts)])
    return Results(pooled, hidden.argmax(1), hidden.cumsum(0))


@pytest.mark.slow
def test_first_and_second_derivatives_of_several_results():
    def floats(x, w):
        return layer((x, w), np.int32([0, 2, 2, 5]), 0.5)[::2]

    assert torch.autograd.gradcheck(floats, leaves((5, 2), (2, 3)))
    assert torch.autograd.gradgradcheck(lambda *x: floats(*x)[0], leaves((5, 2), (2, 3)))


def test_only_the_gradients_that_are_needed_are_defined():
    def opaque(X):
        return topi.sort(X)

    @tl.jit
    def mixed(X, Y):
        return X * opaque(Y), opaque(X)

    (x,), y = leaves(3), torch.tensor([3.0, 1.0, 2.0]).double()
    mixed(x, y)[0].sum().backward()
    assert x.grad.tolist() == [1, 2, 3]
    with pytest.raises(tl.DefinitionError, match="cannot differentiate"):
        mixed(x, y.requires_grad_())[0].sum().backward()


def test_backward_sees_the_values_that_the_call_saw():
    settings, weights = {"scale": 2}, np.ones(3)
    scaled = tl.jit(lambda X, W: X * W * settings["scale"])
    (x,) = leaves(3)
    result = scaled(x, weights)
    settings["scale"], weights[:] = 5, 7
    assert scaled(x, weights).tolist() == (x * 7 * 5).tolist()
    result.sum().backward()
    assert x.grad.tolist() == [2] * 3
    result = scaled(x, saved := torch.ones(3).double())
    saved += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_a_call_has_a_history_only_if_it_needs_one():
    square, (x,) = tl.jit(lambda X: X * X), leaves(3)
    assert [square(v).requires_grad for v in (x.detach(), x, x.detach())] == [False, True, False]
    with torch.no_grad():
        assert not square(x).requires_grad


@pytest.mark.slow
def test_torch_compile_takes_one_graph_for_every_size():
    from torch._dynamo.testing import CompileCounterWithBackend

    def loss(function, x, w, starts):
        results = function((x.sin(), w), starts, 0.5, shift=1)
        again = function([x, w], starts, 2.0).running
        return results.pooled.square().sum() + (again * results.best[:, None]).sum()

    backend = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(loss, backend=backend, fullgraph=True)
    for rows in 7, 9, 12, 30:
        x, w = leaves((rows, 2), (2, 3))
        starts = torch.tensor([0, *range(2, rows, 2), rows])
        found, expected = compiled(layer, x, w, starts), loss(composed, x, w, starts)
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(*(torch.autograd.grad(y, [x, w]) for y in (found, expected)))
    assert backend.frame_count == 2  # The first is for constant sizes.


@dataclass(frozen=True)
class Options:
    axis: int


class Scaler(torch.nn.Module):
    factor = 2

    @tl.jit
    def total(self, X, options, how):
        return getattr(topi, how)(X * self.factor, options.axis)

    def forward(self, x, out):
        flipped = _flipped(x, x.shape[1] - 1, out=out)
        return self.total(flipped, _FIRST_AXIS, "max") + 1


_FIRST_AXIS = Options(0)
_flipped = tl.jit(lambda X, last: te.compute(X.shape, lambda i, j: X[i, last - j]))


def test_torch_compile_takes_methods_constants_and_out():
    model = Scaler()
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    for width, model.factor in (3, 2), (4, 2), (5, 3), (5, 4):
        x, out = torch.randn(2, width), torch.empty(2, width)
        torch.testing.assert_close(compiled(x, out), (x.flip(1) * model.factor).amax(0) + 1)
        torch.testing.assert_close(out, x.flip(1))


def test_a_repeated_call_on_tensors_notices_all_that_may_differ(monkeypatch):
    settings = {"scale": 2}
    picked = tl.jit(lambda pair, Ids: topi.take(pair[0] + pair[1], Ids) * settings["scale"])
    x, ids = torch.arange(4.0), torch.tensor([3, 0])

    def check(pair, positions=ids, scale=2):
        picked((x, x), ids)
        settings["scale"] = scale
        found, expected = picked(pair, positions), (pair[0] + pair[1])[positions] * scale
        torch.testing.assert_close(found, expected)
        assert found.requires_grad == expected.requires_grad

    for other in x + 1, x.double(), x[:1], x.repeat(2)[::2], x.clone().requires_grad_():
        check((x, other))
    check([x, x])
    check((x, x, x))
    check((x, x), torch.tensor([1, 1, 2]))
    check((x, x), scale=3)
    with pytest.raises(tl.BoundsError):
        check((x, x), ids + 1)
    with pytest.raises(tl.ArgumentError, match="negation is pending"):
        check((x, torch._neg_view(x)))
    picked((x, x), ids)
    monkeypatch.setattr(picked, "_plans", None)  # No Python code looks the call up.
    first, second = picked((x, x), ids), picked((x, -x), ids)
    assert (first.tolist(), second.tolist()) == ([12, 0], [0, 0])


def test_a_large_result_is_an_ordinary_tensor():
    x = torch.arange(2.0**21)
    result = tl.jit(lambda X: -X)(x)
    assert torch.equal(result, -x) and result.resize_(2**22).numel() == 2**22
