import threading

import pytest

import tenloom as tl
from tenloom.ir.transform import PassContext, Sequential, module_pass


def recorder(log, name, opt_level=0):
    return module_pass(lambda mod, ctx: log.append(name) or mod, opt_level=opt_level, name=name)


def test_the_context_chooses_which_passes_of_a_sequence_run():
    log = []
    levels = {"a": 0, "b": 3, "c": 1, "d": 4}
    sequence = Sequential([recorder(log, *pair) for pair in levels.items()])
    sequence(tl.IRModule({}))
    assert log == ["a", "c"]
    log.clear()
    with PassContext(opt_level=3, disabled_pass=["c"], required_pass=["d"]):
        sequence(tl.IRModule({}))
    assert log == ["a", "b", "d"]


def test_a_class_becomes_a_pass_with_its_own_state():
    @module_pass(opt_level=1)
    class Counting:
        def __init__(self, step):
            self.step, self.total = step, 0

        def transform_module(self, mod, ctx):
            self.total += self.step * ctx.opt_level
            return mod

    counting = Counting(5)
    Sequential([counting, counting])(tl.IRModule({}))
    assert (counting.total, counting.info.name) == (20, "Counting")


def test_instruments_see_each_pass_and_may_skip_one():
    log = []

    class Watcher:
        def should_run(self, mod, info):
            return info.name != "b"

        def run_after_pass(self, mod, info):
            log.append(f"after {info.name}")

    with PassContext(instruments=[Watcher()]):
        Sequential([recorder(log, "a"), recorder(log, "b")], name="both")(tl.IRModule({}))
    assert log == ["a", "after a", "after both"]


def test_contexts_and_targets_nest_and_belong_to_their_thread():
    elsewhere = []
    with tl.target.Target("cuda"), PassContext(opt_level=3):
        with pytest.raises(ZeroDivisionError), tl.target.Target("c"), PassContext(opt_level=0):
            assert (str(tl.target.Target.current()), PassContext.current().opt_level) == ("c", 0)
            raise ZeroDivisionError
        assert (str(tl.target.Target.current()), PassContext.current().opt_level) == ("cuda", 3)
        thread = threading.Thread(target=lambda: elsewhere.append(tl.target.Target.current()))
        thread.start()
        thread.join()
    assert elsewhere == [None]
    with pytest.raises(tl.TargetError, match="no current target"):
        tl.target.Target.current(allow_none=False)


def test_build_takes_the_current_target():
    a = tl.te.placeholder((4,))
    b = tl.te.compute((4,), lambda i: a[i] + 1)
    with tl.target.Target("c"):
        assert "#include" in tl.build(tl.te.create_schedule(b.op), [a, b]).get_source()


@pytest.mark.parametrize(
    ("mistake", "text"),
    [
        (lambda: PassContext(config={"tir.nonsense": 1}), "tir.nonsense"),
        (lambda: PassContext(disabled_pass="FuseOps"), "list of names"),
        (lambda: Sequential([print]), "not a pass"),
        (lambda: module_pass(lambda mod, ctx: None)(tl.IRModule({})), "must return"),
        (lambda: Sequential([])(3), "takes an IRModule"),
    ],
)
def test_mistakes_are_named(mistake, text):
    with pytest.raises(tl.ArgumentError, match=text):
        mistake()
