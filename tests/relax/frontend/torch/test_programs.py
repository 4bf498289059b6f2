"""Exported programs as a whole: weights, guards, sizes of 1, writes and errors."""

import numpy as np
import pytest

import tenloom as tl
from tenloom import relax
from tenloom.relax.frontend import detach_params

torch = pytest.importorskip("torch")
from helpers.aten import Function, assert_same, built, check_cases, exported, tensor  # noqa: E402

from tenloom.relax.frontend.torch import from_exported_program, import_module  # noqa: E402
from tenloom.relax.frontend.torch.branches import only_chooses_strides  # noqa: E402
from tenloom.relax.frontend.torch.nodes import operator_name  # noqa: E402
from tenloom.relax.frontend.torch.table import TRANSLATIONS  # noqa: E402

aten, nn, F, Dim = torch.ops.aten, torch.nn, torch.nn.functional, torch.export.Dim


def constants(mod):
    found = []
    relax.analysis.post_order_visit(mod["main"], found.append)
    return {x.name: x for x in found if isinstance(x, relax.Constant) and x.struct_info.ndim}


def tied():
    layers = nn.Sequential(nn.Embedding(7, 4), nn.Linear(4, 7))
    layers[1].weight = layers[0].weight
    return layers.requires_grad_(False)


def test_tied_weights_are_one_constant_that_later_writes_do_not_change():
    layers, ids = tied(), torch.tensor([1, 6])
    expected, mod = layers(ids), from_exported_program(exported(layers, ids))
    assert len(constants(mod)) == 2 and "1.bias" in constants(mod)
    layers[0].weight.zero_()
    [got] = relax.VirtualMachine(relax.build(mod, "llvm"), tl.cpu())["main"](ids)
    assert_same(torch.from_dlpack(got), expected)


def test_weights_may_stay_parameters():
    layer, x = nn.Linear(3, 2).requires_grad_(False), tensor(4, 3)
    options = {"keep_params_as_input": True, "unwrap_unit_return_tuple": True}
    mod = from_exported_program(exported(layer, x), **options)
    assert mod["main"].attrs["num_input"] == 1
    weight, bias = detach_params(mod)[1]["main"]
    main = relax.VirtualMachine(relax.build(mod, "llvm"), tl.cpu())["main"]
    assert_same(torch.from_dlpack(main(x, weight.numpy() * 2, bias)), layer(x * 2))


def test_calls_know_their_layers_and_whole_operators_stay_whole():
    layers = nn.Sequential(nn.Linear(4, 4), nn.Sequential(nn.GELU(), nn.Softmax(-1)))
    bindings = from_exported_program(exported(layers, tensor(2, 4)))["main"].bindings
    layers = {x.value.op.name: x.value.layers for x in bindings if isinstance(x.value, relax.Call)}
    assert layers["relax.matmul"] == ("0",)
    assert (layers["relax.nn.gelu"], layers["relax.nn.softmax"]) == (("1.0",), ("1.1",))


def test_one_error_names_every_unsupported_operator_with_its_layer():
    inner = Function(lambda x: torch.fft.rfft(x).abs()[x[:2] > 0].lgamma())
    with pytest.raises(tl.DefinitionError) as caught:
        tl.compile(nn.Sequential(Function(torch.digamma), inner), (tensor(3),))
    lines = str(caught.value).splitlines()
    assert "aten.digamma.default, at node 'digamma' in layer '0'" in lines[1]
    assert "fft_rfft" in lines[2] and "complex64" in lines[2]
    assert "aten.lgamma.default, at node 'lgamma' in layer '1'" in lines[-2]


def test_the_importer_alone_takes_and_gives_the_buffers_that_are_written():
    norm, x = nn.BatchNorm1d(3, affine=False), tensor(4, 3)
    main = (mod := from_exported_program(torch.export.export(norm, (x,))))["main"]
    names = [param.name_hint for param in main.params[1:]]
    graph = relax.VirtualMachine(relax.build(mod), tl.cpu())["main"]
    results = [torch.from_dlpack(y) for y in graph(x, *map(norm.get_buffer, names))]
    assert len(names) == 3
    assert_same(results, [norm(x), *map(norm.get_buffer, names)])


