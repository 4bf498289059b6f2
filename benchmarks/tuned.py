"""What `tl.tune` gains over the automatic schedule, timed afresh.

    python benchmarks/tuned.py [WORD ...]

runs the cases whose names have all the words.
"""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import suite_cases as suite
import torch
from harness import THREADS, best_times, table, threads
from recurrences import lstm

import tenloom as tl

KERNEL_SECONDS, MODEL_SECONDS = 12, 30


def kernel_sides(make, log):
    """The call with the automatic schedule, and with the tuned one if that is another."""
    case = make()
    args, arrays = (
        (case, suite.random_arrays(case)) if type(case) is list else (case.args, case.arrays)
    )
    automatic = tl.autoschedule(args[-1])
    tuned = tl.tune(args, inputs=arrays, seconds=KERNEL_SECONDS, log=log, progress=False)
    schedules = [automatic] if str(tuned) == str(automatic) else [automatic, tuned]
    return [suite.writing(tl.build(s, args), *arrays) for s in schedules]


def model_sides(log):
    torch.manual_seed(0)
    layer, x = torch.nn.TransformerEncoderLayer(384, 6, 1536).eval(), torch.randn(48, 1, 384)
    model = tl.compile(layer, (x,))
    tuned = tl.tune(model, inputs=(x,), seconds=MODEL_SECONDS, log=log, progress=False)
    return [partial(each, x) for each in dict.fromkeys([model, tuned])]


KERNELS = {
    "GEMM 128x768x3072": partial(suite.gemm, 128, 3072, 768),
    "GEMM 27x29x31": partial(suite.gemm, 27, 31, 29),
    "Conv 3x3, 256 channels, 14²": partial(suite.conv, 256, 14),
    "Depthwise 3x3, 128 channels, 56²": partial(suite.conv, 128, 56, 128),
    "Softmax 4096x1024": partial(suite.softmax, 4096, 1024),
    "Embedding bag, 100,000x64": partial(suite.ragged, "Embedding bag", 20_000, 100_000, 64),
    "LSTM as a scan, batch 8": partial(lstm, 8),
}
CASES = {name: partial(kernel_sides, make) for name, make in KERNELS.items()}
CASES["A transformer layer, as a whole model"] = model_sides


def report(words: Sequence[str] = ()) -> str:
    rows = []
    for name, sides in CASES.items():
        if not all(word.lower() in name.lower() for word in words):
            continue
        with tempfile.TemporaryDirectory() as folder, threads(THREADS[-1]):
            runs = sides(Path(folder, "log.jsonl"))
            np.testing.assert_allclose(*(np.array(runs[n]()) for n in (0, -1)), 1e-3, 1e-3)
            before, *after = best_times(dict(enumerate(runs)), 3, 0.15).values()
        tuned = [f"{after[0] * 1e3:.3g}", f"{before / after[0]:.2f}x"] if after else ["", "None"]
        rows.append([name, f"{before * 1e3:.3g}", *tuned])
    return table(["Case", "Automatic, ms", "Tuned, ms", "Gain"], rows)


if __name__ == "__main__":
    print(report(sys.argv[1:]))
