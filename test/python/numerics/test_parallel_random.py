"""Random models under random meshes, scopes and schedules compute the step of the global program."""

import random

import pytest

from numerics.fuzz import Recipe, random_model, seeds
from numerics.networks.layers import RandomNetwork
from numerics.networks.plans import SCHEDULES, Plan, random_plan, with_context
from numerics.networks.reference import Reference, assert_close
from support import tools
from support.interpreter import interpret

PLANS_PER_NETWORK = 4


@pytest.mark.parametrize("seed", seeds(20))
def test_any_plan_keeps_the_step(tmp_path, seed):
    rng = random.Random(f"plans {seed}")
    reference = Reference(RandomNetwork(seed, depth=rng.randint(4, 6)), tmp_path)
    for number in range(PLANS_PER_NETWORK):
        if number == 0 and not reference.network.convolves:
            plan = with_context(rng, random_plan(rng, reference.network.batch, max_devices=16))
        else:
            plan = random_plan(rng, reference.network.batch)
        print(plan)
        reference.check_interpreted(plan)


@pytest.mark.parametrize("seed", seeds(15))
def test_any_operation_may_be_split(tmp_path, seed):
    """These graphs have no layers, but every operation, and some look along the batch."""
    model = random_model(6000 + seed, Recipe(length=16, sizes=(2, 3, 4, 6, 7, 12)))
    source = model.save(tmp_path / "model.mlir")
    whole = interpret(tools.differentiate(source, tmp_path / "global.mlir"), model.weights, model.data, steps=2)
    for plan in (Plan(split=2, sequence_parallel=seed % 2 == 1), Plan(data=2, split=3)):
        print(plan)
        local = tools.parallelize(source, tmp_path / "parallel.mlir", plan.options)
        assert_close(interpret(local, model.weights, model.data, steps=2), whole, 1e-6)


@pytest.mark.parametrize("seed", seeds(2 * len(SCHEDULES)))
def test_executable_keeps_the_step(tmp_path, seed):
    rng = random.Random(f"executables {seed}")
    reference = Reference(RandomNetwork(1000 + seed, depth=4), tmp_path)
    plans = (random_plan(rng, reference.network.batch, max_devices=6) for _ in range(1000))
    plan = next(plan for plan in plans if plan.devices > 1 and plan.schedule == SCHEDULES[seed % len(SCHEDULES)])
    print(plan)
    reference.check_executable(reference.compile(plan))
