"""Functions, sequences, names, and the checks on a whole model."""

import ml_dtypes
import numpy as np
import pytest
from helpers.onnx_text import check, floats, operators, parsed

import tenloom as tl
from tenloom import relax
from tenloom.relax.frontend.onnx import from_onnx

LOCAL = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'


def test_local_functions_take_attributes_defaults_and_absent_inputs():
    model = parsed(f"""
        g (float[n] x, float top) => (y, z) {{
            y = local.Outer<slope=0.5>(x, top)
            z = local.Leaky(x)
        }}
        {LOCAL} Outer<slope>(a, top) => (b) {{
            t = local.Leaky<alpha: float = @slope>(a, top)
            b = Neg(t)
        }}
        {LOCAL} Leaky<alpha: float = 0.25>(a, top) => (b) {{
            t = LeakyRelu<alpha: float = @alpha>(a)
            b = Clip(t, "", top)
        }}""")
    y, z = tl.compile(model)([-4, 1, 8], 2)
    assert (y.tolist(), z.tolist()) == ([2, -1, -2], [-1, 1, 8])


def test_calls_belong_to_the_layers_that_their_nodes_name():
    model = parsed(
        f"""
        g (float[2] x) => (z) {{ [first] y = local.F(x) z = SwiGLU(y, y) }}
        {LOCAL} F(a) => (b) {{ [inner] b = Exp(a) }}""",
        opset=28,
    )
    model.graph.node[1].metadata_props.add(
        key="pkg.torch.onnx.name_scopes", value="['', 'body', 'body.gate', 'glu']"
    )
    layers = [x.value.layers for x in from_onnx(model)["main"].bindings]
    assert (layers[0], {*layers[1:]}) == (("first/inner",), {("body.gate/z",)})


def test_a_bad_index_names_the_node_and_the_weight():
    model = parsed(
        "g (int64[n] ids) => (y) { [lookup] y = Gather(words, ids) }", words=floats(5, 2)
    )
    with pytest.raises(tl.BoundsError, match=r"(?s)(?=.*words)(?=.*lookup)"):
        tl.compile(model)([5])


def test_nodes_need_not_be_in_order():
    model = parsed("g (float[2] x) => (z) { z = Neg(y) y = Abs(x) }")
    assert tl.compile(model)([1, -2]).tolist() == [-1, -2]


def test_outputs_may_be_inputs_constants_and_repeats():
    model = parsed(
        "g (float[n] x) => (x, w, y, y, s) { y = Identity(x) s = Shape(x) }", w=floats(2)
    )
    check(model, [floats(3)])


def test_one_error_lists_every_unsupported_operator_wherever_it_is():
    model = parsed(f"""
        g (float[2] x, bool c) => (z) {{
            [a] t = local.Frobnicate(x)
            [b] u = local.Frobnicate(t)
            y = If(c) <then_branch = p () => (v) {{ [c] v = StringSplit(u) }},
                       else_branch = q () => (v) {{ v = local.F(u) }}>
            [e] z = Gelu(y)
        }}
        {LOCAL} F(a) => (b) {{ [d] b = com.microsoft.Twiddle(a) }}""")
    with pytest.raises(tl.TenloomError) as caught:
        tl.compile(model)
    assert [line.strip() for line in f"{caught.value}".splitlines()[1:]] == [
        "local.Frobnicate (opset 1), in nodes 'a', 'b'",
        "StringSplit (opset 18), in node 'c'",
        "Gelu (opset 18), in node 'e'",
        "com.microsoft.Twiddle (opset 1), in node 'd' in the function 'F'",
    ]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("{ t = Add(x, y) y = Neg(t) }", r"(?s)cycle.*'t' \(Add\)"),
        ("{ y = Add(x, lost) }", r"'y' \(Add\) reads 'lost', which nothing makes"),
        ("{ t = Neg(x) }", "nothing makes the output 'y'"),
        ("{ y = Neg(x) y = Abs(x) }", "'y' is made by both"),
        ("{ y = Add(x) }", "has 1 inputs"),
        ('{ y = Add(x, "") }', "lacks its input 'B'"),
        ("{ y = Concat(x, x) }", "lacks its attribute 'axis'"),
        ("{ y = Relu<alpha=0.5>(x) }", "attribute 'alpha', unknown in opset 18"),
        ("{ y = Softmax<axis=0.5>(x) }", "'axis' of node 'y' .* must be INT"),
        ("{ y = Softmax<axis=2>(x) }", r"'y' \(Softmax\): axis 2 is out of range"),
        ("{ y = Cast<to=8>(x) }", "string"),
        ("{ t = Transpose(x) y = Add(x, t) }", r"\(2, 3\) and \(3, 2\) do not broadcast"),
        ("{ y = SequenceConstruct(x) }", "the output 'y' is not a tensor"),
        ("{ s = SequenceConstruct(x) y = Neg(s) }", "'s' is a sequence"),
        ("{ y = com.microsoft.Gelu<fast=1>(x) }", "attribute fast=1 is not supported"),
        ("{ y = com.microsoft.FusedMatMul(x) }", "lacks its input 'b'"),
        (
            f"{{ y = local.F(x) }} {LOCAL} F(a) => (b) {{ b = local.G(a) }}"
            f"{LOCAL} G(a) => (b) {{ b = local.F(a) }}",
            "(?s)recursive.*'F' calls 'G'",
        ),
    ],
)
def test_a_malformed_model_is_refused_in_its_own_names(body, message):
    with pytest.raises(tl.TenloomError, match=message):
        tl.compile(parsed(f"g (float[2, 3] x) => (y) {body}"))


