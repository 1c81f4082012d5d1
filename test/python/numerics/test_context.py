"""Context parallelism computes the step of one device, and gives each device its share of the work and the memory."""

import json
import random

import pytest
from memory.comparison import check_executable
from planner.clusters import device, host, plan, save

from numerics.fuzz import seeds
from numerics.networks.network import Network
from numerics.networks.plans import Plan, random_plan, with_context
from numerics.networks.reference import SEED, Reference, assert_close
from numerics.networks.sequences import MASKS, RandomSequence
from support import tools


@pytest.mark.parametrize("seed", seeds(len(MASKS)))
def test_every_mask_keeps_the_step(tmp_path, seed):
    rng = random.Random(f"context {seed}")
    network = RandomSequence(seed, MASKS[seed % len(MASKS)], time=rng.choice([7, 8, 12, 13]), depth=3)
    reference = Reference(network, tmp_path)
    # Five devices divide no number of heads, so they share the queries of each.
    for each in (Plan(context=5), Plan(context=8, micro=network.batch), with_context(rng, random_plan(rng, 12, 12))):
        print(each)
        reference.check_interpreted(each)


@pytest.mark.parametrize(
    ("mask", "plan"),
    [
        ("window", Plan(context=5, more="zero.level=v2")),
        ("segments", Plan(data=2, context=2, micro=6, more="gradient_checkpoint.type=auto")),
    ],
    ids=str,
)
def test_executable_keeps_the_step(tmp_path, mask, plan):
    reference = Reference(RandomSequence(100, mask, time=43, heads=1, depth=1), tmp_path)
    reference.check_executable(reference.compile(plan))


def test_the_library_calls_on_blocks_of_queries_pass_their_check(tmp_path):
    reference = Reference(RandomSequence(100, "causal", time=23, heads=1, depth=0), tmp_path)
    executable = check_executable(reference, Plan(context=5))
    passed = {line.split()[1] for line in tools.run(executable, "check").splitlines() if line.startswith("ok")}
    assert {"attention", "attention_grad"} <= passed


def decoder(batch, time):
    g = Network(batch, clip_norm=0.5)
    x = g.embed(g.indices("tokens", 31, time), 31, 32)
    for _ in range(2):
        q, k, v = (g.transpose(g.reshape(g.linear(x, 32), (batch, time, 2, 16)), [0, 2, 1, 3]) for _ in range(3))
        x += g.reshape(g.transpose(g.attention(q, k, v, 0.25, causal=True)[0], [0, 2, 1, 3]), x.shape)
        x += g.linear(g.dense(g.normalize(x), 128), 32)
    return g.finish(g.reduce("mean", g.class_losses(g.linear(x, 31), g.indices("labels", 31, time), flatten=True)))


def test_a_checkpoint_moves_between_layouts(tmp_path):
    network = decoder(batch=2, time=7)
    source, weights = network.model.save(tmp_path / "model.mlir"), network.model.weights
    layouts = ["devices=4 context.device_count=2 zero.level=v2", "", "context.device_count=3 zero.level=v1"]
    flags = ("--threads", 1, "--checkpoint-dir", tmp_path / "checkpoints")
    for steps, layout in enumerate(layouts, 1):
        executable = tools.build(source, tmp_path / f"model{steps}", layout)
        log, resumed = tools.train(executable, weights, network.model.data, steps, SEED, flags)
        assert [record["step"] for record in log] == [steps]
    _, expected = tools.train(tmp_path / "model2", weights, network.model.data, len(layouts), SEED)
    assert_close(resumed, expected, 1e-5, floor=0.1)


def test_a_device_has_its_share_of_work_and_memory(tmp_path):
    source = decoder(batch=1, time=4091).model.save(tmp_path / "model.mlir")

    def report(devices):
        local = tools.parallelize(source, tmp_path / "local.mlir", f"context.device_count={devices}")
        figures = json.loads(tools.run("epl-translate", local, "--report=json"))
        assert (figures["mesh"]["data"], figures["mesh"]["context"]) == (1, devices)
        return figures["stages"][0]

    whole = report(1)
    for devices in (2, 8):
        part = report(devices)
        assert part["flops"] == pytest.approx(whole["flops"] / devices, rel=0.01)
        assert part["memory"]["activations"] < 1.6 * whole["memory"]["activations"] / devices


def test_the_planner_divides_a_sequence_that_no_device_can_hold(tmp_path):
    source = decoder(batch=1, time=8192).model.save(tmp_path / "model.mlir")
    whole = plan(source, save(tmp_path, host(device())))[0]["stages"][0]["memory"]["peak"]
    cluster = save(tmp_path, host(device(memory=whole * 2 // 5, count=4)))
    assert plan(source, f"{cluster} auto.auto_parallel=true")[0]["mesh"]["context"] == 4


def test_a_dense_convolution_along_the_sequence_is_refused(tmp_path):
    g = Network(batch=2)
    x = g.transpose(g.dense(g.features("x", 12, 4), 16), [0, 2, 1])
    source = g.finish(g.reduce("mean", g.convolve(x, 16, 3))).model.save(tmp_path / "model.mlir")
    message = r"(?s)model.mlir:\d+.*nn.conv mixes the positions.*device_count=4 divides.*at least 4 channels or rows"
    with pytest.raises(tools.ToolError, match=message):
        tools.parallelize(source, tmp_path / "local.mlir", "context.device_count=4")
    tools.parallelize(source, tmp_path / "local.mlir", "context.device_count=2")
