"""What a module writes of its own is the state of its model. Eager PyTorch is the reference."""

import copy
import pickle
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers.gpus import opencl

import tenloom as tl

torch = pytest.importorskip("torch")
assert_close, nn = torch.testing.assert_close, torch.nn


def module(forward, **buffers):
    made = type("Kept", (nn.Module,), {"forward": forward})()
    for name, value in buffers.items():
        made.register_buffer(name, value)
    return made


def follows(eager, calls, **options):
    """A model that has agreed with a module on each of some calls, and on its buffers."""
    before = copy.deepcopy(eager.state_dict())
    model = tl.compile(eager, calls[0], **options)
    assert_close(eager.state_dict(), before)
    for args in calls:
        assert_close(model(*args), eager(*args))
    for name, value in eager.named_buffers():
        if name in model.state:
            assert_close(torch.from_numpy(model.state[name]), value)
    return model


def rows(count, *shape):
    return torch.randn(count, *shape, generator=torch.Generator().manual_seed(count))


def append(self, x):
    self.log.index_copy_(0, self.count + torch.arange(x.shape[0]), x)
    self.count += x.shape[0]
    return self.log.sum(0)


def log(capacity=8):
    return module(append, log=torch.zeros(capacity, 3), count=torch.tensor(1))


@pytest.fixture(scope="module")
def built():
    return tl.compile(log(), (rows(2, 3),), symbolic={"x": {0: "n"}})


@pytest.fixture
def model(built):
    return copy.copy(built)


def test_state_is_kept_from_call_to_call_until_a_reset(model):
    for _ in range(2):
        eager = log()
        for x in rows(3, 3), rows(1, 3), rows(0, 3), rows(2, 3):
            assert_close(model(x.numpy()), eager(x).numpy())
        assert (model.state["count"], "state  " in repr(model)) == (7, True)
        model.reset()


def test_a_write_past_the_end_changes_nothing(model):
    model(rows(5, 3))
    before = model.state
    with pytest.raises(tl.BoundsError, match=r"index 8 .* 'log', of size 8"):
        model(rows(3, 3))
    np.testing.assert_equal(model.state, before)
    assert_close(model(rows(2, 3)), rows(5, 3).sum(0) + rows(2, 3).sum(0))


def saved_and_loaded(model, folder):
    model.save(folder / "log.tenloom")
    return tl.load(folder / "log.tenloom")


@pytest.mark.parametrize(
    "twin_of",
    [
        lambda model, _: copy.copy(model),
        lambda model, _: copy.deepcopy(model),
        lambda model, _: pickle.loads(pickle.dumps(model)),
        saved_and_loaded,
    ],
)
def test_a_twin_goes_on_from_the_same_state_on_its_own(model, twin_of, tmp_path):
    a, b, c = rows(3, 1, 3)
    model(a)
    twin = twin_of(model, tmp_path)
    assert_close([twin(b), model(c), twin(c)], [(a + b)[0], (a + c)[0], (a + b + c)[0]])
    twin.reset()
    assert (twin.state["count"], twin.state["log"].any(), model.state["count"]) == (1, False, 3)


def test_an_empty_cache_takes_no_room_in_a_file():
    assert len(pickle.dumps(tl.compile(log(2**18), (rows(1, 3),)))) < 2**18


def test_the_sample_of_version_2_loads():
    """It is `log()` for the interpreter, after a call with two rows of ones."""
    model = tl.load(Path(__file__).parents[2] / "data" / "model_version_2.tenloom")
    assert model(np.ones((1, 3), "float32")).tolist() == [3, 3, 3]
    model.reset()
    assert model(np.ones((1, 3), "float32")).tolist() == [1, 1, 1]


def test_a_profile_leaves_the_state_alone_even_with_room_for_only_one_call(model):
    model(rows(6, 3))
    before = model.state
    assert len(model.profile(rows(1, 3))) > 0
    np.testing.assert_equal(model.state, before)


@pytest.mark.parametrize("ones", [np.ones((1, 3), "float32"), [[1, 1, 1]]])
def test_calls_from_several_threads_take_turns(ones):
    model = tl.compile(log(2001), (rows(1, 3),))
    with ThreadPoolExecutor(4) as threads:
        totals = [int(x[0]) for x in threads.map(model, [ones] * 2000)]
    assert sorted(totals) == list(range(1, 2001))


def test_a_batch_norm_in_training_moves_its_statistics():
    norm = nn.BatchNorm1d(3).requires_grad_(False)
    model = follows(norm, [(x,) for x in rows(3, 5, 3)])
    assert set(model.state) == {"running_mean", "running_var", "num_batches_tracked"}


