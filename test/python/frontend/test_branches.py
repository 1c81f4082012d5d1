"""Python that asks for a tensor's value, and other ordinary code that needs more than a lowering."""

import inspect

import pytest
import torch
import torch.nn.functional as F
import transformers
from small_jobs import Job, assert_trains_like_pytorch, export, run
from torch import nn
from torch.utils.checkpoint import checkpoint

import epl
from support.tools import ToolError

SIZES = {"vocab_size": 20, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}


def on_constants(self, x):
    steps = torch.zeros(4)
    steps[1:] += torch.arange(3)
    count = int(steps.sum()) if steps.max() > 1 and not torch.equal(steps, -steps) else 1
    sizes = steps.long()
    x = x.repeat_interleave(sizes + 1, 1)[:, : sizes.sum() + 1] * torch.arange(sizes.max() * 2)
    return self.dense(x[:, steps >= 0])[:, :count].sum() * steps[steps > 0].prod().item()


def test_a_branch_on_constants_is_folded(tmp_path):
    assert "nn.in_range" not in assert_trains_like_pytorch(Job(on_constants), {"x": torch.randn(6, 4)}, tmp_path)


def on_the_data(self, x):
    y = self.dense(x)
    if x.sum() > 0:
        y = y.tanh()
    return {"loss": y.square().mean(), "y": y}


def test_a_branch_on_the_data_is_checked_in_each_step(tmp_path):
    x = torch.rand(6, 4)
    assert_trains_like_pytorch(Job(on_the_data), {"x": x}, tmp_path)
    line = inspect.getsourcelines(on_the_data)[1] + 2
    for function in ("train", "evaluate"):
        with pytest.raises(ToolError, match=rf"test_branches.py:{line}:\d+: error: this condition is False, but"):
            run(tmp_path, {"x": -x}, function)


def logging(self, x):
    if x.sum().item() > 0:
        print("positive")
    return self.dense(x).sum()


def test_a_branch_that_only_logs_is_not_checked(tmp_path):
    assert "nn.in_range" not in export(Job(logging), tmp_path)


def with_numbers(self, x):
    y = self.dense(x)
    scale = first = y.abs().max().item()
    scale += 1
    return (y / scale).square().mean() * (first if scale > 0 else 0)


def with_a_distribution(self, x):
    return -torch.distributions.Normal(self.dense(x), x[:, :3].exp()).log_prob(x[:, 1:]).mean()


def with_a_full_mask(self, x):
    return self.dense(x)[x.isfinite().all(1)].square().mean()


def averaging(self, x):
    y = self.dense(x)
    if self.training:
        torch._foreach_mul_([self.mean], 0.5)
        torch._foreach_addcmul_([self.mean], [y.detach().mean(0)], [self.dense.bias.detach()], [0.3])
    return torch.stack(torch._foreach_norm(torch._foreach_add([y, x], 1.5))).sum()


def looking_up(self, x):
    return (self.table((x > 0).long() + (x > 1).long()).sum(1) * self.dense(x)).square().mean()


def behind_a_sign(self, x):
    return self.last(self.dense(x).sign() + (self.spare(x) > 0)).square().mean()


def counted(self, x):
    places = x.argmax(1)
    return (self.dense(x)[0] * (torch.bincount(places, minlength=4)[:3] + x.histc(3, -1, 1))).sum()


def rotating(self, x):
    pairs = torch.view_as_complex(self.wide.to(x.device)(x).reshape(6, 2, 2))
    turns = self.turns[:2].view(1, 2) * torch.polar(x[:, :2].abs(), x[:, 2:]).conj() + 1j
    return (torch.view_as_real(pairs * turns).flatten(1) * x).sum()


def clipping_first(self, x):
    self.dense.weight.data.clamp_(-0.2, 0.2)
    return self.dense(x).square().mean()


ORDINARY = {
    "clipped_weight": lambda: Job(clipping_first),
    "complex": lambda: Job(rotating, wide=nn.Linear(4, 4), turns=torch.polar(torch.ones(3), torch.rand(3))),
    "item": lambda: Job(with_numbers),
    "distribution": lambda: Job(with_a_distribution),
    "full_mask": lambda: Job(with_a_full_mask),
    "inside_a_loss": lambda: Job(lambda self, x: F.gaussian_nll_loss(self.dense(x), x[:, :3], x[:, 1:].exp())),
    "rate_of_zero": lambda: Job(lambda self, x: self.dense(x).sum() * (2 if torch.rand([]) < 0 else 1)),
    "reentrant": lambda: Job(
        lambda self, x: checkpoint(self.last, self.dense(x), use_reentrant=True).square().mean(), last=nn.Linear(3, 2)
    ),
    "no_momentum": lambda: Job(
        lambda self, x: (self.norm(self.dense(x)) * x[:, :3]).mean(), norm=nn.BatchNorm1d(3, momentum=None)
    ),
    "foreach": lambda: Job(averaging, mean=nn.Buffer(torch.ones(3))),
    "by_frequency": lambda: Job(looking_up, table=nn.Embedding(5, 3, scale_grad_by_freq=True, padding_idx=1)),
    "max_norm": lambda: Job(looking_up, table=nn.Embedding(5, 3, max_norm=0.7)),
    "zero_gradient": lambda: Job(behind_a_sign, last=nn.Linear(3, 2), spare=nn.Linear(4, 3)),
    "counts": lambda: Job(counted),
}


