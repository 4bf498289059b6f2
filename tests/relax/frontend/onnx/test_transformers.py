"""Attention with symbolic sizes, and the fused operators of ONNX Runtime, which checks those."""

import numpy as np
import pytest
from helpers.onnx_text import check, floats, parsed

import tenloom as tl


def runtime(model):
    return pytest.importorskip("onnxruntime").InferenceSession(model.SerializeToString())


def mask(*lengths):
    return (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype("int32")


@pytest.mark.parametrize("settings", ["is_causal=1", "is_causal=0", "is_causal=1, softcap=2.0"])
@pytest.mark.slow
def test_attention_takes_a_cache_and_a_mask_of_any_length(settings):
    model = parsed(
        f"""g (float[b, n, 16] q, float[b, n, 8] k, float[b, 2, p, 4] past, bool[b, 1, n, t] seen)
            => (y, keys) {{
            y, keys, values = Attention<q_num_heads=4, kv_num_heads=2, {settings}>
                (q, k, k, seen, past, past)
        }}""",
        opset=24,
    )
    calls = [
        [floats(b, n, 16), floats(b, n, 8), floats(b, 2, p, 4), floats(b, 1, n, t) > -1]
        for b, n, p, t in [(2, 3, 4, 7), (1, 1, 5, 6), (2, 2, 0, 2), (1, 2, 3, 4)]
    ]
    check(model, *calls)


def test_fused_activations_products_and_norms():
    model = parsed(
        """g (float[b, n, 8] x) => (float[] a, float[] b, float[] c, float[] d, float[] e,
                float[] f, float[] g, float[] h, float[] i, float[] j) {
            a = com.microsoft.Gelu(x)
            b = com.microsoft.BiasGelu(x, bias)
            c = com.microsoft.FastGelu(x, bias)
            d = com.microsoft.QuickGelu(x)
            e = com.microsoft.FusedMatMul<transB=1, alpha=0.5>(x, a)
            f, "", "", g = com.microsoft.SkipLayerNormalization<epsilon=0.01>
                (x, a, gain, bias, bias)
            h = com.microsoft.SkipSimplifiedLayerNormalization(x, b, gain)
            i = SimplifiedLayerNormalization(x, gain)
            j = LayerNormalization(x, gain, bias)
        }""",
        opset=14,
        bias=floats(8),
        gain=floats(8)[::-1] + 1,
    )
    check(model, [floats(2, 3, 8)], reference=runtime, tolerance=1e-4)


def test_an_optimized_bert_layer():
    model = parsed(
        """g (int32[b, n] ids, int32[b, n] mask) => (float[] y, float[] z, float[] cache) {
            x, lengths = com.microsoft.EmbedLayerNormalization
                (ids, mask, words, places, segments, gain, gain, mask)
            y = com.microsoft.Attention<num_heads=2>(x, w, bias, lengths)
            z, cache = com.microsoft.Attention<num_heads=4, unidirectional=1, scale=0.3>
                (x, w, bias, mask)
        }""",
        **{"words": floats(9, 8), "places": floats(6, 8), "segments": floats(2, 8)},
        **{"gain": floats(8), "w": floats(8, 24) / 3, "bias": floats(24)},
    )
    calls = [[m * 3 + np.arange(m.shape[1], dtype="int32"), m] for m in (mask(5, 2), mask(1))]
    check(model, *calls, reference=runtime, tolerance=1e-4)


def test_multi_head_attention_on_rotated_queries_with_a_cache():
    model = parsed(
        """g (float[b, n, 16] x, float[b, 2, p, 8] past, int32[b, t] mask, int64[1] start)
            => (float[] y, float[] keys, float[] values) {
            q = com.microsoft.RotaryEmbedding(x, start, cos, sin)
            k = com.microsoft.RotaryEmbedding<interleaved=1>(x, start, sin, cos)
            y, keys, values = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>
                (q, k, x, bias, mask, "", past, past)
        }""",
        cos=np.cos(floats(9, 4)),
        sin=np.sin(floats(9, 4)),
        bias=floats(48),
    )
    call = [floats(2, 3, 16), floats(2, 2, 4, 8), mask(7, 5), [4]]
    check(model, call, reference=runtime, tolerance=1e-4)


@pytest.mark.parametrize("settings", ["do_rotary=1", "local_window_size=2, scale=0.5"])
@pytest.mark.slow
def test_group_query_attention_on_a_prompt_and_then_on_more_tokens(settings):
    model = parsed(
        f"""g (float[b, n, 64] q, float[b, n, 32] k, float[b, 2, p, 16] past, int32[b] last,
                int32 total) => (float[] y, float[] keys, float[] values) {{
            v = Neg(k)
            y, keys, values = com.microsoft.GroupQueryAttention
                <num_heads=4, kv_num_heads=2, {settings}>(q, k, v, past, past, last, total, c, s)
        }}""",
        c=np.cos(floats(9, 8)),
        s=np.sin(floats(9, 8)),
    )
    calls = [
        [floats(b, n, 64), floats(b, n, 32), floats(b, 2, p, 16), np.int32(last), np.int32(total)]
        for b, n, p, last, total in [
            (2, 3, 0, [2, 2], 3),
            (2, 1, 4, [4, 2], 5),
            (1, 2, 3, [4], 5),
            (1, 1, 8, [3], 4),
        ]
    ]
    check(model, *calls, reference=runtime, tolerance=1e-4)


@pytest.mark.parametrize("bits", [4, 8])
def test_a_product_with_packed_weights(bits):
    random, settings = np.random.default_rng(0), f"K=40, N=5, bits={bits}, block_size=16"
    model = parsed(
        f"""g (float[n, 40] x) => (float[] y, float[] z) {{
            y = com.microsoft.MatMulNBits<{settings}>(x, w, scales)
            z = com.microsoft.MatMulNBits<{settings}>(x, w, scales, zeros, "", bias)
        }}""",
        w=random.integers(256, size=(5, 3, 2 * bits), dtype="uint8"),
        zeros=random.integers(256, size=(5, -(-3 * bits // 8)), dtype="uint8"),
        scales=floats(5, 3) / 2**bits,
        bias=floats(5),
    )
    check(model, [floats(3, 40)], reference=runtime, tolerance=1e-4)


def test_a_fused_form_that_is_not_translated_is_refused():
    text = "g (float[1, 2, 8] x) => (y) { y = com.microsoft.Attention<do_rotary=1>(x, w) }"
    with pytest.raises(tl.TenloomError, match="do_rotary"):
        tl.compile(parsed(text, w=floats(8, 24)))
