"""What each pass does to a module, and users' own passes."""

import pickle

import numpy as np
import pytest
from helpers.arrays import whole
from numpy.testing import assert_allclose, assert_array_equal

import tenloom as tl
from tenloom import relax, te, topi
from tenloom.relax import transform
from tenloom.script import ir as I
from tenloom.script import relax as R
from tenloom.script import tir as T


@I.ir_module
class Mlp:
    @R.function
    def main(x: R.Tensor(("n", 8), "float32"), w: R.Tensor((8, 8), "float32")):
        with R.dataflow():
            h = R.matmul(x, R.permute_dims(w)) + R.const(1.0)
            gated = h * R.sigmoid(h)
            R.exp(x)
            y = R.nn.softmax(R.matmul(gated, w) + x)
            R.output(y)
        return y


def mlp(x, w):
    h = x @ w.T + 1
    powers = np.exp(h / (1 + np.exp(-h)) @ w + x)
    return powers / powers.sum(-1, keepdims=True)


def calls(module):
    values = [x.value for x in module["main"].bindings if isinstance(x.value, relax.Call)]
    return [x.args[0].name_hint if x.op.name == "relax.call_tir" else x.op.name for x in values]


def run(module, *args):
    return relax.VirtualMachine(relax.build(module, "interp"), tl.cpu())["main"](*args).numpy()


def test_each_product_takes_its_epilogue_and_the_softmax_stays_apart():
    fused = relax.get_pipeline()(relax.transform.BindSymbolicVars({"n": 3})(Mlp))
    first = "fused_permute_dims_matmul_add_sigmoid_multiply"
    assert calls(fused) == [first, "fused_matmul_add1", "softmax"]
    assert set(fused) == {"main", *calls(fused)}
    x, w = whole((3, 8)) / 9, whole((8, 8)) / 9
    assert_allclose(run(fused, x, w), mlp(x, w), rtol=1e-4)


def test_narrow_products_of_many_rows_share_a_kernel_on_a_cpu_alone():
    fused = relax.get_pipeline()(Mlp)
    assert len(calls(fused)) == 1
    x, w = whole((3, 8)) / 9, whole((8, 8)) / 9
    assert_allclose(run(fused, x, w), mlp(x, w), rtol=1e-4)
    with tl.target.Target("cuda"):
        assert len(calls(relax.get_pipeline()(Mlp))) == 3


def test_a_convolution_takes_its_epilogue_though_a_pool_could_inline_it():
    @R.function
    def main(x: R.Tensor(("n", 8, 32, 32), "float32"), w: R.Tensor((8, 8, 3, 3), "float32")):
        y = R.nn.max_pool2d(R.nn.relu(R.nn.conv2d(x, w, padding=1) + 1), pool_size=2, strides=2)
        return R.nn.conv2d(y, w, padding=1)

    fused = relax.get_pipeline()(tl.IRModule({"main": main}))
    assert calls(fused)[0] == "fused_conv2d_add_relu"


def test_the_context_limits_and_disables_fusion():
    with tl.transform.PassContext(config={"relax.FuseOps.max_depth": 2}):
        assert len(calls(relax.get_pipeline()(Mlp))) in range(4, 8)
    with tl.transform.PassContext(disabled_pass=["FuseOps"]):
        assert len(relax.build(Mlp, "interp").programs["main"].steps) == 8


def test_dead_code_goes_and_public_functions_stay():
    @I.ir_module
    class Module:
        @R.function(private=True)
        def helper(x: R.Tensor((2,), "int32")):
            return x + 1

        @R.function
        def other(x: R.Tensor((2,), "int32")):
            return x

        @R.function
        def main(x: R.Tensor((2,), "int32")):
            Module.helper(x)
            return -x

    live = transform.DeadCodeElimination()(Module)
    assert (set(live), calls(live)) == ({"main", "other"}, ["relax.negative"])
    assert "helper" in transform.DeadCodeElimination(["helper"])(Module)
    assert len(calls(Module)) == 2


