"""auto.auto_parallel chooses what the user left open."""

import itertools
import re

import pytest
from memory.comparison import assert_same_training
from numerics.networks.network import STEPS, Network
from numerics.networks.plans import Plan
from numerics.networks.reference import SEED, Reference

from planner.clusters import device, host, option, plan, save
from planner.conftest import stack
from support import tools

AUTO = "auto.auto_parallel=true"


@pytest.mark.parametrize(
    ("sizes", "bandwidth"),
    [({"batch": 256, "width": 16}, 1e9), ({"batch": 16, "width": 256}, 1e7), ({"batch": 1, "width": 256}, 1e9)],
    ids=["large batch", "slow link", "one example"],
)
def test_the_choice_is_near_the_best_of_those_tried_by_hand(saved_stack, tmp_path, sizes, bandwidth):
    source, spec = saved_stack(layers=8, **sizes), save(tmp_path, host(device(count=4), bandwidth=bandwidth))
    seconds = []
    for split, stages, micro in itertools.product([1, 4], [1, 2, 4], [1, 8]):
        if 4 % (split * stages) == 0 and sizes["batch"] % (4 // split // stages * micro) == 0:
            options = Plan(data=4 // split // stages, split=split, stages=stages, micro=micro).options
            seconds.append(plan(source, f"{spec} {options}")[0]["step_seconds"])
    assert plan(source, f"{spec} {AUTO}")[0]["step_seconds"] <= 1.1 * min(seconds)


def test_the_printed_options_reproduce_the_choice(saved_stack, tmp_path):
    source, spec = saved_stack(batch=16, layers=8, width=128), save(tmp_path, host(device(count=4), bandwidth=1e8))
    chosen, remarks = plan(source, f"{spec} {AUTO}")
    assert "runner-up" in remarks
    [options] = re.findall(r"the best layout takes [^:]*: (.*)", remarks)
    assert plan(source, f"{spec} {options}")[0] == chosen


def test_what_the_user_fixed_is_kept(saved_stack, tmp_path):
    options = f"{save(tmp_path, host(device(count=8)))} {AUTO} devices=4 pipeline.num_stages=2 zero.level=v2"
    report, _ = plan(saved_stack(batch=64, layers=8, width=32), options)
    assert report["mesh"]["stages"] == 2
    assert report["mesh"]["data"] * report["mesh"]["split"] == 2
    assert option(report, "zero.level") == "v2"


def mixture(folder, batch, inner):
    g = Network(batch=batch)
    x = g.features("x", 1, 16)
    x = g.mixture(x, g.softmax(g.linear(x, 12), 2), g.indices("route", 12, 1, 2), inner)
    return g.finish(g.reduce("mean", x * x)).model.save(folder / "model.mlir")


def test_experts_are_divided_where_their_gradients_outweigh_their_rows(tmp_path):
    options = f"{save(tmp_path, host(device(count=4), bandwidth=1e7))} {AUTO} split.device_count=1"
    options += " pipeline.num_stages=1"
    chosen, remarks = plan(mixture(tmp_path, batch=64, inner=256), options)
    assert chosen["mesh"]["expert"] == 4
    assert re.search(r"the best layout takes .*expert.device_count=4", remarks)
    kept, _ = plan(tmp_path / "model.mlir", f"{options} expert.device_count=2")
    assert kept["mesh"]["expert"] == 2
    assert kept["step_seconds"] > chosen["step_seconds"]
    assert plan(mixture(tmp_path, batch=4096, inner=4), options)[0]["mesh"]["expert"] == 1


def test_dividing_the_experts_is_suggested_where_it_would_fit(tmp_path):
    source = mixture(tmp_path, batch=4, inner=256)
    limit = plan(source, "devices=4 expert.device_count=4")[0]["stages"][0]["memory"]["peak"]
    with pytest.raises(tools.ToolError, match=r"note: expert.device_count=4 would fit"):
        plan(source, f"devices=4 cluster.memory_limit={limit}")


def test_scopes_are_kept(tmp_path):
    source = tmp_path / "model.mlir"
    source.write_text(stack(batch=32, layers=4, width=32).text(("replicate(1)", "split(2)")))
    report, _ = plan(source, f"{save(tmp_path, host(device(count=6)))} {AUTO}")
    assert [stage["mesh"] for stage in report["stages"]] == [{"data": 2, "split": 1}, {"data": 2, "split": 2}]
    assert report["mesh"]["micro_batches"] > 1


def test_it_trains_in_half_the_memory_of_data_parallelism(tmp_path):
    """With no spec, so for this machine."""
    reference = Reference(stack(batch=16, layers=12, width=16, time=64), tmp_path)
    source = tmp_path / "model.mlir"
    limit = plan(source, "devices=2")[0]["stages"][0]["memory"]["peak"] // 2
    report, _ = plan(source, f"devices=2 {AUTO} cluster.memory_limit={limit}")
    assert max(stage["memory"]["peak"] for stage in report["stages"]) <= limit
    executable = tools.translate(tmp_path / "parallel.mlir", tmp_path / "model")
    log, saved = tools.train(executable, reference.weights, reference.data, STEPS, SEED)
    assert_same_training(reference, Plan(), [record["loss"] for record in log], saved)


def test_a_model_that_needs_its_whole_batch_gets_no_micro_batches(tmp_path):
    g = stack(batch=16, layers=4, width=128)
    g.lines = [
        line.replace("nn.tanh", "nn.softmax").replace(" : ", " axis 0 : ") if "nn.tanh" in line else line
        for line in g.lines
    ]
    report, _ = plan(
        g.model.save(tmp_path / "model.mlir"), f"{save(tmp_path, host(device(count=2), bandwidth=1e6))} {AUTO}"
    )
    assert report["mesh"]["micro_batches"] == 1


def test_when_nothing_fits_it_says_the_least_that_would(saved_stack, tmp_path):
    source = saved_stack(batch=16, layers=8, width=64)
    with pytest.raises(tools.ToolError, match="no layout fits: even in the leanest, a device") as error:
        plan(source, f"{save(tmp_path, host(device(memory=1000, count=2)))} {AUTO}")
    [least] = re.findall(r"\((\d+) bytes\)", error.value.stderr)
    report, _ = plan(source, f"{save(tmp_path, host(device(memory=least, count=2)))} {AUTO}")
    assert max(stage["memory"]["peak"] for stage in report["stages"]) <= int(least)


def test_scopes_that_do_not_divide_the_cluster_take_whole_replicas(tmp_path):
    source = tmp_path / "model.mlir"
    source.write_text(stack(batch=32, layers=4, width=32).text(("replicate(1)", "split(2)")))
    assert option(plan(source, f"{save(tmp_path, host(device(count=8)))} {AUTO}")[0], "devices") == "6"


def test_a_list_that_fits_only_some_meshes_is_kept(saved_stack, tmp_path):
    options = f"{save(tmp_path, host(device(count=2)))} {AUTO} pipeline.stage_speeds=2,1"
    assert plan(saved_stack(batch=64, layers=8, width=16), options)[0]["mesh"]["stages"] == 2


def test_too_many_devices_are_an_error(saved_stack):
    with pytest.raises(tools.ToolError, match=r"(?s)found no layout.*a job takes at most"):
        plan(saved_stack(batch=64, layers=2, width=16), f"{AUTO} cluster.spec=h100x8 devices=1000000000")
