"""Operators that rearrange elements by position."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise, product
from typing import Any

import numpy as np

from tenloom.arith.poly import poly
from tenloom.ir import ops
from tenloom.ir.expr import Cast, Expr
from tenloom.ir.index import INDEX_LIMIT, as_index
from tenloom.tensor.axis import as_shape, same_size
from tenloom.tensor.compute import compute
from tenloom.tensor.tensor import Shape, Tensor
from tenloom.topi import tag
from tenloom.topi.dtypes import promoted
from tenloom.topi.shapes import (
    as_axes,
    as_axis,
    as_int,
    as_list,
    check_choice,
    check_extents,
    check_tensors,
    described,
    quotient,
    ravel,
    refuse,
    spliced,
    tidy,
    unravel,
    volume,
)


def rearranged(
    a: Tensor, shape: Sequence[Any], source: Callable[[Sequence[Expr]], Sequence[Any]], name: str
) -> Any:
    """The tensor whose element at `indices` is that of `a` at `source(indices)`."""
    return compute(shape, lambda *indices: a(*source(indices)), name, tag.INJECTIVE)


def transpose(a: Tensor, axes: Any = None) -> Any:
    """Axis `i` of the result is `axes[i]` of `a`. By default they are reversed."""
    check_tensors("transpose", a)
    order = as_axes(range(a.ndim)[::-1] if axes is None else axes, a)
    if len(order) != a.ndim:
        refuse(f"the axes {axes} must name every axis of {described(a)}")
    shape = [a.shape[axis] for axis in order]
    return rearranged(a, shape, lambda i: [i[n] for n in np.argsort(order)], "T_transpose")


def expand_dims(a: Tensor, axis: int, num_newaxis: int = 1) -> Any:
    """`a` with new axes of extent 1 at `axis`."""
    check_tensors("expand_dims", a)
    at, count = as_axis(axis, a, added=1), as_int(num_newaxis, "num_newaxis", least=0)
    shape = spliced(a.shape, at, *[1] * count, count=0)
    return rearranged(a, shape, lambda i: spliced(i, at, count=count), "T_expand_dims")


def squeeze(a: Tensor, axis: Any = None) -> Any:
    """`a` without some axes of extent 1: by default, all that are the constant 1."""
    check_tensors("squeeze", a)
    dropped = [n for n in as_axes(axis, a) if axis is not None or a.shape[n] == 1]
    for n in dropped:
        if a.shape[n] != 1:
            refuse(f"cannot squeeze axis {n} of {described(a)}, whose extent is not 1")
    return _reshaped(a, tuple(x for n, x in enumerate(a.shape) if n not in dropped), "T_squeeze")


def reshape(a: Tensor, newshape: Any) -> Any:
    """The same elements in row-major order, in another shape. One extent may be -1."""
    check_tensors("reshape", a)
    extents, count = [tidy(x) for x in as_list(newshape)], volume(a.shape)
    unknown = [n for n, extent in enumerate(extents) if extent == -1]
    if len(unknown) > 1:
        refuse(f"only one extent of the new shape {tuple(extents)} of '{a.name}' may be -1")
    for n in unknown:
        extents[n] = quotient(count, volume(spliced(extents, n)))
    shape = as_shape(extents, "T_reshape")
    leftover = tidy(count - volume(shape))
    if leftover != 0 and not (a.ndim and _may_vanish(leftover)):
        refuse(
            f"cannot reshape {described(a)} to {tuple(as_list(newshape))}",
            f"It has {tidy(count)} elements, and the new shape has {tidy(volume(shape))}.",
        )
    return _reshaped(a, shape, "T_reshape", leftover)


def _may_vanish(leftover: Any) -> bool:
    """Whether a count could be 0 for some sizes, other than by one of them being 0."""
    count = poly(as_index(leftover))
    return len(count.terms) + bool(count.constant) > 1 or any(
        not isinstance(atom, Cast) for atom in count.atoms
    )


def _exactly(index: Any, extent: Expr, leftover: Any) -> Any:
    """`index` if no elements are left over. Otherwise it is out of range, and the call raises."""
    return index if leftover == 0 else as_index(index) + as_index(leftover) * as_index(extent)


def _reshaped(a: Tensor, shape: Shape, name: str, leftover: Any = 0) -> Any:
    def source(indices: Sequence[Expr]) -> list[Any]:
        found: list[Any] = [0] * a.ndim
        for old, new in _groups(a.shape, shape):
            flat = ravel([indices[n] for n in new], [shape[n] for n in new])
            for n, index in zip(old, unravel(flat, [a.shape[n] for n in old]), strict=True):
                found[n] = index
        return [_exactly(x, a.shape[0], leftover) for x in found[:1]] + found[1:]

    return rearranged(a, shape, source, name)


def _groups(before: Shape, after: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of old and of new axes that hold the same elements. Units are left out."""
    old, new = ([n for n, extent in enumerate(shape) if extent != 1] for shape in (before, after))
    groups = []
    while old or new:
        cuts = (
            (i, j)
            for i, j in product(range(1, len(old) + 1), range(1, len(new) + 1))
            if same_size(volume(before[n] for n in old[:i]), volume(after[n] for n in new[:j]))
        )
        i, j = next(cuts, (len(old), len(new)))
        groups.append((old[:i], new[:j]))
        old, new = old[i:], new[j:]
    return groups


