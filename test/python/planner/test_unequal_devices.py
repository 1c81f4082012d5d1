"""Fast devices get more of the work, and the step stays that of one device."""

import dataclasses
import random
import re

import pytest
from memory.comparison import check_executable, check_interpreted
from numerics.fuzz import seeds
from numerics.networks.layers import RandomNetwork
from numerics.networks.plans import Plan, random_plan
from numerics.networks.reference import Reference

from planner.clusters import device, host, option, plan, save
from support import tools

FAST_AND_SLOW = host(device(), device(speed=0.5))


def test_replicas_take_micro_batches_by_their_speed(saved_stack, tmp_path):
    source, options = saved_stack(batch=48, layers=4, width=32), f"devices=2 {save(tmp_path, FAST_AND_SLOW)}"
    balanced, remarks = plan(source, options)
    even, _ = plan(source, f"{options} pipeline.num_micro_batch=3 pipeline.replica_shares=3,3")
    assert option(balanced, "pipeline.replica_shares") == "4,2"
    assert "pipeline.replica_shares=4,2" in remarks
    # Each replica still does the whole update.
    assert even["step_seconds"] / balanced["step_seconds"] == pytest.approx(1.5, rel=0.03)


def test_costly_micro_batches_are_shared_coarsely(saved_stack, tmp_path):
    source = saved_stack(batch=128, layers=4, width=32)
    free, _ = plan(source, f"devices=2 {save(tmp_path, FAST_AND_SLOW)}")
    slow_launches = FAST_AND_SLOW.replace("count: 1 }", "launch_seconds: 1e-5 }")
    costly, _ = plan(source, f"devices=2 {save(tmp_path, slow_launches)}")
    assert option(free, "pipeline.replica_shares") == "11,5"
    assert option(costly, "pipeline.replica_shares") == "3,1"


def test_zero_v1_keeps_the_shares_even(saved_stack, tmp_path):
    options = f"devices=2 pipeline.num_micro_batch=3 zero.level=v1 {save(tmp_path, FAST_AND_SLOW)}"
    report, remarks = plan(saved_stack(batch=48, layers=4, width=32), options)
    assert option(report, "pipeline.replica_shares") is None
    assert "the replicas take equal shares" in remarks


def test_micro_batches_that_would_change_the_step_are_not_added(saved_stack, tmp_path):
    options = f"devices=2 communication.gradients_reduce_method=sum {save(tmp_path, FAST_AND_SLOW)}"
    assert plan(saved_stack(batch=48, layers=4, width=32), options)[0]["mesh"]["micro_batches"] == 1


def test_a_remedy_for_memory_may_give_up_the_shares(saved_stack, tmp_path):
    source, options = saved_stack(batch=12, layers=24, width=64), f"devices=2 {save(tmp_path, FAST_AND_SLOW)}"
    options += " communication.max_splits=24"
    options += f" cluster.memory_limit={int(0.8 * plan(source, options)[0]['stages'][0]['memory']['peak'])}"
    with pytest.raises(tools.ToolError) as error:
        plan(source, options)
    [remedy] = re.findall(r"note: (zero.*) would fit", error.value.stderr)
    assert option(plan(source, f"{options} {remedy}")[0], "pipeline.replica_shares") is None


def test_stages_take_layers_by_their_speed(saved_stack, tmp_path):
    options = f"pipeline.num_stages=2 pipeline.num_micro_batch=8 {save(tmp_path, FAST_AND_SLOW)}"
    first, second = plan(saved_stack(batch=64, layers=12, width=64), options)[0]["stages"]
    assert first["memory"]["weights"] == pytest.approx(2 * second["memory"]["weights"], rel=0.01)


def test_the_first_stage_gets_the_larger_memory_and_the_layers_that_overflow(saved_stack, tmp_path):
    source, options = saved_stack(batch=8, layers=12, width=64), "pipeline.num_stages=2 pipeline.num_micro_batch=2"
    small = int(
        0.7 * plan(source, f"{options} {save(tmp_path, host(device(count=2)))}")[0]["stages"][1]["memory"]["peak"]
    )
    report, _ = plan(source, f"{options} {save(tmp_path, host(device(memory=small), device()))}")
    assert option(report, "cluster.placement") == "1,0"
    assert 0.6 * small < report["stages"][1]["memory"]["peak"] <= small


def with_random_shares(rng, batch, max_devices):
    plans = (random_plan(rng, batch, max_devices) for _ in range(1000))
    # A lone `replicate` scope only adds replicas.
    even = next(each for each in plans if each.data > 1 and each.micro > 1 and len(each.scopes) != 1)
    shares = [1] * even.data
    for _ in range(even.data * (even.micro - 1)):
        shares[rng.choice([0, 0, *range(even.data)])] += 1
    rng.shuffle(shares)
    more = rng.choice(["", "zero.level=v0", "gradient_checkpoint.type=auto"])
    placement = rng.sample(range(even.devices), even.devices)
    lists = f"pipeline.replica_shares={','.join(map(str, shares))} cluster.placement={','.join(map(str, placement))}"
    print(even, lists, more)
    return dataclasses.replace(even, more=f"{lists} {more}")


@pytest.mark.parametrize("seed", seeds(6))
def test_any_shares_keep_the_step(tmp_path, seed):
    rng = random.Random(f"shares {seed}")
    reference = Reference(RandomNetwork(4000 + seed, depth=4), tmp_path)
    (check_executable if seed % 3 == 0 else check_interpreted)(
        reference, with_random_shares(rng, reference.network.batch, 6 if seed % 3 == 0 else 64)
    )


def test_a_balanced_executable_keeps_the_step(tmp_path):
    reference = Reference(RandomNetwork(4100, depth=4), tmp_path)
    check_executable(reference, Plan(data=2, micro=3, more=f"zero.level=v0 {save(tmp_path, FAST_AND_SLOW)}"))
    assert "replica_shares" in (tmp_path / "parallel.mlir").read_text()
