"""Optimizers whose step is traced, against PyTorch in float64: alone, with state, and under the layouts."""

import copy
import random

import own_optimizers as own
import pytest
import torch
from torch import nn, optim

import epl
from epl.pytorch.optimizers import members, read_optimizers
from epl.pytorch.state import State
from support import tools
from support.interpreter import interpret, section

ROWS = 12


class Net(nn.Module):
    """No size divides evenly. It has a weight of zeros, one of a single number, and one without a gradient."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(5, 14), nn.Tanh(), nn.Linear(14, 7), nn.Tanh(), nn.Linear(7, 3))
        nn.init.zeros_(self.layers[2].bias)
        self.gain, self.unused = nn.Parameter(torch.tensor(0.7)), nn.Parameter(torch.ones(3))

    def forward(self, x, y):
        return (self.layers(x) * self.gain - y).square().mean()


def on_all(kind, **settings):
    return lambda model: kind(model.parameters(), **settings)


def muon(model):
    matrices = [each for each in model.parameters() if each.dim() == 2]
    return [optim.Muon(matrices, 0.02), optim.AdamW([each for each in model.parameters() if each.dim() != 2], 0.01)]


def two_groups(model):
    first, *rest = model.parameters()
    return optim.RAdam([{"params": [first], "lr": 0.1, "weight_decay": 0.1}, {"params": rest}], 0.01, foreach=True)


OPTIMIZERS = {
    "Adadelta": on_all(optim.Adadelta),
    "Adafactor": on_all(optim.Adafactor, weight_decay=0.1),
    "Adagrad": on_all(optim.Adagrad, lr_decay=0.1, initial_accumulator_value=0.1),
    "Adamax": on_all(optim.Adamax),
    "ASGD": on_all(optim.ASGD, t0=3),
    "NAdam": on_all(optim.NAdam),
    "RAdam": two_groups,
    "Rprop": on_all(optim.Rprop),
    "Muon": muon,
    "AMSGrad": on_all(optim.Adam, amsgrad=True),
    "SGD": on_all(optim.SGD, lr=0.1, momentum=0.9, dampening=0.1),
    **{
        kind.__name__: on_all(kind)
        for kind in (own.Lion, own.Lamb, own.Lookahead, own.Normalized, own.Whitened, own.CautiousAdamW)
    },
}


class Run:
    """An optimizer that has taken `before` steps in PyTorch, exported, and what `steps` more do in float64."""

    def __init__(self, name, folder, before=0, steps=8, schedule=None):
        torch.manual_seed(0)
        epl.init()
        self.name, self.folder, self.steps, self.model = name, folder, steps, Net()
        self.data = {"x": torch.randn(ROWS * steps, 5), "y": torch.randn(ROWS * steps, 3)}
        self.optimizer = OPTIMIZERS[name](self.model)
        self.train(self.model, self.optimizer, before)
        self.twin = copy.deepcopy(self.model).double()
        self.theirs = OPTIMIZERS[name](self.twin)
        for ours, theirs in zip(members(self.optimizer), members(self.theirs), strict=True):
            theirs.load_state_dict(copy.deepcopy(ours.state_dict()))
            vars(theirs).update({key: each for key, each in vars(ours).items() if isinstance(each, float)})
        scheduler = schedule and schedule(self.optimizer)
        epl.export(self.model, self.batch(0), self.optimizer, folder, clip_norm=1.0, lr_scheduler=scheduler)
        self.train(self.twin, self.theirs, steps, schedule and schedule(self.theirs))

    def batch(self, step):
        return {name: column[step * ROWS : (step + 1) * ROWS] for name, column in self.data.items()}

    def train(self, model, optimizer, steps, scheduler=None):
        for step in range(steps):
            model.zero_grad()
            model(**{name: each.to(model.gain.dtype) for name, each in self.batch(step).items()}).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            for each in [*members(optimizer), *filter(None, [scheduler])]:
                each.step()

    def check(self, options="", compiled=False):
        local = tools.parallelize(self.folder / "model.mlir", self.folder / "local.mlir", options)
        files = self.folder / "weights.safetensors", {name: each.numpy() for name, each in self.data.items()}
        if compiled:
            executable = tools.translate(local, self.folder / "model")
            _, state = tools.train(executable, *files, self.steps, 0, ("--threads", 1))
        else:
            state = section(interpret(local, *files, steps=self.steps), "state")
        tolerance = 0.15 if self.name == "Muon" else 2e-4  # Muon iterates in bf16.
        for name, expected in self.twin.state_dict().items():
            moved = (expected - self.model.state_dict()[name]).norm()
            assert (torch.tensor(state[name]) - expected).norm() <= tolerance * moved, (name, options)
        return state


LAYOUTS = [
    "devices=3 zero.level=v1",
    "devices=4 split.device_count=2 zero.level=v2 pipeline.num_micro_batch=2",
    "devices=8 split.device_count=2 pipeline.num_stages=2 pipeline.num_micro_batch=3 zero.level=v0 offload.level=v0",
    "offload.level=v0",
]


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_it_trains_like_pytorch_under_zero_a_split_and_offload(name, tmp_path):
    run = Run(name, tmp_path)
    for options in LAYOUTS[1:3]:
        run.check(options)


@pytest.mark.parametrize("name", ["RAdam", "AMSGrad", "SGD", "Lookahead", "Normalized", "Whitened"])
def test_it_takes_over_with_its_state(name, tmp_path):
    Run(name, tmp_path, before=2, steps=5).check(LAYOUTS[1])


@pytest.mark.parametrize(("name", "layout"), [("Muon", 1), ("Adafactor", 0), ("Lamb", 3)])
def test_an_executable_does_the_same(name, layout, tmp_path):
    Run(name, tmp_path, before=2, steps=3).check(LAYOUTS[layout], compiled=True)


def test_a_scheduler_sets_the_rate_and_the_momentum(tmp_path):
    run = Run("NAdam", tmp_path, schedule=lambda optimizer: optim.lr_scheduler.OneCycleLR(optimizer, 0.05, 10))
    run.check(compiled=True)  # The interpreter keeps the base rate.


@pytest.mark.parametrize("name", ["Adafactor", "Lamb", "Muon"])
def test_the_state_returns_to_pytorch(name, tmp_path):
    run = Run(name, tmp_path, steps=3)
    saved = {key: torch.tensor(each).float() for key, each in run.check().items() if key.startswith("optimizer.")}
    updates = read_optimizers(run.optimizer, State(run.model), None, None)
    updates.trace(set(run.model.state_dict()) - {"unused"})
    states = updates.state_dict(saved, run.steps)
    for ours, theirs, state in zip(members(run.optimizer), members(run.theirs), members_of(states), strict=True):
        ours.load_state_dict(state)
        got, expected = (as_tensors(each.state_dict()["state"]) for each in (ours, theirs))
        torch.testing.assert_close(
            got, expected, rtol=0.05 if name == "Muon" else 1e-3, atol=2e-3 * (name == "Muon") + 1e-7
        )
    tensors, steps = updates.current_state()
    assert steps == run.steps
    torch.testing.assert_close(tensors, saved, check_dtype=False)


def members_of(states):
    return states if isinstance(states, list) else [states]


def as_tensors(state):
    return {(index, key): torch.as_tensor(each).double() for index, held in state.items() for key, each in held.items()}


def rule(update):
    return lambda model: type("Odd", (own.Rule,), {"update": staticmethod(update)})(model.parameters())


def grows(weight, gradient, state, group):
    state.setdefault("all", []).append(gradient.clone())


def loops(weight, gradient, state, group):
    while gradient.norm() > 1:
        gradient = gradient / 2
    weight.sub_(gradient)


UNTRACEABLE = {
    "LBFGS cannot be traced: it needs a closure": on_all(optim.LBFGS),
    "random number in Python": rule(lambda weight, gradient, *_: weight.sub_(gradient * random.random())),
    "linalg_svd.* is not supported": rule(lambda w, g, *_: w.sub_(torch.linalg.svd(g)[1].sum() if g.dim() == 2 else g)),
    "depends on the data": rule(lambda weight, gradient, *_: weight.sub_(gradient[gradient > 0].sum())),
    "must keep its form after the first step, but 'optimizer.*all": rule(grows),
    "loops of a fixed length": rule(loops),
    "changes its own 'lr'": rule(lambda weight, gradient, state, group: group.update(lr=group["lr"] / 2)),
    "needs a plain number": rule(lambda weight, gradient, *_: [1, 2][int(gradient.sum().item())]),
    "lists 'gain' twice": lambda model: [optim.SGD(model.parameters()), optim.Adagrad([model.gain])],
    "must be a torch.optim.Optimizer or a list": lambda model: [optim.SGD(model.parameters()), None],
}


@pytest.mark.parametrize("words", UNTRACEABLE)
def test_what_cannot_be_traced_is_named_and_leaves_the_optimizer_alone(words, tmp_path):
    epl.init()
    model = Net()
    optimizer = UNTRACEABLE[words](model)
    with pytest.raises(epl.ExportError, match=words):
        epl.export(model, {"x": torch.randn(ROWS, 5), "y": torch.randn(ROWS, 3)}, optimizer, tmp_path)
    assert isinstance(optimizer, list) or not optimizer.state
    assert not (tmp_path / "model.mlir").exists()
