"""Graphs that were stored with version 1 of the operators give what they gave then."""

from pathlib import Path

import numpy as np
import pytest

import tenloom as tl
from tenloom import relax
from tenloom.script import relax as R

SAMPLE = Path(__file__).parents[1] / "data" / "graph_operators_version_1"
X = np.int8([[100, -7, 3, 90], [100, 2, -128, 50]])
H = np.float16(np.arange(16).reshape(4, 4) / 4 - 1)
F, WHOLE = H.astype("float32"), H.astype("int32")
WANTED = [
    *(X.sum(0, "int8"), X.prod(1, "int8"), X.mean(0).astype("int8")),
    *(X.cumsum(0, "int8"), X.cumprod(1, "int8"), (X > 0).cumsum(0, "int32")),
    *(X @ X.T, X.sum(0, "int8"), X[None, None] * 3),
    *(X.clip(-2, 7), np.pad(X, [(0, 0), (1, 0)], constant_values=1), np.full_like(X, 2)),
    F * (1 + np.tanh((2 / np.pi) ** 0.5 * (F + 0.044715 * F**3))) / 2,
    *(WHOLE @ WHOLE, H),
]


def results(module):
    return relax.VirtualMachine(relax.build(module, "interp"), tl.cpu())["main"](X, H)


@pytest.mark.parametrize("saved_again", [False, True])
def test_a_saved_graph_keeps_its_results_and_types(saved_again):
    module = tl.ir.load_json(SAMPLE.with_suffix(".json").read_text())
    module = tl.ir.load_json(tl.ir.save_json(module)) if saved_again else module
    for got, wanted in zip(results(module), WANTED, strict=True):
        np.testing.assert_allclose(got.numpy(), wanted, atol=1e-4, strict=True)


def test_a_printed_graph_keeps_the_types_that_it_shows():
    module = tl.script.from_source(SAMPLE.with_suffix(".txt").read_text())
    # Its text does not say that the floats were truncated before the product, and not after.
    now = [*WANTED[:-2], np.int32(F @ F), H]
    for got, wanted in zip(results(module), now, strict=True):
        np.testing.assert_allclose(got.numpy(), wanted, atol=1e-4, strict=True)


def test_a_new_graph_is_saved_with_its_new_meaning():
    x, h = relax.Var("x", R.Tensor(X.shape, "int8")), relax.Var("h", R.Tensor(H.shape, "float16"))
    graph = relax.Function([x, h], relax.Tuple([R.sum(x, 0), R.matmul(h, h, "int32")]))
    total, product = results(tl.ir.load_json(tl.ir.save_json(graph)))
    np.testing.assert_array_equal(total.numpy(), X.sum(0), strict=True)
    np.testing.assert_array_equal(product.numpy(), np.int32(F @ F), strict=True)
