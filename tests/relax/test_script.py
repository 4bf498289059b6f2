"""Reading graphs from text."""

import numpy as np
import pytest
from helpers.arrays import whole
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import relax, topi
from tenloom.script import from_source
from tenloom.script import ir as I
from tenloom.script import relax as R
from tenloom.script import tir as T


def run(module, *args):
    return relax.VirtualMachine(relax.build(module, "interp"), tl.cpu())["main"](*args)


@I.ir_module
class Handwritten:
    @R.function
    def main(x: R.Tensor(("n", "m"), "float32"), y: R.Tensor(("k",), "float32")):
        n, m = T.int64(), T.int64()
        cls = Handwritten
        with R.dataflow():
            x = cls.shift(x, y)
            flat = R.call_tir(cls.ravel, (x,), R.Tensor((n * m,), "float32"), R.shape([m]))
            R.output(flat)
        return flat, x

    @R.function(private=True)
    def shift(a: R.Tensor(("m", "n"), "float32"), b: R.Tensor(("n",), "float32")):
        return a + b

    @T.prim_func(private=True)
    def ravel(a: T.handle, b: T.handle, m: T.int64):
        n = T.int64()
        A, B = T.match_buffer(a, (n, m)), T.match_buffer(b, (n * m,))
        for i, j in T.grid(n, m):
            B[i * m + j] = A[i, j]


def test_graphs_call_each_other_and_kernels_and_a_block_keeps_its_names():
    tl.ir.assert_structural_equal(from_source(Handwritten.script()), Handwritten)
    flat, x = run(Handwritten, whole((2, 3)), whole(3))
    assert_array_equal(flat.numpy(), (whole((2, 3)) + whole(3)).ravel())
    assert_array_equal(x.numpy(), whole((2, 3)))
    with pytest.raises(tl.ArgumentError, match=r"'y'.* must be 3, but is 4"):
        run(Handwritten, whole((2, 3)), whole(4))


def test_closure_variables_give_sizes_types_and_weights():
    def layer(weights, dtype):
        rows = R.Tensor(("n", len(weights)), dtype)

        @R.function
        def main(x: rows) -> rows:
            a, b = R.split(x @ R.const(weights, dtype), 2, axis=1)
            return R.concat([b, a], axis=1)

        return main

    x, weights = whole((3, 4), "int32"), whole((4, 4))
    assert_array_equal(run(layer(weights, "int32"), x).numpy(), np.roll(x @ weights, 2, 1))


def test_match_cast_names_sizes_and_checks_them_at_the_call():
    @R.function
    def main(x: R.Tensor(ndim=2, dtype="float32")):
        k = T.int64()
        square = R.match_cast(x, R.Tensor((k, k), "float32"))
        return R.reshape(square, (k * k,))

    tl.ir.assert_structural_equal(from_source(main.script()), main)
    assert_array_equal(run(main, whole((3, 3))).numpy(), whole((3, 3)).ravel())
    with pytest.raises(tl.ArgumentError, match="axis 1 of 'x' must be 2, but is 3"):
        run(main, whole((2, 3)))


@pytest.mark.parametrize(
    "check",
    [
        "R.match_cast(x, R.Tensor((n, n), 'float32'))",
        "R.match_cast(R.shape_of(x), R.Shape([n, n]))",
        "R.match_cast((x,), R.Tuple(R.Tensor((n, n), 'float32')))",
    ],
)
def test_a_match_cast_is_checked_though_nothing_uses_it(check):
    main = from_source(
        f"@R.function\ndef main(x: R.Tensor(('n', 'm'), 'float32')):\n  {check}\n  return x"
    )
    tl.ir.assert_structural_equal(from_source(main.script()), main)
    assert run(main, whole((2, 2))).shape == (2, 2)
    with pytest.raises(tl.ArgumentError, match=r"axis 1 of .* must be 2, but is 3"):
        run(main, whole((2, 3)))


def test_a_size_in_text_needs_no_declaration_and_hides_no_part_of_the_script():
    n = 7

    @R.function
    def main(x: R.Tensor(("n", "T"), "float32")):
        return R.reshape(x, (T.int64(1), n, -1))

    assert run(main, whole((2, 3))).shape == (1, 2, 3)


def test_equality_compares_elements():
    @R.function
    def main(x: R.Tensor(("n",), "int32")):
        return R.tuple(x == 0, R.TupleGetItem((x, x != -x), 1))

    zeros, others = run(main, np.int32([0, 2]))
    assert (zeros.numpy().tolist(), others.numpy().tolist()) == ([True, False], [False, True])


