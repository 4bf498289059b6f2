"""The networks of examples/transformer.py and examples/convnet.py against eager PyTorch."""

from __future__ import annotations

import sys
import time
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


def measure(
    name: str,
    build: Callable[[], relax.Executable],
    eager: Callable[[torch.Tensor], torch.Tensor],
    shapes: Mapping[str, tuple[int, ...]],
) -> Iterator[list[str]]:
    start = time.perf_counter()
    graph = relax.VirtualMachine(build(), tl.cpu())["main"]
    seconds = time.perf_counter() - start
    for label, shape in shapes.items():
        x = np.random.default_rng(0).standard_normal(shape, dtype="float32")
        tensor = torch.from_numpy(x)
        with torch.inference_mode():
            error = np.abs(graph(x).numpy() - eager(tensor).numpy()).max()
            assert error < 1e-4, f"{name} differs from PyTorch by {error}"
            row = [f"{name}, {label}", f"{seconds:.1f}", f"{error:.0e}"]
            for count in THREADS:
                with threads(count):
                    torch.set_num_threads(count)
                    times = best_times({"ours": lambda: graph(x), "torch": lambda: eager(tensor)})
                row += f"{1e3 * times['ours']:.2f}", f"{times['torch'] / times['ours']:.2f}x"
        yield row


def report() -> str:
    header = ["Network", "Build, s", "Largest error"]
    for count in THREADS:
        header += f"{count} thread{'s' * (count > 1)}, ms", "over PyTorch"
    weights = transformer.random_weights()
    layer = transformer.torch_layer(weights)
    rows = [
        *measure(
            "Encoder layer",
            lambda: relax.build(transformer.encoder_layer(weights), "llvm"),
            lambda x: layer(x[None])[0],
            {f"length {n}": (n, transformer.WIDTH) for n in LENGTHS},
        )
    ]
    weights = convnet.random_weights()
    rows += measure(
        "Convolutional network",
        lambda: relax.build(convnet.ConvNet, "llvm", params=weights),
        convnet.torch_network(weights),
        {f"batch {n}": (n, 3, 32, 32) for n in BATCHES},
    )
    return table(header, rows)


if __name__ == "__main__":
    print(report())
