"""Programs for the device. None has a schedule, or knows anything of it but its name."""

import numpy as np

import tenloom as tl
from tenloom import topi

NETWORK = """
<ir_version: 9, opset_import: ["": 19]>
network (float[batch, 3, 32, 32] images) => (float[batch, 10] classes) {
    first = Conv <pads = [1, 1, 1, 1]> (images, w1, b1)
    active = Relu(first)
    pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (active)
    second = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (pooled, w2, b2)
    features = Relu(second)
    means = GlobalAveragePool(features)
    flat = Flatten(means)
    scores = Gemm <transB = 1> (flat, w3, b3)
    classes = Softmax(scores)
}
"""
LAYERS = {"1": (32, 3, 3, 3), "2": (64, 32, 3, 3), "3": (10, 64)}


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "float32")


def product(target):
    return tl.jit(topi.matmul, target=target), [random(500, 500), random(500, 500).T.copy()]


def layer(target):
    """One kernel serves every size."""

    @tl.jit(target=target, symbolic={"X": ("m", "k"), "W": ("k", "n"), "Bias": ("n",)})
    def layer(X, W, Bias):
        return topi.nn.relu(topi.matmul(X, W) + Bias)

    return layer, [random(300, 450), random(450, 250), random(250)]


def convolution(target):
    @tl.jit(target=target)
    def convolution(X, W):
        return topi.nn.conv2d(X, W, strides=1, padding=1, dilation=1)

    return convolution, [random(1, 48, 30, 30), random(64, 48, 3, 3)]


def softmax(target):
    @tl.jit(target=target)
    def softmax(X):
        return topi.nn.softmax(X)

    return softmax, [random(100, 1000)]


def roi_max_pooling(target):
    """A region is an image's number, and its left, top, right and bottom pixels."""

    @tl.jit(target=target)
    def roi_max_pooling(X, Regions):
        return topi.image.roi_pool(X, Regions, (4, 4))

    regions = [[0, 0, 0, 49, 37], [1, 5, 9, 20, 30], [1, 30, 2, 32, 3], [0, 7, 7, 7, 7]]
    return roi_max_pooling, [random(2, 32, 38, 50), np.array(regions, "float32")]


def weights():
    kernels = {f"w{name}": random(*shape) / 8 for name, shape in LAYERS.items()}
    return kernels | {f"b{name}": random(shape[0]) for name, shape in LAYERS.items()}


def network(target):
    import onnx

    model, images = onnx.parser.parse_model(NETWORK), random(4, 3, 32, 32)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(y, x) for x, y in weights().items())
    return tl.compile(model, (images,), target=target), [images]


PROGRAMS = [product, layer, convolution, softmax, roi_max_pooling, network]
