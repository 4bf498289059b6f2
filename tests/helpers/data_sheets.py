"""Accelerators of many designs, each from a data sheet, and programs to schedule for them."""

import operator
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field, replace

import numpy as np
from helpers.loop_intrinsics import in_loops, recorded_calls, strided

import tenloom as tl
from tenloom import te, tir, topi


@dataclass
class Sheet:
    """`matrix` has the scopes of A, B and C. `routes` of None are all, and none means no DMA.

    `layout` is what the units ask of a tile: "strided", "dense", "aligned" or "alone".
    """

    scopes: dict = field(default_factory=lambda: {"sram.main": 8192})
    matrix: tuple = ("sram.main",) * 3
    shape: tuple = (4, 8, 2)
    dtypes: tuple = ("float32", "float32")
    transposed: str = ""
    layout: str = "strided"
    vector: str = ""
    vector_dtypes: tuple = ("float32",)
    lanes: int = 8
    is_masked: bool = True
    routes: list | None = None
    is_asynchronous: bool = False
    takes_strides: bool = True

    def register(self, base="llvm"):
        """Registers the target "sheet". Then `transfers` counts those made, by their route."""
        self.transfers, self._queues = Counter(), defaultdict(deque)
        self.calls, self._names = recorded_calls(), ["global", *self.scopes]
        tl.register_func("sheet.start", self._start, override=True)
        tl.register_func("sheet.finish", self._finish, override=True)
        dma = {"issue": self._issue, "wait": self._wait}
        dma = dma if self.is_asynchronous else {"copy": self._issue} if self.routes != [] else {}
        scopes = {name: tl.target.Scope(size, 16) for name, size in self.scopes.items()}
        units = [self._matrix_unit()] if self.matrix else []
        units += [x for y in self.vector_dtypes if self.vector for x in self._vector_unit(y)]
        tl.target.register("sheet", base=base, scopes=scopes, intrinsics=units, **dma)
        return "sheet"

    def _issue(self, src, dst, before, after, value):
        route = src.scope(), dst.scope()
        has_route = self.routes is None or route in self.routes
        if has_route and (self.takes_strides or src.strides[-1] == 1):
            ends = map(self._names.index, route)
            return tir.call_packed("sheet.start", *ends, src, dst, value, *before, *after)
        return None

    def _wait(self, source, destination, pending):
        ends = map(self._names.index, (source, destination))
        return tir.call_packed("sheet.finish", *ends, pending)

    def _start(self, source, destination, src, dst, value, *pads):
        self.transfers[self._names[source], self._names[destination]] += 1
        self._queues[source, destination].append((src, dst, value, np.reshape(pads, (2, -1)).T))
        if not self.is_asynchronous:
            self._finish(source, destination, 0)

    def _finish(self, source, destination, pending):
        while len(self._queues[source, destination]) > pending:
            src, dst, value, widths = self._queues[source, destination].popleft()
            dst.copyfrom(np.pad(src.numpy(), widths, constant_values=value))

    def _declared(self, name, tensor, scopes, **options):
        def buffer(x, scope):
            strides = [*(te.var("row") for _ in x.shape[1:]), 1]
            return strided(
                x,
                scope=scope,
                strides=strides if self.layout in ("strided", "aligned") else None,
                offset_factor={"aligned": min(4, int(x.shape[-1])), "alone": 0}.get(self.layout, 1),
            )

        binds = {x: buffer(x, y) for x, y in zip([*tensor.op.input_tensors, tensor], scopes)}  # noqa: B905
        return replace(in_loops(tensor, binds=binds, **options), name=name)

    def _matrix_unit(self):
        (m, n, depth), (narrow, wide) = self.shape, self.dtypes
        turn_a, turn_b = (slice(None, None, -1 if x in self.transposed else 1) for x in "AB")
        A = te.placeholder((m, depth)[turn_a], narrow, "A")
        B = te.placeholder((depth, n)[turn_b], narrow, "B")
        k = te.reduce_axis((0, depth), "k")

        def cell(i, j):
            return te.sum(A[(i, k)[turn_a]].astype(wide) * B[(k, j)[turn_b]].astype(wide), k)

        return self._declared("matrix", te.compute((m, n), cell), self.matrix)

    def _vector_unit(self, dtype):
        A, B = (te.placeholder((self.lanes,), dtype, name) for name in "AB")
        Row, row = te.placeholder((1, self.lanes), dtype, "Row"), te.reduce_axis((0, 1), "row")
        scalar, k = te.var("scalar", dtype), te.reduce_axis((0, self.lanes), "k")

        def declared(shape, cell, **options):
            options["partial_tiles"] = self.is_masked
            return self._declared("vector", te.compute(shape, cell), [self.vector] * 3, **options)

        functions = [operator.add, operator.sub, operator.mul, te.max, te.min]
        if dtype == "float32":
            functions.append(operator.truediv)
            yield declared(A.shape, lambda i: te.exp(A[i]))
        for f in functions:
            yield declared(A.shape, lambda i, f=f: f(A[i], B[i]))
            yield declared(A.shape, lambda i, f=f: f(A[i], scalar), scalar_params=[scalar])
        for reducer in te.sum, te.max:
            yield declared((1,), lambda i, reducer=reducer: reducer(A[k], k))
            yield declared(A.shape, lambda i, reducer=reducer: reducer(Row[row, i], row))


