"""A product, a reduction, a scan, tuples, an intrinsic, a pass and a reload, as in TVM 0.6."""

import numpy as np
import topi
import tvm
from topi.util import get_const_tuple
from tvm.contrib import util

ctx = tvm.context("llvm", 0)
rng = np.random.default_rng(0)
a, b = rng.random((2, 32, 32), "float32")
A, B = tvm.placeholder((32, 32), name="A"), tvm.placeholder((32, 32), tvm.float32, "B")
k = tvm.reduce_axis((0, 32), "k")


def check(func, Out, expected, *inputs):
    out = tvm.nd.empty(get_const_tuple(Out.shape), Out.dtype, ctx=ctx)
    arrays = [*(tvm.nd.array(x, ctx=ctx) for x in inputs), out]
    assert func.time_evaluator(func.entry_name, ctx=ctx, number=1)(*arrays).mean >= 0
    assert out.context == ctx
    tvm.testing.assert_allclose(out.asnumpy(), expected, rtol=1e-5)


C = tvm.compute((32, 32), lambda x, y: tvm.sum(A[x, k] * B[k, y], axis=k), name="C")
s = tvm.create_schedule(C.op)
CC = s.cache_write(C, "global")
xo, yo, xi, yi = s[C].tile(C.op.axis[0], C.op.axis[1], 8, 8)
s[CC].compute_at(s[C], yo)
s[CC].reorder(k, *s[CC].op.axis)
s[CC].vectorize(s[CC].op.axis[1])
s[C].parallel(xo)
with tvm.build_config(auto_unroll_max_step=16, unroll_explicit=False):
    func = tvm.build(s, [A, B, C], tvm.target.create("llvm"), "stackvm", "mmult")
check(func, C, a @ b, a, b)

temp = util.tempdir()
func.export_library(temp.relpath("mmult.so"))
assert tvm.module.enabled("llvm")
check(tvm.module.load(temp.relpath("mmult.so")), C, a @ b, a, b)
assert isinstance(tvm.load_json(tvm.save_json(C)), tvm.tensor.Tensor)

Sums = tvm.compute((32,), lambda i: tvm.sum(A[i, k], axis=k), name="Sums")
s = tvm.create_schedule(Sums.op)
s.rfactor(Sums, s[Sums].split(k, nparts=3)[0])
bounds = tvm.schedule.InferBound(s.normalize())
assert isinstance(bounds, tvm.container.Map)
assert tvm.ir_pass.Simplify(bounds[s[Sums].op.reduce_axis[0]].extent).value == 3
lowered = [tvm.lower(s, [A, Sums], name) for name in ("first", "second")]
check(tvm.build(lowered, "llvm")["second"], Sums, a.sum(1), a)

argmax = tvm.comm_reducer(
    lambda x, y: tuple(tvm.expr.Select(x[1] >= y[1], p, q) for p, q in zip(x, y, strict=True)),
    lambda t0, t1: (tvm.const(-1, t0), tvm.min_value(t1)),
)
Where, _ = tvm.compute((32,), lambda i: argmax((k.var, A[i, k]), axis=k))
check(tvm.build(tvm.create_schedule(Where.op), [A, Where]), Where, a.argmax(1), a)

State = tvm.placeholder((32, 32))
Scan = tvm.scan(
    tvm.compute((1, 32), lambda _, i: A[0, i]),
    tvm.compute((32, 32), lambda t, i: State[t - 1, i] + A[t, i]),
    State,
    inputs=[A],
)
check(tvm.build(tvm.create_schedule(Scan.op), [A, Scan]), Scan, a.cumsum(0), a)

with tvm.target.create("llvm"):
    Soft = topi.nn.softmax(A)
    func = tvm.build(topi.generic.schedule_softmax([Soft]), [A, Soft])
check(func, Soft, np.exp(a) / np.exp(a).sum(1, keepdims=True), a)

TWICE = """
define i32 @twice(ptr %to, ptr %from) {
  %x = load <4 x float>, ptr %from, align 4
  %y = fadd <4 x float> %x, %x
  store <4 x float> %y, ptr %to, align 4
  ret i32 0
}
"""
x = tvm.placeholder((4,))
with tvm.build_config(offset_factor=1):
    twice = tvm.decl_tensor_intrin(
        tvm.compute((4,), lambda i: x[i] * 2).op,
        lambda ins, outs: tvm.call_extern(
            "int32", "twice", outs[0].access_ptr("w"), ins[0].access_ptr("r")
        ),
    )
Twice = tvm.compute(A.shape, lambda i, j: A[i, j] * 2)
s = tvm.create_schedule(Twice.op)
s[Twice].tensorize(s[Twice].split(Twice.op.axis[1], factor=4)[1], twice)
s[Twice].pragma(Twice.op.axis[0], "import_llvm", TWICE)
check(tvm.build(s, [A, Twice], "llvm"), Twice, a * 2, a)


def exponentials(ins, outs):
    ib = tvm.ir_builder.create()
    source, result = ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0])
    with ib.for_range(0, 1024, for_type="parallel") as i:
        result[i] = tvm.call_pure_intrin("float32", "exp", source[i])
    return ib.get()


Exp = tvm.extern(A.shape, [A], exponentials)
check(tvm.build(tvm.create_schedule(Exp.op), [A, Exp]), Exp, np.exp(a), a)


def in_eights(stmt):
    def split(op):
        if op.loop_var.name != "j":
            return None
        outer, inner = tvm.var("outer"), tvm.var("inner")
        body = tvm.ir_pass.Substitute(op.body, {op.loop_var: outer * 8 + inner})
        body = tvm.make.For(inner, 0, 8, tvm.stmt.For.Vectorized, 0, body)
        return tvm.make.For(outer, 0, op.extent.value // 8, tvm.stmt.For.Serial, 0, body)

    return tvm.ir_pass.IRTransform(stmt, None, split, ["For"])


with tvm.build_config(add_lower_pass=[(1, in_eights)]):
    lowered = tvm.lower(tvm.create_schedule(Twice.op), [A, Twice], simple_mode=True)
assert "outer * 8 + 8]" in str(lowered)
check(tvm.build(lowered, target="llvm"), Twice, a * 2, a)

try:
    func(tvm.nd.array(a))
except tvm._ffi.base.TVMError:
    print("done")
