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


def _request(path: Path, arrays: Arrays, **settings: object) -> openvino.InferRequest:
    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(x.shape) for name, x in arrays.items()})
    return core.compile_model(model, "CPU", settings).create_infer_request()


def in_openvino(
    path: Path, arrays: Arrays, threads: int, dtype: str = "f32"
) -> Callable[[], np.ndarray]:
    request = _request(path, arrays, INFERENCE_PRECISION_HINT=dtype, INFERENCE_NUM_THREADS=threads)
    return lambda: request.infer(arrays, share_inputs=True, share_outputs=True)[0]


def openvino_share(path: Path, arrays: Arrays, kind: str) -> float:
    """How much of its time goes to the kernels whose names have a word, such as "mlas"."""
    request = _request(path, arrays, INFERENCE_PRECISION_HINT="f32", PERF_COUNT=True)
    request.infer(arrays)
    times = [(x.exec_type, x.real_time.total_seconds()) for x in request.profiling_info]
    return sum(time for name, time in times if kind in name) / sum(time for _, time in times)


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
