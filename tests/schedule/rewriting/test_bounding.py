import numpy as np
import pytest
from helpers.operators import random
from numpy.testing import assert_allclose

import tenloom as tl
from tenloom import te

X, Keep = te.placeholder((11, 23), name="X"), te.placeholder((11, 23), "bool", name="Keep")
x, keep = random(11, 23), np.tri(11, 23, 2, bool) & (random(11, 23, seed=1) > 0)


def total(term):
    k = te.reduce_axis((0, 23), "k")
    return te.compute((11,), lambda i: te.sum(term(i, k), k), "Total")


def run(schedule, Total):
    kernel, out = tl.build(schedule, [X, Keep, Total], "interp"), np.empty(11, "float32")
    kernel(x, keep, out)
    return out, kernel.stats.stores["Total"] - 11


@pytest.mark.parametrize(("factor", "terms"), [(1, 2 * 11), (4, 4 * 5 + 4 * 5 + 3 * 4)])
def test_a_block_of_rows_takes_the_least_range_that_has_all_its_terms(factor, terms):
    Total = total(lambda i, k: te.if_then_else(te.all(i <= k, k < i + 2), X[i, k], 0))
    s = te.create_schedule(Total.op)
    s.bound_terms(Total, Total.op.axis[0], factor)
    out, count = run(s, Total)
    assert_allclose(out, x.diagonal() + x.diagonal(1), atol=1e-6)
    assert count == terms


def test_a_mask_that_is_data_is_scanned_only_when_asked():
    Total = total(lambda i, k: te.if_then_else(Keep[i, k], X[i, k], 0))
    s = te.create_schedule(Total.op)
    with pytest.raises(tl.ScheduleError, match="needs scan=True"):
        s.bound_terms(Total)
    s.bound_terms(Total, scan=True)
    out, count = run(s, Total)
    assert_allclose(out, (x * keep).sum(1), atol=1e-6)
    assert count == sum(np.ptp(np.flatnonzero(row)) + 1 if row.any() else 23 for row in keep)


def test_a_factor_of_zero_is_no_mask_since_the_other_may_be_nan():
    Total = total(lambda i, k: te.if_then_else(k <= i, X[i, k], 0) * X[0, k])
    with pytest.raises(tl.ScheduleError, match="cannot bound the terms of 'Total'"):
        te.create_schedule(Total.op).bound_terms(Total)


def test_a_read_that_only_a_row_s_own_range_keeps_inside_stays_guarded():
    def element(i):
        k = te.reduce_axis((i, 2 * i), "k")
        return te.sum(X[i, k] * X[k - i, 0], k)

    Total = te.compute((11,), element, "Total")
    s = te.create_schedule(Total.op)
    s.bound_terms(Total, Total.op.axis[0], 4)
    _, inner = s[Total].split(Total.op.axis[0], 4)
    s[Total].reorder(Total.op.reduce_axis[0], inner)
    want = [x[i, i : 2 * i] @ x[:i, 0] for i in range(11)]
    assert_allclose(run(s, Total)[0], want, atol=1e-5)
