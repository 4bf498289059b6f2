"""A small file cannot ask for unbounded work."""

import numpy as np
import pytest
from helpers.onnx_text import check, floats, parsed

import tenloom as tl
from tenloom.relax.frontend.onnx import from_onnx, limits


def nested_functions(depth, calls):
    header = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
    texts = [f"g (float[n] x) => (y) {{ y = local.f{depth}(x) }}"]
    texts.append(f"{header} f1 (y0) => (y1) {{ y1 = Tanh(y0) }}")
    for n in range(2, depth + 1):
        body = " ".join(f"y{k + 1} = local.f{n - 1}(y{k})" for k in range(calls))
        texts.append(f"{header} f{n} (y0) => (y{calls}) {{ {body} }}")
    return parsed("\n".join(texts))


def nested_branches(depth):
    body = "y0 = Neg(x)"
    for n in range(depth):
        other = f"else_branch = b () => (z{n}) {{ z{n} = Abs(x) }}"
        body = f"y{n + 1} = If<then_branch = a () => (y{n}) {{ {body} }}, {other}>(c)"
    return parsed(f"g (float[n] x, bool c) => (y{depth}) {{ {body} }}")


def appending(condition):
    body = """a (int64 i, bool go, items) => (bool on, more)
        { more = SequenceInsert(items, x) on = Identity(go) }"""
    return f"""g (float[2] x) => (y) {{ none = SequenceEmpty()
        all = Loop<body = {body}>(trips, {condition}, none)
        y = ConcatFromSequence<axis = 0>(all) }}"""


def test_the_deepest_nesting_that_is_allowed_runs():
    x = floats(5)
    np.testing.assert_allclose(tl.compile(nested_functions(30, 1))(x), np.tanh(x), 1e-5)
    check(nested_branches(30), (x, True), (x, False))


@pytest.mark.parametrize(
    "model", [nested_branches(31), nested_functions(31, 1), nested_functions(2000, 1)]
)
def test_deeper_nesting_is_refused(model):
    with pytest.raises(tl.DefinitionError, match="more than 30 levels"):
        from_onnx(model)


def test_functions_that_multiply_are_refused_before_any_is_inlined():
    with pytest.raises(tl.DefinitionError, match=r"model 'g': it has more than 1,000,000 nodes"):
        from_onnx(nested_functions(30, 4))


def test_a_sequence_of_a_billion_parts_is_refused():
    text = "g (float[1000000000] x) => (y) { parts = SplitToSequence(x) y = SequenceLength(parts) }"
    with pytest.raises(tl.DefinitionError, match=r"'parts'.*more than 10,000 parts"):
        from_onnx(parsed(text))


@pytest.mark.parametrize(
    ("condition", "limit"), [('""', "MOST_ITEMS"), ("go", "MOST_ITEMS"), ("go", "MOST_NODES")]
)
def test_a_loop_over_sequences_is_unrolled_only_so_far(condition, limit, monkeypatch):
    monkeypatch.setattr(limits, limit, 20)
    from_onnx(parsed(appending(condition), trips=5, go=True))
    with pytest.raises(tl.DefinitionError, match=r"more than 20 (trips|nodes)"):
        from_onnx(parsed(appending(condition), trips=2**62, go=True))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(y) { a = ConstantOfShape(shape) y = ReduceSum(a) }", r"'a'.*elements in a tensor"),
        ("(y) { y = ReduceMean<keepdims = 5>(x) }", r"'keepdims'.*must be 0 or 1, but is 5"),
        ('("") { y, "" = Dropout(x) }', "nothing makes the output ''"),
    ],
)
def test_a_file_with_one_absurd_field_is_refused(text, message):
    with pytest.raises(tl.DefinitionError, match=message):
        from_onnx(parsed(f"g (float[2] x) => {text}", shape=[2, 2**62]))


def test_a_window_that_is_far_longer_than_its_axis_costs_only_that_axis():
    size, x = 2**60 + 1, floats(1, 4, 2, 2)
    text = f"g (float[1, 4, 2, 2] x) => (y) {{ y = LRN<size = {size}, alpha = {size}.0>(x) }}"
    expected = x / (1 + (x * x).sum(1, keepdims=True)) ** 0.75
    np.testing.assert_allclose(tl.compile(parsed(text))(x), expected, 1e-5)
