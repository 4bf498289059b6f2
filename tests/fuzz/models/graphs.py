"""Random ONNX graphs at real sizes, with the forms of operators that PyTorch does not write."""

import math

import numpy as np
import onnxruntime
from fuzz.models.comparison import ModelCase
from fuzz.models.drafts import WIDTHS, Draft, axis_of, broadcast_shape, divisors
from helpers.onnx_text import parsed

import tenloom as tl

OPSET = 23
ACTIVATIONS = [
    "Relu",
    "Tanh",
    "Sigmoid",
    "HardSwish",
    "Gelu",
    "Mish",
    "Softsign",
    "Erf",
    "Selu",
    "LeakyRelu",
]


def activation(m, x, c):
    return f"{c.pick('function', ACTIVATIONS)}({x})"


def combination(m, x, c):
    y = m.partner(x, c["other"])
    forms = "Add({0}, {1})", "Sub({1}, {0})", "Mean({0}, {1}, {0})", "Min({0}, {1})"
    return c.pick("form", forms).format(x, y)


def scaling(m, x, c):
    shape = broadcast_shape(x, c)
    w = m.weight(*shape)
    forms = "Mul({1}, {0})", "Add({0}, {1})", "PRelu({0}, {1})", "Where({2}, {0}, {1})"
    return c.pick("form", forms).format(x, w, m.constant(m.rng.random(shape) < 0.7))


def dense(m, x, c):
    terms, width = x.shape[-1], c.pick("width", [x.shape[-1], 1000, *WIDTHS])
    match c.pick("form", ["plain", "plain", "gemm", "left", "einsum", "quantized"]):
        case "plain":
            return f"MatMul({x}, {m.weight(terms, width, terms=terms)})"
        case "left":
            return f"MatMul({m.weight(width, x.shape[-2], terms=x.shape[-2])}, {x})"
        case "einsum":
            w = m.weight(width, terms, terms=terms)
            return f'Einsum<equation="...ik,jk->...{c.pick("order", ["ij", "ji"])}">({x}, {w})'
        case "quantized":
            codes = m.constant(m.rng.integers(-128, 128, (terms, width), "int8"))
            w = m.temporary(f"DequantizeLinear({codes}, {m.weight(width, terms=terms * 5000)})")
            return f"MatMul({x}, {w})"
    rows = m.let(f"Flatten<axis=-1>({x})")
    weights = f"{m.weight(width, terms, terms=terms)}, {m.weight(width)}"
    y = m.let(f"Gemm<transB=1, alpha=0.5, beta=2.0>({rows}, {weights})")
    outer = m.temporary(f"Shape<end=-1>({x})")
    return f"Reshape({y}, {m.temporary(f'Concat<axis=0>({outer}, {m.constant([-1])})')})"


def window(x, c):
    """A window's shape, and its attributes."""
    axes = range(len(x.shape) - 2)
    shape = [c.pick("window", [3, 3, 3, 1, 2, 5])] * len(axes)
    strides = [c["stride"].pick(n, [1, 1, 1, 1, 2, 3]) for n in axes]
    pads = [c["pads"].pick(n, range(k)) for n, k in enumerate(shape * 2)]
    modes = [f'auto_pad="{x}"' for x in ("SAME_UPPER", "SAME_LOWER", "VALID")]
    padding = [f"pads={pads}", *modes][c.pick("padding", [0, 0, 0, 1, 2, 3])]
    return shape, f"kernel_shape={shape}, strides={strides}, {padding}"