def test_inputs_that_the_module_writes_are_written():
    def function(x, pair):
        pair[1][0].add_(x)
        return x.mul_(2) + 1

    args = tensor(3), [tensor(2), tensor(2, 3)]
    eager = torch.utils._pytree.tree_map(torch.clone, args)
    assert_same([tl.compile(Function(function), args)(*args), args], [function(*eager), eager])


def branching(x):
    return x + 1 if x.shape[0] % 4 == 0 and x.shape[1] < x.shape[0] else x - 1


@pytest.mark.parametrize("way", ["module", "program", "file"])
def test_what_export_assumed_is_checked_at_the_call(way, tmp_path):
    source, options = exported(branching, tensor(8, 3), dynamic=True), {}
    if way == "module":
        source, options = Function(branching), {"inputs": (tensor(8, 3),), "symbolic": True}
    elif way == "file":
        torch.export.save(source, source := tmp_path / "branching.pt2")
    model = tl.compile(source, **options)
    assert_same(model(x := tensor(12, 5)), x + 1)
    for shape in (6, 3), (4, 9):
        with pytest.raises(tl.TenloomError, match=r"exported for sizes with|must be"):
            model(tensor(*shape))


def test_the_range_of_a_dimension_is_checked_but_admits_one():
    shapes = {"args": ({0: Dim("n", max=9), 1: Dim("m", min=4)},)}
    call = built(torch.export.export(Function(torch.neg), (tensor(3, 5),), dynamic_shapes=shapes))
    assert_same(call(x := tensor(1, 4)), -x)
    for shape, message in ((10, 4), "<= 9"), ((2, 3), ">= 4"):
        with pytest.raises(tl.BoundsError, match=message):
            call(tensor(*shape))


class Causal(nn.Module):
    """As transformers writes it: a single query sees every key."""

    def forward(self, q, k):
        return F.scaled_dot_product_attention(q, k, k, is_causal=bool(q.shape[1] > 1))


@pytest.mark.parametrize(("keys", "graphs"), [("n", 1), ("m", 3)])
def test_a_module_that_treats_length_one_apart_is_right_there(keys, graphs):
    """With as many keys as queries it makes no difference, and one graph serves."""
    args = tensor(2, 1, 4), tensor(2, 1, 4)
    assert len(import_module(Causal(), args, {}, [{1: "n"}, {1: keys}])[0].mod) == graphs
    model = tl.compile(Causal(), args, symbolic={"q": {1: "n"}, "k": {1: keys}})
    for n, m in (1, 5), (3, 5):
        q, k = tensor(2, n, 4), tensor(2, n if keys == "n" else m, 4)
        assert_same(model(q, k), Causal()(q, k))


def test_each_choice_of_sizes_that_are_one_has_its_own_result():
    def function(x):
        return x + (10 if x.shape[0] == 1 else 0) + (100 if x.shape[1] > 1 else 200)

    model = tl.compile(Function(function), (tensor(3, 1),), symbolic={0: ("rows", "columns")})
    for shape in (1, 1), (1, 3), (4, 1), (2, 2):
        assert_same(model(x := tensor(*shape)), function(x))


def test_a_size_may_be_tested_only_where_another_is_one_and_may_be_a_result():
    def function(x):
        rows, columns = x.shape
        return x + (10 if rows == 1 and columns == 1 else 0), rows

    model = tl.compile(Function(function), (tensor(3, 2),), symbolic={0: ("rows", "columns")})
    for shape in (1, 1), (1, 3), (4, 1):
        got, rows = model(x := tensor(*shape))
        assert_same(got, function(x)[0])
        assert rows == shape[0]


