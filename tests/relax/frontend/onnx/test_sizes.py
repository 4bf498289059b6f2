"""Dimensions, shape arithmetic and broadcasting."""

import itertools

import numpy as np
import onnx
import pytest
from helpers.onnx_text import check, floats, is_built_once, operators, parsed

import tenloom as tl
from tenloom.relax.frontend.onnx import from_onnx

MOST, LEAST = 2**63 - 1, -(2**63)


def test_shape_arithmetic_leaves_only_the_reshape():
    model = parsed(
        """g (float[b, n, 12] x) => (float[] y) {
            shape = Shape(x)
            b = Gather(shape, zero)
            n = Slice(shape, one, two)
            b32 = Cast<to=6>(b)
            b64 = Cast<to=7>(b32)
            row = Unsqueeze(b64, first)
            count = Mul(row, n)
            width = Slice(shape, two, most)
            third = Div(width, three)
            asked = Concat<axis=0>(count, rest, third)
            y = Reshape(x, asked)
        }""",
        **{"zero": 0, "first": [0], "one": [1], "two": [2], "three": [3], "rest": [-1]},
        most=[MOST],
    )
    assert operators(model) == ["reshape"]
    check(model, [floats(2, 5, 12)], [floats(1, 1, 12)])


def test_a_size_that_is_multiplied_and_divided_is_itself():
    model = parsed(
        """g (float[b, n] x) => (y) {
            count = Size(x)
            b = Shape<end=1>(x)
            n = Div(count, b)
            row = ConstantOfShape(n)
            y = Add(x, row)
        }"""
    )
    assert operators(model) == ["full", "add"]


def test_sizes_that_come_through_a_convolution_and_a_slice_stay_plain():
    model = parsed(
        """g (float[1, 1, h, w] x) => (y) {
            c = Conv(x, filter)
            whole = Slice(c, zero, most, last)
            shape = Shape(whole)
            is_kept = Equal(shape, last)
            asked = Where(is_kept, zero, shape)
            same = Reshape(whole, asked)
            y = Add(same, c)
        }""",
        **{"filter": floats(1, 1, 3, 3), "zero": [0], "most": [MOST], "last": [-1]},
    )
    assert not {"stretch", "match_cast", "reshape"}.intersection(operators(model))


def test_the_expand_that_pytorch_writes_folds():
    model = parsed(
        """g (float[1, 3] x, float[n, m] like) => (float[] y) {
            n = Shape<end=1>(like)
            asked = Concat<axis=0>(n, keep)
            rank = Shape(asked)
            ones = ConstantOfShape<value=int64[1] {1}>(rank)
            kept = Mul(ones, keep)
            is_kept = Equal(asked, kept)
            shape = Where(is_kept, ones, asked)
            y = Expand(x, shape)
        }""",
        keep=[-1],
    )
    assert operators(model) == ["broadcast_to"]
    check(model, [floats(1, 3), floats(4, 2)], [floats(1, 3), floats(0, 2)])


COMPARISONS = "Equal Less LessOrEqual Greater GreaterOrEqual"
BINARY = f"Add Sub Mul Div Mod Min Max {COMPARISONS}".split()


def test_folded_sizes_have_the_values_that_kernels_would_give():
    lines = [f"y{op} = {op}(a, b)" for op in BINARY]
    lines += ["abs = Abs(a)", "neg = Neg(a)", "truth = Cast<to=9>(a)", "real = Cast<to=1>(a)"]
    lines += [f"{op.lower()} = Reduce{op}(a)" for op in ("Sum", "Prod", "Max", "Min")]
    lines += [
        "either = Xor(yLess, truth)",
        "chosen = Where(yLess, a, b)",
        "rest = Mod<fmod=1>(a, b)",
    ]
    outputs = ", ".join(line.split()[0] for line in lines)
    model = parsed(
        f"""g (float[n, m] x) => ({outputs}) {{
            shape = Shape(x)
            a = Sub(shape, four)
            b = Add(shape, turn)
            {" ".join(lines)}
        }}""",
        four=4,
        turn=[1, -9],
    )
    assert set(operators(model)) <= {"from_sizes", "astype"}
    check(model, *([floats(n, m)] for n, m in [(0, 4), (1, 7), (7, 1), (4, 8)]))


def test_integer_division_of_constants_truncates():
    model = parsed("g () => (q, r) { q = Div(a, b) r = Mod(a, b) }", a=[7, -7, 7], b=[2, 2, -2])
    assert [x.tolist() for x in tl.compile(model)()] == [[3, -3, -3], [1, 1, -1]]