@pytest.mark.filterwarnings("ignore:.*in eval mode")
@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_code(name, tmp_path):
    def decaying(model):
        return torch.optim.SGD(model.parameters(), 0.1, weight_decay=0.1)

    assert_trains_like_pytorch(ORDINARY[name](), {"x": torch.randn(6, 4)}, tmp_path, decaying, steps=3, tolerance=1e-5)


class Loss(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, **batch):
        return self.net(**batch).loss


def test_dynamic_rotary_scaling_beyond_the_original_length(tmp_path):
    rope = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 10.0}
    config = transformers.LlamaConfig(**SIZES, max_position_embeddings=4, rope_parameters=rope, initializer_range=0.5)
    ids = torch.randint(20, (2, 9))
    with pytest.warns(UserWarning, match="in eval mode"):
        assert_trains_like_pytorch(
            Loss(transformers.LlamaForCausalLM(config)), {"input_ids": ids, "labels": ids}, tmp_path, tolerance=1e-5
        )


def test_debertas_loss_under_micro_batches(tmp_path):
    rates = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    model = transformers.DebertaV2ForSequenceClassification(
        transformers.DebertaV2Config(**SIZES, **rates, pooler_hidden_size=8, initializer_range=0.5)
    )
    batch = {"input_ids": torch.randint(20, (4, 5)), "labels": torch.tensor([0, 1, 1, 0])}
    epl.init(epl.Config({"pipeline.num_micro_batch": 2, "devices": 2}))
    export(model, tmp_path, batch)
    assert run(tmp_path, batch, parallel=True)["output/loss"][0] == pytest.approx(model(**batch).loss.item(), rel=1e-5)
    with pytest.raises(ToolError, match=r"(?s)this mask selects other entries.*config\.problem_type"):
        run(tmp_path, batch | {"labels": torch.tensor([0, -100, 1, 0])}, parallel=True)


def test_class_weights_under_micro_batches(tmp_path):
    model = Job(lambda self, x, y: self.loss(self.dense(x), y), loss=nn.CrossEntropyLoss(torch.tensor([1.0, 2, 7])))
    batch = {"x": torch.randn(6, 4), "y": torch.tensor([0, 0, 1, 2, 2, 2])}
    epl.init(epl.Config({"pipeline.num_micro_batch": 2}))
    export(model, tmp_path, batch)
    model(**batch).backward()
    got = run(tmp_path, batch, parallel=True)["gradient/dense.weight"]
    torch.testing.assert_close(torch.tensor(got).float(), model.dense.weight.grad)


def test_layer_drop_names_its_setting_and_the_users_line(tmp_path):
    config = transformers.OPTConfig(**SIZES, ffn_dim=8, word_embed_proj_dim=8, layerdrop=1e-6)
    ids = torch.randint(20, (2, 5))
    line = inspect.getsourcelines(Loss.forward)[1] + 1
    with pytest.raises(epl.ExportError, match=rf"(?s)modeling_opt.*set config\.layerdrop=0.*from {__file__}:{line}$"):
        export(Loss(transformers.OPTForCausalLM(config)), tmp_path, {"input_ids": ids, "labels": ids})


def test_a_number_from_a_buffer_that_changes_is_refused(tmp_path):
    model = Job(lambda self, x: self.dense(x).sum() / float(self.count.add_(1)), count=nn.Buffer(torch.tensor(1)))
    with pytest.raises(epl.ExportError, match=r"test_branches.py:\d+:\d+: Python takes a number from a tensor"):
        export(model, tmp_path)


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.AdamW, torch.optim.RMSprop])
def test_one_cycle_also_schedules_the_momentum(kind, tmp_path):
    model, batch = Job(), {"x": torch.randn(6, 4)}
    optimizer = kind(model.parameters(), 0.1)
    # The interpreter keeps the base rate, so this one does too.
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 0.1, 8, base_momentum=0.3, div_factor=1, final_div_factor=1
    )
    export(model, tmp_path, batch, optimizer, lr_scheduler=scheduler)
    for _ in range(6):
        optimizer.zero_grad()
        model(**batch).backward()
        optimizer.step()
        scheduler.step()
    got = run(tmp_path, {"x": torch.cat([batch["x"]] * 6)}, steps=6)["state/dense.weight"]
    torch.testing.assert_close(torch.tensor(got).float(), model.dense.weight.detach(), rtol=1e-4, atol=1e-5)
