"""Random chains of operators, large enough for the rules to tile, with NumPy's answers.

Every value is a small whole number, so sums are exact in any order.
"""

import random
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tenloom import te, topi

SIZES = [1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 24, 31, 32, 33, 48, 50, 64, 70, 100, 130]
MAX_WORK = 400_000


@dataclass
class Value:
    tensor: te.Tensor
    array: np.ndarray


class Chain:
    """`inputs` and `outputs` are `Value`s. Sizes that are symbolic are so in every tensor."""

    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.dtype = self.rng.choice(["float32"] * 5 + ["float64", "int32"])
        self.symbolic = self.rng.choice([0, 0, 0.3, 1])
        self.inputs = []
        rank = self.rng.choice([1, 2, 2, 2, 3, 3, 4, 4])
        value = self.given([self.size(20_000 ** (1 / rank) * 2) for _ in range(rank)])
        steps = [self.contract] * 4 + [self.convolve] * 3 + [self.reduce, self.normalize] * 2
        steps += [self.stencil, self.transpose, self.scale, self.reshape, self.multiply_bytes]
        made, length = [], self.rng.randint(1, 4)
        while len(made) < length and value.array.ndim:
            new = self.rng.choice(steps)(value)
            if new is not None:
                value = self.wrapped(new) if np.abs(new.array).max() > 200 else new
                made.append(value)
        self.outputs = [x for x in made[:-1] if self.rng.random() < 0.15] + [value]

    def size(self, most):
        """An extent, and its value."""
        number = self.rng.choice([x for x in SIZES if x <= max(1, most)])
        if self.rng.random() < self.symbolic:
            return te.var(f"n{self.numbers.integers(1 << 30)}"), number
        return number, number

    def given(self, sizes, dtype=None):
        extents, shape = zip(*sizes, strict=True)
        array = self.numbers.integers(-3, 4, shape).astype(dtype or self.dtype)
        name = f"X{len(self.inputs)}"
        self.inputs.append(Value(te.placeholder(extents, dtype or self.dtype, name), array))
        return self.inputs[-1]

    def wrapped(self, x):
        """Small again, in a way that depends on every bit."""
        tensor = te.compute(
            x.tensor.shape, lambda *i: (x.tensor[i].astype("int32") % 7).astype(self.dtype)
        )
        return Value(tensor, (x.array.astype("int32") % 7).astype(self.dtype))

    def contract(self, x, dtype=None):
        own = dict(zip("abcdefgh", sizes_of(x), strict=False))
        if not 0 < len(own) < 6:
            return None
        summed = self.rng.sample(list(own), self.rng.choice([1, 1, 1, min(2, len(own))]))
        batch = [y for y in own if y not in summed and self.rng.random() < 0.2]
        new = {"y": self.size(MAX_WORK / x.array.size)}
        if self.rng.random() < 0.15:
            new["z"] = self.size(MAX_WORK / x.array.size / new["y"][1])
        right, out = [*batch, *summed, *new], [y for y in own | new if y not in summed]
        for letters in right, out:
            if self.rng.random() < 0.4:
                self.rng.shuffle(letters)
        w = self.given([(own | new)[y] for y in right], dtype)
        formula = f"{''.join(own)},{''.join(right)}->{''.join(out)}"
        axes = {y: te.reduce_axis((0, own[y][0]), y) for y in summed}

        def element(*indices):
            at = axes | dict(zip(out, indices, strict=True))
            a, b = x.tensor(*(at[y] for y in own)), w.tensor(*(at[y] for y in right))
            wide = "int32" if dtype else self.dtype
            return te.sum(a.astype(wide) * b.astype(wide), list(axes.values()))

        tensor = te.compute([(own | new)[y][0] for y in out], element, "Product")
        array = np.einsum(formula, x.array.astype("int64"), w.array.astype("int64"))
        return Value(topi.cast(tensor, self.dtype) if dtype else tensor, array.astype(self.dtype))

    def multiply_bytes(self, x):
        if np.abs(x.array).max() > 127:
            return None
        return self.contract(Value(topi.cast(x.tensor, "int8"), x.array), "int8")

    def convolve(self, x):
        if x.array.ndim != 4:
            return None
        window, stride = self.rng.choice([1, 2, 3, 3]), self.rng.choice([1, 1, 2])
        pad = self.rng.choice([0, 1]) if min(x.array.shape[2:]) >= window else 1
        padded = np.pad(x.array, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
        patches = sliding_window_view(padded, (window, window), (2, 3))[:, :, ::stride, ::stride]
        taps, channels = [(window, window)] * 2, sizes_of(x)[1]
        if self.rng.random() < 0.3:
            w = self.given([channels, (1, 1), *taps])
            tensor = topi.nn.depthwise_conv2d_nchw(x.tensor, w.tensor, stride, pad, 1)
            return Value(tensor, np.einsum("ncyxij,cij->ncyx", patches, w.array[:, 0]))
        w = self.given([self.size(4 * MAX_WORK / patches.size), channels, *taps])
        tensor = topi.nn.conv2d_nchw(x.tensor, w.tensor, stride, pad, 1)
        return Value(tensor, np.einsum("ncyxij,fcij->nfyx", patches, w.array))

    def reduce(self, x, keepdims=False):
        if not x.array.ndim:
            return None
        axes = tuple(self.rng.sample(range(x.array.ndim), self.rng.randint(1, x.array.ndim)))
        name = self.rng.choice(["sum", "sum", "max", "min"])
        array = getattr(np, name)(x.array, axes, keepdims=keepdims).astype(self.dtype)
        own = {"dtype": self.dtype} if name == "sum" else {}  # Integers would otherwise widen.
        return Value(getattr(topi, name)(x.tensor, axes, keepdims, **own), np.asarray(array))

    def normalize(self, x):
        y = self.reduce(x, keepdims=True)
        return y and Value(x.tensor - y.tensor, x.array - y.array)

    def stencil(self, x):
        if not x.array.ndim:
            return None
        axis, reach = self.rng.randrange(x.array.ndim), self.rng.randint(1, 2)
        sides = [reach * (n == axis) for n in range(x.array.ndim)]
        padded, array = topi.nn.pad(x.tensor, sides), np.pad(x.array, [(n, n) for n in sides])
        weights = np.arange(1, 2 * reach + 2).astype(self.dtype)

        def element(*at):
            moved = ((*at[:axis], at[axis] + n, *at[axis + 1 :]) for n in range(len(weights)))
            return sum(padded(*i) * int(w) for i, w in zip(moved, weights, strict=True))

        windows = sliding_window_view(array, len(weights), axis)
        return Value(te.compute(x.tensor.shape, element, "Stencil"), windows @ weights)

    def transpose(self, x):
        order = self.rng.sample(range(x.array.ndim), x.array.ndim)
        return Value(topi.transpose(x.tensor, order), x.array.transpose(order)) if order else None

    def scale(self, x):
        sizes = [size if self.rng.random() < 0.5 else (1, 1) for size in sizes_of(x)]
        y = sizes and self.given(sizes)
        return (
            y and Value(topi.maximum(x.tensor * y.tensor, -2), np.maximum(x.array * y.array, -2))
        ) or None

    def reshape(self, x):
        if x.array.ndim < 2:
            return None
        *rest, a, b = x.tensor.shape
        return Value(
            topi.reshape(x.tensor, [*rest, a * b]), x.array.reshape(*x.array.shape[:-2], -1)
        )


def sizes_of(x):
    return list(zip(x.tensor.shape, x.array.shape, strict=True))
