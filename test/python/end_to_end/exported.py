"""A model exported once, with its executables and its float64 twin."""

import copy

import torch
from safetensors.torch import save_file

import epl
from end_to_end.models import BATCH
from support import tools

STEPS = 3


def rows(data, start, stop):
    return {name: column[start:stop] for name, column in data.items()}


def widened(data):
    return {name: column.double() if column.is_floating_point() else column for name, column in data.items()}


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)


def train_in_pytorch(model, data, clip_norm=None):
    """Returns the losses and gradient norms of a float64 copy, and the copy."""
    twin = copy.deepcopy(model).double()
    optimizer = sgd(twin)
    losses, norms = [], []
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = twin(**widened(rows(data, step * BATCH, (step + 1) * BATCH)))["loss"]
        loss.backward()
        norms.append(torch.nn.utils.clip_grad_norm_(twin.parameters(), clip_norm or torch.inf).item())
        optimizer.step()
        losses.append(loss.item())
    return losses, norms, twin


class Exported:
    def __init__(self, make, folder, clip_norm=None):
        torch.manual_seed(0)
        epl.init()
        self.model, self.folder, self.clip_norm = make(), folder, clip_norm
        self.data = self.model.data(STEPS * BATCH)
        epl.export(self.model, rows(self.data, 0, BATCH), sgd(self.model), folder, clip_norm=clip_norm)
        self.weights = folder / "weights.safetensors"

    def executable(self, ranks):
        path = self.folder / f"ranks{ranks}"
        return path if path.exists() else tools.build(self.folder / "model.mlir", path, f"devices={ranks}")

    def save(self, data):
        path = self.folder / "data.safetensors"
        save_file({name: column.contiguous() for name, column in data.items()}, path)
        return path

    def train(self, ranks, seed=0):
        return tools.train(self.executable(ranks), self.weights, self.save(self.data), STEPS, seed)
