"""Sentence embeddings from MiniLM, compiled once for every batch and length.

It needs PyTorch and transformers, and downloads 90 MB the first time.
"""

import torch
from transformers import AutoModel, AutoTokenizer

import tenloom as tl

NAME = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["The cat sleeps on the sofa.", "A kitten naps on a couch.", "Interest rates rose."]


class Embedder(torch.nn.Module):
    """The mean over a sentence's tokens, as a unit vector. It is compiled with the encoder."""

    def __init__(self):
        super().__init__()
        self.encoder = AutoModel.from_pretrained(NAME)

    def forward(self, input_ids, attention_mask, token_type_ids):
        states = self.encoder(input_ids, attention_mask, token_type_ids).last_hidden_state
        return torch.nn.functional.normalize((states * attention_mask[..., None]).sum(1))


def main():
    batch = AutoTokenizer.from_pretrained(NAME)(SENTENCES, padding=True, return_tensors="pt")
    embedder = Embedder().eval().requires_grad_(False)
    model = tl.compile(embedder, batch, symbolic=dict.fromkeys(batch, ("batch", "length")))

    vectors = model(**batch)
    torch.testing.assert_close(vectors, embedder(**batch), rtol=0, atol=1e-4)
    for sentence, vector in zip(SENTENCES, vectors, strict=True):
        print(f"{vector @ vectors[0]:5.2f}  {sentence}")
    print(model, model.profile(**batch)[:5], sep="\n")


if __name__ == "__main__":
    main()
