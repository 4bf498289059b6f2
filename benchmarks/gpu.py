"""Automatic schedules beside PyTorch on an NVIDIA GPU, with TF32 off. tools/check_gpu.py runs it.

    python benchmarks/gpu.py [memory | products | ragged | model ...]

A time is the median for one call among many in a row, with the work of the host.
"""

from __future__ import annotations

import runpy
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.nn import functional

import tenloom as tl
from tenloom import te, topi

ENCODERS = Path(__file__).parents[1] / "tests" / "helpers" / "encoders.py"
ROUNDS, SECONDS = 7, 0.05
TOLERANCES = {torch.float32: 1e-4, torch.float16: 3e-3, torch.bfloat16: 2e-2}

Call = Callable[[], Any]
Size = Callable[[int], int]


class Case(NamedTuple):
    """`sides` gives tenloom's call and PyTorch's. `aim` is for PyTorch's time over tenloom's."""

    name: str
    aim: float | None
    sides: Callable[[], tuple[Call, Call]]


def kernel(
    name: str, aim: float | None, ours: Any, theirs: Any, *shapes: Any, dtype: Any = torch.float32
) -> Case:
    def sides() -> tuple[Call, Call]:
        tensors = [torch.randn(shape).to(dtype).cuda() for shape in shapes]
        return partial(tl.jit(lambda *x: ours(*x)), *tensors), partial(theirs, *tensors)

    sizes = ", ".join("x".join(map(str, shape)) for shape in shapes[:2])
    return Case(f"{name}, {str(dtype).removeprefix('torch.')} {sizes}", aim, sides)


def memory(size: Size) -> Iterator[Case]:
    """Each array is larger than the cache."""
    wide, narrow = (size(16384), size(4096)), (size(131072), size(384))
    for dtype in torch.float32, torch.float16:
        yield kernel("add", 1, topi.add, torch.add, wide, wide, dtype=dtype)
    yield kernel("GELU", 1, topi.nn.gelu, functional.gelu, wide)
    yield kernel("transpose", 1, topi.transpose, lambda x: x.T.contiguous(), wide)
    for name, axis in {"row sum": 1, "column sum": 0, "total": None}.items():
        yield kernel(name, 1, partial(topi.sum, axis=axis), partial(torch.sum, dim=axis), wide)
    for shape in wide, narrow:
        yield kernel("softmax", 1, topi.nn.softmax, partial(torch.softmax, dim=1), shape)
        yield kernel(
            "layer norm",
            1,
            partial(topi.nn.layer_norm, axis=[1]),
            lambda x, *scales: functional.layer_norm(x, x.shape[1:], *scales),
            *(shape, shape[1:], shape[1:]),
        )
    yield kernel("cumsum", None, partial(topi.cumsum, axis=1), partial(torch.cumsum, dim=1), wide)


def products(size: Size) -> Iterator[Case]:
    square = size(4096), size(4096)
    for dtype, aim in {torch.float32: 0.9, torch.float16: 0.7, torch.bfloat16: 0.7}.items():
        yield kernel("product", aim, topi.matmul, torch.matmul, square, square, dtype=dtype)
        yield kernel("linear", aim, topi.nn.dense, functional.linear, square, square, dtype=dtype)
    shapes = (size(128), size(1536)), (size(384), size(1536))
    yield kernel("linear", None, topi.nn.dense, functional.linear, *shapes)
    for dtype in torch.float32, torch.float16:
        yield kernel(
            "convolution",
            None,
            lambda x, w: topi.nn.conv2d_nchw(x, w, 1, 1, 1),
            partial(torch.conv2d, padding=1),
            *((size(32), size(128), size(28), size(28)), (size(128), size(128), 3, 3)),
            dtype=dtype,
        )


def softmax_pooling(Starts: Any, Scores: Any, Data: Any) -> Any:
    segments = Starts.shape[0] - 1

    def over(reducer: Any, term: Any) -> Any:
        def element(i: Any, *j: Any) -> Any:
            r = te.reduce_axis((Starts[i], Starts[i + 1]), "r")
            return reducer(term(i, r, *j), r)

        return element

    Peak = te.compute((segments,), over(te.max, lambda i, r: Scores[r]))
    Exp = te.compute((segments, *Scores.shape), lambda i, r: te.exp(Scores[r] - Peak[i]))
    Total = te.compute((segments,), over(te.sum, lambda i, r: Exp[i, r]))
    Sum = te.compute(
        (segments, Data.shape[1]), over(te.sum, lambda i, r, j: Exp[i, r] * Data[r, j])
    )
    return te.compute(Sum.shape, lambda i, j: Sum[i, j] / te.max(Total[i], 1.0))


