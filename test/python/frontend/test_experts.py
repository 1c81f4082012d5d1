"""Mixtures of experts, and statistics of the batch such as their balancing losses, against PyTorch."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from small_jobs import Job, assert_trains_like_pytorch, export, sgd
from transformers.models.switch_transformers import modeling_switch_transformers

import epl
from support import tools
from support.interpreter import interpret, section

SIZES = {
    "vocab_size": 31,
    "hidden_size": 16,
    "intermediate_size": 12,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "num_experts_per_tok": 2,
    "use_cache": False,
    "initializer_range": 0.3,
}
OWN_SIZES = {
    "Mixtral": {"num_local_experts": 4},
    "Qwen2Moe": {"num_experts": 4, "moe_intermediate_size": 8, "shared_expert_intermediate_size": 8},
    # Its matrices are transposed and have biases, and its gate is interleaved.
    "GptOss": {"num_local_experts": 4, "head_dim": 8},
}


def mixture(name, **options):
    torch.manual_seed(0)
    config = getattr(transformers, f"{name}Config")(**SIZES, **OWN_SIZES[name], router_aux_loss_coef=0.5, **options)
    return getattr(transformers, f"{name}ForCausalLM")(config).train()


def text():
    tokens = torch.randint(31, (4, 6))
    return {"input_ids": tokens, "labels": tokens}


def assert_step(model, batch, folder, options, runs=1):
    """One step equals PyTorch's on the mean of the losses of so many runs of rows."""
    twin = copy.deepcopy(model)
    results = [twin(**{name: column.chunk(runs)[run] for name, column in batch.items()}) for run in range(runs)]
    loss = sum(getattr(result, "loss", result) for result in results) / runs
    loss.backward()
    local = tools.parallelize(folder / "model.mlir", folder / "local.mlir", options)
    actual = interpret(local, folder / "weights.safetensors", {name: each.numpy() for name, each in batch.items()})
    assert actual["output/loss"] == pytest.approx([loss.item()], rel=1e-5)
    for name, gradient in section(actual, "gradient").items():
        # PyTorch gives none to an expert that got no row.
        expected = 0 if (grad := twin.get_parameter(name).grad) is None else grad
        np.testing.assert_allclose(gradient, expected, rtol=1e-3, atol=2e-5, err_msg=name)
    return local.read_text()


@pytest.mark.parametrize("name", OWN_SIZES)
def test_a_mixture_exports_as_it_comes(name, tmp_path):
    model, batch = mixture(name, output_router_logits=True), text()
    assert "nn.grouped_matmul" in export(model, tmp_path, batch)
    local = assert_step(model, batch, tmp_path, "devices=4 expert.device_count=2 split.device_count=2")
    train = local.partition("epl.function train")[2].partition("epl.function")[0]
    # The last bias joins its matmul after the split's sum, and so returns on its own.
    assert train.count("epl.exchange_rows") == (5 if name == "GptOss" else 4)

    with pytest.raises(tools.ToolError, match="batch_statistics=local"):
        assert_step(model, batch, tmp_path, "pipeline.num_micro_batch=2")
    options = "devices=2 expert.device_count=2 pipeline.num_micro_batch=2 batch_statistics=local"
    assert_step(model, batch, tmp_path, options, runs=4)


OWN_LOOPS = {
    "AriaText": {"moe_num_experts": 4, "moe_num_shared_experts": 1, "pad_token_id": None},
    "JetMoe": {"num_local_experts": 4, "kv_channels": 4, "num_key_value_heads": 2, "num_attention_heads": 4},
    "LongcatFlash": {
        "num_layers": 1,
        "num_hidden_layers": 2,
        "n_routed_experts": 4,
        "zero_expert_num": 2,
        "moe_topk": 2,
    }
    | {"ffn_hidden_size": 8, "expert_ffn_hidden_size": 8, "q_lora_rank": 8, "kv_lora_rank": 8, "num_key_value_heads": 2}
    | dict.fromkeys(["head_dim", "qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim"], 4),
    "Llama4Text": {"num_local_experts": 4, "intermediate_size_mlp": 8, "head_dim": 8, "pad_token_id": None},
    "Phimoe": {"num_local_experts": 4, "router_jitter_noise": 0.0},
    "Dbrx": {"d_model": 16, "n_layers": 1, "n_heads": 2, "attn_config": {"clip_qkv": 8.0, "rope_theta": 1e4}}
    | {"ffn_config": {"ffn_hidden_size": 12, "moe_num_experts": 4, "moe_top_k": 2}},
}


@pytest.mark.parametrize("name", OWN_LOOPS)
def test_a_mixture_with_a_loop_of_its_own(name, tmp_path):
    torch.manual_seed(0)
    config = getattr(transformers, f"{name}Config")(**SIZES | OWN_LOOPS[name])
    model, batch = transformers.AutoModelForCausalLM.from_config(config).train(), text()
    export(model, tmp_path, batch)
    assert "epl.exchange_rows" in assert_step(model, batch, tmp_path, "devices=2 expert.device_count=2")


