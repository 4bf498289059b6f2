"""The models against OpenVINO, with both sides held to AVX2."""

from __future__ import annotations

import os
import platform


def report() -> str:
    if platform.machine() != "x86_64":
        return "This machine has no AVX2."
    os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"  # OpenVINO reads it as it is imported.
    from model_cases import TUNED_ON
    from models import compared

    return compared({"Geometric mean": TUNED_ON[:5]}, "llvm -mcpu=x86-64-v3")


if __name__ == "__main__":
    print(report())
