"""The operations of the wide benchmark, each in tenloom, NumPy and PyTorch.

A row names its operands by letters, which `OPERANDS` makes for a matrix of some shape and dtype.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from tenloom import te, topi
from tenloom.topi import nn

FLOATS = ("float32", "float32", "float32", "float64", "float64", "float16", "bfloat16")
SINGLE, WIDE = ("float32",), ("float32", "float32", "float64")
INTEGERS = ("int32", "int64", "uint8")
NUMBERS = FLOATS + INTEGERS


def _image(rng, m, n):
    """About as many elements as the matrix has, with fewer channels for a wide one."""
    channels = 8 if m < n / 4 else 64 if m > 4 * n else 32
    side = max(4, int((m * n / 4 / channels) ** 0.5))
    return rng.standard_normal((1, channels, side, side))


OPERANDS = {
    "x": lambda rng, m, n: rng.standard_normal((m, n)),
    "p": lambda rng, m, n: rng.uniform(1, 5, (m, n)),
    "u": lambda rng, m, n: rng.uniform(-0.99, 0.99, (m, n)),
    "r": lambda rng, m, n: rng.standard_normal(n),  # A row.
    "c": lambda rng, m, n: rng.standard_normal((m, 1)),  # A column.
    "w": lambda rng, m, n: rng.standard_normal((min(m, 48), n)) / n**0.5,
    "s": lambda rng, m, n: np.sort(rng.standard_normal(n)),
    "b": lambda rng, m, n: rng.random((m, n)) < 0.5,
    "i": lambda rng, m, n: rng.integers(0, m, m),  # Positions of rows.
    "j": lambda rng, m, n: rng.integers(0, n, (m, n)),  # Positions within each row.
    "g": _image,
    "f": lambda rng, m, n: rng.standard_normal((32, _image(rng, m, n).shape[1], 3, 3)) / 16,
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


def _gradient(name, operands, ours, in_torch):
    """With respect to the first operand. The last is the gradient of the result."""

    def theirs(x, *others):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(in_torch(x, *others[:-1]), x, others[-1])[0]

    def derived(x, *others):
        return te.gradient(ours(x, *others[:-1]), [x], others[-1])[0]

    return f"gradient of {name}", operands, WIDE, derived, None, theirs


def _alike(name, operands, dtypes, formula):
    return name, operands, dtypes, formula, formula, formula


def _layer_norm(x, scale, shift):
    return nn.layer_norm(x, scale, shift, [1])


def _torch_layer_norm(x, scale, shift):
    return functional.layer_norm(x, x.shape[1:], scale, shift)


def _bilinear(x):
    return topi.image.resize2d(x, [0] * 4, [2 * extent for extent in x.shape[2:]])


def _pool(kind):
    return lambda x: nn.pool2d(x, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), kind)


# fmt: off
FAMILIES = {
    "Math functions": [
        *_namesakes("x", FLOATS, "exp exp2 expm1 sin cos tan atan sinh cosh tanh asinh"),
        *_namesakes("x", FLOATS, "sigmoid erf floor ceil trunc round"),
        *_namesakes("p", FLOATS, "log log2 log10 log1p sqrt rsqrt acosh"),
        *_namesakes("u", FLOATS, "asin acos atanh"),
        *_namesakes("px", FLOATS, "power/power/pow atan2 hypot copysign"),
        *_namesakes("xp", FLOATS, "mod/fmod/fmod floor_mod/mod/remainder"),
        _alike("cube", "x", FLOATS, lambda x: x**3),
    ],
    "Arithmetic": [
        *_namesakes("xx", NUMBERS, "add subtract multiply maximum minimum less"),
        *_namesakes("xx", NUMBERS, "equal/equal/eq"),
        *_namesakes("x", FLOATS, "negative abs sign isnan isfinite"),
        *_namesakes("xp", FLOATS, "divide"),
        *_namesakes("xp", INTEGERS, "floor_divide bitwise_and bitwise_xor"),
        *_namesakes("bb", SINGLE, "logical_and logical_or"),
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
        *_along_axes("x", NUMBERS, "argmax", np.argmax, torch.argmax),
        *_along_axes("x", NUMBERS, "argmin", np.argmin, torch.argmin, [1]),
        *_along_axes("u", WIDE, "prod", np.prod, torch.prod, [1]),
        *_along_axes("b", SINGLE, "any", np.any, torch.any, [0]),
        *_along_axes("x", WIDE + INTEGERS, "cumsum", np.cumsum, torch.cumsum),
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
        ("transpose", "x", NUMBERS, topi.transpose, lambda x: x.T.copy(),
         lambda x: x.T.contiguous()),
        ("flip", "x", NUMBERS, lambda x: topi.flip(x, 1), lambda x: x[:, ::-1].copy(),
         lambda x: x.flip(1)),
        ("even columns", "x", NUMBERS, lambda x: topi.strided_slice(x, [0], [x.shape[1]], [2], [1]),
         lambda x: x[:, ::2].copy(), lambda x: x[:, ::2].contiguous()),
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
        ("scatter and add", "xjx", WIDE, lambda x, j, y: topi.scatter_elements(x, j, y, 1, "add"),
         None, lambda x, j, y: x.scatter_add(1, j, y)),
    ],
    "Layers": [
        ("relu", "x", FLOATS, nn.relu, lambda x: np.maximum(x, 0), torch.relu),
        ("leaky_relu", "x", FLOATS, lambda x: nn.leaky_relu(x, 0.01), None, functional.leaky_relu),
        ("gelu", "x", FLOATS, nn.gelu, None, functional.gelu),
        ("silu", "x", FLOATS, nn.activation.silu, None, functional.silu),
        ("softmax", "x", FLOATS, nn.softmax, None, lambda x: x.softmax(1)),
        ("softmax, axis=0", "x", FLOATS, lambda x: nn.softmax(x, 0), None, lambda x: x.softmax(0)),
        ("log_softmax", "x", FLOATS, nn.log_softmax, None, lambda x: x.log_softmax(1)),
        ("layer_norm", "xrr", FLOATS, _layer_norm, None, _torch_layer_norm),
        ("rms_norm", "xr", FLOATS, lambda x, r: nn.rms_norm(x, r, [1]), None,
         lambda x, r: functional.rms_norm(x, x.shape[1:], r, 1e-5)),
        ("dense", "xw", WIDE, nn.dense, lambda x, w: x @ w.T, functional.linear),
        ("matrix times vector", "xr", WIDE, lambda x, r: topi.einsum("ij,j->i", x, r), np.matmul,
         torch.mv),
        ("conv2d", "gf", SINGLE, lambda x, f: nn.conv2d(x, f, 1, 1, 1), None,
         lambda x, f: functional.conv2d(x, f, padding=1)),
        ("max pool", "g", WIDE, _pool("max"), None, lambda x: functional.max_pool2d(x, 3, 2, 1)),
        ("average pool", "g", WIDE, _pool("avg"), None,
         lambda x: functional.avg_pool2d(x, 3, 2, 1)),
        ("global pool", "g", WIDE, lambda x: nn.global_pool(x, "avg"),
         lambda x: x.mean((2, 3), keepdims=True), lambda x: x.mean((2, 3), keepdim=True)),
        ("nearest upsampling", "g", WIDE, lambda x: nn.upsampling(x, 2, 2), None,
         lambda x: functional.interpolate(x, scale_factor=2)),
        ("bilinear upsampling", "g", WIDE, _bilinear, None,
         lambda x: functional.interpolate(x, scale_factor=2, mode="bilinear")),
    ],
    "Gradients": [
        _gradient("relu", "xx", nn.relu, torch.relu),
        _gradient("gelu", "xx", nn.gelu, functional.gelu),
        _gradient("softmax", "xx", nn.softmax, lambda x: x.softmax(1)),
        _gradient("layer_norm", "xrrx", _layer_norm, _torch_layer_norm),
        _gradient("a bias", "rxx", lambda r, x: x + r, lambda r, x: x + r),
        _gradient("an embedding", "xix", lambda x, i: topi.take(x, i, 0),
                  lambda x, i: functional.embedding(i, x)),
    ],
}
# fmt: on
OPERATIONS = [Operation(family, *row) for family, rows in FAMILIES.items() for row in rows]
