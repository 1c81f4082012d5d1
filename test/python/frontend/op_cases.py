"""Compares many small functions with PyTorch in float64, through one export.

A case is a function whose parameters name tensors of `TENSORS`. It gets copies of its own, as weights. A case
may also be a module that takes nothing and returns a list of tensors.
"""

import inspect

import numpy as np
import torch

import epl
from support.interpreter import interpret
from support.tools import differentiate


def _tensors():
    generator = torch.Generator().manual_seed(0)
    shapes = {
        "s": (), "u": (4,), "v": (4,), "col": (3, 1), "x": (3, 4), "y": (3, 4), "m": (4, 5), "sq": (4, 4),
        "t": (2, 3, 4), "t2": (2, 4, 5), "line": (2, 4, 9), "image": (2, 4, 7, 6), "volume": (1, 2, 4, 5, 4),
        "f1": (6, 2, 3), "f2": (4, 4, 3, 2), "depthwise": (4, 1, 3, 3), "f3": (3, 2, 2, 2, 2),
        "q": (2, 4, 3, 5), "k": (2, 4, 6, 5), "val": (2, 4, 6, 2), "bias": (2, 1, 3, 6),
    }  # fmt: skip
    tensors = {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    return tensors | {
        "p": torch.rand(3, 4, generator=generator) * 0.8 + 0.1,
        "w": torch.rand(4, generator=generator) + 0.5,
        "corners": torch.tensor([-200.0, -3.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.5, 3.0, 6.0, 200.0]),
        "ties": torch.tensor([[1.0, 3.0, 3.0, 0.0], [2.0, 2.0, 2.0, 2.0], [0.0, 0.0, 0.0, 0.0]]),
        "i": torch.tensor([[-7, -4, 0, 5], [7, 3, -1, 6], [2, -9, 8, 1]]),
        "j": torch.tensor([2, -2, 3, -3]),
        "i32": torch.tensor([3, -1, 4, 0], dtype=torch.int32),
        "rows": torch.tensor([2, 0, 2, 1, 0]),
        "signed": torch.tensor([-1, 0, -3, 2, 1]),
        "perm": torch.tensor([2, 0]),
        "pick": torch.tensor([[3, 0], [1, 1], [2, 3]]),
        "labels": torch.tensor([3, 0, 1]),
        "gaps": torch.tensor([3, -100, 1]),
        "pixels": torch.tensor([[0, 2, -100, 1], [1, 1, 2, 0]]),
        "mask": torch.tensor([[1, 0, 1, 1], [0, 0, 1, 0], [1, 1, 0, 1]]).bool(),
        "visible": torch.tensor([[1, 1, 1, 1, 0, 0], [1, 0, 1, 1, 1, 1]]).bool(),
    }


TENSORS = _tensors()


class _Case(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.names = list(inspect.signature(function).parameters)
        for name in self.names:
            tensor = TENSORS[name].clone()
            setattr(self, name, torch.nn.Parameter(tensor) if tensor.is_floating_point() else torch.nn.Buffer(tensor))

    def forward(self):
        results = self.function(*(getattr(self, name) for name in self.names))
        return results if isinstance(results, list | tuple) else [results]


class _Bundle(torch.nn.Module):
    def __init__(self, cases):
        super().__init__()
        self.offset = torch.nn.Parameter(torch.zeros(1))  # Something to train, whatever the cases.
        self.cases = torch.nn.ModuleDict(
            {f"case_{name}": case if isinstance(case, torch.nn.Module) else _Case(case) for name, case in cases.items()}
        )

    def forward(self, row):
        outputs, loss = {}, (row + self.offset).sum()
        for name, case in self.cases.items():
            for place, result in enumerate(case()):
                flat = outputs[f"cases.{name}.{place}"] = result.reshape(1, -1)
                if flat.is_floating_point():
                    # Unequal weights show a gradient that reaches the wrong element.
                    loss = loss + (flat * torch.arange(1, flat.numel() + 1).cos()).sum()
        return outputs | {"loss": loss}


def _reference(model):
    torch.set_default_dtype(torch.float64)
    try:
        outputs = model.double()(torch.zeros(1))
        outputs["loss"].backward()
    finally:
        torch.set_default_dtype(torch.float32)
    expected = {f"output/{name}": value.detach()[None] for name, value in outputs.items()}
    for name, weight in model.named_parameters():
        expected[f"gradient/{name}"] = torch.zeros_like(weight) if weight.grad is None else weight.grad
    return {name: tensor.numpy(force=True) for name, tensor in expected.items()}


class Comparison:
    def __init__(self, cases, folder):
        model = _Bundle(cases)
        epl.init()
        epl.export(model, {"row": torch.zeros(1)}, torch.optim.SGD(model.parameters(), 0.1), folder)
        source, files = folder / "model.mlir", (folder / "weights.safetensors", {"row": np.zeros(1, np.float32)})
        self.got = interpret(differentiate(source, folder / "global.mlir"), *files)
        self.got |= interpret(source, *files, function="evaluate")
        self.expected = _reference(model)

    def check(self, case, tolerance=2e-6):
        names = [name for name in self.expected if f"/cases.case_{case}." in name]
        assert names
        for name in names:
            expected = self.expected[name]
            # A weight that the loss does not depend on has no gradient.
            got = self.got.get(name, np.zeros_like(expected)) if name.startswith("gradient/") else self.got[name]
            assert (got.dtype.kind == "f") == (expected.dtype.kind == "f"), name
            # The module's constants are rounded to float32.
            np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance, err_msg=name)
