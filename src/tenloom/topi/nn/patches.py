"""Images that are put together from patches, or cut into them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.tensor.axis import reduce_axis
from tenloom.tensor.compute import compute
from tenloom.tensor.tensor import Tensor
from tenloom.topi.dtypes import converted, plain_sum, widened
from tenloom.topi.nn.utils import get_pad_tuple, reach
from tenloom.topi.shapes import (
    as_int,
    as_list,
    check_choice,
    check_tensors,
    one_each,
    quotient,
    steps,
    tidy,
    volume,
)
from tenloom.topi.transform import rearranged, reshape, transpose

_MOST_WRITTEN_OUT = 9


def fold(
    data: Tensor,
    output_size: Any,
    kernel_size: Any,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
) -> Any:
    """The sum of some patches, each at its place in an image. It is also called col2im.

    `data` is (batch, channels times the pixels of a patch, patches).
    """
    check_tensors("fold", data, rank=3)
    sizes = as_list(output_size)
    rank = len(sizes)
    window = one_each(kernel_size, rank, "the kernel_size")
    strides, gaps = steps(strides, rank, "the strides"), steps(dilation, rank, "the dilation")
    spans = list(map(reach, window, gaps))
    pads = get_pad_tuple(padding, spans)
    counts = [
        tidy((as_index(sizes[n]) + pads[n] + pads[rank + n] - spans[n]) // strides[n] + 1)
        for n in range(rank)
    ]
    channels = quotient(data.shape[1], volume(window))
    # Each axis is split by itself, so that each is checked to hold what it should.
    by_tap = reshape(data, [data.shape[0], channels, *window, data.shape[2]])
    patches = reshape(by_tap, [*by_tap.shape[:-1], *counts])
    images = overlap_add(
        lambda n, c, taps, places: widened(patches(n, c, *taps, *places)),
        [data.shape[0], channels, *sizes],
        list(map(Overlap, window, counts, strides, gaps, pads)),
    )
    return converted(images, data.dtype)


class Overlap(NamedTuple):
    """Along one axis, tap `k` of patch `p` lies at `p * stride + k * dilation - before`."""

    taps: Any
    patches: Any
    stride: int
    dilation: int
    before: Any

    @property
    def turns(self) -> Any:
        """How many patches may lie on one pixel."""
        return tidy(ops.ceildiv(reach(self.taps, self.dilation), self.stride))


def overlap_add(
    term: Callable[[Expr, Expr, list[Expr], list[Expr]], Expr],
    shape: Sequence[Any],
    axes: Sequence[Overlap],
    by_phases: bool = True,
) -> Any:
    """Images in which each pixel sums `term(image, channel, taps, patches)` over what lies on it.

    With no padding, a pixel `q * stride + r` meets only the taps at `r`, `r + stride` and so on, of
    the patches `q`, `q - 1` and so on. So each phase `r` is a stencil, and those are interleaved.
    That suits vectors along a row, and vectors along the channels need no `by_phases`.
    """
    rank = len(axes)

    def on_pixel(i: Sequence[Expr], turns: Sequence[Any]) -> Expr:
        taps, patches, is_there = [], [], []
        for axis, r, q, turn in zip(axes, i[2 : 2 + rank], i[2 + rank :], turns, strict=True):
            offset = (r + axis.before) % axis.stride + turn * axis.stride
            taps.append(offset // axis.dilation)
            patches.append(q + (r + axis.before) // axis.stride - turn)
            is_there += [ops.equal(offset % axis.dilation, 0), taps[-1] < axis.taps]
            is_there += [patches[-1] >= 0, patches[-1] < axis.patches]
        value = term(i[0], i[1], taps, patches)
        return ops.select(ops.all_of(*is_there), value, ops.const(0, value.dtype))

    def phase(*i: Expr) -> Any:
        turns = [reduce_axis((0, axis.turns), f"turn{n}") for n, axis in enumerate(axes)]
        return plain_sum(on_pixel(i, turns), turns)

    def written_out(*i: Expr) -> Expr:
        every = product(*(range(axis.turns) for axis in axes))
        return reduce(ops.add, (on_pixel(source(i), turns) for turns in every))

    def source(i: Sequence[Expr]) -> list[Any]:
        at = [(x, axis.stride) for x, axis in zip(i[2:], axes, strict=True)]
        return [*i[:2], *(x % stride for x, stride in at), *(x // stride for x, stride in at)]

    # The bounds of symbolic phases are so intricate that they may take many seconds to build.
    terms, pixels = tidy(volume(axis.turns for axis in axes)), tidy(volume(shape[2:]))
    is_short = isinstance(terms, int) and 0 < terms <= _MOST_WRITTEN_OUT
    if is_short and not (by_phases and isinstance(pixels, int)):
        return compute(shape, written_out, "overlap_add")
    rows = [
        tidy(ops.ceildiv(as_index(size), axis.stride))
        for size, axis in zip(shape[2:], axes, strict=True)
    ]
    phases = compute([*shape[:2], *(axis.stride for axis in axes), *rows], phase, "phases")
    return rearranged(phases, shape, source, "overlap_add")


def _blocks_moved(data: Tensor, parts: dict[str, Any], before: str, after: str) -> Any:
    """`data` with axes made of the parts that `before` names, as axes made of those `after`."""
    names = before.replace(",", "")
    split = reshape(data, [parts[x] for x in names])
    moved = transpose(split, [names.index(x) for x in after.replace(",", "")])
    return reshape(moved, [volume(parts[x] for x in xs) for xs in after.split(",")])


def _extents(data: Tensor, layout: str, block_size: int) -> dict[str, Any]:
    check_choice("the layout", layout, ("NCHW", "NHWC"))
    check_tensors("moving blocks of pixels", data, rank=4)
    side = as_int(block_size, "the block_size", least=1)
    return {**dict(zip(layout, data.shape, strict=True)), "y": side, "x": side}


def _arrangements(layout: str, mode: str) -> tuple[str, str]:
    """The parts of each axis where a block lies along the channels, and where it is spread out."""
    check_choice("the mode", mode, ("DCR", "CDR"))
    axes = ",".join(layout)
    return axes.replace("C", "yxC" if mode == "DCR" else "Cyx"), axes.replace("H,W", "Hy,Wx")


def depth_to_space(data: Tensor, block_size: int, layout: str = "NCHW", mode: str = "DCR") -> Any:
    """Each pixel becomes a square of pixels, which share out its channels.

    With "DCR" each takes a run of them, and with "CDR" they take turns.
    """
    parts = _extents(data, layout, block_size)
    parts["C"] = quotient(parts["C"], block_size**2)
    return _blocks_moved(data, parts, *_arrangements(layout, mode))


def space_to_depth(data: Tensor, block_size: int, layout: str = "NCHW", mode: str = "DCR") -> Any:
    """The inverse of `depth_to_space`."""
    parts = _extents(data, layout, block_size)
    parts |= {x: quotient(parts[x], block_size) for x in "HW"}
    return _blocks_moved(data, parts, *reversed(_arrangements(layout, mode)))
