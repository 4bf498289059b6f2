"""`tl.compile`, by both ways in, against the fastest of OpenVINO, ONNX Runtime and PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cache

import numpy as np
import torch
from chart import draw
from harness import THREADS, best_times, geometric_mean, table, threads
from model_cases import TUNED_ON, UNSEEN, Inputs, Network, symbolic
from model_peers import in_onnxruntime, in_openvino

import tenloom as tl

WAYS = "ONNX", "module"


def first(result: object) -> np.ndarray:
    return np.asarray(result if hasattr(result, "shape") else result[0])


def checked(sides: Mapping[str, Callable[[], object]], expected: np.ndarray) -> float:
    """The largest error of tenloom's sides, as a share of the largest result."""
    errors = {name: np.abs(first(run()) - expected).max() for name, run in sides.items()}
    shares = {name: error / np.abs(expected).max() for name, error in errors.items()}
    assert max(shares.values()) < 1e-4, shares
    return max(shares.get(way, 0) for way in WAYS)


@cache
def peak(target: str) -> float:
    """The operations in a second of one core, on a plain product that stays in its cache."""
    layer = torch.nn.Linear(256, 192, bias=False).requires_grad_(False)
    rows = torch.randn(480, 256)
    with tl.transform.PassContext(disabled_pass=["PairTerms"]):
        model = tl.compile(layer, (rows,), target=target)
    with threads(1):
        return 2 * rows.numel() * 192 / best_times({"": lambda: model(rows)})[""]


def measure(
    label: str, network: Network, inputs: Inputs, target: str
) -> Iterator[tuple[list[str], list[float]]]:
    """For each number of threads, a row of the table and the ratio of each way in."""
    module, path = network.module(), network.onnx_file(inputs)
    arrays = {name: x.numpy() for name, x in inputs.items()}
    from_file = tl.compile(path, arrays, target=target)
    from_module = tl.compile(module, inputs, symbolic=symbolic(inputs), target=target)
    operations = from_file.profile(**arrays).total.flops
    for count in THREADS:
        sides = {
            "ONNX": lambda: from_file(**arrays),
            "module": lambda: from_module(**inputs),
            "OpenVINO": in_openvino(path, arrays, count),
        }
        if target == "llvm":  # Only OpenVINO can be held to other instructions.
            sides["ONNX Runtime"] = in_onnxruntime(path, arrays, count)
            sides["PyTorch"] = lambda: module(**inputs)
        with threads(count), torch.inference_mode():
            torch.set_num_threads(count)
            error = checked(sides, first(module(**inputs)))
            times = best_times(sides, rounds=2)
        ours = [times.pop(way) for way in WAYS]
        peer = min(times, key=times.__getitem__)
        ratios = [times[peer] / time for time in ours]
        row = [label, f"{count}", f"{1e3 * ours[0]:.2f}", f"{1e3 * times[peer]:.2f} {peer}"]
        share = operations / ours[0] / count / peak(target)
        yield [*row, *(f"{x:.2f}x" for x in ratios), f"{share:.0%}", f"{error:.0e}"], ratios


def compared(groups: Mapping[str, list], target: str, chart: str = "") -> str:
    rows, drawn = [], {}
    for title, cases in groups.items():
        results = [result for case in cases for result in measure(*case, target)]
        rows += [row for row, _ in results]
        drawn |= {(row[0], int(row[1])): ratios[0] for row, ratios in results}
        for position, count in enumerate(THREADS):
            ratios = zip(*(x for _, x in results[position :: len(THREADS)]), strict=True)
            means = [f"**{geometric_mean(way):.2f}x**" for way in ratios]
            rows.append([f"**{title}**", f"{count}", "", "", *means, "", ""])
    if chart:
        draw(chart, drawn)
    header = ["Model", "Threads", "tenloom, ms", "Fastest peer, ms", "From ONNX", "From the module"]
    peak_line = f"One core's peak is taken as {peak(target) / 1e9:.0f} GFLOP/s."
    return table([*header, "Share of peak", "Error"], rows) + f"\n\n{peak_line}"


def report() -> str:
    return compared(
        {"Geometric mean": TUNED_ON, "Geometric mean, unseen": UNSEEN}, "llvm", "models"
    )


if __name__ == "__main__":
    print(report())
