"""What a model costs to build and to load, each time in a new process."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import table

CASES = 0, 2  # Of `TUNED_ON`.


def _megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(x.split()[1]) for x in lines if x.startswith(field)) / 1e3


def build(case: str, way: str, saved: str) -> list[float]:
    """The seconds, and how far the resident memory rose. PyTorch's export is not counted."""
    import onnx  # noqa: F401
    import torch
    from model_cases import TUNED_ON, symbolic

    from tenloom import compile

    _, network, inputs = TUNED_ON[int(case)]
    if way == "ONNX":
        source = network.onnx_file(inputs)
    else:
        pair = {name: torch.cat([x, x]) for name, x in inputs.items()}
        free = {
            name: dict.fromkeys(x, torch.export.Dim.AUTO) for name, x in symbolic(inputs).items()
        }
        source = torch.export.export(network.module(), (), pair, dynamic_shapes=free)
    Path("/proc/self/clear_refs").write_text("5")  # It resets the peak.
    before, start = _megabytes("VmRSS"), time.perf_counter()
    model = compile(source, inputs)
    figures = [time.perf_counter() - start, _megabytes("VmHWM") - before]
    model.save(saved)
    return figures


def load(saved: str) -> list[float]:
    import tenloom as tl

    start = time.perf_counter()
    tl.load(saved)
    return [time.perf_counter() - start]


def in_new_process(cache: str, *words: object) -> list[float]:
    command, environment = (
        [sys.executable, __file__, *map(str, words)],
        {"TENLOOM_CACHE_DIR": cache},
    )
    return json.loads(subprocess.check_output(command, env=os.environ | environment))


def report() -> str:
    from model_cases import TUNED_ON

    rows = []
    for case in CASES:
        label, network, _ = TUNED_ON[case]
        weights = sum(x.nbytes for x in network.module().parameters()) / 1e6
        for way in "ONNX", "module":
            with tempfile.TemporaryDirectory() as cache:
                saved = Path(cache, "model.tenloom")
                cold, warm = (in_new_process(cache, "build", case, way, saved) for _ in range(2))
                (loading,) = min(in_new_process(cache, "load", saved) for _ in range(3))
                sizes = weights, cold[1], saved.stat().st_size / 1e6
            times = [f"{seconds:.2f}" for seconds in (cold[0], warm[0], loading)]
            rows.append([f"{label.partition(',')[0]}, {way}", *times, *(f"{x:.0f}" for x in sizes)])
    header = ["Model", "Cold build, s", "Cached build, s", "Load, s"]
    return table([*header, "Weights, MB", "Memory added by a build, MB", "File, MB"], rows)


if __name__ == "__main__":
    print(
        json.dumps({"build": build, "load": load}[sys.argv[1]](*sys.argv[2:]))
        if sys.argv[1:]
        else report()
    )
