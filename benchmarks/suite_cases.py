"""The suite's cases: a definition, its data, and what the peers would do in its place."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
import onnxruntime
import suite_definitions as define
import suite_halide as halide
import torch
from ragged_peers import halide_kernel, numba_kernel
from torch.nn import functional

Sides = dict[str, Callable[[], object]]  # Each returns its result.


@dataclass(frozen=True)
class Case:
    """`args` and `arrays` end with the output. `peers` takes the number of threads."""

    name: str
    args: list
    arrays: list[np.ndarray]
    peers: Callable[[int], Sides]


def random_arrays(args) -> list[np.ndarray]:
    """Aligned to a cache line, in memory from NumPy, which asks for large pages."""
    rng, arrays = np.random.default_rng(0), []
    for tensor in args:
        shape, dtype = [int(extent) for extent in tensor.shape], np.dtype(str(tensor.dtype))
        size = int(np.prod(shape)) * dtype.itemsize
        room = np.empty(size + 64, "uint8")
        arrays.append(room[-room.ctypes.data % 64 :][:size].view(dtype).reshape(shape))
        arrays[-1][...] = (rng.random(shape, "float32") - 0.5) * (255 if dtype.kind == "i" else 2)
    return arrays


def writing(function, *arrays):
    """A side for a function that takes its output last."""

    def run():
        function(*arrays)
        return arrays[-1]

    return run


def onnx_side(operator, count, inputs, weights, out, opset=17, **attributes):
    """ONNX Runtime on one operator. It may pack the `weights` ahead of time."""
    names = [f"x{n}" for n in range(len(inputs) + len(weights))]
    fed = dict(zip(names, inputs, strict=False))

    def described(name, array):
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        return onnx.helper.make_tensor_value_info(name, kind, array.shape)

    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(operator, names, ["y"], **attributes)],
        operator,
        [described(*pair) for pair in fed.items()],
        [described("y", out)],
        list(map(onnx.numpy_helper.from_array, weights, names[len(inputs) :])),
    )
    opsets = [onnx.helper.make_opsetid(*x) for x in (("", opset), ("com.microsoft", 1))]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = count
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    binding = session.io_binding()
    for name, array in fed.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("y", "cpu", 0, out.dtype, out.shape, out.ctypes.data)
    return writing(lambda _: session.run_with_iobinding(binding), out)


def _case(name, args, peers, prepare=lambda *arrays: None) -> Case:
    arrays = random_arrays(args)
    prepare(*arrays)
    return Case(name, args, arrays, partial(peers, *arrays))


def gemm(rows, columns, depth) -> Case:
    def peers(a, b, out, count):
        A, B, Out = map(torch.from_numpy, (a, b, out))
        return {
            "NumPy": partial(np.matmul, a, b, out),
            "PyTorch": partial(torch.mm, A, B, out=Out),
            "Halide": writing(halide.gemm(rows, columns, depth, count > 1), a, b, out),
            "ONNX Runtime": onnx_side("MatMul", count, [a, b], [], out),
        }

    return _case(f"GEMM {rows}x{depth}x{columns}", define.gemm(rows, columns, depth), peers)


def int8_gemm(size) -> Case:
    def peers(a, b, out, count):
        A, B, Out = map(torch.from_numpy, (a, b, out))
        return {
            "PyTorch": partial(torch._int_mm, A, B, out=Out),
            "ONNX Runtime": onnx_side("MatMulInteger", count, [a, b], [], out),
        }

    return _case(f"int8 GEMM {size}³", define.gemm(size, size, size, "int8"), peers)


def conv(channels, size, groups=1) -> Case:
    def peers(x, w, out, count):
        X, W = map(torch.from_numpy, (x, w))
        sides = {
            "PyTorch": partial(functional.conv2d, X, W, padding=1, groups=groups),
            "ONNX Runtime": onnx_side("Conv", count, [x], [w], out, pads=[1] * 4, group=groups),
        }
        if groups > 1:
            sides["Halide"] = writing(halide.depthwise(channels, size, count > 1), x, w, out)
        return sides

    kind, definition = ("Conv", define.conv) if groups == 1 else ("Depthwise", define.depthwise)
    return _case(f"{kind} 3x3, {channels} channels, {size}²", definition(channels, size), peers)


def softmax(rows, width) -> Case:
    def peers(x, out, count):
        X, Out = map(torch.from_numpy, (x, out))
        return {
            "PyTorch": partial(torch.softmax, X, 1, out=Out),
            "Halide": writing(halide.softmax(rows, width, count > 1), x, out),
            "ONNX Runtime": onnx_side("Softmax", count, [x], [], out),
        }

    return _case(f"Softmax {rows}x{width}", define.softmax(rows, width), peers)


def layer_norm(rows, width) -> Case:
    def peers(x, gain, bias, out, count):
        X, Gain, Bias = map(torch.from_numpy, (x, gain, bias))
        return {
            "PyTorch": partial(functional.layer_norm, X, [width], Gain, Bias),
            "Halide": writing(halide.layer_norm(rows, width, count > 1), x, gain, bias, out),
            "ONNX Runtime": onnx_side("LayerNormalization", count, [x], [gain, bias], out),
        }

    return _case(f"Layer norm {rows}x{width}", define.layer_norm(rows, width), peers)


def chain(size) -> Case:
    def peers(a, b, out, count):
        A, B, Out = map(torch.from_numpy, (a, b, out))
        return {
            "PyTorch": lambda: torch.addcmul(A, A, B, out=Out).relu_().mul_(0.5),
            "Halide": writing(halide.chain(size, count > 1), a, b, out),
        }

    return _case(f"Elementwise chain, {size:,}", define.chain(size), peers)


def blur(size) -> Case:
    def peers(x, out, count):
        X, Out, Across = torch.from_numpy(x), torch.from_numpy(out), torch.empty(size + 2, size)

        def composed():
            torch.add(X[:, :-2], X[:, 1:-1], out=Across).add_(X[:, 2:]).div_(3)
            return torch.add(Across[:-2], Across[1:-1], out=Out).add_(Across[2:]).div_(3)

        return {"PyTorch": composed, "Halide": writing(halide.blur(size, count > 1), x, out)}

    return _case(f"Blur 3x3, {size}²", define.blur(size), peers)


def ragged(name, segments, rows, width) -> Case:
    """Sums of 0 to 40 weighted rows of a table. With no number of rows, of the rows in order."""
    rng = np.random.default_rng(1)
    ends = np.concatenate([[0], rng.integers(41, size=segments).cumsum()])
    stored = int(ends[-1])

    def prepare(starts, picks, *others):
        starts[:] = ends
        if rows:
            picks[:] = rng.integers(rows, size=stored)

    def peers(*arrays):
        *arrays, count = arrays
        Starts, *Terms, Table, _ = map(torch.from_numpy, arrays)
        Picks, Weights = Terms or (torch.arange(stored, dtype=torch.int32), None)
        options = {"mode": "sum", "per_sample_weights": Weights, "include_last_offset": True}
        return {
            "PyTorch": partial(functional.embedding_bag, Picks, Table, Starts, **options),
            "Halide": writing(halide_kernel(width, bool(rows), count > 1), *arrays),
            "Numba": writing(numba_kernel(width, bool(rows), count > 1), *arrays),
        }

    if rows:
        return _case(name, define.weighted_rows(segments, stored, rows, width), peers, prepare)
    return _case(name, define.segment_sum(segments, stored, width), peers, prepare)


SUITE = [
    partial(gemm, 1024, 1024, 1024),
    partial(gemm, 1023, 1019, 1021),
    partial(gemm, 128, 3072, 768),
    partial(gemm, 30, 30, 30),
    partial(gemm, 27, 31, 29),
    partial(gemm, 8, 1024, 1024),
    partial(int8_gemm, 1024),
    partial(conv, 64, 56),
    partial(conv, 256, 14),
    partial(conv, 128, 56, 128),
    partial(softmax, 4096, 1024),
    partial(layer_norm, 4096, 1024),
    partial(chain, 1 << 24),
    partial(blur, 4096),
    partial(ragged, "Segment sum, width 128", 20_000, None, 128),
    partial(ragged, "Embedding bag, 100,000x64", 20_000, 100_000, 64),
    partial(ragged, "CSR 20,000² by width 64", 20_000, 20_000, 64),
]

# Shapes near those, with other remainders.
NEIGHBOURS = [
    partial(gemm, 900, 1100, 1000),
    partial(gemm, 769, 773, 761),
    partial(gemm, 100, 2500, 700),
    partial(gemm, 37, 37, 37),
    partial(gemm, 19, 43, 23),
    partial(gemm, 5, 1500, 900),
    partial(int8_gemm, 1000),
    partial(conv, 48, 60),
    partial(conv, 192, 17),
    partial(conv, 96, 61, 96),
    partial(softmax, 5000, 777),
    partial(layer_norm, 3000, 1500),
    partial(chain, 12_345_679),
    partial(blur, 3001),
    partial(ragged, "Segment sum, width 96", 25_000, None, 96),
    partial(ragged, "Embedding bag, 150,000x48", 15_000, 150_000, 48),
    partial(ragged, "CSR 15,000² by width 80", 15_000, 15_000, 80),
]
