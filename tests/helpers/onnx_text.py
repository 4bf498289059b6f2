"""Small ONNX models in ONNX's text form, checked against its reference evaluator."""

import numpy as np
import onnx
import onnx.parser
from onnx.reference import ReferenceEvaluator

import tenloom as tl
from tenloom.relax.frontend.onnx import from_onnx


def parsed(text, opset=18, **weights):
    """A model from the text of its graph and its functions. `weights` are its initializers."""
    opsets = f'"" : {opset}, "local" : 1, "com.microsoft" : 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> {text}")
    for name, values in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), name))
    return model


def floats(*shape):
    return np.random.default_rng([len(shape), *shape]).standard_normal(shape).astype("float32")


def check(model, *calls, reference=ReferenceEvaluator, tolerance=1e-5):
    """Compile once, compare each call's results, and give the compiled model."""
    compiled, evaluator = tl.compile(model), reference(model)
    for call in calls:
        named = {x.name: np.asarray(y) for x, y in zip(compiled.inputs, call, strict=True)}
        results = compiled(**named)
        results = results if isinstance(results, tuple) else [results]
        for got, expected in zip(results, evaluator.run(None, named), strict=True):
            np.testing.assert_allclose(got, expected, tolerance, tolerance, strict=True)
    return compiled


def operators(model):
    """The names of the calls in the imported graph, in order."""
    calls = [x.value for x in from_onnx(model)["main"].bindings if hasattr(x.value, "op")]
    return [call.op.name.removeprefix("relax.") for call in calls]


def is_built_once(compiled):
    return "built at the call" not in repr(compiled)
