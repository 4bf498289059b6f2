"""A transformer encoder layer as a graph, built once for every sequence length.

It is `torch.nn.TransformerEncoderLayer` with GELU, and takes that layer's `state_dict`.
"""

import numpy as np

import tenloom as tl
from tenloom import relax
from tenloom.script import relax as R

WIDTH, HEADS, HIDDEN = 384, 12, 1536


def encoder_layer(weights, heads=HEADS):
    """A module whose "main" takes and gives (length, width). The weights become constants."""
    w = {name: relax.const(value) for name, value in weights.items()}
    (width,) = weights["norm1.weight"].shape
    x = relax.Var("x", R.Tensor(("length", width), "float32"))
    length, _ = x.struct_info.shape

    def linear(value, name):
        return R.linear(value, w[f"{name}weight"], w[f"{name}bias"])

    def norm(value, name):
        return R.nn.layer_norm(value, w[f"{name}.weight"], w[f"{name}.bias"], axes=-1)

    def by_head(value):
        return R.permute_dims(R.reshape(value, (length, heads, width // heads)), (1, 0, 2))

    builder = relax.BlockBuilder()
    with builder.function("main", [x]):
        with builder.dataflow():
            q, k, v = map(by_head, R.split(linear(x, "self_attn.in_proj_"), 3, axis=1))
            scores = R.matmul(q, R.permute_dims(k, (0, 2, 1))) * (width // heads) ** -0.5
            mixed = R.matmul(R.nn.softmax(scores), v)
            joined = R.reshape(R.permute_dims(mixed, (1, 0, 2)), (length, width))
            y = norm(x + linear(joined, "self_attn.out_proj."), "norm1")
            hidden = R.nn.gelu(linear(y, "linear1."))
            result = builder.emit_output(norm(y + linear(hidden, "linear2."), "norm2"))
        builder.emit_func_output(result)
    return builder.get()


def random_weights(width=WIDTH, hidden=HIDDEN, seed=0):
    rng = np.random.default_rng(seed)
    shapes = {
        "self_attn.in_proj_": (3 * width, width),
        "self_attn.out_proj.": (width, width),
        "linear1.": (hidden, width),
        "linear2.": (width, hidden),
        "norm1.": (width,),
        "norm2.": (width,),
    }
    weights = {}
    for name, shape in shapes.items():
        scale = shape[1] ** -0.5 if len(shape) == 2 else 1
        weights[f"{name}weight"] = rng.normal(0, scale, shape).astype("float32")
        weights[f"{name}bias"] = rng.normal(0, 0.1, shape[0]).astype("float32")
    return weights


def torch_layer(weights, heads=HEADS):
    """The same layer in PyTorch, which takes (batch, length, width)."""
    import torch

    hidden, width = weights["linear1.weight"].shape
    layer = torch.nn.TransformerEncoderLayer(width, heads, hidden, 0.0, "gelu", batch_first=True)
    layer.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
    return layer.eval()


if __name__ == "__main__":
    built = relax.build(encoder_layer(random_weights()), target="llvm")
    layer = relax.VirtualMachine(built, tl.cpu())["main"]
    print("kernels:", *built.kernels, sep="\n  ")
    for length in (17, 128, 384):
        tokens = np.random.default_rng(length).standard_normal((length, WIDTH), dtype="float32")
        print(f"length {length}: the result has the shape {layer(tokens).shape}")
