"""Small training jobs, and their comparison with PyTorch in float64."""

import copy

import numpy as np
import torch

import epl
from support.interpreter import interpret, section
from support.tools import differentiate, parallelize


class Job(torch.nn.Module):
    """A model from a function of itself and the batch's columns."""

    def __init__(self, function=lambda self, x: self.dense(x).square().mean(), **parts):
        super().__init__()
        self.function = function
        self.dense = torch.nn.Linear(4, 3)
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, **batch):
        return self.function(self, **batch)


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.1)


def export(model, folder, batch=None, optimizer=None, **options):
    """Returns the text of the module."""
    epl.export(model, {"x": torch.randn(6, 4)} if batch is None else batch, optimizer or sgd(model), folder, **options)
    return (folder / "model.mlir").read_text()


def run(folder, batch, function="train", parallel=False, **options):
    """Interprets an exported model: whole training steps, or the evaluation."""
    source = folder / "model.mlir"
    if parallel:
        module = parallelize(source, folder / "local.mlir")
    else:
        module = differentiate(source, folder / "global.mlir") if function == "train" else source
    data = {name: column.numpy() for name, column in batch.items()}
    return interpret(module, folder / "weights.safetensors", data, function, **options)


def _outputs(model, batch):
    returned = model(**{name: each.double() if each.is_floating_point() else each for name, each in batch.items()})
    return {"loss": returned} if isinstance(returned, torch.Tensor) else returned


def assert_trains_like_pytorch(model, batch, folder, optimizer=sgd, steps=2, clip_norm=None, tolerance=1e-6):
    """Compares the evaluation's outputs, then the losses of some steps on one batch and the state that they leave."""

    def assert_close(got, expected, name):
        np.testing.assert_allclose(got, np.asarray(expected), rtol=tolerance, atol=tolerance, err_msg=name)

    text = export(model, folder, batch, optimizer(model), clip_norm=clip_norm)
    evaluated = _outputs(copy.deepcopy(model).double().eval(), batch)
    for name, got in section(run(folder, batch, "evaluate"), "output").items():
        assert_close(got[0], evaluated[name].detach(), name)

    reference = copy.deepcopy(model).double()
    stepper, losses = optimizer(reference), []
    for _ in range(steps):
        stepper.zero_grad()
        loss = _outputs(reference, batch)["loss"]
        loss.backward()
        if clip_norm:
            torch.nn.utils.clip_grad_norm_(reference.parameters(), clip_norm)
        stepper.step()
        losses.append(loss.item())
    results = run(folder, {name: torch.cat([column] * steps) for name, column in batch.items()}, steps=steps)
    assert_close(results["output/loss"], losses, "loss")
    seen = set()
    for name, tensor in reference.state_dict(keep_vars=True).items():
        if id(tensor) not in seen:
            seen.add(id(tensor))
            assert_close(results[f"state/{name}"], tensor.detach(), name)
    return text