@pytest.mark.parametrize(("depth", "factor"), [(0, 1), (1, -1), (2, 2)])
def test_a_condition_from_python_chooses_what_the_graph_holds(depth, factor):
    @R.function
    def main(x: R.Tensor(("n",), "float32")):
        if not depth:
            return x
        with R.dataflow():
            y, is_deep = -x, depth > 1
            if is_deep:
                y = x + x
            R.output(y)
        return y

    assert_array_equal(run(main, whole(3)).numpy(), factor * whole(3))


def test_emit_te_adds_kernels_to_the_module_under_names_of_their_own():
    @I.ir_module
    class Module:
        @R.function
        def main(x: R.Tensor(("n", 2), "float32")):
            doubled = R.emit_te(topi.add, x, x)
            return R.emit_te(topi.add, doubled, Module.add(x))

        @R.function
        def add(x: R.Tensor(("n", 2), "float32")):
            return R.emit_te(topi.sum, x, axis=0)

    assert set(Module) == {"main", "add", "add1", "add2", "sum"}
    tl.ir.assert_structural_equal(from_source(Module.script()), Module)
    x = whole((3, 2))
    assert_array_equal(run(Module, x).numpy(), 2 * x + x.sum(0))


@pytest.mark.parametrize(
    "values",
    [
        np.float32([0.1, -0.0, np.inf, 1e-45]),
        np.float32([np.nan]),
        np.float16([[0.1], [65504]]),
        whole(3, "bfloat16") / 7,
        np.uint64([2**64 - 1, 1]),
        np.int64(-(2**63)),
        np.array([True, False]),
        np.zeros((0, 3), "int8"),
        whole((40, 9), "float64") / 7,
    ],
)
def test_a_constant_parses_back_to_the_same_bits(values):
    copy = from_source(relax.Function([], relax.const(values)).script()).body.body.data.numpy()
    assert (copy.dtype, copy.shape, copy.tobytes()) == (
        values.dtype,
        values.shape,
        values.tobytes(),
    )


@pytest.mark.parametrize(
    ("body", "place", "message"),
    [
        ("y = R.ad(x, x)", (3, 9), "Did you mean 'add'"),
        ("y = R.nn.rleu(x)", (3, 9), "Did you mean 'relu'"),
        ("y = -R.matmul(x, x)", (3, 10), "axis 1 of 'x'"),
        ("y: R.Tensor((4, 4)) = x", (3, 8), "'y' must be"),
        ("y = x; x[0] = y", (3, 12), "tensors never change"),
        ("with R.dataflow(): y = -x", (4, 12), "'y' is used outside of its dataflow block"),
        ("for i in range(3): y = x", (3, 5), "cannot have this statement"),
        ("if x > 0: y = x", (3, 8), "choose between elements with R.where"),
        ("y = R.call_packed('f', x)", (3, 9), "through te.extern"),
        ("y = R.emit_te(abs, x)", (3, 9), "I.ir_module"),
        ("y = R.output(x)", (3, 9), "at the end of a dataflow block"),
        ("y = x.__class__", (3, 9), "cannot use the attribute"),
        ("y = R.const('!', 'int8', shape=(1,))", (3, 9), "not the Base64"),
    ],
)
def test_an_error_points_at_its_line_and_column(body, place, message):
    text = f'@R.function\ndef main(x: R.Tensor((3, 4), "float32")):\n    {body}\n    return y'
    with pytest.raises(tl.DefinitionError, match=message) as caught:
        from_source(text)
    assert (caught.value.lineno, caught.value.offset) == place


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("(x,), R.Tensor((5,), 'float32')", "the output 'B' of 'copy' must be"),
        ("(x.astype('int8'),), R.Tensor((4,), 'float32')", "given to 'copy', must be"),
        ("(x, x), R.Tensor((4,), 'float32')", "takes 2 arrays"),
        ("(x, x), []", "writes to 'B'"),
        ("(x,), R.Tensor(ndim=1)", "must give the shape and the dtype"),
    ],
)
def test_a_call_that_does_not_fit_its_kernel_is_refused(call, message):
    text = f"""
    @I.ir_module
    class Module:
        @T.prim_func
        def copy(A: T.Buffer((4,)), B: T.Buffer((4,))):
            for i in range(4):
                B[i] = A[i]

        @R.function
        def main(x: R.Tensor((4,), "float32")):
            return R.call_tir(Module.copy, {call})
    """
    with pytest.raises(tl.DefinitionError, match=message):
        from_source(text)
