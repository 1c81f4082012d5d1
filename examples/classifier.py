"""What the examples share: the way from a PyTorch classifier to a native program that trains it on two ranks."""

import json
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor, nn

import epl

Examples = dict[str, Tensor]


class Classifier(nn.Module):
    """EPL compiles a model whose `forward` takes the data's columns by name and returns the loss."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, image: Tensor, label: Tensor) -> dict[str, Tensor]:
        logits = self.net(image)
        return {"loss": F.cross_entropy(logits, label), "accuracy": (logits.argmax(-1) == label).float().mean()}


def run(folder: Path, *command: str) -> None:
    print("$", shlex.join(command), flush=True)
    status = subprocess.run(command, cwd=folder).returncode
    if status != 0:
        sys.exit(f"{command[0]} failed with status {status}")


def train_and_test(
    net: nn.Module, train: Examples, test: Examples, *, batch_size: int, epochs: int, rate: float, keep: Path | None
) -> float:
    """Trains with Adam and returns the accuracy on `test`. The files stay in `keep`, if that is given."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = keep or Path(scratch)

        # This writes model.mlir and weights.safetensors. The batch only fixes the shapes.
        model = Classifier(net)
        batch = {name: column[:batch_size] for name, column in train.items()}
        print("Exporting the model", flush=True)
        epl.export(model, batch, torch.optim.Adam(model.parameters(), rate), folder)
        save_file(train, folder / "train.safetensors")
        save_file(test, folder / "test.safetensors")

        # From here on, nothing needs Python.
        run(folder, "epl-opt", "model.mlir", "--parallelize=devices=2", "-o", "parallel.mlir")
        run(folder, "epl-translate", "parallel.mlir", "--target=cpu", "-o", "model")
        inputs = ["--weights", "weights.safetensors", "--data", "train.safetensors"]
        run(folder, "./model", "train", *inputs, "--epochs", str(epochs), "--save", "trained.safetensors")
        inputs = ["--weights", "trained.safetensors", "--data", "test.safetensors"]
        run(folder, "./model", "evaluate", *inputs, "--log", "test.jsonl")
        return float(json.loads((folder / "test.jsonl").read_text())["accuracy"])
