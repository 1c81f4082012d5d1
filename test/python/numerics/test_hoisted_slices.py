"""Computing only the tokens that a head reads changes no result, and no dropout mask."""

import random

import pytest

from numerics.fuzz import seeds
from numerics.networks.layers import RandomNetwork
from numerics.networks.plans import random_plan
from numerics.networks.reference import Reference


class OneTokenNetwork(RandomNetwork):
    def head(self, x):
        x = self.normalize(x + self.drop(self.linear(self.dense(x, 29), x.shape[2])))
        token = self.part(x, 1, self.rng.randrange(self.time), 1)
        logits = self.linear(self.reshape(token, (self.batch, x.shape[2])), 5)
        self.losses.append(self.reduce("mean", self.class_losses(logits, self.indices("class", 5))))
        return logits


@pytest.mark.parametrize("seed", seeds(8))
def test_a_head_on_one_token(tmp_path, seed):
    reference = Reference(OneTokenNetwork(5000 + seed, depth=4), tmp_path)
    local = reference.check_interpreted(random_plan(random.Random(seed), reference.network.batch, 6))
    assert f"x{reference.network.time}x29xf32" not in local.read_text()
    if seed % 4 == 0:
        reference.check_executable(local)
