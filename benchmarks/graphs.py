"""The networks of examples/transformer.py and examples/convnet.py against eager PyTorch."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import torch
from harness import THREADS, best_times, table, threads

import tenloom as tl
from tenloom import relax

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import convnet
import transformer

LENGTHS = 17, 128, 384
BATCHES = 1, 8, 64

BUILD = """
import time
import convnet, transformer
from tenloom import relax
module, params = {network}
start = time.perf_counter()
relax.build(module, "llvm", params)
print(time.perf_counter() - start)
"""


def build_seconds(network: str) -> list[str]:
    """A cold build and then a warm one, each in a new process. Each is the best of three."""
    command, runs = [sys.executable, "-c", BUILD.format(network=network)], []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            path = os.pathsep.join(map(os.path.abspath, sys.path))
            environment = os.environ | {"TENLOOM_CACHE_DIR": cache, "PYTHONPATH": path}
            runs.append(
                [float(subprocess.check_output(command, env=environment)) for _ in range(2)]
            )
    return [f"{seconds:.2f}" for seconds in np.min(runs, axis=0)]


def measure(
    name: str,
    network: str,
    eager: Callable[[torch.Tensor], torch.Tensor],
    shapes: Mapping[str, tuple[int, ...]],
) -> Iterator[list[str]]:
    """`network` is the code that gives a module and its parameters."""
    module, params = eval(network)
    graph = relax.VirtualMachine(relax.build(module, "llvm", params), tl.cpu())["main"]
    seconds = build_seconds(network)
    for label, shape in shapes.items():
        x = np.random.default_rng(0).standard_normal(shape, dtype="float32")
        tensor = torch.from_numpy(x)
        with torch.inference_mode():
            error = np.abs(graph(x).numpy() - eager(tensor).numpy()).max()
            assert error < 1e-4, f"{name} differs from PyTorch by {error}"
            row = [f"{name}, {label}", *seconds, f"{error:.0e}"]
            for count in THREADS:
                with threads(count):
                    torch.set_num_threads(count)
                    times = best_times({"ours": lambda: graph(x), "torch": lambda: eager(tensor)})
                row += f"{1e3 * times['ours']:.2f}", f"{times['torch'] / times['ours']:.2f}x"
        yield row


def report() -> str:
    header = ["Network", "Cold build, s", "Warm build, s", "Largest error"]
    for count in THREADS:
        header += f"{count} thread{'s' * (count > 1)}, ms", "over PyTorch"
    weights = transformer.random_weights()
    layer = transformer.torch_layer(weights)
    rows = [
        *measure(
            "Encoder layer",
            "transformer.encoder_layer(transformer.random_weights()), None",
            lambda x: layer(x[None])[0],
            {f"length {n}": (n, transformer.WIDTH) for n in LENGTHS},
        )
    ]
    weights = convnet.random_weights()
    rows += measure(
        "Convolutional network",
        "convnet.ConvNet, convnet.random_weights()",
        convnet.torch_network(weights),
        {f"batch {n}": (n, 3, 32, 32) for n in BATCHES},
    )
    return table(header, rows)


if __name__ == "__main__":
    print(report())
