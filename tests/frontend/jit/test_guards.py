"""A kernel follows what its function reads, and nothing else makes it trace again."""

import array
import contextvars
import cProfile
import functools
import gc
import itertools
import logging
import os
import random
import sys
import threading
import weakref
from collections import UserDict, defaultdict, deque
from dataclasses import asdict, dataclass
from functools import cached_property
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import tenloom as tl
from tenloom import te, tir
from tenloom.auto.building import kernels
from tenloom.driver.build import compile_flat
from tenloom.frontend.jit import decorator

SCALE = 1
ONE = np.ones(1, "float32")


@pytest.fixture
def builds(monkeypatch):
    """The kernels that are built, with none taken from the disk."""
    made = []

    def build(*args):
        made.append(weakref.ref(kernel := compile_flat(*args)))
        return kernel

    monkeypatch.setenv("TENLOOM_CACHE_MB", "0")
    monkeypatch.setattr(kernels, "compile_flat", build)
    return made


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


def set_last(values, value=2):
    values[-1] = value


def check_followed(state, read, change, builds):
    """`read` gives 1 until `change` makes it 2, and only that builds again."""
    f = tl.jit(lambda A: A * read(state), target="interp")
    assert [f(ONE) for _ in range(3)] == [1] * 3
    change(state)
    assert [f(ONE) for _ in range(3)] == [2] * 3
    assert len(builds) == 2


@pytest.mark.parametrize("size", [3, 3000, 300_000])
@pytest.mark.parametrize(
    ("make", "read", "change"),
    [
        (np.ones, lambda x: float(x[-1]), set_last),
        (lambda n: np.ones(n, object), lambda x: x[-1], set_last),
        (np.ma.ones, lambda x: x.filled(2)[-1], lambda x: set_last(x, np.ma.masked)),
        (lambda n: [1] * n, max, set_last),
        (lambda n: [[1]] * (n - 1) + [[1]], lambda x: x[-1][0], lambda x: set_last(x[-1])),
        (lambda n: dict.fromkeys(range(-1, n), 1), lambda x: x[-1], set_last),
        (lambda n: {*range(n)}, lambda x: 1 + (-1 in x), lambda x: x.add(-1)),
        (lambda n: bytearray([1]) * n, lambda x: x[-1], set_last),
        (lambda n: array.array("f", [1]) * n, lambda x: x[-1], set_last),
        (
            lambda n: tl.nd.array(np.ones(n)),
            lambda x: float(x.numpy()[-1]),
            lambda x: set_last(np.asarray(x)),
        ),
    ],
)
def test_data_of_any_size_is_followed(make, read, change, size, builds):
    check_followed(make(size), read, change, builds)


@pytest.mark.parametrize("size", [3, 300_000])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "change",
    [
        lambda w: w.detach().mul_(2),
        lambda w: w.data.fill_(2),
        lambda w: setattr(w, "data", w.data * 2),
    ],
)
def test_every_write_to_a_captured_tensor_is_seen(change, dtype, size, builds):
    torch = pytest.importorskip("torch")
    weight = torch.nn.Parameter(torch.ones(size, dtype=getattr(torch, dtype)))
    check_followed(weight, lambda w: w[-1].item(), change, builds)


def scaled_module():
    torch = pytest.importorskip("torch")

    class Scaled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = torch.nn.Parameter(torch.ones(()))
            self.layers = torch.nn.Sequential(torch.nn.LayerNorm(1, eps=1), torch.nn.Dropout(1))
            self.gains = torch.nn.ParameterList([torch.ones(())])
            self.register_buffer("table", torch.ones(300_000))

        def forward(self, X):
            return X * self.scale.item()

    return Scaled()


def load_scale(module):
    module.load_state_dict(module.state_dict() | {"scale": module.scale * 2})


