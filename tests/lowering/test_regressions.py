"""Small cases of faults that the random pipelines found."""

import numpy as np
from arrays import whole
from both_targets import check

from tenloom import te


def test_rfactor_needs_no_bound_on_another_ragged_axis():
    A, Lengths = te.placeholder((4, 5), name="A"), te.placeholder((4,), "int32", "Lengths")

    def repeated(i):
        times, k = te.reduce_axis((0, Lengths[i]), "times"), te.reduce_axis((0, i + 1), "k")
        return te.sum(A[i, k], axis=[times, k])

    B = te.compute((4,), repeated, name="B")
    s = te.create_schedule(B.op)
    s.rfactor(B, B.op.reduce_axis[1])
    a, lengths = whole((4, 5)), np.array([2, 0, 9, 1], "int32")
    check(s, {A: a, Lengths: lengths}, {B: np.tril(a).sum(1) * lengths})
