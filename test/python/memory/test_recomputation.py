"""Recomputation repeats no effect of the forward pass."""

import subprocess

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from end_to_end.exported import STEPS, rows, sgd, train_in_pytorch
from end_to_end.models import BATCH

import epl
from support import tools


class Normalised(torch.nn.Module):
    def __init__(self):
        super().__init__()
        blocks = [(torch.nn.Conv1d(4, 4, 3, padding=1), torch.nn.BatchNorm1d(4), torch.nn.Tanh()) for _ in range(6)]
        self.body = torch.nn.Sequential(*(layer for block in blocks for layer in block))

    def forward(self, x, label):
        return {"loss": F.cross_entropy(self.body(x).mean(-1), label)}


def test_batch_norm_statistics_update_once(tmp_path):
    torch.manual_seed(0)
    model, data = Normalised(), {"x": torch.randn(STEPS * BATCH, 4, 32), "label": torch.randint(4, (STEPS * BATCH,))}
    epl.init()
    epl.export(model, rows(data, 0, BATCH), sgd(model), tmp_path)
    options = "devices=2 gradient_checkpoint.type=auto zero.level=v2"
    executable = tools.build(tmp_path / "model.mlir", tmp_path / "model", options)
    training = (tmp_path / "model.local.mlir").read_text().split("epl.function")[1]
    assert training.count("nn.conv ") > 6

    columns = {name: column.numpy() for name, column in data.items()}
    _, saved = tools.train(executable, tmp_path / "weights.safetensors", columns, STEPS)
    for name, expected in train_in_pytorch(model, data)[2].state_dict().items():
        np.testing.assert_allclose(saved[name], expected, rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("spoiled", [False, True])
def test_check_gradients_notices_a_wrong_recomputation(tmp_path, spoiled):
    torch.manual_seed(0)
    model, batch = Normalised(), {"x": torch.randn(BATCH, 4, 32), "label": torch.randint(4, (BATCH,))}
    epl.init()
    epl.export(model, batch, sgd(model), tmp_path)
    options = "gradient_checkpoint.type=auto gradient_checkpoint.check_gradients=true"
    local = tools.parallelize(tmp_path / "model.mlir", tmp_path / "local.mlir", options)
    if spoiled:
        # The seventh is the first that is computed again.
        *forward, rest = local.read_text().split("nn.tanh", 7)
        local.write_text("nn.tanh".join(forward) + "nn.sigmoid" + rest)
    data = tools.as_file({name: column.numpy() for name, column in batch.items()}, tmp_path / "data.safetensors")
    files = "--weights", tmp_path / "weights.safetensors", "--data", data
    done = subprocess.run([tools.translate(local, tmp_path / "model"), "train", *files], capture_output=True, text=True)
    assert done.returncode == spoiled
    assert ("the gradient of 'body." if spoiled else "recomputation changes no gradient") in done.stderr
