"""The automatic schedules of the reductions in a scan's step."""

import numpy as np
import pytest
from helpers.operators import random

import tenloom as tl
from tenloom import te

STEPS, WIDTH = 4, 40
# The shape of the weights, and the one that joins element `k` of the state to `j` at step `t`.
FORMS = {
    "sliced": ((2 * WIDTH, WIDTH), lambda W, t, j, k: W[WIDTH + j, k]),
    "interleaved": ((2 * WIDTH, WIDTH), lambda W, t, j, k: W[2 * j, k] - W[2 * j + 1, k]),
    "new at each step": ((STEPS, WIDTH, WIDTH), lambda W, t, j, k: W[t, j, k]),
}


def recurrence(weight):
    def define(X, W):
        state, k = te.placeholder(X.shape), te.reduce_axis((0, WIDTH), "k")

        def back(t, b, j):
            return te.sum(state[t - 1, b, k] * weight(W, t, j, k), axis=k)

        Back = te.compute(X.shape, back, "Back")
        step = te.compute(X.shape, lambda *at: te.tanh(X(*at) + Back(*at)))
        return te.scan(te.compute((1, *X.shape[1:]), X), step, state)

    return define


@pytest.mark.parametrize("batch", [1, 19])
@pytest.mark.parametrize("name", FORMS)
def test_a_product_with_transposed_weights_is_in_vectors(name, batch):
    shape, weight = FORMS[name]
    x, w = random(STEPS, batch, WIDTH), random(*shape) / 8
    args = tl.jit(recurrence(weight)).trace(x, w)
    s, found, wanted = tl.autoschedule(args[-1]), np.empty_like(x), x.copy()
    first = next(stage for stage in s.stages if stage.op.reduce_axis)
    assert first.marks[first.leaf_iter_vars[-1]].kind.name == "VECTORIZED"
    tl.build(s, args)(x, w, found)
    for t in range(1, STEPS):
        wanted[t] = np.tanh(x[t] + wanted[t - 1] @ weight(w, t, *np.ogrid[:WIDTH, :WIDTH]).T)
    np.testing.assert_allclose(found, wanted, 1e-4, 1e-5)


def test_the_gates_of_a_step_are_differentiated_once():
    X = te.placeholder((4 * WIDTH,))
    Y = te.compute((WIDTH,), lambda j: te.tanh(sum(X[n * WIDTH + j] ** 2 for n in range(4))))
    (G,) = te.gradient(Y, X, te.placeholder(Y.shape))
    assert "tanh" not in str(G.op.body) and str(G.op.input_tensors[0].op.body).count("tanh") >= 4
