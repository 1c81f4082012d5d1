"""Fixtures of the examples' tests."""

from pathlib import Path

import pytest


@pytest.fixture
def examples(monkeypatch):
    """The folder of examples, whose modules can then be imported."""
    folder = Path(__file__).resolve().parents[3] / "examples"
    monkeypatch.syspath_prepend(folder)
    return folder
