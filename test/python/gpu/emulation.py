"""A model that is compiled once, and compared with the interpreter under any settings of the emulator."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pytest
from numerics.cases.table import Table
from numerics.networks.reference import assert_close

from support import tools
from support.graph import Window
from support.interpreter import interpret, section
from support.model import Model

ROOT = Path(__file__).parents[3]
EMULATOR = ROOT / "build" / "emulator"
SEED = 5


class Compiled:
    def __init__(self, model, folder, options="", flags=(), steps=1):
        self.model, self.steps = model, steps
        self.local = tools.parallelize(model.save(folder / "model.mlir"), folder / "local.mlir", options)
        self.executable = tools.translate(self.local, folder / "model", *(flags or ["--arch=sm_90"]))

    @cached_property
    def expected(self):
        return section(interpret(self.local, self.model.weights, self.model.data, steps=self.steps, seed=SEED), "state")

    @cached_property
    def ptx(self):
        return tools.run("epl-translate", self.local, "--target=cuda", "--emit=asm")

    def train(self, *flags):
        return tools.train(self.executable, self.model.weights, self.model.data, self.steps, SEED, flags)

    def check(self, tolerance=2e-5):
        _, saved = self.train()
        assert_close(saved, {name: self.expected[name] for name in saved}, tolerance, floor=0.1)


def compiled_perceptron(options, *flags, steps=2, **shape):
    @pytest.fixture(scope="module")
    def fixture(tmp_path_factory):
        return Compiled(perceptron(steps, **shape), tmp_path_factory.mktemp("perceptron"), options, flags, steps)

    return fixture


def error_of(job, *flags):
    with pytest.raises(tools.ToolError) as caught:
        job.train(*flags)
    assert caught.value.returncode == 1
    [line] = [line for line in caught.value.stderr.splitlines() if not line.startswith(("note:", "step "))]
    return line


def steps_in(trace):
    """What a rank did between one wait for its GPU and the next, from its first step to its last."""
    parts = trace.rpartition("A")[2].split("S")
    launching = [i for i, part in enumerate(parts) if "K" in part or "G" in part]
    return parts[launching[0] : launching[-1] + 1]


def perceptron(batches=2, layers=2, dropout=0.0):
    """Square weights, so that a product with a wrong transpose still has the right sizes."""
    rng = np.random.default_rng(0)
    model = Model()
    g = model.function("train")
    x = g.input("x", rng.normal(size=(16 * batches, 16)).astype(np.float32), rows=16)
    labels = g.input("label", rng.integers(0, 16, 16 * batches), rows=16)
    for layer in range(layers):
        weight = g.weight(f"layer{layer}", rng.normal(size=(16, 16)).astype(np.float32) / 4)
        x = g.norm("layer", g.unary("tanh", g.contract("bi,io->bo", x, weight)), 1)[0]
    if dropout:
        x = g.dropout(x, dropout, 0)
    g.output("loss", g.reduce("mean", g.cross_entropy(x, labels)[0]))
    model.optimizer("sgd", lr=0.5, momentum=0.9)
    return model


def convolution():
    table = Table()
    window = Window(strides=(2, 1), dilations=(1, 2), low=(1, 0), high=(2, 1))
    operands = table.floats(2, 4, 7, 6), table.floats(6, 2, 3, 2)
    table.add("conv", lambda g, x, w: g.conv(x, w, window, groups=2), None, *operands)
    return table.model()
