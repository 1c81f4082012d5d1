"""The builder, against PyTorch."""

import inspect
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from small_jobs import run

import epl
from epl.builder import Model, cross_entropy, dropout, einsum, operation, where


def test_values_and_gradients_are_pytorchs(tmp_path):
    table, weight = torch.randn(7, 4, requires_grad=True), torch.randn(12, 5, requires_grad=True)
    batch = {"words": torch.randint(7, (6, 3)), "label": torch.randint(5, (6,))}
    vectors = table[batch["words"]]
    mixed = torch.einsum("bsd,btd->bst", vectors, vectors).softmax(2) @ vectors
    shaped = torch.where(mixed > 0, mixed**2, 1 - mixed / 3) - mixed.amax(1, keepdim=True) * torch.arange(4.0)
    logits = (-shaped).transpose(1, 2).reshape(6, 12).tanh() @ weight
    F.cross_entropy(logits, batch["label"]).backward()

    model = Model()
    rows = model.parameter("table", table.detach().numpy())[model.input("words", (6, 3), "i64")]
    blend = einsum("bst,btd->bsd", einsum("bsd,btd->bst", rows, rows).apply("softmax", axis=2), rows)
    bent = where(blend.compare("gt", 0), blend**2, 1 - blend / 3)
    bent = bent - blend.reduce("max", 1, keep=True) * model.constant([0.0, 1, 2, 3])
    flat = operation("nn.tanh", [(-bent).transpose(0, 2, 1).reshape(6, 12)], (6, 12))
    scores = flat @ model.parameter("weight", weight.detach().numpy())
    model.output("loss", cross_entropy(scores, model.input("label", (6,), "i64")).reduce("mean"))
    model.output("scores", scores)
    model.optimizer("sgd", lr=1)
    model.save(tmp_path)

    results = run(tmp_path, batch)
    np.testing.assert_allclose(results["state/table"], (table - table.grad).detach(), atol=1e-5)
    np.testing.assert_allclose(results["state/weight"], (weight - weight.grad).detach(), atol=1e-5)


def test_it_needs_no_pytorch():
    program = "import sys, epl.builder; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_scopes_and_the_config_reach_the_module():
    epl.init({"devices": 3})
    model = Model(clip_norm=1)
    x = model.input("x", (4, 3))
    with model.replicate(1):
        x = dropout(x * model.random_parameter("w", (3,), 0.5), 0.1)
    with model.split(2):
        x = x.apply("relu")
    model.output("loss", x.reduce("sum"))
    text = model.text()
    assert text == model.text()
    places = [text.index(word) for word in ('devices = "3"', "replicate(1)", "nn.dropout", "split(2)", "nn.reduce")]
    assert places == sorted(places)


MISTAKES = {
    "do not broadcast": lambda x: x + x.transpose(1, 0),
    "does not fit the shapes": lambda x: x @ x,
    "has no axis 2": lambda x: x.reduce("sum", 2),
    "control flow cannot depend": lambda x: x if x else -x,
    "cannot turn 12 elements into 5": lambda x: x.reshape(5),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_names_its_line(words):
    model, line = Model(), inspect.getsourcelines(MISTAKES[words])[1]
    with pytest.raises(epl.ExportError, match=f"test_builder.py:{line}:.*{words}"):
        model.output("loss", MISTAKES[words](model.input("x", (4, 3))).reduce("sum"))
        model.text()
