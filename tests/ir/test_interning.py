"""Equal expressions are one object, and the table of them holds none alive."""

import gc
import sys
import weakref

from tenloom.ir.expr import Add, Mul, Var


def test_an_expression_that_died_does_not_hold_its_operands():
    x = Var("x")
    square = Mul(x, x)
    total, watch = Add(square, x), weakref.ref(square)
    assert Add(Mul(x, x), x) is total
    del square, total
    assert watch() is None


def test_no_python_runs_when_an_expression_dies_so_ctrl_c_is_not_lost():
    x, events = Var("x"), []
    total = Add(Mul(x, x), x)
    gc.collect()
    sys.setprofile(lambda frame, event, _: events.append(event))
    del total
    sys.setprofile(None)
    assert "call" not in events


def test_an_expression_made_again_while_it_dies_stays_unique():
    x, again = Var("x"), []
    square = Mul(x, x)
    # The newest callback runs first: the node is dead, and its entry is still in the table.
    watch = weakref.ref(square, lambda _: again.append(Mul(x, x)))
    del square
    assert watch() is None and Mul(x, x) is again[0]
