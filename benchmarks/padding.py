"""`padding=` on MiniLM, against the same model without it and against the fastest peer."""

from __future__ import annotations

import numpy as np
from harness import THREADS, best_times, table, threads
from model_cases import MINILM, text
from model_peers import in_onnxruntime, in_openvino

import tenloom as tl

BATCH, LENGTH = 16, 96
LENGTHS = {
    "Half padding": np.linspace(1, LENGTH, BATCH).round(),
    "Full": np.full(BATCH, LENGTH),
}


def report() -> str:
    inputs = text(BATCH, LENGTH)
    path, rows = MINILM.onnx_file(inputs), []
    plain, packed = (tl.compile(path, inputs, padding=x) for x in (None, "attention_mask"))
    for label, lengths in LENGTHS.items():
        mask = (np.arange(LENGTH) < lengths[:, None]).astype("int64")
        arrays = {"input_ids": inputs["input_ids"].numpy(), "attention_mask": mask}
        for count in THREADS:
            peers = [peer(path, arrays, count) for peer in (in_openvino, in_onnxruntime)]
            np.testing.assert_allclose(packed(**arrays)[0], peers[1]() * mask[..., None], atol=1e-4)
            sides = [lambda: packed(**arrays), lambda: plain(**arrays), *peers]
            with threads(count):
                ours, without, *others = best_times(dict(enumerate(sides)), rounds=4).values()
            ratios = (f"{time / ours:.2f}x" for time in (without, min(others)))
            rows.append([label, f"{count}", f"{1e3 * ours:.1f}", *ratios])
    header = [
        "Batch",
        "Threads",
        "With `padding=`, ms",
        "Over tenloom without",
        "Over the fastest peer",
    ]
    return table(header, rows)


if __name__ == "__main__":
    print(report())
