"""The ways to pass arguments to a graph."""

import numpy as np
import pytest
from helpers.control_graphs import ROW, module_of

import tenloom as tl
from tenloom import relax
from tenloom.script import relax as R

X = np.float32([1, 2])


@pytest.fixture(scope="module", params=["llvm", "interp"])
def main(request):
    def define(_, x, self, pair):
        return x * R.astype(self, "float32") + pair[0], pair[1]

    pair = R.Tuple(R.Tensor((), "float32"), R.Shape(["k"]))
    module = module_of(define, x=ROW, self=R.Tensor((), "int8"), pair=pair)
    return relax.VirtualMachine(relax.build(module, request.param), tl.cpu())["main"]


def test_keywords_follow_positions_and_numbers_stand_for_tensors(main):
    for y, shape in main(X, 3, (1, [7])), main(X, pair=(np.float32(1), (7,)), self=np.int8(3)):
        assert (y.numpy().tolist(), shape) == ([4, 7], (7,))


@pytest.mark.parametrize(
    ("args", "named", "message"),
    [
        ([X, 3], {"x": X}, "the argument 'x' twice"),
        ([X, 3], {"pear": 0}, "'pear' but takes only x, self, pair"),
        ([X], {"self": 3}, "lacks the argument 'pair'"),
        ([X, 3, 1], {}, "takes 2 arguments .* but got a int"),
        ([X, 128, (1, [7])], {}, r"\('self'\) of 'main' must be from -128 to 127"),
        ([X, 1.0, (1, [7])], {}, "must be a scalar int8"),
        ([X, 1, (1e99, [7])], {}, "must fit in float32"),
        ([X, 1, (1, np.zeros((7, 0), bool))], {}, "must be a tuple of integers"),
    ],
)
def test_a_wrong_call_is_refused(main, args, named, message):
    with pytest.raises(tl.ArgumentError, match=message):
        main(*args, **named)


def test_the_flat_call_gives_numpys_arrays_and_uses_the_callers_labels(main):
    flat = main.flat(["input 'tokens'", "the scale", "the bias", "the size"])
    y, shape = flat(X, 3, 1, [7])
    assert type(y) is np.ndarray and (y.tolist(), shape) == ([4, 7], (7,))
    with pytest.raises(tl.ArgumentError, match=r"^input 'tokens' must have dtype float32"):
        flat(X.astype("int32"), 3, 1, [7])


def test_an_unaligned_array_is_taken(main):
    x = np.ndarray(2, "float32", bytearray(9), 1)
    x[:] = X
    assert main(x, 1, (0, [0]))[0].numpy().tolist() == [1, 2]
