"""A product whose inner loops become a call to imported LLVM, with a reset and an update."""

import numpy as np
import tvm
import tvm.testing
from tvm import te
from tvm.contrib import clang, utils

IN_C = """
extern "C" int row_reset(float *c, int m) {
  for (int i = 0; i < m; ++i) c[i] = 0;
  return 0;
}
extern "C" int row_update(float *c, float *a, float *b, int m, int stride) {
  for (int i = 0; i < m; ++i) c[i] += a[0] * b[i * stride];
  return 0;
}
"""
BY_HAND = """
declare void @llvm.memset.p0.i32(ptr, i8, i32, i1)
define i32 @row_reset(ptr %c, i32 %m) {
  %bytes = mul i32 %m, 4
  call void @llvm.memset.p0.i32(ptr %c, i8 0, i32 %bytes, i1 false)
  ret i32 0
}
define i32 @row_update(ptr %c, ptr %a, ptr %b, i32 %m, i32 %stride) {
entry:
  %x = load float, ptr %a
  br label %loop
loop:
  %i = phi i32 [0, %entry], [%next, %loop]
  %at = mul i32 %i, %stride
  %from = getelementptr float, ptr %b, i32 %at
  %to = getelementptr float, ptr %c, i32 %i
  %y = load float, ptr %from
  %old = load float, ptr %to
  %term = fmul float %x, %y
  %new = fadd float %old, %term
  store float %new, ptr %to
  %next = add i32 %i, 1
  %more = icmp slt i32 %next, %m
  br i1 %more, label %loop, label %exit
exit:
  ret i32 0
}
"""


def row_intrin(m):
    a, b = te.placeholder((1,), name="a"), te.placeholder((m, 1), name="b")
    k = te.reduce_axis((0, 1), name="k")
    c = te.compute((m,), lambda i: te.sum(a[k] * b[i, k], axis=k), name="c")
    strides = {a: [1], b: [te.var("s1"), 1], c: [1]}
    binds = {
        t: tvm.tir.decl_buffer(t.shape, t.dtype, t.name, offset_factor=1, strides=strides[t])
        for t in strides
    }

    def emit(name, *args):
        ib = tvm.tir.ir_builder.create()
        ib.emit(tvm.tir.call_extern("int32", name, *args))
        return ib.get()

    def code(ins, outs):
        (aa, bb), (cc,) = ins, outs
        pointers = cc.access_ptr("rw"), aa.access_ptr("r"), bb.access_ptr("r")
        update = emit("row_update", *pointers, m, bb.strides[0])
        return update, emit("row_reset", cc.access_ptr("w"), m), update

    return te.decl_tensor_intrin(c.op, code, binds=binds)


A, B = te.placeholder((12, 10), name="A"), te.placeholder((32, 10), name="B")
k = te.reduce_axis((0, 10), name="k")
C = te.compute((12, 32), lambda i, j: te.sum(A[i, k] * B[j, k], axis=k), name="C")
s = te.create_schedule(C.op)
i, j = C.op.axis
jo, ji = s[C].split(j, factor=16)
ko, ki = s[C].split(k, factor=1)
s[C].reorder(i, jo, ko, ji, ki)
s[C].tensorize(ji, row_intrin(16))
temp = utils.tempdir()
source = BY_HAND
if clang.find_clang(required=False):
    source = clang.create_llvm(IN_C, output=temp.relpath("row.ll"))
s[C].pragma(jo, "import_llvm", source)
assert "row_update" in str(tvm.lower(s, [A, B, C], simple_mode=True))

from tvm.topi.utils import get_const_tuple  # noqa: E402

rng = np.random.default_rng(0)
a, b, c = (rng.random(get_const_tuple(t.shape), t.dtype) for t in (A, B, C))
c = tvm.nd.array(c, tvm.device("cpu", 0))
tvm.build(s, [A, B, C], target="llvm", name="rows")(tvm.nd.array(a), tvm.nd.array(b), c)
tvm.testing.assert_allclose(c.numpy(), a @ b.T, rtol=1e-5)
print("done")
