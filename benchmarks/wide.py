"""Everyday operations with no schedule, against the faster of NumPy and PyTorch.

    python benchmarks/wide.py [--seed N] [--threads N] [--draws N] [WORD ...]

A seed draws each case's shape, dtype and way of calling. This lists the cases whose names have all
the words, such as `argmax float32`, with the worst last.
"""

from __future__ import annotations

import argparse
import math
import random
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from harness import PAUSE, THREADS, geometric_mean, table, threads
from wide_cases import INTEGERS, OPERANDS, OPERATIONS, Operation

import tenloom as tl
from tenloom import relax, te

FLOOR = 0.7
DRAWS = 3  # Of each operation.
BATCH = 24  # Cases that one library runs in a row, so that few pauses are needed.
SECONDS = 0.004  # For one turn of one side.
# The least and the most rows, and then columns.
SHAPES = {
    "small": ((4, 64), (4, 64)),
    "large": ((600, 1400), (600, 1400)),
    "tall": ((20_000, 60_000), (3, 24)),
    "wide": ((3, 24), (20_000, 60_000)),
}
TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}
Call = Callable[[], object]


def as_numpy(tensors: Sequence[torch.Tensor]) -> list[np.ndarray]:
    return [x.numpy() for x in tensors]


def jit_on_numpy(define: Callable, tensors: Sequence[torch.Tensor]) -> Call:
    function, arrays = tl.jit(define), as_numpy(tensors)
    return lambda: function(*arrays)


def jit_on_torch(define: Callable, tensors: Sequence[torch.Tensor]) -> Call:
    function = tl.jit(define)
    return lambda: function(*tensors)


def built_kernel(define: Callable, tensors: Sequence[torch.Tensor]) -> Call:
    arrays = as_numpy(tensors)
    inputs = [te.placeholder(x.shape, str(x.dtype)) for x in arrays]
    result = define(*inputs)
    kernel = tl.build(tl.autoschedule(result, "llvm"), [*inputs, result])
    shape, dtype = tuple(map(int, result.shape)), np.dtype(str(result.dtype))

    def call() -> np.ndarray:
        out = np.empty(shape, dtype)  # The peers allocate theirs too.
        kernel(*arrays, out)
        return out

    return call


def graph(define: Callable, tensors: Sequence[torch.Tensor]) -> Call:
    arrays, builder = as_numpy(tensors), relax.BlockBuilder()
    kinds = [relax.TensorStructInfo(x.shape, str(x.dtype)) for x in arrays]
    inputs = [relax.Var(f"x{n}", kind) for n, kind in enumerate(kinds)]
    with builder.function("main", inputs):
        builder.emit_func_output(builder.emit_te(define, *inputs, primfunc_name_hint="case"))
    main = relax.VirtualMachine(relax.build(builder.get(), "llvm"), tl.cpu())["main"]
    return lambda: main(*arrays)


WAYS = {"jit, NumPy": jit_on_numpy, "jit, PyTorch": jit_on_torch}
WAYS |= {"kernel": built_kernel, "graph": graph}


@dataclass
class Case:
    operation: Operation
    shape: tuple[int, int]
    dtype: str
    way: str
    times: dict[int, dict[str, float]] = field(default_factory=dict)  # By threads, then by side.

    @property
    def name(self) -> str:
        return f"{self.operation.name}, {self.shape[0]}x{self.shape[1]} {self.dtype}, {self.way}"

    def ratio(self, count: int) -> float:
        times = dict(self.times[count])
        ours = times.pop("tenloom")
        return min(times.values()) / ours

    def operands(self) -> Iterator[torch.Tensor]:
        rng = np.random.default_rng(0)
        for letter in self.operation.operands:
            x = torch.from_numpy(OPERANDS[letter](rng, *self.shape))
            if x.is_floating_point() and self.dtype in INTEGERS:
                x = (x.abs() * 40 if self.dtype == "uint8" else x * 1000).long()
            yield x if letter in "bij" else x.to(getattr(torch, self.dtype))

    def checked_sides(self) -> dict[str, Call]:
        """A call for each library. Ours has given what PyTorch does in float64."""
        operation, tensors = self.operation, list(self.operands())
        sides = {"tenloom": WAYS[self.way](operation.ours, tensors)}
        sides["PyTorch"] = lambda: operation.torch(*tensors)
        if operation.numpy and self.dtype != "bfloat16":
            arrays = as_numpy(tensors)
            sides["NumPy"] = lambda: operation.numpy(*arrays)
            assert np.shape(sides["NumPy"]()) == sides["PyTorch"]().shape, self.name
            if WAYS[self.way] is jit_on_torch:  # Every side must then give a PyTorch tensor.
                sides["NumPy"] = lambda: torch.from_numpy(np.asarray(operation.numpy(*arrays)))
        expected = operation.torch(*(x.double() if x.is_floating_point() else x for x in tensors))
        result = sides["tenloom"]()
        actual = result if torch.is_tensor(result) else torch.from_numpy(np.array(result))
        assert actual.dtype == sides["PyTorch"]().dtype, f"{self.name} gives {actual.dtype}"
        expected = expected.to(actual.dtype)
        tolerance = TOLERANCES.get(str(actual.dtype).removeprefix("torch."), 0)
        # A sum is as exact as its terms are, however near to zero it falls.
        slack = tolerance and tolerance * max(1, float(expected.double().abs().mean()))
        if not torch.allclose(actual, expected, tolerance, slack) or actual.shape != expected.shape:
            raise AssertionError(f"{self.name} is wrong")
        return sides


