"""Random sequence models with mixtures of experts, and plans that divide those."""

import dataclasses
import math

from numerics.networks.layers import INNER_WIDTHS, RandomNetwork
from numerics.networks.network import Network
from numerics.networks.plans import random_plan

EXPERTS = 12
# `learned` is for exact arithmetic only, since rounding would change an expert here and there.
ROUTINGS = ("learned", "by the data", "all to one")


class RandomMixture(RandomNetwork):
    def __init__(self, seed, routing, depth=3):
        self.routing = routing
        super().__init__(seed, depth)

    def stem(self):
        return self.experts(super().stem())

    def experts(self, x):
        scores = self.softmax(self.linear(x, EXPERTS), 2)
        shape = (*x.shape[:2], self.rng.choice([1, 2, 3]))
        if self.routing == "learned":
            chosen = self.part(self.argsort(scores, descending=True)[0], 2, 0, shape[2])
        else:
            chosen = self.indices(f"route{next(self.numbers)}", EXPERTS, *shape[1:])
            chosen = chosen * 0 + 7 if self.routing == "all to one" else chosen
        inner = self.rng.choice(INNER_WIDTHS[:4])
        return x + self.mixture(self.prepare(x), scores, chosen, inner, bias=self.chance(), reuse=self.chance(0.3))

    feed_forward = experts


def small_mixture(batch=8, used=EXPERTS):
    """Its rows go to the first `used` experts."""
    g = Network(batch, clip_norm=0.5)
    x = g.dense(g.features("x", 4, 6), 8)
    x = g.mixture(x, g.softmax(g.linear(x, EXPERTS), 2), g.indices("route", used, 4, 2), 16)
    return g.finish(g.reduce("mean", x * x))


def random_expert_plan(rng, batch, more="", max_devices=64):
    while True:
        data = rng.choice([2, 2, 3, 4, 6])
        devices = rng.choice([count for count in range(2, data + 1) if data % count == 0])
        # `random_plan` allows for its own replicas, which these replace.
        plan = random_plan(rng, batch // math.gcd(batch, data), max_devices)
        plan = dataclasses.replace(plan, data=data, more=f"expert.device_count={devices} {more}".strip())
        if plan.devices <= max_devices:
            return plan
