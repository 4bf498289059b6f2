"""`padding=`: real positions get what the plain model gives, and a leak is refused."""

import pytest

import tenloom as tl

torch = pytest.importorskip("torch")
nn = torch.nn

ANY_SIZE = dict.fromkeys(["input_ids", "attention_mask"], ("batch", "length"))
MASKS = {
    "right": ["11111", "11000", "10000"],
    "left, a hole and an empty row": ["0000111", "1101100", "0000000", "1111111"],
    "long": ["1" * 61, "1" * 7 + "0" * 54],
    "one position": ["1", "0"],
}


def batch(rows):
    mask = torch.tensor([[int(digit) for digit in row] for row in rows])
    ids = torch.randint(3, 50, mask.shape, generator=torch.Generator().manual_seed(0))
    return {"input_ids": ids, "attention_mask": mask}


def compiled(module, symbolic=ANY_SIZE, rows=MASKS["right"]):
    module.eval().requires_grad_(False)
    return tl.compile(module, batch(rows), symbolic=symbolic, padding="attention_mask")


def close(got, expected):
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)


def product_operations(model, inputs):
    return sum(row.flops or 0 for row in model.profile(**inputs) if "packed" in row.kernel)


SMALL = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
ARCHITECTURES = {
    "BertModel": {"intermediate_size": 48},
    "RobertaModel": {"intermediate_size": 48},
    "MPNetModel": {"intermediate_size": 48},
    "T5EncoderModel": {"d_kv": 8, "d_ff": 48},
    "GPT2Model": {"use_cache": False},
    "OPTModel": {"ffn_dim": 48, "word_embed_proj_dim": 32, "use_cache": False},
    "BloomModel": {"use_cache": False},
    "LlamaModel": {"intermediate_size": 48, "num_key_value_heads": 2, "use_cache": False},
}


@pytest.mark.parametrize("name", ARCHITECTURES)
@pytest.mark.slow
def test_a_transformer_gives_its_own_values_at_real_positions_and_zeros_elsewhere(name):
    kind = getattr(pytest.importorskip("transformers"), name)
    torch.manual_seed(0)
    module = kind(kind.config_class(**SMALL, **ARCHITECTURES[name], initializer_range=0.2))
    model = compiled(module)
    for inputs in map(batch, MASKS.values()):
        got, expected, mask = model(**inputs), module(**inputs), inputs["attention_mask"]
        close(got[0], expected[0] * mask[..., None])
        if "pooler_output" in expected:  # It reads position 0, even where that is padding.
            close(got[1][mask.any(1)], expected[1][mask.any(1)])
    full, half = (product_operations(model, batch(["1" * 8, x])) for x in ("1" * 8, "1" + "0" * 7))
    assert half < 0.6 * full


class Network(nn.Module):
    def __init__(self, head):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.first = nn.Embedding(50, 16), nn.Linear(16, 16)
        self.mixer, self.head = nn.Conv1d(16, 16, 3, padding=1), head

    def forward(self, input_ids, attention_mask):
        return self.head(self, self.first(self.words(input_ids)).tanh(), attention_mask[..., None])


def attend(x, bias):
    return (x @ x.mT + bias).softmax(-1) @ x


def cosines(x):
    norms = x.norm(dim=-1, keepdim=True)
    return x @ x.mT / (norms * norms.mT)


def in_heads(x, mask):
    """Attention with two heads that share the batch's axis. `mask` has a row for each."""
    rows, length, _ = x.shape
    heads = x.view(rows, length, 2, 8).transpose(1, 2).reshape(rows * 2, length, 8)
    y = attend(heads, (1.0 - mask.mT) * -1e9)
    return y.view(rows, 2, length, 8).transpose(1, 2).reshape(x.shape)