@pytest.mark.parametrize("example", [(3, 5), (1, 7), (4, 0)])
@pytest.mark.parametrize("pads", [False, True])
def test_a_mask_stays_as_long_as_the_cache_and_the_new_tokens(example, pads):
    def function(new, mask, past):
        keys = torch.cat([past, new])
        if pads and (missing := keys.shape[0] - mask.shape[0]) > 0:
            mask = F.pad(mask, (0, missing))
        if pads and mask.shape[0] > keys.shape[0]:
            mask = mask[: keys.shape[0]]
        return keys * mask + (10 if new.shape[0] > 1 else 20)

    def inputs(new, past):
        return tensor(new), tensor(new + past), tensor(past)

    names = {0: ("new",), 1: ("total",), 2: ("past",)}
    model = tl.compile(Function(function), inputs(*example), symbolic=names)
    for args in inputs(1, 9), inputs(6, 2), inputs(*example):
        assert_same(model(*args), function(*args))


def test_an_extent_inside_the_model_may_be_one_unless_the_module_asks():
    def function(x):
        y = x.diff(dim=1).mT
        return y @ y.mT, F.conv1d(x.mT, torch.ones(2, 4, 1), stride=2).mT.reshape(-1)

    def asks(x):
        return function(x), x + (1 if x.diff(dim=1).shape[1] == 1 else 2)

    options = {"inputs": (tensor(2, 9, 4),), "symbolic": {0: ("batch", "length")}}
    model = tl.compile(Function(function), **options)
    for shape in (1, 2, 4), (3, 2, 4), (1, 5, 4):
        assert_same(model(x := tensor(*shape)), function(x))
    with pytest.raises(tl.BoundsError, match="exported for sizes with"):
        tl.compile(Function(asks), **options)(tensor(2, 2, 4))


def test_a_comparison_of_two_strides_does_not_exclude_one_row():
    sympy = pytest.importorskip("sympy")
    rows, n = sympy.symbols("rows n", integer=True)
    assert only_chooses_strides(8 * n < 8 * rows * n)
    assert not any(map(only_chooses_strides, [n < rows, n < 8, n > 8, 8 * n < rows * n]))


def test_strides_that_are_equal_at_a_length_of_one_do_not_exclude_it():
    def write_and_flatten(x):
        y = torch.cat([x, x])
        y[:, :, -2:] += y[:, :, -2:].tanh()
        return (y.reshape(-1, 4) + 1).view(y.shape)

    marks = {0: "n", 1: "length"}
    model = tl.compile(Function(write_and_flatten), (tensor(2, 5, 4),), symbolic={0: marks})
    for x in tensor(1, 1, 4), tensor(3, 1, 4), tensor(1, 2, 4):
        assert_same(model(x), write_and_flatten(x))


def test_a_guard_may_divide_by_zero_at_a_size_of_one():
    function = Function(lambda x: x + 1 if 12 % (x.shape[0] - 1) else x - 1)
    model = tl.compile(function, (tensor(6),), symbolic=True)
    assert_same(model(x := tensor(8)), function(x))
    with pytest.raises(tl.BoundsError):
        model(tensor(1))


def test_a_position_past_a_size_of_one_is_an_error():
    function = Function(lambda x: (x[:2], x[-2:], x[1]))
    model = tl.compile(function, (tensor(5),), symbolic=True)
    assert_same(model(x := tensor(2)), function(x))
    with pytest.raises(tl.BoundsError):
        model(tensor(1))


def test_a_size_of_one_that_would_change_a_rank_is_refused():
    model = tl.compile(Function(torch.squeeze), (tensor(3, 1),), symbolic={0: {0: "batch"}})
    assert_same(model(x := tensor(5, 1)), x[:, 0])
    with pytest.raises(tl.BoundsError, match="'batch' cannot be 1"):
        model(tensor(1, 1))


def test_a_limit_from_a_table_is_named():
    table = tensor(6)
    function = Function(lambda x: table[: x.shape[0]].expand_as(x) + x)
    model = tl.compile(function, (tensor(3),), symbolic={0: "length"})
    assert_same(model(x := tensor(6)), x + table)
    with pytest.raises(tl.BoundsError, match="length <= 6"):
        model(tensor(7))


