"""Hybrid scripts give the same on tensors as they do, as plain Python, on arrays."""

# ruff: noqa: F821
import numpy as np
import pytest
import tvm
from tvm import te
from tvm.te.hybrid import script


@script
def outer_product(n, m, a, b):
    """Sizes may be arguments."""
    c = output_tensor((n, m), a.dtype)
    for i in parallel(n):
        for j in range(m):
            assert i < n and j < m, "index out of range"
            c[i, j] = a[i] * b[j]
    return c


@script
def windows(a):
    n = a.shape[0]
    sums, flags = output_tensor((n - 3,), "float32"), output_tensor((n - 3,), "int32")
    for i in range(n - 3):
        total = 0.0
        near = allocate((4,), "float32", "local")
        for j in vectorize(4):
            near[j] = sigmoid(a[i + j])
        for j in const_range(3):
            if j == 1:
                total += near[j]
            else:
                total = total + max(near[j], near[j + 1]) * weights[j]
        sums[i] = total if 2 < i < 5 else -total
        if i % 2 == 0 or not a[i] > 0.5:
            flags[i] = popcount(i)
        elif i == 3:
            flags[i] = ceil_div(i, 2)
        else:
            flags[i] = int32(a[i] * 10)
    return sums, flags


@script
def nested(a):
    sums, flags = windows(a)
    b = output_tensor(sums.shape, "float32")
    for i in unroll(len(flags)):
        b[i] = sums[i] * float32(flags[i])
    return b


@script
def overwrites(a):
    a[0] = 1.0
    return a


@script
def bubbles(a):
    b = output_tensor(a.shape, "float32")
    for i in range(len(a)):
        b[i] = max(a[i], a[0], 0.1)
    for i in range(len(a) - 1):
        if b[i] > b[i + 1]:
            b[i], b[i + 1] = b[i + 1], b[i]
    return b


@script
def truncates(a):
    total = 0
    total += a[0]
    return total


@script
def escapes(a):
    b = output_tensor((1,), "float32")
    if a[0] > 0:
        n = 1
    b[0] = n
    return b


weights = [1, 2, 3]
a = np.random.default_rng(0).random(12, "float32")
n, m = te.size_var("n"), te.size_var("m")
A, Fixed, B = te.placeholder((n,)), te.placeholder((12,)), te.placeholder((m,))
cases = [
    ([outer_product(n, m, A, B)], {A: a, B: a[:5]}, [outer_product(12, 5, a, a[:5])]),
    ([bubbles(A)], {A: a}, [bubbles(a)]),
    (windows(A), {A: a}, windows(a)),
    ([nested(Fixed)], {Fixed: a}, [nested(a)]),
]
for tensors, inputs, expected in cases:
    results = [np.empty_like(x) for x in expected]
    tvm.build(te.create_schedule(tensors[0].op), [*inputs, *tensors])(*inputs.values(), *results)
    np.testing.assert_allclose(results, expected, rtol=1e-5)
with pytest.raises(tvm.TVMError, match="line 57 of the hybrid script 'overwrites'"):
    overwrites(A)
with pytest.raises(tvm.TVMError, match="a float to 'total', which is int32"):
    truncates(A)
with pytest.raises(tvm.TVMError, match="assign 'n' before that block"):
    escapes(A)
print("done")
