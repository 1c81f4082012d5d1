"""The trainer's variants and frozen weights, on emulated GPUs."""

import copy

import pytest
import torch
from end_to_end.variants import Decoder, check_frozen, check_lengths, sgd, text

import epl


def test_variants_are_modules_over_one_arena():
    check_lengths({"devices": 2, "zero.level": "v1"}, target="cuda", arch="sm_90")


def test_frozen_weights_stay_in_16_bits():
    check_frozen({}, target="cuda", arch="sm_90")


def test_the_16_bit_copies_follow_the_weights_through_other_variants_and_loading():
    torch.manual_seed(0)
    epl.init({"amp.level": "O1", "amp.dtype": "bf16"})
    model, short, long = Decoder(), text(2, 8), text(2, 32)
    twin, start = copy.deepcopy(model), copy.deepcopy(model.state_dict())
    optimizer = sgd(twin)
    with epl.compile(model, short, sgd(model), target="cuda", arch="sm_90", cache=False) as trainer:
        for number, batch in enumerate([short, long, short, long, short, short, long]):
            if number == 5:
                trainer.load_state_dict(start)
                twin.load_state_dict(start)
            optimizer.zero_grad()
            loss = twin(**batch)["loss"]
            loss.backward()
            optimizer.step()
            assert trainer.step(batch)["loss"] == pytest.approx(loss.item(), rel=1e-2)
