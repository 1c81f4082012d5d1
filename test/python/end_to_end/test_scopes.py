"""Executables of annotated models against PyTorch in float64."""

import copy
import json

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import nn

import epl
from support import tools

BATCH, STEPS, CLIP_NORM, CLASSES = 12, 3, 0.25, 11
COLOCATED = {"cluster.colocate_split_and_replicate": True}


class Classifier(nn.Module):
    """Gives each of five tokens a class. Some labels are ignored, so the devices hold unequal numbers of them."""

    def __init__(self, *layers):
        super().__init__()
        self.net = nn.Sequential(*layers)

    def forward(self, tokens, labels):
        logits = self.net(tokens)
        return {"loss": F.cross_entropy(logits.flatten(0, 1), labels.flatten()), "logits": logits}


def two_stages(first, second):
    with first:
        body = nn.Sequential(nn.Embedding(CLASSES, 8), nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 8))
    with second:
        head = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, CLASSES))
    return Classifier(body, head)


def tied(first, second):
    model = two_stages(first, second)
    model.net[1][1].weight = model.net[0][0].weight
    return model


class Skip(nn.Module):
    """Its input and a mask pass over the second stage."""

    def __init__(self):
        super().__init__()
        self.middle, self.last = nn.Linear(8, 8), nn.Linear(8, CLASSES)

    def forward(self, x):
        mask = x > 0
        with epl.split(2):
            y = self.middle(x).tanh()
        with epl.replicate(1):
            return self.last(torch.where(mask, x, y))


class Mixture(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(8, 4)
        with epl.split(2):
            self.up, self.down = nn.Parameter(torch.randn(4, 8, 16) / 3), nn.Parameter(torch.randn(4, 16, 8) / 4)

    def forward(self, x):
        scores = self.gate(x).softmax(-1)
        hidden = F.gelu(torch.einsum("bted,edh->bteh", torch.einsum("bte,btd->bted", scores, x), self.up))
        return x + torch.einsum("bted,bte->btd", torch.einsum("bteh,ehd->bted", hidden, self.down), scores)


def experts():
    epl.set_default_strategy(epl.replicate(2))
    return Classifier(nn.Embedding(CLASSES, 8), Mixture(), Mixture(), nn.Linear(8, CLASSES))


def dropout_stage():
    """The middle stage is empty in evaluation."""
    model = Classifier(nn.Embedding(CLASSES, 8), nn.Dropout(1e-12), nn.Linear(8, CLASSES))
    epl.annotate(model.net[1], epl.replicate(1))
    epl.annotate(model.net[2], epl.replicate(1))
    return model


def micro_batches(count):
    return {"pipeline.num_micro_batch": count}


# Each has its config, its model and its number of stages.
CASES = {
    "replicate-split": ({}, lambda: two_stages(epl.replicate(2), epl.split(3)), 2),
    "split-replicate": (micro_batches(2), lambda: two_stages(epl.split(2), epl.replicate(3)), 2),
    "replicas": (micro_batches(3) | {"devices": 4}, lambda: two_stages(epl.replicate(1), epl.replicate(1)), 2),
    "tied": (micro_batches(2), lambda: tied(epl.replicate(2), epl.split(2)), 2),
    "skip": (micro_batches(2), lambda: Classifier(nn.Embedding(CLASSES, 8), Skip()), 3),
    "training-only-stage": ({}, dropout_stage, 3),
    "colocated-head": (COLOCATED, lambda: two_stages(epl.replicate(2), epl.split(2)), 1),
    "colocated-experts": (COLOCATED | {"devices": 4}, experts, 1),
}


def train_in_pytorch(model, data):
    twin = copy.deepcopy(model).double()
    optimizer = torch.optim.SGD(twin.parameters(), 0.5)
    losses, norms = [], []
    for tokens, labels in zip(data["tokens"].split(BATCH), data["labels"].split(BATCH)):
        optimizer.zero_grad()
        loss = twin(tokens, labels)["loss"]
        loss.backward()
        norms.append(nn.utils.clip_grad_norm_(twin.parameters(), CLIP_NORM).item())
        optimizer.step()
        losses.append(loss.item())
    return losses, norms, twin


@pytest.fixture(autouse=True)
def no_scope_outlasts_a_test():
    yield
    epl.init()


@pytest.mark.parametrize("case", CASES)
def test_trains_and_predicts_like_pytorch(case, tmp_path):
    config, make, stages = CASES[case]
    torch.manual_seed(0)
    epl.init(config)
    model = make()
    tokens, labels = torch.randint(CLASSES, (2, STEPS * BATCH, 5))
    data = {"tokens": tokens, "labels": labels.masked_fill(torch.rand(labels.shape) < 0.4, -100)}
    batch = {name: column[:BATCH] for name, column in data.items()}
    epl.export(model, batch, torch.optim.SGD(model.parameters(), 0.5), tmp_path, clip_norm=CLIP_NORM)
    local = tools.parallelize(tmp_path / "model.mlir", tmp_path / "local.mlir")
    assert json.loads(tools.run("epl-translate", local, "--report=json"))["mesh"]["stages"] == stages
    executable = tools.translate(local, tmp_path / "model")

    arrays = {name: column.numpy() for name, column in data.items()}
    log, saved = tools.train(executable, tmp_path / "weights.safetensors", arrays, STEPS)
    losses, norms, twin = train_in_pytorch(model, data)
    assert [record["loss"] for record in log] == pytest.approx(losses, rel=1e-5)
    assert [record["grad_norm"] for record in log] == pytest.approx(norms, rel=1e-4)
    state = {name: torch.from_numpy(array).double() for name, array in saved.items()}
    torch.testing.assert_close(state, dict(twin.state_dict()), rtol=1e-5, atol=2e-6)

    output = tmp_path / "predicted.safetensors"
    tools.execute(executable, "predict", saved, {"tokens": arrays["tokens"][: BATCH + 1]}, "--output", output)
    expected = twin.eval()(**data)["logits"][: BATCH + 1].float()
    torch.testing.assert_close(load_file(output)["logits"], expected, rtol=1e-4, atol=1e-5)
