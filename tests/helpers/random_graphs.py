"""Seeded random graphs with symbolic shapes, and what NumPy makes of them."""

import random
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

import tenloom as tl
from tenloom import relax, te
from tenloom.relax import op

SIZES = [{"n": 5, "m": 3}, {"n": 1, "m": 18}, {"n": 19, "m": 2}]


class Value(NamedTuple):
    """A variable, and its array for each of `SIZES`."""

    var: relax.Expr
    arrays: list

    @property
    def shape(self):
        return self.var.struct_info.shape


class Case(NamedTuple):
    module: tl.IRModule
    inputs: list
    results: list


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def running_sum(x):
    def element(*i):
        k = te.reduce_axis((0, i[0] + 1), "k")
        return te.sum(x(k, *i[1:]), k)

    return te.compute(x.shape, element, "running")


class Generator:
    def __init__(self, seed):
        self.choose, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.builder, self.params, self.values = relax.BlockBuilder(), [], []
        kinds = ["int64", self.choose.choice(["int32", "int64"])]
        self.sizes = {x: te.var(x, kind) for x, kind in zip("mn", kinds, strict=True)}

    def emit(self, expr, reference, *operands):
        arrays = [reference(*own) for own in zip(*(x.arrays for x in operands), strict=True)]
        name = self.choose.choice(["", "", "", "x", "n", "a b", "cls", "lambda"])
        self.values.append(Value(self.builder.emit(expr, name), arrays))
        return self.values[-1]

    def fresh(self, shapes, symbolic):
        """A parameter, or a constant if it can be one."""
        arrays = [self.rng.uniform(-1, 1, shape).astype("float32") for shape in shapes]
        if not any(extent.free_vars for extent in symbolic) and self.choose.random() < 0.6:
            return Value(relax.const(arrays[0]), [arrays[0]] * len(SIZES))
        self.params.append(Value(relax.Var("p", relax.TensorStructInfo(symbolic)), arrays))
        return self.params[-1]

    def input(self, *names):
        symbolic = relax.ShapeExpr([self.sizes.get(x, x) for x in names]).values
        return self.fresh([[sizes.get(x, x) for x in names] for sizes in SIZES], symbolic)

    def unary(self, x):
        name, reference = self.choose.choice(
            [("tanh", np.tanh), ("negative", np.negative), ("abs", np.abs), ("sin", np.sin)]
        )
        self.emit(getattr(op, name)(x.var), reference, x)

    def scale(self, x):
        self.emit(op.nn.relu(x.var * 0.3 + 1), lambda a: np.maximum(a * 0.3 + 1, 0), x)

    def binary(self, x):
        cut = self.choose.randint(0, len(x.shape))
        alike = [y for y in self.values if y.shape in (x.shape, x.shape[cut:])]
        y = self.choose.choice([*alike, None])
        y = y or self.fresh([a.shape[cut:] for a in x.arrays], x.shape[cut:])
        name = self.choose.choice(["add", "subtract", "multiply", "maximum"])
        self.emit(getattr(op, name)(x.var, y.var), getattr(np, name), x, y)

    def matmul(self, x):
        columns = self.choose.choice([3, 8, 20])
        shape = relax.ShapeExpr([columns, x.shape[-1]]).values
        y = self.fresh([(columns, a.shape[-1]) for a in x.arrays], shape)
        self.emit(op.tanh(op.linear(x.var, y.var)), lambda a, b: np.tanh(a @ b.T), x, y)

    def gram(self, x):
        if len(x.shape) > 1:
            axes = [*range(len(x.shape) - 2), -1, -2]
            product = op.matmul(x.var, op.permute_dims(x.var, axes)) * 0.1
            self.emit(product, lambda a: a @ a.transpose(axes) * 0.1, x)

    def reduce(self, x):
        name, axis = self.choose.choice(["mean", "max"]), self.choose.randrange(len(x.shape))
        keep = len(x.shape) == 1 or self.choose.random() < 0.5
        own = getattr(op, name)(x.var, axis, keep)
        y = self.emit(own, lambda a: getattr(a, name)(axis, keepdims=keep), x)
        if keep:
            self.emit(x.var - y.var, np.subtract, x, y)

    def softmax(self, x):
        axis = self.choose.randrange(len(x.shape))
        self.emit(op.nn.softmax(x.var, axis), lambda a: softmax(a, axis), x)

    def permute(self, x):
        axes = self.choose.sample(range(len(x.shape)), len(x.shape))
        self.emit(op.permute_dims(x.var, axes), lambda a: a.transpose(axes), x)

    def reshape(self, x):
        if len(x.shape) > 1 and self.choose.random() < 0.6:
            self.emit(
                op.reshape(x.var, [-1, *x.shape[2:]]), lambda a: a.reshape(-1, *a.shape[2:]), x
            )
        elif len(x.shape) < 4:
            parts = 2 if all(a.shape[-1] % 2 == 0 for a in x.arrays) else 1
            own = op.reshape(x.var, [*x.shape[:-1], parts, -1])
            self.emit(own, lambda a: a.reshape(*a.shape[:-1], parts, -1), x)

    def concat(self, x):
        axis = self.choose.randrange(len(x.shape))
        y = self.choose.choice([y for y in self.values if y.shape == x.shape])
        self.emit(op.concat([x.var, y.var], axis), lambda *a: np.concatenate(a, axis), x, y)

    def split(self, x):
        axis = self.choose.randrange(len(x.shape))
        if min(a.shape[axis] for a in x.arrays) > 1:
            for n, part in enumerate(self.builder.emit(op.split(x.var, 2, axis))):
                self.emit(part, lambda a: np.array_split(a, 2, axis)[n], x)

    def take(self, x):
        axis = self.choose.randrange(len(x.shape))
        positions = self.rng.integers(min(a.shape[axis] for a in x.arrays), size=3)
        self.emit(
            op.take(x.var, relax.const(positions), axis), lambda a: a.take(positions, axis), x
        )

    def own(self, x):
        self.emit(self.builder.call_te(running_sum, x.var), lambda a: a.cumsum(0), x)


