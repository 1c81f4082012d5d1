"""Models that pipelines and shards easily get wrong, each in the interpreter and as an executable."""

import re

import numpy as np
import pytest

from numerics.networks.network import STEPS, Network
from numerics.networks.plans import SCHEDULES, Plan
from numerics.networks.reference import Reference
from support import tools
from support.interpreter import interpret, section

THREE_STAGES = ("replicate(1)",) * 3


def check(folder, network, plan):
    """Returns the global program's results, and the text of the local form."""
    reference = Reference(network, folder)
    local = reference.check_interpreted(plan)
    reference.check_executable(local)
    return reference.training, local.read_text()


def layers(g, x, count, width=6):
    for _ in range(count):
        g.boundary()
        x = g.dense(x, width)
    return x


def token_losses(g, x, classes=5, name="labels"):
    return g.class_losses(g.linear(x, classes), g.indices(name, classes, *x.shape[1:-1]))


def mask_with_counts(g, name, counts, time):
    """A mask whose equal runs of rows, the micro-batches, hold these many ones."""
    runs = [g.arrays.permutation(g.batch // len(counts) * time) < count for count in counts * STEPS]
    return g.input(name, np.reshape(runs, (-1, time)).astype(np.int64), g.batch)


def shard_of(text, name):
    """A parameter's dim, groups and size, or None."""
    match = re.search(rf"epl\.parameter @{name} .*shard \[(\d+), (\d+), (\d+)\]", text)
    return match and tuple(map(int, match.groups()))


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_fewer_micro_batches_than_stages(tmp_path, schedule):
    g = Network(batch=8)
    g.finish(g.reduce("mean", token_losses(g, layers(g, g.features("x", 6), 8))))
    check(tmp_path, g, Plan(stages=4, micro=2, schedule=schedule))


def test_a_value_that_skips_stages(tmp_path):
    g = Network(batch=8)
    first = g.dense(g.features("x", 6), 6)
    g.finish(g.reduce("mean", token_losses(g, layers(g, first, 3) * first)))
    check(tmp_path, g, Plan(scopes=("replicate(1)",) * 4, micro=4))


def test_a_gradient_that_is_a_forward_value_of_the_next_stage(tmp_path):
    g = Network(batch=8)
    x = g.dense(g.features("x", 6), 6)
    g.boundary()
    g.finish(g.reduce("sum", x * g.dense(g.features("y", 6), 6)))
    local = Reference(g, tmp_path).check_interpreted(Plan(scopes=("replicate(1)",) * 2, micro=4))
    # Waiting for it in the forward pass would stall the pipeline, and can close a circle.
    first_forward = local.read_text().split("epl.section ")[2]
    assert first_forward.startswith("forward")
    assert "epl.receive" not in first_forward


def test_integer_masks_that_cross_stages(tmp_path):
    g = Network(batch=8)
    x = g.dense(g.features("x", 4, 6), 6)
    # These depend on a weight, so that no later stage can compute them again from the data.
    choice = g.argmax(x, 2)
    narrow, flags = g.cast(g.binary("and", choice, 1), "i32"), g.compare("gt", choice, 1)
    x = g.keep_where(narrow, layers(g, x, 1), 0.5)
    losses = token_losses(g, g.keep_where(choice, layers(g, x, 1)))
    g.finish(g.reduce("mean", g.select(flags, losses, 0.0)))
    _, text = check(tmp_path, g, Plan(scopes=THREE_STAGES, micro=4))
    assert re.search(r"epl\.receive .*xi(1|32|64)>", text)


@pytest.mark.parametrize("scopes", [THREE_STAGES, ("split(2)", "replicate(1)", "split(3)")], ids=" ".join)
def test_a_tied_weight_counts_once_in_the_clipping_norm(tmp_path, scopes):
    g = Network(batch=8, clip_norm=0.05)
    x = layers(g, g.embed(g.indices("tokens", 11, 4), 11, 6), 2)
    g.finish(g.reduce("mean", g.class_losses(g.project(x, g.read("table")), g.indices("labels", 11, 4))))
    results, _ = check(tmp_path, g, Plan(scopes=scopes, micro=2))
    norm = np.sqrt(sum(np.sum(gradient**2) for gradient in section(results, "gradient").values()))
    assert results["output/grad_norm"][-1] == pytest.approx(norm)
    assert norm > 0.05


@pytest.mark.parametrize("plan", [Plan(micro=3), Plan(scopes=THREE_STAGES, micro=3), Plan(data=2, micro=3)], ids=str)
def test_a_masked_mean_over_10_100_and_0_tokens(tmp_path, plan):
    g = Network(batch=12)
    losses = token_losses(g, layers(g, g.dense(g.features("x", 25, 3), 6), 2))
    mask = mask_with_counts(g, "mask", [10, 100, 0], time=25)
    # No floor under the count: a mean of the micro-batches' means would divide by zero.
    weights = g.cast(mask, "f32")
    g.finish(g.reduce("sum", losses * weights) / g.reduce("sum", weights))
    check(tmp_path, g, plan)


def test_a_loss_that_sums_masked_means(tmp_path):
    g = Network(batch=12)
    x, means = g.dense(g.features("x", 25, 3), 6), []
    for index, counts in enumerate([[10, 100, 0], [0, 3, 70], [1, 0, 0]]):
        x = layers(g, x, 1) if index else x
        losses = token_losses(g, x, name=f"labels{index}")
        means.append(g.masked_mean(losses, mask_with_counts(g, f"mask{index}", counts, time=25)))
    g.finish(means[0] + means[1] * 0.5 + means[2] * 2)
    check(tmp_path, g, Plan(scopes=THREE_STAGES, micro=3))


def test_micro_batches_that_would_divide_nothing_are_refused(tmp_path):
    g = Network(batch=8)
    g.finish(g.reduce("mean", g.dense(g.softmax(g.features("x", 3), 0), 3)))
    with pytest.raises(tools.ToolError, match=r"error: nn\.softmax needs the whole batch"):
        tools.parallelize(g.model.save(tmp_path / "model.mlir"), tmp_path / "parallel.mlir", Plan(micro=4).options)


def classifier():
    g = Network(batch=8, clip_norm=1.0)
    x = g.dense(g.features("x", 6), 16)
    g.boundary()
    logits, labels = g.linear(x, 1009, name="head"), g.indices("labels", 1009)
    # The first and last classes, and those on both sides of the cuts into 2 and 3 parts.
    g.model.data["labels"][:8] = [0, 1008, 504, 505, 336, 337, 673, 674]
    return g.finish(g.reduce("mean", g.class_losses(logits, labels)), best=g.argmax(logits, 1))


HEAD_PLANS = [
    Plan(split=2),
    Plan(scopes=("replicate(2)", "split(3)"), micro=2),
    Plan(scopes=("replicate(4)", "split(4)"), colocate=True),
]


@pytest.mark.parametrize("plan", HEAD_PLANS, ids=str)
def test_1009_classes(tmp_path, plan):
    _, text = check(tmp_path, classifier(), plan)
    assert shard_of(text, "head") == (0, 1, 1009)


def test_a_vocabulary_of_50257(tmp_path):
    g = Network(batch=6, clip_norm=1.0)
    x = g.dense(g.embed(g.indices("tokens", 50257, 1), 50257, 4), 4)
    losses = g.class_losses(g.project(x, g.read("table")), g.indices("labels", 50257, 1))
    for name in ("tokens", "labels"):
        g.model.data[name][:4, 0] = [0, 25128, 25129, 50256]
    _, text = check(tmp_path, g.finish(g.reduce("mean", losses)), Plan(split=2))
    assert shard_of(text, "table") == (0, 1, 50257)


def test_a_label_out_of_range_under_a_split_head(tmp_path):
    model = classifier().model
    local = tools.parallelize(model.save(tmp_path / "model.mlir"), tmp_path / "parallel.mlir", Plan(split=2).options)
    assert shard_of(local.read_text(), "head") == (0, 1, 1009)
    executable = tools.translate(local, tmp_path / "model")
    # 1009 lies in the second device's padding, and the others in no device's part.
    for label in (1009, 5000, -1):
        model.data["labels"][3] = label
        with pytest.raises(tools.ToolError, match=rf"label {label} is outside \[0, 1009\)"):
            interpret(local, model.weights, model.data)
        with pytest.raises(tools.ToolError, match=rf"label {label}\b.*\b1009\b"):
            tools.train(executable, model.weights, model.data)
