"""ONNX models of any depth, and some that are past a limit, for `stress.py`."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
import onnxruntime

# Each reads `in`, makes `out`, and may use the weights `w`, `v`, `f` and `b`. "#" is its number.
LAYERS = {
    "Transformer layers": """
        n# = LayerNormalization(in, b#) q# = MatMul(n#, w#) k# = MatMul(n#, v#)
        t# = Transpose<perm = [0, 1, 3, 2]>(k#) s# = MatMul(q#, t#) p# = Softmax(s#)
        a# = MatMul(p#, n#) r# = Add(a#, in) h# = MatMul(r#, w#) g# = Gelu(h#) out = Add(g#, r#)""",
    "Residual convolutions": """
        c# = Conv<pads = [1, 1, 1, 1]>(in, f#) n# = BatchNormalization(c#, b#, b#, b#, b#)
        r# = Add(n#, in) out = Relu(r#)""",
    "Elementwise layers": "m# = Mul(in, b#) t# = Tanh(m#) out = Add(t#, in)",
    "Layers that all read the input": "m# = MatMul(x0, w#) out = Add(m#, in)",
    "Layers with arithmetic on shapes": """
        s# = Shape(in) r# = Flatten<axis = 3>(in) m# = MatMul(r#, w#) t# = Cos(m#)
        out = Reshape(t#, s#)""",
}
WEIGHTS = {"w": (32, 32), "v": (32, 32), "f": (32, 32, 3, 3), "b": (32,)}
SHAPE, _DECLARED = (2, 32, 8, 32), "n, 32, 8, 32"


def parsed(nodes: str, result: str, functions: str = "", shape: str = _DECLARED) -> Any:
    """A model of `x0`."""
    opsets = '<ir_version: 10, opset_import: ["" : 20, "local" : 1]>'
    graph = f"model (float[{shape}] x0) => (float[{shape}] {result}) {{ {nodes} }}"
    return onnx.parser.parse_model(f"{opsets} {graph} {functions}")


def stack(layer: str, count: int, declared: str = _DECLARED) -> Any:
    """So many of a layer, each with weights of its own."""
    texts = [
        layer.replace("(in", f"(x{n}")
        .replace(" in)", f" x{n})")
        .replace("out", f"x{n + 1}")
        .replace("#", f"_{n}")
        for n in range(count)
    ]
    model, rng = parsed("\n".join(texts), f"x{count}", shape=declared), np.random.default_rng(0)
    for name in dict.fromkeys(x for node in model.graph.node for x in node.input):
        if shape := WEIGHTS.get(name.partition("_")[0]):
            values = rng.random(shape, "float32") / 300
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model


def reference(model: Any, x: Any) -> Any:
    """What ONNX Runtime gives."""
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x0": x})[0]


def nested_functions(depth: int, calls: int) -> Any:
    """Each function calls the one before it so many times."""
    header = '<domain: "local", opset_import: ["" : 20, "local" : 1]>'
    functions = [f"{header} f0 (y0) => (y1) {{ y1 = Tanh(y0) }}"]
    for n in range(1, depth):
        body = " ".join(f"y{k + 1} = local.f{n - 1}(y{k})" for k in range(calls))
        functions.append(f"{header} f{n} (y0) => (y{calls}) {{ {body} }}")
    return parsed(f"y = local.f{depth - 1}(x0)", "y", "\n".join(functions))
