"""Random models under random layouts and memory options compute the step of the global program."""

import dataclasses
import random

import pytest
from numerics.fuzz import Recipe, random_model, seeds
from numerics.networks.layers import RandomNetwork
from numerics.networks.plans import random_plan, replicas_as_context
from numerics.networks.reference import Reference, assert_close

from memory.choices import random_options
from memory.comparison import check_executable, check_interpreted
from support import tools
from support.interpreter import interpret


def draw_plan(rng, network, rounds, max_devices=64):
    plan = random_plan(rng, network.batch, max_devices)
    if not network.convolves and rng.random() < 0.5:
        plan = replicas_as_context(plan)
    # The first steps of a dynamic scale may overflow, which the reference does not.
    options = random_options(rng, rounds).replace("amp.level=O1", "amp.loss_scale=64 amp.level=O1")
    plan = dataclasses.replace(plan, more=options)
    print(plan)
    return plan


@pytest.mark.parametrize("seed", seeds(12))
def test_any_options_keep_the_step(tmp_path, seed):
    rng = random.Random(f"options {seed}")
    reference = Reference(RandomNetwork(2000 + seed, depth=rng.randint(4, 6)), tmp_path)
    for rounds in (False, False, True):
        check_interpreted(reference, draw_plan(rng, reference.network, rounds))


@pytest.mark.parametrize("seed", seeds(8))
def test_any_operation_may_be_recomputed_and_sharded(tmp_path, seed):
    model = random_model(7000 + seed, Recipe(length=24, sizes=(2, 3, 4, 6, 7, 12)))
    source = model.save(tmp_path / "model.mlir")
    whole = interpret(tools.differentiate(source, tmp_path / "global.mlir"), model.weights, model.data, steps=2)
    options = f"devices=2 gradient_checkpoint.type=auto zero.level=v{seed % 3} offload.level={'v0' * (seed % 2)}"
    local = tools.parallelize(source, tmp_path / "parallel.mlir", options)
    assert_close(interpret(local, model.weights, model.data, steps=2), whole, 1e-6)
    tools.run("epl-translate", local, "--report=json")


@pytest.mark.parametrize("seed", seeds(4))
def test_executable_keeps_the_step(tmp_path, seed):
    rng = random.Random(f"executables {seed}")
    reference = Reference(RandomNetwork(3000 + seed, depth=4), tmp_path)
    check_executable(reference, draw_plan(rng, reference.network, rounds=seed % 2 == 1, max_devices=6))