@pytest.mark.parametrize("first", [[], [transform.LegalizeOps()]])
def test_constants_fold_unless_they_would_swell(first):
    table = whole((3, 4))

    @R.function
    def main(x: R.Tensor((4, 3), "float32")):
        swollen = R.broadcast_to(R.const(table), (9999, 3, 4))
        return x + R.permute_dims(R.const(table) * 2), swollen

    module = tl.transform.Sequential([*first, transform.FoldConstant()])(
        tl.IRModule({"main": main})
    )
    assert [name.removeprefix("relax.") for name in calls(module)] == ["broadcast_to", "add"]
    found = []
    relax.analysis.post_order_visit(module["main"], found.append)
    assert_array_equal(
        [x for x in found if isinstance(x, relax.Constant)][1].data.numpy(), table.T * 2
    )


def test_folding_leaves_a_call_on_a_tuple_that_is_not_constant():
    @R.function
    def main(x: R.Tensor((4,), "float32")):
        return R.concat(R.split(x, 2))

    assert_array_equal(
        run(transform.FoldConstant()(tl.IRModule({"main": main})), whole(4)), whole(4)
    )


def test_common_calls_merge_but_zeros_of_different_signs_do_not():
    @R.function
    def main(x: R.Tensor((2,), "float32")):
        return x * 0.0, x * 0.0, x * -0.0

    merged = transform.EliminateCommonSubexpr()(tl.IRModule({"main": main}))
    assert calls(merged) == ["relax.multiply"] * 2


def test_a_chain_takes_two_blocks_and_a_view_keeps_its_block_alive():
    @R.function
    def main(x: R.Tensor((4, 4), "float32")):
        kept = R.reshape(x @ x, (16,))
        return R.flatten(x @ x @ x @ x @ x @ x) + kept

    steps = transform.LegalizeOps(), transform.RewriteDataflowReshape()
    plan = tl.transform.Sequential([*steps, transform.StaticPlanBlockMemory()])
    values = [x.value for x in plan(tl.IRModule({"main": main}))["main"].bindings]
    blocks = [x.attrs.storage for x in values if x.op.name == "relax.call_tir"]
    assert blocks == [(0,), (1,), (2,), (1,), (2,), (1,), (None,)]
    x = whole((4, 4)) // 3
    assert_array_equal(run(main, x), (np.linalg.matrix_power(x, 6) + x @ x).ravel())


def test_a_users_rule_replaces_an_operators_kernel():
    def doubled(builder, call):
        return builder.call_te(lambda x: topi.add(x, x), call.args[0], primfunc_name_hint="twice")

    @R.function
    def main(x: R.Tensor(("n",), "float32")):
        return -R.exp(x)

    module = transform.LegalizeOps({"relax.exp": doubled})(tl.IRModule({"main": main}))
    assert calls(module) == ["twice", "negative"]
    assert_array_equal(run(module, whole(5)), -2 * whole(5))


def test_a_rule_for_no_operator_costs_a_warning():
    with pytest.warns(UserWarning, match="no operator is named 'relax.epx'"):
        transform.LegalizeOps({"relax.epx": lambda _, call: call})(Mlp)


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: transform.LegalizeOps({"relax.exp": 3})(Mlp), "must be a function"),
        (lambda: transform.LegalizeOps({"relax.exp": lambda _, x: R.sum(x)})(Mlp), "rule.*gives"),
        (lambda: transform.BindParams("main", [whole(8)]), "must be a dict"),
        (lambda: transform.BindSymbolicVars([8]), "must be a dict"),
        (lambda: transform.BindParams("add", {})(transform.LegalizeOps()(Mlp)), "is a kernel"),
        (lambda: relax.build(Mlp, params=[whole(8)]), "must be a dict"),
        (lambda: relax.build(Mlp, pipeline=3), "no pipeline"),
        (lambda: relax.PyExprVisitor().visit_expr(Mlp), "takes a relax.Function"),
    ],
)
def test_a_pass_refuses_settings_that_it_cannot_use(attempt, words):
    with pytest.raises(tl.TenloomError, match=words):
        attempt()


def test_a_pass_can_take_a_functions_name_for_a_global_var():
    assert [(x, x.name_hint) for x, _ in Mlp.functions_items()] == [("main", "main")]


def test_a_kernel_that_only_adds_to_its_output_is_refused():
    @I.ir_module
    class Module:
        @T.prim_func
        def total(A: T.Buffer(8), B: T.Buffer(1)):
            for i in range(8):
                B[0] += A[i]

        @R.function
        def main(x: R.Tensor((8,), "float32")):
            return R.call_tir(Module.total, x, R.Tensor((1,), "float32"))

    with pytest.raises(tl.DefinitionError, match="'total' updates its output 'B', but never"):
        relax.build(Module)


