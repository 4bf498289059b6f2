import itertools

import numpy as np
import pytest
from helpers.operators import Run, check, random

import tenloom as tl
from tenloom import te, topi

X = random(2, 3, 4)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("transpose", ()),
        ("transpose", ((1, -1, 0),)),
        ("expand_dims", (-1,)),
        ("expand_dims", (1,)),
        ("flip", (1,)),
        ("repeat", (3, 1)),
        ("tile", ((2, 1),)),
        ("tile", ((2, 1, 1, 3),)),
        ("reshape", ((-1,),)),
        ("reshape", ((4, 1, -1),)),
        ("reshape", ((3, 2, 2, 2),)),
        ("split", (2, -1)),
        ("split", ([1, 1, 2], 1)),
    ],
)
def test_rearrangements_match_numpy(name, arguments):
    check(lambda a: getattr(topi, name)(a, *arguments), getattr(np, name)(X, *arguments), X)


def test_units_and_empty_tensors_are_reshaped():
    check(topi.squeeze, np.squeeze, random(1, 3, 1))
    check(lambda a: topi.squeeze(a, -1), lambda a: a[..., 0], random(1, 3, 1))
    check(topi.squeeze, np.squeeze, random(1, 1))
    check(lambda a: topi.expand_dims(a, 0, 2), lambda a: a[None, None], random())
    check(lambda a: topi.reshape(a, (3, -1, 5)), np.zeros((3, 0, 5), "float32"), random(2, 0))


def test_reshape_leaves_other_axes_alone():
    n, m = te.var("n"), te.var("m")
    A = te.placeholder((n, m, 12, 5), name="A")
    assert str(topi.reshape(A, (-1, 3, 4, 5)).op.body[0]) == "A[i0 // m, i0 % m, i1 * 4 + i2, i3]"


@pytest.mark.parametrize("target", ["interp", "llvm"])
@pytest.mark.parametrize("define", [lambda a: topi.reshape(a, (-1, 2)), lambda a: topi.split(a, 2)])
def test_a_symbolic_extent_that_does_not_divide_raises_at_the_call(define, target):
    with pytest.raises(tl.BoundsError, match="'A'"):
        Run(define, random(7), symbolic=[7], target=target)


def test_joining():
    parts = random(2, 3), random(2, 0), random(2, 5)
    check(lambda *a: topi.concatenate(a, -1), np.concatenate(parts, -1), *parts)
    parts = [random(2, 3, seed=n) for n in range(3)]
    check(lambda *a: topi.stack(a, 1), np.stack(parts, 1), *parts)


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slices_are_pythons(step):
    slices = list(itertools.product([None, -9, -2, 0, 3, 2**63 - 1], repeat=2))
    expected = [random(5)[first:last:step] for first, last in slices]
    check(
        lambda a: [topi.strided_slice(a, [x], [y], [step]) for x, y in slices], expected, random(5)
    )


def test_slices_by_axis_and_by_size():
    check(lambda a: topi.strided_slice(a, [1], [3], axes=[-1]), X[..., 1:3], X)
    check(lambda a: topi.strided_slice(a, [1, 1], [-1, 1], slice_mode="size"), X[1:, 1:2], X)


def test_vast_sizes_and_strides_do_not_wrap():
    vast = 2**63 - 1
    check(lambda a: topi.strided_slice(a, [1], [vast], slice_mode="size"), X[1:], X)
    for step in vast, -vast:
        check(lambda a: topi.strided_slice(a, None, None, [step], [1]), X[:, ::step], X)


def test_layouts():
    x = random(2, 12, 5)
    by_4, by_3 = (x.reshape(2, -1, n, 5).transpose(0, 1, 3, 2).copy() for n in (4, 3))
    check(lambda a: topi.layout_transform(a, "NCW", "WNC"), x.transpose(2, 0, 1), x)
    check(lambda a: topi.layout_transform(a, "NCW", "NCW4c"), by_4, x)
    check(lambda a: topi.layout_transform(a, "NCW4c", "NCW3c"), by_3, by_4, symbolic=[2, 5])


def test_sequence_mask():
    expected = X.copy()
    expected[0, 1:] = -1
    check(lambda a, n: topi.sequence_mask(a, n, -1, 1), expected, X, np.int32([1, 9]))


def test_triangles():
    check(
        lambda a: [topi.trilu(a, 1, True), topi.trilu(a, -1, False)],
        [np.triu(X, 1), np.tril(X, -1)],
        X,
    )


@pytest.mark.parametrize("axis", [None, 1])
@pytest.mark.parametrize("mode", ["clip", "wrap"])
def test_take(mode, axis):
    picks = np.int32([[0, -1, 2, 1, 2], [30, 1, -7, 2, 0]])
    check(
        lambda a, i: topi.take(a, i, axis, mode=mode), np.take(X, picks, axis, mode=mode), X, picks
    )


