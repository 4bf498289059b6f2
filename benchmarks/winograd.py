"""Winograd convolution, with weights transformed ahead, against the best direct one."""

from __future__ import annotations

import numpy as np
import torch
from harness import THREADS, best_times, table, threads
from suite_cases import conv, random_arrays, writing

import tenloom as tl
from tenloom import te, topi

SHAPES = (64, 56), (256, 14), (48, 60), (192, 17)


def built(*args):
    return tl.build(tl.autoschedule(args[-1]), list(args))


def winograd_side(case):
    (X, W, _), (x, w, out) = case.args, case.arrays
    Transformed = topi.nn.conv2d_winograd_weight_transform(W)
    (u,), U = random_arrays([Transformed]), te.placeholder(Transformed.shape, name="U")
    built(W, Transformed)(w, u)
    Y = topi.nn.conv2d_winograd_nchw(X, U, 1, 1, 1, pre_computed=True)
    return writing(built(X, U, Y), x, u, out)


def report() -> str:
    rows = []
    for case in (conv(*shape) for shape in SHAPES):
        ours = {
            "Winograd": winograd_side(case),
            "tenloom": writing(built(*case.args), *case.arrays),
        }
        direct = np.array(ours["tenloom"]())
        np.testing.assert_allclose(ours["Winograd"](), direct, 0, 1e-4 * np.abs(direct).max())
        for count in THREADS:
            torch.set_num_threads(count)
            with threads(count), torch.inference_mode():
                times = best_times(ours | case.peers(count), seconds=0.15)
            own, best = times.pop("Winograd"), min(times, key=times.__getitem__)
            shown = (
                f"{own * 1e3:.2f}",
                f"{times[best] * 1e3:.2f} {best}",
                f"{times[best] / own:.2f}x",
            )
            rows.append([case.name, str(count), *shown])
    return table(["Case", "Threads", "Winograd, ms", "Best direct, ms", "Speed-up"], rows)


if __name__ == "__main__":
    print(report())