def test_switch_stacks_its_experts(tmp_path):
    torch.manual_seed(0)
    config = transformers.SwitchTransformersConfig(d_model=8, d_ff=12, num_experts=4, router_jitter_noise=0.0)
    config.dropout_rate = 0.0
    layer = modeling_switch_transformers.SwitchTransformersSparseMLP(config)
    model, batch = Job(lambda self, x: self.layer(x).square().mean(), layer=layer), {"x": torch.randn(4, 6, 8)}
    export(model, tmp_path, batch)
    assert "epl.exchange_rows" in assert_step(model, batch, tmp_path, "devices=2 expert.device_count=2")


def test_a_loop_over_experts_is_shown_the_way(tmp_path):
    def loss(self, x):
        y = self.dense(x)
        return sum(y[torch.where(y.argmax(1) == expert)].sum() for expert in range(3))

    with pytest.raises(epl.Error, match=r"or for experts epl\.grouped_linear"):
        export(Job(loss), tmp_path, {"x": torch.randn(6, 4)})


def test_a_local_balancing_loss_leaves_out_padding(tmp_path):
    model, batch = mixture("Mixtral", output_router_logits=True, experts_implementation="eager"), text()
    batch["attention_mask"] = (torch.arange(6) < torch.tensor([[6], [2], [4], [5]])).long()
    export(model, tmp_path, batch)
    assert_step(model, batch, tmp_path, "pipeline.num_micro_batch=2 batch_statistics=local", runs=2)


STATISTICS = {
    "root of a mean": lambda y: y.square().mean().sqrt(),
    "fed back to the rows": lambda y: ((y - y.mean(0)) / (y.var(0, correction=0) + 1) + y).pow(3).mean(),
    "covariance": lambda y: (y.T @ y / len(y) - torch.eye(3)).square().sum(),
    "maximum": lambda y: y.amax(0).sum(),
    "choice": lambda y: torch.where(y.mean(0) > 0, y.mean(0), -2 * y.mean(0)).sum(),
    "rows behind another dimension": lambda y: y.T.flatten().square().mean().log(),
}


@pytest.mark.parametrize("statistic", STATISTICS)
def test_local_statistics_are_those_of_each_run(statistic, tmp_path):
    torch.manual_seed(0)
    model, batch = Job(lambda self, x: STATISTICS[statistic](self.dense(x))), {"x": torch.randn(12, 4)}
    export(model, tmp_path, batch)
    assert_step(model, batch, tmp_path, "devices=2 pipeline.num_micro_batch=2 batch_statistics=local", runs=4)


def test_a_mean_over_real_tokens_stays_global(tmp_path):
    model = Job(lambda self, x, y: F.cross_entropy(self.dense(x), y))
    batch = {"x": torch.randn(6, 4), "y": torch.tensor([0, -100, -100, 1, 2, 1])}
    export(model, tmp_path, batch)
    assert_step(model, batch, tmp_path, "pipeline.num_micro_batch=2 batch_statistics=local")


def test_grouped_linear(tmp_path):
    def loss(self, x, route):
        return epl.grouped_linear(x, self.weights, route, self.biases).square().mean()

    weights, biases = (torch.nn.Parameter(torch.randn(shape)) for shape in [(5, 3, 4), (5, 3)])
    x, route = torch.randn(6, 4), torch.tensor([4, 0, 4, 1, 4, 0])
    expected = torch.stack([F.linear(row, weights[each], biases[each]) for row, each in zip(x, route, strict=True)])
    torch.testing.assert_close(epl.grouped_linear(x, weights, route, biases), expected)
    assert_trains_like_pytorch(Job(loss, weights=weights, biases=biases), {"x": x, "route": route}, tmp_path, sgd)
    with pytest.raises(ValueError, match=r"not \(6, 4\), \(5, 4, 3\), \(6,\)"):
        epl.grouped_linear(x, weights.mT, route)


def test_rows_that_were_sorted_across_the_batch_cannot_travel(tmp_path):
    def loss(self, x, route):
        order = route.argsort(stable=True)
        ends = route.bincount(minlength=2).cumsum(0).int()
        return F.grouped_mm(x[order].bfloat16(), self.weights.bfloat16().mT, offs=ends).float().sum()

    model = Job(loss, weights=torch.nn.Parameter(torch.randint(-4, 4, (2, 8, 8)).float()))
    batch = {"x": torch.randint(-2, 2, (4, 8)).float(), "route": torch.tensor([1, 0, 1, 1])}
    export(model, tmp_path, batch)
    local = tools.parallelize(tmp_path / "model.mlir", tmp_path / "local.mlir", "devices=2")
    actual = interpret(local, tmp_path / "weights.safetensors", {name: each.numpy() for name, each in batch.items()})
    assert actual["output/loss"] == [model(**batch).item()]
    with pytest.raises(tools.ToolError, match="needs each replica to route its own rows"):
        tools.parallelize(tmp_path / "model.mlir", tmp_path / "local.mlir", "devices=2 expert.device_count=2")
