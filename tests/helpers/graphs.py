"""Running a Python function of graph values on arrays."""

import numpy as np

import tenloom as tl
from tenloom import relax
from tenloom.script import from_source


def graph_of(define, *arrays, symbolic=False):
    """With `symbolic`, every axis that is longer than 2 has a size of its own."""
    params = []
    for n, x in enumerate(arrays):
        shape = [f"n{n}{axis}" if symbolic and k > 2 else k for axis, k in enumerate(x.shape)]
        params.append(relax.Var(f"x{n}", relax.TensorStructInfo(shape, str(x.dtype))))
    return relax.Function(params, relax.expr.as_value(define(*params)))


def run(define, *arrays, symbolic=False, target="llvm"):
    built = relax.build(graph_of(define, *arrays, symbolic=symbolic), target)
    device = tl.device(target)
    given = arrays if device == tl.cpu() else [tl.nd.array(x, device) for x in arrays]
    return relax.VirtualMachine(built, device)["main"](*given)


def assert_graph_gives(define, reference, *arrays, target="llvm"):
    """Both functions give several tensors. The graph is checked in both forms, and as text."""
    for symbolic in False, True:
        graph = graph_of(define, *arrays, symbolic=symbolic)
        tl.ir.assert_structural_equal(from_source(graph.script()), graph)
        results = run(define, *arrays, symbolic=symbolic, target=target)
        for got, wanted in zip(results, reference(*arrays), strict=True):
            np.testing.assert_allclose(got.numpy(), wanted, 2e-6, 2e-6, strict=True)
