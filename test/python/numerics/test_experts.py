"""Mixtures of experts compute the step of one device, however their rows are routed and their experts divided."""

import json
import random

import numpy as np
import pytest
from memory.choices import random_options
from memory.comparison import check_executable, check_interpreted

from numerics.fuzz import seeds
from numerics.networks.mixtures import EXPERTS, ROUTINGS, RandomMixture, random_expert_plan, small_mixture
from numerics.networks.network import Network
from numerics.networks.plans import Plan, random_plan
from numerics.networks.reference import SEED, Reference, assert_close
from support import tools


@pytest.mark.parametrize("seed", seeds(3))
def test_any_plan_keeps_the_step(tmp_path, seed):
    rng, routing = random.Random(f"experts {seed}"), ROUTINGS[seed % 3]
    reference = Reference(RandomMixture(seed, routing), tmp_path)
    batch = reference.network.batch
    for plan in (random_plan(rng, batch), random_expert_plan(rng, batch)):
        print(plan)
        reference.check_interpreted(plan)
    for rounds in (False, routing != "learned"):
        options = random_options(rng, rounds).replace("amp.level=O1", "amp.loss_scale=64 amp.level=O1")
        plan = random_expert_plan(rng, batch, options)
        print(plan)
        check_interpreted(reference, plan)


@pytest.mark.parametrize(
    ("routing", "plan"),
    [
        ("learned", Plan(data=3, more="expert.device_count=3 gradient_checkpoint.type=auto")),
        ("all to one", Plan(data=4, micro=3, more="expert.device_count=2 zero.level=v2")),
        ("by the data", Plan(data=2, stages=2, micro=3, schedule="ZeroBubble", more="expert.device_count=2")),
    ],
    ids=str,
)
def test_executable_keeps_the_step(tmp_path, routing, plan):
    check_executable(Reference(RandomMixture(100, routing), tmp_path), plan)


def test_kernels_of_many_tasks_reach_the_last_real_row(tmp_path):
    check_executable(Reference(small_mixture(batch=256, used=7), tmp_path), Plan(data=2, more="expert.device_count=2"))


def test_a_checkpoint_moves_between_layouts(tmp_path):
    network = small_mixture()
    source, weights = network.model.save(tmp_path / "model.mlir"), network.model.weights
    layouts = [
        "devices=4 expert.device_count=2 zero.level=v2",
        "devices=2 zero.level=v1",
        "devices=4 expert.device_count=2 split.device_count=2",
        "",
    ]
    flags = ("--threads", 1, "--checkpoint-dir", tmp_path / "checkpoints")
    for steps, layout in enumerate(layouts, 1):
        executable = tools.build(source, tmp_path / f"model{steps}", layout)
        log, resumed = tools.train(executable, weights, network.model.data, steps, SEED, flags)
        assert [record["step"] for record in log] == [steps]
    _, expected = tools.train(executable, weights, network.model.data, len(layouts), SEED)
    assert_close(resumed, expected, 1e-5, floor=0.1)


def test_the_report_has_the_worst_case_and_the_even_traffic(tmp_path):
    source = small_mixture(batch=512).model.save(tmp_path / "model.mlir")

    def report(devices):
        local = tools.parallelize(source, tmp_path / "local.mlir", f"devices=4 expert.device_count={devices}")
        return json.loads(tools.run("epl-translate", local, "--report=json"))

    whole, divided = report(1), report(4)
    assert (whole["mesh"]["expert"], divided["mesh"]["expert"]) == (1, 4)
    [whole], [divided] = whole["stages"], divided["stages"]
    rows, experts = 512 // 4 * 4 * 2, EXPERTS * 3 * 8 * 16 * 4
    assert whole["memory"]["weights"] - divided["memory"]["weights"] == experts * 3 // 4
    # The gate's and the value's hidden units, for the rows of all four devices.
    assert divided["memory"]["activations"] > 4 * rows * 2 * 16 * 4 > whole["memory"]["activations"] / 2
    # Rows go out and back in each pass, and the experts' gradients stay where they are.
    expected = whole["sent_bytes"] + (4 * rows * 8 * 4 - 2 * experts) * 3 / 4
    assert divided["sent_bytes"] == pytest.approx(expected, rel=0.01)


def test_an_expert_that_does_not_exist_is_named(tmp_path):
    g = Network(batch=2)
    y = g.grouped_matmul(g.features("x", 4), g.new_weight(3, 4, 5), g.input("route", np.array([1, 3])))
    network = g.finish(g.reduce("mean", y))
    executable = tools.build(network.model.save(tmp_path / "model.mlir"), tmp_path / "model")
    data = {name: column[:2] for name, column in network.model.data.items()}
    with pytest.raises(tools.ToolError, match=r"model.mlir:\d+: expert 3 is out of range in step 1"):
        tools.train(executable, network.model.weights, data)
