"""Passes of the user's own, and the nodes and visitors that they are written with."""

import numpy as np
import pytest
from helpers.both_targets import check, program, refused, two_stages

import tenloom as tl
from tenloom import te, tir
from tenloom.tir.stmt_functor import ir_transform, post_order_visit, pre_order_visit, substitute

a = np.arange(48, dtype="float32").reshape(3, 16)


def adding(phase, step):
    return tl.transform.PassContext(config={"tir.add_lower_pass": [(phase, step)]})


@tir.transform.prim_func_pass(opt_level=0)
def in_eights(function, mod, ctx):
    nodes = []
    post_order_visit(function.body, nodes.append)
    loops = [x for x in nodes if isinstance(x, tir.For) and x.extent.value == 16]

    def split(loop):
        if loop in loops:
            outer, inner = te.var("outer"), te.var("inner")
            body = substitute(loop.body, {loop.loop_var: outer * 8 + inner})
            body = tir.For(inner, 0, 8, tir.ForKind.VECTORIZED, body)
            return tir.For(outer, 0, 2, tir.ForKind.SERIAL, body)

    return function.with_body(ir_transform(function.body, None, split, ["tir.For"]))


@pytest.mark.parametrize("phase", [0, 1, 2, 3])
def test_a_pass_vectorizes_loops_in_any_phase(phase):
    A, _, C = two_stages(3, 16)
    s = te.create_schedule(C.op)
    with adding(phase, in_eights):
        assert "outer * 8 + 8]" in program(s, [A, C])
        check(s, {A: a}, {C: 2 * a + 2})
    assert "outer" not in program(s, [A, C])


def test_a_pass_over_a_lowered_module_can_change_its_result():
    def minus(function):
        def swap(node):
            return tir.Sub(node.a, node.b) if node.dtype == "float32" else None

        return function.with_body(ir_transform(function.body, None, swap, ["tir.Add"]))

    A, _, C = two_stages(3, 16)
    module = in_eights(tl.lower(te.create_schedule(C.op), [A, C]))
    tl.build(tir.transform.Apply(minus)(module))(a, c := np.zeros_like(a))
    np.testing.assert_array_equal(c, 2 * a - 2)


def test_a_pass_that_breaks_the_program_is_refused():
    A, _, C = two_stages(3, 16)
    unlooped = tir.transform.Apply(lambda f: f.with_body(f.body[-1].body))
    with adding(0, unlooped), refused(tl.DefinitionError, "the pass Apply made", "out of scope"):
        tl.build(te.create_schedule(C.op), [A, C])
    with refused(tl.ArgumentError, "tir.add_lower_pass cannot take"):
        adding(0, print)


def test_a_visit_in_preorder_can_skip_what_is_inside():
    x, seen = te.var("x"), []
    pre_order_visit(x * 2 + 3, lambda node: seen.append(str(node)) or isinstance(node, tir.Add))
    assert seen == ["x * 2 + 3", "x * 2", "3"]


def test_a_function_is_made_of_statements_and_its_accesses_are_checked():
    n, i, step = te.size_var("n"), te.var("i"), te.var("step")
    X = tir.decl_buffer((n,), "int32", "X")
    store = tir.BufferStore(X, tir.BufferLoad(X, [i]) + step, [i + 1])
    loop = tir.For(i, 0, step, tir.ForKind.SERIAL, tir.IfThenElse(i < 9, store, None))
    function = tir.PrimFunc([X, step], tir.AssertStmt(step > 0, "no step", loop))
    assert isinstance(function, tir.PrimFunc)
    kernel, x = tl.build(function), np.zeros(4, "int32")
    kernel(x, 3)
    assert x.tolist() == [0, 3, 6, 9]
    for bad, message in (4, "index 4 is out of range"), (0, "no step"):
        with refused(tl.BoundsError, message):
            kernel(x, bad)


def copying():
    X = te.placeholder((8,), name="X")
    Y = te.compute((8,), lambda i: X[i], name="Y")
    return te.create_schedule(Y.op), [X, Y]


@pytest.mark.parametrize("phase", [0, 1, 2])
def test_a_pass_may_add_scratch_from_the_builder(phase):
    def with_a_first_element(function):
        ib = tir.ir_builder.create()
        scratch = ib.allocate("float32", 4)
        scratch[1] = 7.0
        ib.emit(function.body)
        ib.emit(tir.BufferStore(function.params[1], scratch[1], [0]))
        return function.with_body(ib.get())

    with adding(phase, tir.transform.Apply(with_a_first_element)):
        tl.build(*copying())(a[0, :8], y := np.empty(8, "float32"))
    assert y.tolist() == [7, *range(1, 8)]


@pytest.mark.parametrize("phase", [1, 2])
def test_a_thread_loop_that_comes_too_late_is_refused(phase):
    def bound(function):
        loop, thread = function.body[0], te.thread_axis("threadIdx.x")
        return function.with_body(tir.For(loop.loop_var, 0, 8, 0, loop.body, thread))

    with (
        adding(phase, tir.transform.Apply(bound)),
        pytest.raises(tl.DefinitionError, match="phase 0"),
    ):
        tl.lower(*copying())
