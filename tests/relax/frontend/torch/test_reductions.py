"""Reductions, products and attention, against PyTorch."""

import math
from functools import partial

import pytest

torch = pytest.importorskip("torch")
from helpers.aten import check, check_cases, tensor  # noqa: E402

aten, F = torch.ops.aten, torch.nn.functional
BLOCK, SCALAR, EMPTY = tensor(2, 3, 4), tensor(), tensor(2, 0, 4)
SPECIAL = torch.tensor([[1, math.nan, 3], [-math.inf] * 3, [2, math.inf, 2], [5, 5, 1]])

TOTALS = [torch.sum, torch.prod, torch.mean, torch.any, torch.all, torch.var, torch.std]
CHOICES = [torch.amax, torch.amin, torch.argmax, torch.argmin, torch.max, torch.min]
SCANS = [torch.cumsum, torch.cumprod, torch.softmax, torch.log_softmax]

pytestmark = pytest.mark.filterwarnings("ignore:.*degrees of freedom")


@pytest.mark.parametrize("x", [SPECIAL, SCALAR, EMPTY], ids=["special", "scalar", "empty"])
def test_along_the_last_axis(x):
    check_cases([(f, x, -1) for f in TOTALS + CHOICES + SCANS])


def test_along_all_axes_or_an_empty_one():
    cases = [(f, x) for f in TOTALS for x in (BLOCK, EMPTY)] + [(f, BLOCK) for f in CHOICES]
    check_cases(cases + [(f, EMPTY, 1) for f in TOTALS + SCANS])


def test_along_several_axes_that_stay():
    functions = [
        torch.sum,
        torch.mean,
        torch.amax,
        torch.amin,
        torch.any,
        torch.var,
        torch.var_mean,
    ]
    cases = [(partial(f, keepdim=True), BLOCK, (0, -1)) for f in [*functions, torch.logsumexp]]
    cases += [(f, BLOCK, -2, True) for f in (torch.max, torch.argmin, torch.prod)]
    cases += [(f, BLOCK, []) for f in (aten.sum.dim_IntList, aten.amax, aten.any.dims)]
    cases += [(partial(torch.argmax, keepdim=True), BLOCK), (aten.var.dim, BLOCK, [1], False)]
    check_cases(cases + [(partial(torch.var, correction=n), BLOCK, 1) for n in (0, 1.5, 3, 4)])


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.uint8, torch.int32, torch.float16, torch.float64]
)
def test_other_types(dtype):
    x = tensor(3, 5, dtype=dtype)
    functions = [torch.sum, torch.prod, torch.any, torch.amax, torch.min, torch.cumsum]
    functions += [partial(torch.sum, dtype=torch.int16), partial(torch.mean, dtype=torch.float32)]
    functions += [torch.mean, torch.var, torch.softmax] * dtype.is_floating_point
    check_cases([(f, x, 1) for f in functions])


def test_norms_and_distances():
    orders = 0, 1, 2, 3.5, math.inf
    cases = [(torch.linalg.vector_norm, BLOCK, p, -1) for p in (*orders, -math.inf)]
    cases += [(aten._cdist_forward, BLOCK, tensor(5, 4), p, None) for p in orders]
    cases += [(torch.cdist, x, x) for x in (EMPTY, EMPTY.mT.contiguous(), BLOCK)]
    cases += [(F.pdist, tensor(rows, 3), p) for rows, p in ((7, 2), (2, 1), (1, 2), (0, 2))]
    check_cases(cases)


def test_products():
    shapes = [
        ([2, 3], [3, 4]),
        ([3], [3]),
        ([5, 1, 2, 3], [4, 3, 2]),
        ([2, 0], [0, 3]),
        ([0, 2], [2]),
    ]
    cases = [(torch.matmul, tensor(*a), tensor(*b)) for a, b in shapes]
    for dtype in torch.int8, torch.int64, torch.bfloat16, torch.float64:
        a, b = tensor(2, 3, dtype=dtype), tensor(3, 4, dtype=dtype)
        cases += [(torch.mm, a, b), (torch.addmm, b[0], a, b)]
    a, b = tensor(2, 3), tensor(3, 4)
    cases += [
        (torch.bmm, BLOCK, tensor(2, 4, 5)),
        (torch.bmm, EMPTY, tensor(2, 4, 5)),
        (partial(torch.addmm, beta=0, alpha=2), torch.tensor(math.nan), a, b),
        (partial(torch.addmm, beta=-1), tensor(2, 1), a[:, :0], b[:0]),
        (partial(torch.baddbmm, beta=0.5), SCALAR, BLOCK, tensor(2, 4, 5)),
        (F.linear, BLOCK, b, a[0]),
        (F.linear, BLOCK, b[0]),
        (F.linear, EMPTY, b, a[0]),
        (partial(torch.addbmm, alpha=2), SCALAR, BLOCK, tensor(2, 4, 5)),
        (F.bilinear, a, tensor(2, 4), BLOCK, a[:, 0]),
        (torch.outer, a[0], b[0]),
        (partial(torch.einsum, "...ij,jk->...ki"), a, b),
        (partial(torch.einsum, "ij,jk,ljk"), a, b, BLOCK),
        (F.embedding, torch.tensor([[2, 0], [1, 1]]), b),
        (F.embedding, torch.tensor(1), b),
        (F.embedding, torch.zeros(0, dtype=torch.int32), b),
    ]
    check_cases(cases)


def test_attention():
    q, k, v = tensor(2, 4, 3, 8), tensor(2, 4, 5, 8), tensor(2, 4, 5, 6)
    attend, seen = F.scaled_dot_product_attention, tensor(2, 1, 3, 5, dtype=torch.bool)
    seen[0, 0, 1] = False
    check_cases(
        [
            (attend, q, k, v, seen),
            (partial(attend, scale=0.7), q, k, v, tensor(3, 5)),
            (partial(attend, is_causal=True), q, k, v),
            (partial(attend, enable_gqa=True), q, k[:, :2], v[:, :2]),
            (attend, q, k[:1, :1], v[:1, :1]),
            (attend, q[0, 0], k[0, 0], v[0, 0]),
            (attend, q[0], k[0], v[0], tensor(4, 1, 5)),
            (attend, q.expand(3, *q.shape), k[None], v[None], seen),
            (attend, q[:, :, :0], k, v),
            (attend, q.half(), k.half(), v.half()),
        ]
    )


def test_one_build_serves_every_size():
    def function(x):
        heads = x.unflatten(-1, (2, 4)).transpose(1, 2)
        mixed = F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        return mixed, x.var(1), x.mean(), x.cumsum(1), x.argmax(0), F.pdist(x[0])

    check(function, tensor(2, 5, 8), also=[(tensor(3, 17, 8),)])
