"""The builder's page runs as it is printed. test/python/install trains examples/builder.py and examples/c_api."""

import re

import numpy as np

from support import tools


def test_the_docs_example_learns(examples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", (examples.parent / "docs/builder.md").read_text(), re.DOTALL)[1], {})
    x = np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32)
    executable = tools.build(tmp_path / "out/model.mlir", tmp_path / "model")
    log, _ = tools.train(executable, None, {"x": x, "y": x[:, :1]}, steps=100)
    assert log[-1]["loss"] < log[0]["loss"] / 10
