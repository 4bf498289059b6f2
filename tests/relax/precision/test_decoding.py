"""Weights that are narrow already stay so, and give what their model's own arithmetic gives."""

import ml_dtypes
import numpy as np
import pytest
from helpers.graphs import graph_of

import tenloom as tl
from tenloom.script import relax as R

RANDOM = np.random.default_rng(0)
COLUMNS, DEPTH = 128, 96
X = RANDOM.standard_normal((30, DEPTH), "float32")
BYTES = RANDOM.integers(-128, 128, (COLUMNS, DEPTH), "int8")
NIBBLES = RANDOM.integers(0, 16, (COLUMNS, DEPTH), "uint8")
ZEROS = RANDOM.integers(0, 16, (COLUMNS, 4), "uint8")
SCALES = RANDOM.random((COLUMNS, 3), "float32")


def check(source, inputs, expected, most_bytes, **options):
    model = tl.compile(source, (inputs,), **options)
    np.testing.assert_allclose(model(inputs), expected, 1e-5, 1e-5 * np.abs(expected).max())
    (built,) = model.executables
    assert sum(x.numpy().nbytes for x in built.constants) <= most_bytes


def onnx_model(nodes, rows, **weights):
    helper, onnx = pytest.importorskip("onnx.helper"), pytest.importorskip("onnx")
    graph = helper.make_graph(
        [helper.make_node(*x[:3], **x[3]) for x in nodes],
        "narrow",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [rows, DEPTH])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [rows, COLUMNS])],
        [onnx.numpy_helper.from_array(np.ascontiguousarray(x), k) for k, x in weights.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets)


@pytest.mark.parametrize("rows", [1, 30])
def test_a_cast_and_a_scale_of_bytes(rows):
    def define(x):
        return R.linear(x, R.astype(R.const(BYTES), "float32") * R.const(SCALES[:, :1]))

    x = X[:rows]
    check(graph_of(define, x), x, x @ (BYTES * SCALES[:, :1]).T, 1.1 * BYTES.size)


def test_a_cast_of_16_bit_floats():
    weights = (BYTES / 7).astype("float16")
    graph = graph_of(lambda x: R.linear(x, R.astype(R.const(weights), "float32")), X)
    check(graph, X, X @ weights.astype("float32").T, weights.nbytes * 1.2)


def test_a_lookup_decodes_only_its_rows():
    table, ids = np.tile(BYTES, (10, 1)), np.int64([799, 3])
    graph = graph_of(lambda x: R.take(R.astype(R.const(table), "float32") * 0.5, x, axis=0), ids)
    check(graph, ids, table[ids] * 0.5, table.nbytes + 64)


def test_the_filters_of_a_convolution():
    filters, image = BYTES.reshape(64, 32, 2, 3), X.reshape(1, 32, 9, 10)
    graph = graph_of(lambda x: R.nn.conv2d(x, R.astype(R.const(filters), "float32") / 3.0), image)
    windows = np.lib.stride_tricks.sliding_window_view(image, (2, 3), (2, 3))
    expected = np.einsum("ncyxij,fcij->nfyx", windows, filters / 3)
    check(graph, image, expected, 1.1 * filters.size)


def test_what_is_reduced_or_narrowed_again_is_still_folded():
    def define(x):
        return x + R.sum(R.astype(R.const(BYTES), "float32"), 0)

    check(graph_of(define, X), X, X + BYTES.sum(0), 4 * DEPTH)


def test_blocks_of_four_bits_in_an_onnx_file_are_two_to_a_byte():
    codes = NIBBLES.astype("int8") - 8
    nodes = [
        ("DequantizeLinear", ["codes", "scales"], ["w"], {"axis": 0, "block_size": 40}),
        ("MatMul", ["x", "w"], ["y"], {}),
    ]
    model = onnx_model(nodes, "rows", codes=codes.T.astype(ml_dtypes.int4), scales=SCALES.T)
    weights = codes * np.repeat(SCALES, 40, 1)[:, :DEPTH]
    check(model, X, X @ weights.T, 0.8 * codes.size)


def test_matmul_n_bits_with_zero_points_is_left_as_it_is_by_a_precision():
    def paired(x):
        return x[:, 0::2] | x[:, 1::2] << 4

    settings = {"domain": "com.microsoft", "K": DEPTH, "N": COLUMNS, "bits": 4, "block_size": 32}
    nodes = [("MatMulNBits", ["x", "b", "scales", "zeros"], ["y"], settings)]
    codes = paired(NIBBLES).reshape(COLUMNS, 3, 16)
    model = onnx_model(nodes, 3, b=codes, scales=SCALES.ravel(), zeros=paired(ZEROS).ravel())
    steps = NIBBLES.astype("float32") - np.repeat(ZEROS[:, :3], 32, 1)
    expected = X[:3] @ (steps * np.repeat(SCALES, 32, 1)).T
    with pytest.warns(RuntimeWarning, match="narrow already"):
        check(model, X[:3], expected, 0.85 * NIBBLES.size, precision="int8")
