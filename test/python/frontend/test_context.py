"""Transformers' models, unchanged, with their sequences divided, against PyTorch."""

import pytest
import torch
import transformers
from small_jobs import export
from test_experts import assert_step

VOCABULARY, LENGTH = 31, 11
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "use_cache": False,
    "initializer_range": 0.3,
}
STILL = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
MODELS = {
    "MistralForCausalLM": {"num_key_value_heads": 1, "sliding_window": 4},
    "MixtralForCausalLM": {"num_key_value_heads": 1, "num_local_experts": 6, "output_router_logits": True},
    "BertForSequenceClassification": STILL,
    # Its attention is matmuls and a softmax.
    "BertForMaskedLM": {**STILL, "attn_implementation": "eager"},
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_divides_as_it_comes(name, tmp_path):
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**SIZES, **MODELS[name])).train()
    tokens, mask = torch.randint(VOCABULARY, (2, LENGTH)), torch.arange(LENGTH) < torch.tensor([[LENGTH], [6]])
    labels = torch.tensor([0, 1]) if "Classification" in name else tokens.masked_fill(~mask, -100)
    batch = {"input_ids": tokens, "attention_mask": mask.long(), "labels": labels}
    export(model, tmp_path, batch)
    experts = "expert.device_count=3" if "Mixtral" in name else ""
    assert_step(model, batch, tmp_path, f"context.device_count=3 {experts}")
    assert_step(model, batch, tmp_path, f"devices=12 context.device_count=6 zero.level=v2 {experts}")
