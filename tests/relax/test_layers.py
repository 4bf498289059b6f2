"""Layer-like operators in a graph: as text, and with sizes that only a call can compare."""

import numpy as np
import pytest
from helpers.graphs import assert_graph_gives, graph_of, run
from helpers.operators import random

import tenloom as tl
from tenloom.relax import const
from tenloom.relax import op as R
from tenloom.relax.op.adjoints import backward


def test_an_adjoint_is_the_transpose_of_its_operator():
    def define(x, head):
        return [backward(R.nn.pad(x, [2, 1], pad_mode="replicate"), head)]

    def reference(x, head):
        return [np.bincount(np.pad(np.arange(5), (2, 1), "edge"), head).astype("float32")]

    assert_graph_gives(define, reference, random(5), random(8))


def test_an_operator_that_is_not_linear_has_no_adjoint():
    with pytest.raises(tl.DefinitionError, match=r"R\.exp is not linear"):
        graph_of(lambda x: backward(R.exp(x), x), random(5))


def test_a_box_that_is_data_is_cropped_and_resized():
    def define(x, box):
        return [R.image.crop_and_resize(x, box, [6], [0], [("extrapolation_value", 5.0)])]

    def reference(x, box):
        return [np.interp(np.linspace(*box, 6) * 8, range(9), x, right=5).astype("float32")]

    assert_graph_gives(define, reference, random(9), np.float32([0.25, 1.25]))


def test_a_recurrence_runs_backward_from_each_length():
    weight = random(2, 2)

    def define(x, lengths, first):
        return R.nn.rnn(x, const(weight), lengths, first, True, [("affine", 0.5, 1.0)])

    def reference(x, lengths, first):
        outputs, last = np.zeros_like(x), first.copy()
        for item, length in enumerate(lengths):
            for t in reversed(range(length)):
                outputs[t, item] = last[item] = (x[t, item] + last[item] @ weight) / 2 + 1
        return outputs, last

    assert_graph_gives(define, reference, random(4, 3, 2), np.int32([4, 0, 2]), random(3, 2))


def test_scales_are_compared_with_their_axis_at_the_call():
    def define(x, scale, zero):
        return [R.dequantize(x, scale, zero, 0)]

    def reference(x, scale, zero):
        return [(x - zero[:, None]) * scale[:, None]]

    x, scale, zero = random(3, 4, dtype="int8"), random(3), random(3, dtype="int8")
    assert_graph_gives(define, reference, x, scale, zero)
    with pytest.raises(tl.ArgumentError, match="dequantize"):
        run(define, x, random(4), zero, symbolic=True)


def test_patches_that_do_not_fill_the_image_are_refused_at_the_call():
    with pytest.raises(tl.TenloomError):
        run(lambda x: R.nn.fold(x, [6], 2), random(1, 2, 4), symbolic=True)


@pytest.mark.parametrize("disabled", [[], ["SplitTransposedConvolutions"]])
def test_a_transposed_convolution_of_symbolic_length_is_the_same_split_or_whole(disabled):
    weight = random(2, 2, 3)

    def define(x):
        return [R.nn.conv1d_transpose(x, const(weight), 3, [2, 1], 2, dilation=2, groups=2)]

    def reference(x):
        full = np.zeros((2, 4, 3 * x.shape[2] + 4), "float32")
        for group, output, tap in np.ndindex(weight.shape):
            pixels = full[:, 2 * group + output, 2 * tap :: 3]
            pixels[:, : x.shape[2]] += x[:, group] * weight[group, output, tap]
        return [full[..., 2:-1]]

    with tl.transform.PassContext(disabled_pass=disabled):
        assert_graph_gives(define, reference, random(2, 2, 5))
