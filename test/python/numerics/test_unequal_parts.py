"""Messages between stages of unequal widths, and fused projections of unequal parts."""

import re

import pytest

from numerics.networks.network import Network
from numerics.networks.plans import Plan
from numerics.networks.unequal import UNEQUAL_STAGES, fused_attention, token_classifier
from numerics.test_parallel_cases import check, shard_of


@pytest.mark.parametrize("plan", UNEQUAL_STAGES, ids=str)
def test_activations_go_from_shard_to_shard(tmp_path, plan):
    _, text = check(tmp_path, token_classifier(), plan)
    train = [part for part in text.split("epl.function ") if part.startswith("train")]
    messages = [
        line for part in train for line in part.splitlines() if "epl.send" in line and "tensor<f32>" not in line
    ]
    assert len(messages) == 2
    assert all(" sharded " in line for line in messages)


def test_replicated_stages_gather_no_activation(tmp_path):
    _, text = check(tmp_path, token_classifier(), Plan(scopes=("replicate(3)", "replicate(2)")))
    assert "epl.all_gather" not in text.split("epl.function evaluate")[0]


@pytest.mark.parametrize(
    "plan",
    [
        Plan(split=2),
        Plan(split=2, micro=2, sequence_parallel=True),
        Plan(data=2, split=2, micro=2, more="zero.level=v2 gradient_checkpoint.type=auto"),
        Plan(split=2, stages=2, micro=2, schedule="ZeroBubble", more="offload.level=v0"),
        Plan(context=2, split=2, more="zero.level=v1"),
    ],
    ids=str,
)
@pytest.mark.parametrize("adapter", [False, True])
def test_a_fused_projection_with_grouped_keys_is_split_by_heads(tmp_path, plan, adapter):
    _, text = check(tmp_path, fused_attention(Network(batch=8, clip_norm=0.5), adapter), plan)
    assert shard_of(text, "qkv") == (1, 1, 48)
    if plan == Plan(split=2):
        train = text.split("epl.function evaluate")[0].splitlines()
        assert any("nn.attention " in line and "(tensor<8x3x4x8xf32>" in line for line in train)
        # Only the adapter's two features may be gathered.
        assert set(re.findall(r"epl\.all_gather .*-> tensor<8x4x(\d+)", "\n".join(train))) <= {"2"}
