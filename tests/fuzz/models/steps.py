"""The steps of a random PyTorch module. Each takes the draft, an operand and its choices."""

import math

from fuzz.models.drafts import WIDTHS, axis_of, broadcast_shape, divisors

ACTIVATIONS = [
    *(
        f"F.{name}({{}})"
        for name in ["relu", "gelu", "silu", "hardswish", "leaky_relu", "elu", "softplus"]
    ),
    "{}.tanh()",
    "{}.sigmoid()",
    "{}.clamp(-1, 2)",
    "({}.abs() + 1).log()",
    "({}.square() + 1).rsqrt()",
    "F.gelu({}, approximate='tanh')",
    "1 - {} / 3",
]


def activation(m, x, c):
    return c.pick("function", ACTIVATIONS).format(x)


def epilogue(text, c):
    return c.pick("epilogue", ["{}"] * 8 + ACTIVATIONS).format(text)


def combination(m, x, c):
    other = m.partner(x, c["other"])
    forms = ["{} + {}", "{} + {}", "{} - {}", "{} * {}.tanh()", "{} / ({}.abs() + 1)"]
    return c.pick("form", [*forms, "torch.maximum({}, {})"]).format(x, other)


def scaling(m, x, c):
    shape = broadcast_shape(x, c)
    forms = ["{} + {}", "{} * {}", "{}.masked_fill({} > 0.5, 0.25)"]
    return c.pick("form", forms).format(x, m.weight(*shape))


def linear(m, x, c, width=None):
    terms = x.shape[-1]
    width = width or c.pick("width", [terms, terms, 1, 10, 1000, *WIDTHS])
    match c.pick("form", ["linear", "linear", "plain", "matmul", "flat", "sliced"]):
        case "linear":
            return f"F.linear({x}, {m.weight(width, terms, terms=terms)}, {m.weight(width)})"
        case "plain":
            return f"F.linear({x}, {m.weight(width, terms, terms=terms)})"
        case "matmul":
            return f"({x} @ {m.weight(terms, width, terms=terms)})"
        case "sliced":
            return f"({x} @ {m.weight(width + 3, terms, terms=terms)}[3:].t())"
    rows = f"{x}.reshape(-1, {terms}), {m.weight(terms, width, terms=terms)}"
    return f"torch.addmm({m.weight(width)}, {rows}).view(*{x}.shape[:-1], {width})"


def dense(m, x, c):
    return epilogue(linear(m, x, c), c)


def feed_forward(m, x, c):
    hidden = m.let(linear(m, x, c["up"], c.pick("hidden", [256, 96, 520, 1024])))
    gates = ["F.gelu({0})", "F.glu({0})", "F.silu({0}.chunk(2, -1)[0]) * {0}.chunk(2, -1)[1]"]
    gated = m.let(c.pick("gate", gates).format(hidden))
    return f"{x} + {linear(m, gated, c['down'], x.shape[-1])}"


def product(m, x, c):
    other = m.operand(c["other"], lambda y: y.shapes_but(-2) == x.shapes_but(-2))
    if c.chance("gram", 0.4):
        return f"{x}.transpose(-1, -2) @ {x} / {x}.shape[-2]"
    return f"{x} @ {other}.transpose(-1, -2) / {x.shape[-1]}"


