import numpy as np
import pytest
from helpers.operators import random, run_graph

import tenloom as tl
from tenloom.ir.dtype import as_dtype
from tenloom.script import relax as R

Q, K, V = (random(1, 4, 2, 8, seed=n) for n in range(3))


def reference(q, k, v, mask=None):
    torch = pytest.importorskip("torch")
    q, k, v = (torch.from_numpy(x.astype("float64")).transpose(1, 2) for x in (q, k, v))
    mask = None if mask is None else torch.from_numpy(mask).double()
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).numpy()


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 4e-3), ("bfloat16", 3.2e-2)])
def test_attention_of_16_bit_floats_over_many_keys_keeps_its_precision(dtype, tolerance):
    arrays = random(1, 4, 1, 64), random(1, 2048, 1, 64, seed=1), random(1, 2048, 1, 64, seed=2) + 1
    q, k, v = (x.astype(as_dtype(dtype).numpy) for x in arrays)
    got = run_graph(R.nn.attention, q, k, v)
    assert got.dtype == q.dtype
    np.testing.assert_allclose(got.astype("float64"), reference(q, k, v), rtol=tolerance)


def test_on_a_cpu_the_weights_of_16_bit_attention_are_not_rounded():
    """The second weight is 0.999, which bfloat16 would round to the first."""
    q, k, v = (np.reshape(x, (1, -1, 1, 1)) for x in ([1], [0, -0.001], [1000, -1000]))
    q, k, v = (x.astype(as_dtype("bfloat16").numpy) for x in (q, k, v))
    got = run_graph(R.nn.attention, q, k, v).astype("float64")
    np.testing.assert_allclose(got, reference(q, k, v), rtol=0.01)


def test_float16_attention_is_finite_when_only_the_unscaled_scores_overflow():
    q = k = np.full((1, 4, 1, 64), 40, "float16")
    v = (abs(random(1, 4, 1, 64)) + 1).astype("float16")
    np.testing.assert_allclose(run_graph(R.nn.attention, q, k, v), reference(q, k, v), rtol=5e-3)


def test_attention_gives_zeros_for_a_query_with_every_key_masked():
    bias = np.zeros((1, 2, 4, 4), "float32")
    bias[:, :, 1] = -np.inf
    got = run_graph(R.nn.attention, Q, K, V, bias)
    np.testing.assert_allclose(got, reference(Q, K, V, bias), atol=1e-5)


def test_a_boolean_attention_mask_chooses_the_keys():
    keep = np.broadcast_to(np.tri(4, dtype=bool), (1, 2, 4, 4)).copy()
    expected = reference(Q, K, V, np.where(keep, 0, -np.inf))
    np.testing.assert_allclose(run_graph(R.nn.attention, Q, K, V, keep), expected, atol=1e-5)


def test_a_window_ends_at_the_diagonal_and_earlier_queries_see_nothing():
    k, v = K[:, :3].copy(), V[:, :3].copy()
    got = run_graph(
        lambda *x: R.nn.attention(*x, causal_mask="BottomRight", window_size=2), Q, k, v
    )
    mask = np.where(np.tri(4, 3, -1) - np.tri(4, 3, -3), 0, -np.inf)
    np.testing.assert_allclose(got, reference(Q, k, v, mask), atol=1e-5)


def test_a_mask_of_integers_is_refused():
    with pytest.raises(tl.DefinitionError, match="'x3', is uint8: a mask, or numbers"):
        run_graph(R.nn.attention, Q, K, V, np.tri(4, dtype="uint8"))
