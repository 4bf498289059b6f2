import math

import numpy as np
import pytest
from helpers.gradients import check_gradient
from helpers.operators import random

from tenloom import te, topi
from tenloom.tensor.graph import producers_first
from tenloom.topi import nn


def gradients(define, *shapes):
    inputs = [te.placeholder(shape, name=name) for shape, name in zip(shapes, "AB", strict=False)]
    output = define(*inputs)
    return te.gradient(output, inputs, te.placeholder(output.shape, name="G"))


def terms_per_element(tensor):
    """Of the longest reduction behind `tensor`."""
    stages = producers_first([tensor.op], lambda op: [x.op for x in op.input_tensors])
    return max(math.prod(int(k.dom.extent) for k in op.reduce_axis) for op in stages)


def test_the_gradient_of_a_product_is_a_product():
    n, m, k = map(te.var, "nmk")
    by_a, by_b = gradients(topi.matmul, (n, k), (k, m))
    assert str(by_a.op.body[0]) == "sum(G[ax0, j] * B[ax1, j], axis=[j])"
    assert str(by_b.op.body[0]) == "sum(G[i, ax1] * A[i, ax0], axis=[i])"


@pytest.mark.parametrize(
    ("stride", "dilation", "taps"), [(1, 1, 9), (2, 1, 4), (1, 2, 9), (3, 1, 1)]
)
def test_the_gradient_of_a_convolution_is_as_large_as_one(stride, dilation, taps):
    shapes = (2, 4, 30, 30), (8, 4, 3, 3)
    by_x, by_w = gradients(lambda x, w: nn.conv2d(x, w, stride, 0, dilation), *shapes)
    assert terms_per_element(by_x) == 8 * taps
    assert terms_per_element(by_w) == 2 * ((29 - 2 * dilation) // stride + 1) ** 2
    phases = by_x if stride == 1 else by_x.op.input_tensors[0]
    assert not any(text in str(phases.op.body[0]) for text in ("where", "//", "%"))


@pytest.mark.parametrize("n", [40, te.var("n")])
@pytest.mark.parametrize(
    ("define", "terms"),
    [
        (lambda a: topi.reshape(a, -1), 1),
        (lambda a: topi.reshape(topi.reshape(a, -1), a.shape[::-1]), 1),
        (lambda a: topi.reshape(a, (6, a.shape[0], a.shape[0])), 1),
        (lambda a: topi.transpose(topi.flip(a)), 1),
        (lambda a: topi.concatenate([a, a]), 1),
        (lambda a: nn.pad(nn.dilate(a, 2), 1), 1),
        (lambda a: topi.strided_slice(a, [1], [-1], [3]), 1),
        (lambda a: topi.repeat(a, 3, 0), 3),
        (lambda a: topi.tile(a, (3, 1, 1)), 3),
        (lambda a: te.compute(a.shape, lambda i, *j: a((i + 3) % a.shape[0], *j)), 1),
        (lambda a: te.compute(a.shape, lambda i, *j: a(te.min(i + 1, a.shape[0] - 1), *j)), 1),
        (lambda a: nn.pool1d(a, 2, 2, 1, 0, "avg"), 1),
    ],
)
def test_rearrangements_are_inverted(define, terms, n):
    assert terms_per_element(*gradients(define, (n, 6, n))) == terms


def random_index(rng, axes):
    total = int(rng.integers(-2, 3))
    for position in rng.permutation(len(axes))[: rng.integers(1, 3)]:
        total += axes[position] * int(rng.choice([1, 1, 1, -1, 2, 3]))
    size, other = int(rng.integers(2, 4)), axes[rng.integers(len(axes))]
    forms = [total // size, total % size, total // size + other, te.min(total, size), total * other]
    return (forms + [total] * 5)[rng.integers(10)]


def random_read(rng, tensor, axes, table):
    indices, inside = [], []
    for extent in tensor.shape:
        index, way = random_index(rng, axes), rng.integers(8)
        if way == 0:
            index = te.max(te.min(index, extent - 1), 0)
        elif way == 1:
            index %= extent
        else:
            if way == 2:
                inside += [index >= 0, index < table.shape[0]]
                index = table[index] + axes[-1] * int(rng.integers(2))
            inside += [index >= 0, index < extent]
        indices.append(index)
    return te.if_then_else(te.all(*inside), tensor(*indices), 0.5)


def random_stage(rng, tensors, table):
    def body(*axes):
        axes, reducing = list(axes), []
        for _ in range(rng.integers(3)):
            outer = axes[rng.integers(len(axes))]
            ends = [(0, 3), (1, tensors[0].shape[0]), (0, outer + 1), (outer, outer + 2)]
            ends.append((0, table[outer % table.shape[0]]))
            reducing.append(te.reduce_axis(ends[rng.integers(5)]))
            axes.append(reducing[-1])
        a, b = (random_read(rng, tensors[n], axes, table) for n in (-1, rng.integers(len(tensors))))
        choice = te.if_then_else(random_index(rng, axes) % 2 == 0, a, a * b)
        value = [a * b, te.sin(a) + b * axes[0], te.max(a, b * 0.7), choice][rng.integers(4)]
        where = random_index(rng, axes) < 3 if rng.integers(3) == 0 else None
        reducer = te.max if rng.integers(4) == 0 else te.sum
        return reducer(value, axis=reducing, where=where, init=-0.3) if reducing else value

    extents = [*tensors[0].shape, 2, 5]
    return te.compute([extents[n] for n in rng.integers(4, size=rng.integers(1, 3))], body)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.slow
def test_random_definitions_match_central_differences(seed):
    def define(A, Table):
        rng, tensors = np.random.default_rng(seed), [A]
        for _ in range(1 + (seed % 4 == 0)):
            tensors.append(random_stage(rng, tensors, Table))
        return tensors[-1]

    arrays = random(4, 3, dtype="float64", seed=seed), np.int32([2, 0, 3, 1, 2, 0])
    check_gradient(define, *arrays, symbolic=[4] if seed % 2 else ())
