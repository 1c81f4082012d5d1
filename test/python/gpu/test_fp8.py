"""cuBLASLt's 8-bit matmuls, emulated, against delayed scaling in PyTorch."""

import pytest
from memory import fp8

from support import tools


@pytest.mark.parametrize("options", ["", "devices=4 split.device_count=2 pipeline.num_micro_batch=2 zero.level=v0"])
def test_it_follows_delayed_scaling(options, tmp_path):
    fp8.check_against_pytorch(tmp_path, options)
    assert tools.run("epl-translate", tmp_path / "local.mlir", "--target=cuda", "--emit=exec").count("fp8_formats") == 5
    assert "passed" in tools.run(tmp_path / "model", "check")


def test_scales_resume(tmp_path):
    fp8.check_resuming(tmp_path)


def test_an_older_gpu_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("EMULATED_SM", "80")
    with pytest.raises(tools.ToolError, match="fp8 needs a GPU of sm_89 or later, but this one is sm_80"):
        fp8.train(fp8.wide_perceptron(), tmp_path, fp8.FP8)
