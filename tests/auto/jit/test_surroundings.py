"""A kernel follows what its function reads, and nothing else makes it trace again."""

import gc
import sys
import weakref
from collections import UserDict, defaultdict, deque
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import tenloom as tl
from tenloom import te
from tenloom.auto.jit import decorator

SCALE = 1
ONE = np.ones(1, "float32")


def test_a_change_to_what_the_function_reads_is_seen(monkeypatch):
    class Layer:
        by_class, own = 1, 1

        @property
        def factor(self):
            return self.own * self.by_class

        @tl.jit
        def forward(self, A, x, by_default=1):
            taps = float(weights[0]) * options["list"][0]
            return inner(A) * (self.factor * cell * taps * by_default) * x

    inner = tl.jit(lambda A: te.compute(A.shape, lambda i: A[i] * SCALE))
    layer, cell, weights, options = Layer(), 1, np.ones(3), {"list": [1]}

    def rebind():
        nonlocal cell
        cell = 2

    changes = [
        lambda: None,
        rebind,
        lambda: monkeypatch.setitem(globals(), "SCALE", 2),
        lambda: setattr(layer, "own", 2),
        lambda: setattr(Layer, "by_class", 2),
        lambda: weights.fill(2),
        lambda: options["list"].insert(0, 2),
        lambda: options.update(list=[4]),
        lambda: setattr(Layer.forward.__wrapped__, "__defaults__", (2,)),
    ]
    for count, change in enumerate(changes):
        change()
        assert layer.forward(np.ones(2, "float32"), 3.0)[0] == 3 * 2**count


def test_a_function_runs_once_while_what_it_reads_stays_the_same():
    runs = []
    f = tl.jit(lambda A: runs.append(1) or A * SCALE)
    assert [f(np.ones(1))[0] for _ in range(3)] == [1] * 3 and runs == [1]


@pytest.mark.parametrize("given", [{}, {"scale": 1}])
def test_a_dict_that_the_function_writes_to_is_followed_in_its_other_entries(given):
    state = defaultdict(lambda: 1, runs=0, **given)

    @tl.jit(target="interp")
    def scaled(A):
        state["runs"] += 1
        return A * state["scale"]

    assert [scaled(np.ones(n))[0] for n in (1, 2, 1, 2)] == [1] * 4 and state["runs"] == 2
    state["scale"] = 2
    assert scaled(np.ones(1)) == 2


def one():
    return 1


def two():
    return 2


def scale():
    return SCALE


class Base:
    def __init__(self):
        self.made = SCALE

    def inherited(self):
        return SCALE


class Model(Base):
    def __init__(self):
        self.function, self.lazy, self.tables = one, None, {"entry": 1}
        self.mapping, self.queue = UserDict(key=1), deque([1])
        self.helper = lambda *, by_keyword=1: by_keyword

    def inherited(self):
        return super().inherited()

    def method(self):
        return 1

    def lazily(self):
        self.lazy = self.lazy or 1
        return self.lazy

    @cached_property
    def cached(self):
        return 1

    def __getattr__(self, name):
        if name not in self.tables:
            raise AttributeError(name)
        return self.tables[name]

    def __getitem__(self, key):
        return SCALE


def imported(_):
    import settings_under_test

    return settings_under_test.level


def double_scale(_):
    globals()["SCALE"] = 2


@pytest.mark.parametrize(
    ("read", "change"),
    [
        (lambda m: m.function(), lambda m: setattr(m, "function", two)),
        (lambda m: m.method(), lambda m: setattr(m, "method", two)),
        (lambda m: m.lazily(), lambda m: setattr(m, "lazy", 2)),
        (lambda m: m.cached, lambda m: setattr(m, "cached", 2)),
        (lambda m: m.entry, lambda m: m.tables.update(entry=2)),
        (lambda m: m.mapping["key"], lambda m: m.mapping.update(key=2)),
        (lambda m: m.queue[0], lambda m: m.queue.appendleft(2)),
        (lambda m: m.helper(), lambda m: m.helper.__kwdefaults__.update(by_keyword=2)),
        (lambda m: getattr(m, "later", 1), lambda m: setattr(m, "later", 2)),
        (lambda m: scale(), lambda m: setattr(scale, "__code__", two.__code__)),
        (lambda m: m.inherited(), double_scale),
        (lambda m: m[0], double_scale),
        (lambda m: Base().made, double_scale),
        (imported, lambda m: setattr(sys.modules["settings_under_test"], "level", 2)),
    ],
)
def test_each_way_to_reach_a_value_is_followed(read, change, monkeypatch):
    monkeypatch.setitem(globals(), "SCALE", 1)
    monkeypatch.setattr(scale, "__code__", scale.__code__)
    monkeypatch.setitem(sys.modules, "settings_under_test", settings := ModuleType("settings"))
    settings.level = 1
    f, model = tl.jit(lambda A, m: A * read(m), target="interp"), Model()
    assert f(ONE, model) == 1
    change(model)
    assert f(ONE, model) == 2


def test_an_equal_value_or_a_namesake_is_no_change():
    runs, state = [], SimpleNamespace(rate=0.5, sizes=(1000, 2), Out=None, written=0)

    def function(A):
        runs.append(1)
        state.written = 0
        return te.compute(A.shape, lambda i: A[i] * state.rate * state.sizes[1], name="Out")

    f = tl.jit(function, target="interp")
    for step in range(3):
        state.rate, state.sizes, state.written = float("0.5"), (int("1000"), 2), step
        state.Out = f(ONE)
    assert runs == [1]
    for state.rate in 0.0, -0.0:
        assert np.signbit(f(ONE)) == np.signbit(state.rate)


@dataclass
class Layer:
    factor: int

    @tl.jit(target="interp")
    def forward(self, A):
        return A * self.factor


def test_equal_dataclasses_are_followed_apart_and_let_go(monkeypatch):
    monkeypatch.setattr(decorator, "_MOST_KERNELS", 2)
    first, second = Layer(2), Layer(2)
    assert first.forward(ONE) == second.forward(ONE) == 2
    second.factor = 3
    assert (first.forward(ONE), second.forward(ONE)) == (2, 3)
    first = weakref.ref(first)
    assert Layer(4).forward(ONE) == 4
    gc.collect()
    assert first() is None