def convolution(m, x, c):
    (shape, attributes), channels = window(x, c), x.shape[1]
    groups = c.pick("groups", [1, 1, 1, 2, channels])
    width = channels if groups == channels else c.pick("width", [channels, *WIDTHS[:-2]])
    terms = channels // groups * math.prod(shape)
    if "auto_pad" not in attributes and c.chance("transposed", 0.3):
        w = m.weight(channels, width // groups, *shape, terms=terms)
        return f"ConvTranspose<group={groups}, {attributes}>({x}, {w})"
    w = m.weight(width, channels // groups, *shape, terms=terms)
    return f"Conv<group={groups}, {attributes}>({x}, {w}, {m.weight(width)})"


def pool(m, x, c):
    name = c.pick("kind", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, "])
    return f"GlobalMaxPool({x})" if c.chance("global", 0.15) else f"{name}{window(x, c)[1]}>({x})"


def channel_norm(m, x, c):
    scale, shift, variance = (m.weight(x.shape[1], least=0.3) for _ in range(3))
    forms = [
        "BatchNormalization({0}, {1}, {2}, {2}, {3})",
        "InstanceNormalization<epsilon=0.01>({0}, {1}, {2})",
        "GroupNormalization<num_groups=2, epsilon=0.01>({0}, {1}, {2})",
        "LRN<size=3, alpha=0.5>({0})",
    ]
    return c.pick("form", forms).format(x, scale, shift, variance)


def norm(m, x, c):
    axis, name = c.pick("axis", [-1, -1, -2]), c.pick("kind", ["Layer", "RMS"])
    return f"{name}Normalization<axis={axis}, epsilon=0.01>({x}, {m.weight(*x.shape[axis:])})"


def resampling(m, x, c):
    scales = np.array([1, 1, c.pick("down", [2, 0.5, 1.5]), c.pick("across", [2, 1])], "float32")
    forms = [
        *(f'Resize<mode="{mode}">({{}}, "", {{}})' for mode in ("nearest", "linear", "cubic")),
        'DepthToSpace<blocksize=2, mode="CRD">({})',
        "SpaceToDepth<blocksize=2>({})",
    ]
    return c.pick("form", forms).format(x, m.constant(scales))


def attention(m, x, c):
    depth, pairs, group = (
        c.pick("depth", [32, 16, 24]),
        c.pick("pairs", [2, 1]),
        c.pick("g", [1, 3]),
    )
    widths = [depth * pairs * n for n in (group, 1, 1)]
    packed = m.let(f"MatMul({x}, {m.weight(x.shape[2], sum(widths), terms=x.shape[2])})")
    parts = ", ".join(f"{packed}{name}" for name in "qkv")
    m.do(f"{parts} = Split<axis=2>({packed}, {m.constant(widths)})")
    heads = f"q_num_heads={pairs * group}, kv_num_heads={pairs}"
    option = c.pick("kind", ["is_causal=1", "softcap=3.0", "scale=0.1"])
    return f"Attention<{heads}, {option}>({parts})"


def view(m, x, c):
    axis, rank = axis_of(x, c), len(x.shape)
    axes, ones = m.constant([axis]), np.eye(rank, dtype="int64")[axis]
    match c.pick("form", ["transpose", "slice", "merge", "split", "pad", "tile", "gather"]):
        case "transpose":
            return f"Transpose<perm={c.shuffled('order', range(rank))}>({x})"
        case "slice":
            ends = c.pick("ends", [(1, 999, 1), (-1, -999, -1), (0, -1, 2), (5, 0, -2)])
            start, end, step = (m.constant([n]) for n in ends)
            return f"Slice({x}, {start}, {end}, {axes}, {step})"
        case "merge":
            return f"Reshape({x}, {m.constant([0] * axis + [-1])})"
        case "split":
            parts = c.pick("parts", divisors(x.shape[-1]))
            return f"Reshape({x}, {m.constant([0] * (rank - 1) + [parts, -1])})"
        case "pad":
            mode = c.pick("mode", ["constant", "edge", "wrap"])
            return f'Pad<mode="{mode}">({x}, {m.constant([*ones, *ones])})'
        case "tile":
            return f"Tile({x}, {m.constant(ones + 1)})"
    return f"Gather<axis={axis}>({x}, {m.constant([0, -1, 0])})"


def concatenation(m, x, c):
    axis = c.pick("axis", [1, -1])
    other = m.operand(c["other"], lambda y: y.shapes_but(axis) == x.shapes_but(axis))
    return f"Concat<axis={axis}>({other}, {x})"


def reduction(m, x, c):
    axes = sorted({axis_of(x, c), axis_of(x, c, "second")})
    name = c.pick("kind", ["ReduceMean", "ReduceMax", "ReduceLogSumExp", "Softmax"])
    if name == "Softmax":
        return f"Softmax<axis={axes[0]}>({x})"
    y = m.let(f"{name}({x}, {m.constant(axes)})")
    return f"Sub({x}, {y})"


def control(m, x, c):
    w, own = m.weight(x.shape[-1], x.shape[-1], terms=x.shape[-1]), m.label
    match c.pick("kind", ["if", "loop", "scan"]):
        case "if":
            size, middle = m.temporary(f"Size({x})"), m.constant(math.prod(x.shapes[1]))
            then = f"then_branch = a () => (y) {{ p = MatMul({x}, {w}) y = Tanh(p) }}"
            otherwise = f"else_branch = b () => (z) {{ z = Neg({x}) }}"
            return f"If<{then}, {otherwise}>({m.temporary(f'Less({size}, {middle})')})"
        case "loop":
            body = f"p = MatMul(s, {w}) r = Tanh(p) t = Add(r, {x}) on = Identity(go)"
            graph = f"a (int64 i, bool go, s) => (bool on, t) {{ {body} }}"
            return f'Loop<body = {graph}>({m.constant(3)}, "", {x})'
    first = m.temporary(f"Gather({x}, {m.constant(0)})")
    body = f"p = MatMul(s, {w}) r = Tanh(p) t = Add(r, row) out = Neg(t)"
    scan = f"Scan<num_scan_inputs=1, body = a (s, row) => (t, out) {{ {body} }}>"
    m.do(f"{own}last, {own}all = {scan}({first}, {x})")
    return f"Identity({own}all)"


ANY_RANK = {activation: 4, combination: 5, scaling: 2, view: 5, concatenation: 2, reduction: 2}
IMAGES = {convolution: 12, channel_norm: 3, pool: 2}
BY_RANK = {2: {dense: 8}, 3: {dense: 6, attention: 4, convolution: 2}, 4: IMAGES | {resampling: 2}}


def session(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


class GraphDraft(Draft):
    def steps(self, rank):
        return ANY_RANK | {norm: 1, dense: 1, control: 1} | BY_RANK.get(rank, IMAGES)

    def text(self, lines, results):
        inputs = ", ".join(f"float{shape} {x}" for x, shape in self.declared.items())
        heading = f"drawn ({inputs}) => ({', '.join(map(str, results))}) {{".replace("'", "")
        return "\n    ".join([heading, *lines]) + "\n}"

    def run(self, line):
        made = line.partition(" = ")[0].split(", ")
        runner = session(parsed(self.text([*self.lines, line], made), OPSET, **self.weights))
        for scope, call in zip(self.scopes, self.calls, strict=True):
            results = runner.run(None, dict(zip(self.declared, call, strict=True)))
            scope |= zip(made, results, strict=True)


class GraphCase(ModelCase):
    def __init__(self, choices):
        super().__init__(choices, draft := GraphDraft(choices))
        self.text = draft.text(draft.lines, draft.results)
        self.proto = parsed(self.text, OPSET, **draft.weights)

    def expected(self, is_exact):
        """ONNX Runtime lacks float64, so inputs that are one rounding off show what is usual."""
        runner, scale = session(self.proto), 1 if is_exact else 1 + 2**-22
        for call in self.draft.calls:
            named = {k: x * scale for k, x in zip(self.draft.declared, call, strict=True)}
            yield [*runner.run(None, named), *call]

    def compiled(self):
        return tl.compile(self.proto, self.draft.calls[0], **self.options)
