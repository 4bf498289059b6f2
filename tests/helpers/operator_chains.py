"""Random chains of operators on a large matrix, each step spelled for topi, graphs and PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F

from tenloom import topi
from tenloom.ir.dtype import as_dtype
from tenloom.script import relax as R

FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = ["bool", *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64))]
SHAPES = [(3, 300_007), (200_003, 4), (48, 4096), (384, 768), (1031, 257), (4099, 40)]


def drawn(rng, shape, dtype, scale=1):
    """Floats with a mean that is not 0, which is what makes a sum drift, or large integers."""
    if dtype in FLOATS:
        return ((rng.standard_normal(shape) * 0.5 + 0.5) * scale).astype(as_dtype(dtype).numpy)
    least, most = as_dtype(dtype).limits
    return rng.integers(max(least // 2, -2000), min(most, 5000), shape, endpoint=True).astype(dtype)


@dataclass
class Matrix:
    """What is known of a chain's value when the next step is drawn."""

    shape: tuple[int, ...]
    dtype: str
    symbolic: tuple[bool, ...]
    is_exact: bool = True  # Whether it is the same in every precision.

    @property
    def is_float(self):
        return self.dtype in FLOATS


@dataclass
class Step:
    """Each spelling takes the matrix and the `operands`. One that is `None` does not exist."""

    topi: Callable | None
    graph: Callable | None
    torch: Callable
    dtype: str
    operands: list = field(default_factory=list)
    symbolic: tuple[bool, ...] | None = None  # By default, as before.


KINDS = {}


def kind(draw):
    """`draw(rng, matrix)` gives a step, or `None` if none of its kind fits."""
    KINDS[draw.__name__] = draw
    return draw


def total_type(dtype):
    return dtype if dtype in (*FLOATS, "uint64") else "int64"


def weights(rng, x, shape, terms):
    """Some weights, and the type of their product with `x`. They may be floats where it is not."""
    is_mixed = not x.is_float and rng.random() < 0.4
    dtype = "float32" if is_mixed else x.dtype
    return drawn(rng, shape, dtype, 1 / terms), product_type(dtype)


def product_type(dtype):
    narrow = {"bool": "int32", "int8": "int32"} | dict.fromkeys(
        ["uint8", "int16", "uint16"], "int64"
    )
    return narrow.get(dtype, dtype)


def as_image(operator, space=topi):
    """An operator on images, for a matrix."""
    if space is torch:
        return lambda x, *rest: operator(x[None, None], *rest)[0, 0]
    lifted = (
        (lambda x: R.expand_dims(x, [0, 1]))
        if space is R
        else (lambda x: topi.expand_dims(x, 0, 2))
    )
    return lambda x, *rest: space.squeeze(operator(lifted(x), *rest), [0, 1])


@kind
def transpose(rng, x):
    return Step(topi.transpose, R.permute_dims, torch.t, x.dtype, symbolic=x.symbolic[::-1])


@kind
def activation(rng, x):
    ours, graph, theirs = [
        (topi.nn.gelu, R.nn.gelu, F.gelu),
        (None, R.nn.gelu_tanh, lambda a: F.gelu(a, approximate="tanh")),
        (None, R.nn.silu, F.silu),
        (lambda a: topi.nn.leaky_relu(a, 0.01), R.nn.leakyrelu, F.leaky_relu),
        (topi.tanh, R.tanh, torch.tanh),
        (None, lambda a: a / 70_001 * 3e4, lambda a: a / 70_001 * 3e4),
    ][rng.integers(6)]
    return Step(ours, graph, theirs, x.dtype) if x.is_float else None


@kind
def softmax(rng, x):
    name, axis = str(rng.choice(["softmax", "log_softmax"])), int(rng.integers(2))
    spellings = (lambda a, m=m: getattr(m, name)(a, axis) for m in (topi.nn, R.nn, torch))
    return Step(*spellings, x.dtype) if x.is_float else None


@kind
def reduction(rng, x):
    name, axis = str(rng.choice(["sum", "sum", "max", "argmax"])), int(rng.integers(2))
    if name == "argmax" and not x.is_exact:
        return None
    spellings = (lambda a, m=m: getattr(m, name)(a, axis, True) for m in (topi, R))
    theirs = getattr(torch, name.replace("max", "amax") if name == "max" else name)
    dtype = {"sum": total_type(x.dtype), "max": x.dtype, "argmax": "int64"}[name]
    return Step(*spellings, lambda a: theirs(a, axis, True), dtype)


