"""Compares a model's parallel forms with its global program in the interpreter."""

from functools import cached_property

import numpy as np

from numerics.networks.network import STEPS
from support import tools
from support.interpreter import interpret, section

SEED = 3
GLOBAL_PASSES = ("--epl-derive-evaluation", "--epl-mask-padding", "--epl-differentiate")


def assert_close(actual, expected, tolerance, floor=1.0):
    """Compares dicts of arrays. Errors count against a tensor's largest element; integers must be equal."""
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        assert np.isfinite(array).all(), name
        assert np.shape(actual[name]) == np.shape(array), name
        bound = tolerance * (np.abs(array).max() + floor) if array.dtype.kind == "f" else 0
        if not (np.abs(np.subtract(actual[name], array, dtype=float)) <= bound).all():
            np.testing.assert_allclose(actual[name], array, rtol=0, atol=bound, err_msg=name)


class Reference:
    def __init__(self, network, folder):
        self.network, self.folder = network, folder
        self.weights = tools.as_file(network.model.weights, folder / "weights.safetensors")
        self.data = tools.as_file(network.model.data, folder / "data.safetensors")
        self.whole = folder / "global.mlir"
        tools.run("epl-opt", network.model.save(folder / "model.mlir"), *GLOBAL_PASSES, "-o", self.whole)
        self.training = self.run(self.whole)

    def run(self, path, function="train", valid_rows=None):
        return interpret(path, self.weights, self.data, function, STEPS, SEED, valid_rows)

    @cached_property
    def evaluation(self):
        return self.evaluate(self.whole)

    def evaluate(self, path):
        """On short batches. The parts of totals are left out, as they depend on how the model was simplified."""
        outputs = section(self.run(path, "evaluate", self.network.batch - 5), "output")
        return {name: value for name, value in outputs.items() if not name.startswith("epl.part.")}

    @cached_property
    def prediction(self):
        return section(self.run(self.whole, "predict"), "output")

    def compile(self, plan):
        source = self.folder / "planned.mlir"
        source.write_text(self.network.text(plan.scopes))
        local = tools.parallelize(source, self.folder / "parallel.mlir", plan.options)
        text = local.read_text()
        assert text.count("epl.function train") == len(plan.widths)
        assert ("epl.accumulate" in text) == (plan.micro > 1)
        return local

    def check_interpreted(self, plan):
        """Returns the local form."""
        local = self.compile(plan)
        assert_close(self.run(local), self.training, 1e-6, floor=0.1)
        assert_close(self.evaluate(local), self.evaluation, 1e-6)
        if len(self.network.outputs) > 1:
            assert_close(section(self.run(local, "predict"), "output"), self.prediction, 1e-6)
        return local

    def check_executable(self, local):
        executable, flags = tools.translate(local, self.folder / "model"), ("--threads", 1)
        log, saved = tools.train(executable, self.weights, self.data, STEPS, SEED, flags)
        outputs, state = section(self.training, "output"), section(self.training, "state")
        assert_close({name: [record[name] for record in log] for name in outputs}, outputs, 1e-4)
        start = self.network.model.weights
        actual, expected = ({name: end[name] - start[name] for name in start} for end in (saved, state))
        assert_close(actual, expected, 5e-4, floor=0.004)
        rows = slice(self.network.batch, 2 * self.network.batch - 5)
        data = {name: column[rows] for name, column in self.network.model.data.items()}
        loss = self.evaluation["loss"][1]
        assert_close({"loss": tools.evaluate(executable, self.weights, data, flags)["loss"]}, {"loss": loss}, 1e-4)