def test_a_dimension_may_have_any_name_or_none():
    model = parsed("g (float[a, ?, b] x, float[a, 1, b] y) => (z) { z = Add(x, y) }")
    for value in model.graph.input:
        dimensions = value.type.tensor_type.shape.dim
        dimensions[0].dim_param, dimensions[2].dim_param = "batch size/2 + 'é'", "lambda"
    compiled = check(model, [floats(2, 3, 4), floats(2, 1, 4)])
    with pytest.raises(tl.ArgumentError, match="lambda"):
        compiled(floats(2, 3, 4), floats(2, 1, 5))
    module = from_onnx(model)
    assert tl.ir.structural_equal(tl.script.from_source(module.script()), module)


def test_either_of_two_symbolic_sizes_may_be_one():
    model = parsed(
        """g (float[a, 3] x, float[b, c] y, float[d, 1] z) => (u, v) {
            s = Add(x, y)
            t = Mul(s, x)
            u = Max(z, t, y)
            v = Sub(u, s)
        }"""
    )
    sizes = [*itertools.product((1, 4), (1, 4), (1, 3), (1, 4)), (0, 1, 3, 1), (1, 0, 1, 0)]
    compiled = check(model, *([floats(a, 3), floats(b, c), floats(d, 1)] for a, b, c, d in sizes))
    assert is_built_once(compiled)
    for a, b, c, d in (4, 5, 3, 1), (5, 4, 3, 1), (4, 4, 2, 4), (4, 4, 5, 4), (1, 4, 3, 2):
        with pytest.raises(tl.TenloomError):
            compiled(floats(a, 3), floats(b, c), floats(d, 1))


def test_the_batches_of_a_product_broadcast():
    model = parsed("g (float[a, 2, 3] x, float[b, 3, 4] y) => (z) { z = MatMul(x, y) }")
    check(model, *([floats(a, 2, 3), floats(b, 3, 4)] for a, b in [(1, 5), (5, 1), (2, 2)]))


def test_a_slice_of_a_table_is_as_long_as_its_input_and_needs_no_stretch():
    model = parsed(
        """g (float[n] x) => (y) { n = Shape(x) part = Slice(table, zero, n) y = Add(part, x) }""",
        table=floats(8),
        zero=[0],
    )
    assert "stretch" not in operators(model)
    compiled = check(model, [floats(1)], [floats(8)], [floats(0)])
    with pytest.raises(tl.TenloomError):
        compiled(floats(9))


def onnx_slice(x, start, end, step):
    """By the words of the specification, which differ from Python's for a backward step."""
    start, end = (n + len(x) if n < 0 else n for n in (start, end))
    last = len(x) - (step < 0)
    return x[[*range(min(max(start, 0), last), min(max(end, -(step < 0)), last), step)]]


def test_slices_of_a_symbolic_axis_are_clamped():
    ends = LEAST, -3, 0, 2, MOST
    cases = [(a, b, step) for a in ends for b in ends for step in (2, -1)]
    lines = " ".join(f"y{n} = Slice(x, a{n}, b{n}, axis, s{n})" for n in range(len(cases)))
    weights = {
        f"{k}{n}": [x] for n, case in enumerate(cases) for k, x in zip("abs", case, strict=True)
    }
    outputs = ", ".join(f"y{n}" for n in range(len(cases)))
    compiled = tl.compile(
        parsed(f"g (float[n] x) => ({outputs}) {{ {lines} }}", axis=[0], **weights)
    )
    for x in map(floats, (0, 1, 2, 3, 6)):
        for case, got in zip(cases, compiled(x), strict=True):
            np.testing.assert_array_equal(got, onnx_slice(x, *case), f"{case}", strict=True)


@pytest.mark.parametrize("step", [1, -2])
def test_the_ends_of_a_slice_may_be_data(step):
    text = "g (float[n] x, int64[1] a, int64[1] b) => (y) { y = Slice(x, a, b, axis, step) }"
    compiled, x = tl.compile(parsed(text, axis=[0], step=[step])), floats(5)
    assert is_built_once(compiled)
    for a, b in itertools.product([LEAST, -7, -2, 0, 3, 9, MOST], repeat=2):
        np.testing.assert_array_equal(compiled(x, [a], [b]), onnx_slice(x, a, b, step))


