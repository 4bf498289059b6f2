"""Attention over sequences of different lengths, packed end to end with no padding.

`Scores` is defined for every pair of tokens. Attached to the loop over the queries, it is computed
only for the keys that one query attends to.
"""

import numpy as np

import tenloom as tl
from tenloom import te


def varlen_attention(depth, causal=False):
    """The schedule and its arguments. Token `t` is in the sequence `Owner[t]`."""
    sequences, tokens = te.var("sequences"), te.var("tokens")
    Starts = te.placeholder((sequences + 1,), dtype="int32", name="Starts")
    Owner = te.placeholder((tokens,), dtype="int32", name="Owner")
    Q, K, V = (te.placeholder((tokens, depth), name=name) for name in "QKV")

    def keys_of(t):
        stop = t + 1 if causal else Starts[Owner[t] + 1]
        return te.reduce_axis((Starts[Owner[t]], stop), name="u")

    def score(t, u):
        d = te.reduce_axis((0, depth), name="d")
        return te.sum(Q[t, d] * K[u, d], axis=d)

    def peak(t):
        u = keys_of(t)
        return te.max(Scores[t, u], axis=u)

    def total(t):
        u = keys_of(t)
        return te.sum(Exp[t, u], axis=u)

    def weighted(t, d):
        u = keys_of(t)
        return te.sum(Exp[t, u] * V[u, d], axis=u)

    scale = depth**-0.5
    Scores = te.compute((tokens, tokens), score, name="Scores")
    Peak = te.compute((tokens,), peak, name="Peak")
    Exp = te.compute(Scores.shape, lambda t, u: te.exp((Scores[t, u] - Peak[t]) * scale), "Exp")
    Total = te.compute((tokens,), total, name="Total")
    Sum = te.compute((tokens, depth), weighted, name="Sum")
    Out = te.compute(Sum.shape, lambda t, d: Sum[t, d] / Total[t], name="Out")

    s = te.create_schedule(Out.op)
    t, d = Out.op.axis
    s[Out].parallel(t)
    s[Out].vectorize(d)
    # Each lane sums its own share of a dot product.
    _, lanes = s[Scores].split(Scores.op.reduce_axis[0], factor=8)
    Partial = s.rfactor(Scores, lanes, factor_axis=2)
    s[Partial].compute_at(s[Scores], s[Scores].op.axis[1])
    for T in (Scores, Peak, Exp, Total, Sum):
        s[T].compute_at(s[Out], t)
    for T in (Partial, Exp, Sum):
        s[T].reorder(*T.op.reduce_axis, T.op.axis[-1])
        s[T].vectorize(T.op.axis[-1])
    return s, [Starts, Owner, Q, K, V, Out]


if __name__ == "__main__":
    kernel = tl.build(*varlen_attention(depth=4, causal=True))
    starts, owner = np.array([0, 2, 5], "int32"), np.array([0, 0, 1, 1, 1], "int32")
    q, k, v = np.random.default_rng(0).standard_normal((3, 5, 4), "float32")
    out = np.empty_like(v)
    kernel(starts, owner, q, k, v, out)
    print(out)
