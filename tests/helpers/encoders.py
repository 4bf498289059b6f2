"""A sentence encoder with the layers of MiniLM, and random weights."""

import torch
from torch import nn
from torch.nn import functional


class Layer(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x, mask):
        q, k, v = (
            each(x).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for each in (self.query, self.key, self.value)
        )
        mixed = functional.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)
        x = self.first_norm(x + self.out(mixed))
        return self.second_norm(x + self.down(functional.gelu(self.up(x))))


class Encoder(nn.Module):
    """The sizes are by default those of all-MiniLM-L6-v2. It gives each token, and their mean."""

    def __init__(self, words=30522, width=384, heads=12, layers=6):
        super().__init__()
        self.words, self.places = nn.Embedding(words, width), nn.Embedding(512, width)
        self.norm = nn.LayerNorm(width)
        self.layers = nn.ModuleList(Layer(width, heads) for _ in range(layers))
        self.eval().requires_grad_(False)

    def forward(self, ids, mask):
        x = self.norm(self.words(ids) + self.places.weight[: ids.shape[1]])
        for layer in self.layers:
            x = layer(x, mask[:, None, None, :] != 0)
        weights = mask[..., None].to(x.dtype)
        return x, (x * weights).sum(1) / weights.sum(1)

    def sample(self, batch, length, seed=0):
        """Inputs on the CPU, of which each row but the first has some padding."""
        generator = torch.Generator().manual_seed(seed)
        ids = torch.randint(self.words.num_embeddings, (batch, length), generator=generator)
        return ids, (torch.arange(length) < length - torch.arange(batch)[:, None] % length).long()
