"""An overflow anywhere makes every rank skip the step, as PyTorch's GradScaler does on one device."""

import numpy as np
import pytest
import torch
from numerics.networks.plans import Plan

from support import tools
from support.interpreter import interpret
from support.model import Model

BATCH, WIDTH = 8, 4
AMP = "amp.level=O1"


def regression(steps, algorithm="adam", scale=0.05):
    """Two linear layers, and a buffer that counts the steps."""
    rng, model = np.random.default_rng(0), Model()
    g = model.function("train")
    x = g.input("x", rng.normal(size=(steps * BATCH, WIDTH)).astype(np.float32), BATCH)
    for name in ("first", "second"):
        x = g.contract("bi,io->bo", x, g.weight(name, rng.normal(size=(WIDTH, WIDTH)).astype(np.float32)))
    g.output("loss", g.reduce("mean", x * x) * scale)
    g.write("count", g.weight("count", np.zeros((), np.int64)) + 1)
    model.optimizer(algorithm, ["first", "second"], lr=0.01)
    return model


def adam_in_pytorch(model, steps):
    weights = [
        torch.tensor(model.weights[name], dtype=torch.float64, requires_grad=True) for name in ("first", "second")
    ]
    optimizer = torch.optim.Adam(weights, 0.01)
    for step in steps:
        x = torch.tensor(model.data["x"][step * BATCH : (step + 1) * BATCH]).double()
        optimizer.zero_grad()
        ((x @ weights[0] @ weights[1]).square().mean() * 0.05).backward()
        optimizer.step()
    return weights


@pytest.mark.parametrize(
    "plan",
    [
        Plan(more=AMP),
        Plan(data=2, stages=2, micro=2, more=f"{AMP} zero.level=v1"),
        Plan(data=2, split=2, more=f"{AMP} amp.loss_scale=128 offload.level=v0"),
        Plan(data=2, more="communication.fp16=true"),
    ],
    ids=str,
)
def test_one_row_that_overflows_skips_the_step_everywhere(tmp_path, plan):
    model = regression(steps=4)
    # The last row lies in the last micro-batch of the last replica.
    model.data["x"][2 * BATCH - 1] = 1e6
    executable = tools.build(model.save(tmp_path / "model.mlir"), tmp_path / "model", plan.options)
    log, saved = tools.train(executable, model.weights, model.data, steps=4, flags=("--threads", 1))

    assert [record["skipped"] for record in log] == [False, True, False, False]
    if "loss_scale=128" in plan.more:
        assert [record["loss_scale"] for record in log] == [128] * 4
    elif AMP in plan.more:
        assert [record["loss_scale"] for record in log] == [32768, 32768, 16384, 16384]
    assert saved["count"] == 3
    # Had Adam counted the skipped step, its bias correction would be off by a tenth.
    for name, expected in zip(("first", "second"), adam_in_pytorch(model, [0, 2, 3])):
        start = model.weights[name]
        np.testing.assert_allclose(saved[name] - start, expected.detach().numpy() - start, atol=3e-4)


def interpret_with(tmp_path, model, options, steps):
    local = tools.parallelize(model.save(tmp_path / "model.mlir"), tmp_path / "parallel.mlir", options)
    return interpret(local, model.weights, model.data, steps=steps)


def test_the_scale_doubles_after_2000_finite_steps(tmp_path):
    results = interpret_with(tmp_path, regression(steps=2002, scale=1e-3), AMP, steps=2002)
    assert not results["output/skipped"].any()
    assert list(results["output/loss_scale"][[0, 1999, 2000, 2001]]) == [32768, 32768, 65536, 65536]


def test_the_scale_halves_down_to_1(tmp_path):
    model = regression(steps=18)
    model.data["x"][:] = 1e6
    results = interpret_with(tmp_path, model, AMP, steps=18)
    assert list(results["output/loss_scale"]) == [2**n for n in range(15, 0, -1)] + [1] * 3
    np.testing.assert_array_equal(results["state/first"], model.weights["first"])


def test_the_scale_saves_gradients_that_f16_would_lose(tmp_path):
    model = regression(steps=1, algorithm="sgd", scale=1e-9)
    exact = interpret_with(tmp_path, model, "", steps=1)["gradient/first"]
    assert not interpret_with(tmp_path, model, f"{AMP} amp.loss_scale=1", steps=1)["gradient/first"].any()
    scaled = interpret_with(tmp_path, model, f"{AMP} amp.loss_scale=1e7", steps=1)["gradient/first"]
    np.testing.assert_allclose(scaled, exact, atol=5e-3 * np.abs(exact).max())


def test_bf16_has_no_scale_unless_asked(tmp_path):
    model, options = regression(steps=1), f"{AMP} amp.dtype=bf16"
    assert "output/loss_scale" not in interpret_with(tmp_path, model, options, steps=1)
    assert interpret_with(tmp_path, model, f"{options} amp.loss_scale=4", steps=1)["output/loss_scale"] == [4]
