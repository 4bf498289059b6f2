"""Choosing a contraction's register tile, by an estimate of the cycles that each would take."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass, replace

from tenloom.arith.counts import ceil_div
from tenloom.auto.choices import Choices
from tenloom.auto.contraction import Contraction, contractions, vector_product
from tenloom.auto.cpu.products.dots import DotStep, dot_step
from tenloom.auto.cpu.reductions import dense_terms
from tenloom.auto.dataflow import Dataflow
from tenloom.auto.pattern import Pattern, Run
from tenloom.target.machines import Cpu
from tenloom.tensor.tensor import Tensor, tensor_of

# In cycles.
_LOAD = 0.08  # Even a load that is off the critical path takes a slot.
_ADDRESS = 0.1  # For each row, where the left side's strides are known only at the call.
_TRANSPOSING = 0.4  # For each element.
_PACKING_LEFT = 1  # For each element. The copy is whole, so it goes through memory.
_WIDENING = 0.5  # For each 16-bit float of the left side, which is copied whole too.
_IN_PARTS = 1.06  # What it costs to take the terms in parts, because a panel is too large.
_JOINING = 6  # The lanes of one total.

_SPARE_TILES = 0.5  # What an unknown size is taken to waste.
_SPARE_REGISTERS = 2  # For elements of the left side.
_MAX_VECTORS = 4
_MAX_APART_ROWS = 8  # More streams than a cache has ways may evict one another.
_MIN_PACKED_REUSE = 4
_MIN_DECODED_ROWS = (
    24  # A symbolic size must be planned far above this, as a call may have one row.
)
_OFFERED = 8


@dataclass(frozen=True, eq=False)
class RegisterTile:
    """A tile of `height` rows by `width` columns. With `packs`, its right side is first copied.

    It may step by a `dot`. Its sums may be partial, and then are the terms of the contraction
    `around` it, which has a tile of the same shape.
    """

    way: Contraction
    height: int
    width: int
    packs: bool
    is_packed_ahead: bool
    cycles: float
    dot: DotStep | None = None
    around: Contraction | None = None

    @property
    def label(self) -> str:
        axes = self.way.pattern.op.axis
        sides = zip((self.height, self.width), (self.way.rows, self.way.columns), strict=True)
        return " by ".join(f"{size} of axis {axes.index(run[-1])}" for size, run in sides if run)


def best_register_tile(
    pattern: Pattern, host: Pattern, flow: Dataflow, machine: Cpu, choices: Choices
) -> RegisterTile | None:
    """None if the stage runs faster with its vectors along the terms."""
    ways = [way for way in contractions(pattern, host) if way.columns[-1] not in pattern.tile]
    parts = flow.partial_sums(pattern.stage) if not pattern.tile else None
    parts = parts if parts and (contractions(parts, parts) or not ways) else None
    summed = parts or pattern
    known = {x for x in map(tensor_of, summed.reads) if flow.is_packed_ahead(x, summed.stage)}
    is_narrow = any(x.dtype.itemsize < 4 for x in known)
    if is_narrow and (row := vector_product(pattern, host)):
        ways.append(row)
    is_step = pattern.stage in flow.stepped
    plans = [
        replace(plan, around=way if parts else None)
        for way in ways
        for plan in _plans(way.within(parts) if parts else way, machine, known, is_step)
    ]
    plans.sort(key=lambda plan: plan.cycles)
    if not plans:
        return None
    # One of each width and way, since tiles that differ only in height perform much alike.
    kinds = {(plan.way, plan.width): plan for plan in reversed(plans)}
    close = [x for x in plans if x.cycles < 1.3 * plans[0].cycles]
    offered = [*(x for x in close if x is kinds[x.way, x.width]), *close][:_OFFERED]
    options: dict[str, RegisterTile | None] = {plan.label: plan for plan in offered}
    best, dots = plans[0].label, _cycles_of_dots(plans[0].way, machine)
    if dots < 1.5 * plans[0].cycles and not (parts or is_narrow):
        options["dots"] = None
        best = "dots" if dots < plans[0].cycles else best
    return options[choices.pick(f"{pattern.stage.index}.tile", best, options)]


def usual_width(machine: Cpu, itemsize: int) -> int:
    """The columns in the tile of a large product, where nothing else decides them."""
    return machine.lanes(itemsize) * machine.vector_registers // 8


def _plans(way: Contraction, machine: Cpu, known: Set[Tensor], is_step: bool) -> list[RegisterTile]:
    p, lanes = way.pattern, machine.lanes(way.pattern.itemsize)
    if not (way.left and way.right):
        return []
    dot = None if is_step else dot_step(way, machine)
    rows, columns = p.volume(way.rows), p.volume(way.columns)
    most = ceil_div(min(columns, p.period(way.columns[-1]) or columns), lanes)
    most = most if most <= _MAX_VECTORS + 2 else _MAX_VECTORS
    widths = _sizes(p, way.columns, [lanes * n for n in range(1, most + 1)])
    packable = {tensor_of(read) for read in way.packable(way.columns, way.rows)}
    is_free = bool(packable) and _can_lay_out(way, known)
    if given := _given_width(way, known, dot, lanes):
        widths, is_free = [given], False
        packable = packable if not dot and _repays_decoding(way, given, machine) else set()
    # In a scan, one copy of the weights serves every step.
    is_once = is_free or (is_step and not any(p.uses(read, p.op.axis[0]) for read in way.right))
    plans = []
    for width in widths:
        vectors = ceil_div(width, lanes)
        tallest = (machine.vector_registers - _SPARE_REGISTERS - vectors) // (
            vectors * len(p.op.dtypes)
        )
        for row in way.rows[-1:]:
            if any(abs(p.stride(read, row) or 0) > lanes for read in way.left):
                tallest = min(tallest, _MAX_APART_ROWS)
            tallest = min(tallest, p.period(row) or rows)
        for height in _sizes(p, way.rows, list(range(1, min(rows, tallest) + 1))):
            needs_panels = is_once or dot is not None or bool(given)
            packs = bool(packable) and (needs_panels or _should_pack(way, height, width, machine))
            cycles = _cycles(way, height, width, packs or bool(given), machine, dot)
            cycles += _cycles_of_packing(way, lanes) if packs and not is_once else 0
            if not dot and any(read.dtype.is_half for read in way.left):
                cycles += _WIDENING * p.volume([*way.rows, *way.more_rows, *p.reducing])
            if not dot and should_pack_left(way, width, machine):
                cycles += _PACKING_LEFT * p.volume([*way.rows, *way.more_rows, *p.reducing])
            if right_bytes(way, width) > machine.second_cache // 2:
                cycles *= _IN_PARTS
            plans.append(RegisterTile(way, height, width, packs, is_free, cycles, dot))
    return plans


def _given_width(way: Contraction, known: Set[Tensor], dot: DotStep | None, lanes: int) -> int:
    """Of the panels that the definition has constant weights in, or else 0."""
    p, column = way.pattern, way.columns[-1]
    width = p.period(column) or ceil_div(p.extents[column], lanes) * lanes
    step = dot.terms if dot else 1
    is_dense = all(tensor_of(x) in known and p.stride(x, column) == step for x in way.right)
    is_own = len(way.columns) == 1 and not _can_lay_out(way, known)
    return (
        width if is_dense and is_own and width % lanes == 0 and width <= _MAX_VECTORS * lanes else 0
    )


def _repays_decoding(way: Contraction, width: int, machine: Cpu) -> bool:
    """Whether so many rows read narrow weights that a block is best decoded once for them all."""
    p, axes = way.pattern, [*way.rows, *way.more_rows]
    least = _MIN_DECODED_ROWS * (1 if all(map(p.is_constant, axes)) else 8)
    fits = p.volume(p.reducing) * width * p.itemsize <= machine.second_cache // 2
    return fits and p.volume(axes) >= least and any(not read.dtype.is_float for read in way.right)


def _can_lay_out(way: Contraction, known: Set[Tensor]) -> bool:
    """Whether the right side is constants, each with a dimension that is just the columns."""
    p, tensors = way.pattern, [tensor_of(read) for read in way.right]
    is_plain = all(
        [
            x
            for x, index in zip(p.plain_axes(read), read.indices, strict=True)
            if p.vars[way.columns[-1]] in index.free_vars
        ]
        == list(way.columns)
        for read in way.right
    )
    return is_plain and known >= set(tensors) and len(set(tensors)) == len(tensors)


def _sizes(pattern: Pattern, run: Run, wanted: list[int]) -> list[int]:
    """A tile must not straddle a period, because the reads jump there."""
    period = pattern.period(run[-1]) if run else None
    if period is None or not wanted:
        return wanted
    return [size for size in range(1, wanted[-1] + 1) if period % size == 0]


def _should_pack(way: Contraction, height: int, width: int, machine: Cpu) -> bool:
    p = way.pattern
    if not _is_dense(way):
        return True
    reuse = ceil_div(p.volume(way.rows), height) * p.volume(way.more_rows)
    is_apart = any(abs(p.stride(read, p.reducing[-1]) or 0) > 2 * width for read in way.right)
    is_large = right_bytes(way, p.volume(way.columns)) > machine.first_cache
    return reuse >= _MIN_PACKED_REUSE and is_apart and is_large


def may_pack_left(way: Contraction, width: int, machine: Cpu) -> bool:
    """Whether the left side is large, and read for several panels."""
    p = way.pattern
    is_large = p.volume([*way.rows, *p.reducing]) >= machine.first_cache
    is_reused = ceil_div(p.volume(way.columns), width) >= _MIN_PACKED_REUSE
    return is_large and is_reused and bool(way.rows and way.packable(way.rows, way.columns))


def should_pack_left(way: Contraction, width: int, machine: Cpu) -> bool:
    return _is_left_apart(way, machine) and may_pack_left(way, width, machine)


def _is_left_apart(way: Contraction, machine: Cpu) -> bool:
    """Whether each term of a tile's rows is on a cache line of its own."""
    p = way.pattern
    return any(
        abs(p.stride(read, p.reducing[-1]) or 0) >= 8 * machine.lanes(p.itemsize)
        for read in way.left
    )