@kind
def statistic(rng, x):
    name, axis = str(rng.choice(["mean", "variance", "std"])), int(rng.integers(2))
    if name != "mean" and not x.is_float:
        return None

    def theirs(a):
        if name == "mean":
            return a.mean(axis, True)
        return (a.var if name == "variance" else a.std)(axis, correction=0, keepdim=True)

    dtype = x.dtype if x.is_float else "float32"
    return Step(None, lambda a: getattr(R, name)(a, axis, True), theirs, dtype)


@kind
def cumsum(rng, x):
    axis = int(rng.integers(2))
    return Step(*(lambda a, m=m: m.cumsum(a, axis) for m in (topi, R, torch)), total_type(x.dtype))


@kind
def product(rng, x):
    if x.symbolic[1] or x.shape[1] > 5000:
        return None
    w, dtype = weights(rng, x, (24, x.shape[1]), x.shape[1])
    if rng.integers(2):
        bias = drawn(rng, 24, str(w.dtype))
        return Step(topi.nn.dense, R.linear, F.linear, dtype, [w, bias])
    text = "ik,jk->ij"
    ours = lambda a, b: topi.einsum(text, a, b), lambda a, b: R.einsum([a, b], text)
    return Step(*ours, lambda a, b: a @ b.T, dtype, [w])


@kind
def gram_matrix(rng, x):
    """A product whose sum is as long as the matrix, and may be symbolic."""
    if x.shape[0] > 64:
        return None
    dtype = product_type(x.dtype)
    ours = lambda a: topi.matmul(a, a, transp_b=True), lambda a: a @ R.permute_dims(a)
    return Step(*ours, lambda a: a @ a.T, dtype, symbolic=(x.symbolic[0],) * 2)


@kind
def convolution(rng, x):
    w, dtype = weights(rng, x, (1, 1, 5, 5), 25)
    ours = as_image(lambda a, b: topi.nn.conv2d(a, b, 1, 2, 1))
    graph = as_image(lambda a, b: R.nn.conv2d(a, b, padding=2), R)
    return Step(ours, graph, as_image(lambda a, b: F.conv2d(a, b, padding=2), torch), dtype, [w])


@kind
def pooling(rng, x):
    if not x.is_float or min(x.shape) < 7:
        return None
    ours = as_image(lambda a: topi.nn.pool2d(a, 7, 3, 1, 0, "avg"))
    graph = as_image(lambda a: R.nn.avg_pool2d(a, 7, 3), R)
    return Step(ours, graph, as_image(lambda a: F.avg_pool2d(a, 7, 3), torch), x.dtype)


@kind
def resize(rng, x):
    if not x.is_float or max(x.shape) > 5000:  # PyTorch finds a pixel's position in float32.
        return None
    ours = as_image(lambda a: topi.image.resize2d(a, None, (64, 128)))
    theirs = as_image(lambda a: F.interpolate(a, (64, 128), mode="bilinear"), torch)
    return Step(ours, None, theirs, x.dtype, symbolic=(False, False))


@kind
def normalization(rng, x):
    if not x.is_float or x.symbolic[1] or x.shape[1] < 16:
        return None
    gamma, beta = drawn(rng, (2, x.shape[1]), x.dtype)
    if rng.integers(2):
        ours = (lambda a, g, m=m: m.rms_norm(a, g, -1) for m in (topi.nn, R.nn))
        return Step(*ours, lambda a, g: F.rms_norm(a, g.shape, g, 1e-5), x.dtype, [gamma])
    ours = (lambda a, g, b, m=m: m.layer_norm(a, g, b, -1) for m in (topi.nn, R.nn))
    return Step(*ours, lambda a, g, b: F.layer_norm(a, g.shape, g, b), x.dtype, [gamma, beta])


@kind
def attention(rng, x):
    """The rows are the keys and the values."""
    if not x.is_float or x.symbolic[1] or x.shape[1] > 800 or x.shape[0] > 5000:
        return None

    def graph(a, q):
        q, a = (R.expand_dims(y, [0, 2]) for y in (q, a))
        return R.squeeze(R.nn.attention(q, a, a), [0, 2])

    def theirs(a, q):
        return F.scaled_dot_product_attention(q[None, None], a[None, None], a[None, None])[0, 0]

    queries = drawn(rng, (12, x.shape[1]), x.dtype)
    return Step(None, graph, theirs, x.dtype, [queries], (False, False))


