"""What `tl.compile` adds to a PyTorch import: structure, numbers, writes and gradients."""

import copy
import dataclasses
import pickle
from collections import OrderedDict, namedtuple

import numpy as np
import pytest
from helpers.runtime_programs import run_script

import tenloom as tl

torch = pytest.importorskip("torch")
assert_close = torch.testing.assert_close

X = torch.arange(6.0).reshape(2, 3)
Pair = namedtuple("Pair", "low high")


@dataclasses.dataclass
class Scores:
    best: torch.Tensor
    rest: list


torch.export.register_dataclass(Scores, serialized_type_name="tests.Scores")


def module(forward):
    return type("Net", (torch.nn.Module,), {"forward": forward})()


NESTED = module(
    lambda self, pair, options, scale=1: {
        "scores": Scores(pair[0] * scale, [options["shift"] + 1, None]),
        "ends": Pair(pair[1] - 1, 7),
        "more": OrderedDict(z=pair[0] + pair[1]),
    }
)
ARGUMENTS = (X, -X), {"shift": X * 2}


@pytest.fixture(scope="module")
def nested():
    return tl.compile(NESTED, (*ARGUMENTS, 3))


def test_arguments_and_results_keep_their_structure(nested):
    leaves = torch.utils._pytree.tree_flatten
    expected, structure = leaves(NESTED(*ARGUMENTS, 3))
    for model in nested, copy.deepcopy(nested):
        found = leaves(model(options=ARGUMENTS[1], pair=ARGUMENTS[0], scale=3))
        assert_close(found[0], expected)
        assert found[1] == structure


def test_a_pickle_finds_the_classes_that_this_process_has_registered(nested):
    result = pickle.loads(pickle.dumps(nested))(*ARGUMENTS)
    assert type(result["scores"]) is Scores
    assert_close(result["scores"].best, X * 3)
    assert_close(result["ends"], (-X - 1, 7))


def test_a_class_that_cannot_hold_numpy_arrays_gives_way_to_its_fields():
    @dataclasses.dataclass
    class Detached:
        x: torch.Tensor

        def __post_init__(self):
            self.x.untyped_storage  # noqa: B018

    torch.export.register_dataclass(Detached, serialized_type_name="tests.Detached")
    model = tl.compile(module(lambda self, x: Detached(-x)), (X,))
    assert type(model(X)) is Detached
    assert model(X.numpy()).x.tolist() == (-X).tolist()


def test_without_pytorch_the_results_are_plain_containers(nested, tmp_path):
    nested.save(tmp_path / "nested.tenloom")
    script = f"""
        import sys
        sys.modules["torch"] = None
        import numpy as np, tenloom as tl
        x = np.ones((2, 3), "float32")
        result = tl.load({str(tmp_path / "nested.tenloom")!r})([x, x], dict(shift=x))
        scores = result["scores"]
        assert isinstance(scores, dict) and scores.best is scores["best"] is scores[0]
        assert (scores.best == 3).all() and scores.rest[1] is None
        assert type(result["ends"]) is tuple and result["ends"][1] == 7
    """
    run_script(script)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((*ARGUMENTS, 4), "input 'scale' must be 3, but got 4"),
        ((*ARGUMENTS, 3.0), "input 'scale' must be 3, but got 3.0"),
        ((*ARGUMENTS, X), "input 'scale' must be 3, but got a Tensor"),
        ((X, ARGUMENTS[1]), "input 'pair' must have 2 items, but got a Tensor"),
        (((X, X), {"shfit": X}), r"'options' must have the keys \['shift'\].*\['shfit'\]"),
        (((X, X.T), {"shift": X}), r"input 'pair\[1\]' must have shape \(2, 3\)"),
        (((X, X), {"shift": X.double()}), r"""input 'options\['shift'\]' must have dtype"""),
        (((X, [*X.clone().requires_grad_()]), {"shift": X}), r"input 'pair\[1\]'.* a list"),
        (((X, {"x": X}), {"shift": X}), r"by name, with \*\*"),
        (((X, X.to("meta")), {"shift": X}), r"input 'pair\[1\]'"),
        (((X, X.to_sparse()), {"shift": X}), r"input 'pair\[1\]'"),
    ],
)
def test_a_wrong_argument_is_named_as_the_user_wrote_it(nested, args, message):
    with pytest.raises(tl.ArgumentError, match=message):
        nested(*args)


def test_examples_by_name_are_called_in_the_order_of_forward():
    net = module(lambda self, a, skipped=None, b=None: a - b)
    assert_close(tl.compile(net, {"b": X, "a": X})(X * 3, X), X * 2)


