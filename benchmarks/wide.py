"""Everyday operations with no schedule, against the faster of NumPy and PyTorch.

    python benchmarks/wide.py [--seed N] [--threads N] [--draws N] [WORD ...]

A seed draws each case's shape, dtype, way of calling and, under `jit`, layout. This lists the cases
whose names have all the words, such as `argmax float32`, with the worst last.
"""

from __future__ import annotations

import argparse
import inspect
import math
import random
import sys
import textwrap
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from harness import PAUSE, THREADS, Result, summary, threads
from wide_cases import ARRAY_FAMILIES, INTEGERS, OPERANDS, Operation
from wide_layers import LAYER_FAMILIES

import tenloom as tl
from tenloom import relax, te, topi

FLOOR = 0.7
DRAWS = 2  # Of each operation.
VIEWED = 0.4  # The share of the cases under `jit` whose operands are not contiguous.
BATCH = 48  # Cases that one library runs in a row, so that few pauses are needed.
SECONDS = 0.003  # For one turn of one side.
# The least and the most rows, and then columns.
SHAPES = {
    "small": ((4, 64), (4, 64)),
    "large": ((600, 1400), (600, 1400)),
    "tall": ((20_000, 60_000), (3, 24)),
    "wide": ((3, 24), (20_000, 60_000)),
}
TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 4e-3, "bfloat16": 3e-2}
Call = Callable[[], object]
OPERATIONS = [
    Operation(family, *row)
    for family, rows in (ARRAY_FAMILIES | LAYER_FAMILIES).items()
    for row in rows
]


def _within(x: torch.Tensor, axis: int, part: slice, length: int) -> torch.Tensor:
    """The values of `x`, as a `part` of a tensor that has this `length` along an axis."""
    shape, where = [*x.shape], [slice(None)] * x.ndim
    shape[axis], where[axis] = length, part
    return x.new_zeros(shape)[*where].copy_(x)


def _transposed(x: torch.Tensor) -> torch.Tensor:
    """An image gets its channels last."""
    axis = int(x.ndim > 2)
    return x.movedim(axis, -1).contiguous().movedim(-1, axis)


# Each gives the first operand, or all of them, another layout.
VIEWS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "transposed": _transposed,
    "sliced": lambda x: _within(x, -1, slice(2, -3), x.shape[-1] + 5),
    "every other row": lambda x: _within(x, -2, slice(0, None, 2), 2 * x.shape[-2]),
    "every other column": lambda x: _within(x, -1, slice(0, None, 2), 2 * x.shape[-1]),
    "broadcast": lambda x: x[..., :1, :].clone().expand_as(x),
    "reversed": lambda x: x,  # `Case.arrays` does it, since PyTorch has no negative strides.
}
VIEWS["all transposed"] = VIEWS["transposed"]


def jitted(define: Callable, arrays: Sequence[Any]) -> Call:
    function = tl.jit(define)
    return lambda: function(*arrays)


def built_kernel(define: Callable, arrays: Sequence[np.ndarray]) -> Call:
    inputs = [te.placeholder(x.shape, str(x.dtype)) for x in arrays]
    result = define(*inputs)
    kernel = partial(tl.build(tl.autoschedule(result, "llvm"), [*inputs, result]), *arrays)
    shape, dtype = tuple(map(int, result.shape)), np.dtype(str(result.dtype))

    def call() -> np.ndarray:
        out = np.empty(shape, dtype)  # The peers allocate theirs too.
        kernel(out)
        return out

    return call


def graph(define: Callable, arrays: Sequence[np.ndarray]) -> Call:
    builder = relax.BlockBuilder()
    kinds = [relax.TensorStructInfo(x.shape, str(x.dtype)) for x in arrays]
    inputs = [relax.Var(f"x{n}", kind) for n, kind in enumerate(kinds)]
    with builder.function("main", inputs):
        builder.emit_func_output(builder.emit_te(define, *inputs, primfunc_name_hint="case"))
    main = relax.VirtualMachine(relax.build(builder.get(), "llvm"), tl.cpu())["main"]
    return lambda: main(*arrays)


ON_TORCH = "jit, PyTorch"
WAYS = {"jit, NumPy": jitted, ON_TORCH: jitted, "kernel": built_kernel, "graph": graph}


