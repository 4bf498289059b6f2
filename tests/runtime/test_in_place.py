"""Calls whose output is an input, or overlaps one."""

import pickle

import numpy as np
import pytest
from helpers import gpus
from helpers.operators import random
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te, topi
from tenloom.analysis.in_place import may_overwrite
from tenloom.runtime.signature import Signature

SIZE = 37


def product(W, G):
    k = te.reduce_axis((0, W.shape[1]))
    return te.compute(W.shape, lambda i, j: te.sum(G[i, k] * G[k, j], axis=k, init=W[i, j]))


def late_read(W, G):
    k = te.reduce_axis((0, 3))
    return te.compute(W.shape, lambda i, j: te.sum(W[i, j] * G[i, j], axis=k))


DEFINITIONS = {
    "step": lambda W, G: te.compute(W.shape, lambda i, j: W[i, j] * W[i, j] - G[i, j]),
    "product": product,
    "late read": late_read,
    "transpose": lambda W, G: topi.transpose(W) + G,
    "centred": lambda W, G: W - topi.max(W, axis=0) + G,
}


def defined(name, size=SIZE):
    W, G = (te.placeholder((size, size), name=x) for x in "WG")
    return [W, G, DEFINITIONS[name](W, G)]


def is_proved(schedule, args, target="llvm"):
    function = tl.lower(schedule, args, target=target)["main"]
    return may_overwrite(function, function.params[0], function.params[2])


@pytest.mark.parametrize("name", DEFINITIONS)
@pytest.mark.parametrize("target", ["llvm", "opencl"])
def test_an_output_may_be_an_input(name, target):
    device, args = gpus.opencl() if target == "opencl" else tl.cpu(), defined(name)
    kernel = tl.build(tl.autoschedule(args[2], target), args, target)
    w, g, expected = (tl.nd.array(random(SIZE, SIZE, seed=n), device) for n in range(3))
    for _ in range(2):
        kernel(w, g, expected)
        kernel(w, g, w)
        assert_array_equal(w.numpy(), expected.numpy())


@pytest.mark.parametrize("target", ["llvm", "interp"])
def test_an_output_may_overlap_an_input_in_part(target):
    args = defined("step", 4)
    kernel, g = tl.build(te.create_schedule(args[2].op), args, target), random(4, 4)
    for shift, order in (0, 1), (0, 1), (1, 1), (-3, 1), (0, -1):
        memory = random(24)
        w, out = memory[4:20].reshape(4, 4), memory[4 + shift : 20 + shift][::order].reshape(4, 4)
        expected = w * w - g
        kernel(w, g, out)
        np.testing.assert_allclose(out, expected, atol=1e-6)


@pytest.mark.parametrize("size", [SIZE, 1003, te.var("n")], ids=str)
def test_an_elementwise_update_needs_no_copy(size):
    args = defined("step", size)
    assert is_proved(te.create_schedule(args[2].op), args)
    for target in "llvm", "cuda":
        assert is_proved(tl.autoschedule(args[2], target), args, target)


def test_only_a_read_by_the_first_store_to_its_element_needs_no_copy():
    for name in "product", "late read", "transpose", "centred":
        args = defined(name)
        assert is_proved(te.create_schedule(args[2].op), args) == (name == "product")


def test_a_store_that_is_repeated_needs_a_copy():
    def twice(ins, outs):
        ib = tl.tir.ir_builder.create()
        with ib.for_range(0, 3) as start, ib.for_range(0, 4) as i:
            ib.emit(outs[0].vstore(start * 3 + i, ins[0].vload(start * 3 + i) + 1))
        return ib.get()

    W = te.placeholder((10,))
    New, w = te.extern(W.shape, [W], twice), np.zeros(10, "float32")
    tl.build(te.create_schedule(New.op), [W, New])(w, w)
    assert_array_equal(w, 1)


def test_a_proved_call_takes_the_native_way(monkeypatch):
    step, w = tl.jit(DEFINITIONS["step"]), np.full((3, 3), 2, "float32")
    step(w, np.ones_like(w), out=w)
    monkeypatch.setattr(Signature, "bind", None)
    assert_array_equal(step(w, np.ones_like(w), out=w), 8)


def test_a_kernel_from_the_cache_or_a_file_is_judged_by_its_loops():
    flip = tl.jit(lambda W: topi.flip(W))
    kernels = [flip.build(random(40))]
    flip.cache_clear()
    kernels += flip.build(random(40)), pickle.loads(pickle.dumps(kernels[0]))
    for kernel in kernels:
        w = random(40)
        kernel(w, w)
        assert_array_equal(w, random(40)[::-1])
