"""The runtimes that models are timed against. Each is told the shapes, and so is at its best."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import openvino
from onnxruntime.quantization import quantize_dynamic

Arrays = Mapping[str, np.ndarray]


def _compiled(path: Path, arrays: Arrays, threads: int, dtype: str) -> openvino.CompiledModel:
    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(x.shape) for name, x in arrays.items()})
    settings = {"INFERENCE_PRECISION_HINT": dtype, "INFERENCE_NUM_THREADS": threads}
    return core.compile_model(model, "CPU", settings)


def openvino_kernels(path: Path, arrays: Arrays) -> set[str]:
    """The kinds of kernel that it chooses, such as "brgemm_avx2_f32"."""
    layers = _compiled(path, arrays, 1, "f32").get_runtime_model().get_ops()
    return {layer.get_rt_info()["primitiveType"].astype(str) for layer in layers}


def in_openvino(
    path: Path, arrays: Arrays, threads: int, dtype: str = "f32"
) -> Callable[[], np.ndarray]:
    request = _compiled(path, arrays, threads, dtype).create_infer_request()
    return lambda: request.infer(arrays, share_inputs=True, share_outputs=True)[0]


def with_int8_weights(path: Path) -> Path:
    """The file under ONNX Runtime's dynamic quantization of its matrix products."""
    narrow = path.with_suffix(".int8.onnx")
    if not narrow.exists():
        model = onnx.load(path)
        del model.graph.value_info[:]  # The quantizer transposes weights, and leaves these stale.
        quantize_dynamic(model, narrow, op_types_to_quantize=["MatMul"])
    return narrow


def in_onnxruntime(path: Path, arrays: Arrays, threads: int) -> Callable[[], np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    for name, size in zip(("batch", "length"), next(iter(arrays.values())).shape, strict=False):
        options.add_free_dimension_override_by_name(name, size)
    session = onnxruntime.InferenceSession(path, options)
    return lambda: session.run(None, arrays)[0]
