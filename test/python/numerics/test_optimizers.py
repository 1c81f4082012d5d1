"""Several steps of each optimizer against torch.optim."""

import numpy as np
import pytest
import torch

from support import tools
from support.interpreter import interpret
from support.model import Model

STEPS, BATCH, CLIP_NORM = 5, 6, 0.8
TORCH = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "rmsprop": torch.optim.RMSprop}
# `tied` is read twice, `frozen` is in no group, and the loss does not depend on `unused`.
SHAPES = {"tied": (4, 19), "bias": (19,), "gain": (), "frozen": (4,), "unused": (3,)}
TRAINED = ["tied", "bias", "gain", "unused"]

SETTINGS = [
    ("sgd", {}),
    ("sgd", {"lr": 0.05, "weight_decay": 0.1}),
    ("sgd", {"lr": 0.05, "momentum": 0.9}),
    ("sgd", {"lr": 0.05, "momentum": 0.8, "dampening": 0.3, "weight_decay": 0.1}),
    ("sgd", {"lr": 0.05, "dampening": 0.3}),
    ("sgd", {"lr": 0.05, "momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    ("sgd", {"lr": 0.01, "momentum": 0.5, "maximize": True, "weight_decay": 0.1}),
    ("adam", {}),
    ("adam", {"lr": 0.05, "beta1": 0.8, "beta2": 0.9, "eps": 0.01, "weight_decay": 0.1}),
    ("adam", {"lr": 0.1, "beta2": 0.5, "amsgrad": True}),
    ("adam", {"lr": 0.05, "beta1": 0.0, "beta2": 0.0}),
    ("adam", {"lr": 0.05, "maximize": True, "weight_decay": 0.1}),
    ("adamw", {"lr": 0.05}),
    ("adamw", {"lr": 0.1, "beta2": 0.5, "weight_decay": 0.3, "amsgrad": True, "maximize": True}),
    ("rmsprop", {}),
    ("rmsprop", {"lr": 0.02, "alpha": 0.9, "eps": 0.01, "weight_decay": 0.1}),
    ("rmsprop", {"lr": 0.02, "alpha": 0.9, "centered": True}),
    ("rmsprop", {"lr": 0.01, "momentum": 0.7, "centered": True, "maximize": True, "weight_decay": 0.1}),
]
GROUPS = [
    ("adamw", {"lr": 0.03, "weight_decay": 0.2}, ["tied", "unused"]),
    ("sgd", {"lr": 0.1, "momentum": 0.9}, ["bias"]),
    ("rmsprop", {"lr": 0.01, "centered": True}, ["gain"]),
]


def make_model(groups, clip_norm):
    rng = np.random.default_rng(0)
    model = Model(clip_norm)
    g = model.function("train")
    x = g.input("x", rng.normal(size=(STEPS * BATCH, 4)).astype(np.float32), BATCH)
    w = {name: g.weight(name, rng.normal(0.1, 0.4, shape).astype(np.float32)) for name, shape in SHAPES.items()}
    hidden = g.unary("tanh", g.contract("bi,ih->bh", x, w["tied"]) + g.broadcast(w["bias"], (BATCH, 19)))
    y = g.contract("bh,ih->bi", hidden, g.read("tied")) * g.broadcast(w["gain"], x.shape)
    error = y + g.broadcast(w["frozen"], x.shape) - x
    g.output("loss", g.reduce("mean", error * error))
    for algorithm, settings, names in groups:
        model.optimizer(algorithm, names, **settings)
    return model


def train_in_pytorch(model, groups):
    """Returns the losses, the gradients' norms before clipping, and the weights."""
    w = {name: torch.tensor(model.weights[name], dtype=torch.float64, requires_grad=True) for name in SHAPES}
    w["frozen"].requires_grad_(False)
    optimizers = []
    for algorithm, given, names in groups:
        settings = dict(given)
        if algorithm.startswith("adam"):
            settings["betas"] = settings.pop("beta1", 0.9), settings.pop("beta2", 0.999)
        optimizers.append(TORCH[algorithm]([w[name] for name in names], **settings))
    losses, norms = [], []
    for x in torch.tensor(model.data["x"], dtype=torch.float64).split(BATCH):
        loss = (torch.tanh(x @ w["tied"] + w["bias"]) @ w["tied"].T * w["gain"] + w["frozen"] - x).square().mean()
        loss.backward()
        losses.append(loss.item())
        norms.append(torch.nn.utils.clip_grad_norm_(w.values(), model.clip_norm or np.inf).item())
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return losses, norms, {name: weight.detach().numpy() for name, weight in w.items()}


def check_in_interpreter(folder, groups, clip_norm=None, devices=1):
    model = make_model(groups, clip_norm)
    local = tools.parallelize(model.save(folder / "model.mlir"), folder / "local.mlir", f"devices={devices}")
    results = interpret(local, model.weights, model.data, steps=STEPS)
    losses, norms, weights = train_in_pytorch(model, groups)
    np.testing.assert_allclose(results["output/loss"], losses, rtol=2e-6)
    if clip_norm:
        np.testing.assert_allclose(results["output/grad_norm"], norms, rtol=2e-6)
    for name, start in model.weights.items():
        change = weights[name] - start
        np.testing.assert_allclose(
            results[f"state/{name}"] - start, change, atol=1e-5 * np.abs(change).max(), err_msg=name
        )
    return norms


@pytest.mark.parametrize(("algorithm", "settings"), SETTINGS, ids=str)
def test_update_matches_pytorch(tmp_path, algorithm, settings):
    check_in_interpreter(tmp_path, [(algorithm, settings, TRAINED)])


@pytest.mark.parametrize("devices", [1, 3])
def test_groups_have_their_own_rules(tmp_path, devices):
    check_in_interpreter(tmp_path, GROUPS, devices=devices)


@pytest.mark.parametrize("devices", [1, 2])
def test_clipping_sees_the_whole_gradient(tmp_path, devices):
    norms = check_in_interpreter(tmp_path, GROUPS, clip_norm=CLIP_NORM, devices=devices)
    assert min(norms) < CLIP_NORM < max(norms), "some steps should be clipped and some not"


def test_executable_matches_pytorch(tmp_path):
    model = make_model(GROUPS, clip_norm=CLIP_NORM)
    executable = tools.build(model.save(tmp_path / "model.mlir"), tmp_path / "model", "devices=2")
    log, saved = tools.train(executable, model.weights, model.data, STEPS)
    losses, norms, weights = train_in_pytorch(model, GROUPS)
    np.testing.assert_allclose([record["loss"] for record in log], losses, rtol=2e-5)
    np.testing.assert_allclose([record["grad_norm"] for record in log], norms, rtol=2e-5)
    for name, weight in weights.items():
        np.testing.assert_allclose(saved[name], weight, atol=1e-5, err_msg=name)
