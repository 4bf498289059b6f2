"""A program that looks inside schedules, expressions and lowered bodies, as TVM's tests do."""

import numpy as np
import pytest
import tvm
from tvm import te, tir

A = te.placeholder((4, 8), name="A")
B = te.compute(A.shape, lambda i, j: A[i, j] + 1, name="B")
C = te.compute(A.shape, lambda i, j: B[i, j] * 2, name="C")
a = np.arange(32, dtype="float32").reshape(4, 8)


def result(kernel):
    c = tvm.nd.empty((4, 8))
    kernel(tvm.nd.array(a), c)
    return c.numpy().tolist()


def bodies_nest():
    body = tvm.lower(te.create_schedule(C.op), [A, C])["main"].body
    assert isinstance(body, tir.Allocate) and not isinstance(body, tir.SeqStmt)
    assert body.extents[0].value == 32
    assert isinstance(body.body, tir.SeqStmt)
    assert [loop.body.body.buffer.name for loop in tir.stmt_list(body.body)[:2]] == ["B", "C"]
    tvm.ir.assert_structural_equal(tvm.ir.load_json(tvm.ir.save_json(A.shape)), A.shape)


def a_lowered_module_reads_as_its_function():
    module = tvm.lower(te.create_schedule(C.op), [A, C], name="twice")
    assert module.name == "twice" and module.body is module["twice"].body
    tvm.ir.assert_structural_equal(tvm.ir.load_json(tvm.ir.save_json(module)), module)


def operators_are_one_class():
    x = tvm.relax.Var("x", tvm.relax.TensorStructInfo((2,), "float32"))
    assert tvm.relax.op.add(x, x).op == tvm.ir.Op.get("relax.add")
    call = te.exp(A[0, 0])
    assert call.op.same_as(tvm.ir.Op.get("tir.exp"))
    assert tir.Call("float32", call.op, call.args).same_as(call)
    assert isinstance(tvm.target.create("llvm"), tvm.target.Target)


def stages_tell_what_was_asked():
    s = te.create_schedule(C.op)
    outer, _ = s[C].split(C.op.axis[1], nparts=2)
    s[C].pragma(outer, "auto_unroll_max_step", 4)
    s[B].compute_at(s[C], outer)
    assert (s[C].relations[0].nparts, s[C].relations[0].factor) == (2, None)
    assert s[C].iter_var_attrs[outer].pragma_keys[0].value == "auto_unroll_max_step"
    assert (s[B].attach_type, s[C].attach_type) == (4, 1)
    assert te.schedule.PostDFSOrder([C.op], None) == [A.op, B.op, C.op]
    assert s[C].is_output and s[B].attach_ivar.same_as(outer)
    with pytest.raises(ValueError, match="either factor or nparts"):
        s[C].split(outer, factor=2, nparts=2)


def passes_lower_a_function():
    s = te.create_schedule(C.op)
    s[C].unroll(C.op.axis[0])
    loops = te.schedule.ScheduleOps(s, te.schedule.InferBound(s))
    before = tvm.IRModule.from_expr(te.schedule.SchedulePostProcToPrimFunc([A, C], loops, None))
    after = tir.transform.UnrollLoop()(tir.transform.StorageFlatten(64)(before))
    assert "unroll" in str(before) and "unroll" not in str(after)
    assert result(tvm.build(after, target="llvm")) == ((a + 1) * 2).tolist()
    with tvm.transform.PassContext(config={"tir.add_lower_pass": [(0, tir.transform.Simplify())]}):
        assert result(tvm.build(s, [A, C])) == ((a + 1) * 2).tolist()


def strings_reach_python():
    calls = []
    tvm.register_func("note", lambda *args: calls.append(args))
    D = te.extern(A.shape, [A], lambda *_: tir.call_packed("note", 'a "b"\n', 3, "c"))
    for target in "llvm", "interp":
        tvm.build(te.create_schedule(D.op), [A, D], target)(a, a.copy())
    E = te.compute((1,), lambda i: tir.trace(["at", i, A[1, i]], "note"))
    e = np.zeros(1, "float32")
    tvm.build(te.create_schedule(E.op), [A, E])(a, e)
    assert calls == [('a "b"\n', 3, "c")] * 2 + [("at", 0, 8.0)] and e[0] == 8


def timers_prepare_each_repeat():
    calls = []
    tvm.register_func("prepare", lambda *args: calls.append(len(args)))
    kernel = tvm.build(te.create_schedule(C.op), [A, C])
    kernel.time_evaluator(kernel.entry_name, tvm.cpu(), repeat=3, f_preproc="prepare")(a, a.copy())
    assert calls == [2, 2, 2]


def expressions_fold_and_compare():
    x, y = te.var("x"), te.var("y")
    assert [(x * 0).value, (x % 1).value, te.floor(tir.const(-2.5)).value] == [0, 0, -3]
    assert B.op.body[0].a.indices[0] == B.op.axis[0].var != B.op.body[0].a.indices[1]
    slope, rest = tvm.arith.detect_linear_equation(x * 4 + y + 7, [x])
    assert slope.value == 4 and tir.analysis.undefined_vars(rest) == [y]
    assert tvm.arith.detect_linear_equation(x * x, [x]) == []


def generic_functions_follow_the_target():
    pick = tvm.target.generic_func(lambda: "any")
    pick.register("cpu", lambda: "cpu")
    with tvm.target.Target("llvm"):
        assert pick() == "cpu"
    assert pick() == "any"


bodies_nest()
a_lowered_module_reads_as_its_function()
operators_are_one_class()
stages_tell_what_was_asked()
passes_lower_a_function()
strings_reach_python()
timers_prepare_each_repeat()
expressions_fold_and_compare()
generic_functions_follow_the_target()
print("done")
