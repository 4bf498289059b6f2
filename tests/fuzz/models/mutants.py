"""Small ONNX files with one or two fields changed. Each must be refused, or be right."""

import random
import resource
import tempfile
from pathlib import Path

import numpy as np
import onnx
from fuzz.models.graphs import session
from helpers.onnx_text import floats, parsed

import tenloom as tl

MOST_BYTES = 2**30  # On top of what the process has.
INTEGERS = [0, 1, 2, 3, 5, -1, -2, -5, 64, 2**31, 2**40, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 3.0, 1e30, float("inf"), float("nan")]
INPUT = floats(2, 4, 6, 6)
WEIGHTS = {
    **{"filters": floats(4, 2, 3, 3), "matrix": floats(6, 6), "row": np.abs(floats(4))},
    **{"one": [1], "three": [3], "pair": [2, 3], "shape": [0, -1, 6], "pads": [0, 0, 1, 2] * 2},
    **{"scales": np.array([1, 1, 2, 1.5], "float32"), "trips": 3, "repeats": [1, 2, 1, 1]},
}
GRAPHS = [
    """a = Conv<group = 2, pads = [1, 1, 1, 1], strides = [1, 2], dilations = [1, 1]>(x, filters)
    y = BatchNormalization<epsilon = 0.1>(a, row, row, row, row)""",
    "y = ConvTranspose<strides = [2, 1], output_padding = [1, 0], pads = [0, 1, 0, 1]>(x, filters)",
    "y = MaxPool<kernel_shape = [2, 3], strides = [2, 1], pads = [1, 0, 0, 1], ceil_mode = 1>(x)",
    "a = Reshape(x, shape) b = Transpose<perm = [1, 0, 2]>(a) y = MatMul(b, matrix)",
    "a = Flatten<axis = 3>(x) b = Gemm<transB = 1, alpha = 0.5>(a, matrix) y = Softmax(b)",
    'a = Pad<mode = "edge">(x, pads) y = Slice(a, one, three, three, one)',
    'y = Resize<mode = "linear">(x, "", scales)',
    "a = Tile(x, repeats) b, c = Split<axis = 1, num_outputs = 2>(a) y = Concat<axis = 2>(c, b)",
    "a = Gather<axis = 2>(x, pair) y = ReduceMean<keepdims = 0>(a, one)",
    "y, places = TopK<axis = 2>(x, three)",
    "a = ConstantOfShape(pair) b = Cos(a) c = ReduceSum(b) y = Add(x, c)",
    """a = Range(trips, trips, trips) b = Shape<start = 1>(x) c = Concat<axis = 0>(a, b)
    y = Expand(trips, c)""",
    "a = SplitToSequence<axis = 1>(x) y = ConcatFromSequence<axis = 0, new_axis = 1>(a)",
    "a = DepthToSpace<blocksize = 2>(x) y = LRN<size = 3>(a)",
    """a = Greater(trips, trips) y = If<then_branch = t () => (b) { b = Neg(x) },
    else_branch = e () => (c) { c = CumSum(x, trips) }>(a)""",
]


def fields(message):
    """Each place in a message that holds a number or a text, with the field that it belongs to."""
    for field, value in message.ListFields():
        items = value if field.is_repeated else [value]
        for n, item in enumerate(items):
            if field.message_type:
                yield from fields(item)
            if field.is_repeated or not field.message_type:
                yield message, field, n


def mutate(model, rng):
    places = list(fields(model.graph))
    message, field, n = rng.choice(places)
    old = getattr(message, field.name)
    if field.is_repeated and (field.message_type or rng.random() < 0.15):
        return old.pop(n) if rng.random() < 0.5 else old.append(old[n])
    item = old[n] if field.is_repeated else old
    if field.name == "raw_data":
        values = np.frombuffer(item, "int64" if message.data_type == message.INT64 else "f4").copy()
        values[rng.randrange(len(values))] = rng.choice(
            FLOATS if values.dtype == "f4" else INTEGERS
        )
        new = values.tobytes()
    elif isinstance(item, str | bytes):
        others = [
            getattr(x, f.name)[k] if f.is_repeated else getattr(x, f.name) for x, f, k in places
        ]
        new = rng.choice([type(item)(), *(x for x in others if type(x) is type(item))])
    elif field.enum_type or field.type == field.TYPE_INT32:
        new = rng.randrange(15)
    else:
        new = rng.choice(FLOATS if isinstance(item, float) else INTEGERS)
    return old.__setitem__(n, new) if field.is_repeated else setattr(message, field.name, new)


def mutant(seed):
    rng = random.Random(seed)
    nodes = rng.choice(GRAPHS)
    weights = {name: x for name, x in WEIGHTS.items() if name in nodes}
    model = parsed(f"g (float[n, 4, 6, 6] x) => (y) {{ {nodes} }}", **weights)
    for _ in range(rng.choice([1, 1, 2])):
        mutate(model, rng)
    return model


def check_mutant(seed):
    """It gives "refused", "right", or "unchecked" for a file that only ONNX Runtime refuses."""
    model, limits = mutant(seed), resource.getrlimit(resource.RLIMIT_DATA)
    used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (used + MOST_BYTES, limits[1]))
    try:
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model, path := Path(folder, "mutant.onnx"))
            compiled = tl.compile(path)
        inputs = {x.name: INPUT for x in compiled.inputs}
        found = compiled(**inputs)
        try:
            expected = session(model).run(None, inputs)
        except Exception:
            return "unchecked"
    except (tl.TenloomError, MemoryError):
        return "refused"
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)
    for x, y in zip(found if isinstance(found, tuple) else [found], expected, strict=True):
        np.testing.assert_allclose(x, y, 1e-3, 1e-4, strict=True)
    return "right"
