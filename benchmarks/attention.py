"""Attention, against PyTorch and ONNX Runtime, and against tenloom's own with no mask."""

from __future__ import annotations

from functools import cache, partial

import numpy as np
import torch
from harness import THREADS, best_times, table, threads
from suite_cases import onnx_side

import tenloom as tl
from tenloom import relax
from tenloom.script import relax as R

HEADS = 12
# The mask, the batch, the queries, the keys and a head's width.
CASES = [
    ("padding", 1, 24, 24, 32),
    ("padding", 16, 96, 96, 32),
    ("none", 1, 197, 197, 64),
    ("causal", 1, 128, 128, 64),
    ("causal", 1, 2048, 2048, 64),
    ("causal, as data", 1, 2048, 2048, 64),
    ("none", 1, 1, 4096, 64),
    ("packed", 256, 32, 32, 32),
]


@cache
def built(mask: str, width: int, has_cache: bool):
    rows, define = "m" if has_cache else "n", R.nn.attention
    infos = [R.Tensor(("b", x, HEADS, width), "float32") for x in (rows, "n", "n")]
    if mask == "packed":
        infos = [R.Tensor(("t", HEADS, width), "float32")] * 3 + [R.Tensor(("s",), "int64")]
        define = R.nn.ragged_attention
    elif mask == "causal":
        define = partial(define, causal_mask="TopLeft")
    elif mask != "none":
        infos.append(R.Tensor(("b", 1, 1 if mask == "padding" else rows, "n"), "bool"))
    params = [relax.Var(f"x{n}", info) for n, info in enumerate(infos)]
    return relax.VirtualMachine(relax.build(relax.Function(params, define(*params))), tl.cpu())[
        "main"
    ]


def masks(mask: str, batch: int, length: int) -> list[np.ndarray]:
    if mask == "padding":
        return [np.arange(length) < np.linspace(length, length / 2, batch).reshape(-1, 1, 1, 1)]
    return [np.tri(length, dtype=bool)[None, None]] if mask == "causal, as data" else []


def peers(arrays, seen, is_causal: bool, count: int):
    """Each gives (batch, position, head, feature), or a view of that."""
    tensors = [torch.from_numpy(x).transpose(1, 2) for x in arrays]
    tensors += map(torch.from_numpy, seen)
    attend = partial(torch.nn.functional.scaled_dot_product_attention, is_causal=is_causal)
    flat = [x.reshape(*x.shape[:2], -1) for x in arrays]
    rows = [np.repeat(x, flat[0].shape[1] // x.shape[2], 2) for x in seen]
    heads = {"q_num_heads": HEADS, "kv_num_heads": HEADS, "is_causal": int(is_causal)}
    out = np.empty_like(flat[0])
    sides = {
        "PyTorch": lambda: attend(*tensors).transpose(1, 2),
        "ONNX Runtime": onnx_side("Attention", count, flat + rows, [], out, 23, **heads),
    }
    if not seen:
        options = {"num_heads": HEADS, "unidirectional": int(is_causal), "domain": "com.microsoft"}
        sides["ONNX Runtime's own"] = onnx_side(
            "MultiHeadAttention", count, flat, [], out, **options
        )
    return sides


def report() -> str:
    rows, rng = [], np.random.default_rng(0)
    for mask, batch, queries, keys, width in CASES:
        shapes = [(batch, n, HEADS, width) for n in (queries, keys, keys)]
        arrays, seen = [rng.standard_normal(x, "float32") for x in shapes], masks(mask, batch, keys)
        given = arrays + seen
        if mask == "packed":
            given = [*(x.reshape(-1, HEADS, width) for x in arrays), keys * np.arange(batch + 1)]
        ours = {
            "tenloom": partial(built(mask, width, queries != keys), *given),
            "no mask": partial(built("none", width, queries != keys), *arrays),
        }
        for count in THREADS:
            torch.set_num_threads(count)
            others, result = peers(arrays, seen, mask == "causal", count), ours["tenloom"]().numpy()
            for side in others.values():
                np.testing.assert_allclose(result.ravel(), np.ravel(side()), atol=1e-5)
            with threads(count):
                times = best_times(ours | others, rounds=2, seconds=0.15)
            own, best = times["tenloom"], min(others, key=times.__getitem__)
            rate = 4e-9 * batch * queries * keys * HEADS * width / own
            ratios = f"{times[best] / own:.2f}x {best}", f"{times['no mask'] / own:.2f}x"
            case = f"{batch} x {queries} x {keys}, width {width}"
            rows.append([case, mask, f"{count}", f"{own * 1e3:.3f}", f"{rate:.0f}", *ratios])
    header = ["Batch x queries x keys", "Mask", "Threads", "ms", "GFLOP/s"]
    return table([*header, "Over the faster peer", "Over no mask"], rows)


if __name__ == "__main__":
    print(report())
