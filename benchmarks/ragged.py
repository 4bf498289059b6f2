"""The ragged kernels of examples/, with range checks on, against PyTorch, Halide and Numba.

    python benchmarks/ragged.py [WORD ...]

lists the cases whose names have all the words, such as `bag 64` or `csr`.
"""

from __future__ import annotations

import runpy
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain
from pathlib import Path

import numba
import numpy as np
import torch
from harness import THREADS, Result, best_times, summary, threads
from ragged_peers import halide_kernel, numba_kernel
from torch.nn.functional import embedding_bag

import tenloom as tl
from tenloom import te

EXAMPLES = Path(__file__).parents[1] / "examples"
SEGMENTS, MEAN_LENGTH = 20_000, 20
FLOOR = 0.9  # A case under this is listed as a loss.

Sides = dict[str, Callable[[], object]]  # Each returns its result. tenloom's comes first.


@dataclass(frozen=True)
class Case:
    name: str
    sides: Callable[[int], Sides]  # For a number of threads.


@cache
def kernel(example: str, width: int | None) -> Callable[..., None]:
    """An example's kernel. With no width, it takes any."""
    define = runpy.run_path(str(EXAMPLES / f"{example}.py"))[example]
    return tl.build(*define(te.var("width") if width is None else width))


def floats(*shape: int) -> np.ndarray:
    """Random numbers, aligned to a cache line as PyTorch's own are."""
    return torch.rand(shape).numpy()


def random_starts(dtype: str) -> np.ndarray:
    lengths = np.random.default_rng(0).integers(2 * MEAN_LENGTH + 1, size=SEGMENTS)
    return np.concatenate([[0], lengths.cumsum()]).astype(dtype)


def writing(function: Callable[..., object], inputs: Sequence[object], out: np.ndarray):
    def run() -> np.ndarray:
        function(*inputs, out)
        return out

    return run


def bag_sides(rows: int, width: int, is_symbolic: bool, count: int) -> Sides:
    """PyTorch cannot be given its output, so tenloom allocates one in each call too."""
    offsets = random_starts("int64")
    indices = np.random.default_rng(1).integers(rows, size=offsets[-1])
    inputs = offsets, indices, floats(offsets[-1]), floats(rows, width)
    Offsets, Indices, Weights, Table = tensors = list(map(torch.from_numpy, inputs))
    ours = kernel("embedding_bag", None if is_symbolic else width)
    options = {"mode": "sum", "per_sample_weights": Weights, "include_last_offset": True}
    return {
        "tenloom": lambda: writing(ours, tensors, torch.empty(SEGMENTS, width))(),
        "PyTorch": lambda: embedding_bag(Indices, Table, Offsets, **options),
    }


def sum_sides(columns: int | None, width: int, count: int) -> Sides:
    """CSR times dense for a matrix with that many columns, and with none, a segment sum."""
    starts, gathers = random_starts("int32"), columns is not None
    inputs = [starts, floats(columns or starts[-1], width)]
    if gathers:
        picks = np.random.default_rng(1).integers(columns, size=starts[-1], dtype="int32")
        owners = np.repeat(np.arange(SEGMENTS), np.diff(starts))
        inputs[1:1] = picks[np.lexsort((picks, owners))], floats(starts[-1])
    kernels = {
        "tenloom": kernel("csr_matmul" if gathers else "segment_sum", width),
        "Halide": halide_kernel(width, gathers, count > 1),
        "Numba": numba_kernel(width, gathers, count > 1),
    }
    out = floats(SEGMENTS, width)
    return {name: writing(function, inputs, out) for name, function in kernels.items()}


