"""Plans for layers of a real size, which the `meta` device exports without memory."""

import re

import pytest
import torch
import transformers

import epl
from planner.clusters import plan


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """Four layers of Llama 70B."""
    sizes = {"hidden_size": 8192, "intermediate_size": 28672, "num_attention_heads": 64, "num_key_value_heads": 8}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=4, vocab_size=128256, use_cache=False)
    with torch.device("meta"):
        model, tokens = transformers.LlamaForCausalLM(config), torch.zeros(64, 2048, dtype=torch.int64)
    folder = tmp_path_factory.mktemp("llama")
    epl.init()
    epl.export(model, {"input_ids": tokens, "labels": tokens}, torch.optim.AdamW(model.parameters()), folder)
    return folder / "model.mlir"


@pytest.mark.parametrize("split", [2, 8])
@pytest.mark.parametrize("replicas", [1, 32])
def test_a_split_divides_heads_and_hidden_units_not_the_residual_stream(llama, split, replicas):
    plan(llama, f"devices={split * replicas} split.device_count={split}")
    text = llama.with_name("parallel.mlir").read_text()
    divided = set(re.findall(r"epl\.parameter @\S+\.(\w+)\.weight : .* shard \[(\d)", text))
    by_outputs = {(name, "0") for name in ("q_proj", "k_proj", "v_proj", "gate_proj", "up_proj")}
    assert {each for each in divided if "proj" in each[0]} == by_outputs | {("o_proj", "1"), ("down_proj", "1")}
    assert "all_to_all" not in text
