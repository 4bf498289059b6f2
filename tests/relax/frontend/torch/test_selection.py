"""Indexing, sorting, control flow, and shapes that depend on data, against PyTorch."""

import warnings

import pytest

import tenloom as tl

torch = pytest.importorskip("torch")

from helpers.aten import built, check, check_cases, exported  # noqa: E402
from torch._higher_order_ops import map as map_rows  # noqa: E402
from torch._higher_order_ops import scan, while_loop  # noqa: E402
from torch.nn import functional as F  # noqa: E402

aten, tensor = torch.ops.aten, torch.tensor
torch.manual_seed(0)
X, EMPTY, ONE = torch.randn(3, 4, 5), torch.randn(0, 4), tensor(1.5)
WHOLE = torch.randint(4, (3, 4, 5))
ROWS, COLUMNS, NONE = tensor([[2], [-3]]), tensor([4, -1, 0, 1]), torch.zeros(0, dtype=int)
PLACES, ZERO = torch.randint(3, (2, 3, 4)), tensor(0)


def test_reading_at_positions():
    check_cases(
        [
            (lambda x, i, j: (x[i], x[i, :, j], x[:, i, j], x[..., j], x[1, i]), X, ROWS, COLUMNS),
            (lambda x, i: (x[i], x[:, i]), EMPTY, NONE),
            *[(torch.gather, X, axis, PLACES) for axis in (0, -2, -1)],
            (torch.gather, ONE, 0, ZERO),
            (torch.gather, EMPTY, 1, NONE.view(0, 2)),
            (torch.index_select, X, -1, tensor([4, 0, 4], dtype=torch.int32)),
            (torch.index_select, X, 1, ZERO),
            (torch.index_select, X, 1, NONE),
            (torch.index_select, ONE, 0, tensor([0])),
            (torch.take, X, ROWS),
            (aten._unsafe_masked_index, X, COLUMNS[:, None] < 4, [None, COLUMNS], 9),
            (torch.take_along_dim, X, PLACES[:1, :1], -1),
            (F.one_hot, PLACES, 4),
            (torch.repeat_interleave, X, 2, -2),
        ]
    )


def test_writing_at_positions():
    order, two = torch.rand(3, 4, 5).argsort(-1)[:2, :3, :4], tensor([2, 0])
    check_cases(
        [
            (aten.index_put, X, [ROWS, None, COLUMNS], X[0, :, 0], True),
            (aten.index_put, X, [None, two], X[:, :1]),
            (aten.index_put, X, [X > 0], ONE),
            (aten.index_put, X, [X[..., 0] > 0], X[0, 0], True),
            (aten.index_put, X > 0, [tensor([0, 0, 1])], X < -1, True),
            (aten.index_put, EMPTY, [NONE], ONE),
            (torch.scatter, X, -1, order, -X),
            (torch.scatter, X, 1, PLACES, 2),
            (torch.scatter, ONE, 0, ZERO, -ONE),
            (torch.scatter, X, 0, NONE, X),
            (torch.scatter_add, X.half(), -2, PLACES, X.half()),
            (lambda x, i: x.scatter(0, i, 3.0, reduce="multiply"), X, PLACES),
            (lambda x, i, y: x.index_add(-2, i, y, alpha=2), X, tensor([1, 1, 3, 1]), X),
            (torch.index_add, ONE, 0, ZERO, ONE),
            (torch.index_copy, X, 1, two, -X[:, :2]),
            (torch.index_fill, X, -1, COLUMNS, 7),
            (torch.index_fill, X, 0, NONE, ONE),
            (torch.put, X, COLUMNS, X[0, :, 0], True),
            (torch.masked_scatter, X, X[0] > 0, -X),
            (torch.masked_scatter, ONE, ONE > 0, X),
            (torch.masked_scatter, EMPTY, EMPTY > 0, EMPTY),
            (torch.diagonal_scatter, X, X[0, :, :3], 1, 0, -1),
            (torch.as_strided_scatter, X, X[0, :2, :3], (2, 3), (7, 2), 4),
        ]
    )


@pytest.mark.parametrize("x", [X, WHOLE - 2], ids=["float", "int"])
def test_scatter_reductions(x):
    def every(x, i):
        return [
            x.scatter_reduce(1, i, x.flip(0), mode, include_self=own)
            for mode in ("sum", "prod", "mean", "amax", "amin")
            for own in (True, False)
        ]

    check(every, x, PLACES)


@pytest.mark.slow
def test_sorting_and_searching():
    holed, rows = X.where(X < 1.5, torch.nan), X.sort().values
    check_cases(
        [
            *[(torch.sort, x, axis, True) for x, axis in [(X, -2), (EMPTY, 0), (ONE, 0)]],
            (
                lambda x: (x.sort(stable=True, dim=0), x.argsort(stable=True, descending=True)),
                WHOLE,
            ),
            (lambda x: (x.sort().values, x.topk(2).values, x.median(1).values, x.median()), holed),
            (lambda x: x.sort(stable=True), X > 0),
            *[(torch.topk, *case) for case in [(X, 2, -2, False), (X, 0), (EMPTY, 3), (ONE, 1)]],
            (torch.kthvalue, X, 2, 1),
            (torch.median, X, -1, True),
            (lambda x: (x.nanmedian(0).values, x.nanmedian()), X.where(X < 0.3, torch.nan)),
            (torch.mode, WHOLE, 1),
            (lambda a, b: torch.searchsorted(a, b, side="right"), rows, X),
            (lambda a, b: torch.searchsorted(a, b, sorter=a.argsort()), X, X),
            (lambda a: torch.searchsorted(a, 1.5), torch.arange(4)),
            (lambda a, b: torch.bucketize(a, b, out_int32=True), WHOLE, torch.arange(3.0)),
            (torch.bucketize, holed, rows[0, 0]),
        ]
    )


