"""The annotated examples learn."""

import re
import sys

import pytest

from support.tools import run


@pytest.mark.parametrize("name", ["pipeline_bert", "wide_classifier", "experts"])
def test_the_loss_falls(name, examples):
    output = run(sys.executable, examples / f"{name}.py")
    first, last = re.fullmatch(r"Loss: (\S+) at the first step, (\S+) at the last", output.splitlines()[-1]).groups()
    assert float(last) < float(first) / 2
