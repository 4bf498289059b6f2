"""Statements made node by node and through pointers, and the passes that took them."""

import numpy as np
import tvm
from tvm import te, tir

# A running count, in TVM 0.6's nodes.
n, i = tvm.var("n"), tvm.var("i")
counts = tvm.decl_buffer((n,), "int64", "counts")
step = tvm.make.Store(counts.data, tvm.make.Load("int64", counts.data, i) + 2, i + 1)
function = tvm.ir_pass.MakeAPI(tvm.make.For(i, 0, n - 1, 0, 0, step), "count", [counts], 0, True)
kernel = tvm.codegen.build_module(tvm.ir_pass.LowerTVMBuiltin(function), "llvm")
numbers = np.zeros(6, "int64")
kernel(numbers)
assert list(numbers) == [0, 2, 4, 6, 8, 10]

# Lowering by hand, one pass at a time.
A = te.placeholder((8,), name="A")
B = te.compute((8,), lambda i: A[i] * 3, name="B")
s = te.create_schedule(B.op)
buffers = {x: tvm.decl_buffer(x.shape, x.dtype, x.name) for x in (B, A)}
body = tvm.schedule.ScheduleOps(s, tvm.schedule.InferBound(s))
body = tvm.ir_pass.VectorizeLoop(tvm.ir_pass.StorageFlatten(body, buffers, 64))
function = tvm.ir_pass.MakeAPI(body, "triple", list(buffers.values()), 0, True)
a, b = np.arange(8, dtype="float32"), np.zeros(8, "float32")
tvm.build(function, target="llvm -system-lib")
tvm.build(function.with_attr("global_symbol", "thrice"), "llvm -system-lib")
assert tvm.runtime.system_lib().implements_function("thrice")
tvm.runtime.system_lib()["triple"](b, a)
assert np.array_equal(b, a * 3)


def second_half(ins, outs):
    source = tir.call_intrin("handle", "tir.address_of", ins[0].vload(4))
    return tir.stmt_seq(
        tir.Evaluate(tir.Call("int32", "tir.prefetch", [source, 0, 3, 1])),
        tir.call_extern("handle", "memcpy", outs[0].data, source, tir.const(16, "int64")),
    )


C = te.extern((4,), [A], second_half)
c = np.zeros(4, "float32")
tvm.build(te.create_schedule(C.op), [A, C])(a, c)
assert np.array_equal(c, a[4:])

k = tir.IterVar((2, 6), "k", tir.IterVar.CommReduce)
D = te.compute((), lambda: te.sum(te.power(x=A[k], y=2.0, span=None), axis=k))
d = tvm.nd.empty((), mem_scope=None)
tvm.build(te.create_schedule(D.op), [A, D])(a, d)
assert d.numpy() == 4 + 9 + 16 + 25

print("done")
