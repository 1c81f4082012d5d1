"""A table of cases, and the one model that runs them all."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from support.model import Model

SEED = 5


def as_list(results):
    return list(results) if isinstance(results, list | tuple) else [results]


@dataclass
class Case:
    name: str
    # Takes the graph and a value for each operand.
    build: Callable
    # Takes a PyTorch tensor for each operand.
    reference: Callable
    operands: tuple
    differentiable: bool

    @property
    def trained(self):
        """The names of the weights that get a gradient."""
        floats = [f"{self.name}.in{i}" for i, operand in enumerate(self.operands) if operand.dtype.kind == "f"]
        return floats if self.differentiable else []


class Table:
    def __init__(self):
        self.cases = []
        self.rng = np.random.default_rng(0)

    def add(self, name, build, reference, *operands, differentiable=True):
        assert name not in [case.name for case in self.cases]
        self.cases.append(Case(name, build, reference, operands, differentiable))

    def floats(self, *shape, low=-2.0, high=2.0):
        return self.rng.uniform(low, high, shape).astype(np.float32)

    def integers(self, *shape, low=-9, high=10, dtype=np.int64):
        return self.rng.integers(low, high, shape, dtype)

    def mask(self, *shape):
        return self.rng.random(shape) < 0.5

    def model(self):
        """Operands are the weights `CASE.inN`, and results are written to `CASE.outN`.

        The output `CASE` is a random projection of the first result, and the loss is the sum of these. One step of
        the optimizer subtracts the gradient.
        """
        rng = np.random.default_rng(1)
        model = Model()
        g = model.function("train")
        loss = g.reduce("sum", g.input("x", np.zeros((2, 1), np.float32)) * g.weight("w", np.ones((2, 1), np.float32)))
        for case in self.cases:
            operands = [g.weight(f"{case.name}.in{i}", operand) for i, operand in enumerate(case.operands)]
            results = as_list(case.build(g, *operands))
            for i, result in enumerate(results):
                g.keep(f"{case.name}.out{i}", result)
            if case.trained:
                shape = results[0].shape
                direction = np.asarray(rng.normal(size=shape) / math.prod(shape) ** 0.25, np.float32)
                projection = results[0] * g.weight(f"{case.name}.direction", direction, role="constant")
                projection = g.reduce("sum", projection) if shape else projection
                g.output(case.name, projection)
                loss += projection
        g.output("loss", loss)
        model.optimizer("sgd", ["w", *(name for case in self.cases for name in case.trained)], lr=1.0)
        return model
