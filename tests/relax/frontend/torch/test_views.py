"""Operators that make or rearrange tensors, against PyTorch."""

import math

import pytest

torch = pytest.importorskip("torch")
from helpers.aten import check, check_cases, tensor  # noqa: E402

aten = torch.ops.aten
BLOCK, SCALAR, EMPTY = tensor(2, 3, 4), tensor(), tensor(2, 0, 4)


@pytest.mark.parametrize("x", [BLOCK, EMPTY], ids=["block", "empty"])
def test_views(x):
    functions = [
        lambda x: x.view(-1, 2, 2),
        lambda x: x.permute(-1, 0, 1),
        lambda x: x.transpose(-1, 1).flatten(1),
        lambda x: x.unsqueeze(-2).expand(5, -1, -1, 3, -1),
        lambda x: (
            x[:1].squeeze(0),
            x[:1].squeeze((-3, -1)),
            x.squeeze(-1),
            x[:1, :, :1].squeeze(),
        ),
        lambda x: (x[-1], x[..., -4], x[:, 1:], x[:, -9:9], x[..., 1::2], x[..., 3:1], x[9:]),
        lambda x: (x.split([1, 0, 3], -1), x.split(3, -1), x.chunk(3, -1), x.unbind(-3)),
        lambda x: x.narrow(-1, -3, 2),
        lambda x: (x.flip([-1, 1]), x.flip([])),
        lambda x: (x.repeat(2, 1, 2, 1), x.repeat(0, 1, 1)),
        lambda x: (x.diagonal(), x.diagonal(1, -1, 0), x.diagonal(-1, 1, 2), x.diagonal(9)),
        lambda x: (x.tril(-1), x.triu(1)),
        lambda x: x.unfold(-1, 2, 2),
        lambda x: (aten.alias(x), x.clone(), aten.copy(x, x[0, :, :1].long())),
        lambda x: torch.cat([x, x[..., :1].long(), x.new_empty(0), x[..., :0]], -1),
        lambda x: torch.stack([x, x + 1], -2),
        lambda x: x.slice_scatter(x[..., :2] + 1, -1, 1, None, 2),
        lambda x: x.slice_scatter(x[..., :0], -1, 3, 1),
        lambda x: x.select_scatter(x[0] * 2, -3, -1),
        lambda x: (
            x.roll(1, -1),
            x.roll((-7, 2), (2, 0)),
            x.roll(5),
            x.movedim(0, -1),
            x.mT,
            x.rot90(1, (0, 2)),
        ),
    ]
    check_cases([(f, x) for f in functions])


def test_views_of_a_tensor_with_no_axes():
    functions = [
        lambda x: (x.view(1, 1), x.view(()), x.flatten(), x.unsqueeze(-1), x.expand(2, 3)),
        lambda x: (x.squeeze(-1), x.squeeze((0,)), x.permute(()), x.transpose(0, -1), x.t()),
        lambda x: (x.flip(-1), x.repeat(3), x.unfold(0, 1, 1), torch.stack([x, x])),
        lambda x: (x.as_strided((2,), (0,)), x.view(1)[0], x.clone(), aten.copy(x, x + 1)),
    ]
    check_cases([(f, SCALAR) for f in functions])


def test_strides_count_in_pytorchs_memory():
    functions = [
        lambda x: x.as_strided((3, 3), (2, 5), 1),
        lambda x: x.as_strided((0, 3), (1, 1)),
        lambda x: x[1].as_strided((2, 2), (1, 3)),
        lambda x: x[1, :, 1:3].as_strided((4, 2), (3, 1), 2),
        lambda x: x.permute(2, 0, 1).as_strided((5,), (3,)),
        lambda x: (x.permute(2, 0, 1) + 1).as_strided((5,), (3,)),
        lambda x: x.permute(2, 0, 1).contiguous().as_strided((5,), (3,)),
        lambda x: (x + 1).resize_(2, 5),
    ]
    check_cases([(f, BLOCK) for f in functions])


def test_new_tensors():
    functions = [
        lambda x: (torch.full((2, 3), 7), torch.full((), 0.5), torch.full((0,), True)),
        lambda x: (torch.full_like(x, 2.9, dtype=torch.int8), aten.fill.Scalar(x, -math.inf)),
        lambda x: (
            x.new_ones(2),
            torch.zeros_like(x),
            torch.scalar_tensor(3, dtype=torch.bfloat16),
        ),
        lambda x: (torch.arange(5), torch.arange(3, 3), torch.arange(9, -4, -3, dtype=torch.int32)),
        lambda x: (torch.arange(0.1, 1, 0.2), torch.linspace(-1, 1, 5), torch.eye(2, 3)),
        lambda x: (torch.empty(2, 3).fill_(1), torch.empty_strided((2, 3), (1, 2)).zero_()),
        lambda x: x[0, 0] + torch.tensor([1, 2, 3, 4]),
    ]
    check_cases([(f, BLOCK) for f in functions])


def test_shapes_and_strides_are_numbers():
    def function(x):
        y = x.t()[1:]
        numbers = aten.sym_size.int(y, -1), aten.sym_numel(y), aten.sym_stride.int(y, 1)
        return x * 0 + sum(numbers) + aten.sym_storage_offset(y) + aten.sym_is_contiguous(y) * 1

    check(function, tensor(3, 4), also=[(tensor(6, 5),)])


def test_one_build_serves_every_size():
    def function(x):
        n = x.shape[0]
        halves = x[: n // 2], x[n // 2 :], x[-2:], x[::2, 1:], x[n - 1]
        made = torch.arange(n), torch.arange(1, 2 * n, 3), x.new_full((n + 1,), n)
        return (
            halves,
            made,
            x.t().reshape(-1),
            x.repeat(2, n),
            torch.cat([x, x]),
            x.tril(),
            x.roll(-2, 0),
            x.diagonal(),
        )

    check(function, tensor(5, 7), also=[(tensor(6, 8),), (tensor(9, 13),)])


def test_writes_are_seen_through_every_view():
    def through_views(x):
        y = x * 2
        row, turned = y[0], y.t()
        y[:, 1:3] += 1
        row.mul_(3)
        return y, turned + 0

    def through_dropout(x):
        y = x + 1
        torch.nn.functional.dropout(y, 0.5, training=False).relu_()
        return y

    def read_before_the_write(x):
        y = x + 1
        z = y.exp()
        y += z
        return y.clamp_(max=2), z

    for function in through_views, through_dropout, read_before_the_write:
        check(function, tensor(3, 4))
