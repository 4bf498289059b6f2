"""The kernels of examples/gpu.py beside PyTorch, in float32 with TF32 off, on an NVIDIA GPU."""

from __future__ import annotations

import math
import runpy
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

import tenloom as tl

EXAMPLES = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "gpu.py"))
TARGETS = "cuda", "nvptx"
TORCH_DEVICE = "cuda"
ROUNDS, CALLS = 5, 20
# Large enough for the GPU's time to hide the host's, except where each step is a launch.
SIZES = {
    "add": (2**26,),
    "row_sum": (16384, 4096),
    "softmax": (16384, 4096),
    "gemm": (4096, 4096, 4096),
    "cumulative_sum": (64, 2**20),
    "convolution": (64, 256, 256, 64),
    "csr_times_dense": (65536, 2**21, 65536, 128),
}
AIMS = {"add": 0.9, "row_sum": 0.9, "softmax": 0.9, "gemm": 0.7}


def inputs(name: str, sizes: tuple[int, ...]) -> list[np.ndarray]:
    """Small whole numbers, so that sums are exact in any order."""
    random = np.random.default_rng(0)

    def whole(*shape: int) -> np.ndarray:
        return random.integers(-4, 5, shape, "int8").astype("float32")

    match name, sizes:
        case "add", _:
            return [whole(*sizes), whole(*sizes)]
        case "gemm", (m, n, depth):
            return [whole(m, depth), whole(depth, n)]
        case "convolution", (channels, height, width, filters):
            return [whole(channels, height, width), whole(filters, channels, 3, 3)]
        case "csr_times_dense", (rows, stored, columns, width):
            places = np.sort(random.choice(rows * columns, stored, replace=False))
            starts = np.searchsorted(places, np.arange(rows + 1) * columns)
            indices = [x.astype("int32") for x in (starts, places % columns)]
            return [*indices, whole(stored), whole(columns, width)]
    return [whole(*sizes)]


def peer(name: str, arrays: list[np.ndarray]) -> Callable[[], object]:
    """PyTorch's call. Its allocator reuses the last result's memory."""
    import torch

    x = [torch.from_numpy(array).to(TORCH_DEVICE) for array in arrays]
    if name == "csr_times_dense":
        shape = len(x[0]) - 1, len(x[3])
        x = [
            torch.sparse_csr_tensor(*x[:3], shape, device=x[3].device, check_invariants=True),
            x[3],
        ]
    return {
        "add": lambda: x[0] + x[1],
        "row_sum": lambda: x[0].sum(1),
        "softmax": lambda: x[0].softmax(1),
        "gemm": lambda: x[0] @ x[1],
        "cumulative_sum": lambda: x[0].cumsum(0),
        "convolution": lambda: torch.conv2d(x[0][None], x[1], padding=1)[0],
        "csr_times_dense": lambda: x[0] @ x[1],
    }[name]


def best_milliseconds(sides: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """The sides take turns. All queue their work on the default stream, where the events are."""
    import torch

    best = dict.fromkeys(sides, math.inf)
    for _ in range(ROUNDS):
        for side, run in sides.items():
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            run()
            start.record()
            for _ in range(CALLS):
                run()
            end.record()
            end.synchronize()
            best[side] = min(best[side], start.elapsed_time(end) / CALLS)
    return best


def row(name: str) -> list[str]:
    sizes, aim = SIZES[name], AIMS.get(name)
    arrays = inputs(name, sizes)
    sides = {"PyTorch": peer(name, arrays)}
    expected = sides["PyTorch"]().cpu().numpy()
    args = [tl.nd.array(x, tl.cuda()) for x in (*arrays, expected)]
    for target in TARGETS:
        module = tl.build(*EXAMPLES[name](*sizes), target)
        args[-1].copyfrom(np.full_like(expected, np.nan))
        module(*args)
        # cuDNN may use Winograd's method or an FFT, which round even whole numbers.
        slack = 0.1 if name == "convolution" else 0
        np.testing.assert_allclose(args[-1].numpy(), expected, 1e-4, slack, err_msg=target)
        sides[target] = lambda module=module: module(*args)
    times = best_milliseconds(sides)
    cells = [name, " x ".join(map(str, sizes)), f"{times['PyTorch']:.3f}"]
    for target in TARGETS:
        ratio = times["PyTorch"] / times[target]
        verdict = "" if aim is None else " (met)" if ratio >= aim else " (missed)"
        cells += [f"{times[target]:.3f}", f"{ratio:.2f}x{verdict}"]
    return [*cells, "none" if aim is None else f"{aim}x"]


def report() -> str:
    import torch
    from harness import table

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    header = ["kernel", "sizes", "PyTorch ms"]
    header += [f"{target} {column}" for target in TARGETS for column in ("ms", "speed")]
    machine = f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"
    return f"{machine}\n\n{table([*header, 'aim'], map(row, SIZES))}"


def main() -> None:
    try:
        tl.cuda().sync()
    except tl.TargetError as error:
        print(f"Skipped: {error}")
        return
    import torch

    if not torch.cuda.is_available():
        sys.exit(f"PyTorch {torch.__version__} cannot use the GPU. Install a build for CUDA 13.")
    print(report())


if __name__ == "__main__":
    main()
