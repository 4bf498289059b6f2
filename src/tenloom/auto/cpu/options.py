"""Choosing loop options. The rule for each is its default, which the schedule then shows."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tenloom.arith.facts import Facts
from tenloom.arith.poly import poly
from tenloom.auto.choices import Choices
from tenloom.auto.pattern import Pattern, Run
from tenloom.ir.index import as_index
from tenloom.schedule.options import gathered_tables, obstacle
from tenloom.schedule.stage import Stage
from tenloom.target import defaults
from tenloom.target.machines import Cpu
from tenloom.tensor.axis import IterVar
from tenloom.tensor.tensor import Tensor


def choose_tile_options(
    tile: Stage,
    pattern: Pattern,
    runs: Sequence[Run],
    shape: Sequence[int],
    machine: Cpu,
    choices: Choices,
) -> None:
    """For accumulators of that `shape`, whose last two loops go along `runs` of the `pattern`."""
    (height, width), lanes = shape, machine.lanes(pattern.itemsize)
    versions = defaults.tail_heights(height - 1), defaults.tail_widths(width, lanes)
    for axis, run, sizes in zip(tile.leaf_iter_vars[-2:], runs, versions, strict=True):
        if not all(map(pattern.is_constant, run)):
            _choose_tail(tile, axis, sizes, choices)
    is_known = all(map(pattern.is_constant, runs[1]))
    _choose_padding(
        tile, min(width, pattern.volume(runs[1])) if is_known else width, lanes, choices
    )


def _choose_tail(stage: Stage, axis: IterVar, sizes: tuple[int, ...], choices: Choices) -> None:
    if not obstacle(stage, "tail", axis):
        name = f"{stage.index}.tail{stage.leaf_iter_vars.index(axis)}"
        way = choices.pick(name, "versions", ["round_up", "unpeeled", "guard"])
        strategy = "guard" if way == "guard" else "round_up"
        stage.tail(axis, strategy, sizes if way == "versions" else (), way != "unpeeled")


def _choose_padding(stage: Stage, row: float, lanes: int, choices: Choices) -> None:
    """For scratch whose rows are so long."""
    is_uneven = 0 < row <= 32 * lanes and defaults.padded(int(row), lanes) > row
    if is_uneven and not obstacle(stage, "pad_rows"):
        stage.pad_rows(choices.pick(f"{stage.index}.pad", lanes, [1]), defaults.MAX_PADDED)


def choose_strips(stage: Stage, row: int, lanes: int, choices: Choices) -> None:
    """For a ragged reduction's row of accumulators."""
    width = defaults.strip_width(row, lanes, is_ragged=True)
    if width and not obstacle(stage, "strip_accumulators"):
        width = choices.pick(f"{stage.index}.strips", width, [2 * width, width // 2, 0])
        terms = choices.pick(f"{stage.index}.strip_terms", defaults.STRIP_TERMS, [16, 256])
        stage.strip_accumulators(width, terms)


def choose_memory_options(stage: Stage, machine: Cpu, choices: Choices) -> None:
    """Those that follow from a stage's finished loops."""
    outputs, name = stage.origin_op.outputs, stage.index
    may_be_small = stage.attachment or _most_bytes(outputs[0]) <= defaults.MAX_PADDED
    is_open = all(x.primitive != "pad_rows" for x in stage.requests)
    if is_open and may_be_small and not obstacle(stage, "pad_rows"):
        row = Facts().most(poly(as_index(outputs[0].shape[-1])))
        _choose_padding(stage, row, machine.lanes(outputs[0].dtype.itemsize), choices)
    if not obstacle(stage, "prefetch_rows"):
        tiers = defaults.row_prefetches(machine)
        if 8 * max(map(_most_bytes, gathered_tables(stage))) > min(tiers):
            halves = choices.pick(f"{name}.prefetch_rows", 2, [4, 1, 0])
            stage.prefetch_rows([ahead * halves // 2 for ahead in tiers.values()], list(tiers))
    least = machine.min_streamed
    if least and 8 * _most_bytes(outputs[0]) >= least and not obstacle(stage, "stream_stores"):
        stage.stream_stores(choices.pick(f"{name}.stream", least, [0, least // 8]) or None)


def _most_bytes(tensor: Tensor) -> float:
    extents = (max(1, Facts().most(poly(as_index(x)))) for x in tensor.shape)
    return math.prod(extents) * tensor.dtype.itemsize
