"""Times the compiler on a model, and on one with ten times its layers."""

import statistics
import tempfile

from models import make_job
from running import build, children_seconds, exported, parallelize
from speed import LAYOUTS

from epl.builder import Model


def split_seconds(layers):
    """The CPU time of epl-opt for a residual perceptron, whose every layer could divide the whole stream."""
    model = Model()
    x = model.input("x", (8, 8))
    for layer in range(layers):
        weight = model.random_parameter(f"weight{layer}", (8, 8), deviation=0.01)
        x += (x @ weight + model.random_parameter(f"bias{layer}", (8,), deviation=0.01)).apply("tanh")
    model.output("loss", (x * x).reduce("mean"))
    model.optimizer("adam", lr=0.001)
    with tempfile.TemporaryDirectory() as folder:
        model.save(folder)
        start = children_seconds()
        parallelize(folder, "split.device_count=2")
        return children_seconds() - start


def median_seconds(name, layers):
    with exported(make_job(name, layers=layers)) as folder:
        return {key: statistics.median(build(folder, keys) for _ in range(3)) for key, (keys, _) in LAYOUTS.items()}


if __name__ == "__main__":
    print(f"perceptron split: {split_seconds(50):.1f} s at 50 layers, {split_seconds(500):.1f} s at 500", flush=True)
    for name in ("bert", "gpt2"):
        shallow, deep = median_seconds(name, 6), median_seconds(name, 60)
        for key in LAYOUTS:
            print(f"{name} {key}: {shallow[key]:.1f} s, {deep[key]:.1f} s, {deep[key] / shallow[key]:.1f}x", flush=True)