@kind
def take(rng, x):
    places = rng.integers(-x.shape[0], x.shape[0], min(x.shape[0] + 3, 500), "int32")
    ours = (lambda a, i, m=m: m.take(a, i, 0) for m in (topi, R))
    return Step(*ours, lambda a, i: a[i.long()], x.dtype, [places], (False, x.symbolic[1]))


@kind
def scatter(rng, x):
    """Every row is added to one of five."""
    if any(x.symbolic) or x.dtype == "bool":
        return None
    operands = [drawn(rng, (5, x.shape[1]), x.dtype), rng.integers(0, 5, (1, x.shape[0]))]

    def ours(a, start, places):
        return topi.scatter_nd(start, places, a, "add")

    def theirs(a, start, places):  # PyTorch's own `index_add` drifts, and would excuse anything.
        return start + torch.stack([a[places[0] == n].sum(0) for n in range(5)])

    return Step(ours, None, theirs, x.dtype, operands)


@kind
def padding(rng, x):
    ours = lambda a: topi.nn.pad(a, [1, 2], pad_value=0.5), lambda a: R.nn.pad(a, [1, 1, 2, 2], 0.5)
    dtype = x.dtype if x.is_float else "float32"
    return Step(*ours, lambda a: F.pad(a, [2, 2, 1, 1], value=0.5), dtype)


def as_torch(array):
    is_float = str(array.dtype) in FLOATS
    return torch.from_numpy(array.astype("float64" if is_float else "int64"))


def applied(step, x, precision):
    """`step` of a matrix of float64 or int64, with floats in `precision`. Integers wrap."""
    operands = [x, *map(as_torch, step.operands)]
    if step.dtype not in FLOATS:
        return as_torch(step.torch(*operands).numpy().astype(step.dtype))
    kind = getattr(torch, precision)
    floats = [y.to(kind) if n == 0 or y.is_floating_point() else y for n, y in enumerate(operands)]
    return step.torch(*floats).double()


@dataclass
class Chain:
    """`exact` is its result in float64, and `torch` in the chain's own types."""

    start: np.ndarray
    symbolic: tuple[bool, ...]
    names: list[str]
    steps: list[Step]
    exact: torch.Tensor
    torch: torch.Tensor
    jittered: torch.Tensor  # In float64, with each step's result off by one rounding.


def fitting(rng, x, through, name=None):
    """A step that `x` can take, and its kind's name. It is of the kind `name`, if that fits."""
    while True:
        name = name or str(rng.choice(list(KINDS)))
        step = KINDS[name](rng, x)
        if step is not None and getattr(step, through) is not None:
            return name, step
        name = None


def draw_chain(rng, dtype, through, first):
    """Two to four steps. The `first` kind starts it, if that has a spelling in this way."""
    for _ in range(30):
        symbolic = tuple(map(bool, rng.random(2) < 0.35))
        x = Matrix(SHAPES[rng.integers(len(SHAPES))], dtype, symbolic)
        upcoming = fitting(rng, x, through, first)
        if first in (None, upcoming[0]):
            break
    start = drawn(rng, x.shape, dtype)
    chain, length = Chain(start, symbolic, [], [], *[as_torch(start)] * 3), rng.integers(2, 5)
    while len(chain.steps) < length:
        (name, step), upcoming = upcoming or fitting(rng, x, through), None
        exact = applied(step, chain.exact, "float64")
        if step.dtype == "float16" and exact.abs().max() > 3e4:
            continue
        if step.dtype == "uint64" and exact.min() < 0:
            continue
        jittered = applied(step, chain.jittered, "float64")
        if step.dtype in FLOATS:
            jittered = jittered * (
                1 + epsilon(step.dtype) * torch.from_numpy(rng.uniform(-0.5, 0.5, exact.shape))
            )
        chain.exact, chain.jittered = exact, jittered
        chain.torch = applied(step, chain.torch, step.dtype)
        chain.names.append(name)
        chain.steps.append(step)
        x = Matrix(exact.shape, step.dtype, step.symbolic or x.symbolic, step.dtype not in FLOATS)
    return chain


def epsilon(dtype):
    return torch.finfo(getattr(torch, dtype)).eps
