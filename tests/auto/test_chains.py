"""Contractions that share a group with the stages around them."""

import numpy as np
import pytest
from helpers.llvm_machines import ARM, AVX2, AVX512
from numpy.testing import assert_allclose

import tenloom as tl
from tenloom import te, topi
from tenloom.auto.choices import Choices
from tenloom.auto.scheduler import scheduled
from tenloom.ir.stmt import Allocate
from tenloom.ir.visit import statements
from tenloom.target import Target


def attention(Q, K, V):
    return topi.matmul(topi.nn.softmax(topi.einsum("id,jd->ij", Q, K) / 8), V)


def heads(Q, K, V):
    weights = topi.nn.softmax(topi.einsum("ihd,jhd->hij", Q, K) / 8)
    return topi.transpose(topi.matmul(weights, topi.transpose(V, (1, 0, 2))), (1, 0, 2))


def gated(X, A, B):
    return topi.matmul(topi.nn.relu(topi.matmul(X, A)) * topi.matmul(X, A * 2), B) + X


def rectified(Q, K, V):
    """With no softmax, it is a chain and no attention."""
    weights = topi.nn.relu(topi.einsum("ihd,jhd->hij", Q, K))
    return topi.transpose(topi.matmul(weights, topi.transpose(V, (1, 0, 2))), (1, 0, 2))


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


REFERENCES = {
    attention: lambda q, k, v: softmax(q @ k.T / 8) @ v,
    heads: lambda q, k, v: np.einsum(
        "hij,jhd->ihd", softmax(np.einsum("ihd,jhd->hij", q, k) / 8), v
    ),
    rectified: lambda q, k, v: np.einsum(
        "hij,jhd->ihd", np.maximum(np.einsum("ihd,jhd->hij", q, k), 0), v
    ),
    gated: lambda x, a, b: (np.maximum(x @ a, 0) * (x @ (a * 2))) @ b + x,
}


def check(function, shapes, jitted):
    arrays = [np.random.default_rng(n).standard_normal(x, "float32") for n, x in enumerate(shapes)]
    expected = REFERENCES[function](*map(np.float64, arrays))
    assert_allclose(jitted(*arrays), expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("target", [AVX2, AVX512, ARM])
def test_attention_needs_scratch_for_a_few_rows_only(target):
    args = [te.placeholder((4096, 64), name=name) for name in "QKV"]
    args.append(attention(*args))
    lowered = tl.lower(tl.autoschedule(args[-1], target), args, target=target)["main"]
    sizes = [int(x.buffer.size) for x in statements(lowered.body) if isinstance(x, Allocate)]
    assert 4096 <= max(sizes) <= 4096 * 96


@pytest.mark.parametrize(
    "function, shapes",
    [
        (attention, [(401, 24), (263, 24), (263, 37)]),
        (attention, [(211, 9), (5003, 9), (5003, 50)]),
        (heads, [(131, 5, 17), (203, 5, 17), (203, 5, 29)]),
        (rectified, [(131, 5, 17), (203, 5, 17), (203, 5, 29)]),
        (gated, [(1999, 21), (21, 70), (70, 21)]),
    ],
)
def test_a_chain_of_products_is_right_at_sizes_that_no_tile_divides(function, shapes):
    jitted = tl.jit(function)
    check(function, shapes, jitted)
    output, choices = jitted.trace(*(np.empty(x, "float32") for x in shapes))[-1], Choices()
    scheduled(output, Target("llvm"), choices)
    choice = "queries" if function in (attention, heads) else "chain_rows"
    assert any(name.endswith(choice) for name in choices.taken)


@pytest.mark.parametrize("function", [heads, rectified])
def test_one_build_of_a_chain_serves_every_length(function):
    jitted = tl.jit(function, symbolic={"Q": {0: "m"}, "K": {0: "n"}, "V": {0: "n"}})
    for m, n in (1, 1), (5, 300), (97, 3), (200, 401):
        check(function, [(m, 3, 16), (n, 3, 16), (n, 3, 20)], jitted)


def test_a_product_stays_alone_where_its_weights_outweigh_its_results():
    X, A, B = (te.placeholder(x) for x in [(512, 384), (384, 1536), (1536, 384)])
    choices = Choices()
    scheduled(gated(X, A, B), Target("llvm"), choices)
    assert not any("chain" in name for name in choices.offered)
