"""What the onnx package's own cases leave out of the layers, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from helpers.onnx_text import check, floats, is_built_once, operators, parsed

import tenloom as tl

onnxruntime = pytest.importorskip("onnxruntime")


def runtime(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def graph(inputs, *nodes, dtype="float", opset=21, **weights):
    """A model that gives all that its nodes make."""
    names = [name for node in nodes for name in node.partition(" =")[0].split(", ")]
    outputs = ", ".join(f"{dtype}[] {name}" for name in names)
    return parsed(f"g ({inputs}) => ({outputs}) {{ {' '.join(nodes)} }}", opset, **weights)


def codes(*shape, dtype="uint8", most=256):
    return np.random.default_rng(shape).integers(0, most, shape).astype(dtype)


def test_automatic_padding_follows_a_symbolic_size():
    model = graph(
        "float[1, 2, n] x",
        'a = Conv <auto_pad = "SAME_LOWER", strides = [3]> (x, w, bias)',
        'b = MaxPool <auto_pad = "SAME_UPPER", strides = [2], kernel_shape = [3]> (x)',
        'c = AveragePool <auto_pad = "SAME_LOWER", strides = [2], kernel_shape = [4]> (x)',
        'd = ConvTranspose <auto_pad = "SAME_UPPER", strides = [2]> (x, v)',
        w=floats(3, 2, 2),
        v=floats(2, 1, 3),
        bias=floats(3),
    )
    assert is_built_once(check(model, *([floats(1, 2, n)] for n in (6, 7, 8)), reference=runtime))


def test_positions_of_maxima_count_through_the_batch_in_either_order():
    model = parsed(
        """g (float[2, 3, 4, 5] x) => (float[] y, int64[] i, float[] z, int64[] j, float[] u) {
            y, i = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (x)
            z, j = MaxPool <kernel_shape = [3, 2], pads = [1, 0, 1, 1], storage_order = 1> (x)
            u = MaxUnpool <kernel_shape = [2, 2], strides = [2, 2]> (y, i, shape)
        }""",
        shape=[2, 3, 4, 5],
    )
    check(model, [floats(2, 3, 4, 5)], reference=runtime)


def test_pads_crop_and_come_with_the_call():
    modes = "constant", "edge", "reflect", "wrap"
    nodes = [f'{mode} = Pad <mode = "{mode}"> (x, pads, value)' for mode in modes]
    model = graph("float[4, n] x, int64[4] pads, float value", *nodes)
    calls = [[floats(4, 7), pads, np.float32(2)] for pads in ([1, -2, 0, 3], [0, 3, -1, 0])]
    assert is_built_once(check(model, *calls, reference=runtime))


def test_long_reflections_go_back_and_forth():
    model = graph("float[n] x", 'y = Pad <mode = "reflect"> (x, pads)', pads=[7, 5])
    compiled = tl.compile(model)
    for x in map(floats, (1, 2, 3, 9)):
        np.testing.assert_array_equal(compiled(x), np.pad(x, (7, 5), "reflect"))


def test_resizing_to_sizes_that_only_the_call_knows():
    model = graph(
        "float[1, 1, h, w] x, int64[2] sizes",
        'a = Resize <axes = [2, 3], mode = "linear", antialias = 1> (x, "", "", sizes)',
        'b = Resize <axes = [3, 2], keep_aspect_ratio_policy = "not_smaller"> (x, "", "", sizes)',
        'c = Resize <mode = "cubic", exclude_outside = 1> (x, "", scales)',
        scales=np.float32([1, 1, 0.6, 1.5]),
    )
    calls = [floats(1, 1, 9, 5), [4, 8]], [floats(1, 1, 5, 11), [7, 3]]
    assert is_built_once(check(model, *calls, tolerance=1e-4))


def test_normalizations_that_broadcast_or_have_an_even_window():
    model = graph(
        "float[2, 6, 3, 4] x",
        "a = LayerNormalization <axis = 2> (x, row, column)",
        "b = RMSNormalization <axis = 1> (x, column)",
        "c = LpNormalization <p = 1, axis = 1> (x)",
        opset=23,
        row=floats(4),
        column=floats(3, 1),
    )
    check(model, [floats(2, 6, 3, 4)])
    x = floats(1, 5, 1, 1)
    squares = np.convolve(x.ravel() ** 2, np.ones(2))[1:].reshape(x.shape)
    lrn = tl.compile(graph("float[1, 5, 1, 1] x", "y = LRN <size = 2, alpha = 2.0> (x)"))
    np.testing.assert_allclose(lrn(x), x / (1 + squares) ** 0.75, 1e-5)


RECURRENT = {
    "RNN": (
        1,
        'activations = ["LeakyRelu", "Affine"], activation_alpha = [0.3, 0.5], '
        "activation_beta = [0.1, 0.1]",
    ),
    "GRU": (3, "clip = 0.7"),
    "GRU ": (3, "linear_before_reset = 1"),
    "LSTM": (4, "input_forget = 1, clip = 0.7"),
    "LSTM ": (
        4,
        'activations = ["HardSigmoid", "Softsign", "Relu", "Sigmoid", "Tanh", "Softplus"]',
    ),
}


@pytest.mark.parametrize("kind", RECURRENT)
@pytest.mark.slow
def test_recurrent_layers_stop_at_each_length_in_both_directions(kind):
    (gates, options), is_lstm = RECURRENT[kind], "LSTM" in kind
    model = graph(
        "float[t, n, 3] x, int32[n] lengths, float[2, n, 4] first",
        f'y, h{", c" * is_lstm} = {kind} <hidden_size = 4, direction = "bidirectional", {options}>'
        f"(x, w, r, b, lengths, first{', first, p' * is_lstm})",
        w=floats(2, 4 * gates, 3),
        r=floats(2, 4 * gates, 4) / 2,
        b=floats(2, 8 * gates),
        p=floats(2, 12),
    )
    calls = [(5, [5, 1, 3]), (2, [1])]
    calls = [[floats(t, len(n), 3), np.int32(n), floats(2, len(n), 4)] for t, n in calls]
    check(model, *calls, reference=runtime, tolerance=1e-4)


def test_regions_may_be_empty_or_leave_the_image():
    boxes = np.float32([[0, 0, 11, 9], [-7, 2.5, 4.5, 30], [5, 5, 5, 5], [40, 40, 50, 50]])
    model = graph(
        "float[2, 3, 6, 7] x, float[n, 4] boxes, int64[n] images, float[n, 5] both",
        "a = RoiAlign <output_height = 2, output_width = 3, spatial_scale = 0.5>(x, boxes, images)",
        'b = RoiAlign <mode = "max", coordinate_transformation_mode = "output_half_pixel">'
        "(x, boxes, images)",
        "c = MaxRoiPool <pooled_shape = [2, 3], spatial_scale = 0.5> (x, both)",
    )
    images = np.int64([1, 0, 1, 0])
    both = np.column_stack([images, boxes]).astype("float32")
    check(model, [floats(2, 3, 6, 7), boxes, images, both], reference=runtime)


def test_integer_products_take_a_zero_point_for_each_row_and_column():
    model = graph(
        "uint8[2, 3, 70] a, int8[70, 5] b, uint8[3, 1] rows, int8[5] columns",
        "y = MatMulInteger (a, b, rows, columns)",
        "z = ConvInteger <pads = [1, 2]> (a, w, zero, filters)",
        dtype="int32",
        w=codes(4, 3, 2),
        zero=np.uint8(9),
        filters=np.uint8(200),
    )
    check(model, [codes(2, 3, 70), codes(70, 5, dtype="int8"), codes(3, 1), codes(5, dtype="int8")])


def test_a_quantized_convolution_has_a_scale_for_each_filter():
    model = graph(
        "uint8[1, 4, 5, 5] x",
        "y = QLinearConv <group = 2, pads = [1, 1, 1, 1]> (x, s, z, w, ws, wz, s, z, b)",
        dtype="uint8",
        s=np.float32(0.5),
        z=np.uint8(120),
        w=codes(6, 2, 3, 3),
        ws=np.float32([1, 2, 3, 4, 5, 6]) / 1024,
        wz=np.uint8(128),
        b=codes(6, dtype="int32") * 30,
    )
    check(model, [codes(1, 4, 5, 5)], reference=runtime)


@pytest.mark.parametrize("bits", [4, 8])
def test_weights_of_a_few_bits_in_blocks_that_do_not_divide(bits):
    product = f"com.microsoft.MatMulNBits <K = 40, N = 6, bits = {bits}, block_size = 16>"
    model = graph(
        "float[2, n, 40] x",
        f"y = {product} (x, w, scales)",
        f'z = {product} (x, w, scales, zeros, "", bias)',
        w=codes(6, 3, 2 * bits),
        scales=floats(6, 3) / 2**bits,
        zeros=codes(6, -(-3 * bits // 8)),
        bias=floats(6),
    )
    check(model, [floats(2, 3, 40)], reference=runtime, tolerance=1e-4)


def test_layers_arrive_whole():
    model = parsed(
        """g (float[n, 2, 8, 8] x) => (float[] y) {
            a = Conv (x, w)
            b = BatchNormalization (a, row, row, row, row)
            c = InstanceNormalization (b, row, row)
            y = GlobalAveragePool (c)
        }""",
        w=floats(3, 2, 3, 3),
        row=abs(floats(3)),
    )
    assert operators(model) == [
        "nn.conv2d",
        "nn.batch_norm",
        "nn.instance_norm",
        "nn.adaptive_avg_pool2d",
    ]


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("y = Conv <kernel_shape = [2]> (x, w)", r"kernel_shape is \[2\]"),
        ('y = Conv <auto_pad = "SAME"> (x, w)', "auto_pad is 'SAME'"),
        ("y = MaxPool <kernel_shape = [2, 2]> (x)", "kernel_shape must have 1 value"),
        ('y = Pad <mode = "mirror"> (x, three)', "mode is 'mirror'"),
        ("y = Pad (x, three)", "pads must have 6 values"),
        ("y = Resize (x)", "either scales or sizes"),
        ('y = Resize <nearest_mode = "up"> (x, "", "", three)', "'up'"),
        ("y = QuantizeLinear (x, row)", "as long as"),
        ("y = RNN <hidden_size = 5> (x, w, w)", "hidden_size"),
    ],
)
def test_what_cannot_be_right_is_refused_by_its_node(node, message):
    model = graph("float[1, 2, 9] x", node, w=floats(1, 2, 3), three=[1, 2, 3], row=floats(3))
    with pytest.raises(tl.TenloomError, match=f"'y'(?s:.*){message}"):
        tl.compile(model)


@pytest.mark.slow
def test_a_dynamically_quantized_encoder_agrees_to_within_its_own_noise():
    hub = pytest.importorskip("huggingface_hub")
    try:
        path = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    except OSError as error:
        pytest.skip(f"cannot download the model: {error}")
    ids = np.random.default_rng(0).integers(1000, 20000, (2, 20))
    inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    got, [wanted] = tl.compile(path)(**inputs), runtime(onnx.load(path)).run(None, inputs)
    # One last bit may move a code, and later layers magnify that. ONNX Runtime's own optimizer
    # changes its results by about a tenth of their norm.
    assert np.linalg.norm(got - wanted) < 0.15 * np.linalg.norm(wanted)