def test_an_example_of_length_one_may_be_symbolic_and_may_be_a_numpy_array():
    model = tl.compile(module(lambda self, x: x.sum(0)), X[:1].numpy(), symbolic={"x": {0: "rows"}})
    assert str(model.inputs[0]) == "x: float32[rows, 3]"
    assert_close(model(X), X.sum(0))
    assert type(model(X.numpy())) is np.ndarray


def test_a_numpy_scalar_is_a_tensor_and_a_call_with_no_array_gives_tensors():
    model = tl.compile(module(lambda self, step: torch.arange(3) * step), (np.float32(2),))
    assert_close(model(0.5), torch.tensor([0, 0.5, 1]))
    assert type(model(np.array(1, "float32"))) is np.ndarray


def test_an_axis_that_the_module_fixes_cannot_be_marked():
    with pytest.raises(tl.TenloomError, match=r"axis 1 of '?input"):
        tl.compile(torch.nn.Linear(3, 2), (X,), symbolic={"input": [0, 1]})


def test_an_integer_may_be_symbolic():
    net = module(lambda self, x, n: (x.new_ones(n), n + x.shape[0]))
    model = tl.compile(net, (X, 4), symbolic={"n": True})
    assert_close(model(X, 5), (torch.ones(5), 7))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.bool, torch.uint8])
def test_tensors_of_any_type_and_layout_give_tensors(dtype):
    x = X.to(dtype).T
    model = tl.compile(module(lambda self, x: x.flip(0)), (x,))
    for each in x, x.contiguous(), x[:1].expand(3, 2):
        assert_close(model(each), each.flip(0))


def test_an_input_that_requires_grad_runs_and_backward_is_an_error():
    model, x = tl.compile(module(lambda self, x: x * 2), (X,)), X.clone().requires_grad_()
    assert_close(model(x), X * 2)
    with pytest.raises(tl.ArgumentError, match="gradient of 'Net'"):
        (model(x) + x).sum().backward()
    with torch.no_grad():
        assert not model(x).requires_grad


def test_a_write_to_an_input_reaches_the_caller():
    example = X.clone()
    model = tl.compile(module(lambda self, x, y: x.add_(1) + y), (example, X))
    assert_close(example, X)
    for x in X.T.clone().T, X.numpy().copy():
        assert_close(torch.as_tensor(model(x, X.numpy())), 2 * X + 1)
        assert_close(torch.as_tensor(x), X + 1)
    with pytest.raises(tl.ArgumentError, match="writes to input 'x'"):
        model(example, example)


def test_random_numbers_differ_at_each_call_and_follow_the_seed():
    model = tl.compile(module(lambda self, x: torch.rand_like(x)), (X,))
    torch.manual_seed(0)
    first, second = model(X), model(X)
    torch.manual_seed(0)
    assert torch.equal(model(X), first) and not torch.equal(first, second)


def test_a_compiled_model_keeps_the_weights_that_it_was_given():
    layer = torch.nn.Linear(3, 2).requires_grad_(False)
    model, expected = tl.compile(layer, (X,)), layer(X)
    layer.weight.zero_(), layer.bias.zero_()
    assert_close(model(X), expected)


def test_an_exported_program_and_its_file_keep_their_symbolic_sizes(tmp_path):
    layer, path = torch.nn.Linear(3, 2).requires_grad_(False), tmp_path / "linear.pt2"
    program = torch.export.export(layer, (X,), dynamic_shapes=({0: torch.export.Dim("rows")},))
    torch.export.save(program, path)
    for source in program, path, str(path):
        assert_close(tl.compile(source)(input=X.repeat(3, 1)), layer(X.repeat(3, 1)))
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(tl.ArgumentError, match=r"linear\.pt2': it is not a whole file"):
        tl.compile(path)
    torch.save(layer.state_dict(), path)
    with pytest.raises(tl.ArgumentError, match=r"linear\.pt2': it is not a whole file"):
        tl.compile(path)
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    for read in tl.compile, tl.load:
        with pytest.raises(tl.ArgumentError, match=r"linear\.pt2': it is a Git LFS pointer"):
            read(path)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (None, "'Linear' needs example inputs"),
        ({"x": X}, "do not fit 'Linear'.*\n.*takes input"),
        ((X.T,), "Linear"),
    ],
)
def test_examples_that_a_module_cannot_take_are_refused(inputs, message):
    with pytest.raises(tl.TenloomError, match=message):
        tl.compile(torch.nn.Linear(3, 2), inputs)
