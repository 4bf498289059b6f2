"""One model, called from many threads and from forked workers."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.models import SUM
from helpers.onnx_text import floats, parsed
from helpers.runtime_programs import run_script
from numpy.testing import assert_allclose
from onnx.reference import ReferenceEvaluator

import tenloom as tl
from tenloom.frontend.model import compiling

NETWORK = """network (float[n, 16, 8, w] x) => (y) {
    c = Conv<pads = [1, 1, 1, 1]>(x, filters) r = Relu(c) f = Reshape(r, shape)
    t = Transpose<perm = [0, 2, 1]>(f) q = MatMul(t, weights) s = MatMul(q, f) p = Softmax(s)
    y = MatMul(p, t) }"""
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")


def is_right_in_a_fork(check):
    """It is not if it hangs."""
    child = multiprocessing.get_context("fork").Process(target=check)
    child.start()
    child.join(30)
    child.kill()
    return child.exitcode == 0


def call_from_threads_and_forks():
    weights = {"filters": floats(16, 16, 3, 3) / 12, "weights": floats(16, 16) / 16}
    proto = parsed(NETWORK, shape=[0, 16, -1], **weights)
    model, inputs = tl.compile(proto), [floats(n % 3 + 1, 16, 8, 1 + 3 * n) for n in range(8)]
    expected = [ReferenceEvaluator(proto).run(None, {"x": x})[0] for x in inputs]

    def check(first=0, count=8):
        for n in range(first, first + count):
            assert_allclose(model(inputs[n % 8]), expected[n % 8], atol=1e-4)
            with pytest.raises(tl.ArgumentError):
                model(inputs[n % 8][:, 1:])

    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(check, n, 40) for n in range(8)]
        assert all(is_right_in_a_fork(check) for _ in range(3))
    for call in calls:
        call.result()


@pytest.mark.slow
def test_eight_threads_and_forked_workers_call_one_model_with_changing_shapes():
    script = f"""
        import runpy
        runpy.run_path({__file__!r})["call_from_threads_and_forks"]()
    """
    run_script(script, TENLOOM_NUM_THREADS="2", OPENBLAS_NUM_THREADS="1")


def test_a_fork_waits_for_a_build_at_the_call(monkeypatch):
    model, x, build = tl.compile(parsed(SUM)), floats(2, 3, 4), compiling.build
    has_begun = threading.Event()

    def announced(*args, **options):
        has_begun.set()
        return build(*args, **options)

    def check():
        assert_allclose(model(x, [1]), x.sum(1), 1e-5)

    monkeypatch.setattr(compiling, "build", announced)
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(check)
        has_begun.wait()
        assert is_right_in_a_fork(check)
    call.result()


@pytest.mark.slow
def test_a_fork_copies_the_state_as_it_is_between_two_calls():
    torch = pytest.importorskip("torch")

    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.counts = torch.nn.Buffer(torch.zeros(2**20))

        def forward(self, step):
            return self.counts.add_(step).amax() - self.counts.amin()

    model, one = tl.compile(Counter(), (torch.ones(1),)), np.ones(1, "float32")
    is_done = threading.Event()

    def check():
        assert model(one) == 0

    def work():
        while not is_done.wait(1e-5):
            check()

    check()
    with ThreadPoolExecutor(1) as pool:
        calls = pool.submit(work)
        is_right = all(is_right_in_a_fork(check) for _ in range(5))
        is_done.set()
    calls.result()
    assert is_right
