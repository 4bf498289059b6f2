"""Running a function of tensors on arrays, with the default schedule or as a graph."""

import numpy as np

import tenloom as tl
from tenloom import relax, te
from tenloom.arith.facts import Facts
from tenloom.arith.simplify import simplify
from tenloom.ir.index import as_index
from tenloom.ir.visit import substitute


def random(*shape, dtype="float32", seed=0):
    rng = np.random.default_rng([seed, *shape])
    if "int" in dtype:
        return rng.integers(-9, 10, shape).astype(dtype)
    return rng.standard_normal(shape).astype(dtype)


class Run:
    """`define` on placeholders for `arrays`. Extents among `symbolic` become one variable each."""

    def __init__(self, define, *arrays, symbolic=(), target="interp"):
        variables = {extent: te.var(f"n{extent}") for extent in symbolic}
        inputs = [
            te.placeholder([variables.get(n, n) for n in x.shape], x.dtype, name)
            for x, name in zip(arrays, "ABCDEFGH", strict=False)
        ]
        result = define(*inputs)
        self.tensors = list(result) if isinstance(result, list | tuple) else [result]
        self.sizes = {var: as_index(extent) for extent, var in variables.items()}
        schedule = te.create_schedule([tensor.op for tensor in self.tensors])
        self.kernel = tl.build(schedule, inputs + self.tensors, target)
        self.outputs = [np.ones(self.shape_of(x), x.dtype.numpy) for x in self.tensors]
        self.kernel(*arrays, *self.outputs)

    def shape_of(self, tensor):
        return [int(simplify(substitute(as_index(n), self.sizes), Facts())) for n in tensor.shape]


def check(define, expected, *arrays, symbolic=None, tolerance=2e-5, target="interp"):
    """Compare with `expected`, an array or a function, on constant and on symbolic shapes."""
    wanted = expected(*arrays) if callable(expected) else expected
    wanted = [np.asarray(x) for x in (wanted if isinstance(wanted, list | tuple) else [wanted])]
    if symbolic is None:
        symbolic = sorted({extent for x in arrays for extent in x.shape} - {1})
    for extents in [(), symbolic] if symbolic else [()]:
        outputs = Run(define, *arrays, symbolic=extents, target=target).outputs
        for got, want in zip(outputs, wanted, strict=True):
            np.testing.assert_allclose(got, want, tolerance, tolerance, strict=True)


def run_graph(define, *arrays, symbolic=(), target="llvm"):
    """A graph of one expression. The axes `symbolic` of its first operand have sizes by name."""
    shapes = [list(x.shape) for x in arrays]
    for axis in symbolic:
        shapes[0][axis] = f"n{axis}"
    params = [
        relax.Var(f"x{n}", relax.TensorStructInfo(shape, str(x.dtype)))
        for n, (x, shape) in enumerate(zip(arrays, shapes, strict=True))
    ]
    built = relax.build(relax.Function(params, define(*params)), target)
    return relax.VirtualMachine(built, tl.cpu())["main"](*arrays).numpy()
