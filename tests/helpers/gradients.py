"""Checking te.gradient against central differences."""

import numpy as np
from helpers.operators import Run, random

import tenloom as tl
from tenloom import te, topi


def backward(define, *arrays, **options):
    """The run of the gradients by all float `arrays`, and the random head that it was given."""
    forward = Run(define, *arrays, **options)
    head = random(*forward.outputs[0].shape, dtype=str(forward.outputs[0].dtype), seed=99)

    def gradients(*inputs):
        *inputs, flat = inputs
        output = define(*inputs)
        strides = [int(np.prod(head.shape[n + 1 :])) for n in range(head.ndim)]
        H = te.compute(
            output.shape, lambda *i: flat[0, sum(map(te.multiply, i, strides))], name="Head"
        )
        return te.gradient(output, [x for x in inputs if x.dtype.is_float], H)

    return forward, Run(gradients, *arrays, head.reshape(1, -1), **options), head


def check_gradient(define, *arrays, symbolic=None, target="interp"):
    """Along a random direction for each input, on constant and on symbolic shapes."""
    if symbolic is None:
        symbolic = sorted({extent for x in arrays for extent in x.shape} - {1})
    for extents in [(), symbolic] if symbolic else [()]:
        forward, run, head = backward(define, *arrays, symbolic=extents, target=target)
        floats = [n for n, x in enumerate(arrays) if x.dtype.kind == "f"]
        for n, found in zip(floats, run.outputs, strict=True):
            assert found.shape == arrays[n].shape
            step, totals = random(*found.shape, dtype="float64", seed=7), []
            for size in 1e-6, -1e-6:
                moved = np.asarray(arrays[n] + size * step)
                forward.kernel(*arrays[:n], moved, *arrays[n + 1 :], *forward.outputs)
                totals.append((forward.outputs[0] * head).sum())
            slope = (totals[0] - totals[1]) / 2e-6
            np.testing.assert_allclose((found * step).sum(), slope, 1e-5, 1e-6, equal_nan=False)


def loads_of_gradient(define, *arrays):
    """How many elements the gradient by the first array reads, under the automatic schedule."""

    def slope(*inputs):
        return te.gradient(topi.sum(topi.sin(define(*inputs))), inputs[0])[0]

    args = tl.jit(slope).trace(*arrays)
    kernel = tl.build(tl.autoschedule(args[-1]), args, "interp")
    kernel(*arrays, np.empty_like(arrays[0]))
    return kernel.stats.loads.total()
