"""The hand-written model trains from its own initialisers."""

import numpy as np

from support.tools import build, train


def test_the_mlp_trains_with_no_weights_file(examples, tmp_path):
    random = np.random.default_rng(0)
    centres, label = random.normal(size=(10, 64)), random.integers(10, size=2500)
    x = (centres[label] + random.normal(size=(2500, 64))).astype(np.float32)

    executable = build(examples / "mlp.mlir", tmp_path / "mlp")
    steps, state = train(executable, None, {"x": x[:2000], "label": label[:2000]}, steps=60)

    assert steps[0]["loss"] > 2 > 0.1 > steps[-1]["loss"]
    logits = np.maximum(x[2000:] @ state["w1"] + state["b1"], 0) @ state["w2"]
    assert np.mean(logits.argmax(1) == label[2000:]) > 0.98
