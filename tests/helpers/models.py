"""Small models, and a way to watch `tl.compile` build them."""

import pytest

from tenloom import relax
from tenloom.frontend.model import compiling

SIGNS = "signs (float[2, 3, n] x) => (float[2, 3, n] a, float[2, 3, n] b) {a = Abs(x) b = Neg(x)}"
SUM = """total (float[n, 3, 4] x, int64[1] axes) => (float[?, ?] y)
    { y = ReduceSum<keepdims = 0>(x, axes) }"""


def parsed(graph):
    """An ONNX model, from a graph in ONNX's text form."""
    onnx = pytest.importorskip("onnx")
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18]> {graph}')


def watch_builds(monkeypatch):
    """A list that gets the typical sizes of each build from now on."""
    seen = []

    def build(*args, **options):
        seen.append(options["sizes"])
        return relax.build(*args, **options)

    monkeypatch.setattr(compiling, "build", build)
    return seen