def convolution(m, x, c):
    rank, channels = len(x.shape) - 2, x.shape[1]
    width = c.pick("width", [channels, channels, 2 * channels, *WIDTHS[:-2]])
    groups = c.pick("groups", [1, 1, 1, 1, 2, 4, channels])
    width = channels * c.pick("multiplier", [1, 1, 2]) if groups == channels else width
    window = [c.pick("window", [3, 3, 3, 1, 1, 2, 5, 7 if groups > 4 else 4])] * rank
    if c.chance("oblong", 0.15):
        window[c.pick("flat", range(rank))] = 1
    stride, dilation = c.pick("stride", [1, 1, 1, 2]), c.pick("dilation", [1] * 6 + [2])
    padding = [k // 2 * dilation * c.pick("padded", [1, 1, 1, 0]) for k in window]
    terms, bias = (
        channels // groups * math.prod(window),
        m.weight(width) if c.chance("b", 0.6) else None,
    )
    if c.chance("transposed", 0.15):
        weight = m.weight(channels, width // groups, *window, terms=terms)
        options = stride, padding, c.pick("extra", range(stride)), groups, dilation
        return f"F.conv_transpose{rank}d({x}, {weight}, {bias}, *{options})"
    weight = m.weight(width, channels // groups, *window, terms=terms)
    y = m.let(f"F.conv{rank}d({x}, {weight}, {bias}, *{stride, padding, dilation, groups})")
    return epilogue(channel_norm(m, y, c["norm"]) if c.chance("normed", 0.4) else y, c)


def channel_norm(m, x, c):
    channels = x.shape[1]
    affine = f"{m.weight(channels)}, {m.weight(channels)}"
    match c.pick("kind", ["batch", "batch", "group", "instance", "last"]):
        case "batch":
            statistics = f"{m.weight(channels)}, {m.weight(channels, least=0.5)}"
            return f"F.batch_norm({x}, {statistics}, {affine})"
        case "group":
            return f"F.group_norm({x}, {c.pick('groups', divisors(channels))}, {affine}, 0.01)"
        case "instance":
            return f"F.instance_norm({x}, None, None, {affine}, eps=0.01)"
    return f"F.layer_norm({x}.movedim(1, -1), [{channels}], {affine}, 0.01).movedim(-1, 1)"


def row_norm(m, x, c):
    forms = [
        "F.layer_norm({0}, [{1}], {2}, {2} / 2, 0.01)",
        "{0} * ({0}.pow(2).mean(-1, True) + 0.01).rsqrt() * {2}",
        "({0} - {0}.mean(-1, True)) / ({0}.var(-1, False, True) + 0.01).sqrt()",
        "F.normalize({0}, dim=-1, eps=0.1)",
    ]
    return c.pick("form", forms).format(x, x.shape[-1] + 0, m.weight(x.shape[-1]))


def pool(m, x, c):
    rank, window, stride = len(x.shape) - 2, c.pick("window", [2, 3]), c.pick("stride", [2, 1])
    options = f"{window}, {stride}, {c.pick('padding', [1, 0])}, ceil_mode={c.chance('ceil', 0.3)}"
    forms = [
        f"F.max_pool{rank}d({x}, {options})",
        f"F.avg_pool{rank}d({x}, {options}, count_include_pad={c.chance('counted', 0.5)})",
        f"F.adaptive_avg_pool{rank}d({x}, {c.pick('cells', [1, 1, 3])})",
        f"{x} * F.adaptive_avg_pool{rank}d({x}, 1).sigmoid()",
    ]
    return forms[c.pick("form", range(len(forms)))]


def resampling(m, x, c):
    forms = [
        "F.interpolate({}, scale_factor=2.0)",
        "F.interpolate({}, scale_factor=2.0, mode='bilinear')",
        "F.interpolate({}, (13, 20), mode='bilinear', align_corners=True)",
        "F.pixel_shuffle({}, 2)",
        "F.pad({}, (1, 2, 0, 1))",
        "F.pad({}, (1, 1, 1, 1), value=0.5)",
        "F.pad({}, (1, 1, 1, 1), 'reflect')",
        "F.pad({}, (2, 0, 0, 1), 'replicate')",
        "{}.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)",
    ]
    return c.pick("form", forms).format(x)


def tokens(m, x, c):
    return c.pick(
        "form", ["{}.flatten(2).transpose(-1, -2)", "{}.movedim(1, -1)", "{}.movedim(-1, 1)"]
    ).format(x)


def attention(m, x, c):
    memory = m.operand(c["memory"], lambda y: y.shapes_but(1, 2) == x.shapes_but(1, 2))
    memory = memory if c.chance("cross", 0.3) else x
    depth, pairs = c.pick("depth", [32, 64, 8, 20]), c.pick("heads", [2, 1, 3])
    group = c.pick("group", [1, 1, 2])

    def heads(name, source, count):
        text = linear(m, source, c[name], count * depth)
        y = m.let(f"{text}.unflatten(-1, ({count}, {depth})).transpose(1, 2)")
        if name != "v" and c.chance("rotary", 0.3):
            turned = f"torch.cat([-{y}[..., {depth // 2}:], {y}[..., :{depth // 2}]], -1)"
            angle = m.let(f"torch.arange({y}.shape[2])[:, None] * {m.weight(depth)} / 64")
            y = m.let(f"{y} * {angle}.cos() + {turned} * {angle}.sin()")
        return m.let(f"{y}.repeat_interleave({group}, 1)") if count < pairs * group else y

    q, k, v = heads("q", x, pairs * group), heads("k", memory, pairs), heads("v", memory, pairs)
    gap = f"(torch.arange({q}.shape[2])[:, None] - torch.arange({k}.shape[2]))"
    masks = {
        "none": None,
        "causal": f"({gap} >= 0)",
        "window": f"(({gap}.abs() < 9) | (torch.arange({k}.shape[2]) == 0))",
        "keys": f"(torch.arange({k}.shape[2]) % 5 < 3)[None]",
    }
    mask = masks[c.pick("mask", list(masks))]
    bias = f"{gap}.abs() * {m.weight(pairs * group, 1, 1)} / 32" if c.chance("bias", 0.2) else None
    if c.chance("spelled", 0.5):
        scores = c.pick(
            "scale", ["{} @ {}.transpose(-1, -2) / {}", "({0} / {2}) @ {1}.transpose(-1, -2)"]
        ).format(q, k, depth**0.5)
        scores = f"({scores} + {bias})" if bias else f"({scores})"
        scores = f"({scores} / 5).tanh() * 5" if c.chance("capped", 0.15) else scores
        fill = c.pick("fill", ["-torch.inf", "-1e9"])
        scores = f"({scores}).masked_fill(~{mask}, {fill})" if mask else f"({scores})"
        y = f"({m.let(f'{scores}.softmax(-1)')} @ {v})"
    else:
        y = f"F.scaled_dot_product_attention({q}, {k}, {v}, {bias or mask})"
    y = m.let(f"{y}.transpose(1, 2).flatten(2)")
    return f"{x} + {linear(m, y, c['out'], x.shape[-1])}"


def view(m, x, c):
    a, b = axis_of(x, c), axis_of(x, c, "second")
    lead = ":, " * a
    forms = {
        "transpose": f"{x}.transpose({a}, {b})",
        "flatten": f"{x}.flatten({min(a, b)}, {max(a, b)})",
        "unflatten": f"{x}.unflatten({a}, ({c.pick('parts', divisors(x.shape[a] or 1))}, -1))",
        "slice": f"{x}[{lead}{c.pick('slice', ['::2', ':5', '3:', '1:-1', '-7:', '1::3'])}]",
        "select": f"{x}[{lead}{c.pick('position', [0, -1])}]",
        "chunk": f"{x}.chunk(2, {a})[{c.pick('half', [0, 1])}]",
        "flip": f"{x}.flip({a})",
        "roll": f"{x}.roll(3, {a})",
        "repeat": f"torch.stack([{x}, -{x}], {a + 1}).flatten({a}, {a + 1})",
        "expand": f"{x}.mean({a}, True).expand_as({x})",
    }
    return forms[c.pick("form", list(forms))]


def concatenation(m, x, c):
    axis = c.pick("axis", [1, 1, len(x.shape) - 1, 0])
    others = [
        m.operand(c[n], lambda y: y.shapes_but(axis) == x.shapes_but(axis))
        for n in range(c.pick("count", [1, 1, 2, 4]))
    ]
    return f"torch.cat([{x}, {', '.join(map(str, others))}], {axis})"


def reduction(m, x, c):
    forms = [
        *(f"{{0}}.{name}({{1}}, {{2}})" for name in ("mean", "amax", "logsumexp")),
        "{0} - {0}.amax({1}, True)",
        "{0}.softmax({1})",
        "{0}.log_softmax({1})",
        "{0}.cumsum({1}) / 8",
        "{0}.sort({1})[0]",
    ]
    return c.pick("form", forms).format(x, axis_of(x, c), c.chance("kept", 0.6))


def lookup(m, x, c):
    axis = axis_of(x, c)
    places = f"torch.arange({x}.shape[{axis}]) * 7"
    if c.chance("table", 0.5):
        table = m.weight(300, x.shape[-1], terms=x.shape[-1])
        y = m.let(f"{x} + F.embedding(torch.arange({x}.shape[-2]) * 7 % 300, {table})")
        return f"F.linear({y}, {table})" if c.chance("tied", 0.5) else y
    if c.chance("scattered", 0.4):
        return f"{x}.index_add({axis}, {places} // 14, {x}.tanh())"
    return f"{x}.index_select({axis}, {places} % {x}.shape[{axis}])"


def recurrence(m, x, c):
    kind, gates = c.pick("kind", [("lstm", 4), ("gru", 3)])
    width, both = c.pick("width", [32, 50]), c.pick("directions", [1, 2])
    weights = [m.weight(gates * width, n, terms=n) for n in [x.shape[2], width] * both]
    start = f"{x}.new_zeros({both}, {x}.shape[0], {width})"
    start = f"[{start}] * 2" if kind == "lstm" else start
    options = f"False, 1, 0.0, False, {both == 2}, True"
    return f"torch.{kind}({x}, {start}, [{', '.join(weights)}], {options})[0]"


def branch(m, x, c):
    weight = m.weight(x.shape[-1], x.shape[-1], terms=x.shape[-1])
    test = c.pick("test", ["x0.flatten()[0] > 0", "x0.shape[0] > 2"])
    arms = f"lambda y: (y @ {weight}).relu(), lambda y: y.contiguous() * 2"
    return f"cond({test}, {arms}, [{x}])"


def write(m, x, c):
    """It changes `x`, and so every view of the same memory."""
    part = f"{x}[{':, ' * axis_of(x, c)}{c.pick('part', [':', ':1', '::2', '-2:', '0'])}]"
    other = m.operand(c["other"], lambda y: y.shapes == x.shapes)
    source = f"{other}{part.removeprefix(str(x))}"
    forms = ["{0}.relu_()", "{0} = 0.5", "{0} += {1}.tanh()", "{0} = {1} * 2", "{0} *= -1"]
    m.do(c.pick("form", forms).format(part, source))
    return x


def state(m, x, c):
    """Buffers that last from call to call: an average, or a cache of the latest rows."""
    rows, width = m.let(f"{x}.flatten(0, -2)"), x.shape[-1]
    if c.chance("average", 0.3):
        mean = m.weight(width)
        before = m.let(f"{x} - {mean}")
        m.do(f"{mean}.mul_(0.5).add_({rows}.mean(0))")
        return f"{before} * {mean}"
    cache = m.weight(40, width, terms=width)
    before = m.let(f"{x} @ {cache}.t()") if c.chance("read", 0.4) else 0
    forms = [
        "{0}[3:4] = {1}[-1:]",
        "{0}.index_copy_(0, torch.arange(1) + x0.shape[0], {1}[:1])",
        "{0}.copy_(torch.cat([{0}[1:], {1}[:1]]))",
        "{0}[:, ::2] += {1}[0, ::2]",
    ]
    m.do(c.pick("form", forms).format(cache, rows))
    return f"{before} + {x} @ {cache}.t()"


ANY_RANK = {
    activation: 2,
    combination: 5,
    scaling: 1,
    view: 4,
    concatenation: 2,
    reduction: 2,
    row_norm: 1,
    dense: 1,
    product: 0.7,
    lookup: 0.7,
    write: 2,
    state: 1.5,
    branch: 0.3,
}
IMAGES = {convolution: 14, channel_norm: 1, pool: 2, tokens: 1.5}
BY_RANK = {
    2: {dense: 8, feed_forward: 3},
    3: {dense: 5, feed_forward: 3, attention: 6, recurrence: 0.5, convolution: 2, tokens: 1},
    4: IMAGES | {resampling: 2},
    5: IMAGES,
}
