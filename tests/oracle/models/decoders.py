"""Small decoders with random weights, for generating in onnxruntime-genai."""

import copy
from pathlib import Path
from typing import Any

import numpy as np
import torch

_TOKENS = dict(vocab_size=128, pad_token_id=0, bos_token_id=1, eos_token_id=2)
# At the usual initial scale attention is nearly uniform, which would hide a wrong score.
_PLAIN = dict(_TOKENS, hidden_size=128, num_hidden_layers=2, num_attention_heads=4, initializer_range=0.1)
_DENSE = dict(_PLAIN, intermediate_size=96, max_position_embeddings=64)
_GROUPED = dict(_DENSE, num_key_value_heads=2)
_SIZED = dict(_GROUPED, head_dim=16)
_WINDOWS = dict(_SIZED, sliding_window=4, layer_types=["sliding_attention", "full_attention"])
_LONG_ROPE = dict(rope_type="longrope", short_factor=[1.0] * 16, long_factor=[2.0] * 16)
_EXPERTS = dict(num_experts_per_tok=2, moe_intermediate_size=32)

# By model type. In each, GroupQueryAttention takes every layer and shares the cache's buffer.
SHARED = {
    "llama": _GROUPED,
    "mistral": dict(_SIZED, sliding_window=4),
    "qwen2": dict(_GROUPED, rope_parameters=dict(rope_type="dynamic", factor=2.0)),
    "qwen3": _SIZED,
    "gemma": dict(_SIZED, num_key_value_heads=1),
    "gemma2": dict(_WINDOWS, attn_logit_softcapping=2.0, query_pre_attn_scalar=4, attn_implementation="eager"),
    "gemma3_text": _WINDOWS,
    "phi": _DENSE,
    "phi3": dict(_GROUPED, original_max_position_embeddings=32, rope_parameters=_LONG_ROPE),
    "olmo": dict(_GROUPED, clip_qkv=1.0),
    "granite": dict(_GROUPED, attention_multiplier=0.3, logits_scaling=2.0),
    "nemotron": _GROUPED,
    "smollm3": dict(_GROUPED, no_rope_layers=[1, 0]),
    "ernie4_5": _SIZED,
    "gpt_oss": dict(_WINDOWS, num_local_experts=4, num_experts_per_tok=2),
    "gpt2": dict(_PLAIN, eos_token_id=None, pad_token_id=None),
    "gpt_neox": _DENSE,
    "gptj": dict(_PLAIN, rotary_dim=16),
    "codegen": dict(_PLAIN, rotary_dim=16),
    "gpt_bigcode": _PLAIN,
    "opt": dict(_PLAIN, ffn_dim=96, word_embed_proj_dim=32, init_std=0.1),
    "falcon": _PLAIN,
    "stablelm": _GROUPED,
    "starcoder2": dict(_GROUPED, sliding_window=4),
    "cohere": _GROUPED,
    "cohere2": _WINDOWS,
    "olmo2": _GROUPED,
    "glm4": dict(_SIZED, head_dim=32),
    "helium": dict(_SIZED, head_dim=32),
    "persimmon": _DENSE,
    "exaone4": _WINDOWS,
    "biogpt": _DENSE,
    "mixtral": dict(_GROUPED, num_local_experts=4),
    "qwen3_moe": dict(_SIZED, num_experts=4, **_EXPERTS),
    "olmoe": dict(_GROUPED, num_experts=4, num_experts_per_tok=2),
    "granitemoe": dict(_GROUPED, num_local_experts=4),
}
# A bias or a stored mask goes to GroupQueryAttention, or later layers read the cache too.
COPIED = {
    "bloom": _PLAIN,
    "gemma3n_text": dict(
        _WINDOWS,
        num_hidden_layers=4,
        layer_types=2 * _WINDOWS["layer_types"],
        num_kv_shared_layers=2,
        vocab_size_per_layer_input=128,
        hidden_size_per_layer_input=8,
        activation_sparsity_pattern=[0.0] * 4,
    ),
    "mpt": dict(_PLAIN, max_seq_len=64),
    "gpt_neo": dict(_DENSE, attention_types=[[["global", "local"], 1]], window_size=4),
}
# Keys that are wider than the values, heads of an odd width, and a recurrent state.
UNFUSED = {
    "deepseek_v3": dict(
        _DENSE,
        num_key_value_heads=4,
        kv_lora_rank=16,
        q_lora_rank=32,
        qk_rope_head_dim=8,
        qk_nope_head_dim=16,
        v_head_dim=16,
    ),
    "arcee": dict(_SIZED, head_dim=12),
    "lfm2": dict(_GROUPED, layer_types=["conv", "full_attention"]),
}
DECODERS = SHARED | COPIED | UNFUSED


@torch.no_grad()
def decoder(name: str, **changes: Any) -> Any:
    """Builds one, with its biases and the weights of its norms moved off the zeros and ones that hide mistakes."""
    import transformers

    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **copy.deepcopy(DECODERS[name]) | changes)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for parameter in model.parameters():
        if parameter.dim() == 1:
            parameter.add_(0.1 * torch.randn_like(parameter))
    return model


@torch.no_grad()
def greedy(model: Any, prompt: list[int], count: int) -> tuple[list[int], np.ndarray]:
    """Returns PyTorch's next tokens and their logits, computed without a cache."""
    tokens, logits = list(prompt), []
    for _ in range(count):
        logits.append(model(input_ids=torch.tensor([tokens]), use_cache=False).logits[0, -1].numpy())
        tokens.append(int(logits[-1].argmax()))
    return tokens[len(prompt) :], np.stack(logits)


def generated(folder: Path, prompts: list[list[int]], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns onnxruntime-genai's next tokens and their logits, for prompts of one length."""
    import onnxruntime_genai as genai

    model = genai.Model(str(folder))
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(max_length=len(prompts[0]) + count + 1, batch_size=len(prompts), do_sample=False)
    generator, tokens, logits = genai.Generator(model, parameters), [], []
    generator.append_tokens(np.array(prompts, np.int32))
    while len(tokens) < count and not generator.is_done():
        logits.append(generator.get_logits()[:, -1].copy())
        generator.generate_next_token()
        tokens.append(generator.get_next_tokens().copy())
    return np.stack(tokens, 1), np.stack(logits, 1)
