"""An LSTM against PyTorch's: written as a scan with no schedule, and imported."""

from __future__ import annotations

import numpy as np
import torch
from harness import THREADS, best_times, table, threads
from suite_cases import writing

import tenloom as tl
from tenloom import te

STEPS, WIDTH, BATCHES = 100, 256, (1, 32)


def lstm(batch):
    """The arguments of a kernel, with weights in PyTorch's layout."""
    X = te.placeholder((STEPS, batch, WIDTH), name="X")
    W, U = (te.placeholder((4 * WIDTH, WIDTH), name=name) for name in "WU")
    Bias = te.placeholder((4 * WIDTH,), name="Bias")
    shape, k = (STEPS + 1, batch, WIDTH), te.reduce_axis((0, WIDTH), "k")
    h, c = (te.placeholder(shape, name=name) for name in "hc")
    Fed = te.compute((STEPS, batch, 4 * WIDTH), lambda t, b, j: te.sum(X[t, b, k] * W[j, k], k))
    Back = te.compute((*shape[:2], 4 * WIDTH), lambda t, b, j: te.sum(h[t - 1, b, k] * U[j, k], k))

    def step(t, b, j):
        columns = (n * WIDTH + j for n in range(4))
        i, f, g, o = (Fed[t - 1, b, x] + Back[t, b, x] + Bias[x] for x in columns)
        cell = te.sigmoid(f) * c[t - 1, b, j] + te.sigmoid(i) * te.tanh(g)
        return te.sigmoid(o) * te.tanh(cell), cell

    zeros = te.compute((1, batch, WIDTH), lambda *_: (0.0, 0.0))
    H, _ = te.scan(zeros, te.compute(shape, step), [h, c])
    return [X, W, U, Bias, te.compute(X.shape, lambda t, b, j: H[t + 1, b, j])]


def sides(batch):
    torch.manual_seed(0)
    module, x = torch.nn.LSTM(WIDTH, WIDTH).eval(), torch.randn(STEPS, batch, WIDTH)
    w, u, *biases = (weight.detach().numpy() for weight in module.parameters())
    args, imported = lstm(batch), tl.compile(module, (x,))
    kernel = tl.build(tl.autoschedule(args[-1]), args)
    found = {
        "scan": writing(kernel, x.numpy(), w, u, sum(biases), torch.empty_like(x).numpy()),
        "imported": lambda: imported(x)[0],
        "PyTorch": lambda: module(x)[0],
    }
    with torch.inference_mode():
        for run in found.values():
            np.testing.assert_allclose(run(), module(x)[0], atol=1e-5)
    return found


def report() -> str:
    rows = []
    for batch in BATCHES:
        runs = sides(batch)
        for count in THREADS:
            torch.set_num_threads(count)
            with threads(count), torch.inference_mode():
                times = best_times(runs)
            theirs = times.pop("PyTorch")
            ours = [f"{x * 1e3:.2f} ({theirs / x:.2f}x)" for x in times.values()]
            rows.append([str(batch), str(count), f"{theirs * 1e3:.2f}", *ours])
    return table(["Batch", "Threads", "PyTorch, ms", "A scan, ms", "Imported, ms"], rows)


if __name__ == "__main__":
    print(report())