def right_bytes(way: Contraction, columns: int) -> int:
    """What that many columns read of the right side."""
    size = sum(tensor_of(read).dtype.itemsize for read in way.right)
    return size * columns * way.pattern.volume(way.pattern.reducing)


def _is_dense(way: Contraction) -> bool:
    return all(way.pattern.stride(read, way.columns[-1]) in (-1, 1) for read in way.right)


def _cycles(
    way: Contraction, height: int, width: int, packs: bool, machine: Cpu, dot: DotStep | None
) -> float:
    p, lanes, last = way.pattern, machine.lanes(way.pattern.itemsize), way.columns[-1]

    def loading(stride: int | None) -> int:
        return 1 if stride in (-1, 1) else 4 if stride in (2, 3, 4) else 2 * lanes

    vector_loads = sum(1 if packs else loading(p.stride(read, last)) for read in way.right)
    if not packs and any(p.stride(read, p.reducing[-1]) == 1 for read in way.right):
        vector_loads *= 2  # A sliding window's vectors straddle cache lines.
    unshared = sum(loading(p.stride(read, last)) for read in way.unshared)

    is_cold = p.volume([*way.rows, *p.reducing]) > machine.second_cache // 8
    is_slow = (
        not dot
        and is_cold
        and _is_left_apart(way, machine)
        and not may_pack_left(way, width, machine)
    )
    least = machine.fetch_latency if is_slow else machine.fma_latency
    is_far = not packs and right_bytes(way, p.volume(way.columns)) > machine.second_cache
    bytes_per_cycle = machine.third_cache_rate if is_far else machine.second_cache_rate
    addressing = _ADDRESS * any(x.free_vars for read in way.left for x in tensor_of(read).shape[1:])

    def step(rows: int, vectors: int) -> float:
        loads = rows * len(way.left) + vectors * vector_loads + rows * vectors * unshared
        streaming = vectors * machine.vector_bytes / bytes_per_cycle
        slots = _LOAD * loads + addressing * rows
        adding = rows * vectors / machine.fmas_per_cycle
        return max(adding, loads / machine.loads_per_cycle, streaming, least) + slots

    steps = sum(
        tall * wide * step(rows, ceil_div(columns, lanes))
        for rows, tall in _pieces(p, way.rows, height)
        for columns, wide in _pieces(p, way.columns, width)
    )
    stored = way.host.spatial[-1]
    each = 1 / min(lanes, width) if stored is way.hosted(last) else 2
    if way.rows and stored is way.hosted(way.rows[-1]):
        each = _TRANSPOSING * lanes / min(lanes, height)
    others = p.volume([*way.batch, *way.more_rows])
    terms = p.volume(p.reducing) / (dot.terms if dot else 1)
    return others * steps * terms + each * p.volume(p.spatial)


def _pieces(pattern: Pattern, run: Run, size: int) -> list[tuple[int, float]]:
    """The sizes of the tiles along a run, and how many there are of each."""
    extent = pattern.volume(run)
    if not all(map(pattern.is_constant, run)):
        return [(size, extent / size + _SPARE_TILES)]
    return [(size, extent // size), (extent % size, bool(extent % size))]


def _cycles_of_packing(way: Contraction, lanes: int) -> float:
    count = way.pattern.volume([*way.batch, *way.columns, *way.pattern.reducing])
    return count * len(way.right) * (2 / lanes if _is_dense(way) else 2 * _TRANSPOSING)


def _cycles_of_dots(way: Contraction, machine: Cpu) -> float:
    p = way.pattern
    if (terms := dense_terms(p)) is None:
        return float("inf")
    vectors = (
        ceil_div(p.volume(terms), machine.lanes(p.itemsize))
        * p.volume(p.reducing)
        / p.volume(terms)
    )
    return p.volume(p.spatial) * (0.6 * vectors + _JOINING)
