"""Training a classifier of sequences of any lengths, through a ragged layer of its own.

Each sequence has one token that gives its class, among others that mean nothing. Softmax pooling
learns to attend to that one. PyTorch's autograd differentiates the layer by itself.
"""

import torch

import tenloom as tl
from tenloom import te

CLASSES, TOKENS, WIDTH = 4, 50, 16


@tl.jit(symbolic={"Starts": 0, "Scores": ("rows",), "Data": ("rows", None)})
def softmax_pooling(Starts, Scores, Data):
    """Each segment's rows, averaged by the softmax of their scores. An empty one gives zeros."""
    segments = Starts.shape[0] - 1

    def over(i, reducer, term):
        r = te.reduce_axis((Starts[i], Starts[i + 1]), name="r")
        return reducer(term(r), axis=r)

    Peak = te.compute((segments,), lambda i: over(i, te.max, Scores), name="Peak")

    def pooled(i, j):
        total = over(i, te.sum, lambda r: te.exp(Scores[r] - Peak[i]))
        weighted = over(i, te.sum, lambda r: te.exp(Scores[r] - Peak[i]) * Data[r, j])
        return weighted / te.max(total, 0.5)  # The peak adds 1 to a total.

    return te.compute((segments, Data.shape[1]), pooled, name="Pooled")


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(TOKENS, WIDTH)
        self.score, self.classify = torch.nn.Linear(WIDTH, 1), torch.nn.Linear(WIDTH, CLASSES)

    def forward(self, starts, tokens):
        rows = self.embed(tokens)
        return self.classify(softmax_pooling(starts, self.score(rows).squeeze(1), rows))


def batch(size):
    """Sequences of 1 to 40 tokens, end to end, and their classes."""
    lengths, labels = torch.randint(1, 41, (size,)), torch.randint(CLASSES, (size,))
    starts = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    tokens = torch.randint(CLASSES, TOKENS, (int(starts[-1]),))
    tokens[starts[:-1] + (torch.rand(size) * lengths).long()] = labels
    return starts, tokens, labels


def train(steps=150):
    """The share of new sequences that the model then gets right."""
    torch.manual_seed(0)
    model = Classifier()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for _ in range(steps):
        starts, tokens, labels = batch(64)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(starts, tokens), labels).backward()
        optimizer.step()
    starts, tokens, labels = batch(1000)
    return (model(starts, tokens).argmax(1) == labels).float().mean().item()


if __name__ == "__main__":
    print(f"accuracy {train():.1%}")
