"""Generating text with examples/generate.py, against llama.cpp at the same size of weights."""

from __future__ import annotations

import runpy
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
from generation_peer import LlamaCpp
from harness import PAUSE, THREADS, best_times, table, threads
from transformers import AutoModelForCausalLM, AutoTokenizer

import tenloom as tl
from tenloom import topi

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "generate.py"))
PAIRS = {"int8": "Q8_0", "int4": "Q4_0"}
PROMPT, STEPS, SCORED, ROUNDS = 128, 64, 384, 3
CAPACITIES, FILLS = (2048, 8192), (128, 1024, 1984)


@cache
def module() -> torch.nn.Module:
    return AutoModelForCausalLM.from_pretrained(EXAMPLE["NAME"], dtype=torch.float32).eval()


@cache
def text() -> np.ndarray:
    """The tokens of a part of Python's reference, which every installation has."""
    prose = " ".join(topics["types"].split()[:2000])
    return np.array(AutoTokenizer.from_pretrained(EXAMPLE["NAME"]).encode(prose))


@cache
def decoder(precision: str, capacity: int = CAPACITIES[0]) -> tl.Model:
    return EXAMPLE["compile_decoder"](module(), capacity, precision)


def timed(side: Callable[[np.ndarray], np.ndarray], filled: int = PROMPT) -> tuple[float, float]:
    """The seconds for a prompt, and for each of the greedy steps after it."""
    side.reset()
    start = time.perf_counter()
    ids = side(text()[:filled]).argmax(keepdims=True)
    middle = time.perf_counter()
    for _ in range(STEPS):
        ids = side(ids).argmax(keepdims=True)
    return middle - start, (time.perf_counter() - middle) / STEPS


def divergence(side: Callable[[np.ndarray], np.ndarray]) -> float:
    """The mean Kullback-Leibler divergence from float32, over the tokens that follow a prompt."""
    side.reset()
    pieces = np.split(text()[: PROMPT + SCORED - 1], range(PROMPT, PROMPT + SCORED - 1))
    found = torch.from_numpy(np.stack([side(ids).copy() for ids in pieces])).log_softmax(1)
    return (exact().exp() * (exact() - found)).sum(1).mean().item()


@cache
@torch.inference_mode()
def exact() -> torch.Tensor:
    ids = torch.from_numpy(text()[None, : PROMPT + SCORED - 1])
    return module()(ids, logits_to_keep=SCORED).logits[0].log_softmax(1)


@cache
def bandwidth(count: int) -> float:
    """The bytes that so many threads read in a second, in the faster of two sums."""
    data, total = torch.rand(2**26), tl.jit(lambda x: topi.sum(x))
    with threads(count):
        torch.set_num_threads(count)
        times = best_times({"ours": lambda: total(data), "theirs": data.sum}, rounds=1)
    return data.nbytes / min(times.values())


def megabytes(model: tl.Model, folder: Path) -> float:
    model.reset()
    model.save(folder / "model.tenloom")
    return (folder / "model.tenloom").stat().st_size / 1e6


def compared(precision: str, folder: Path) -> Iterator[list[str]]:
    ours, kind = decoder(precision), PAIRS[precision]
    size, errors = megabytes(ours, folder), []
    for count in THREADS:
        peer = LlamaCpp(module(), folder, kind, count, CAPACITIES[0])
        runs: list[list[tuple[float, float]]] = [[], []]
        with threads(count):
            errors = errors or [divergence(ours), divergence(peer)]
            for _ in range(ROUNDS):
                for side, found in zip((ours, peer), runs, strict=True):
                    time.sleep(PAUSE)
                    found.append(timed(side))
        (prompt, step), (their_prompt, their_step) = (np.min(x, axis=0) for x in runs)
        yield [
            f"{precision}, {kind}",
            f"{count}",
            f"{size:.0f}, {peer.megabytes:.0f}",
            f"{PROMPT / prompt:.0f}, {PROMPT / their_prompt:.0f}",
            f"**{their_prompt / prompt:.2f}x**",
            f"{1 / step:.0f}, {1 / their_step:.0f}",
            f"**{their_step / step:.2f}x**",
            f"{size * 1e6 / step / bandwidth(count):.0%}",
            ", ".join(f"{x:.4f}" for x in errors),
        ]


def by_fill() -> str:
    rows = []
    with threads(1):
        for capacity in CAPACITIES:
            steps = [timed(decoder("int4", capacity), filled)[1] for filled in FILLS]
            rows.append([f"{capacity}", *(f"{1e3 * x:.2f}" for x in steps)])
    return table(["Capacity", *(f"A step after {x} tokens, ms" for x in FILLS)], rows)


def report() -> str:
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for precision in PAIRS for row in compared(precision, Path(folder))]
    header = ["Weights", "Threads", "MB", "Prompt, tokens/s", "Ratio", "Steps, tokens/s", "Ratio"]
    rates = " and ".join(f"{bandwidth(count) / 1e9:.0f}" for count in THREADS)
    return "\n\n".join(
        [
            table([*header, "Share of bandwidth", "Divergence"], rows),
            f"A sum over memory reads {rates} GB/s on one thread and on two. With int4, on one:",
            by_fill(),
        ]
    )


if __name__ == "__main__":
    print(report())
