"""Each `precision` of `tl.compile`: its speed and its error, beside a peer's in the same types."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from harness import best_times, geometric_mean, table, threads
from model_cases import MINILM, TUNED_ON, VIT, Inputs, Network
from model_peers import in_onnxruntime, in_openvino, with_int8_weights
from models import first

import tenloom as tl

PEERS = {"bfloat16": "OpenVINO", "int8": "ONNX Runtime"}
CASES = {
    "bfloat16": TUNED_ON[:5],
    "int8": [case for case in TUNED_ON if case[1] in (MINILM, VIT)],
}


def measure(precision: str, network: Network, inputs: Inputs) -> Iterator[float]:
    """The time and the error of tenloom, and then of the peer, on one thread."""
    path, arrays = network.onnx_file(inputs), {name: x.numpy() for name, x in inputs.items()}
    expected = in_onnxruntime(path, arrays, 1)()
    sides: dict[str, Callable[[], object]] = {
        "tenloom": partial(tl.compile(path, arrays, precision=precision), **arrays),
        "peer": (
            in_openvino(path, arrays, 1, "bf16")
            if precision == "bfloat16"
            else in_onnxruntime(with_int8_weights(path), arrays, 1)
        ),
    }
    with threads(1):
        times = best_times(sides, rounds=2)
    for name, run in sides.items():
        yield times[name]
        yield np.linalg.norm(first(run()) - expected) / np.linalg.norm(expected)


def report() -> str:
    rows = []
    for precision, cases in CASES.items():
        ratios = []
        for label, *case in cases:
            ours, error, theirs, their_error = measure(precision, *case)
            ratios.append(theirs / ours)
            times = f"{1e3 * ours:.2f}", f"{1e3 * theirs:.2f} {PEERS[precision]}"
            rows.append([label, precision, *times, f"{ratios[-1]:.2f}x"])
            rows[-1] += f"{error:.2%}", f"{their_error:.2%}"
        mean = f"**{geometric_mean(ratios):.2f}x**"
        rows.append(["**Geometric mean**", precision, "", "", mean, "", ""])
    header = ["Model", "Precision", "tenloom, ms", "Peer, ms", "Ratio", "Error", "Peer's error"]
    return table(header, rows)


if __name__ == "__main__":
    print(report())
