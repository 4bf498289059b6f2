"""A window whose ends come from data, in a scope that cannot hold the whole tensor."""

import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.devices import UB, Device
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te

IMAGE = whole((40, 40))
BOXES = np.array([[0, 0, 3, 7], [31, 35, 40, 40], [5, 5, 5, 9], [9, 2, 17, 3]], "int32")


def pooling():
    """The greatest element in each box, which goes through a cache."""
    Image, Boxes = te.placeholder((40, 40), name="Image"), te.placeholder((4, 4), "int32", "Boxes")

    def peak(b):
        y, x = (te.reduce_axis((Boxes[b, n], Boxes[b, n + 2]), "yx"[n]) for n in range(2))
        return te.max(Image[y, x], axis=[y, x])

    Peak = te.compute((4,), peak, "Peak")
    s = te.create_schedule(Peak.op)
    window = s[s.cache_read(Image, UB, [Peak])]
    window.compute_at(s[Peak], Peak.op.axis[0])
    return Device(capacity=1024), s, [Image, Boxes, Peak], window


def check(kernel, boxes):
    peaks = stale(4)
    kernel(IMAGE, boxes, peaks)
    assert_array_equal(peaks, [IMAGE[t:b, x:r].max(initial=-np.inf) for t, x, b, r in boxes])


def test_an_overflow_names_both_remedies():
    _, s, args, _ = pooling()
    advice = r"(?s)Data decides the window in 'Image.local.UB'.*split.*bound_storage"
    with pytest.raises(tl.TargetError, match=advice):
        tl.build(s, args, "device")


@pytest.mark.parametrize("depth", [None, 2])
def test_a_window_of_any_size_streams_through_in_pieces(depth):
    device, s, args, window = pooling()
    _, outer, _, _ = s[args[2]].tile(*args[2].op.reduce_axis, 8, 16)
    window.compute_at(s[args[2]], outer)
    if depth:
        window.pipeline(depth)
    kernel = tl.build(s, args, "device")
    check(kernel, BOXES)
    assert device.transfers.total() == 1 + 2 + 0 + 1
    check(kernel, np.array([[0, 0, 40, 40], [1, 2, 38, 37]] * 2, "int32"))


@pytest.mark.parametrize("depth", [None, 2])
def test_a_bounded_window_is_checked_in_the_call(depth):
    _, s, args, window = pooling()
    for axis in window.op.axis:
        window.bound_storage(axis, 9)
    if depth:
        window.pipeline(depth)
    assert ".bound_storage(" in s.script()
    kernel = tl.build(*tl.ir.load_json(tl.ir.save_json([s, args])), "device")
    check(kernel, BOXES)
    with pytest.raises(tl.BoundsError, match=r"needs 10 elements along 'ax1'.*allows 9"):
        check(kernel, np.array([*BOXES[:3], [0, 0, 1, 10]], "int32"))


def test_a_bound_that_can_never_hold_is_refused():
    X = te.placeholder((8,), name="X")
    Y = te.compute((8,), lambda i: X[i] + 1, "Y")
    s = te.create_schedule(Y.op)
    Cache = s.cache_read(X, "local", [Y])
    s[Cache].bound_storage(Cache.op.axis[0], 4)
    with pytest.raises(tl.ScheduleError, match="always needs at least 8 elements"):
        tl.lower(s, [X, Y])