def drawn(seed: int, draws: int = DRAWS) -> Iterator[Case]:
    for operation in OPERATIONS:
        rng = random.Random(zlib.crc32(operation.name.encode(), seed))
        for kind in rng.sample(list(SHAPES), draws):
            rows, columns = (rng.randint(*limits) for limits in SHAPES[kind])
            dtype = rng.choice(operation.dtypes)
            way = "jit, PyTorch" if dtype == "bfloat16" else rng.choice(list(WAYS))
            yield Case(operation, (rows, columns), dtype, way)


def best_time(call: Call) -> float:
    best, batch, deadline = math.inf, 1, time.perf_counter() + SECONDS
    while True:
        start = time.perf_counter()
        for _ in range(batch):
            call()
        end = time.perf_counter()
        best = min(best, (end - start) / batch)
        if end > deadline:
            return best
        batch = max(1, int(SECONDS / 20 / best))


@np.errstate(all="ignore")
def measure(cases: Sequence[Case], counts: Sequence[int], rounds: int = 3) -> None:
    for start in range(0, len(cases), BATCH):
        batch = [(case, case.checked_sides()) for case in cases[start : start + BATCH]]
        for count in counts:
            torch.set_num_threads(count)
            with threads(count):
                for side in ("tenloom", "NumPy", "PyTorch") * rounds:
                    time.sleep(PAUSE * (count > 1 and side != "NumPy"))
                    for case, sides in (each for each in batch if side in each[1]):
                        times = case.times.setdefault(count, {})
                        times[side] = min(times.get(side, math.inf), best_time(sides[side]))


def summary(cases: Sequence[Case], counts: Sequence[int]) -> str:
    """The means by family, and then the cases that lose."""
    labels = [f"{count} thread{'s' * (count > 1)}" for count in counts]
    groups: dict[str, list[Case]] = {}
    for case in cases:
        groups.setdefault(case.operation.family, []).append(case)
    rows = []
    for name, group in (groups | {"**All**": list(cases)}).items():
        rows.append([name, str(len(group))])
        for ratios in ([case.ratio(count) for case in group] for count in counts):
            rows[-1] += [f"{geometric_mean(ratios):.2f}x", f"{min(ratios):.2f}x"]
    header = [f"{label}, {what}" for label in labels for what in ("geometric mean", "least")]
    means = table(["Family", "Cases", *header], rows)
    losses = [
        [case.name, *(f"{case.ratio(count):.2f}x" for count in counts)]
        for case in sorted(cases, key=lambda case: min(map(case.ratio, counts)))
        if min(map(case.ratio, counts)) < FLOOR
    ]
    if not losses:
        return f"{means}\n\nNo case is under {FLOOR}x."
    return f"{means}\n\n{table([f'Cases under {FLOOR}x', *labels], losses)}"


def report() -> str:
    seed = random.randrange(1000, 1_000_000)
    cases = list(drawn(seed))
    measure(cases, THREADS)
    return f"With `--seed {seed}`:\n\n{summary(cases, THREADS)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, nargs="+", default=THREADS)
    parser.add_argument("--draws", type=int, default=DRAWS, choices=range(1, len(SHAPES) + 1))
    options = parser.parse_args()
    cases = [
        case
        for case in drawn(options.seed, options.draws)
        if all(word in f"{case.operation.family} {case.name}" for word in options.words)
    ]
    if not cases:
        parser.error(f"no case has all of {options.words}")
    measure(cases, options.threads)
    for count in options.threads:
        for case in sorted(cases, key=lambda case: -case.ratio(count)):
            times = ", ".join(f"{side} {t * 1e6:.1f}" for side, t in case.times[count].items())
            print(f"{case.ratio(count):6.2f}x  {case.name}, threads={count}, us: {times}")
    print(f"\n{summary(cases, options.threads)}")


if __name__ == "__main__":
    main()