@dataclass
class Case:
    operation: Operation
    shape: tuple[int, int]
    dtype: str
    way: str
    view: str | None = None
    times: dict[int, dict[str, float]] = field(default_factory=dict)  # By threads, then by side.

    @property
    def name(self) -> str:
        matrix = f"{self.shape[0]}x{self.shape[1]} {self.dtype}"
        return ", ".join(filter(None, [self.operation.name, matrix, self.view, self.way]))

    def ratio(self, count: int) -> float:
        times = dict(self.times[count])
        ours = times.pop("tenloom")
        return min(times.values()) / ours

    def operands(self) -> Iterator[torch.Tensor]:
        rng = np.random.default_rng(0)
        for n, letter in enumerate(self.operation.operands):
            x = torch.from_numpy(OPERANDS[letter](rng, *self.shape))
            if x.is_floating_point():
                if self.dtype in INTEGERS:
                    x = (x.abs() * 40 if self.dtype == "uint8" else x * 1000).long()
                x = x.to(getattr(torch, self.dtype))
            is_viewed = self.view and x.ndim > 1 and (n == 0 or self.view.startswith("all"))
            yield VIEWS[self.view](x) if is_viewed else x

    def arrays(self, tensors: Sequence[torch.Tensor]) -> list[np.ndarray]:
        first, *others = (x.numpy() for x in tensors)
        return [np.flip(np.flip(first).copy()) if self.view == "reversed" else first, *others]

    def checked_sides(self) -> dict[str, Call]:
        """A call for each library. Ours has given what PyTorch does in float64."""
        operation, tensors = self.operation, list(self.operands())
        arrays = [] if self.dtype == "bfloat16" else self.arrays(tensors)
        ours = WAYS[self.way](operation.ours, tensors if self.way == ON_TORCH else arrays)
        sides = {"tenloom": ours, "PyTorch": lambda: operation.torch(*tensors)}
        if operation.numpy and arrays:
            sides["NumPy"] = lambda: operation.numpy(*arrays)
            assert np.shape(sides["NumPy"]()) == sides["PyTorch"]().shape, self.name
            if self.way == ON_TORCH:  # Every side must then give a PyTorch tensor.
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
        if self.view == "reversed":
            del sides["PyTorch"]
        return sides


def drawn(seed: int, draws: int = DRAWS) -> Iterator[Case]:
    for operation in OPERATIONS:
        rng = random.Random(zlib.crc32(operation.name.encode(), seed))
        for kind in rng.sample(list(SHAPES), draws):
            rows, columns = (rng.randint(*limits) for limits in SHAPES[kind])
            dtype = rng.choice(operation.dtypes)
            way = ON_TORCH if dtype == "bfloat16" else rng.choice(list(WAYS))
            view = rng.choice(list(VIEWS))
            has_matrix = OPERANDS[operation.operands[0]](np.random.default_rng(0), 4, 4).ndim > 1
            can_view = has_matrix and (view != "reversed" or (operation.numpy and way != ON_TORCH))
            # PyTorch sees that a broadcast row is in order, and does not sort it.
            can_view = can_view and (view != "broadcast" or "Sorting" not in operation.family)
            is_viewed = WAYS[way] is jitted and rng.random() < VIEWED and can_view
            yield Case(operation, (rows, columns), dtype, way, view if is_viewed else None)


def best_time(call: Call) -> float:
    """A large array takes many calls to settle in the caches, so a turn runs on while it gains."""
    best, batch, deadline = math.inf, 1, time.perf_counter() + SECONDS
    limit = deadline + 4 * SECONDS
    while True:
        start = time.perf_counter()
        for _ in range(batch):
            call()
        end = time.perf_counter()
        if (end - start) / batch < 0.95 * best:
            deadline = min(max(deadline, end + 3 * (end - start)), limit)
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


def summary_of(cases: Sequence[Case], counts: Sequence[int]) -> str:
    families: dict[str, list[Case]] = {}
    for case in cases:
        families.setdefault(case.operation.family, []).append(case)
    families |= {"Those of the above on views": [x for x in cases if x.view], "**All**": [*cases]}
    results = {
        family: [Result(case.name, [*map(case.ratio, counts)]) for case in members]
        for family, members in families.items()
        if members
    }
    return summary(results, counts, FLOOR)


def untimed() -> list[str]:
    """The public operators that no case calls, be it through another operator."""
    modules = topi, topi.nn, topi.image, topi.numerical, topi.quantized
    called = set()
    for operation in OPERATIONS:
        case = Case(operation, (8, 8), operation.dtypes[0], "kernel")
        inputs = [te.placeholder(x.shape, str(x.numpy().dtype)) for x in case.operands()]
        called.add(operation.ours)
        sys.setprofile(lambda frame, *_: called.add(frame.f_code))
        operation.ours(*inputs)
        sys.setprofile(None)
    return [
        name
        for module in modules
        for name in module.__all__
        if callable(function := getattr(module, name))
        and called.isdisjoint([function, inspect.unwrap(function).__code__])
    ]


def report() -> str:
    seed = random.randrange(1000, 1_000_000)
    cases = list(drawn(seed))
    measure(cases, THREADS)
    left = textwrap.fill(f"Not timed here: {', '.join(f'`{name}`' for name in untimed())}.", 100)
    heading = f"{len(OPERATIONS)} operations, with `--seed {seed}`:"
    return f"{heading}\n\n{summary_of(cases, THREADS)}\n\n{left}"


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
    print(f"\n{summary_of(cases, options.threads)}")


if __name__ == "__main__":
    main()