def pooling_sides(width: int, as_bag: bool, count: int) -> Sides:
    """PyTorch is given each row's segment ahead, and room for the weighted rows."""
    starts = random_starts("int32")
    inputs = starts, floats(starts[-1]) * 8, floats(starts[-1], width)
    Starts, Scores, Data = tensors = list(map(torch.from_numpy, inputs))
    Offsets, Rows = Starts.long(), torch.arange(len(Scores))
    Owner, Weighted = torch.repeat_interleave(Offsets.diff()), torch.empty_like(Data)

    def softmax() -> torch.Tensor:
        Peak = torch.full((SEGMENTS,), -torch.inf).scatter_reduce_(0, Owner, Scores, "amax")
        Exp = (Scores - Peak.index_select(0, Owner)).exp_()
        Total = torch.zeros(SEGMENTS).scatter_add_(0, Owner, Exp)
        return Exp.div_(Total.index_select(0, Owner))

    def composed() -> torch.Tensor:
        torch.mul(Data, softmax()[:, None], out=Weighted)
        return torch.zeros(SEGMENTS, width).index_add_(0, Owner, Weighted)

    def bag() -> torch.Tensor:
        options = {"mode": "sum", "per_sample_weights": softmax(), "include_last_offset": True}
        return embedding_bag(Rows, Data, Offsets, **options)

    ours = kernel("softmax_pooling", width)
    return {
        "tenloom": lambda: writing(ours, tensors, torch.empty(SEGMENTS, width))(),
        "PyTorch": bag if as_bag else composed,
    }


def bag_cases(widths: Sequence[int], is_symbolic: bool) -> Iterator[Case]:
    for width in widths:
        for rows in (1_000, 100_000, 1_000_000):
            name = f"bag, {'any-width ' * is_symbolic}table {rows:,} x {width}"
            yield Case(name, partial(bag_sides, rows, width, is_symbolic))


SUITES = {
    "Weighted embedding bag, against PyTorch": list(
        bag_cases([32, 50, 64, 100, 128], is_symbolic=False)
    ),
    "The same with one kernel for every width": list(bag_cases([40, 100], is_symbolic=True)),
    "Segment sum and CSR times dense, against Halide and Numba": [
        *(Case(f"segment sum, width {w}", partial(sum_sides, None, w)) for w in (16, 32, 128)),
        *(Case(f"CSR, 20,000², width {w}", partial(sum_sides, SEGMENTS, w)) for w in (16, 32, 64)),
    ],
    "Softmax pooling, against PyTorch's operators": [
        Case(f"pooling, width {w}", partial(pooling_sides, w, False)) for w in (32, 128)
    ],
    "The same, with `embedding_bag` fusing PyTorch's weighted sum": [
        Case(f"pooling as a bag, width {w}", partial(pooling_sides, w, True)) for w in (32, 128)
    ],
}


def measure(case: Case, count: int) -> dict[str, float]:
    torch.set_num_threads(count)
    numba.set_num_threads(count)
    with threads(count):
        sides, results = case.sides(count), []
        for run in sides.values():
            result = np.asarray(run())
            results.append(result.copy())
            result.fill(np.nan)  # The sides may share it.
        for result in results[1:]:
            np.testing.assert_allclose(results[0], result, rtol=1e-4, equal_nan=False)
        return best_times(sides, rounds=3, seconds=0.12)


def results(words: Sequence[str] = ()) -> dict[str, list[Result]]:
    """By suite. A ratio is the fastest peer's time over tenloom's."""
    found: dict[str, list[Result]] = {}
    for title, cases in SUITES.items():
        for case in (x for x in cases if all(word.lower() in x.name.lower() for word in words)):
            times = (measure(case, count).values() for count in THREADS)
            ratios = [min(peers) / ours for ours, *peers in times]
            found.setdefault(title, []).append(Result(case.name, ratios))
    return found


def report() -> str:
    heading = f"{SEGMENTS:,} segments of 0 to {2 * MEAN_LENGTH} rows, float32."
    return f"{heading}\n\n{summary(results(), THREADS, FLOOR)}"


if __name__ == "__main__":
    for result in chain.from_iterable(results(sys.argv[1:]).values()):
        print(*(f"{ratio:5.2f}x" for ratio in result.ratios), result.name)
