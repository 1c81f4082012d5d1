"""Context parallelism on emulated GPUs, by each of attention's algorithms."""

import pytest
from memory.comparison import check_executable
from numerics.networks.plans import Plan
from numerics.networks.reference import Reference
from numerics.networks.sequences import RandomSequence

from support import tools

BF16 = "amp.level=O1 amp.dtype=bf16"


@pytest.mark.parametrize(
    ("mask", "plan", "order"),
    [
        ("window", Plan(context=5), "forward"),
        ("segments", Plan(context=5, more=f"{BF16} zero.level=v1"), "reverse"),
        ("causal", Plan(context=2, stages=2, micro=2, more=f"{BF16} gradient_checkpoint.type=auto"), "forward"),
    ],
    ids=str,
)
def test_sequences_keep_the_step(tmp_path, monkeypatch, mask, plan, order):
    monkeypatch.setenv("EMULATED_ORDER", order)
    reference = Reference(RandomSequence(100, mask, time=23, heads=1, depth=0), tmp_path)
    executable = check_executable(reference, plan)
    if plan.stages == 1:
        passed = {line.split()[1] for line in tools.run(executable, "check").splitlines() if line.startswith("ok")}
        assert {"attention", "attention_grad"} <= passed
