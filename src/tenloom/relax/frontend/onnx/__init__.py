"""The ONNX importer. See docs/onnx.md."""

from tenloom.relax.frontend.onnx import translations as translations
from tenloom.relax.frontend.onnx.model import OnnxModel, from_onnx

__all__ = ["OnnxModel", "from_onnx"]