STEPS = """unary scale binary binary binary matmul matmul gram reduce softmax permute reshape
    reshape concat split take own"""


def random_case(seed, steps=7):
    g = Generator(seed)
    g.values += [g.input("n", "m"), g.input(g.choose.choice([2, "m"]), "n", 4), g.input(6, 12)]
    with g.builder.function("main"):
        with g.builder.dataflow() if seed % 4 else nullcontext():
            for _ in range(steps):
                x = g.choose.choice(g.values[-2:] if g.choose.random() < 0.7 else g.values)
                if max(a.size for a in x.arrays) < 5000:
                    getattr(g, g.choose.choice(STEPS.split()))(x)
            results = [g.values[-1], *g.choose.sample(g.values, g.choose.randint(0, 2))]
            output = g.builder.emit_output([x.var for x in results])
        g.builder.emit_func_output(output, [x.var for x in g.params])
    inputs, arrays = (list(zip(*(x.arrays for x in xs), strict=True)) for xs in (g.params, results))
    return Case(g.builder.get(), inputs, arrays)


def check(case, module=None, target="llvm"):
    device = tl.device(target)
    main = relax.VirtualMachine(relax.build(module or case.module, target), device)["main"]
    # All calls come first, so that one which overwrote an earlier result would show.
    found = [main(*(tl.nd.array(x, device) for x in inputs)) for inputs in case.inputs]
    for ours, theirs in zip(found, case.results, strict=True):
        for a, b in zip(ours, theirs, strict=True):
            assert a.shape == b.shape
            np.testing.assert_allclose(a.numpy(), b, rtol=1e-4, atol=1e-4)
