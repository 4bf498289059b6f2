"""The models against OpenVINO, with both sides held to AVX2."""

from __future__ import annotations

import os
import platform
from collections import defaultdict


def report() -> str:
    if platform.machine() != "x86_64":
        return "This machine has no AVX2."
    os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"  # OpenVINO reads it as it is imported.
    from model_cases import TUNED_ON
    from model_peers import openvino_share
    from models import compared

    groups = defaultdict(list)
    for label, network, inputs in TUNED_ON[:6]:
        # The switch is oneDNN's. MLAS asks the CPU itself, and so takes AVX-512 if it is there.
        is_held = openvino_share(network.onnx_file(inputs), inputs, "mlas") < 0.1
        title = "Geometric mean" if is_held else "Geometric mean, where OpenVINO calls MLAS"
        groups[title].append((label, network, inputs))
    return compared(dict(sorted(groups.items())), "llvm -mcpu=x86-64-v3")


if __name__ == "__main__":
    print(report())
