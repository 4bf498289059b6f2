"""The networks that the benchmarks time, against PyTorch."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import tenloom as tl
from tenloom import relax

EXAMPLES = Path(__file__).parents[2] / "examples"


def agree(built, reference, shapes):
    torch = pytest.importorskip("torch")
    graph = relax.VirtualMachine(built, tl.cpu())["main"]
    for shape in shapes:
        x = np.random.default_rng(0).standard_normal(shape, dtype="float32")
        with torch.inference_mode():
            expected = reference(torch.from_numpy(x)).numpy()
        np.testing.assert_allclose(graph(x).numpy(), expected, rtol=0, atol=1e-4)


def test_the_encoder_layer_matches_pytorch_at_any_length():
    pytest.importorskip("torch")
    example = runpy.run_path(str(EXAMPLES / "transformer.py"))
    weights = example["random_weights"]()
    layer = example["torch_layer"](weights)
    built = relax.build(example["encoder_layer"](weights), "llvm")
    agree(built, lambda x: layer(x[None])[0], [(n, 384) for n in (1, 17, 128, 200)])


def test_the_convolutional_network_matches_pytorch_at_any_batch():
    pytest.importorskip("torch")
    example = runpy.run_path(str(EXAMPLES / "convnet.py"))
    weights = example["random_weights"]()
    built = relax.build(example["ConvNet"], "llvm", params=weights)
    agree(built, example["torch_network"](weights), [(n, 3, 32, 32) for n in (1, 7)])
