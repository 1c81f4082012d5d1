"""Dropout's masks: their rate, their independence, and that no layout changes them."""

from itertools import combinations

import numpy as np
import pytest

from support import tools
from support.interpreter import interpret
from support.model import Model

RATE, SHAPE = 0.3, (60, 1001)


@pytest.fixture(scope="module")
def model():
    """Two streams drop ones. In the second the batch is the inner dimension."""
    model = Model()
    g = model.function("train")
    x = g.input("x", np.ones(SHAPE, np.float32)) * g.broadcast(g.weight("w", np.ones(SHAPE[1], np.float32)), SHAPE)
    first = g.dropout(x, RATE, stream=0)
    second = g.transpose(g.dropout(g.transpose(x, (1, 0)), RATE, stream=1), (1, 0))
    g.keep("first", first)
    g.keep("second", second)
    g.output("loss", g.reduce("sum", first + second))
    model.optimizer("sgd", lr=0.0)
    return model


def parallelize(model, folder, devices=1):
    return tools.parallelize(model.save(folder / "model.mlir"), folder / "local.mlir", f"devices={devices}")


@pytest.fixture(scope="module")
def masks(model, tmp_path_factory):
    """One for each seed, stream and step, in the order of its positions."""
    local = parallelize(model, tmp_path_factory.mktemp("dropout"))
    runs = [interpret(local, model.weights, model.data, steps=steps, seed=seed) for steps in (1, 2) for seed in (0, 1)]
    return [mask.flatten() for results in runs for mask in (results["state/first"], results["state/second"].T)]


def assert_uncorrelated(a, b):
    assert abs(np.corrcoef(a, b)[0, 1]) < 4.5 / np.sqrt(a.size)


def test_rate_and_scale(masks):
    for mask in masks:
        np.testing.assert_allclose(np.unique(mask), [0, 1 / (1 - RATE)], rtol=1e-6)
        assert np.mean(mask == 0) == pytest.approx(RATE, abs=4.5 * np.sqrt(RATE * (1 - RATE) / mask.size))


def test_seeds_streams_and_steps_are_independent(masks):
    for a, b in combinations(masks, 2):
        assert_uncorrelated(a, b)


@pytest.mark.parametrize("distance", [1, 2, 8, 256, SHAPE[1]])
def test_neighbours_are_independent(masks, distance):
    for mask in masks:
        assert_uncorrelated(mask[distance:], mask[:-distance])


@pytest.mark.parametrize("devices", [1, 2, 5])
def test_any_device_count_gives_the_same_mask_forward_and_backward(model, tmp_path, devices):
    source = interpret(model.save(tmp_path / "source.mlir"), model.weights, model.data, steps=2)
    results = interpret(parallelize(model, tmp_path, devices), model.weights, model.data, steps=2)
    for name in ("state/first", "state/second"):
        np.testing.assert_array_equal(results[name] == 0, source[name] == 0)
    last_step = source["state/first"] + source["state/second"]
    np.testing.assert_allclose(results["gradient/w"], last_step.sum(0), rtol=1e-6)


def test_evaluation_drops_nothing(tmp_path):
    model = Model()
    g = model.function("train")
    x = g.input("x", np.ones(SHAPE, np.float32)) * g.broadcast(g.weight("w", np.array(3, np.float32)), SHAPE)
    g.output("loss", g.reduce("min", g.dropout(x, RATE, stream=0)))
    model.optimizer("sgd", lr=0.0)
    local = parallelize(model, tmp_path)
    assert interpret(local, model.weights, model.data, "train")["output/loss"] == 0
    assert interpret(local, model.weights, model.data, "evaluate")["output/loss"] == 3
