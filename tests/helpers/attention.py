"""Attention in PyTorch's float64, and graphs of it."""

import re
from itertools import pairwise

import numpy as np
import pytest

import tenloom as tl
from tenloom import relax


def expected(q, k, v, bias=None):
    """On (batch, position, head, feature). A row of nothing but -inf gives zeros."""
    torch = pytest.importorskip("torch")
    q, k, v = (torch.from_numpy(x.astype("float64")).transpose(1, 2) for x in (q, k, v))
    if bias is not None:
        bias = torch.from_numpy(bias if bias.dtype == bool else bias.astype("float64"))
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(q, k, v, bias, enable_gqa=True).transpose(1, 2).numpy()


def packed(q, k, v, offsets, causal=False):
    """On (token, head, feature), in each sequence by itself."""
    result = np.zeros(q.shape)
    for start, stop in pairwise(offsets):
        if start < stop:
            seen = np.tri(stop - start, dtype=bool) if causal else None
            result[start:stop] = expected(*(x[None, start:stop] for x in (q, k, v)), seen)[0]
    return result


class Graph:
    """`define` on parameters of these shapes, which are float32 unless they come with a dtype."""

    def __init__(self, define, *shapes, target="llvm"):
        typed = [x if isinstance(x[0], tuple) else (x, "float32") for x in shapes]
        params = [relax.Var(f"x{n}", relax.TensorStructInfo(*x)) for n, x in enumerate(typed)]
        self.built = relax.build(relax.Function(params, define(*params)), target)
        self.main = relax.VirtualMachine(self.built, tl.cpu())["main"]

    def __call__(self, *arrays):
        return self.main(*map(np.ascontiguousarray, arrays)).numpy()

    @property
    def kernels(self):
        """The name of the kernel in each call."""
        return re.findall(r"^  (\w+)\(", self.built.as_text(), re.MULTILINE)