def pooling_sides(segments: int, width: int) -> tuple[Call, Call]:
    """PyTorch is given each row's segment ahead."""
    lengths = torch.randint(41, (segments,))
    starts, owner = functional.pad(lengths.cumsum(0), (1, 0)), torch.repeat_interleave(lengths)
    inputs = starts.int(), 8 * torch.rand(len(owner)), torch.randn(len(owner), width), owner
    starts, scores, data, owner = (x.cuda() for x in inputs)

    def composed() -> Any:
        peak = scores.new_full((segments,), -torch.inf).scatter_reduce_(0, owner, scores, "amax")
        exp = (scores - peak[owner]).exp_()
        weights = exp.div_(scores.new_zeros(segments).scatter_add_(0, owner, exp)[owner])
        return data.new_zeros(segments, width).index_add_(0, owner, data * weights[:, None])

    return partial(tl.jit(softmax_pooling), starts, scores, data), composed


def ragged(size: Size) -> Iterator[Case]:
    for width in size(64), size(256):
        name = f"softmax pooling, {size(20000)} segments of width {width}"
        yield Case(name, 3, partial(pooling_sides, size(20000), width))


class Bert(torch.nn.Module):
    """MiniLM as transformers has it."""

    def __init__(self, words: int, width: int, heads: int, layers: int) -> None:
        from transformers import BertConfig, BertModel

        super().__init__()
        config = BertConfig(
            vocab_size=words,
            hidden_size=width,
            num_hidden_layers=layers,
            num_attention_heads=heads,
            intermediate_size=4 * width,
        )
        self.bert = BertModel(config).eval().requires_grad_(False)

    def forward(self, ids: Any, mask: Any) -> Any:
        return self.bert(ids, mask, return_dict=False)


def model_sides(module: Any, words: int, length: int, is_captured: bool) -> tuple[Call, Call]:
    inputs = torch.randint(words, (1, length)), torch.ones(1, length, dtype=torch.int64)
    compiled = tl.compile(module.cpu().eval(), inputs, target="cuda")
    inputs, eager = [x.cuda() for x in inputs], module.cuda()
    ours: Call = partial(compiled, *inputs)
    if is_captured:
        ours()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            results = ours()
        ours = partial(lambda *kept: graph.replay() or results, compiled)
    return lambda: ours()[0], lambda: eager(*inputs)[0]


def model(size: Size) -> Iterator[Case]:
    """The weights are random."""
    heads, words = min(12, size(384) // 4), size(30522)
    sizes = words, size(384), heads, 6 if heads == 12 else 1
    kinds = {"transformers": Bert} if find_spec("transformers") else {}
    for name, kind in (kinds | {"plain PyTorch": runpy.run_path(str(ENCODERS))["Encoder"]}).items():
        for length, is_captured in (size(16), False), (size(128), False), (size(128), True):
            yield Case(
                f"MiniLM in {name}, 1x{length}{', as a CUDA graph' * is_captured}",
                None if is_captured else 2,
                lambda k=kind, n=length, c=is_captured: model_sides(k(*sizes), words, n, c),
            )


GROUPS = {group.__name__: group for group in (memory, products, ragged, model)}


def seconds(call: Call, count: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count


def medians(sides: Sequence[Call], rounds: int, span: float) -> list[float]:
    """The sides take turns."""
    counts = [max(1, int(span / min(seconds(call, 1) for _ in range(3)))) for call in sides]
    times = [[*map(seconds, sides, counts)] for _ in range(rounds)]
    return [statistics.median(own) for own in zip(*times, strict=True)]


def row(case: Case, rounds: int = ROUNDS, span: float = SECONDS) -> str:
    """A wrong result raises, and is not timed."""
    sides = case.sides()
    got, wanted = (call() for call in sides)
    error = float((got.double() - wanted.double()).norm() / wanted.double().norm())
    if not (got.shape == wanted.shape and error < TOLERANCES[wanted.dtype]):
        raise AssertionError(f"it differs from PyTorch by {error:.1e}")
    ours, theirs = medians(sides, rounds, span)
    verdict = (
        "" if case.aim is None else f"{case.aim}x, {['missed', 'met'][theirs / ours >= case.aim]}"
    )
    cells = case.name, f"{ours * 1e6:.1f}", f"{theirs * 1e6:.1f}", f"{theirs / ours:.2f}x", verdict
    return f"| {' | '.join(cells)} |"


def main(groups: Sequence[str], is_small: bool = False) -> None:
    """Small sizes are for trying this out on the mock driver."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    size: Size = (lambda n: 4 * (n.bit_length() // 3)) if is_small else int
    print("| Case | tenloom, µs | PyTorch, µs | Speed | Aim |\n|---|---|---|---|---|")
    has_failed = False
    for case in (case for group in groups for case in GROUPS[group](size)):
        torch.manual_seed(0)
        try:
            with torch.no_grad():
                print(row(case, 1, 0) if is_small else row(case), flush=True)
        except Exception:
            print(f"| {case.name} | FAILED | | | |\n{traceback.format_exc()}", flush=True)
            has_failed = True
    sys.exit(has_failed)


if __name__ == "__main__":
    if not (tl.cuda().exist and torch.cuda.is_available()):
        sys.exit("This needs an NVIDIA GPU, and a build of PyTorch for CUDA 13.")
    main(sys.argv[1:] or [*GROUPS])