SAFE = {
    "heads": lambda net, x, mask: net.first(in_heads(x, mask.repeat_interleave(2, 0))) * mask,
    "mean": lambda _, x, mask: (x * mask).sum(1) / mask.sum(1).clamp(min=1),
    "max": lambda _, x, mask: x.masked_fill(mask == 0, -1e9).amax(1) * mask.amax(1),
    "last": lambda _, x, mask: x[:, -1],
    "convolution": lambda net, x, mask: net.first(net.mixer((x * mask).mT).mT + x) * mask,
    "additive mask": lambda _, x, mask: attend(x, (1.0 - mask.mT) * -10000) * mask,
    "unit vectors": lambda _, x, mask: (x * mask / x.norm(dim=-1, keepdim=True)).sum(1),
    "cosines": lambda _, x, mask: (cosines(x) + (1.0 - mask.mT) * -1e9).softmax(-1) @ x * mask,
}


@pytest.mark.parametrize("symbolic", [ANY_SIZE, None])
@pytest.mark.parametrize("head", SAFE)
@pytest.mark.slow
def test_positions_may_meet_where_the_mask_keeps_padding_out(head, symbolic):
    rows = MASKS["left, a hole and an empty row"]
    model = compiled(module := Network(SAFE[head]), symbolic, rows)
    for inputs in batch(rows), batch(["0" * 7] * 4):
        close(model(**inputs), module(**inputs))


LEAKS = {
    "mean": lambda _, x, mask: x + x.mean(1, keepdim=True),
    "batch": lambda _, x, mask: x - x.mean(0),
    "shift": lambda _, x, mask: x + x.roll(1, 1),
    "scan": lambda _, x, mask: x.cumsum(1),
    "no mask": lambda _, x, mask: attend(x, 0),
    "mask on the queries": lambda _, x, mask: attend(x, (1.0 - mask) * -10000),
    "inverted mask": lambda _, x, mask: attend(x, mask.mT * -10000.0),
    "mild mask": lambda _, x, mask: attend(x, (1.0 - mask.mT) * -20),
    "scaled mask": lambda _, x, m: ((x @ x.mT - 1e4 * (1 - m.mT)) / 16 / 16 / 16).softmax(-1) @ x,
    "heads in another order": lambda _, x, mask: in_heads(x, mask.repeat(2, 1, 1)),
    "another row's mask": lambda _, x, mask: (x * mask.flip(0)).sum(1),
    "bias after the mask": lambda _, x, mask: (x * mask + x).sum(1),
}


@pytest.mark.parametrize("head", LEAKS)
def test_a_model_in_which_padding_could_reach_a_real_position_is_refused(head):
    with pytest.raises(tl.DefinitionError, match="cannot skip the positions that 'attention_mask'"):
        compiled(Network(LEAKS[head]))


def test_the_refusal_names_the_layer():
    with pytest.raises(tl.DefinitionError, match="in layer 'mixer'"):
        compiled(Network(lambda net, x, mask: net.mixer(x.mT).mT * mask))


def test_a_position_that_data_chooses_must_be_a_real_one():
    def last_real(_, x, mask):
        return x[torch.arange(x.shape[0]), mask.sum((1, 2)) - 1]

    model = compiled(module := Network(last_real))
    close(model(**batch(MASKS["right"])), module(**batch(MASKS["right"])))
    with pytest.raises(tl.BoundsError, match="reads a position that 'attention_mask' marks"):
        model(**batch(["1111", "0001"]))


def test_a_batch_of_one_row_may_be_constant():
    module = Network(lambda _, x, mask: attend(x, (1.0 - mask.mT) * -1e9))
    inputs = batch(["01101"])
    expected = module.requires_grad_(False)(**inputs) * inputs["attention_mask"][..., None]
    close(compiled(module, None, ["01101"])(**inputs), expected)


def test_an_onnx_pooler_gets_its_position_even_where_that_is_padding():
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 10, opset_import: ["" : 18]>
        pooled (float[b, n, 2] x, int64[b, n] mask) => (float[b, 2] y)
        <float[2, 2] w = {1, 2, 3, 4}, int64 first = {0}> {
            z = MatMul(x, w)
            y = Gather<axis = 1>(z, first)
        }"""
    model, x = tl.compile(onnx.parser.parse_model(text), padding="mask"), torch.randn(2, 3, 2)
    got = model(x, torch.tensor([[0, 1, 1], [1, 0, 0]]))
    close(got, x[:, 0] @ torch.tensor([[1.0, 2], [3, 4]]))