def test_inputs_that_only_decide_sizes_share_one_build():
    model = parsed(
        """g (float[n, 6] x, int64[3] shape, int64[2] times, int64 stop) => (a, b, c, d, e) {
            a = Reshape(x, shape)
            b = Tile(x, times)
            c = ConstantOfShape(times)
            d = Range(start, stop, step)
            e = Expand(column, times)
        }""",
        start=2,
        step=3,
        column=floats(2, 1),
    )
    calls = ([0, -1, 2], [2, 3], 9), ([4, 3, 2], [1, 0], -5), ([-1, 6, 1], [2, 1], 3)
    compiled = check(model, *([floats(4, 6), *call] for call in calls))
    assert is_built_once(compiled)
    for shape, times in ([5, 3, 2], [1, 1]), ([-1, 5, 1], [1, 1]), ([-1, -1, 1], [1, 1]):
        with pytest.raises(tl.TenloomError):
            compiled(floats(4, 6), shape, times, 3)
    for times in [3, 1], [2, -1]:
        with pytest.raises(tl.TenloomError):
            compiled(floats(4, 6), [4, 6, 1], times, 3)


def test_the_constant_parts_of_a_computed_shape_stay_constant():
    model = parsed(
        """g (float[n] x, int64[1] rows) => (y) {
            shape = Concat<axis=0>(rows, others)
            y = Reshape(x, shape)
        }""",
        others=[-1, 4],
    )
    assert check(model, [floats(24), [3]], [floats(8), [1]]).outputs[0].shape[2] == 4


def test_a_symbolic_extent_may_come_to_minus_one():
    model = parsed(
        """g (float[12] x, float[n] like) => (y) {
            n = Shape(like)
            rows = Sub(n, two)
            shape = Concat<axis=0>(rows, two)
            y = Reshape(x, shape)
        }""",
        two=[2],
    )
    check(model, [floats(12), floats(1)], [floats(12), floats(8)])


def test_an_input_that_decides_axes_is_built_for_each_value():
    model = parsed(
        """g (float[n, 3, 2] x, int64[k] axes) => (y) {
            back = Neg(axes)
            y = ReduceSum<keepdims=0>(x, back)
        }"""
    )
    compiled = check(model, *([floats(4, 3, 2), axes] for axes in ([1], [2], [0, 1], [1])))
    assert "3 times" in repr(compiled)


def test_a_squeeze_of_every_axis_is_built_for_each_shape():
    model = parsed("g (float[n, 1, m] x) => (y) { y = Squeeze(x) }")
    check(model, [floats(2, 1, 3)], [floats(1, 1, 3)], [floats(1, 1, 1)])


def test_an_input_of_no_declared_rank_takes_any():
    model = parsed("g (float[] x) => (y) { y = Relu(x) }")
    check(model, [floats(2, 3)], [floats(4)])


def test_axes_that_come_from_the_data_are_refused():
    model = parsed(
        """g (float[n, 300] x) => (y) {
            k = ArgMax<keepdims=0>(x)
            j = ReduceMin(k)
            y = ReduceSum(x, j)
        }"""
    )
    with pytest.raises(tl.TenloomError, match=r"'y' \(ReduceSum\): its axes must be known"):
        tl.compile(model)


@pytest.mark.parametrize("opset", [13, 18])
def test_a_symbolic_axis_splits(opset):
    count = "<num_outputs=3>" if opset >= 18 else ""
    model = parsed(f"g (float[n] x) => (a, b, c) {{ a, b, c = Split{count}(x) }}", opset)
    compiled = check(model, [floats(6)], [floats(8 if opset >= 18 else 9)])
    if opset < 18:
        with pytest.raises(tl.TenloomError):
            compiled(floats(8))


def test_an_initializer_that_is_also_an_input_is_a_constant():
    model = parsed("g (float[2] w, float[2] x) => (y) { y = Mul(x, w) }", w=floats(2))
    assert [x.name for x in check(model, [floats(2) + 1]).inputs] == ["x"]


@pytest.mark.parametrize("places", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_initializer_is_dense(places):
    model = parsed("g (float[2, 3] x) => (y) { y = Add(x, w) }")
    values = onnx.numpy_helper.from_array(np.float32([7, 8]), "w")
    indices = onnx.numpy_helper.from_array(np.array(places))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2, 3]))
    assert tl.compile(model)(np.zeros((2, 3), "float32")).tolist() == [[0, 7, 0], [0, 0, 8]]
