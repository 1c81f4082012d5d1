"""An error about the whole model names the line that exported it."""

import subprocess

import torch

import epl


class Net(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).mean()


def test_too_many_stages_points_at_the_export(tmp_path):
    model = Net(4, 4)
    epl.export(model, {"x": torch.ones(2, 4)}, torch.optim.SGD(model.parameters()), tmp_path)
    command = ["epl-opt", tmp_path / "model.mlir", "--parallelize=pipeline.num_stages=2"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "test_model_location.py:17:1: error: pipeline.num_stages=2 needs 2 layers" in done.stderr
