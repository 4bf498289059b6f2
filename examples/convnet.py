"""A small convolutional network for 32 x 32 images, built once for every batch size."""

import numpy as np

import tenloom as tl
from tenloom import relax
from tenloom.script import ir as I
from tenloom.script import relax as R


@I.ir_module
class ConvNet:
    @R.function
    def main(
        images: R.Tensor(("batch", 3, 32, 32), "float32"),
        w1: R.Tensor((32, 3, 3, 3), "float32"),
        b1: R.Tensor((32, 1, 1), "float32"),
        w2: R.Tensor((64, 32, 3, 3), "float32"),
        b2: R.Tensor((64, 1, 1), "float32"),
        w3: R.Tensor((128, 4096), "float32"),
        b3: R.Tensor((128,), "float32"),
        w4: R.Tensor((10, 128), "float32"),
        b4: R.Tensor((10,), "float32"),
    ) -> R.Tensor(("batch", 10), "float32"):
        with R.dataflow():
            x = R.nn.relu(R.nn.conv2d(images, w1, padding=1) + b1)
            x = R.nn.max_pool2d(x, pool_size=2, strides=2)
            x = R.nn.relu(R.nn.conv2d(x, w2, padding=1) + b2)
            x = R.nn.max_pool2d(x, pool_size=2, strides=2)
            x = R.nn.relu(R.linear(R.reshape(x, (-1, 4096)), w3, b3))
            logits = R.linear(x, w4, b4)
            R.output(logits)
        return logits


def random_weights(seed=0):
    rng, weights = np.random.default_rng(seed), {}
    for param in ConvNet["main"].params[1:]:
        shape = [int(extent) for extent in param.struct_info.shape]
        scale = np.prod(shape[1:]) ** -0.5 if param.name_hint[0] == "w" else 0.1
        weights[param.name_hint] = rng.normal(0, scale, shape).astype("float32")
    return weights


def torch_network(weights):
    """The same network in PyTorch."""
    import torch
    from torch.nn.functional import conv2d, linear, max_pool2d, relu

    w = {name: torch.from_numpy(value).squeeze() for name, value in weights.items()}

    def network(x):
        x = max_pool2d(relu(conv2d(x, w["w1"], w["b1"], padding=1)), 2)
        x = max_pool2d(relu(conv2d(x, w["w2"], w["b2"], padding=1)), 2)
        return linear(relu(linear(x.flatten(1), w["w3"], w["b3"])), w["w4"], w["b4"])

    return network


if __name__ == "__main__":
    built = relax.build(ConvNet, target="llvm", params=random_weights())
    network = relax.VirtualMachine(built, tl.cpu())["main"]
    for batch in (1, 5, 12):
        images = np.random.default_rng(batch).standard_normal((batch, 3, 32, 32), dtype="float32")
        print(f"batch {batch}: classes {network(images).numpy().argmax(axis=1)}")
