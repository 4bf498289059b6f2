"""examples/generate.py gives the tokens that `transformers` does."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import tenloom as tl

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "generate.py"))
CAPACITY = 131
TINY = {"vocab_size": 90, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED = {"intermediate_size": 40, "num_key_value_heads": 2, "head_dim": 8}
WINDOW = GROUPED | {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("llama", GROUPED),
        ("gpt2", {"bos_token_id": 0, "eos_token_id": 0}),
        slow("qwen2", GROUPED | {"num_key_value_heads": 1}),
        slow("gemma2", WINDOW | {"attn_implementation": "eager"}),
        slow("gemma3_text", WINDOW),
    ],
)
@pytest.mark.slow
def test_one_build_serves_prompts_and_steps_and_never_touches_the_whole_cache(kind, options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **TINY, **options, initializer_range=0.2)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    decoder, ids = EXAMPLE["compile_decoder"](model, CAPACITY), torch.randint(90, (CAPACITY,))
    expected = model(ids[None]).logits[0]
    for stops in [7, 8, 9, 70, 71, CAPACITY - 1, CAPACITY], [1, 2]:
        for start, stop in zip([0, *stops], stops, strict=False):
            torch.testing.assert_close(
                decoder(ids[start:stop]), expected[stop - 1], rtol=0, atol=1e-4
            )
        with pytest.raises(tl.BoundsError, match=rf"index {CAPACITY} .*\.(keys|values)'"):
            decoder(ids[: CAPACITY + 1 - stops[-1]])
        decoder.reset()
    assert not re.search(rf"allocate .*\b{CAPACITY}\b", decoder.executables[0].as_text())


@pytest.mark.slow
@pytest.mark.parametrize("name", [EXAMPLE["NAME"], "distilbert/distilgpt2"])
def test_a_real_model_gives_the_same_64_tokens(name, tmp_path):
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"cannot download {name}: {error}")
    prompt = tokenizer.encode("The history of the printing press begins")
    options = {"max_new_tokens": 64, "do_sample": False, "eos_token_id": []}
    expected = model.generate(torch.tensor([prompt]), **options, pad_token_id=0)[0, len(prompt) :]
    decoder = EXAMPLE["compile_decoder"](model, 256)
    np.testing.assert_array_equal(list(EXAMPLE["generate"](decoder, prompt, 64)), expected)
    decoder.reset()
    decoder.save(path := tmp_path / "decoder.tenloom")
    assert path.stat().st_size < 1.05 * sum(x.nbytes for x in model.parameters())
