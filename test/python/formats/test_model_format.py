"""Files of each released format version keep compiling, and keep their meaning.

A sample never changes; a new version adds a folder. `every_operation` is written by hand, and `exported` by
`epl.export`. The losses in `expected.json` are those of the same computation in PyTorch, in float64.
"""

import json
from pathlib import Path

import pytest

from epl import _core
from support import tools

HERE = Path(__file__).parent
SAMPLES = sorted(model.parent for model in HERE.glob("v*/*/model.mlir"))


def test_every_version_has_samples():
    assert {sample.parent.name for sample in SAMPLES} == {f"v{n + 1}" for n in range(_core.format_version())}


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: str(sample.relative_to(HERE)))
def test_sample_gives_its_recorded_losses(sample, tmp_path):
    expected = json.loads((sample / "expected.json").read_text())
    files = sample / "weights.safetensors", sample / "data.safetensors"
    executable = tools.build(sample / "model.mlir", tmp_path / "model")
    log, _ = tools.train(executable, *files, steps=len(expected["losses"]))
    assert [record["loss"] for record in log] == pytest.approx(expected["losses"], rel=2e-5)
    assert tools.evaluate(executable, *files)["loss"] == pytest.approx(expected["evaluation_loss"], rel=2e-5)
