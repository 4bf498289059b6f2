"""A vector sum that is saved in each way, and loaded again."""

import pickle
import shutil

import numpy as np
import tvm
import tvm.testing
from tvm import te
from tvm.contrib import cc, utils

n = te.var("n")
A, B = te.placeholder((n,), name="A"), te.placeholder((n,), name="B")
C = te.compute(A.shape, lambda i: A[i] + B[i], name="C")
s = te.create_schedule(C.op)
outer, inner = s[C].split(C.op.axis[0], factor=4)
s[C].parallel(outer)
s[C].vectorize(inner)
fadd = tvm.build(s, [A, B, C], tvm.target.Target("llvm", host="llvm"), name="myadd")
assert "myadd" in fadd.get_source() and fadd.type_key == "llvm"

temp = utils.tempdir()
fadd.export_library(temp.relpath("packed.so"))
loaded = [fadd.entry_func, tvm.runtime.load_module(temp.relpath("packed.so"))["myadd"]]
fadd.save(temp.relpath("myadd.o"))
if shutil.which("cc"):
    cc.create_shared(temp.relpath("myadd.so"), [temp.relpath("myadd.o")])
    loaded.append(tvm.runtime.load_module(temp.relpath("myadd.so")))
assert {"packed.so", "myadd.o"} <= set(temp.listdir())

for again in tvm.ir.load_json(tvm.ir.save_json(s)), pickle.loads(pickle.dumps(s)):
    assert isinstance(again, tvm.te.schedule.Schedule)
    (op,) = again.outputs
    loaded.append(tvm.build(again, [*op.input_tensors, op.output(0)]))

a, b = np.random.default_rng(0).random((2, 1023), "float32")
for function in loaded:
    c = tvm.nd.empty((1023,), C.dtype, tvm.cpu(0))
    function(tvm.nd.array(a), tvm.nd.array(b), c)
    tvm.testing.assert_allclose(c.numpy(), a + b)
print("done")