def layout_transform(array: Tensor, src_layout: str, dst_layout: str) -> Any:
    """The same elements in another layout. In "NCHW8c", C counts whole blocks of 8 channels."""
    check_tensors("layout_transform", array)
    old, new = _layout(src_layout), _layout(dst_layout)
    if len(old) != array.ndim or {x.upper() for x in old} != {x.upper() for x in new}:
        refuse(f"cannot take {described(array)} from {src_layout!r} to {dst_layout!r}")
    extents = dict(zip(old, array.shape, strict=True))
    if any(x.islower() and extents[x] != size for x, size in old.items()):
        refuse(f"the blocks of {src_layout!r} are not those of {described(array)}")
    axes = [x for x in old if x.isupper()]
    order = [x for axis in axes for x in (axis, axis.lower())]
    shape: dict[str, Any] = dict(new)
    for x in axes:
        whole = as_index(extents[x]) * old.get(x.lower(), 1)
        shape[x] = quotient(whole, new.get(x.lower(), 1))
    gathered = transpose(array, [list(old).index(x) for x in order if x in old])
    parts = [x for x in order if x in new]
    return transpose(reshape(gathered, [shape[x] for x in parts]), [parts.index(x) for x in new])


def _layout(text: str) -> dict[str, int]:
    """The letters of a layout, with the size of each block."""
    parts = re.findall("[A-Z]|[1-9][0-9]*[a-z]", str(text))
    sizes = {part[-1]: int(part[:-1] or 0) for part in parts}
    if (
        "".join(parts) != text
        or len(sizes) < len(parts)
        or any(x.upper() not in sizes for x in sizes)
    ):
        refuse(f"cannot read the layout {text!r}", "Write it as in 'NHWC' or 'NCHW8c'.")
    return sizes


def flip(a: Tensor, axis: int = 0) -> Any:
    """`a` reversed along an axis."""
    check_tensors("flip", a)
    at = as_axis(axis, a)
    return rearranged(a, a.shape, lambda i: spliced(i, at, a.shape[at] - 1 - i[at]), "T_flip")