@pytest.mark.slow
def test_shapes_that_depend_on_data():
    check_cases(
        [
            *[(torch.nonzero, x) for x in (WHOLE, EMPTY, ONE, ZERO)],
            (lambda x: (torch.where(x), x.nonzero_static(size=70, fill_value=9)), WHOLE),
            (lambda x: (x[x > 0], x[:, x[0] > 0], x[x[:, 0, 0] > 9], x[x[..., 0] > 0, 1:]), X),
            (torch.masked_select, X, X[0, :, :1] > 0),
            (torch.masked_select, ONE, ONE > 0),
            (lambda x: x.unique(return_inverse=True, return_counts=True), WHOLE),
            (
                lambda x: x.unique(return_inverse=True, return_counts=True, dim=-1),
                WHOLE[:2, 0] // 2,
            ),
            (lambda x: x.unique_consecutive(return_inverse=True, return_counts=True), WHOLE),
            (lambda x: x.unique_consecutive(return_counts=True, dim=1), WHOLE[:2, 0] // 3),
            (torch.unique, EMPTY),
            (lambda x, n: x.repeat_interleave(n, -2), X, tensor([2, 0, 1, 3])),
            (lambda i, w: (i.bincount(minlength=2), i.bincount(w)), WHOLE.flatten(), X.flatten()),
        ]
    )


def test_rows_are_counted_into_bins_and_multiplied_in_groups():
    def experts(rows, weights, ends):
        return torch._grouped_mm(rows, weights, ends)

    check_cases(
        [
            (lambda x: x.histc(4, 0, 3), WHOLE.float()),
            (lambda x: (x.histc(5, -1, 0.5), x.histc(3), (x * 0).histc(3)), X),
            (
                experts,
                torch.randn(9, 8).bfloat16(),
                torch.randn(4, 8, 16).bfloat16(),
                tensor([2, 2, 8, 9]).int(),
            ),
        ]
    )


def test_selected_elements_are_changed_in_place():
    def rectified(x):
        y = x.clone()
        y[y < 0] = y[y < 0].exp()
        return y

    check(rectified, X, also=[(torch.randn(2, 7, 3),), (X.abs(),)])


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_of_embeddings(mode):
    def bags(ids, table, offsets, weights):
        weights = weights if mode == "sum" else None
        options = {"mode": mode, "per_sample_weights": weights, "include_last_offset": True}
        return (
            F.embedding_bag(ids, table, offsets, mode=mode),
            F.embedding_bag(ids, table, offsets, padding_idx=-3, **options),
            F.embedding_bag(ids.view(2, 3), table, mode=mode),
        )

    check(bags, tensor([1, 3, 3, 0, 1, 2]), X[0], tensor([0, 1, 1, 6]), torch.randn(6))


def test_the_gradient_of_an_embedding():
    backward, ids = aten.embedding_dense_backward, WHOLE[..., 0]
    cases = [(backward, X, ids, 6, -1, False), (backward, X, ids, 4, 2, True)]
    check_cases(
        [*cases, (backward, EMPTY, NONE, 3, -1, False), (backward, X[0, 0], ZERO, 2, 1, True)]
    )


def test_a_number_from_a_tensor_is_a_size_or_a_scalar_and_its_checks_are_kept():
    def prefix(x, count, scale):
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= 3)
        x = torch.cond((scale > 1).item(), torch.neg, torch.exp, (x,))
        return x[:n] * scale.item() + n, torch.ones(n, 2), x.topk(n).values

    call = built(exported(prefix, X, tensor(2), ONE))
    for n in 0, 3:
        torch.testing.assert_close(call(X, tensor(n), ONE), list(prefix(X, tensor(n), ONE)))
    with pytest.raises(tl.BoundsError, match="<= 3"):
        call(X, tensor(4), ONE)


def test_branches_by_data_and_by_size():
    def chosen(x):
        y, z = torch.cond(x.sum() > 0, lambda x: (x * 2, x[:1] + 1), lambda x: (-x, x.exp()), (x,))
        return torch.cond(x.shape[0] > 3, torch.sin, torch.cos, (y,)) + z.sum(0)

    check(lambda x: chosen(x), X.abs(), also=[(-X.abs(),), (torch.rand(6, 2, 3),)])


def test_loops():
    def loops(x, w):
        count, y = while_loop(
            lambda n, y: y.abs().sum() < 500, lambda n, y: (n + 1, y @ w + 1), (0, x)
        )
        last, rows = scan(lambda h, row: ((h @ w + row).tanh(), h * 2), x[0] * 0, x)
        return y + count, last, rows, map_rows(lambda row, w: row @ w, x, w)

    w = torch.eye(5) * 1.5
    check(loops, X[0], w, also=[(torch.randn(7, 5), w), (X[1] * 1000, w)])


def test_training_through_positions_needs_nothing_of_pytorch():
    def loss(x, table, ids):
        rows = F.embedding(ids, table, padding_idx=1) * x[ids[:, 0], :, None, 0]
        best = x.topk(2).values.sum() + x.sort(1).values[:, 0].square().sum()
        return (
            rows.sum()
            + best
            + x.gather(1, PLACES).scatter_add(0, PLACES % 2, x[:2, :3, :4]).exp().sum()
        )

    compiled, args = torch.compile(loss, backend="tenloom"), (X.clone(), X[0].clone())
    inputs = [x.requires_grad_() for x in args]
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*PyTorch")
        got = torch.autograd.grad(compiled(*inputs, WHOLE[..., 0] % 3), inputs)
    torch.testing.assert_close(got, torch.autograd.grad(loss(*inputs, WHOLE[..., 0] % 3), inputs))
