"""Compare functions with PyTorch, through its importer. Import it after `importorskip("torch")`."""

import torch
from torch.utils import _pytree as pytree

import tenloom as tl
from tenloom import relax
from tenloom.relax.frontend.torch import from_exported_program
from tenloom.relax.frontend.torch.tensors import as_array

TOLERANCES = {torch.float16: 2e-3, torch.bfloat16: 2e-2, torch.float32: 1e-5, torch.float64: 1e-9}


_generator = torch.Generator().manual_seed(0)


def tensor(*shape, dtype=torch.float32):
    """Normal floats, bools, or small integers."""
    values = torch.randn(shape, generator=_generator)
    if dtype.is_floating_point:
        return values.to(dtype)
    return values > 0 if dtype == torch.bool else (values * 4).long().to(dtype)


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def exported(function, *args, dynamic=False):
    """With `dynamic`, every axis of the tensors that is longer than 1 is symbolic if it can be."""
    module = function if isinstance(function, torch.nn.Module) else Function(function)
    args = pytree.tree_map(torch.clone, args)
    shapes = torch.export.ShapesCollection()
    for x in pytree.tree_leaves(args) if dynamic else ():
        shapes[x] = {n: torch.export.Dim.AUTO for n in range(x.ndim) if x.shape[n] > 1}
    return torch.export.export(module, args, dynamic_shapes=shapes)


def built(program):
    """A function from the program's tensors to a flat list of those that it gives."""
    main = relax.VirtualMachine(relax.build(from_exported_program(program), "llvm"), tl.cpu())[
        "main"
    ]

    def call(*args):
        arrays = [as_array(x.contiguous()) for x in pytree.tree_leaves(args)]
        return [torch.from_dlpack(x) for x in main(*arrays)]

    return call


def assert_same(got, expected, tolerance=None, name="the result"):
    """Equal types and shapes, equal integers, and close floats. NaN equals NaN."""
    pairs = zip(pytree.tree_leaves(got), pytree.tree_leaves(expected), strict=True)
    for n, (x, y) in enumerate(pairs):
        y = y if isinstance(y, torch.Tensor) else torch.tensor(y, dtype=x.dtype)
        limit = (tolerance or TOLERANCES[y.dtype]) if y.is_floating_point() else 0
        torch.testing.assert_close(
            x, y, rtol=limit, atol=limit, equal_nan=True, msg=lambda text: f"{name} [{n}]: {text}"
        )


def check(function, *args, also=(), tolerance=None):
    """Compare a function of tensors with PyTorch. `also` has other arguments for the same build,
    whose sizes are then symbolic. The function may give any nest of tensors, so many cases can
    share one graph."""
    call = built(exported(function, *args, dynamic=bool(also)))
    for inputs in args, *also:
        with torch.no_grad():
            expected = function(*pytree.tree_map(torch.clone, inputs))
        expected = [x for x in pytree.tree_leaves(expected) if x is not None]
        assert_same(call(*inputs)[: len(expected)], expected, tolerance)


def check_cases(cases, tolerance=None):
    """Compare each `(function, *args)` with PyTorch, in one graph. Only tensors become inputs."""
    leaves, spec = pytree.tree_flatten([case[1:] for case in cases])
    tensors = [x for x in leaves if isinstance(x, torch.Tensor)]

    def every(*given):
        rest = iter(given)
        args = spec.unflatten([next(rest) if isinstance(x, torch.Tensor) else x for x in leaves])
        results = [case[0](*own) for case, own in zip(cases, args, strict=True)]
        return [[x for x in pytree.tree_leaves(y) if x is not None] for y in results]

    got, faults = iter(built(exported(every, *tensors))(*tensors)), []
    for n, (case, expected) in enumerate(
        zip(cases, every(*map(torch.clone, tensors)), strict=True)
    ):
        shown = pytree.tree_map_only(torch.Tensor, lambda x: f"{x.dtype}{[*x.shape]}", case[1:])
        try:
            assert_same(
                [next(got) for _ in expected], expected, tolerance, f"case {n}, {case[0]}{shown}"
            )
        except AssertionError as fault:
            faults.append(str(fault))
    assert not faults, "\n\n".join(faults)