def _through(*hops):
    return [tuple(hop.split(" ")) for hop in hops]


SHEETS = {
    "one scope": Sheet(vector="sram.main"),
    "no DMA": Sheet(routes=[], transposed="B"),
    "unmasked": Sheet(vector="sram.main", is_masked=False, is_asynchronous=True, transposed="A"),
    "two levels": Sheet(
        scopes={"m.l1": 8192, "m.a": 512, "m.b": 1024, "m.sums": 2048, "m.vec": 4096},
        matrix=("m.a", "m.b", "m.sums"),
        vector="m.vec",
        routes=_through(
            *("global m.l1", "m.l1 m.a", "m.l1 m.b", "m.sums m.vec"),
            *("global m.vec", "m.vec global", "m.vec m.l1"),
        ),
        is_asynchronous=True,
    ),
    "dense tiles": Sheet(layout="dense", vector="sram.main", is_asynchronous=True, transposed="AB"),
    "aligned": Sheet(layout="aligned", shape=(4, 4, 4), vector="sram.main", takes_strides=False),
    "a tile each": Sheet(
        scopes={"r.a": 32, "r.b": 64, "r.c": 512},
        matrix=("r.a", "r.b", "r.c"),
        layout="alone",
        is_asynchronous=True,
    ),
    "vectors only": Sheet(matrix=(), vector="sram.main", is_asynchronous=True),
    "no scopes": Sheet(scopes={}, matrix=("global",) * 3, routes=[]),
}


def product(A, B, wide=None):
    k, wide = te.reduce_axis((0, A.shape[1]), "k"), wide or A.dtype
    shape = A.shape[0], B.shape[1]
    return te.compute(
        shape, lambda i, j: te.sum(A[i, k].astype(wide) * B[k, j].astype(wide), k), "C"
    )


def _windows(x, size, stride, value=0.0):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=value)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (2, 3))
    return windows[:, :, ::stride, ::stride]


def _softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


# A definition, the same in NumPy, and the shapes of its inputs. A name is a symbolic size.
SIZES = {"m": 13, "n": 21, "d": 37}
PROGRAMS = {
    "product": (product, np.matmul, [(13, 37), (37, 21)]),
    "layer": (
        lambda x, w, b: topi.nn.relu(topi.nn.dense(x, w, b)),
        lambda x, w, b: np.maximum(x @ w.T + b, 0),
        [("m", "d"), ("n", "d"), ("n",)],
    ),
    "convolution": (
        lambda x, w: topi.nn.conv2d(x, w, 2, 1, 1),
        lambda x, w: np.einsum("ncyxrs,ocrs->noyx", _windows(x, 3, 2), w),
        [(1, 6, 9, 14), (10, 6, 3, 3)],
    ),
    "softmax": (topi.nn.softmax, _softmax, [(11, 19)]),
    "long softmax": (topi.nn.softmax, _softmax, [(2, 2500)]),
    "attention": (
        lambda q, k, v: product(topi.nn.softmax(product(q, topi.transpose(k))), v),
        lambda q, k, v: _softmax(q @ k.T) @ v,
        [(9, 12), (17, 12), (17, 10)],
    ),
    "operand with arithmetic": (
        lambda a, b: product(a * a + 1.0, b),
        lambda a, b: (a * a + 1) @ b,
        [(9, 11), (11, 18)],
    ),
    "matrix times vector": (lambda a, v: topi.sum(a * v, 1), np.matmul, [(19, 23), (23,)]),
    "pooling": (
        lambda x: topi.nn.pool2d(x, (3, 3), (2, 2), (1, 1), (1, 1, 1, 1), "max"),
        lambda x: _windows(x, 3, 2, -np.inf).max((4, 5)),
        [(1, 3, 8, 18)],
    ),
}


def defined(name):
    """The inputs and the output of one of the programs, and arrays for them all."""
    define, reference, shapes = PROGRAMS[name]
    sizes, rng = {x: te.var(x) for x in SIZES}, np.random.default_rng(0)
    inputs = [te.placeholder([sizes.get(x, x) for x in y], name=z) for y, z in zip(shapes, "XWB")]  # noqa: B905
    arrays = [rng.standard_normal([SIZES.get(x, x) for x in y], "float32") for y in shapes]
    return [*inputs, define(*inputs)], [*arrays, reference(*(x.astype("float64") for x in arrays))]
