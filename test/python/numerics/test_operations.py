"""Every operation: its value against PyTorch, its gradient against finite differences, and its compiled code."""

import re
from functools import cached_property
from pathlib import Path

import numpy as np
import pytest
import torch

from numerics.cases import FAMILIES
from numerics.cases.table import SEED, as_list
from support import tools
from support.interpreter import interpret, section

DIALECTS = Path(__file__).parents[3] / "dialects"
CASES = [pytest.param(family, case, id=case.name) for family, table in FAMILIES.items() for case in table.cases]
DIFFERENTIABLE = [param for param in CASES if param.values[1].trained]


class Runs:
    """The runs of one family's model, each made when a case first asks for it."""

    def __init__(self, table, folder):
        self.table, self.folder, self.model = table, folder, table.model()
        self.source = self.model.save(folder / "model.mlir")

    def interpret(self, path, changes=None):
        return interpret(path, self.model.weights | (changes or {}), self.model.data, seed=SEED)

    @cached_property
    def forward(self):
        return self.interpret(self.source)

    @cached_property
    def local(self):
        return tools.parallelize(self.source, self.folder / "local.mlir")

    @cached_property
    def step(self):
        return self.interpret(self.local)

    @cached_property
    def compiled(self):
        executable = tools.translate(self.local, self.folder / "model")
        return tools.train(executable, self.model.weights, self.model.data, seed=SEED, flags=("--threads", 2))[1]

    @cached_property
    def slopes(self):
        """For each weight, pairs of a random direction and the slope of its case's output along it.

        Cases are independent, so one pair of runs moves an operand of each.
        """
        rng, distance, slopes = np.random.default_rng(2), 1e-6, {}
        for position in 2 * list(range(max(len(case.trained) for case in self.table.cases))):
            moved = {case.trained[position]: case for case in self.table.cases if position < len(case.trained)}
            directions = {name: rng.normal(size=self.model.weights[name].shape) for name in moved}
            ahead, behind = (
                self.interpret(
                    self.source, {n: np.asarray(self.model.weights[n] + h * d) for n, d in directions.items()}
                )
                for h in (distance, -distance)
            )
            for name, case in moved.items():
                [change] = ahead[f"output/{case.name}"] - behind[f"output/{case.name}"]
                slopes.setdefault(name, []).append((directions[name], change / (2 * distance)))
        return slopes


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return {family: Runs(table, tmp_path_factory.mktemp(family)) for family, table in FAMILIES.items()}


def results_of(case, state):
    return [state[name] for name in sorted(state) if name.startswith(f"{case.name}.out")]


def assert_close(actual, expected, rtol, atol):
    """Integers must be equal."""
    assert actual.shape == expected.shape
    if actual.dtype.kind == "f":
        with np.errstate(over="ignore"):
            np.testing.assert_allclose(actual, expected.astype(actual.dtype), rtol, atol)
    else:
        np.testing.assert_array_equal(actual, expected)


def test_every_operation_has_a_case():
    text = "".join(path.read_text() for path in (DIALECTS / "NN").glob("*.td"))
    declared = set(re.findall(r'def NN_\w+Op\s*:\s*\w+<"(\w+)"', text))
    assert len(declared) == len(re.findall(r"\bdef \w+Op\b", text))
    used = set(re.findall(r"= nn\.(\w+)", "".join(table.model().text() for table in FAMILIES.values())))
    assert used == declared


@pytest.mark.parametrize(("family", "case"), CASES)
def test_interpreter_matches_pytorch(runs, family, case):
    operands = [
        torch.tensor(operand, dtype=torch.float64 if operand.dtype.kind == "f" else None) for operand in case.operands
    ]
    actual = results_of(case, section(runs[family].forward, "state"))
    for result, expected in zip(actual, as_list(case.reference(*operands)), strict=True):
        assert_close(result, np.asarray(expected), rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize(("family", "case"), CASES)
def test_passes_keep_the_value(runs, family, case):
    before, after = (results_of(case, section(run, "state")) for run in (runs[family].forward, runs[family].step))
    for actual, expected in zip(after, before, strict=True):
        # The constants of a decomposition are rounded to f32.
        assert_close(actual, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(("family", "case"), DIFFERENTIABLE)
def test_gradient_matches_finite_differences(runs, family, case):
    for name in case.trained:
        # A weight that the loss does not depend on has no gradient.
        gradient = runs[family].step.get(f"gradient/{name}", 0)
        for direction, slope in runs[family].slopes[name]:
            assert np.sum(gradient * direction) == pytest.approx(slope, abs=2e-6 * (np.linalg.norm(gradient) + 0.1)), (
                name
            )


@pytest.mark.parametrize(("family", "case"), CASES)
def test_executable_matches_interpreter(runs, family, case):
    state, saved = section(runs[family].step, "state"), runs[family].compiled
    for actual, expected in zip(results_of(case, saved), results_of(case, state), strict=True):
        assert_close(actual, expected, rtol=1e-5, atol=1e-5)
    for name in case.trained:
        assert_close(saved[name], state[name], rtol=1e-5, atol=2e-5)