@pytest.mark.parametrize(("mode", "rows"), [("clip", [1, 2, 2, 2]), ("wrap", [1, 0, 2, 0])])
def test_take_holds_no_unsigned_position_to_be_negative(mode, rows):
    picks = np.array([1, 3, 2**63, 2**64 - 1], "uint64")
    check(lambda a, i: topi.take(a, i, 1, mode=mode), X[:, rows], X, picks)


def test_take_in_batches_and_of_one_position():
    picks = np.int64([[3], [1]])
    expected = np.stack([X[0][:, [3]], X[1][:, [1]]])
    check(lambda a, i: topi.take(a, i, 2, batch_dims=1, mode="fast"), expected, X, picks)
    check(lambda a: topi.take(a, 1, 1), X[:, 1], X)


def test_a_fast_take_out_of_range_raises():
    with pytest.raises(tl.BoundsError):
        Run(lambda a, i: topi.take(a, i, 0, mode="fast"), X, np.int32([2]))


def test_gathers():
    picks = np.abs(random(2, 5, 4, dtype="int32")) % 3
    check(lambda a, i: topi.gather(a, 1, i), np.take_along_axis(X, picks, 1), X, picks)
    pairs = np.int32([[1, 0, 1], [2, 2, 0]])
    check(topi.gather_nd, X[pairs[0], pairs[1]], X, pairs, symbolic=[3, 4])
    check(
        lambda i: topi.one_hot(i, 1, 0, 3, -1, "float32"), np.eye(3, dtype="float32")[pairs], pairs
    )


@pytest.mark.parametrize(
    ("define", "text"),
    [
        (lambda a, b: topi.reshape(a, (4, 2)), "6 elements, and the new shape has 8"),
        (lambda a, b: topi.reshape(a, (4, -1)), "cannot reshape 'A'"),
        (lambda a, b: topi.reshape(b, (b.shape[0], 5)), "cannot reshape 'B'"),
        (lambda a, b: topi.reshape(a, (-1, -1)), "only one extent"),
        (lambda a, b: topi.squeeze(a, 0), "cannot squeeze axis 0 of 'A'"),
        (lambda a, b: topi.transpose(a, (0,)), "every axis of 'A'"),
        (lambda a, b: topi.concatenate([a, b]), "axis 1 of 'B'.* axis 1 of 'A'"),
        (lambda a, b: topi.layout_transform(a, "NC", "NC2c"), "cannot reshape"),
        (lambda a, b: topi.layout_transform(a, "NC", "NW"), "from 'NC' to 'NW'"),
        (lambda a, b: topi.layout_transform(a, "NC", "NCc"), "cannot read the layout"),
        (lambda a, b: topi.stack([]), "at least one"),
        (lambda a, b: topi.split(a, 2, 1), "2 equal parts"),
        (lambda a, b: topi.split(a, [2, 1], 1), "must rise"),
        (lambda a, b: topi.strided_slice(a, [0], [1], [0]), "stride .* is 0"),
        (lambda a, b: topi.einsum("ii", topi.reshape(a, (1, 6))), "axis 0 .* as long as axis 1"),
        (lambda a, b: topi.take(a, b), "position in 'B' must be an integer"),
        (lambda a, b: topi.take(a, [0, 1]), "but got a list"),
        (lambda a, b: topi.take(a, 0, mode="nan"), "'clip', 'wrap', 'fast'"),
    ],
)
def test_mistakes_are_named(define, text):
    with pytest.raises(tl.DefinitionError, match=text):
        define(te.placeholder((2, 3), name="A"), te.placeholder((te.var("n"), 4), name="B"))


@pytest.mark.parametrize("axis", [None, 1])
def test_take_counts_a_negative_position_from_the_end(axis):
    places = np.int32([-1, 0, -3, 2])
    check(lambda a, i: topi.take(a, i, axis), np.take(X, places, axis), X, places, target="llvm")


@pytest.mark.parametrize("place", [np.int32(4), np.int8(-5), np.uint64(2**64 - 1)])
def test_take_raises_for_a_position_out_of_range(place):
    with pytest.raises(tl.BoundsError, match=f"index {place.astype('int64')} is out of range"):
        Run(topi.take, random(4), place[None], target="llvm")


def test_gather_nd_pairs_its_batch_axes():
    places = np.int32([[[2, 0, 1], [1, 1, 0]]])
    check(lambda *a: topi.gather_nd(*a, batch_dims=1), X[[[0], [1]], places[0]], X, places)
