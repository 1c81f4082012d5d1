"""Mixtures of experts on emulated GPUs."""

import pytest
from memory.comparison import check_executable
from numerics.networks.mixtures import RandomMixture, small_mixture
from numerics.networks.plans import Plan
from numerics.networks.reference import Reference

from support import tools

BF16 = "amp.level=O1 amp.dtype=bf16"


@pytest.mark.parametrize(
    ("routing", "plan", "order"),
    [
        ("learned", Plan(), "forward"),
        ("all to one", Plan(data=4, more="expert.device_count=2 zero.level=v1"), "reverse"),
        ("by the data", Plan(data=2, stages=2, micro=3, more=f"expert.device_count=2 {BF16}"), "forward"),
    ],
    ids=str,
)
def test_mixtures_keep_the_step(tmp_path, monkeypatch, routing, plan, order):
    monkeypatch.setenv("EMULATED_ORDER", order)
    executable = check_executable(Reference(RandomMixture(100, routing, depth=1), tmp_path), plan)
    if plan.devices == 1:
        lines = tools.run(executable, "check").splitlines()
        assert {"grouped_matmul", "sort"} <= {line.split()[1] for line in lines if line.startswith("ok")}


def test_kernels_of_many_blocks_reach_the_last_real_row(tmp_path):
    plan = Plan(data=2, split=2, micro=2, more="expert.device_count=2 gradient_checkpoint.type=auto")
    check_executable(Reference(small_mixture(batch=128, used=7), tmp_path), plan)
