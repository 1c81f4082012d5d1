"""Fixtures of the tests of `tools/dev`."""

import pytest
from checkout import Checkout


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)
