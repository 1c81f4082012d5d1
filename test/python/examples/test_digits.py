"""The demo learns, and the accuracy that it prints is true."""

import json
import sys

from safetensors.torch import load_file

from support.tools import run


def test_the_demo_reads_held_out_digits(examples, tmp_path):
    from classifier import Classifier
    from digits import convnet

    output = run(sys.executable, examples / "digits.py", "--keep", tmp_path)

    train, test = load_file(tmp_path / "train.safetensors"), load_file(tmp_path / "test.safetensors")
    seen = {image.numpy().tobytes() for image in train["image"]}
    assert not any(image.numpy().tobytes() in seen for image in test["image"])
    assert json.loads(run("epl-translate", tmp_path / "parallel.mlir", "--report=json"))["mesh"]["data"] == 2

    model = Classifier(convnet()).eval()
    model.load_state_dict(load_file(tmp_path / "trained.safetensors"))
    accuracy = model(**test)["accuracy"].item()
    assert accuracy >= 0.96
    assert output.splitlines()[-1] == f"Accuracy on 360 held-out digits: {accuracy:.1%}"
