"""A perceptron that is wide enough for fp8, and delayed scaling written out in PyTorch."""

import math
from collections import defaultdict

import numpy as np
import torch

from memory.choices import FP8
from support import tools
from support.model import Model

ROWS, WIDTH, STEPS, RATE = 64, 256, 4, 2.0
LAYERS = ("first", "second")


def wide_perceptron():
    """The third batch is larger than the scales expect, and saturates."""
    rng = np.random.default_rng(0)
    model = Model()
    g = model.function("train")
    sizes = np.repeat([1, 0.5, 3, 1], ROWS)[:, None]
    x = g.input("x", (sizes * rng.normal(size=(ROWS * STEPS, WIDTH))).astype(np.float32), rows=ROWS)
    target = g.input("target", rng.normal(size=(ROWS * STEPS, WIDTH)).astype(np.float32), rows=ROWS)
    first, second = (g.weight(name, rng.normal(size=(WIDTH, WIDTH)).astype(np.float32) / 16) for name in LAYERS)
    error = g.contract("bi,io->bo", g.unary("relu", g.contract("bi,io->bo", x, first)), second) - target
    g.output("loss", g.reduce("mean", error * error))
    model.optimizer("sgd", lr=RATE)
    return model


def bf16(tensor):
    return tensor.bfloat16().float()


def train_in_pytorch(model, is_split=False):
    """Returns the losses and the weights. A split keeps the second product in f32, to sum it."""
    weights = {name: torch.tensor(model.weights[name]) for name in LAYERS}
    maxima, losses = defaultdict(list), []

    def rounded(name, tensor, kind=torch.float8_e4m3fn):
        earlier, largest = list(maxima[name]), torch.finfo(kind).max
        if name not in weights:
            maxima[name].append(tensor.abs().max().item())
        if not earlier:
            return bf16(tensor)
        scale = 2.0 ** math.ceil(math.log2(max(earlier) / largest))
        return (tensor / scale).clamp(-largest, largest).to(kind).float() * scale

    for step in range(STEPS):
        x, target = (torch.tensor(model.data[name][step * ROWS : (step + 1) * ROWS]) for name in ("x", "target"))
        x, first, second = rounded("x", x), *(rounded(name, weights[name]) for name in LAYERS)
        hidden = bf16(x @ first).relu()
        narrow = rounded("hidden", hidden)
        error = (narrow @ second if is_split else bf16(narrow @ second)) - target
        losses.append(error.square().mean().item())
        outer = rounded("outer", 2 * error / error.numel(), torch.float8_e5m2)
        inner = rounded("inner", bf16(outer @ second.T) * (hidden > 0), torch.float8_e5m2)
        for name, gradient in zip(LAYERS, (x.T @ inner, narrow.T @ outer)):
            weights[name] -= RATE * gradient
            maxima[name].append(weights[name].abs().max().item())
    return losses, weights


def distance(model, saved, expected):
    """The largest error of a weight, as a share of its movement."""
    return max(
        np.linalg.norm(saved[name] - expected[name].numpy()) / np.linalg.norm(model.weights[name] - saved[name])
        for name in LAYERS
    )


def train(model, folder, options, steps=STEPS, flags=()):
    local = tools.parallelize(model.save(folder / "model.mlir"), folder / "local.mlir", options)
    executable = tools.translate(local, folder / "model")
    log, saved = tools.train(executable, model.weights, model.data, steps, flags=("--threads", 1, *flags))
    return [record["loss"] for record in log], saved


def check_against_pytorch(folder, options):
    model = wide_perceptron()
    expected_losses, expected = train_in_pytorch(model, "split" in options)
    losses, saved = train(model, folder, f"{FP8} {options}")
    np.testing.assert_allclose(losses, expected_losses, rtol=1e-3)
    assert distance(model, saved, expected) < 0.01


def check_resuming(folder):
    """A checkpoint brings its scales to another layout. One without scales makes the next step find them."""
    model, flags = wide_perceptron(), ("--checkpoint-dir", folder / "saved")
    expected_losses, expected = train_in_pytorch(model)
    train(model, folder, f"{FP8} devices=2 zero.level=v2", 2, flags)
    losses, saved = train(model, folder, f"{FP8} pipeline.num_stages=2", STEPS, flags)
    np.testing.assert_allclose(losses, expected_losses[2:], rtol=1e-3)
    assert distance(model, saved, expected) < 0.01

    flags = ("--checkpoint-dir", folder / "plain")
    train(model, folder, "", 2, flags)
    [loss], _ = train(model, folder, FP8, 3, flags)
    [*_, exact], _ = train(model, folder, "", 3)
    np.testing.assert_allclose(loss, exact, rtol=2e-3)
