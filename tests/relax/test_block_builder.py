"""Making graphs from Python, and the mistakes that are refused there."""

import pytest
from helpers.arrays import whole
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import relax, te, topi

X = relax.Var("x", relax.TensorStructInfo(["n", 4], "float32"))


def run(builder, *args):
    return relax.VirtualMachine(relax.build(builder.get(), "interp"), tl.cpu())["main"](*args)


def test_emit_te_takes_nested_arguments_sizes_and_several_results():
    def both(parts, *, scale):
        joined = topi.concatenate(parts)
        return joined * scale["by"], topi.sum(joined, 0)

    builder = relax.BlockBuilder()
    with builder.function("main", [X]):
        pair = builder.emit_te(both, [X, X], scale={"by": X.struct_info.shape[0]})
        builder.emit_func_output([pair[1], pair[0]])
    sums, scaled = run(builder, x := whole((3, 4)))
    assert_array_equal(sums.numpy(), 2 * x.sum(0))
    assert_array_equal(scaled.numpy()[3:], 3 * x)


def test_a_kernel_takes_attributes_and_a_constant_outlives_a_variable_named_float():
    builder = relax.BlockBuilder()
    with builder.function("main", [X]):
        y = builder.emit_te(topi.negative, X, primfunc_attrs={"op_pattern": 0}, name_hint="float")
        builder.emit_func_output(relax.op.minimum(y, float("inf")))
    assert tl.script.from_source(builder.get().script())["negative"].attrs["op_pattern"] == 0


def test_a_fault_at_the_end_of_a_function_is_blamed_on_the_users_line():
    builder = relax.BlockBuilder()
    with pytest.raises(tl.DefinitionError, match="test_block_builder"), builder.function("f"):
        pass


def test_equal_kernels_get_one_name_and_others_their_own():
    builder = relax.BlockBuilder()
    with builder.function("main", [X]):
        y = builder.emit_te(topi.add, builder.emit_te(topi.add, X, 1.0), 1.0)
        builder.emit_func_output(builder.emit_te(topi.add, y, 2.0))
    assert sorted(builder.get()) == ["add", "add1", "main"]
    assert_array_equal(run(builder, whole((2, 4))).numpy(), whole((2, 4)) + 4)


def test_a_deep_expression_that_shares_its_parts_binds_each_once():
    y = X
    for _ in range(1200):
        y = relax.op.maximum(y, y)
    assert len(relax.Function([X], y).bindings) == 1200


def leaks(builder):
    with builder.dataflow():
        y = builder.emit(X + X, "y")
    builder.emit_func_output(y)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (leaks, "'y' is used outside of its dataflow block"),
        (lambda b: b.emit(X), "has no result"),
        (lambda b: b.emit_func_output(relax.Var("z", X.struct_info)), "'z' is neither a parameter"),
        (lambda b: b.emit_func_output(relax.op.zeros(["k"])), "cannot solve the size 'k'"),
        (lambda b: b.emit_te(lambda x: x + te.placeholder((4,), name="B"), X), "placeholder 'B'"),
        (lambda b: b.emit_te(lambda x: None, X), "must be tensors"),
        (lambda b: b.emit("text"), "cannot use 'text'"),
    ],
)
def test_a_malformed_function_is_refused_and_never_joins_the_module(body, message):
    builder = relax.BlockBuilder()
    with pytest.raises(tl.DefinitionError, match=message), builder.function("main", [X]):
        body(builder)
    assert "main" not in builder.get() and relax.BlockBuilder.current() is None
