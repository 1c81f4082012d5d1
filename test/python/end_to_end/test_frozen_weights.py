"""Frozen 16-bit weights: their numbers under each layout, their bytes, and checkpoints that leave them out."""

import shutil
from pathlib import Path

import pytest
import torch

import epl
from end_to_end.variants import check_frozen, frozen_decoder, sgd, text

LAYOUTS = [
    ({"devices": 4, "split.device_count": 2, "zero.level": "v2", "pipeline.num_micro_batch": 2}, torch.bfloat16),
    ({"pipeline.num_stages": 2, "gradient_checkpoint.type": "auto", "offload.level": "v0"}, torch.float16),
]


@pytest.mark.parametrize(("config", "dtype"), LAYOUTS, ids=str)
def test_training_follows_pytorch(config, dtype):
    check_frozen(config, dtype)


def test_they_take_two_bytes_and_no_room_in_checkpoints_but_a_resume_checks_them(tmp_path):
    model = frozen_decoder()
    batch, count = text(4, 7), sum(each.numel() for each in model.parameters())

    def make(config=None):
        epl.init(config)
        return epl.compile(model, batch, sgd(model), checkpoint_dir=tmp_path / "run", cache=tmp_path, threads=1)

    with make() as trainer:
        trainer.train([batch], steps=2, progress=False)
        assert trainer.report()["stages"][0]["memory"]["weights"] < 2.1 * count
        assert (tmp_path / "run/step-000000002/rank-0.bin").stat().st_size == 2 * model.mix.scale.nbytes
        expected = trainer.evaluate(batch, progress=False)["loss"]
    with make({"devices": 2, "zero.level": "v2"}) as trainer:
        assert trainer.evaluate(batch, progress=False)["loss"] == pytest.approx(expected, rel=1e-3)
        trainer.load_state_dict({"head.bias": model.head.bias + 1}, strict=False)
    with make() as trainer:
        assert torch.equal(trainer.state_dict()["head.bias"], model.head.bias + 1)
    model.up.weight[3, 5] += 1
    with pytest.raises(epl.RunError, match=r"another frozen weight 'up\.weight'; start from the same weights"):
        make().step(batch)


def test_a_checkpoint_of_version_2_resumes(tmp_path):
    """The sample is of step 2 of this model, whose frozen weights come from the seed."""
    shutil.copytree(Path(__file__).parents[1] / "formats/checkpoint_v2", tmp_path / "run")
    model = frozen_decoder()
    batch, twin = text(4, 7), frozen_decoder().float()
    optimizer = sgd(twin)
    for _ in range(3):
        optimizer.zero_grad()
        twin(**batch)["loss"].backward()
        optimizer.step()
    epl.init()
    with epl.compile(model, batch, sgd(model), checkpoint_dir=tmp_path / "run", cache=False, threads=1) as trainer:
        assert trainer.step(batch)["step"] == 3
        torch.testing.assert_close(trainer.state_dict()["mix.scale"], twin.mix.scale.detach(), rtol=0, atol=2e-3)
