"""TVM's further operators and its references, each against the other or against NumPy."""

import numpy as np
import tvm
import tvm.topi.testing as ref
from tvm import te, topi
from tvm.topi import nn

rng = np.random.default_rng(0)


def random(*shape):
    return rng.standard_normal(shape).astype("float32")


def check(operator, wanted, *arrays):
    inputs = [te.placeholder(x.shape, x.dtype) for x in arrays]
    result = operator(*inputs)
    got = np.empty(topi.utils.get_const_tuple(result.shape), result.dtype)
    tvm.build(te.create_schedule(result.op), [*inputs, result], "interp")(*arrays, got)
    tvm.testing.assert_allclose(got, wanted, 1e-4, 1e-4)


x, w = random(1, 2, 7), random(3, 2, 2)
wanted = ref.conv1d_ncw_python(x, w, 2, (1, 2), 2)
check(lambda a, b: nn.conv1d_ncw(a, b, 2, (1, 2), 2), wanted, x, w)
check(lambda a, b: nn.conv1d_nwc(a, b, 2, (1, 2), 2), wanted.mT, x.mT, w.T)
w = random(2, 3, 3)
wanted = ref.conv2d_transpose_nchw_python(x[:, :, None], w[:, :, None], (1, 2), (0, 1), (0, 1))
check(lambda a, b: nn.conv1d_transpose_ncw(a, b, 2, 1, "float32", 1), wanted[:, :, 0], x, w)
check(lambda a: nn.adaptive_pool1d(a, [3], "max"), ref.adaptive_pool(x, [3], "max", "NCW"), x)

x, w, sides = random(1, 3, 4, 3, 2), random(2, 3, 1, 1, 2), (1, 0, 0, 0, 1, 1)
wanted = ref.conv3d_ndhwc_python(x, w, (2, 1, 1), sides, 2)
check(lambda a, b: nn.conv3d_ndhwc(a, b, (2, 1, 1), sides, 1, 2), wanted, x, w)
wanted = ref.adaptive_pool(x, (2, 3, 1), "avg", "NDHWC")
check(lambda a: nn.adaptive_pool3d(a, (2, 3, 1), "avg", "NDHWC"), wanted, x)

x, g, b = random(1, 8, 4, 6), random(8), random(8)
for kind, ceil, padded in ("max", 1, 1), ("avg", 0, 1), ("avg", 1, 0), ("avg", 1, 1):
    window = (3, 2), (2, 3), (1, 2)
    wanted = ref.poolnd_python(x, *window, (1, 0), (1, 1), kind, padded, ceil)
    options = *window, (1, 0, 1, 1), kind, ceil, "NCHW", padded
    check(lambda a, options=options: nn.pool2d(a, *options), wanted, x)
check(lambda a: nn.depth_to_space(a, 2), ref.depth_to_space_python(x, 2), x)
wanted = ref.depth_to_space_python(x, 2, "CDR").transpose(0, 2, 3, 1)
check(lambda a: nn.depth_to_space(a, 2, "NHWC", "CDR"), wanted, x.transpose(0, 2, 3, 1))
check(lambda a: nn.space_to_depth(a, 2), ref.space_to_depth_python(x, 2), x)
check(lambda a: nn.lrn(a, 3, 1, 0.5, 0.75, 2), ref.lrn_python(x, 3, 1, 2, 0.5, 0.75), x)
wanted = ref.group_norm_python(x, g, b, 2, 1, (2, 3))
check(lambda *a: nn.group_norm(*a, 2, 1, (2, 3)), wanted, x, g, b)
check(nn.bias_add, x + b[:, None, None], x, b)

x, g, b = random(3, 8), random(8), random(8)
lengths, places = np.int32([3, 0, 9]), np.int32([[2, 0], [1, 7]])
check(lambda *a: nn.instance_norm(*a, [1]), ref.instance_norm_python(x, g, b, [1]), x, g, b)
check(nn.dense, ref.dense(x, x, b[:3], use_bias=True), x, x, b[:3])
check(lambda a: nn.softplus(a, 2), np.logaddexp(0, 2 * x) / 2, x)
check(topi.log_add_exp, np.logaddexp(x * 99, g), x * 99, g)
check(topi.shape, x.shape, x)
check(topi.ndarray_size, x.size, x)
check(lambda a, b: topi.expand_like(a, b, [0]), g + 0 * x, g, x)
check(lambda *a: topi.meshgrid(a, "xy")[1], np.meshgrid(g, lengths, b[:2])[1], g, lengths, b[:2])
check(lambda a, *i: topi.adv_index(a, i), x[places[0], places], x, places[0], places)
check(topi.gather_nd, ref.gather_nd_python(x, places), x, places)
check(lambda a, i: topi.gather(a, 1, i), ref.gather_python(x, 1, places), x, places)
check(topi.unravel_index, np.unravel_index(lengths, (2, 5)), lengths, np.int32([2, 5]))
check(
    lambda i: topi.one_hot(i, 5, 1, 4, 1, "int8"), ref.one_hot(places, 5, 1, 4, 1, "int8"), places
)
check(lambda *a: topi.sequence_mask(*a, 7, 1), ref.sequence_mask(x, lengths, 7, 1), x, lengths)
wanted = ref.strided_slice_python(x, [6], [0], [-2], axes=[1])
check(lambda a: topi.strided_slice(a, [6], [0], [-2], [1]), wanted, x)
check(topi.reverse_sequence, [[*x[0, 2::-1], *x[0, 3:]], x[1], x[2, ::-1]], x, lengths)
wanted = np.lib.stride_tricks.sliding_window_view(x, 3, 1)[:, ::2]
check(lambda a: topi.sliding_window(a, 1, [3], [2]), wanted, x)
wanted = -(x[0, 3] * g[3] + x[1, 0] * g[0]) / (g[3] + g[0])
check(lambda *a: nn.nll_loss(*a, "mean", 9), wanted, x, lengths, g)

schedule = ref.get_injective_schedule("llvm")
ref.compare_numpy_tvm([x], -x, "llvm", tvm.cpu(), topi.negative, schedule)

print("done")
