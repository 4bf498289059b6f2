"""If, Loop and Scan, and selections by data, on more than ONNX's own cases."""

import numpy as np
import pytest
from helpers.onnx_text import check, floats, is_built_once, parsed

import tenloom as tl


def runtime(model):
    """ONNX's own evaluator does not stack every scan output as the specification says."""
    return pytest.importorskip("onnxruntime").InferenceSession(model.SerializeToString())


def test_branches_see_outer_values_and_may_differ_in_size():
    model = parsed(
        """g (float[n, 3] x, bool[1] flag) => (float[?, 3] z) {
            h = MatMul(x, w)
            y = If(flag) <
                then_branch = a () => (float[?, 3] p) { p = Concat<axis = 0>(h, x) },
                else_branch = b () => (float[?, 3] q) { q = MatMul(h, w) }>
            z = Relu(y) }""",
        w=floats(3, 3),
    )
    calls = [(floats(n, 3), [flag]) for n in (1, 4) for flag in (True, False)]
    assert is_built_once(check(model, *calls, reference=runtime))


def test_branches_of_two_ranks_are_built_for_the_shape_that_chooses():
    model = parsed(
        """g (float[2, n] x) => (float[] z) {
            n = Shape<start = 1>(x)
            is_one = Equal(n, one)
            y = If(is_one) <
                then_branch = a () => (float[] p) { p = Squeeze(x, one) },
                else_branch = b () => (float[] q) { q = Identity(x) }>
            z = Neg(y) }""",
        one=[1],
    )
    compiled = tl.compile(model)
    for x in floats(2, 1), floats(2, 3):
        np.testing.assert_array_equal(compiled(x), -x.squeeze(), strict=True)


def test_a_loop_ends_by_its_count_or_its_condition_and_may_grow_a_value():
    model = parsed(
        """g (int64 most, bool begins, float[n] x) => (float[?] all, float[?, n] rows) {
            last, all, rows = Loop(most, begins, x, x) <body = b (
                int64 i, bool c, float[n] y, float[?] grown
            ) => (bool goes_on, float[n] z, float[?] longer, float[n] row) {
                z = Mul(y, two)
                longer = Concat<axis = 0>(grown, z)
                step = Cast<to = 1>(i)
                row = Add(y, step)
                total = ReduceL1<keepdims = 0>(z)
                goes_on = Less(total, limit) }> }""",
        two=np.float32(2),
        limit=np.float32(1000),
    )
    calls = [(most, True, floats(n)) for most, n in [(3, 4), (99, 2), (1, 1)]]
    compiled = check(model, *calls, reference=runtime)
    for most, begins in (0, True), (-2, True), (5, False):
        grown, rows = compiled(np.array(most), np.array(begins), floats(3))
        assert grown.shape == (3,) and rows.shape == (0, 3)


def test_scan_outputs_may_have_a_size_that_only_a_trip_tells_but_it_must_not_change():
    model = parsed(
        """g (int64 most, float[n, m] x) => (float[?, ?] rows) {
            rows = Loop(most, true) <body = b (int64 i, bool c) => (bool d, float[?] positives) {
                d = Identity(c)
                row = Gather(x, i)
                is_positive = Greater(row, zero)
                positives = Compress(row, is_positive) }> }""",
        zero=np.float32(0),
        true=True,
    )
    x = np.float32([[1, -2, 3], [-4, 5, 6], [7, 8, 9]])
    compiled = check(model, (2, x), (1, x[2:]), reference=runtime)
    with pytest.raises(tl.ArgumentError, match="must be 2, but is 3"):
        compiled(np.array(3), x)


def test_a_loop_that_fills_a_sequence_is_written_out():
    model = parsed(
        """g (float[3, n] x) => (float[?, n] y) {
            empty = SequenceEmpty()
            full = Loop(three, true, empty) <body = b (int64 i, bool c, seq(float[n]) s)
            => (bool d, seq(float[n]) t) {
                d = Identity(c)
                row = Gather(x, i)
                grown = Exp(row)
                t = SequenceInsert(s, grown) }>
            y = ConcatFromSequence<axis = 0, new_axis = 1>(full) }""",
        three=3,
        true=True,
    )
    check(model, [floats(3, 2)], [floats(3, 5)], reference=runtime)


def test_a_scan_goes_along_any_axes_in_either_direction():
    model = parsed(
        """g (float[b, 4] h, float[b, t, 4] x, float[4, t] s)
        => (float[b, 4] last, float[b, 4, t] y, float[t, 4] z) {
            last, y, z = Scan(h, x, s) <num_scan_inputs = 2, scan_input_axes = [1, -1],
                scan_input_directions = [0, 1], scan_output_axes = [-1, 0],
                scan_output_directions = [1, 0],
                body = b (float[b, 4] old, float[b, 4] row, float[4] bias)
                => (float[b, 4] new, float[b, 4] copy, float[4] negated) {
                    product = MatMul(old, w)
                    total = Sum(product, row, bias)
                    new = Tanh(total)
                    copy = Identity(new)
                    negated = Neg(bias) }> }""",
        w=floats(4, 4),
    )
    calls = [(floats(b, 4), floats(b, t, 4), floats(4, t)) for b, t in [(2, 5), (1, 1), (3, 40)]]
    assert is_built_once(check(model, *calls, reference=runtime, tolerance=1e-4))


@pytest.mark.slow
def test_the_end_of_a_detector():
    model = parsed(
        """g (float[1, n, 4] boxes, float[1, 2, n] scores) => (float[?, 4] best, int64[?] labels) {
            chosen = NonMaxSuppression(boxes, scores, most, overlap, least)
            own = GatherND(scores, chosen)
            count = Shape(own)
            k = Min(count, most)
            values, order = TopK(own, k)
            rows = Gather(chosen, order)
            labels = Gather<axis = 1>(rows, one)
            places = Gather<axis = 1>(rows, outer)
            best = GatherND(boxes, places) }""",
        most=[10],
        overlap=np.float32([0.3]),
        least=np.float32([0.5]),
        one=1,
        outer=[0, 2],
    )
    calls = [(floats(1, n, 4), floats(1, 2, n)) for n in (200, 7)]
    compiled = check(model, *calls, reference=runtime)
    assert compiled(calls[1][0], calls[1][1] - 9)[0].shape == (0, 4)