def test_buffers_change_all_at_once_and_old_values_stay_old():
    def rotate(self, x):
        old = self.a
        self.a, self.b, self.c = self.b, self.c + x, self.a
        return old, self.c[1:]

    a, b, c = rows(3, 4)
    follows(module(rotate, a=a, b=b, c=c), [(x,) for x in rows(4, 4)])


def test_any_tensor_that_the_module_holds_may_be_state():
    def step(self, x):
        self.unread = x * 2
        self.plain = self.plain + x
        self.parts[1].inner["sum"].add_(x)
        self.parts[0][1:] *= x[1:]
        self.pair[0].add_(1)
        with torch.no_grad():
            self.weight.mul_(2)
        return self.pair[0] * self.plain + self.parts[0] + self.parts[1].inner["sum"] + self.weight

    eager = module(step)
    eager.unread, eager.plain, first, total, weight = (x.clone() for x in rows(5, 2))
    eager.parts = [first, SimpleNamespace(inner={"sum": total})]
    eager.pair = torch.zeros(()), torch.ones(2, dtype=torch.complex64)
    eager.weight = nn.Parameter(weight, requires_grad=False)
    model = follows(eager, [(x,) for x in rows(3, 2)])
    assert set(model.state) == {"plain", "pair[0]", "parts[0]", "parts[1].inner['sum']", "weight"}


@pytest.mark.parametrize("is_exported", [False, True])
def test_state_goes_with_written_inputs_and_random_numbers(is_exported):
    def step(self, x):
        self.total += x
        x.mul_(2)
        return self.total + (torch.rand(2) > 2)

    eager, x = module(step, total=torch.zeros(2)), torch.ones(2)
    model = tl.compile(torch.export.export(eager, (x,))) if is_exported else tl.compile(eager, (x,))
    assert [model(x)[0] for _ in range(3)] == [1, 3, 7]
    assert (x[0], eager.total[0]) == (8, 0)


def test_a_module_may_write_other_buffers_at_a_length_of_one():
    def step(self, x):
        if x.shape[0] == 1:
            self.steps += 1
        else:
            self.total += x.sum()
        return append(self, x) + self.steps + self.total

    eager = module(step, **dict(log().named_buffers()), steps=torch.tensor(0), total=torch.zeros(1))
    follows(eager, [(rows(n, 3),) for n in (2, 1, 3, 1)], symbolic={"x": {0: "n"}})


def counting(self, x):
    self.position += 1
    return x * self.position


def starting(self, x):
    self.cache.copy_(self.cache + x.sum() if self.position else x[:1])
    self.position = True
    return self.cache


def lazy(self, x):
    self.hidden = x if self.hidden is None else self.hidden + x
    return self.hidden


def lazy_in_place(self, x):
    self.hidden = torch.zeros(2) if self.hidden is None else self.hidden
    return self.hidden.add_(x)


def growing(self, x):
    self.history.append(x)
    return torch.stack(self.history).sum(0)


def longer(self, x):
    self.cache = torch.cat([self.cache, x])
    return self.cache.sum()


def sharing(self, x):
    self.whole.add_(1)
    return self.part + x


def holding(forward):
    made = module(forward, cache=torch.zeros(1), whole=torch.zeros(4))
    made.position, made.hidden, made.history, made.part = 0, None, [], made.whole[2:]
    return made


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (counting, "Python value 'position'"),
        (starting, "Python value 'position'"),
        (lazy, "keeps 'hidden' from call to call"),
        (lazy_in_place, "keeps 'hidden' from call to call"),
        (growing, r"keeps 'history\[0\]' from call to call"),
        (longer, "keeps 'cache' from call to call"),
        (sharing, "'part' and 'whole' share"),
    ],
)
def test_what_cannot_be_state_is_refused_and_the_module_is_left_as_it_was(forward, message):
    eager = holding(forward)
    with pytest.raises(tl.DefinitionError, match=message):
        tl.compile(eager, (torch.ones(2),))
    assert (eager.position, eager.hidden, eager.history, len(eager.cache)) == (0, None, [], 1)


def test_a_hook_that_a_module_gives_itself_at_its_first_call_is_added_once():
    def hooking(self, x):
        if not self.position:
            self.layer.register_forward_hook(lambda layer, args, y: y + 1)
        self.position = True
        return self.layer(x)

    eager = holding(hooking)
    eager.layer = nn.Identity()
    assert_close(follows(eager, [(x,) for x in rows(2, 2)])(torch.zeros(2)), torch.ones(2))


