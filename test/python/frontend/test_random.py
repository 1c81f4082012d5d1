"""Random operations. Their numbers differ from PyTorch's, so these check their distributions."""

import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from small_jobs import Job, export, run

import epl

COUNT = 4000


def _attention(ones):
    """With equal scores and values of 1, each result is the mean of four kept or dropped probabilities."""
    keys = ones.view(-1, 2, 4, 1)
    return F.scaled_dot_product_attention(keys * 0, keys, keys, dropout_p=0.5)


# Each with its mean and standard deviation.
DRAWS = {
    "rand": (lambda ones: torch.rand(ones.shape), 0.5, 12**-0.5),
    "randn": (torch.randn_like, 0, 1),
    "uniform": (lambda ones: ones.clone().uniform_(-1, 5), 2, 3**0.5),
    "normal": (lambda ones: ones.clone().normal_(3, 2), 3, 2),
    "exponential": (lambda ones: ones.clone().exponential_(2), 0.5, 0.5),
    "bernoulli": (lambda ones: torch.bernoulli(ones * 0.2), 0.2, 0.4),
    "bernoulli_in_place": (lambda ones: ones.clone().bernoulli_(0.8), 0.8, 0.4),
    "randint": (lambda ones: torch.randint(2, 5, ones.shape), 3, (2 / 3) ** 0.5),
    "dropout": (lambda ones: F.dropout(ones, 0.2), 1, 0.5),
    "dropout_in_place": (lambda ones: F.dropout(ones.clone(), 0.2, inplace=True), 1, 0.5),
    "channel_dropout": (lambda ones: F.dropout1d(ones.view(2, -1, 1).expand(-1, -1, 2), 0.5).mean(2), 1, 1),
    "shuffled": (lambda ones: torch.randperm(COUNT).float().diff(prepend=ones[0, :1]) / COUNT, 0, 6**-0.5),
    "multinomial": (lambda ones: torch.multinomial(ones[:, :2] * torch.tensor([1, 4]), COUNT // 2, True), 0.8, 0.4),
    "rrelu": (lambda ones: F.rrelu(-ones, 0.2, 0.8, training=True), -0.5, 0.03**0.5),
    "attention": (_attention, 1, 0.5),
}


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    def forward(self, x):
        draws = {name: draw(x).reshape(2, -1) for name, (draw, _, _) in DRAWS.items()}
        return draws | {"loss": self.dense.bias.sum() + x.sum()}

    folder, batch = tmp_path_factory.mktemp("random"), {"x": torch.ones(2, COUNT // 2)}
    return export(Job(forward), folder, batch), run(folder, batch, "evaluate")


@pytest.mark.parametrize("name", DRAWS)
def test_distribution(drawn, name):
    _, mean, deviation = DRAWS[name]
    numbers = drawn[1][f"output/{name}"]
    assert np.mean(numbers) == pytest.approx(mean, abs=5 * deviation / COUNT**0.5)
    assert np.std(numbers) == pytest.approx(deviation, rel=0.1)


def test_each_draw_has_its_own_stream(drawn):
    streams = re.findall(r" stream (\d+)", drawn[0])
    assert len(set(streams)) == len(streams) == len(DRAWS)


def test_skipping_layers_at_a_rate_of_zero_is_no_branch(tmp_path):
    def skipping(rate):
        return Job(lambda self, x: (x if torch.rand([]) < rate else self.dense(x)).sum())

    assert "nn.contract" in export(skipping(0.0), tmp_path)
    with pytest.raises(epl.ExportError, match="a branch depends on a random number"):
        export(skipping(0.1), tmp_path)
