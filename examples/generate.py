"""Stream text from a language model of `transformers`, compiled with its static cache.

    python examples/generate.py "Why is the sky blue?" --precision int8

The cache is the model's state, and one build serves both the prompt and each step.
"""

import argparse
import time

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, StaticCache, TextStreamer
from transformers.cache_utils import StaticLayer
from transformers.configuration_utils import get_head_shapes

import tenloom as tl

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Decoder(torch.nn.Module):
    """It takes the next tokens, and gives the logits of the one that follows them."""

    def __init__(self, model, capacity):
        super().__init__()
        config, self.model = model.config, model
        self.cache = StaticCache(config, capacity)
        # A layer with a sliding window counts in Python. Its mask makes a plain one do the same.
        self.cache.layers = [StaticLayer(capacity) for _ in self.cache.layers]
        self.cache.early_initialization(1, *get_head_shapes(config), model.dtype, "cpu")

    def forward(self, ids):
        return self.model(ids[None], cache=self.cache, logits_to_keep=1).logits[0, 0]


def compile_decoder(model, capacity=2048, precision=None):
    prompt = torch.zeros(min(128, capacity // 2), dtype=torch.int64)
    decoder = Decoder(model.eval(), capacity)
    return tl.compile(decoder, (prompt,), symbolic={"ids": ("length",)}, precision=precision)


def generate(decoder, prompt, count):
    """The most likely token after the prompt, and after that one, and so on."""
    decoder.reset()
    ids = np.asarray(prompt, np.int64)
    for _ in range(count):
        ids = decoder(ids).argmax(keepdims=True)
        yield int(ids[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--model", default=NAME)
    parser.add_argument("--precision", choices=["bfloat16", "int8", "int4"])
    parser.add_argument("--tokens", type=int, default=128, help="the most to generate")
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    text = options.prompt
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": text}]
        text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    prompt = tokenizer.encode(text, add_special_tokens=not tokenizer.chat_template)
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    decoder = compile_decoder(model, precision=options.precision)

    streamer, times = TextStreamer(tokenizer, skip_special_tokens=True), []
    for token in generate(decoder, prompt, options.tokens):
        times.append(time.perf_counter())
        streamer.put(np.array([token]))
        if token == tokenizer.eos_token_id:
            break
    streamer.end()
    if len(times) > 1:
        print(f"{(len(times) - 1) / (times[-1] - times[0]):.0f} tokens a second")


if __name__ == "__main__":
    main()
