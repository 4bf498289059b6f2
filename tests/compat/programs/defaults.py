"""Where tenloom's default differs, TVM's names give TVM's result, and tenloom's own stay."""

import numpy as np
import tvm
from tvm import relax, te, topi
from tvm.script import ir as I
from tvm.script import relax as R
from tvm.topi import nn

import tenloom as tl


def same(got, wanted):
    np.testing.assert_allclose(got, np.asarray(wanted), 1e-5, 1e-6, strict=True)


def check(operator, wanted, *arrays):
    inputs = [te.placeholder(x.shape, x.dtype) for x in arrays]
    result = operator(*inputs)
    got = np.empty(topi.utils.get_const_tuple(result.shape), result.dtype)
    tvm.build(te.create_schedule(result.op), [*inputs, result], "interp")(*arrays, got)
    same(got, wanted)


def reducing(reducer):
    k = te.reduce_axis((0, 2))
    return lambda a: te.compute((), lambda: reducer(a[k], axis=k))


x, floats = np.int8([[100, 3], [100, -5]]), np.float32([[0.5, 2.5], [-1.5, 1]])
nothing, lowest = np.full(2, -np.inf, "float32"), np.finfo("float32").min
check(topi.take, np.int8([100, -5]), x, np.int32([-1, 9]))
check(lambda a: topi.sum(a, 0), x.sum(0, "int8"), x)
check(topi.prod, x.prod(dtype="int8"), x)
check(topi.cumsum, x.cumsum(dtype="int8"), x)
check(reducing(te.sum), np.int8(-56), x[:, 0].copy())
check(reducing(tvm.max), lowest, nothing)
check(topi.min, -lowest, -nothing)
check(topi.argmin, np.int32(3), x)
check(topi.argsort, np.float32([[1, 0], [1, 0]]), x)
check(topi.matmul, x @ x, x, x)
check(lambda *a: topi.einsum("ij,jk", *a), x @ x, x, x)
check(lambda *a: nn.dense(*a, auto_scheduler_rewritten_layout=""), x @ np.int8(floats).T, x, floats)
check(lambda a: nn.pad(a, [0, 1], pad_value=1.5), np.pad(x, [(0, 0), (1, 1)], constant_values=1), x)
check(lambda a: topi.clip(a, -2.5, 7.5), x.clip(-2, 7), x)
check(lambda a: topi.full_like(a, 2.5), np.full_like(x, 2), x)
check(lambda a: topi.floor_divide(a, 0.1), np.float32([10]), np.float32([1]))
check(topi.add, np.uint8([255]), np.uint8([0]), np.int8([-1]))
check(lambda a: topi.logical_not(data=a), x < 0, x > 0)
places = np.int32([[1, 1]])
check(
    lambda *a: topi.scatter_elements(*a, reduction="mean"),
    np.float32([[0.5, 2.5], [-0.5, 1.75]]),
    *(floats, places, floats[:1]),
)
check(
    lambda a: topi.image.resize1d(a, [0, 0], [4]), np.uint8([[[0, 0, 2, 3]]]), np.uint8([[[0, 3]]])
)
cube = np.full((1,) * 5, 100, "int8")
check(lambda a, b: nn.conv3d_ndhwc(a, b, 1, 0, 1, 1), np.float32(cube) ** 2, cube, cube)
line, pooled = np.float32([[[1, 2, 3]]]), np.float32([[[1, 3, lowest]]])
check(lambda a: nn.pool1d(a, [2], [2], [1], (1, 1), "max", True), pooled, line)
same(tvm.topi.testing.poolnd_python(line, [2], [2], [1], [1], [1], "max", ceil_mode=True), pooled)
column = np.float32([1, 2])
check(
    lambda a, b: nn.batch_norm(a, b, b, b, b, None, None, training=True, momentum=0.25)[2],
    0.75 * column + 0.25 * floats.var(0),
    *(floats, column),
)
# A sum is the one stage that a schedule by hand expects.
assert topi.sum(te.placeholder((4,), "float16")).op.reduce_axis
assert nn.dense(*[te.placeholder((4, 4), "int8")] * 2).op.reduce_axis
# Arithmetic on indices wraps, and `==` is identity.
check(lambda: te.compute((2,), lambda i: (i * 65536 * 65536).astype("int64")), np.int64([0, 0]))
check(lambda a: te.compute((2,), lambda i: 0.0 if i == 0 else a[i]), column, column)


@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((2, 2), "int8"), f: R.Tensor((2, 2), "float32")):
        c = R.const(column)
        total: R.Tensor((2,), "int8") = R.sum(x, axis=0)
        normal = R.nn.batch_norm(f, c, c, c, c, axis=1)
        pool = R.nn.max_pool1d(R.const(line), 2, 2, 1, ceil_mode=True)
        doubled = R.emit_te(topi.add, x, x)
        return normal[0], total, R.round(f), f // 0.1, pool, R.matmul(x, x), x / x, doubled


def results(module):
    machine = relax.VirtualMachine(relax.build(module, "interp"), tvm.cpu())
    return [y.numpy() for y in machine["main"](x, floats)]


def normalized(mean, variance):
    return (floats - mean) / np.sqrt(variance + 1e-5) * column + column


rounded, tenths = np.float32([[1, 3], [-2, 1]]), np.floor(floats / np.float32(0.1))
wanted = x.sum(0, "int8"), rounded, tenths, pooled, x @ x, np.ones_like(x), x + x
inference = relax.transform.DecomposeOpsForInference()(Module)
for module, first in [
    (Module, normalized(floats.mean(0), floats.var(0))),
    (inference, normalized(column, column)),
]:
    for read in tvm.script.from_source, tl.script.from_source:
        tvm.ir.assert_structural_equal(read(module.script()), module)
    for got, want in zip(results(module), [first, *wanted], strict=True):
        same(got, want)

v, w = relax.Var("v", R.Tensor((2, 2), "int8")), relax.Var("w", R.Tensor((2, 2), "float32"))
builder = relax.BlockBuilder()
with builder.function("main", [v, w]):
    builder.emit_func_output([w // 0.1, relax.op.cumsum(v, 0)])
for got, want in zip(results(builder.get()), [tenths, x.cumsum(0, "int8")], strict=True):
    same(got, want)
assert relax.op.sum(v).struct_info.dtype == "int8"
assert isinstance(tvm.compile(builder.get(), "interp"), relax.Executable)

A = tl.te.placeholder((2, 2), "int8")
assert tl.topi.sum(A).dtype == tl.topi.argmax(A).dtype == tl.relax.op.sum(v).struct_info.dtype
assert tl.topi.sum(A).dtype == "int64"

print("done")
