"""The passes, in order. docs/lowering.md says why each sits where it does."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from tenloom.ir.function import Function
from tenloom.lowering.copies import use_copy_intrinsic
from tenloom.lowering.user_passes import user_passes
from tenloom.passes.gpu.barriers import place_barriers
from tenloom.passes.gpu.cross_thread_reduction import expand_combines
from tenloom.passes.gpu.launch import make_launches
from tenloom.passes.gpu.narrow import narrow_indices
from tenloom.passes.gpu.virtual_threads import sink_virtual_threads
from tenloom.passes.loops.accumulator_promotion import promote_accumulators
from tenloom.passes.loops.peel import peel_tails
from tenloom.passes.loops.tail_versioning import version_tails
from tenloom.passes.loops.unroll import unroll
from tenloom.passes.loops.vectorize import vectorize
from tenloom.passes.memory.free_early import free_early
from tenloom.passes.memory.pack_scopes import pack_scopes
from tenloom.passes.memory.pad_tiles import pad_tiles
from tenloom.passes.memory.prefetch_rows import prefetch_rows
from tenloom.passes.normalize.common_subexpressions import name_shared_values
from tenloom.passes.normalize.flatten import flatten
from tenloom.passes.normalize.simplify import simplify_function
from tenloom.passes.safety.check_ranges import check_ranges
from tenloom.target import Target

Pass = Callable[[Function], Function]


def passes(target: Target, checks: bool) -> dict[str, Pass]:
    check = partial(check_ranges, at_run_time=checks)
    copies: dict[str, Pass] = {
        "use copy intrinsic": partial(use_copy_intrinsic, target=target),
        "check its ranges": check,
    }
    scopes: dict[str, Pass] = {"pack scopes": partial(pack_scopes, target=target)}
    tiles: dict[str, Pass] = {"pad tiles": partial(pad_tiles, vector_bytes=target.vector_bytes)}
    edges: dict[str, Pass] = {
        "version tails": partial(version_tails, vector_bytes=target.vector_bytes)
    }
    has_registers = target.kind.name == "llvm" and not target.kind.scopes
    ragged: dict[str, Pass] = {
        "promote accumulators": partial(promote_accumulators, vector_bytes=target.vector_bytes),
        "prefetch rows": prefetch_rows,
    }
    name = partial(name_shared_values, may_read_unwritten=target.kind.base != "interp")
    in_lanes, late = partial(vectorize, target=target), user_passes(2)
    return {
        "check ranges": lambda function: check(name(function, only_if_checked=True)),
        **user_passes(0),
        **(copies if target.kind.copy else {}),
        "sink virtual threads": sink_virtual_threads,
        "make launches": make_launches,
        "place barriers": place_barriers,
        "expand combines": partial(expand_combines, warp_size=target.thread_warp_size),
        **(tiles if has_registers else {}),
        "flatten": flatten,
        **user_passes(1),
        **(ragged if "cpu" in target.keys and not target.kind.scopes else {}),
        "peel tails": peel_tails,
        "simplify": simplify_function,
        "name shared values": name,
        **(edges if has_registers else {}),
        "unroll": unroll,
        "vectorize": in_lanes,
        **late,
        **({"unroll again": unroll, "vectorize again": in_lanes} if late else {}),
        "free early": free_early,
        **(scopes if target.kind.scopes else {}),
        "narrow indices": narrow_indices,
    }


def run_passes(function: Function, target: Target, checks: bool) -> Iterator[tuple[str, Function]]:
    """The function as it is after each pass, with the name of that pass."""
    for name, run in passes(target, checks).items():
        function = run(function)
        yield name, function
