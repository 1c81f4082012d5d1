"""fp8 rounds as PyTorch's 8-bit types do, with scales that depend on no layout."""

import pytest

from memory import fp8


@pytest.mark.parametrize(
    "options",
    [
        "devices=4 pipeline.num_stages=2 pipeline.num_micro_batch=2 zero.level=v2 offload.level=v0",
        "split.device_count=2 gradient_checkpoint.type=auto",
    ],
)
def test_it_follows_delayed_scaling(options, tmp_path):
    fp8.check_against_pytorch(tmp_path, options)


def test_bf16_would_not_pass_for_it(tmp_path):
    model = fp8.wide_perceptron()
    _, saved = fp8.train(model, tmp_path, "amp.level=O1 amp.dtype=bf16")
    assert fp8.distance(model, saved, fp8.train_in_pytorch(model)[1]) > 0.1


def test_scales_resume(tmp_path):
    fp8.check_resuming(tmp_path)
