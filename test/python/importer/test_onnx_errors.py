"""What the importer says of files and flags that it cannot take."""

import random
import subprocess

import numpy as np
import onnx
import pytest
import torch
from networks import dense, from_pytorch, imported
from onnx import helper, numpy_helper

from support.tools import ToolError


def with_external(**entries):
    network = dense()
    weight = network.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.extend(onnx.StringStringEntryProto(key=key, value=value) for key, value in entries.items())
    return network


def cut_short():
    network = dense()
    network.graph.initializer[0].raw_data = b"1234"
    return network


def reshaped_to(*shape):
    network = dense(helper.make_node("Reshape", ["y", "shape"], ["z"], name="flatten"))
    network.graph.initializer.append(numpy_helper.from_array(np.array(shape), "shape"))
    return network


node = helper.make_node
UNSUPPORTED = dense(node("Det", ["y"], ["a"]), node("Op", ["a"], ["b"], domain="my"))
BAD = {
    "not supported; write them .*\n  Det 'a'\n  my.Op 'b'": [UNSUPPORTED],
    "it has opset 6, but 7 to": [dense(opset=6)],
    "Reshape 'z': 'y' depends on the data": [dense(node("Reshape", ["x", "y"], ["z"]))],
    "Relu 'z': nothing before it defines 'later'": [dense(node("Relu", ["later"], ["z"]))],
    r"MatMul 'dense': cannot multiply \[4, 5\] and \[3, 2\]": [dense(shape=(4, 5))],
    "axis 0 of the input 'x' has no fixed size; give it one with --batch-size": [dense(shape=("n", 3))],
    "give it one with --dim 'width=N'": [dense(shape=(4, "width"))],
    "no input has a dimension named 'depth'": [dense(), "--dim=depth=2"],
    r"'flatten': cannot reshape \[8.*\nnote: the file fixes a batch of 4": [reshaped_to(4, 2), "--batch-size=8"],
    "needs a row for each of the 4 examples": [reshaped_to(2, 4)],
    "has no classes for cross-entropy": [reshaped_to(4, 2, 1)],
    "tensor 'w': it has 4 bytes, but its shape needs 24": [cut_short()],
    "cannot read its data from .*gone.data": [with_external(location="gone.data")],
    "must lie in the network's folder": [with_external(location="a/../../other")],
    "it needs 24 bytes from offset 9999": [with_external(location="net.onnx", offset="9999")],
    "must start with sgd, adam, adamw or rmsprop": [dense(), "--optimizer=lamb"],
    "has no setting 'momentun'; did you mean 'momentum'": [dense(), "--optimizer=sgd momentun=0.9"],
    "'lr=fast' needs a number": [dense(), "--optimizer=sgd lr=fast"],
    "there is no output 'logits', only y": [dense(), "--loss-output=logits"],
    "'bias' matches no weight": [dense(), "--freeze=bias"],
    "it has no weight to train": [dense(), "--freeze=w"],
    "repeats the input 'x'": [dense(), "--label=x"],
    "--batch-size must be positive": [dense(), "--batch-size=0"],
    "import first": [dense(), "--target=cpu"],
}  # fmt: skip


@pytest.mark.parametrize("words", BAD)
def test_refusal(words, tmp_path):
    network, *flags = BAD[words]
    (tmp_path / "net.onnx").write_bytes(network.SerializeToString())
    with pytest.raises(ToolError, match=f"exited with 1:\n.*{words}"):
        imported(tmp_path / "net.onnx", tmp_path, *flags)
    assert [path.name for path in tmp_path.iterdir()] == ["net.onnx"]


@pytest.mark.parametrize("contents", [b"", b"not a network\n", dense().SerializeToString()[:-20]], ids=range(3))
def test_a_file_that_is_no_network(contents, tmp_path):
    (tmp_path / "net.onnx").write_bytes(contents)
    with pytest.raises(ToolError, match=r"net\.onnx: this is not an ONNX model, or it is damaged"):
        imported(tmp_path / "net.onnx", tmp_path)


def test_a_guessed_loss_and_a_shared_weight_are_noted(tmp_path):
    onnx.save(dense(node("Gemm", ["y", "w"], ["z"], transB=1)), tmp_path / "net.onnx")
    command = ["epl-translate", "--import-onnx", tmp_path / "net.onnx"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "epl.model" in result.stdout
    for words in ("the cross-entropy of 'z' and the column 'label'", "tied ones: w\n", "no weights are written"):
        assert words in result.stderr


def test_damaged_bytes_never_crash_it(tmp_path):
    nn = torch.nn
    layers = [
        nn.Conv2d(1, 1, 2),
        nn.BatchNorm2d(1),
        nn.Upsample(scale_factor=2),
        nn.ReflectionPad2d(1),
        nn.AvgPool2d(3),
    ]
    model = nn.Sequential(*layers, nn.Flatten(), nn.LayerNorm(4), nn.Linear(4, 2), nn.Softmax(1))
    path = from_pytorch(model, {"x": torch.zeros(2, 1, 3, 3)}, tmp_path / "net.onnx")
    whole, generator, statuses = path.read_bytes(), random.Random(0), set()
    numbers = [place for place, byte in enumerate(whole) if byte < 5]
    for _ in range(40):
        damaged = bytearray(whole)
        damaged[generator.choice(numbers)] = generator.choice([0, 1, 2, 3, 7, 127, 255])
        path.write_bytes(damaged)
        command = ["epl-translate", "--import-onnx", path, "--batch-size=2", "-o", tmp_path / "model.mlir"]
        statuses.add(subprocess.run(command, capture_output=True, timeout=60).returncode)
    assert statuses == {0, 1}
