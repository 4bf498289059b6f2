"""The passes, in order. docs/lowering.md says why each sits where it does."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from tenloom.ir.function import Function
from tenloom.lowering.copies import use_copy_intrinsic
from tenloom.lowering.user_passes import user_passes
from tenloom.passes.barriers import place_barriers
from tenloom.passes.check_ranges import check_ranges
from tenloom.passes.combine import expand_combines
from tenloom.passes.flatten import flatten
from tenloom.passes.free_early import free_early
from tenloom.passes.hold_totals import hold_totals
from tenloom.passes.launch import make_launches
from tenloom.passes.name_shared import name_shared_values
from tenloom.passes.narrow import narrow_indices
from tenloom.passes.pack_scopes import pack_scopes
from tenloom.passes.pad_tiles import pad_tiles
from tenloom.passes.peel import peel_tails
from tenloom.passes.prefetch_rows import prefetch_rows
from tenloom.passes.simplify import simplify_function
from tenloom.passes.size_edges import size_edges
from tenloom.passes.unroll import unroll
from tenloom.passes.vectorize import vectorize
from tenloom.passes.virtual_threads import sink_virtual_threads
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
    edges: dict[str, Pass] = {"size edges": partial(size_edges, vector_bytes=target.vector_bytes)}
    has_registers = target.kind.name == "llvm" and not target.kind.scopes
    ragged: dict[str, Pass] = {
        "hold totals": partial(hold_totals, vector_bytes=target.vector_bytes),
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
