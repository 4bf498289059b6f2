"""`tl.compile`, by both ways in, against the fastest of OpenVINO, ONNX Runtime and PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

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


class Timing(NamedTuple):
    """A model on some number of threads. It has a ratio over the peer for each way in."""

    seconds: float
    share_of_peak: float
    peer: str
    ratios: list[float]
    error: float

    def cells(self) -> list[str]:
        time = f"{1e3 * self.seconds:.2f} ({self.share_of_peak:.0%})"
        return [time, f"{self.ratios[0]:.2f}x {self.peer}", f"{self.ratios[1]:.2f}x"]


def measure(network: Network, inputs: Inputs, target: str) -> Iterator[Timing]:
    """One for each number of threads."""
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
        yield Timing(ours[0], operations / ours[0] / count / peak(target), peer, ratios, error)


def compared(groups: Mapping[str, list], target: str, chart: str = "") -> str:
    header, rows, drawn = ["Model"], [], {}
    for count in THREADS:
        header += [f"{count} thread{'s' * (count > 1)}, ms", "From ONNX", "From the module"]
    for title, cases in groups.items():
        results = {label: list(measure(*case, target)) for label, *case in cases}
        for label, timings in results.items():
            cells = (cell for x in timings for cell in x.cells())
            rows.append([label, *cells, f"{max(x.error for x in timings):.0e}"])
            drawn |= {(label, n): x.ratios[0] for n, x in zip(THREADS, timings, strict=True)}
        means = []
        for column in zip(*results.values(), strict=True):
            ways = zip(*(x.ratios for x in column), strict=True)
            means += ["", *(f"**{geometric_mean(way):.2f}x**" for way in ways)]
        rows.append([f"**{title}**", *means, ""])
    if chart:
        draw(chart, drawn)
    share = (
        f"Brackets hold the share of the peak, taken as {peak(target) / 1e9:.0f} GFLOP/s a core."
    )
    return f"{table([*header, 'Error'], rows)}\n\n{share}"


def report() -> str:
    return compared(
        {"Geometric mean": TUNED_ON, "Geometric mean, unseen": UNSEEN}, "llvm", "models"
    )


if __name__ == "__main__":
    print(report())