def test_what_no_result_carries_on_from_is_not_state():
    def noting(self, x):
        self.position += 1
        self.history.append(x)
        self.hidden = torch.arange(2.0) if self.hidden is None else self.hidden
        return x + self.hidden

    assert follows(holding(noting), [(x,) for x in rows(2, 2)]).state == {}


def test_state_stays_on_a_gpu():
    opencl()
    model = follows(log(), [(x,) for x in rows(3, 2, 3)], target="opencl")
    twin = copy.copy(model)
    model.reset()
    assert (model.state["count"], twin.state["count"], model(np.ones((2, 3), "f"))[0]) == (1, 7, 2)


def test_a_c_library_and_padding_refuse_state(model, tmp_path):
    with pytest.raises(tl.ArgumentError, match="has state"):
        model.export_for_c(tmp_path / "log.o")
    with pytest.raises(tl.ArgumentError, match=r"padding= cannot apply .* writes its"):
        tl.compile(log(), (rows(2, 3),), padding="x")


def by_index(self, x, at):
    self.cache[:, :, at] = x


def by_slice(self, x, at):
    self.cache[:1, :, at[0] : at[0] + 2] = x


def by_row(self, x, at):
    self.cache[:, :, at[1]] += x[:, 0]


def by_layer(self, x, at):
    self.cache[0].index_copy_(1, at, x)
    self.cache[1, 1:][:, at, ::2] = x[1:, :, ::2] + self.cache[0, 1:, :2, 1::2]


def by_view(self, x, at):
    self.cache.view(-1, CAPACITY, 4).index_add_(1, at, torch.cat([x, x]))


def by_branch(self, x, at):
    self.cache[:, :, at] = x if at.shape[0] == 1 else 2 * x


CAPACITY = 1009


@pytest.mark.parametrize("write", [by_index, by_slice, by_row, by_layer, by_view, by_branch])
def test_a_cache_is_written_where_it_lies(write):
    def step(self, x, at):
        write(self, x, at)
        return self.cache[:, :, :9].sum(2)

    eager, counts = (
        module(step, cache=rows(2, 3, CAPACITY, 4)),
        (2, 1 + (write is not by_branch), 2),
    )
    calls = [(rows(3, n, 4), torch.arange(n) + 3 * k) for k, n in enumerate(counts)]
    symbolic = {"x": {1: "n"}, "at": {0: "n"}} if write is by_branch else None
    model = follows(eager, calls, symbolic=symbolic)
    lines = model.executables[0].as_text().splitlines()[1:]
    assert not [x for x in lines if re.match(rf" *(allocate .*{CAPACITY}|copy|commit)", x)]
    with pytest.raises(tl.BoundsError):
        model(calls[0][0], torch.tensor([CAPACITY - 1, CAPACITY]))
    assert_close(torch.from_numpy(model.state["cache"]), eager.cache)


@pytest.mark.slow
def test_a_cache_may_be_sliced_by_an_integer_that_the_caller_counts():
    def step(self, x, start):
        stop = start + x.shape[1]
        self.cache[:2, start:stop] = x
        return (x @ self.cache[:2, :stop].mT).softmax(2) @ self.cache[:2, :stop]

    calls = [(rows(2, n, 4), start) for n, start in [(5, 3), (1, 8), (3, 0), (1, 0), (1, 1)]]
    symbolic = {"x": {1: "n"}, "start": True}
    model = follows(module(step, cache=rows(3, 12, 4)), calls, symbolic=symbolic)
    for n, start in (3, 10), (1, 12):
        with pytest.raises(tl.BoundsError):
            model(rows(2, n, 4), start)


def test_an_old_value_that_is_still_needed_is_not_overwritten():
    def step(self, x, at):
        old = self.cache.clone()
        self.cache[at] = x
        self.other[at] = self.other[:1] + self.cache[at]
        return self.cache * old, old

    eager = module(step, cache=rows(5, 3), other=rows(6, 3))
    follows(eager, [(x, torch.tensor([n, 4])) for n, x in enumerate(rows(3, 2, 3))])


def test_state_may_be_parts_of_one_tensor_with_no_input_at_all():
    def step(self):
        self.low[1:] += self.high[:1]
        self.high.mul_(2)
        return self.low + self.high

    eager = module(step, both=rows(2, 2))
    eager.low, eager.high = eager.both
    follows(eager, [()] * 3)


def test_a_recurrent_layer_carries_on_from_its_last_step():
    def step(self, x):
        y, self.carried = self.layer(x, self.carried)
        return y

    eager = module(step)
    eager.layer, eager.carried = nn.LSTM(3, 4).requires_grad_(False), tuple(rows(2, 1, 2, 4))
    follows(eager, [(rows(n, 2, 3),) for n in (3, 1, 2)], symbolic={"x": {0: "n"}})
