"""llama.cpp, on the weights of a Llama of `transformers`, behind the calls of a compiled decoder.

Build it for the machine: CMAKE_ARGS=-DGGML_NATIVE=ON pip install llama-cpp-python
"""

from __future__ import annotations

from pathlib import Path

import gguf
import llama_cpp
import numpy as np
import torch


class LlamaCpp:
    def __init__(
        self, model: torch.nn.Module, folder: Path, kind: str, threads: int, capacity: int
    ) -> None:
        whole, narrow = folder / "float32.gguf", folder / f"{kind}.gguf"
        if not whole.exists():
            write_gguf(model, whole)
        if not narrow.exists():
            options = llama_cpp.llama_model_quantize_default_params()
            options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
            with llama_cpp.suppress_stdout_stderr(disable=False):
                assert llama_cpp.llama_model_quantize(bytes(whole), bytes(narrow), options) == 0
        self.megabytes = narrow.stat().st_size / 1e6
        self._llama = llama_cpp.Llama(
            str(narrow), n_ctx=capacity, n_threads=threads, n_threads_batch=threads, verbose=False
        )
        self.reset = self._llama.reset

    def __call__(self, ids: np.ndarray) -> np.ndarray:
        self._llama.eval(ids.tolist())
        logits = llama_cpp.llama_get_logits_ith(self._llama.ctx, -1)
        return np.ctypeslib.as_array(logits, (self._llama.n_vocab(),))


def write_gguf(model: torch.nn.Module, path: Path) -> None:
    """It stores no vocabulary, since the calls take tokens."""
    config, out = model.config, gguf.GGUFWriter(path, "llama")
    out.add_context_length(config.max_position_embeddings)
    out.add_embedding_length(config.hidden_size)
    out.add_block_count(config.num_hidden_layers)
    out.add_feed_forward_length(config.intermediate_size)
    out.add_head_count(config.num_attention_heads)
    out.add_head_count_kv(config.num_key_value_heads)
    out.add_layer_norm_rms_eps(config.rms_norm_eps)
    out.add_rope_freq_base(config.rope_parameters["rope_theta"])
    out.add_vocab_size(config.vocab_size)
    out.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    half = config.hidden_size // config.num_attention_heads // 2
    for name, weight in model.named_parameters():
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbours, not two halves.
            weight = weight.unflatten(0, (-1, 2, half)).transpose(1, 2).flatten(0, 2)
        out.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.detach().numpy())
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
