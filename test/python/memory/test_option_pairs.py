"""Every pair of option values, as executables, trains what one device does. Dropout is on throughout."""

import pytest
from numerics.networks.network import Network
from numerics.networks.plans import Plan
from numerics.networks.reference import Reference

from memory import choices
from memory.comparison import check_executable

ROWS = choices.covering_rows()
RECOMPUTE = "gradient_checkpoint.type=auto"


def language_model(wide=False):
    """It has a tied table, an untied one, experts, a weight of one number, and tensors smaller than any mesh."""
    g = Network(batch=12, clip_norm=1.0)
    time, width = 4, 8
    x = g.embed(g.indices("tokens", 13, time), 13, width)
    x += g.gather(g.new_weight(211, width, name="rare"), g.indices("rare_tokens", 211, time), 0)
    g.model.data["rare_tokens"][:, 0] = 7
    for layer in range(2):
        y = g.normalize(x)
        q, k, v = (g.transpose(g.reshape(g.linear(y, width), (12, time, 2, 4)), [0, 2, 1, 3]) for _ in range(3))
        y = g.reshape(g.transpose(g.attention(q, k, v, 0.5, causal=True)[0], [0, 2, 1, 3]), x.shape)
        x += g.dropout(g.linear(y, width), 0.25, 100 + layer)
        y = g.dropout(g.unary("gelu", g.linear(g.normalize(x), 16)), 0.25, 200 + layer)
        x = g.unary("checkpoint", x + g.linear(y, width))
    if wide:
        x += g.linear(g.dense(g.dense(x, 256), 256), width)
    x += g.mixture(g.normalize(x), g.softmax(g.linear(x, 6), 2), g.indices("experts", 6, time, 2), 4)
    gate = g.broadcast(g.reshape(g.unary("sigmoid", g.linear(x, 1)), (12, time)), x.shape, [0, 1])
    x = g.normalize(x) * gate * g.broadcast(g.new_weight(mean=1, fan_in=100), x.shape)
    losses = g.class_losses(g.project(x, g.read("table")), g.indices("labels", 13, time))
    return g.finish(g.masked_mean(losses, g.indices("mask", 3, time)))


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return Reference(language_model(), tmp_path_factory.mktemp("pairs"))


@pytest.fixture(scope="module")
def wide_reference(tmp_path_factory):
    return Reference(language_model(wide=True), tmp_path_factory.mktemp("wide"))


def test_the_rows_hold_every_pair():
    assert set().union(*map(choices.pairs_of, ROWS)) == choices.all_pairs()


@pytest.mark.parametrize("row", range(len(ROWS)))
def test_pairs(request, row):
    plan = choices.plan_of(ROWS[row])
    print(plan)
    if choices.FP8 in plan.more:
        # On one device, e5m2 alone costs a small bias a tenth of its movement.
        check_executable(request.getfixturevalue("wide_reference"), plan, rounding=0.25)
    else:
        check_executable(request.getfixturevalue("reference"), plan)


@pytest.mark.parametrize(
    "plan",
    [
        Plan(data=2, more=f"{RECOMPUTE} zero.level=v1 amp.level=O1 amp.loss_scale=128"),
        Plan(data=2, micro=3, more="amp.level=O1 amp.loss_scale=dynamic"),
        Plan(data=2, split=2, stages=2, micro=3, more=f"{RECOMPUTE} zero.level=v2 offload.level=v0"),
    ],
    ids=["recompute zero amp", "dynamic scale with accumulation", "everything in f32"],
)
def test_combinations_that_break_other_systems(reference, plan):
    check_executable(reference, plan)