def test_marks_that_cannot_hold_are_refused():
    with pytest.raises(tl.DefinitionError, match=r"as 'width', but the module works only .* 3"):
        tl.compile(nn.Linear(3, 2), (tensor(4, 3),), symbolic={"input": ("rows", "width")})
    with pytest.raises(tl.ArgumentError, match=r"'n' have the lengths \[3, 4\]"):
        tl.compile(nn.ReLU(), (tensor(4, 3),), symbolic={"input": ("n", "n")})


def test_an_integer_may_be_symbolic():
    class Head(nn.Module):
        def forward(self, x, count):
            return x.repeat(count) * count, count + x.shape[0]

    model = tl.compile(Head(), (tensor(3), 2), symbolic="count")
    for count in 1, 5:
        got, number = model(x := tensor(3), count)
        assert_same(got, x.repeat(count) * count)
        assert number == count + 3


def test_regions_without_gradients_and_with_autocast():
    def function(x):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            y = x @ x
        with torch.autocast("cpu", torch.bfloat16):
            return y, x @ x

    assert_same(tl.compile(Function(function), (x := tensor(3, 3),))(x), function(x))


def test_a_cache_of_transformers_goes_in_and_comes_out():
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=2, n_positions=16)
    eager = transformers.GPT2Model(config).eval().requires_grad_(False)
    eager.h[0].register_forward_pre_hook(lambda _, args: [args[0][:, 0].mul_(2), None][1])

    def inputs():
        cache = eager(torch.tensor([[1, 2, 3]]), use_cache=True).past_key_values
        return {"input_ids": torch.tensor([[4, 5]]), "past_key_values": cache}

    got, expected = tl.compile(eager, inputs())(**inputs()), eager(**inputs())
    assert type(got.past_key_values) is type(expected.past_key_values)
    assert_same(got, expected)


def test_random_numbers_have_their_distributions_and_follow_the_seed():
    def function(x):
        draws = torch.rand_like(x), torch.rand(x.shape), torch.randn(x.shape, dtype=torch.float64)
        others = torch.randint(-2, 3, x.shape), torch.randperm(50)
        return *draws, *others, torch.rand(9000, dtype=torch.bfloat16), F.dropout(x, 0.75)

    model = tl.compile(Function(function), (ones := torch.ones(20000),))
    torch.manual_seed(3)
    first, second = model(ones), model(ones)
    torch.manual_seed(3)
    assert_same(model(ones), first, tolerance=1e-30)
    assert not any(map(torch.equal, first, second))
    uniform, other, normal, whole, order, narrow, dropped = first
    levels = torch.linspace(0.05, 0.95, 10)
    assert (uniform.quantile(levels) - levels).abs().max() < 0.02
    assert (torch.special.ndtr(normal).float().quantile(levels) - levels).abs().max() < 0.02
    related = np.corrcoef([uniform[1:], uniform[:-1], other[1:], second[0][1:]])
    assert abs(related - np.eye(4)).max() < 0.04
    assert ((whole + 2).bincount() - 4000).abs().max() < 300
    assert sorted(order.tolist()) == list(range(50)) and 0 <= narrow.min() <= narrow.max() < 1
    assert dropped.unique().tolist() == [0, 4] and abs(dropped.mean() - 1) < 0.06


def test_classes_are_drawn_by_their_weights():
    def function(weights):
        return torch.multinomial(weights[0], 9000, True), torch.multinomial(weights, 2)

    weights = torch.tensor([1.0, 0, 3]).repeat(9000, 1)
    model = tl.compile(Function(function), (weights,))
    with_replacement, without = model(weights)
    for drawn in with_replacement, without[:, 0]:
        assert 1 not in drawn and abs((drawn == 2).float().mean() - 0.75) < 0.03
    assert (without.sum(1) == 2).all()
    with pytest.raises(tl.BoundsError, match="not negative"):
        model(-weights)


