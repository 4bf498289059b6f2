"""The array operations of the wide benchmark, each in tenloom, NumPy and PyTorch.

A row names its operands by letters, which `OPERANDS` makes for a matrix of some shape and dtype.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from tenloom import topi
from tenloom.topi import nn

FLOATS = ("float32", "float32", "float32", "float64", "float64", "float16", "bfloat16")
SINGLE, WIDE = ("float32",), ("float32", "float32", "float64")
SIGNED = ("int32", "int64")
INTEGERS = (*SIGNED, "uint8")
NUMBERS = FLOATS + INTEGERS


def _image(m, n):
    """A shape with a quarter of the matrix's elements, and fewer channels if that is wide."""
    channels = 8 if m < n / 4 else 64 if m > 4 * n else 32
    side = max(2, int((m * n / 16 / channels) ** 0.5)) * 2
    return 1, channels, side, side


def _filter(rng, *shape):
    return rng.standard_normal(shape) / math.prod(shape[1:]) ** 0.5


def _offsets(rng, count, total):
    """The ends of so many segments, none of them empty."""
    cuts = np.sort(rng.choice(total - 1, count - 1, replace=False)) + 1
    return np.concatenate([[0], cuts, [total]])


OPERANDS = {
    "x": lambda rng, m, n: rng.standard_normal((m, n)),
    "p": lambda rng, m, n: rng.uniform(1, 5, (m, n)),
    "u": lambda rng, m, n: rng.uniform(-0.99, 0.99, (m, n)),
    "n": lambda rng, m, n: rng.uniform(0.999, 1.001, (m, n)),
    "r": lambda rng, m, n: rng.standard_normal(n),  # A row.
    "c": lambda rng, m, n: rng.standard_normal((m, 1)),  # A column.
    "w": lambda rng, m, n: rng.standard_normal((min(m, 48), n)) / n**0.5,
    "y": lambda rng, m, n: rng.standard_normal((m, min(m, 48))),  # Like x times w.
    "s": lambda rng, m, n: np.sort(rng.standard_normal(n)),
    "b": lambda rng, m, n: rng.random((m, n)) < 0.5,
    "i": lambda rng, m, n: rng.integers(0, m, m),  # Positions of rows.
    "j": lambda rng, m, n: rng.integers(0, n, (m, n)),  # Positions within each row.
    "k": lambda rng, m, n: rng.integers(0, n, m),  # A position in each row.
    "d": lambda rng, m, n: rng.permutation(m)[: m // 2],  # Distinct rows.
    "h": lambda rng, m, n: rng.standard_normal((m // 2, n)),  # Half as many rows.
    "o": lambda rng, m, n: _offsets(rng, m // 8 + 1, m),  # Segments of rows.
    "q": lambda rng, m, n: rng.standard_normal((max(1, m * n // 64), 4, 4)),  # Small matrices.
    "t": lambda rng, m, n: rng.standard_normal((max(1, m * n // 2048), 32, 16)),  # Larger ones.
    "z": lambda rng, m, n: rng.standard_normal((max(1, m * n // 1024), 256, 2)),  # Complex rows.
    "g": lambda rng, m, n: rng.standard_normal(_image(m, n)),
    "P": lambda rng, m, n: rng.standard_normal(np.floor_divide(_image(m, n), [1, 1, 2, 2])),
    "l": lambda rng, m, n: rng.standard_normal(np.take(_image(m, n), [0, 2, 3, 1])),  # NHWC.
    "a": lambda rng, m, n: rng.uniform(1, 2, _image(m, n)[1]),  # A number for each channel.
    "f": lambda rng, m, n: _filter(rng, 32, _image(m, n)[1], 3, 3),
    "F": lambda rng, m, n: _filter(rng, _image(m, n)[1], _image(m, n)[1], 3, 3),
    "e": lambda rng, m, n: _filter(rng, _image(m, n)[1], 1, 3, 3),  # A depthwise filter.
    "H": lambda rng, m, n: _filter(rng, 32, _image(m, n)[1] // 2, 3, 3),  # For two groups.
    "T": lambda rng, m, n: rng.standard_normal((1, 2, 3)),  # An affine map.
    "A": lambda rng, m, n: np.hanning(32),
    "S": lambda rng, m, n: rng.standard_normal(4 * m),  # With the next two, a sparse matrix.
    "J": lambda rng, m, n: (np.arange(4) * (n // 4) + rng.integers(0, n // 4, (m, 4))).ravel(),
    "O": lambda rng, m, n: np.arange(m + 1) * 4,
    "G": lambda rng, m, n: rng.uniform(-1, 1, (1, *_image(m, n)[2:], 2)),  # Points in an image.
}


@dataclass(frozen=True)
class Operation:
    family: str
    name: str
    operands: str
    dtypes: tuple[str, ...]
    ours: Callable
    numpy: Callable | None
    torch: Callable


def _namesakes(operands, dtypes, names):
    """Functions that the three libraries spell alike, or as `tenloom/numpy/torch`."""
    for name in names.split():
        ours, in_numpy, in_torch = (name.split("/") * 3)[:3]
        functions = getattr(topi, ours), getattr(np, in_numpy, None), getattr(torch, in_torch)
        yield ours, operands, dtypes, *functions


def _along_axes(operands, dtypes, name, in_numpy, in_torch, axes=(0, 1, None)):
    for axis in axes:
        yield (
            f"{name}, axis={axis}",
            operands,
            dtypes,
            lambda x, axis=axis: getattr(topi, name)(x, axis=axis),
            lambda x, axis=axis: in_numpy(x, axis=axis),
            lambda x, axis=axis: in_torch(x.ravel(), 0) if axis is None else in_torch(x, axis),
        )


def _segments(name, in_torch, in_numpy):
    def theirs(x, offsets):
        return torch.segment_reduce(x, in_torch, offsets=offsets, unsafe=True)

    by_numpy = in_numpy and (lambda x, offsets: in_numpy.reduceat(x, offsets[:-1]))
    return name, "xo", WIDE, getattr(topi, name), by_numpy, theirs


def _copied(view):
    return view.clone(memory_format=torch.contiguous_format)


def _moved(name, ours, view, operands="x"):
    """An operator whose peers give a `view`, and so have to copy that."""
    return name, operands, NUMBERS, ours, lambda x: view(x).copy(), lambda x: _copied(view(x))


def _assigned(x, where, values):
    x = x.copy()
    x[where] = values
    return x


def _alike(name, operands, dtypes, formula):
    return name, operands, dtypes, formula, formula, formula


# fmt: off
ARRAY_FAMILIES = {
    "Math functions": [
        *_namesakes("x", FLOATS, "exp exp2 expm1 sin cos tan atan sinh cosh tanh asinh"),
        *_namesakes("x", FLOATS, "sigmoid erf floor ceil trunc round"),
        *_namesakes("p", FLOATS, "log log2 log10 log1p sqrt rsqrt acosh"),
        *_namesakes("u", FLOATS, "asin acos atanh"),
        *_namesakes("px", FLOATS, "power/power/pow atan2 hypot copysign nextafter"),
        *_namesakes("xp", FLOATS, "mod/fmod/fmod floor_mod/mod/remainder"),
        _alike("cube", "x", FLOATS, lambda x: x**3),
    ],
    "Arithmetic": [
        *_namesakes("xx", NUMBERS, "add subtract multiply maximum minimum less"),
        *_namesakes("xx", NUMBERS, "equal/equal/eq not_equal greater greater_equal less_equal"),
        *_namesakes("x", FLOATS, "negative abs sign isnan isinf isfinite"),
        *_namesakes("xp", FLOATS, "divide"),
        *_namesakes("xp", INTEGERS, "floor_divide bitwise_and bitwise_or bitwise_xor"),
        *_namesakes("x", INTEGERS, "bitwise_not"),
        *_namesakes("bb", SINGLE, "logical_and logical_or logical_xor"),
        *_namesakes("b", SINGLE, "logical_not"),
        ("left_shift", "x", SIGNED, lambda x: topi.left_shift(x, 3), *[lambda x: x << 3] * 2),
        ("right_shift", "x", SIGNED, lambda x: topi.right_shift(x, 3), *[lambda x: x >> 3] * 2),
        ("integer_power", "xj", ("int64",), topi.integer_power, np.power, torch.pow),
        ("elemwise_sum", "xxx", FLOATS, lambda *x: topi.elemwise_sum(x),
         *[lambda a, b, c: a + b + c] * 2),
        *_namesakes("bxx", NUMBERS, "where"),
        _alike("add a row", "xr", NUMBERS, lambda x, r: x + r),
        _alike("scale by a column", "xc", NUMBERS, lambda x, c: x * c),
        _alike("outer product", "cr", NUMBERS, lambda c, r: c * r),
        _alike("a * b + c", "xxx", NUMBERS, lambda a, b, c: a * b + c),
        ("clip", "x", NUMBERS, lambda x: topi.clip(x, 0, 1), lambda x: x.clip(0, 1),
         lambda x: x.clip(0, 1)),
        ("cast", "x", NUMBERS, lambda x: topi.cast(x, "float16"), lambda x: x.astype("float16"),
         lambda x: x.to(torch.float16, copy=True)),
    ],
    "Reductions and scans": [
        *_along_axes("x", NUMBERS, "sum", np.sum, torch.sum),
        *_along_axes("x", NUMBERS, "max", np.max, torch.amax),
        *_along_axes("x", NUMBERS, "min", np.min, torch.amin, [1]),
        *_along_axes("x", NUMBERS, "argmax", np.argmax, torch.argmax),
        *_along_axes("x", NUMBERS, "argmin", np.argmin, torch.argmin, [1]),
        *_along_axes("u", WIDE, "prod", np.prod, torch.prod, [1]),
        *_along_axes("b", SINGLE, "any", np.any, torch.any, [0]),
        *_along_axes("x", WIDE + INTEGERS, "cumsum", np.cumsum, torch.cumsum),
        *_along_axes("b", SINGLE, "all", np.all, torch.all, [1]),
        *_along_axes("n", WIDE, "cumprod", np.cumprod, torch.cumprod, [0, 1]),
        ("collapse_sum", "x", FLOATS, lambda x: topi.collapse_sum(x, [x.shape[0], 1]),
         lambda x: x.sum(1, keepdims=True), lambda x: x.sum_to_size(len(x), 1)),
        _segments("segment_sum", "sum", np.add),
        _segments("segment_max", "max", np.maximum),
        _segments("segment_min", "min", np.minimum),
        _segments("segment_mean", "mean", None),
        ("sum of squares", "x", WIDE, lambda x: topi.sum(x * x, 1),
         lambda x: np.einsum("ij,ij->i", x, x), lambda x: (x * x).sum(1)),
    ],
    "Sorting and searching": [
        *_along_axes("x", NUMBERS, "sort", np.sort, lambda x, n: x.sort(n)[0], [0, 1]),
        *_along_axes("x", NUMBERS, "argsort", lambda x, axis: x.argsort(axis, stable=True),
                     lambda x, n: x.argsort(dim=n, stable=True), [0, 1]),
        ("sort all", "x", NUMBERS, lambda x: topi.sort(topi.reshape(x, [-1])),
         lambda x: np.sort(x, None), lambda x: x.ravel().sort()[0]),
        ("top 2", "x", NUMBERS, lambda x: topi.topk(x, 2, 1, "values"), None,
         lambda x: x.topk(2)[0]),
        ("top half", "x", NUMBERS, lambda x: topi.topk(x, x.shape[1] // 2, 1, "values"), None,
         lambda x: x.topk(x.shape[1] // 2)[0]),
        *_namesakes("sx", WIDE, "searchsorted"),
    ],
    "Moving and indexing": [
        _moved("transpose", topi.transpose, lambda x: x.T),
        _moved("identity", topi.identity, lambda x: x),
        _moved("reshape", lambda x: topi.reshape(x, x.shape[::-1]),
               lambda x: x.reshape(x.shape[::-1])),
        _moved("expand_dims", lambda x: topi.expand_dims(x, 1), lambda x: x[:, None]),
        _moved("squeeze", lambda x: topi.squeeze(x, 0), lambda x: x[0], "g"),
        _moved("flatten", nn.flatten, lambda x: x.reshape(1, -1), "g"),
        _moved("narrow", lambda x: topi.narrow(x, 1, 1, x.shape[1] - 2), lambda x: x[:, 1:-1]),
        _moved("split", lambda x: topi.split(x, [2])[1], lambda x: x[2:]),
        _moved("diagonal", topi.diagonal, lambda x: x.diagonal()),
        _moved("as_strided", lambda x: topi.as_strided(x, [x.shape[0]], [x.shape[1]]),
               lambda x: x[:, 0]),
        _moved("layout_transform", lambda x: topi.layout_transform(x, "NCHW", "NHWC"),
               lambda x: x.swapaxes(1, 2).swapaxes(2, 3), "g"),
        ("broadcast_to", "rx", NUMBERS, lambda r, x: topi.broadcast_to(r, x.shape),
         lambda r, x: np.broadcast_to(r, x.shape).copy(), lambda r, x: _copied(r.expand_as(x))),
        ("full_like", "x", NUMBERS, lambda x: topi.full_like(x, 3), lambda x: np.full_like(x, 3),
         lambda x: torch.full_like(x, 3)),
        ("full", "x", SINGLE, lambda x: topi.full(x.shape, "int32", 3),
         lambda x: np.full(x.shape, 3, "int32"),
         lambda x: torch.full(x.shape, 3, dtype=torch.int32)),
        ("arange", "x", SINGLE, lambda x: topi.arange(math.prod(x.shape), dtype="int64"),
         lambda x: np.arange(x.size), lambda x: torch.arange(x.numel())),
        ("reinterpret", "x", ("int32",), lambda x: topi.reinterpret(x, "uint32"),
         lambda x: x.view("uint32").copy(), lambda x: x.view(torch.uint32).clone()),
        ("flip", "x", NUMBERS, lambda x: topi.flip(x, 1), lambda x: x[:, ::-1].copy(),
         lambda x: x.flip(1)),
        _moved("even columns", lambda x: topi.strided_slice(x, [0], [x.shape[1]], [2], [1]),
               lambda x: x[:, ::2]),
        ("concatenate", "xx", NUMBERS, lambda *x: topi.concatenate(x, 1),
         lambda *x: np.concatenate(x, 1), lambda *x: torch.cat(x, 1)),
        ("stack", "xx", NUMBERS, lambda *x: topi.stack(x, 2), lambda *x: np.stack(x, 2),
         lambda *x: torch.stack(x, 2)),
        ("tile", "x", NUMBERS, lambda x: topi.tile(x, (1, 2)), lambda x: np.tile(x, (1, 2)),
         lambda x: x.tile(1, 2)),
        ("repeat", "x", NUMBERS, lambda x: topi.repeat(x, 3, 1), lambda x: x.repeat(3, 1),
         lambda x: x.repeat_interleave(3, 1)),
        ("pad", "x", NUMBERS, lambda x: nn.pad(x, (1, 1), (1, 1), 0), lambda x: np.pad(x, 1),
         lambda x: functional.pad(x, (1, 1, 1, 1))),
        ("upper triangle", "x", NUMBERS, lambda x: topi.trilu(x, 0, True), np.triu, torch.triu),
        ("take rows", "xi", NUMBERS, lambda x, i: topi.take(x, i, 0), lambda x, i: x.take(i, 0),
         lambda x, i: x.index_select(0, i)),
        ("gather", "xj", NUMBERS, lambda x, j: topi.gather(x, 1, j, "raise"),
         lambda x, j: np.take_along_axis(x, j, 1), lambda x, j: x.gather(1, j)),
        ("adv_index", "xik", NUMBERS, lambda x, *i: topi.adv_index(x, i),
         *[lambda x, *i: x[i]] * 2),
        ("gather_nd", "xi", NUMBERS, lambda x, i: topi.gather_nd(x, topi.expand_dims(i, 0)),
         *[lambda x, i: x[i]] * 2),
        ("one_hot", "kx", SINGLE, lambda k, x: topi.one_hot(k, 1, 0, x.shape[1], -1, "int64"), None,
         lambda k, x: functional.one_hot(k, x.shape[1])),
        ("sequence_mask", "xk", NUMBERS, lambda x, k: topi.sequence_mask(x, k, 0, 1), None,
         lambda x, k: x.masked_fill(torch.arange(x.shape[1]) >= k[:, None], 0)),
        ("nonzero", "b", SINGLE, lambda b: topi.nonzero(b, math.prod(b.shape)), None,
         lambda b: b.nonzero_static(size=b.numel()).T),
        ("index_put", "xdh", NUMBERS, lambda x, d, h: topi.index_put(x, [d], h), _assigned,
         lambda x, d, h: x.index_put([d], h)),
        ("scatter_nd", "xdh", WIDE,
         lambda x, d, h: topi.scatter_nd(x, topi.expand_dims(d, 0), h, "add"), None,
         lambda x, d, h: x.index_add(0, d, h)),
        ("slice_scatter", "xh", NUMBERS, lambda x, h: topi.slice_scatter(x, h, 1, x.shape[0], 2),
         lambda x, h: _assigned(x, np.s_[1::2], h), lambda x, h: x.slice_scatter(h, 0, 1, None, 2)),
        ("bincount", "jx", SINGLE, lambda j, x: topi.bincount(j, x.shape[1]),
         lambda j, x: np.bincount(j.ravel(), minlength=x.shape[1]),
         lambda j, x: j.ravel().bincount(minlength=x.shape[1])),
        ("unsorted_segment_sum", "xi", WIDE,
         lambda x, i: topi.unsorted_segment_sum(x, i, x.shape[0]), None,
         lambda x, i: torch.zeros_like(x).index_add_(0, i, x)),
        ("masked_scatter", "xbx", NUMBERS, topi.masked_scatter, None, torch.masked_scatter),
        ("scatter and add", "xjx", WIDE, lambda x, j, y: topi.scatter_elements(x, j, y, 1, "add"),
         None, lambda x, j, y: x.scatter_add(1, j, y)),
    ],
}
# fmt: on
