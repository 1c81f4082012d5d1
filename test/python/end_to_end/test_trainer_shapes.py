"""Batches of any length and any number of rows, against PyTorch on each batch as it came."""

import copy

import pytest
import torch
import torch.nn.functional as F

import epl
from end_to_end.variants import POSITIONS, Decoder, check_lengths, check_steps, sgd, text
from epl.trainer.shapes import bucket

LAYOUTS = [
    {"devices": 4, "split.device_count": 2, "zero.level": "v2", "pipeline.num_micro_batch": 2},
    {"pipeline.num_stages": 2, "pipeline.num_micro_batch": 2, "offload.level": "v0"},
]


@pytest.mark.parametrize("config", LAYOUTS, ids=str)
def test_lengths_and_rows_share_a_few_variants(config):
    check_lengths(config)


def test_buckets_are_few_and_waste_little():
    lengths = range(5, 201)
    assert len(set(map(bucket, lengths))) == 9
    assert sum(lengths) / sum(map(bucket, lengths)) > 0.85
    assert all(length <= bucket(length) < 1.5 * length for length in range(32, 5000))


class Normed(torch.nn.Module):
    """Padding of either dimension would change its statistics, and it has a large constant of the batch's length."""

    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Conv1d(2, 3, 1, bias=False), torch.nn.BatchNorm1d(3))

    def forward(self, x, label):
        ramp = torch.tensor([place / 1000 for place in range(x.shape[2])])
        logits = (self.layers(x) * ramp).mean(2)
        return {"loss": F.cross_entropy(logits, label), "logits": logits}


def test_what_cannot_be_padded_is_compiled_as_it_is_even_if_the_ranks_cannot_divide_it():
    torch.manual_seed(0)
    epl.init()
    model, shapes = Normed(), [(4, 2, 1100), (3, 2, 1100), (4, 2, 1200), (4, 2, 1100)]
    batches = [{"x": torch.randn(shape), "label": torch.arange(shape[0]) % 3} for shape in shapes]
    twin = copy.deepcopy(model)
    with epl.compile(model, batches[0], sgd(model), devices=2, cache=False, threads=1) as trainer:
        assert check_steps(trainer, twin, batches) == shapes
        expected = twin.eval()(**batches[1])["logits"].detach()
        torch.testing.assert_close(trainer.predict(batches[1:2], progress=False)["logits"], expected)


def test_a_row_longer_than_the_model_takes_loses_no_step():
    epl.init()
    model = Decoder()
    with epl.compile(model, text(2, 8), sgd(model), cache=False, threads=1) as trainer:
        trainer.step(text(2, 8))
        with pytest.raises(epl.DataError, match=rf"\(2, 41\).*variants\.py:\d+.*longer than the model's {POSITIONS}"):
            trainer.step(text(2, POSITIONS + 1))
        assert trainer.step(text(2, POSITIONS))["step"] == 2