def test_an_attribute_that_no_translation_reads_is_refused_unless_it_is_the_default():
    text = "g (float[2, 2] a, float[2] b) => (y) {{ y = Add<{}>(a, b) }}"
    assert operators(parsed(text.format("broadcast=0"), opset=6)) == ["add"]
    with pytest.raises(tl.TenloomError, match="axis=0 is not supported"):
        tl.compile(parsed(text.format("broadcast=1, axis=0"), opset=6))


def test_an_opset_from_the_future_is_refused():
    with pytest.raises(tl.TenloomError, match="opset 999"):
        tl.compile(parsed("g (float[2] x) => (y) { y = Neg(x) }", opset=999))


def test_before_opset_13_softmax_takes_all_the_last_axes_together():
    model, x = parsed("g (float[n, 2, 3] x) => (y) { y = Softmax(x) }", opset=11), floats(4, 2, 3)
    expected = np.exp(x) / np.exp(x).sum((1, 2), keepdims=True)
    np.testing.assert_allclose(tl.compile(model)(x), expected, rtol=1e-5)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_activations_of_special_values():
    names = "Relu Sign Softplus Softsign Elu Selu Celu Mish HardSigmoid HardSwish Shrink Gelu"
    nodes = " ".join(f"y{name} = {name}(x)" for name in names.split())
    outputs = ", ".join(f"y{name}" for name in names.split())
    x = np.float32([np.nan, np.inf, -np.inf, -0.0, -100, 100, 0.5, -2.5])
    check(parsed(f"g (float[n] x) => ({outputs}) {{ {nodes} }}", opset=20), [x])


def test_sequences_of_a_known_length_leave_no_trace():
    model = parsed(
        """g (float[5, n] x) => (y, z, count) {
            rows = SplitToSequence<keepdims=0>(x)
            last = SequenceAt(rows, back)
            fewer = SequenceErase(rows, one)
            more = SequenceInsert(fewer, last, back)
            scaled = SequenceMap(more, last)
                <body = f (float[] a, float[] b) => (c) { c = Mul(a, b) }>
            y = ConcatFromSequence<axis=-1, new_axis=1>(scaled)
            pairs = SplitToSequence(x, two)
            z = SequenceAt(pairs, back)
            count = SequenceLength(pairs)
        }""",
        back=-1,
        one=1,
        two=2,
    )
    y, z, count = tl.compile(model)(x := floats(5, 3))
    np.testing.assert_array_equal(y, (x[[0, 2, 3, 4, 4]] * x[4]).T)
    assert (z.tolist(), count) == (x[4:].tolist(), 3)


def test_narrow_types_are_moved_as_they_are_and_converted_by_cast():
    model = parsed(
        """g (float8e4m3fn[n, 2] x) => (y, z) {
            y = Transpose(x)
            a = Cast<to=1>(y)
            b = Cast<to=1>(w)
            z = MatMul(b, a)
        }""",
        opset=21,
        w=np.array([-8, 7], ml_dtypes.int4),
    )
    compiled, x = tl.compile(model), np.array([[1.5, -448]], ml_dtypes.float8_e4m3fn)
    y, z = compiled(x)
    assert (y.dtype, y.tolist(), z.tolist()) == (x.dtype, [[1.5], [-448]], [-12 - 7 * 448])
    with pytest.raises(tl.ArgumentError, match=r"'x'.*float8_e4m3fn"):
        compiled(x.view("uint8"))


def test_random_numbers_are_new_for_each_call_and_node_unless_seeded():
    model = tl.compile(
        parsed(
            """g (float[n] x, bool on) => (a, b, c, d, e) {
                a = RandomNormalLike<mean=3.0, scale=2.0>(x)
                b = RandomUniformLike<low=1.0, high=3.0>(x)
                c = RandomUniform<shape=[4], seed=1.0>()
                d = Bernoulli(x)
                e = Dropout(x, "", on)
            }"""
        )
    )
    x = np.full(40_000, 0.25, "float32")
    (a, b, c, d, e), again = model(x, True), model(x, False)
    moments = (
        a.mean(),
        a.std(),
        b.min(),
        b.max(),
        d.mean(),
        e.mean(),
        e.max(),
        np.corrcoef(b, d)[0, 1],
    )
    np.testing.assert_allclose(moments, [3, 2, 1, 3, 0.25, 0.25, 0.5, 0], atol=0.06)
    assert (a != again[0]).any() and (c == again[2]).all() and (again[4] == x).all()


def test_from_onnx_takes_tvm_s_options():
    model = parsed('g (float[n, 3] "in:0") => (y) { y = MatMul("in:0", w) }', w=(w := floats(3, 2)))
    module = relax.frontend.onnx.from_onnx(model, {"in:0": [4, 3]}, keep_params_in_input=True)
    module, weights = relax.frontend.detach_params(module)
    assert [x.name_hint for x in module["main"].params] == ["in_0", "w"]
    assert module["main"].ret_struct_info == relax.TensorStructInfo((4, 2), "float32")
    main = relax.VirtualMachine(relax.build(module, "llvm"), tl.cpu())["main"]
    np.testing.assert_allclose(main(x := floats(4, 3), *weights["main"]).numpy(), x @ w, atol=1e-5)
    with pytest.raises(tl.ArgumentError, match="no input named 'x'"):
        from_onnx(model, {"x": [4, 3]})
    with pytest.raises(tl.TenloomError, match="declared as float32"):
        from_onnx(model, dtype_dict={"in:0": "int32"})
