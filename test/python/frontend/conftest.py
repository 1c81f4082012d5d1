"""Fixtures of the frontend's tests."""

import pytest
import torch
from op_cases import Comparison

import epl


@pytest.fixture(autouse=True)
def fresh_start():
    epl.init()
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def comparison(request, tmp_path_factory):
    """The test module's `CASES`, exported and run once."""
    return Comparison(request.module.CASES, tmp_path_factory.mktemp("cases"))
