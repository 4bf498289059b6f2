"""Branches, loops, assertions, and sizes that come from data."""

import numpy as np
import pytest
from helpers.control_graphs import COUNT, ROW, counted, module_of
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import relax
from tenloom.script import from_source
from tenloom.script import relax as R


def built(module, target="llvm"):
    return relax.VirtualMachine(relax.build(module, target), tl.cpu())["main"]


def calls(graph, name):
    values = [x.value for x in graph.bindings if isinstance(x.value, relax.Call)]
    return [x for x in values if x.op.name == f"relax.{name}"]


def prefix(builder, x, count):
    [k] = builder.emit(R.tensor_to_shape(count)).struct_info.values
    return R.exp(R.take(x + 1.0, R.arange(k))) * 2.0


def branch(builder, x, count):
    doubled = builder.emit(x * 2.0)
    y = builder.cond(R.sum(x) > 0.0, lambda: doubled + 1.0, lambda: counted(builder, count))
    return y * 3.0


def growing(builder, x, count):
    def trip(i, grown):
        return i + 1 < count, i + 1, R.concat([grown, x]), x * R.astype(i, "float32")

    zero = R.const(0, "int64")
    _, grown, rows = builder.while_loop(trip, zero < count, [zero, R.zeros((0,), "float32")])
    return grown + 1.0, rows


def nested(builder, x, count):
    def trip(i, y):
        [n] = x.struct_info.shape
        z = builder.cond(n > 2, lambda: y + x, lambda: y - R.sum(counted(builder, i)))
        return i + 1 < count, i + 1, z

    return builder.while_loop(trip, True, [R.const(0, "int64"), x])[1]


def asserted(builder, x, count):
    def checked():
        builder.emit(R.assert_op(count > 0, "count must be positive"))
        return x

    builder.cond(R.sum(x) > 0.0, checked, lambda: x)
    return x + 1.0


MODULES = [module_of(x, x=ROW, count=COUNT) for x in (prefix, branch, growing, nested, asserted)]


@pytest.mark.parametrize("module", MODULES)
@pytest.mark.parametrize("passes", [tl.transform.Sequential([]), relax.get_pipeline()])
def test_text_and_saved_files_hold_control_flow(module, passes):
    module = passes(module)
    tl.ir.assert_structural_equal(from_source(module.script()), module)
    loaded = tl.ir.load_json(tl.ir.save_json(module))
    tl.ir.assert_structural_equal(loaded, module)
    assert relax.analysis.well_formed(loaded)


def test_only_the_sizes_on_which_branches_differ_are_new():
    def define(builder, x):
        return builder.cond(R.sum(x) > 0.0, lambda: (x, x), lambda: (-x, R.concat([x, x])))

    graph = module_of(define, x=R.Tensor(("n", 3), "float32"))["main"]
    [n], [[new]] = graph.sizes, graph.defined_sizes.values()
    assert graph.ret_struct_info == R.Tuple(
        R.Tensor((n, 3), "float32"), R.Tensor((new, 3), "float32")
    )


def test_a_constant_predicate_leaves_no_branch():
    def define(builder, x, flag):
        return builder.cond(R.logical_not(flag), lambda: R.concat([x, x]), lambda: -x) + 1.0

    module = module_of(define, x=ROW, flag=R.Tensor((), "bool"))
    bound = relax.transform.BindParams("main", {"flag": False})(module)
    folded = relax.transform.FoldConstant()(bound)
    assert list(folded) == ["main"] and not calls(folded["main"], "cond")
    assert_array_equal(built(bound)(np.ones(2, "float32")).numpy(), [2, 2, 2, 2])


def test_a_size_that_constants_give_becomes_a_constant():
    module = relax.transform.BindParams("main", {"count": np.array(2)})(MODULES[0])
    assert relax.transform.FoldConstant()(module)["main"].ret_struct_info.shape == (2,)


