"""The trainer's variants and frozen weights, on emulated GPUs."""

import copy

import pytest
import torch
from end_to_end.variants import Decoder, check_frozen, check_lengths, sgd, text
from frontend.small_jobs import Job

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


def test_the_room_to_predict_is_taken_only_when_predicting(tmp_path, monkeypatch):
    """Whole logits of a large vocabulary outweigh a micro-batch of training."""
    torch.manual_seed(0)
    epl.init({"pipeline.num_micro_batch": 8})
    net = torch.nn.Linear(4, 4096)
    model = Job(lambda self, x: {"loss": self.net(x).square().mean(), "scores": self.net(x)}, net=net)
    batch = {"x": torch.randn(256, 4)}
    with epl.compile(model, batch, sgd(model), target="cuda", arch="sm_90", cache=False) as trainer:
        memory = trainer.report()["stages"][0]["memory"]
        assert memory["predict_peak"] - memory["peak"] > 2 << 20
        trainer.step(batch)
        scores = trainer.predict(batch)["scores"]
        model.load_state_dict(trainer.state_dict())
        torch.testing.assert_close(torch.as_tensor(scores), net(batch["x"]))

    monkeypatch.setenv("EMULATED_MIB", str(memory["peak"] / 2**20 + 1))
    with epl.compile(model, batch, sgd(model), target="cuda", arch="sm_90", cache=False) as trainer:
        trainer.step(batch)
        with pytest.raises(epl.Error, match="MiB are free"):
            trainer.predict(batch)
        assert trainer.step(batch)["step"] == 2
