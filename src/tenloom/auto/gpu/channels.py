"""Blocked channels: a convolution's operands, laid out so that its fetches are whole vectors.

Under a window, no two neighbours in an image's row are sure to be aligned, or on the same side of
the padding. A pixel's channels are. So a kernel before copies NCHW to NCHWc, and the weights alike.
"""

from __future__ import annotations

from collections.abc import Sequence

from tenloom.auto.gpu.launch import bind_blocks
from tenloom.auto.pattern import Pattern
from tenloom.ir.expr import Read
from tenloom.schedule.loops import joined
from tenloom.schedule.threads import thread_axis
from tenloom.target import Target
from tenloom.target.instructions import ROW_BYTES
from tenloom.target.machines import GPU
from tenloom.tensor.axis import IterVar
from tenloom.tensor.tensor import tensor_of


def slides_along(pattern: Pattern, term: IterVar, spatial: Sequence[IterVar]) -> bool:
    """Whether a reduction axis is a window's: some index has both it and a `spatial` axis."""
    indices = (index for read in pattern.reads for index in pattern.indices(read))
    used = (set(pattern.axes_in(index.expr)) for index in indices)
    return any(term in axes and not axes.isdisjoint(spatial) for axes in used)


def block_channels(pattern: Pattern, target: Target) -> IterVar | None:
    """The reduction axis that is now innermost in a copy of each operand, if one can be."""
    reads = pattern.written
    plain = [x for x in pattern.reducing if all(x in set(pattern.plain_axes(y)) for y in reads)]
    channel = max(filter(pattern.is_constant, plain), key=pattern.extents.__getitem__, default=None)
    if channel is None or len({tensor_of(read) for read in reads}) < len(reads):
        return None
    vector = ROW_BYTES // min(read.dtype.itemsize for read in reads)
    # Two vectors are a whole sector of the cache.
    width = next((x for x in (2 * vector, vector) if pattern.extents[channel] % x == 0), None)
    if width is None:
        return None
    for read in reads:
        _copy_in_blocks(pattern, read, channel, width, target)
    return channel


def _copy_in_blocks(
    pattern: Pattern, read: Read, channel: IterVar, width: int, target: Target
) -> None:
    schedule = pattern.stage.schedule
    n = next(n for n, axis in enumerate(pattern.plain_axes(read)) if axis is channel)
    copy = schedule[schedule.cache_read(tensor_of(read), "global", [pattern.stage])]
    loops = copy.transform_layout(lambda *i: [*i[:n], i[n] // width, *i[n + 1 :], i[n] % width])
    *outer, lanes = loops or []
    block, thread = copy.split(joined(copy, outer), min(GPU.block_threads, target.max_num_threads))
    bind_blocks(copy, [block])
    copy.bind(thread, thread_axis("threadIdx.x"))
    copy.vectorize(lanes)
