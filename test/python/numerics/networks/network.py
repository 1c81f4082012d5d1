"""Builds models out of the usual layers, with places between them at which scopes may start."""

import itertools
import math
import re

import numpy as np

from support.graph import Window
from support.model import Function, Model

STEPS = 2


class Network(Function):
    """A training function. Most layers take and give values of shape [batch, time, width]."""

    def __init__(self, batch, seed=0, clip_norm=None):
        super().__init__(Model(clip_norm))
        self.model.functions["train"] = self
        self.batch, self.arrays, self.numbers = batch, np.random.default_rng(seed), itertools.count()
        self.types, self.outputs, self.boundaries = {}, {}, []

    def emit_many(self, text, *results):
        values = super().emit_many(text, *results)
        self.types |= {value.name: value.type for value in values}
        return values

    def boundary(self):
        self.boundaries.append(len(self.lines))

    def features(self, name, *shape):
        return self.input(name, self.arrays.normal(size=(STEPS * self.batch, *shape)).astype(np.float32), self.batch)

    def indices(self, name, limit, *shape, dtype=np.int64):
        return self.input(name, self.arrays.integers(0, limit, (STEPS * self.batch, *shape), dtype), self.batch)

    def new_weight(self, *shape, mean=0.0, fan_in=4, name=None):
        array = self.arrays.normal(mean, fan_in**-0.5, shape).astype(np.float32)
        return self.weight(name or f"w{next(self.numbers)}", array)

    def project(self, x, matrix):
        """The product with a matrix of [outputs, inputs]."""
        rows = "abc"[: x.rank - 1]
        return self.contract(f"{rows}i,oi->{rows}o", x, matrix)

    def linear(self, x, width, bias=True, name=None):
        y = self.project(x, self.new_weight(width, x.shape[-1], fan_in=x.shape[-1], name=name))
        return y + self.broadcast(self.new_weight(width), y.shape) if bias else y

    def dense(self, x, width):
        return self.unary("tanh", self.linear(x, width))

    def embed(self, tokens, vocabulary, width):
        return self.gather(self.new_weight(vocabulary, width, name="table"), tokens, 0)

    def normalize(self, x, kind="layer"):
        gain = self.broadcast(self.new_weight(x.shape[-1], mean=1, fan_in=25), x.shape)
        return self.norm(kind, x, x.rank - 1, epsilon=0.01)[0] * gain

    def convolve(self, x, channels, size, groups=1):
        """Along the last axis of [batch, channels, time], whose length it keeps."""
        kernel = self.new_weight(channels, x.shape[1] // groups, size, fan_in=x.shape[1] * size)
        return self.conv(x, kernel, Window([1], [1], [size // 2], [(size - 1) // 2]), groups)

    def mixture(self, x, scores, chosen, inner, bias=False, reuse=False):
        """The gated experts that `chosen` [batch, time, k] names, weighted by `scores` [batch, time, experts]."""
        count, width, rows = scores.shape[2], x.shape[2], math.prod(chosen.shape)
        groups, spread = self.reshape(chosen, (rows,)), (*chosen.shape, width)
        y = self.reshape(self.broadcast(x, spread, [0, 1, 3]), (rows, width))
        y = self.grouped_matmul(y, self.new_weight(count, 2 * inner, width), groups, transposed=True)
        if bias:
            y += self.grouped_matmul(self.full((rows, 1), 1), self.new_weight(count, 1, 2 * inner), groups)
        down = self.new_weight(count, inner, width)
        y = self.grouped_matmul(
            self.unary("tanh", self.part(y, 1, 0, inner)) * self.part(y, 1, inner, inner), down, groups
        )
        y = self.reshape(y, spread) * self.broadcast(self.gather(scores, chosen, 2, batch=2), spread, [0, 1, 2])
        y = self.reduce("sum", y, [2])
        if reuse:
            # Every row meets every expert here, so the matrices are needed whole too.
            dense = self.unary("tanh", self.contract("btd,ehd->bteh", x, down))
            y += self.broadcast(self.reduce("mean", dense, [2, 3]), y.shape, [0, 1])
        return y

    def part(self, x, axis, start, size):
        shape, starts = list(x.shape), [0] * x.rank
        shape[axis], starts[axis] = size, start
        return self.slice(x, shape, starts)

    def keep_where(self, mask, x, other=0.0):
        """`mask` holds integers, and has the first dimensions of `x`."""
        return self.select(self.broadcast(self.compare("ne", mask, 0), x.shape, range(mask.rank)), x, other)

    def masked_mean(self, x, mask):
        count = self.binary("max", self.reduce("sum", mask), 1)
        return self.reduce("sum", self.keep_where(mask, x)) / self.cast(count, "f32")

    def class_losses(self, logits, labels, flatten=False):
        if not flatten:
            return self.cross_entropy(logits, labels)[0]
        rows = math.prod(labels.shape)
        losses, _ = self.cross_entropy(self.reshape(logits, (rows, logits.shape[-1])), self.reshape(labels, (rows,)))
        return self.reshape(losses, labels.shape)

    def finish(self, loss, frozen=(), momentum=0.9, **outputs):
        self.outputs = {"loss": loss, **outputs}
        for name, value in self.outputs.items():
            self.output(name, value)
        trained = [name for name in self.model.weights if name not in frozen]
        self.model.optimizer("sgd", trained, lr=0.125, momentum=momentum)
        return self

    def text(self, scopes=()):
        """The model's source. Scopes such as `split(2)` divide the layers among them."""
        plain = self.lines
        self.lines = self._in_scopes(scopes) if scopes else plain
        text, self.lines = self.model.text(), plain
        return text

    def _in_scopes(self, scopes):
        layers = len(self.boundaries) + 1
        assert len(scopes) <= layers
        cuts = [0, *(self.boundaries[i * layers // len(scopes) - 1] for i in range(1, len(scopes))), len(self.lines)]
        inputs, outputs = ([line for line in self.lines if f"epl.{word} " in line] for word in ("input", "output"))
        lines = []
        for scope, (start, end) in zip(scopes, itertools.pairwise(cuts), strict=True):
            body = [line for line in self.lines[start:end] if line not in inputs + outputs]
            needed = set(re.findall(r"%\d+", " ".join(self.lines[end:] + outputs)))
            results = [name for line in body for name in line.split(" = ")[0].split(", ") if name in needed]
            names, types = ", ".join(results), ", ".join(self.types[name] for name in results)
            lines += [f"{names} = epl.{scope} -> {types} {{", *body, f"epl.yield {names} : {types}", "}"]
        return inputs + lines + outputs
