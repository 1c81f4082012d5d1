"""Reads the regions of an exported model."""

import re
from typing import NamedTuple

import torch.nn.functional as F
from small_jobs import export
from torch import nn

from support.tools import run


class Chain(nn.Module):
    """Layers in a row, or joined by a function of them and the input, under a loss of the model's own."""

    def __init__(self, *layers, function=None):
        super().__init__()
        self.net = nn.Sequential(*layers)
        self.function = function

    def forward(self, x):
        return F.softplus(self.function(self.net, x) if self.function else self.net(x)).mean()


def dense():
    return nn.Linear(4, 4, bias=False)


def built(scope, make=dense):
    with scope:
        return make()


class Stage(NamedTuple):
    scope: str
    weights: list[str]
    body: str


def parse(text):
    """The stages of the training function, and those of the evaluation function."""
    region = r'^ {6}(?:%\S+ = )?epl\.((?:replicate|split)\(\d+\)(?: name "\w+")?)[^\n]*\{\n(.*?)^ {6}\}'
    return [
        [
            Stage(scope, re.findall(r'epl\.read @"?([\w.]+)', body), body)
            for scope, body in re.findall(region, function, re.MULTILINE | re.DOTALL)
        ]
        for function in text.split("epl.function")[1:]
    ]


def stages(model, folder, batch=None):
    """The training function's stages, which the compiler has parsed and the evaluation function has too."""
    export(model, folder, batch)
    train, evaluate = parse(run("epl-opt", folder / "model.mlir"))
    assert [stage.scope for stage in train] == [stage.scope for stage in evaluate]
    return train


def layout(model, folder):
    """Each stage's scope, followed by the numbers of the layers of a `Chain` whose weights it reads."""
    return [" ".join([stage.scope, *(name.split(".")[1] for name in stage.weights)]) for stage in stages(model, folder)]
