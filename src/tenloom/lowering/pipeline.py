"""Every pass, in order. docs/lowering.md says why each sits where it does."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from tenloom.analysis.context import sharing_facts
from tenloom.ir.function import Function, Level
from tenloom.ir.verify import verify
from tenloom.lowering.copies import use_copy_intrinsic
from tenloom.lowering.emit.statements import Directives
from tenloom.lowering.program import build_loops, missing_arguments
from tenloom.lowering.thread_reductions import reduce_across_threads
from tenloom.lowering.user_passes import user_passes
from tenloom.lowering.waits import place_waits
from tenloom.passes.gpu.async_copies import use_async_copies
from tenloom.passes.gpu.barriers import place_barriers
from tenloom.passes.gpu.cross_thread_reduction import expand_combines
from tenloom.passes.gpu.fragments import distribute_fragments
from tenloom.passes.gpu.launch import make_launches
from tenloom.passes.gpu.narrow import narrow_indices
from tenloom.passes.gpu.persistent import make_persistent
from tenloom.passes.gpu.swizzle import swizzle
from tenloom.passes.gpu.virtual_threads import sink_virtual_threads
from tenloom.passes.loops.accumulator_promotion import promote_accumulators
from tenloom.passes.loops.auto_unroll import auto_unroll
from tenloom.passes.loops.dot_products import expand_dot_products
from tenloom.passes.loops.peel import peel_tails
from tenloom.passes.loops.tail_versioning import version_tails
from tenloom.passes.loops.unroll import unroll
from tenloom.passes.loops.vectorize import vectorize
from tenloom.passes.memory.free_early import free_early
from tenloom.passes.memory.layouts import transform_layouts
from tenloom.passes.memory.pack_scopes import pack_scopes
from tenloom.passes.memory.pad_tiles import pad_tiles
from tenloom.passes.memory.prefetch_rows import prefetch_rows
from tenloom.passes.memory.software_pipeline import pipeline_loops
from tenloom.passes.normalize.canonicalize import canonicalize, use_index_sizes
from tenloom.passes.normalize.common_subexpressions import name_shared_values
from tenloom.passes.normalize.expand_blocks import expand_blocks
from tenloom.passes.normalize.flatten import flatten
from tenloom.passes.normalize.gather_imports import gather_imports
from tenloom.passes.normalize.mark_accesses import mark_accesses
from tenloom.passes.normalize.opaque_blocks import inline_opaque_blocks, on_hand_written
from tenloom.passes.normalize.simplify import simplify_function
from tenloom.passes.normalize.sink_scratch import sink_scratch
from tenloom.passes.safety.check_ranges import check_ranges
from tenloom.passes.safety.distances import guard_distances
from tenloom.passes.safety.races import refuse_races
from tenloom.passes.safety.well_formed import check_well_formed
from tenloom.schedule.schedule import Schedule
from tenloom.target import Target


@dataclass(frozen=True)
class LoweringPass:
    name: str
    run: Callable[[Function], Function]


def entry(name: str, run: Any, when: bool = True, **options: Any) -> LoweringPass | None:
    """The pass `run(function, **options)`, which runs only `when` that holds."""
    return LoweringPass(name, partial(run, **options)) if when else None


Passes = list[LoweringPass | None]


def normalization(is_text: bool, has_typed_sizes: bool = False) -> Passes:
    """Hand-written loops become what a schedule's would be.

    All of a function from text is hand-written. In any other, only the opaque blocks are.
    """
    hand_written = partial(on_hand_written, is_whole=is_text)
    return [
        entry("gather imports", gather_imports),
        entry("check well formed", hand_written, run_on=check_well_formed),
        entry("reduce across threads", reduce_across_threads, when=is_text),
        entry("mark accesses", mark_accesses, when=is_text),
        entry("expand blocks", expand_blocks, when=is_text),
        entry("use index sizes", use_index_sizes, when=is_text or has_typed_sizes),
        entry("canonicalize", canonicalize, when=is_text),
        entry("sink scratch", hand_written, run_on=sink_scratch),
        entry("refuse races", hand_written, run_on=refuse_races),
        entry("guard distances", hand_written, run_on=guard_distances),
        entry("inline opaque blocks", inline_opaque_blocks, when=not is_text),
    ]


def scheduling(directives: Directives) -> Passes:
    """The primitives of a schedule that rewrite finished loops."""
    return [
        entry("auto unroll", auto_unroll, limits=directives.unroll_limits),
        entry("transform layouts", transform_layouts, layouts=directives.layouts),
        entry("distribute fragments", distribute_fragments, fragments=directives.fragments),
        entry("swizzle", swizzle, buffers=directives.swizzled),
        entry("pipeline loops", pipeline_loops, pipelines=directives.pipelines),
    ]


def lowering(target: Target, checks: bool) -> Passes:
    """From loops with marked accesses to what a back end takes."""
    has_copy, has_scopes = target.kind.copy is not None, bool(target.kind.scopes)
    is_cpu = "cpu" in target.keys and not has_scopes
    has_registers = target.kind.name == "llvm" and not has_scopes
    has_async_copies = target.has_tensor_cores or target.kind.name == "interp"
    name = partial(name_shared_values, may_read_unwritten=target.kind.base != "interp")
    early, flat, late = ([entry(*x) for x in user_passes(phase)] for phase in range(3))
    return [
        # Safety
        entry("name checked values", name, only_if_checked=True),
        entry("check ranges", check_ranges, at_run_time=checks),
        *early,
        # Accelerators. What a copy intrinsic adds is hand-written.
        entry("use copy intrinsic", use_copy_intrinsic, when=has_copy, target=target),
        entry("place waits", place_waits, when=target.kind.wait is not None, target=target),
        *(normalization(is_text=False) if has_copy else ()),
        entry("check ranges", check_ranges, when=has_copy, at_run_time=checks),
        # GPUs
        entry("sink virtual threads", sink_virtual_threads),
        entry("make launches", make_launches),
        entry("make persistent", make_persistent),
        entry("place barriers", place_barriers),
        entry("expand combines", expand_combines, warp_size=target.thread_warp_size),
        # Flattening
        entry("pad tiles", pad_tiles, when=has_registers, target=target),
        entry("flatten", flatten),
        *flat,
        # Loops
        entry("promote accumulators", promote_accumulators, when=is_cpu, target=target),
        entry("prefetch rows", prefetch_rows, when=is_cpu, target=target),
        entry("peel tails", peel_tails),
        entry("simplify", simplify_function),
        entry("use async copies", use_async_copies, when=has_async_copies),
        entry("name shared values", name),
        entry("version tails", version_tails, when=has_registers, target=target),
        entry("unroll", unroll),
        entry("vectorize", vectorize, target=target),
        *late,
        entry("unroll", unroll, when=bool(late)),
        entry("vectorize", vectorize, when=bool(late), target=target),
        # Memory
        entry("free early", free_early),
        *placement(target),
        entry("narrow indices", narrow_indices),
    ]


def placement(target: Target) -> Passes:
    """All that runs on a lowered function, which may have been lowered for another target."""
    return [
        entry("expand dot products", expand_dot_products, target=target),
        entry("pack scopes", pack_scopes, when=bool(target.kind.scopes), target=target),
    ]


class Snapshot(NamedTuple):
    """The `function` that the pass called `name` leaves."""

    name: str
    function: Function


@sharing_facts()
def run_passes(function: Function, passes: Passes, level: Level) -> list[Snapshot]:
    """`function` after each of the `passes`, the last of which leaves it at `level`."""
    chosen, snapshots = list(filter(None, passes)), []
    should_verify = bool(os.environ.get("TENLOOM_VERIFY")) and not missing_arguments(function)
    for step in chosen:
        before, function = function, step.run(function)
        if step is chosen[-1] and function.level is not level:
            function = replace(function, level=level)
        if should_verify and function is not before and function.level is not Level.WRITTEN:
            verify(function)
        snapshots.append(Snapshot(step.name, function))
    return snapshots


def schedule_snapshots(schedule: Schedule, args: Sequence[Any], name: str) -> list[Snapshot]:
    """The way from a schedule to its loops, which is the same for every target."""
    function, directives = build_loops(schedule, args, name)
    steps = run_passes(function, normalization(is_text=False), Level.LOOPS)
    steps += run_passes(steps[-1].function, scheduling(directives), Level.LOOPS)
    return [Snapshot("build loops", function), *steps]


def function_snapshots(function: Function, target: Target, checks: bool) -> list[Snapshot]:
    """The rest of the way from a function of any level."""
    if function.level is Level.LOWERED:
        return run_passes(function, placement(target), Level.LOWERED)
    steps = []
    if function.level is Level.WRITTEN:
        steps = run_passes(function, normalization(is_text=True), Level.LOOPS)
        function = steps[-1].function
    return steps + run_passes(function, lowering(target, checks), Level.LOWERED)


def loop_function(schedule: Schedule, args: Sequence[Any], name: str) -> Function:
    """The loops of a schedule."""
    return schedule_snapshots(schedule, args, name)[-1].function


def lowered(function: Function, target: Target, checks: bool) -> Function:
    """`function` after every pass that it has still to go through."""
    steps = function_snapshots(function, target, checks)
    return steps[-1].function if steps else function
