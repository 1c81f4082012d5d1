"""Random models with every kind of mask and of work along the sequence, for context parallelism."""

from numerics.networks.layers import RandomNetwork

MASKS = ("none", "causal", "window", "band", "segments", "padding", "slopes", "table")


class RandomSequence(RandomNetwork):
    """It starts with attention under the given mask. Its widths are those at which an activation counts as large."""

    def __init__(self, seed, mask, time, heads=None, depth=2):
        self.first_mask, self.length, self.heads = mask, time, heads
        super().__init__(seed, depth)

    def stem(self):
        self.time = self.length
        self.mask = self.indices("real", 3, self.time)
        x = self.embed(self.indices("tokens", 17, self.time), 17, 12)
        return self.attend(x + self.broadcast(self.new_weight(self.time, 12), x.shape), self.first_mask)

    def mask_options(self, mask, heads):
        scores, rows = (self.batch, heads, self.time, self.time), (self.batch, heads, self.time)
        match mask:
            case "causal":
                return {"causal": True}
            case "window":
                return {"causal": True, "left": 3}
            case "band":
                return {"left": 4, "right": 2}
            case "segments":
                documents = self.broadcast(self.scan(self.mask, 1) / 4, rows, [0, 2])
                return {"causal": self.chance(), "segments": (documents, documents)}
            case "padding":
                penalty = self.keep_where(self.mask, self.full(self.mask.shape, 0), -30.0)
                return {"bias": self.broadcast(penalty, scores, [0, 3])}
            case "slopes":
                slopes = self.unary("sin", self.cast(self.iota((heads, self.time)), "f32"))
                return {"causal": True, "bias": self.broadcast(slopes, scores, [1, 3])}
            case "table":
                dims = self.rng.choice([[2, 3], [0, 2, 3], [1, 2, 3]])
                table = self.unary("sin", self.cast(self.iota(tuple(scores[dim] for dim in dims)), "f32"))
                return {"bias": self.broadcast(table, scores, dims)}
        return {}

    def attend(self, x, mask=None):
        heads, size = self.heads or self.rng.choice([1, 2, 4, 6]), 8 if self.heads else 3
        q, k, v = (self.transpose(y, [0, 2, 1, 3]) for y in self.queries_keys_values(self.prepare(x), heads, size))
        options = self.mask_options(mask or self.rng.choice(MASKS), heads)
        if mask or self.chance():
            # A fixed key, so that `evaluate` can still be derived.
            key = self.full((), next(self.numbers), "i64")
            options["dropout"] = (0.25, key, self.iota((self.batch, heads)))
        y = self.transpose(self.attention(q, k, v, size**-0.5, **options)[0], [0, 2, 1, 3])
        return x + self.linear(self.reshape(y, (*x.shape[:2], heads * size)), x.shape[2])

    def convolution_block(self, x):
        """Work along the sequence that treats each channel alone."""
        y = self.dense(x, self.rng.choice([12, 13, 16]))
        match self.rng.choice(["convolution", "scan", "shift", "softmax", "first", "flip"]):
            case "convolution":
                y = self.transpose(self.convolve(self.transpose(y, [0, 2, 1]), y.shape[2], 3, y.shape[2]), [0, 2, 1])
            case "scan":
                y = self.scan(y, 1) * 0.25
            case "shift":
                y = self.concat([self.part(y, 1, 1, self.time - 1), self.part(y, 1, 0, 1)], 1)
            case "softmax":
                y = self.softmax(y, 1)
            case "first":
                y *= self.broadcast(self.reshape(self.part(y, 1, 0, 1), y.shape[::2]), y.shape, [0, 2])
            case "flip":
                y = self.gather(y, self.iota((self.time,), [-1]) + (self.time - 1), 1)
        return x + self.linear(y, x.shape[2])
