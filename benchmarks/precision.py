"""Each `precision` of `tl.compile`: its speed and its error, beside a peer's in the same types."""

from __future__ import annotations

from functools import partial

import numpy as np
from harness import best_times, geometric_mean, table, threads
from model_cases import MINILM, TUNED_ON, VIT, Inputs, Network
from model_peers import in_onnxruntime, in_openvino, with_int8_weights
from models import first

import tenloom as tl

TRANSFORMERS = [case for case in TUNED_ON if case[1] in (MINILM, VIT)]
CASES = {"bfloat16": TUNED_ON[:5], "int8": TRANSFORMERS, "int4": TRANSFORMERS[:1]}


def measure(precision: str, network: Network, inputs: Inputs) -> dict[str, tuple[float, float]]:
    """The time and the error of tenloom, and then of the peer if there is one."""
    path, arrays = network.onnx_file(inputs), {name: x.numpy() for name, x in inputs.items()}
    exact = in_onnxruntime(path, arrays, 1)()
    sides = {"tenloom": partial(tl.compile(path, arrays, precision=precision), **arrays)}
    if precision == "bfloat16":
        sides["OpenVINO"] = in_openvino(path, arrays, 1, "bf16")
    elif precision == "int8":
        sides["ONNX Runtime"] = in_onnxruntime(with_int8_weights(path), arrays, 1)
    with threads(1):
        times = best_times(sides, rounds=2)
    errors = {name: np.linalg.norm(first(run()) - exact) for name, run in sides.items()}
    return {name: (times[name], errors[name] / np.linalg.norm(exact)) for name in sides}


def report() -> str:
    rows = []
    for precision, cases in CASES.items():
        ratios = []
        for label, *case in cases:
            results = measure(precision, *case)
            (ours, error), compared = results.pop("tenloom"), ["", "", ""]
            for peer, (time, peers_error) in results.items():
                ratios.append(time / ours)
                compared = [f"{1e3 * time:.2f} {peer}", f"{peers_error:.2%}", f"{time / ours:.2f}x"]
            rows.append([label, precision, f"{1e3 * ours:.2f}", f"{error:.2%}", *compared])
        if ratios:
            mean = f"**{geometric_mean(ratios):.2f}x**"
            rows.append(["**Geometric mean**", precision, "", "", "", "", mean])
    header = ["Model", "Precision", "tenloom, ms", "Error", "Peer, ms", "Peer's error", "Ratio"]
    return table(header, rows)


if __name__ == "__main__":
    print(report())
