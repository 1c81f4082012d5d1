"""Random sequence models: a stem, several layers, and one or more losses."""

import random

import numpy as np

from numerics.networks.network import Network

WIDTHS = (4, 5, 6, 7, 8, 12, 13)
INNER_WIDTHS = (3, 7, 11, 12, 16, 23, 24, 48)
CLASSES = (2, 5, 12, 17, 31, 48, 101)


class RandomNetwork(Network):
    def __init__(self, seed, depth):
        self.rng = rng = random.Random(seed)
        super().__init__(rng.choice([12, 24]), seed, clip_norm=rng.choice([None, 0.25, 100.0]))
        # Whether it has a dense convolution, whose sequence no devices can divide.
        self.convolves = False
        self.time = rng.choice([3, 4, 6])
        self.mask = self.indices("mask", 3, self.time, dtype=rng.choice([np.int32, np.int64]))
        self.history, self.losses = [self.stem()], []
        layers = [self.feed_forward, self.attend] * 2 + [self.change_width, self.convolution_block, self.experts]
        extras = [self.skip, self.skip, self.apply_mask, self.drop, self.reuse_weight, self.side_loss]
        for _ in range(depth):
            self.boundary()
            x = rng.choice(layers)(self.history[-1])
            for extra in rng.sample(extras, rng.randint(0, 2)):
                x = extra(x)
            self.history.append(x)
        self.boundary()
        logits = self.head(self.history[-1])
        names = list(self.model.weights)
        # Freezing the start of a model leaves its first stages without a backward pass.
        frozen = rng.choice([[], [], rng.sample(names, len(names) // 4), names[: len(names) // 2]])
        loss = sum(self.losses[1:], self.losses[0])
        self.finish(loss, frozen, rng.choice([0.0, 0.9]), logits=logits, best=self.argmax(logits, logits.rank - 1))

    def chance(self, probability=0.5):
        return self.rng.random() < probability

    def activate(self, x):
        return self.unary(self.rng.choice(["tanh", "gelu", "sigmoid"]), x)

    def prepare(self, x):
        return self.normalize(x, self.rng.choice(["layer", "rms"])) if self.chance(0.7) else self.unary("tanh", x)

    def stem(self):
        width = self.rng.choice(WIDTHS)
        if self.chance(0.35):
            return self.dense(self.features("x", self.time, self.rng.choice(WIDTHS)), width)
        vocabulary = self.rng.choice(CLASSES)
        x = self.embed(self.indices("tokens", vocabulary, self.time), vocabulary, width)
        return x + self.broadcast(self.new_weight(self.time, width), x.shape) if self.chance() else x

    # Layers

    def change_width(self, x):
        return self.activate(self.linear(x, self.rng.choice(WIDTHS), bias=self.chance()))

    def feed_forward(self, x):
        y, inner, form = self.prepare(x), self.rng.choice(INNER_WIDTHS), self.rng.choice(["plain", "gated", "fused"])
        if self.chance(0.3):
            y = self.reshape(y, (self.batch * self.time, y.shape[2]))
        if form == "fused":
            both = self.linear(y, 2 * inner)
            y = self.activate(self.part(both, y.rank - 1, 0, inner)) * self.part(both, y.rank - 1, inner, inner)
        elif form == "gated":
            y = self.activate(self.linear(y, inner)) * self.linear(y, inner, bias=False)
        else:
            y = self.activate(self.linear(y, inner))
        y = self.drop(y) if self.chance(0.25) else y
        return x + self.reshape(self.linear(y, x.shape[2]), x.shape)

    def queries_keys_values(self, x, heads, size):
        """Each as [batch, time, heads, size]."""
        shape, form = (*x.shape[:2], heads, size), self.rng.choice(["fused", "fused by head", "grouped"])
        if form == "fused":
            fused = self.linear(x, 3 * heads * size)
            return [self.reshape(self.part(fused, 2, i * heads * size, heads * size), shape) for i in range(3)]
        if form == "fused by head":
            fused = self.reshape(self.linear(x, 3 * heads * size), (*shape[:3], 3 * size))
            return [self.part(fused, 3, i * size, size) for i in range(3)]
        groups = self.rng.choice([n for n in range(1, heads + 1) if heads % n == 0])

        def shared():
            few = self.reshape(self.linear(x, groups * size, bias=False), (*shape[:2], groups, size))
            return self.reshape(self.broadcast(few, (*shape[:2], groups, heads // groups, size), [0, 1, 2, 4]), shape)

        return [self.reshape(self.linear(x, heads * size), shape), shared(), shared()]

    def attend(self, x):
        heads, size = self.rng.choice([1, 2, 3, 4, 6]), self.rng.choice([2, 3])
        q, k, v = (self.transpose(y, [0, 2, 1, 3]) for y in self.queries_keys_values(self.prepare(x), heads, size))
        bias = None
        if self.chance():
            penalty = self.keep_where(self.mask, self.full(self.mask.shape, 0), -30.0)
            bias = self.broadcast(penalty, (self.batch, heads, self.time, self.time), [0, 3])
        y = self.transpose(self.attention(q, k, v, size**-0.5, causal=self.chance(), bias=bias)[0], [0, 2, 1, 3])
        return x + self.linear(self.reshape(y, (*x.shape[:2], heads * size)), x.shape[2])

    def convolution_block(self, x):
        self.convolves = True
        channels = self.rng.choice(INNER_WIDTHS[:5])
        y = self.activate(self.convolve(self.transpose(x, [0, 2, 1]), channels, self.rng.randint(1, 3)))
        if self.chance(0.3):
            y = self.convolve(y, channels, 3, groups=channels)
        return self.transpose(self.convolve(y, self.rng.choice(WIDTHS), self.rng.randint(1, 3)), [0, 2, 1])

    def experts(self, x):
        count, inner, width = self.rng.choice([2, 3, 4, 6]), self.rng.choice(INNER_WIDTHS[:3]), x.shape[2]
        sent = self.contract("bte,btd->ebtd", self.softmax(self.linear(x, count), 2), self.prepare(x))
        y = self.activate(self.contract("ebtd,edh->ebth", sent, self.new_weight(count, width, inner)))
        return x + self.contract("ebth,ehd->btd", y, self.new_weight(count, inner, width, fan_in=count * inner))

    # What may follow a layer

    def skip(self, x):
        earlier = self.rng.choice(self.history)
        return x + earlier * 0.5 if earlier.shape == x.shape else self.dense(self.concat([x, earlier], 2), x.shape[2])

    def apply_mask(self, x):
        """Half the time with a new mask, which is computed here and used by later layers."""
        if self.chance():
            self.mask = self.binary("xor", self.mask, self.iota(self.mask.shape, [0, 1], self.mask.dtype))
        return self.keep_where(self.mask, x, 0.25)

    def drop(self, x):
        return self.dropout(x, 0.25, next(self.numbers))

    def reuse_weight(self, x):
        names = [name for name, array in self.model.weights.items() if array.shape[1:] == x.shape[2:]]
        if not names:
            return x
        matrix = self.read(self.rng.choice(names))
        return x + self.contract("bto,oi->bti", self.activate(self.project(x, matrix)), matrix) * 0.125

    def side_loss(self, x):
        self.add_loss(self.reduce("mean", x * x, [2]) * 0.125)
        return x

    # Losses

    def add_loss(self, losses):
        is_masked = losses.rank == 2 and self.chance(0.7)
        self.losses.append(self.masked_mean(losses, self.mask) if is_masked else self.reduce("mean", losses))

    def head(self, x):
        table = self.model.weights.get("table")
        if table is not None and self.chance(0.6):
            logits = self.project(self.dense(x, table.shape[1]), self.read("table"))
        else:
            x = self.prepare(x)
            logits = self.linear(self.reduce("mean", x, [1]) if self.chance(0.4) else x, self.rng.choice(CLASSES))
        labels = self.indices("labels", logits.shape[-1], *logits.shape[1:-1])
        self.add_loss(self.class_losses(logits, labels, flatten=self.chance()))
        return logits