@pytest.mark.parametrize(
    ("read", "change"),
    [
        (lambda m: m.scale.item(), load_scale),
        (lambda m: m(1), load_scale),
        (lambda m: m(1), lambda m: m.register_forward_hook(lambda *_: 2.0)),
        (lambda m: next(m.parameters()).item(), load_scale),
        (lambda m: m.state_dict()["scale"].item(), load_scale),
        (lambda m: m.gains[0].item(), lambda m: m.gains[0].data.add_(1)),
        (lambda m: m.layers[0].eps, lambda m: setattr(m.layers[0], "eps", 2)),
        (lambda m: 1 if m.layers[1].training else 2, lambda m: m.eval()),
        (lambda m: len(m.layers) - 1, lambda m: m.layers.append(m.layers[0])),
        (lambda m: m.table.max().item(), lambda m: m.table[-1].add_(1)),
        (lambda m: m.table.element_size() // -2 + 3, lambda m: m.half()),
        (lambda m: 1 + (m.scale.grad is not None), lambda m: m.scale.backward()),
    ],
)
def test_a_pytorch_module_is_followed(read, change, builds):
    check_followed(scaled_module(), read, change, builds)


def test_jit_sees_that_a_module_has_loaded_new_weights_and_traces_for_nothing_else():
    module, runs = scaled_module(), []
    f = tl.jit(lambda X: runs.append(1) or module(X) * module.layers[0].eps + len(module.table))
    assert f(ONE) == 300_001
    module.table.zero_()
    assert f(ONE) == 300_001 and runs == [1]
    load_scale(module)
    assert f(ONE) == f(ONE) == 300_002 and runs == [1, 1]


@functools.cache
def settings(owner):
    return SimpleNamespace(level=int(os.environ["LEVEL"]))


@dataclass
class Config:
    w1: int = 1


def set_w1(config):
    config.w1 = 2


def set_level(_):
    os.environ["LEVEL"] = "2"


def with_default(config):
    try:
        return config.later
    except AttributeError:
        return 1


def with_member(member):
    return lambda: type("Owner", (), {"get": member})()


def replace_member(member):
    return lambda owner: setattr(type(owner), "get", member)


def by_local_name(config):
    name = "w" + str(1)
    return getattr(config, name)


@pytest.mark.parametrize(
    ("make", "read", "change"),
    [
        (Config, lambda x: int(os.environ["LEVEL"]), set_level),
        (Config, lambda x: int(os.getenv("LEVEL")), set_level),
        (Config, lambda x: getattr(x, f"w{len('a')}"), set_w1),
        (Config, lambda x: int("{c.w1}".format(**{"c": x})), set_w1),
        (Config, by_local_name, set_w1),
        (Config, lambda x: sum(vars(x).values()), set_w1),
        (Config, lambda x: sum(asdict(x).values()), set_w1),
        (Config, lambda x: int(repr(x)[-2]), set_w1),
        (Config, with_default, lambda x: setattr(x, "later", 2)),
        (Config, lambda x: globals()["SCALE"], double_scale),
        (object, lambda x: settings(x).level, lambda x: setattr(settings(x), "level", 2)),
        (object, lambda x: settings(x).level, lambda x: set_level(x) or settings.cache_clear()),
        (lambda: np.poly1d([1]), lambda x: int(x(0)), lambda x: x.coeffs.fill(2)),
        (lambda: np.ones(1, [("w", "f4")])[0], lambda x: x["w"], lambda x: x.__setitem__("w", 2)),
        (with_member(staticmethod(one)), lambda x: x.get(), replace_member(staticmethod(two))),
        (with_member(property(bool)), lambda x: x.get, replace_member(property(lambda _: 2))),
        (threading.local, lambda x: getattr(x, "w1", 1), set_w1),
        (lambda: contextvars.ContextVar("x", default=1), lambda x: x.get(), lambda x: x.set(2)),
        (lambda: {"w": 1}.get, lambda x: x("w"), lambda x: x.__self__.update(w=2)),
        (lambda: [x := Config(), weakref.proxy(x)], lambda x: x[1].w1, lambda x: set_w1(x[0])),
    ],
)
def test_state_behind_a_library_is_followed(make, read, change, builds, monkeypatch):
    monkeypatch.setenv("LEVEL", "1")
    monkeypatch.setitem(globals(), "SCALE", 1)
    check_followed(make(), read, change, builds)


@pytest.mark.parametrize("read", [lambda x: int(x.read_text()), lambda x: float(np.loadtxt(x))])
def test_a_file_is_read_again(read, tmp_path, builds):
    (path := tmp_path / "level").write_text("1")
    check_followed(path, read, lambda x: x.write_text("2"), builds)


@pytest.mark.parametrize("through", ["reducer", "vectorize", "tag"])
def test_a_closure_that_only_a_library_holds_is_followed(through):
    level, k = 1, te.reduce_axis((0, 1))
    total = te.comm_reducer(lambda x, y: x + y, lambda dtype: tir.const(level - 1, dtype))
    levels = np.vectorize(lambda _: level)
    tagged = te.tag_scope("scaled")(lambda A: A * level)
    function = {
        "reducer": lambda A: te.compute((1,), lambda i: total(A[k], axis=k)),
        "vectorize": lambda A: A * float(levels(0)),
        "tag": lambda A: tagged(A),
    }[through]
    f = tl.jit(function, target="interp")
    for level in 1, 2:
        assert f(ONE) == tl.jit(function, target="interp")(ONE)
        assert through == "reducer" or f(ONE) == level


def test_a_function_under_jit_that_another_calls_with_arrays_is_followed(monkeypatch):
    inner = tl.jit(lambda A: A * SCALE, target="interp")
    outer = tl.jit(lambda A: A * float(inner(ONE)[0]), target="interp")
    assert inner(ONE) == outer(ONE) == 1
    monkeypatch.setitem(globals(), "SCALE", 2)
    assert outer(ONE) == 2


class Stepper:
    step = 0

    def current(self):
        return self.step

    def advance(self):
        self.step += 1
        return self.current()


@pytest.mark.parametrize(
    "make",
    [
        lambda: Stepper().advance,
        lambda: [3, 2, 1].pop,
        lambda: itertools.count().__next__,
        lambda: random.Random(0).random,
        lambda: np.random.default_rng(0).random,
        lambda: np.random.seed(0) or (lambda: np.random.rand()),
    ],
)
def test_a_function_that_changes_what_it_reads_runs_for_each_call(make):
    draw = make()
    expected, draw = [draw() for _ in range(3)], make()
    f = tl.jit(lambda A: A * draw(), target="interp")
    assert [f(np.ones(1)) for _ in range(3)] == expected


def test_what_is_only_counted_printed_or_measured_costs_no_trace(caplog):
    runs, counts, state = 0, [0], SimpleNamespace(big=np.ones(10**6), long=[1] * 10**5, calls=0)
    caplog.set_level(logging.INFO)

    def function(A):
        nonlocal runs
        runs += 1
        counts[0] += 1
        state.calls += 1
        print("tracing", file=sys.stderr)
        logging.getLogger(__name__).info("tracing")
        return A * state.long[-1] * (len(state.long) / state.big.shape[0]) * int(np.prod([2, 5]))

    f = tl.jit(function, target="interp")
    for n in 1, 2, 1, 2:
        state.big[0] = state.long[0] = n
        assert f(np.ones(n))[0] == 1
    assert runs == 2


def test_a_function_that_no_guard_can_follow_says_why_it_is_slow(builds):
    table = np.ones(10**6)
    f = tl.jit(lambda A: A * table[7], target="interp")
    with pytest.warns(RuntimeWarning, match=r"shape \(1000000,\).*\n.*as an argument") as caught:
        assert all(f(ONE) == 1 for _ in range(30))
    assert [x.filename for x in caught] == [__file__] and len(builds) == 1


def test_a_profiler_stays_on_and_changes_nothing(builds):
    with cProfile.Profile() as profile:
        check_followed(Config(), lambda x: x.w1, set_w1, builds)
    assert any(getattr(x.code, "co_name", "") == "set_w1" for x in profile.getstats())


def test_a_context_counts_from_when_it_is_entered_until_it_is_left(builds):
    seen = []

    @tir.transform.prim_func_pass(opt_level=0)
    def noting(function, module, context):
        seen.append(function)
        return function

    f = tl.jit(lambda X: X + 1)
    plain = f.build(ONE)
    f(ONE)
    for _ in range(2):
        with tl.transform.PassContext(config={"tir.add_lower_pass": [(1, noting)]}):
            f(ONE)
            assert len(seen) == 1 and f.build(ONE) is not plain
        with tl.transform.PassContext(opt_level=3):
            f(ONE)
        assert f.build(ONE) is plain
    assert len(builds) == 2


@pytest.mark.parametrize(
    "members", [{}, {"__eq__": lambda *_: True}, {"__eq__": lambda *_: True, "__hash__": int}]
)
@pytest.mark.slow
def test_a_method_keeps_neither_its_object_nor_its_kernels_alive(members, builds):
    @tl.jit
    def forward(self, X):
        return te.compute(X.shape, lambda i: X[i] + self.parts[0].owner.hooks["bias"]())

    kind = type("Layer", (), {"forward": forward, "bias": lambda self: self.value, **members})
    for value in range(3):
        layer = kind()
        layer.value, layer.hooks = value, {"bias": layer.bias}
        layer.parts = [SimpleNamespace(owner=layer)]
        assert layer.forward(ONE) == layer.forward(ONE) == 1 + value
        alive = weakref.ref(layer)
        del layer
        gc.collect()
        gc.collect()
        assert alive() is None and [x() for x in builds] == [None] * (value + 1)


def test_an_object_with_slots_is_let_go_and_the_next_at_its_address_is_not_taken_for_it():
    class Slotted:
        __slots__ = ("weight",)

        @tl.jit(target="interp")
        def forward(self, A):
            return A * float(self.weight[0])

    for value in range(3):
        layer = Slotted()
        layer.weight = np.full(1, value)
        assert layer.forward(ONE) == value
        alive = weakref.ref(layer.weight)
        del layer
        assert alive() is None