def _norm_backward(name, *sizes):
    def both(x, weight):
        if name == "layer":
            y, mean, rstd = aten.native_layer_norm(x, [4], weight, weight, 1e-5)
            return aten.native_layer_norm_backward(
                y + x, x, [4], mean, rstd, weight, weight, [True] * 3
            )
        y, mean, rstd = aten.native_group_norm(x, weight, weight, *sizes, 1e-5)
        return aten.native_group_norm_backward(y + x, x, mean, rstd, weight, *sizes, [True] * 3)

    return both, tensor(2, 4, 4), tensor(4)


def _moving_norm(x):
    mean, variance = x[0] * 1, x[1].abs()
    return (
        aten._native_batch_norm_legit(x, None, None, mean, variance, True, 0.1, 1e-5),
        mean,
        variance,
    )


# The core operators that are sizes, that functionalization rewrites, or that PyTorch decomposes.
WITH_NO_ROW = {
    "sym_size.int": (lambda x: x + aten.sym_size.int(x, -1), tensor(3)),
    "sym_numel": (lambda x: x + aten.sym_numel(x), tensor(3, 2)),
    "sym_stride.int": (lambda x: x + aten.sym_stride.int(x, 0), tensor(3, 2)),
    "sym_storage_offset": (lambda x: x + aten.sym_storage_offset(x[1]), tensor(3, 2)),
    "sym_is_contiguous": (lambda x: x + aten.sym_is_contiguous(x), tensor(3, 2)),
    "atan2.out": (lambda x: torch.atan2(x, x[0], out=torch.empty_like(x)), tensor(3, 2)),
    "resize_": (lambda x: (x + 1).resize_(2, 2), tensor(3, 2)),
    "_native_batch_norm_legit": (_moving_norm, tensor(5, 2)),
    "_native_batch_norm_legit.no_stats": (
        aten._native_batch_norm_legit.no_stats,
        tensor(5, 2),
        None,
        None,
        True,
        0.1,
        1e-5,
    ),
    "native_layer_norm_backward": _norm_backward("layer"),
    "native_group_norm_backward": _norm_backward("group", 2, 4, 4, 2),
}


def test_every_core_operator_on_real_numbers_is_translated():
    names = [x[6:] for x in torch._C._dispatch_get_all_op_names() if x.startswith("aten::")]
    parts = [x.partition(".") for x in names]
    every = [getattr(getattr(aten, name), overload or "default") for name, _, overload in parts]
    core = {operator_name(x) for x in every if torch.Tag.core in x.tags}
    assert len(core) > 180
    of_complex_numbers = {"_fft_c2r", "_fft_r2c"}
    others = core - TRANSLATIONS.keys() - of_complex_numbers
    assert others <= WITH_NO_ROW.keys()
    check_cases([WITH_NO_ROW[name] for name in sorted(others)])


def test_a_write_after_contiguous_reaches_the_source_where_no_copy_was_needed():
    def function(x):
        y = x * 2
        y.T.contiguous().add_(1)
        return y

    model = tl.compile(Function(function), (tensor(3, 4),), symbolic=True)
    for x in tensor(2, 5), tensor(1, 4), tensor(3, 1):
        assert_same(model(x), function(x))


def test_a_file_keeps_its_own_guards_and_gains_none_from_a_write_to_a_view(tmp_path):
    def function(x):
        y = x * 2
        y[:, 1:].add_(1)
        return y if x.shape[0] % 4 != 3 else -y

    sizes = {0: torch.export.Dim.AUTO}
    program = torch.export.export(Function(function), (tensor(4, 3),), dynamic_shapes=((sizes,),))
    torch.export.save(program, path := tmp_path / "written.pt2")
    model = tl.compile(path)
    x = tensor(1, 3)
    assert_same(model(x), function(x))
    with pytest.raises(tl.BoundsError, match=r"exported for sizes with .*%"):
        model(tensor(7, 3))
