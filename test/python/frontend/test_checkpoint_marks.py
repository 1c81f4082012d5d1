"""`epl.checkpoint`."""

import re

import pytest
import torch
from small_jobs import Job, assert_trains_like_pytorch

import epl


def used(self, x):
    return epl.checkpoint(self.dense(x).tanh()).sin().sum()


def dropped(self, x):
    hidden = self.dense(x).tanh()
    epl.checkpoint(hidden)
    return hidden.sin().sum()


def of_a_view_and_of_what_is_kept_anyway(self, x):
    for tensor in (x, self.dense.weight, x.argmax(1)):
        epl.checkpoint(tensor)
    view = self.dense(x).tanh()[:, 1:]
    epl.checkpoint(view)
    return view.sin().sum()


@pytest.mark.parametrize("forward", [used, dropped, of_a_view_and_of_what_is_kept_anyway])
def test_later_uses_see_the_mark(forward, tmp_path):
    text = assert_trains_like_pytorch(Job(forward), {"x": torch.randn(6, 4)}, tmp_path)
    [marked] = re.findall(r"(%\w+) = nn.checkpoint .*test_checkpoint_marks.py", text.split("function evaluate")[0])
    assert f"nn.sin {marked} " in text


def test_outside_an_export_it_returns_its_tensor():
    x = torch.ones(2)
    assert epl.checkpoint(x) is x
    with pytest.raises(epl.ExportError, match=r"test_checkpoint_marks\.py:\d+:1: epl\.checkpoint takes a tensor"):
        epl.checkpoint((x, x))
