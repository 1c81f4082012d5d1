"""Tiny configs for the architectures of Transformers, made from their defaults by the names of the settings."""

import re

import transformers

VOCABULARY, IMAGE, LAYERS = 128, 32, 2

# The first pattern that matches a whole number's name gives its new value.
SIZES = {
    r"(\w+_)?vocab_size(_per_layer_input)?|n_words": VOCABULARY,
    r"(num_|n_)?(hidden_|encoder_|decoder_)?layers?|depth|num_blocks": LAYERS,
    r"\w*(key_value|kv)_heads|num_query_groups": 2,
    r"(\w+_)?(n_|num_|attention_)heads?|nhead": 4,
    r"(\w+_)?head_(dim|size)|d_kv|d_head|kv_channels|dim_head|rotary_dim": 8,
    r"\w*(intermediate|ffn|inner|feed_forward|feedforward|ffn_hidden|mlp)(_size|_dim)?(_mlp)?|d_ff|dff": 48,
    r"\w*(hidden|embed|embedding|embeddings|emb|proj|projection|bottleneck|lru)_(size|dim|width)\w*": 32,
    r"d_model|n_embd|d_embed|dim|\w*lora_rank": 32,
    r"num_experts_per_tok(en)?|top_k_experts|moe_topk|moe_k|moe_top_k": 2,
    r"\w*experts|moe_num_primary_experts": 4,
    r"n_group|topk_group|first_k_dense_replace|num_dense_layers|\w*n_groups": 1,
    r"\w*(state_size|d_state)|(mamba_)?chunk_size": 4,
    r"max_position_embeddings|n_positions|n_ctx|max_seq_len|max_(source|target)_positions": 64,
    r"sliding_window|attention_window": 4,
    r"num_kv_shared_layers|num_nextn_predict_layers": 0,
    r"image_size": IMAGE,
}
# These have no usable default.
NEEDED = ("head_dim", "vocab_size", "num_experts_per_tok", "n_group", "topk_group", "n_routed_experts")
RANDOM = r"\w*(drop|jitter|noise)\w*"

# What the rules above get wrong.
EXCEPTIONS = {
    "bamba": {"mamba_d_head": 16, "attn_layer_indices": [1]},
    "big_bird": {"attention_type": "original_full"},
    "bigbird_pegasus": {"attention_type": "original_full"},
    "codegen": {"rotary_dim": 4},
    "dots1": {"n_shared_experts": 1},
    "efficientnet": {"width_coefficient": 0.25, "depth_coefficient": 0.25, "hidden_dim": 320},
    "esm": {"pad_token_id": 1},
    "esmc": {"num_key_value_heads": 4},
    "falcon_h1": {"mamba_d_ssm": 64, "mamba_d_head": 16},
    "funnel": {"block_sizes": [1, 1], "block_repeats": [1, 1]},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 4},
    "granitemoehybrid": {"mamba_d_head": 16, "layer_types": ["mamba", "attention"]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "mamba2": {"head_dim": 16},
    "mobilebert": {"embedding_size": 16},
    "mobilevitv2": {"width_multiplier": 0.25, "image_size": 64},
    "nemotron": {"num_key_value_heads": 2},
    "nemotron_h": {"use_cache": False},
    "neomme": {"head_dim": 16},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local"] * 2, "local_attn_chunk_length": 4},
    "textnet": {"image_size": [IMAGE, IMAGE]},
    "xmod": {"default_language": "en_XX"},
}


def _shortened(name, entries, layers):
    if len(entries) == layers:
        kinds = [each for place, each in enumerate(entries) if each not in entries[:place]]
        return (kinds[:LAYERS] * LAYERS)[:LAYERS]
    if re.fullmatch(r"\w*depths?|num_block_repeats|num_blocks", name) and all(type(each) is int for each in entries):
        return [min(each, 1) for each in entries]
    return entries


def _shrunk(config, resizes):
    settings = config.to_dict()
    # The lists of a network in stages have an entry for each stage, and keep their length.
    layers = None if "depths" in settings or "depth" in settings else getattr(config, "num_hidden_layers", None)
    for name, value in settings.items():
        size = next((size for pattern, size in SIZES.items() if re.fullmatch(pattern, name)), None)
        if isinstance(part := vars(config).get(name), transformers.PreTrainedConfig):
            settings[name] = type(part)(**_shrunk(part, resizes))
        elif re.fullmatch(RANDOM, name) and type(value) is float:
            settings[name] = 0.0
        elif re.search(r"token_(id|index)$|_index$", name) and isinstance(value, int | list):
            settings[name] = value if isinstance(value, int) and value < 3 else 1 if "pad" in name else 2
        elif type(value) is int and size is not None and (resizes or size <= LAYERS) and value > 0:
            settings[name] = min(size, value)
        elif name == "per_layer_config":
            settings[name] = None
        elif value is None and name in NEEDED:
            settings[name] = size
        elif isinstance(value, list | tuple) and value:
            settings[name] = _shortened(name, list(value), layers if layers and layers > LAYERS else None)
    if "kv_lora_rank" in settings:
        settings |= {"num_key_value_heads": settings["num_attention_heads"]}
        settings.pop("qk_head_dim", None)
    if isinstance(rope := settings.get("rope_parameters"), dict) and "mrope_section" in rope:
        rope["mrope_section"] = [2, 1, 1]
    for name in ("pad_token_id", "decoder_start_token_id"):
        if settings.get("is_encoder_decoder") and settings.get(name) is None:
            settings[name] = 1
    if "depths" in settings:
        settings.pop("num_layers", None)
    for name in ("model_type", "transformers_version", "_name_or_path", "out_features", "out_indices", "stage_names"):
        settings.pop(name, None)
    return settings | EXCEPTIONS.get(config.model_type, {})


def tiny_config(model_type, resizes=True):
    """Without `resizes` only the layers are fewer, for networks whose widths depend on each other."""
    kind = transformers.CONFIG_MAPPING[model_type]
    return kind(**_shrunk(kind(), resizes))
