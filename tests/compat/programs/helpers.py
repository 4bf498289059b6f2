"""What tests ask of `arith`, `testing` and `contrib`, against brute force and NumPy."""

import itertools

import numpy as np
import tvm
import tvm.testing
from tvm import arith, te, tir
from tvm.contrib import random

x, y = te.var("x"), te.var("y")
analyzer = arith.Analyzer()


def at(expr, a, b):
    return int(analyzer.simplify(tir.stmt_functor.substitute(expr, {x: a, y: b})))


points = list(itertools.product(range(-3, 9), range(1, 6)))
ranges = {x: arith.IntervalSet(-3, 8), y: arith.IntervalSet(1, 5)}
for expr in (
    *(x * 6 + y * 4 + 3, (x * 2 + 1) * (y * 4 + 2), (x * 12 + 5) // 4, (x * 4 + 1) % 8),
    *(te.min(x * 6 + 1, y * 9 + 4), tir.Select(x > y, x * 4, y * 8 + 2), 7 - x * 3),
):
    values = np.array([at(expr, *point) for point in points])
    form, span = analyzer.modular_set(expr), analyzer.int_set(expr, ranges)
    assert form.coeff > 1 and not np.any((values - form.base) % form.coeff), expr
    assert span.min_value.value <= values.min() and values.max() <= span.max_value.value, expr
span = analyzer.int_set(x * 2 + y, {x: arith.IntervalSet(0, 10)})
assert analyzer.can_prove_equal(span.min_value, y)
assert analyzer.can_prove_equal(span.max_value, y + 20)

square = {x: tvm.ir.Range(-2, 5), y: tvm.ir.Range(0, 3)}
tvm.testing.check_bool_expr_is_true(x * y >= 0, square, cond=x > 0)
try:
    tvm.testing.check_bool_expr_is_true(x * y >= -3, square)
    raise SystemExit("a false claim passed")
except AssertionError as error:
    assert "x = -2, y = 2" in str(error), error

assert not tvm.testing.requires_llvm.marks() and not tvm.testing.requires_package("numpy").marks()
assert tvm.testing.requires_cudnn.marks() and tvm.testing.requires_package("no_such_one").marks()

Keys = random.randint(-2, 3, (40, 9))
Order = te.extern(
    Keys.shape,
    [Keys],
    lambda ins, outs: tir.call_packed("tvm.contrib.sort.argsort", *ins, *outs, 1, False),
)
keys, order = np.zeros((2, 40, 9), "int32")
tvm.build(te.create_schedule(Order.op), [Keys, Order])(keys, order)
assert set(keys.flat) == {-2, -1, 0, 1, 2}
assert np.array_equal(order, np.argsort(-keys, kind="stable"))

target = tvm.target.Target(tvm.target.arm_cpu("board").with_host("llvm").export())
assert (target.model, target.keys[0], target.host.kind.name) == ("board", "arm_cpu", "llvm")

print("done")
