"""The passes, in order. docs/lowering.md says why each sits where it does."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from tenloom.ir.function import Function
from tenloom.passes.check_ranges import check_ranges
from tenloom.passes.flatten import flatten
from tenloom.passes.free_early import free_early
from tenloom.passes.peel import peel_tails
from tenloom.passes.prefetch_rows import prefetch_rows
from tenloom.passes.simplify import simplify_function
from tenloom.passes.unroll import unroll
from tenloom.passes.vectorize import vectorize
from tenloom.target import Target

Pass = Callable[[Function], Function]


def passes(target: Target, checks: bool) -> dict[str, Pass]:
    return {
        "check ranges": partial(check_ranges, at_run_time=checks),
        "flatten": flatten,
        "prefetch rows": prefetch_rows,
        "peel tails": peel_tails,
        "simplify": simplify_function,
        "unroll": unroll,
        "vectorize": partial(vectorize, target=target),
        "free early": free_early,
    }


def run_passes(function: Function, target: Target, checks: bool) -> Iterator[tuple[str, Function]]:
    """The function as it is after each pass, with the name of that pass."""
    for name, run in passes(target, checks).items():
        function = run(function)
        yield name, function
