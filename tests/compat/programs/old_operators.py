"""topi's operators and references, in the spellings of TVM 0.6."""

import numpy as np
import topi
import topi.testing
import tvm
from topi.nn.util import get_pad_tuple

X, W = tvm.placeholder((1, 2, 6, 6), name="X"), tvm.placeholder((3, 2, 3, 3), name="W")
Conv = topi.nn.conv2d(X, W, 1, get_pad_tuple("SAME", (3, 3)), 1, layout="NCHW")
Y = topi.nn.pool(topi.broadcast_mul(Conv, 2), (2, 2), (2, 2), (0, 0, 0, 0), "max")
assert topi.nn.conv2d(X, W, 1, 1, 1, "NCHW", "float64").dtype == "float64"

rng = np.random.default_rng(0)
x, w = rng.random((1, 2, 6, 6), "float32"), rng.random((3, 2, 3, 3), "float32")
y = np.empty((1, 3, 3, 3), "float32")
tvm.build(tvm.create_schedule(Y.op), [X, W, Y])(x, w, y)
expected = 2 * topi.testing.conv2d_nchw_python(x, w, 1, 1).reshape(1, 3, 3, 2, 3, 2).max((3, 5))
tvm.testing.assert_allclose(y, expected, rtol=1e-5)
print("done")