def repeat(a: Tensor, repeats: int, axis: int) -> Any:
    """Each element along an axis, `repeats` times in a row."""
    check_tensors("repeat", a)
    at, times = as_axis(axis, a), as_int(repeats, "repeats", least=0)
    shape = spliced(a.shape, at, tidy(a.shape[at] * times))
    return rearranged(a, shape, lambda i: spliced(i, at, i[at] // times), "T_repeat")


def tile(a: Tensor, reps: Any) -> Any:
    """Copies of `a` side by side, as many along each of the last axes as `reps` says."""
    check_tensors("tile", a)
    times = [1] * (a.ndim - len(as_list(reps))) + as_list(reps)
    added = len(times) - a.ndim
    shape = [tidy(x * n) for x, n in zip([1] * added + list(a.shape), times, strict=True)]

    def source(indices: Sequence[Expr]) -> list[Expr]:
        own = zip(indices[added:], a.shape, times[added:], strict=True)
        return [index if n == 1 else index % extent for index, extent, n in own]

    return rearranged(a, shape, source, "T_tile")


def _alike(operator: str, tensors: Any, but: Callable[[Tensor], int | None]) -> list[Tensor]:
    """Some tensors, once their shapes are known to agree on all axes `but` one."""
    parts = as_list(tensors)
    if not parts:
        refuse(f"{operator} needs at least one tensor")
    check_tensors(operator, parts[0])
    check_tensors(operator, *parts, rank=parts[0].ndim)
    for part, axis in product(parts[1:], range(parts[0].ndim)):
        if axis != but(part):
            check_extents(operator, part, axis, parts[0], axis)
    return parts


def _first_before(position: Expr, ends: Sequence[Any], values: Sequence[Expr]) -> Expr:
    """The first value whose end is past `position`."""
    dtype = promoted(*values)
    chosen = values[-1].astype(dtype)
    for end, value in zip(ends[-2::-1], values[-2::-1], strict=True):
        chosen = ops.select(position < end, value.astype(dtype), chosen)
    return chosen


def from_sizes(elements: Sequence[Any], shape: Any, dtype: object) -> Any:
    """A tensor of some integers and symbolic sizes, which are listed in row-major order."""
    extents, values = as_shape(shape, "T_from_sizes"), [ops.astype(x, "int64") for x in elements]
    if not values or not same_size(volume(extents), len(values)):
        refuse(f"{len(values)} sizes do not make a tensor of shape {extents}")

    def body(*i: Expr) -> Expr:
        return _first_before(ravel(i, extents), range(1, len(values) + 1), values).astype(dtype)

    return compute(extents, body, "T_from_sizes", tag.INJECTIVE)


def stretch(a: Tensor, shape: Any) -> Any:
    """`a` in a shape of its rank, repeated along each axis whose extent is 1 at the call."""
    check_tensors("stretch", a, rank=len(extents := as_shape(shape, "T_stretch")))

    def source(indices: Sequence[Expr]) -> list[Expr]:
        return [
            index if same_size(old, new) else ops.select(ops.equal(old, 1), 0, index)
            for index, old, new in zip(indices, a.shape, extents, strict=True)
        ]

    return rearranged(a, extents, source, "T_stretch")


def concatenate(a_tuple: Sequence[Tensor], axis: int = 0) -> Any:
    """Tensors end to end along an axis."""
    parts = _alike("concatenate", a_tuple, lambda part: as_axis(axis, part))
    at = as_axis(axis, parts[0])
    cuts = [0, *map(tidy, accumulate(as_index(part.shape[at]) for part in parts))]

    def body(*i: Expr) -> Expr:
        starts = zip(parts, cuts, strict=False)
        return _first_before(i[at], cuts[1:], [x(*spliced(i, at, i[at] - n)) for x, n in starts])

    return compute(spliced(parts[0].shape, at, cuts[-1]), body, "T_concat", tag.INJECTIVE)


def stack(a: Sequence[Tensor], axis: int = 0) -> Any:
    """Tensors of one shape, side by side along a new axis."""
    parts = _alike("stack", a, lambda _: None)
    at = as_axis(axis, parts[0], added=1)

    def body(*i: Expr) -> Expr:
        return _first_before(i[at], range(1, len(parts) + 1), [x(*spliced(i, at)) for x in parts])

    return compute(spliced(parts[0].shape, at, len(parts), count=0), body, "T_stack", tag.INJECTIVE)


def split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """A list of so many equal parts, or of the parts between some positions."""
    check_tensors("split", ary)
    at = as_axis(axis, ary)
    extent, leftover = ary.shape[at], 0
    if np.iterable(indices_or_sections):
        cuts = [0, *indices_or_sections, extent]
    else:
        count = as_int(indices_or_sections, "the number of sections", least=1)
        leftover = tidy(extent % count)
        if isinstance(leftover, int) and leftover:
            refuse(
                f"axis {at} of {described(ary)} does not split into {count} equal parts",
                "List the positions to cut at.",
            )
        cuts = [tidy(extent // count * n) for n in range(count + 1)]
    parts = []
    for start, stop in pairwise(cuts):
        length = tidy(as_index(stop) - as_index(start))
        if isinstance(length, int) and length < 0:
            refuse(f"the cuts {cuts[1:-1]} must rise within axis {at} of {described(ary)}")
        shape, first = spliced(ary.shape, at, length), _exactly(start, extent, leftover)
        parts.append(rearranged(ary, shape, lambda i: spliced(i, at, i[at] + first), "T_split"))
    return parts


def strided_slice(
    a: Tensor,
    begin: Any,
    end: Any,
    strides: Any = None,
    axes: Any = None,
    slice_mode: str = "end",
    assume_inbound: bool = True,
) -> Any:
    """Python's slices, on the first axes or on `axes`.

    With `slice_mode="size"`, `end` holds lengths, where -1 is all the rest, and strides are 1.
    `assume_inbound` is a promise that is never relied on: ends are always held within the axis.
    """
    check_tensors("strided_slice", a)
    check_choice("the slice_mode of strided_slice", slice_mode, ("end", "size"))
    positions = as_axes(axes, a)
    columns = [[] if x is None else as_list(x) for x in (begin, end, strides)]
    if max(map(len, columns)) > len(positions):
        refuse(f"strided_slice has more slices than the axes {positions} of {described(a)}")
    shape, starts, pace = list(a.shape), [0] * a.ndim, [1] * a.ndim
    for n, at in enumerate(positions):
        first, last, step = (column[n] if n < len(column) else None for column in columns)
        extent = a.shape[at]
        if step is not None and slice_mode == "end":
            pace[at] = _clamped(as_int(step, "a stride"))
        if not pace[at]:
            refuse(f"the stride along axis {at} of '{a.name}' is 0")
        # A start past the far end, or a stop before the near one, only makes the slice empty.
        if pace[at] > 0:
            start = ops.maximum(from_front(first, 0, extent), 0)
            if slice_mode == "size" and last is not None:
                last = ops.select(ops.less(last, 0), extent, start + _clamped(last))
            distance = ops.minimum(from_front(last, extent, extent), extent) - start
        else:
            start = ops.minimum(from_front(first, extent, extent), extent - 1)
            distance = start - ops.maximum(from_front(last, -1, extent), -1)
        starts[at] = tidy(start, extent)
        shape[at] = tidy(ops.maximum(ops.ceildiv(distance, abs(pace[at])), 0), extent)

    def source(indices: Sequence[Expr]) -> list[Expr]:
        return [i * step + start for i, step, start in zip(indices, pace, starts, strict=True)]

    return rearranged(a, shape, source, "T_strided_slice")


def _clamped(given: Any) -> Any:
    """A vast constant, as programs write for "to the end", cut to what an index can add up."""
    value = tidy(given)
    return min(max(value, -INDEX_LIMIT), INDEX_LIMIT) if isinstance(value, int) else value


def from_front(given: Any, default: Any, extent: Expr) -> Expr:
    """The position of one end of a slice, which counts from the back if it is negative."""
    if given is None:
        return as_index(default)
    if isinstance(end := _clamped(given), int) and abs(end) == INDEX_LIMIT:  # Past every axis.
        return as_index(extent if end > 0 else -1)
    index = as_index(end)
    return ops.select(index < 0, index + as_index(extent), index)


def trilu(data: Tensor, k: Any, upper: bool) -> Any:
    """The upper or lower triangle of the last two axes, from the diagonal `k` to the right."""
    check_tensors("trilu", data)
    as_axis(-2, data)

    def body(*i: Expr) -> Expr:
        kept = i[-2] + k <= i[-1] if upper else i[-1] <= i[-2] + k
        return ops.select(kept, data(*i), ops.const(0, data.dtype))

    return compute(data.shape, body, "trilu", tag.ELEMWISE)