def test_weights_move_into_the_body_of_a_loop():
    def define(builder, x, w):
        w = builder.emit(R.permute_dims(w))
        return builder.while_loop(lambda y: (R.sum(y) < 9.0, y @ w), True, [x])[0]

    module = module_of(define, x=R.Tensor(("n", 2), "float32"), w=R.Tensor((2, 2), "float32"))
    weights = np.array([[1, 2], [3, 4]], "float32")
    module = relax.transform.BindParams("main", {"w": weights})(module)
    module = relax.transform.FoldConstant()(module)
    [body] = module["main"].callees
    assert_array_equal(calls(module[body], "matmul")[0].args[1].data.numpy(), weights.T)
    assert len(module) == 2


def test_each_inlined_copy_has_sizes_of_its_own_and_equal_calls_share_theirs():
    builder, params = relax.BlockBuilder(), [relax.Var(x, COUNT) for x in "abc"]
    with builder.function("count", params[2], private=True):
        builder.emit_func_output(counted(builder, params[2]))
    count = builder.get().get_global_var("count")
    with builder.function("main", params[:2]):
        builder.emit_func_output([count(params[n]) for n in (0, 1, 0)])
    inlined = relax.transform.InlinePrivateFunctions()(builder.get())
    assert len(set(inlined["main"].ret_struct_info.sizes)) == 3
    a, b, c = relax.transform.EliminateCommonSubexpr()(inlined)["main"].ret_struct_info.sizes
    assert a is c and a is not b


def test_an_assertion_is_never_dead_code_but_an_unused_size_is():
    assert calls(relax.transform.DeadCodeElimination()(MODULES[4])["main"], "cond")
    unused = module_of(
        lambda builder, x, count: (counted(builder, count), x)[1], x=ROW, count=COUNT
    )
    assert not relax.transform.DeadCodeElimination()(unused)["main"].bindings


def test_match_cast_names_a_size_in_a_builder():
    def define(builder, x):
        half = tl.tir.Var("half", "int64")
        return R.reshape(builder.match_cast(x, R.Tensor((2 * half,), "float32")), (half, 2))

    main = built(module_of(define, x=ROW))
    assert main(np.ones(6, "float32")).shape == (3, 2)
    with pytest.raises(tl.ArgumentError, match="must be 4, but is 5"):
        main(np.ones(5, "float32"))


def test_a_mutator_that_makes_a_call_anew_carries_its_sizes_along():
    class Wider(relax.PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            is_size = call.op.name == "relax.tensor_to_shape"
            return R.tensor_to_shape(call.args[0] + 1) if is_size else call

    graph = Wider().visit_expr(MODULES[0]["main"])
    assert graph.ret_struct_info.shape == calls(graph, "tensor_to_shape")[0].struct_info.shape


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda b, x, n: b.cond(x > 0.0, lambda: x, lambda: x), "bool tensor with no axes"),
        (lambda b, x, n: b.cond(n > 0, lambda: x, lambda: n), "one side of a branch gives"),
        (lambda b, x, n: b.while_loop(lambda y: (n > 0, n), True, [x]), "carried value 0"),
        (lambda b, x, n: b.while_loop(lambda y: y, True, [x]), "must give a bool"),
        (lambda b, x, n: R.tensor_to_shape(x), "takes an integer"),
        (lambda b, x, n: R.zeros(R.tensor_to_shape(n), "int8"), "bind that call"),
    ],
)
def test_what_has_no_meaning_is_refused(define, message):
    with pytest.raises(tl.DefinitionError, match=message):
        module_of(define, x=ROW, count=COUNT)


def test_a_body_that_is_traced_again_leaves_no_graph_behind():
    def define(builder, x):
        def trip(y):
            z = builder.cond(R.sum(y) > 0.0, lambda: R.concat([y, y]), lambda: -y)
            return R.sum(z) < 5.0, z, z[:1]

        return builder.while_loop(trip, True, [x])

    module = module_of(define, x=ROW)
    assert set(module) == {"main"}.union(*(graph.callees for graph in module.values()))
    last, firsts = built(module)(np.float32([-1, -1]))
    assert_array_equal(last.numpy(), np.ones(8))
    assert_array_equal(firsts.numpy(), [[1], [1], [1]])


def test_a_graph_cannot_reach_itself_through_a_branch():
    module = MODULES[1].clone()
    module["if_true"] = module["main"]
    with pytest.raises(tl.DefinitionError, match="calls itself"):
        relax.build(module)
