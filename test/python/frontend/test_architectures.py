"""A seeded dozen of Transformers' architectures, by the benchmark that tries them all."""

import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))
from architectures import architectures, judge

DOZEN = architectures()[:12]


@pytest.mark.filterwarnings("ignore")
def test_none_differs_from_pytorch_and_most_are_equal():
    results = {name: judge(name) for name in DOZEN}
    verdicts = [verdict for verdict, _ in results.values()]
    assert "different" not in verdicts, results
    assert verdicts.count("equal") >= 10, results
