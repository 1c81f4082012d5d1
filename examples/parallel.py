"""What the annotated examples share: compile a model, print the compiler's report, and train."""

import json
import tempfile
from pathlib import Path

import torch
from classifier import Examples, run
from safetensors.torch import save_file
from torch import nn

import epl


def train(model: nn.Module, data: Examples, *, batch_size: int, steps: int, rate: float) -> None:
    """Trains with Adam. The scopes and the config of `epl.init` travel in model.mlir, so the tools need no options."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        batch = {name: column[:batch_size] for name, column in data.items()}
        epl.export(model, batch, torch.optim.Adam(model.parameters(), rate), folder)
        save_file(data, folder / "train.safetensors")

        run(folder, "epl-opt", "model.mlir", "--parallelize", "-o", "parallel.mlir")
        run(folder, "epl-translate", "parallel.mlir", "--report=text")
        run(folder, "epl-translate", "parallel.mlir", "--target=cpu", "-o", "model")
        inputs = ["--weights", "weights.safetensors", "--data", "train.safetensors"]
        run(folder, "./model", "train", *inputs, "--steps", str(steps), "--log", "train.jsonl")

        losses = [json.loads(line)["loss"] for line in (folder / "train.jsonl").read_text().splitlines()]
        print(f"Loss: {losses[0]:.3f} at the first step, {losses[-1]:.3f} at the last")