def test_a_reduction_over_no_axes_gets_a_gpu_schedule():
    x, builder = relax.Var("x", R.Tensor(("n",), "float32")), relax.BlockBuilder()
    with builder.function("main", [x]):
        same = builder.emit_te(
            lambda a: te.compute(a.shape, lambda i: te.sum(a[i], [], init=2.0)), x
        )
        builder.emit_func_output(-same)
    with tl.target.Target("cuda"):
        module = tl.tir.transform.DefaultGPUSchedule()(relax.get_pipeline()(builder.get()))
    main = relax.VirtualMachine(relax.build(module, "interp"), tl.cpu())["main"]
    assert_array_equal(main(whole(5)).numpy(), -2 - whole(5))


def test_a_users_mutator_rewrites_a_pattern():
    @relax.expr_functor.mutator
    class Fuser(relax.PyExprMutator):
        def visit_call_(self, call):
            call = self.visit_expr_post_order(call)
            if call.op != tl.ir.Op.get("relax.add"):
                return call
            product = self.lookup_binding(call.args[0])
            return R.ewise_fma(*product.args, call.args[1])

    @transform.function_pass(opt_level=1)
    def fuse(func, mod, ctx):
        return relax.analysis.remove_all_unused(Fuser().visit_expr(func))

    @R.function
    def main(x: R.Tensor(("n",), "float32")):
        return -x * x + x

    module = fuse(tl.IRModule({"main": main}))
    assert calls(module) == ["relax.negative", "relax.ewise_fma"]
    assert_array_equal(run(module, whole(5)), whole(5) - whole(5) ** 2)


@I.ir_module
class Mixed:
    @T.prim_func
    def by_hand(A: T.Buffer((64,), "float32"), B: T.Buffer((64,), "float32")):
        for i in T.thread_binding(64, thread="threadIdx.x"):
            B[i] = A[63 - i]

    @R.function
    def main(x: R.Tensor((64,), "float32"), y: R.Tensor(("n", 64), "float32")):
        cls = Mixed
        return y + R.call_tir(cls.by_hand, (x,), out_sinfo=R.Tensor((64,), "float32"))


def test_the_gpu_schedule_keeps_to_the_thread_limit_and_leaves_scheduled_kernels_alone():
    legal = transform.LegalizeOps()(Mixed)
    with pytest.raises(tl.TargetError, match="GPU"):
        tl.tir.transform.DefaultGPUSchedule()(legal)
    with tl.target.Target("cuda -max_num_threads=96"):
        module = tl.tir.transform.DefaultGPUSchedule()(legal)
        again = tl.tir.transform.DefaultGPUSchedule()(module)
    assert module["by_hand"] is Mixed["by_hand"] and again["add"] is module["add"]
    assert 'T.thread_binding(96, thread="threadIdx.x")' in module["add"].script()
    assert_array_equal(run(module, whole(64), whole((3, 64))), whole((3, 64)) + whole(64)[::-1])


def test_a_kernel_that_is_no_definition_gets_one_thread():
    @I.ir_module
    class Module:
        @T.prim_func
        def running(A: T.Buffer((4,)), B: T.Buffer((4,))):
            B[0] = A[0]
            for i in range(1, 4):
                B[i] = A[i] + B[i - 1]

        @R.function
        def main(x: R.Tensor((4,), "float32")):
            return R.call_tir(Module.running, x, R.Tensor((4,), "float32"))

    with tl.target.Target("cuda"):
        module = tl.tir.transform.DefaultGPUSchedule()(Module)
    assert "__global__" in relax.build(module, "cuda").get_source()
    assert_array_equal(run(module, whole(4)), whole(4).cumsum())


def test_narrowing_gives_a_kernel_of_symbolic_length_32_bit_indices():
    with tl.target.Target("cuda"):
        wide = tl.tir.transform.DefaultGPUSchedule()(transform.LegalizeOps()(Mixed))
    narrow = tl.tir.transform.ForceNarrowIndexToInt32()(wide)
    texts = [tl.lower(module["add"], target="cuda").script() for module in (wide, narrow)]
    assert ["T.kernel(index_bits=32)" in text for text in texts] == [False, True]


