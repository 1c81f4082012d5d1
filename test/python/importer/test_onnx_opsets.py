"""Files of opsets 7 to 12, one of them from Keras, and where external data may lie."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from networks import dense, from_pytorch, imported
from onnx import helper

from support import tools
from support.interpreter import interpret

SAMPLES = Path(__file__).with_name("samples")


class Changed(torch.nn.Module):
    """Uses each operation whose attributes later became inputs."""

    def __init__(self, opset):
        super().__init__()
        self.conv, self.opset = torch.nn.Conv2d(2, 4, 1), opset

    def forward(self, x):
        x = F.pad(self.conv(x), (1, 0, 0, 2), value=0.5).clamp(-0.4, 0.6)
        x = F.interpolate(x, scale_factor=(2.0, 3.0)) if self.opset > 8 else x
        first, second = x.split([1, 3], dim=1)
        x = first.squeeze(1).unsqueeze(1)[:, :, :3] * second[:, :, 1:4].softmax(2)
        return x.sum(3).flatten(1).topk(3).values


@pytest.mark.parametrize("opset", range(7, 13))
def test_an_old_opset_gives_pytorchs_result(opset, tmp_path):
    model, x = Changed(opset), torch.randn(3, 2, 4, 3)
    source = from_pytorch(model, {"x": x}, tmp_path / "net.onnx", opset)
    module, weights = imported(source, tmp_path, "--batch-size=3", "--loss=output")
    got = interpret(module, weights, {"x": x.numpy()}, "evaluate")["output/y"][0]
    np.testing.assert_allclose(got, model(x).detach(), atol=1e-5)


def test_an_old_softmax_spans_the_trailing_axes(tmp_path):
    network = dense(helper.make_node("Softmax", ["y"], ["z"]), shape=(4, 5, 3), opset=11)
    module, weights = imported(network, tmp_path, "--loss=output")
    x = torch.randn(4, 5, 3)
    expected = (x @ torch.linspace(-1, 1, 6).view(3, 2)).flatten(1).softmax(1).view(4, 5, 2)
    np.testing.assert_allclose(interpret(module, weights, {"x": x.numpy()}, "evaluate")["output/z"][0], expected, 1e-5)


def test_a_keras_convnet_predicts_and_trains_as_in_keras(tmp_path):
    recorded = np.load(SAMPLES / "keras_convnet.npz")
    module, weights = imported(SAMPLES / "keras_convnet.onnx", tmp_path, "--batch-size=4", "--optimizer=sgd lr=0.1")
    data = {name: np.concatenate([recorded[name]] * 3) for name in ("image", "label")}
    local = tools.parallelize(module, tmp_path / "local.mlir", "devices=2")
    np.testing.assert_allclose(interpret(local, weights, data, steps=3)["output/loss"], recorded["losses"], rtol=1e-5)
    predicted = interpret(module, weights, data, "evaluate")["output/classes"][0]
    np.testing.assert_allclose(predicted, recorded["classes"], atol=1e-6)


def saved_with_data(folder):
    folder.mkdir(parents=True)
    onnx.save(dense(), folder / "net.onnx", save_as_external_data=True, location="net.data", size_threshold=0)
    return folder / "net.onnx"


def move_behind_a_link(path, target):
    target.parent.mkdir(exist_ok=True)
    path.rename(target)
    path.symlink_to(target.relative_to(path.parent, walk_up=True))


@pytest.mark.parametrize("folder", ["download", "repository/snapshots/commit"])
def test_external_data_cannot_leave_its_folder_by_a_link(folder, tmp_path):
    network = saved_with_data(tmp_path / folder)
    move_behind_a_link(network.with_name("net.data"), tmp_path / "private" / "file")
    with pytest.raises(tools.ToolError, match=r"must lie in the network's folder, but .* leads by a link to .*private"):
        imported(network, tmp_path)


def test_the_links_of_hugging_faces_cache_are_followed(tmp_path):
    network = saved_with_data(tmp_path / "models--a--b" / "snapshots" / "commit" / "onnx")
    for name in ("net.onnx", "net.data"):
        move_behind_a_link(network.with_name(name), tmp_path / "models--a--b" / "blobs" / f"hash_of_{name}")
    assert imported(network, tmp_path)[1].read_bytes().endswith(np.linspace(-1, 1, 6, dtype=np.float32).tobytes())