def test_narrowing_refuses_a_size_that_does_not_fit():
    def narrowed(*shape):
        x = relax.Var("x", R.Tensor(shape, "int8"))
        module = transform.LegalizeOps()(tl.IRModule({"main": relax.Function([x], -abs(x))}))
        return tl.tir.transform.ForceNarrowIndexToInt32()(module)

    with pytest.raises(tl.DefinitionError, match="cannot hold the number of elements in 'x'"):
        narrowed(1 << 16, 1 << 15)
    assert_array_equal(run(narrowed("n", "m"), np.int8([[-2, 3]])), [[-2, -3]])
    with pytest.raises(tl.BoundsError, match=r"32-bit indices.*2147483648"):
        run(narrowed("n", "m"), np.empty((1 << 31, 0), "int8"))


def test_narrowing_keeps_a_kernels_own_assertion():
    @I.ir_module
    class Module:
        @T.prim_func
        def copy(a: T.handle, b: T.handle):
            n = T.int64()
            A, B = T.match_buffer(a, (n,)), T.match_buffer(b, (n,))
            assert n > 2, "too short"
            for i in range(n):
                B[i] = A[i]

        @R.function
        def main(x: R.Tensor(("n",), "float32")):
            return R.call_tir(Module.copy, x, x.struct_info)

    with pytest.raises(tl.TenloomError, match="too short"):
        run(tl.tir.transform.ForceNarrowIndexToInt32()(Module), whole(2))


def test_tvms_steps_before_memory_planning_change_only_the_blocks():
    names = "DecomposeOpsForInference ToNonDataflow RemovePurityChecking CallTIRRewrite"
    plain = tl.ir.transform.Sequential([getattr(transform, x)() for x in names.split()])(Mlp)
    assert "R.dataflow" not in plain.script()
    tl.ir.assert_structural_equal(
        transform.ConvertToDataflow()(plain), transform.CanonicalizeBindings()(Mlp)
    )


def test_a_size_is_given_a_value_by_name():
    fixed = transform.BindSymbolicVars({"n": 3})(transform.LegalizeOps()(Mlp))
    assert fixed["main"].ret_struct_info == R.Tensor((3, 8), "float32")
    with pytest.raises(tl.ArgumentError, match="no graph has a size named 'rows'"):
        transform.BindSymbolicVars({"rows": 3})(Mlp)


@I.ir_module
class Nested:
    @R.function
    def main(x: R.Tensor(("n",), "float32"), y: R.Tensor(("m",), "float32")):
        return R.reshape(Nested.outer(x), ("n", 1)) * y

    @R.function(private=True)
    def outer(x: R.Tensor(("k",), "float32")):
        return -Nested.inner(x)

    @R.function(private=True)
    def inner(x: R.Tensor(("j",), "float32")):
        return x + x


@pytest.mark.parametrize(("values", "left"), [({}, 2), ({"n": 3}, 1), ({"n": "m"}, 1)])
def test_a_loaded_module_is_specialized_and_inlined_like_any_other(values, left):
    module = transform.BindSymbolicVars(values)(pickle.loads(pickle.dumps(Nested)))
    assert len(module["main"].sizes) == left
    tl.ir.assert_structural_equal(tl.script.from_source(module.script()), module)
    assert_array_equal(run(module, whole(3), whole(3)), -2 * np.outer(whole(3), whole(3)))


def test_a_graph_is_pickled_without_its_module():
    tl.ir.assert_structural_equal(pickle.loads(pickle.dumps(Mlp["main"])), Mlp["main"])


def test_a_module_is_pickled_and_names_its_functions_to_a_builder():
    builder = relax.BlockBuilder(pickle.loads(pickle.dumps(Mixed)))
    x = relax.Var("x", R.Tensor((64,), "float32"))
    with builder.function("flipped", [x]):
        builder.emit_func_output(R.call_tir(Mixed.get_global_var("by_hand"), x, x.struct_info))
    machine = relax.VirtualMachine(relax.build(builder.get(), "interp"), tl.cpu())
    assert_array_equal(machine["flipped"](whole(64)).numpy(), whole(64)[::-1])
