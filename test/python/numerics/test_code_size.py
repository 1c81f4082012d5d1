"""Nothing is unrolled over devices or micro-batches, so more of either makes no larger program."""

from dataclasses import replace

import pytest

from numerics.networks.network import Network
from numerics.networks.plans import Plan
from support import tools

BASE = Plan(data=2, split=2, stages=2, micro=4)
LARGER = {
    "2048 devices as replicas": replace(BASE, data=512),
    "2048 devices along each axis but stages": replace(BASE, data=128, split=8),
    "512 micro-batches": replace(BASE, micro=512),
}


def sizes(folder, plan):
    """The bytes of the local form and of the executable."""
    g = Network(batch=4096, clip_norm=1.0)
    x = g.embed(g.indices("tokens", 1009, 2), 1009, 16)
    for layer in range(4):
        x = x + g.dropout(g.linear(g.unary("gelu", g.linear(g.normalize(x), 64)), 16), 0.1, layer)
    losses = g.class_losses(g.linear(x, 1009), g.indices("labels", 1009, 2))
    g.finish(g.masked_mean(losses, g.indices("mask", 2, 2)))
    local = tools.parallelize(g.model.save(folder / "model.mlir"), folder / "parallel.mlir", plan.options)
    return {path.name: path.stat().st_size for path in (local, tools.translate(local, folder / "model"))}


@pytest.fixture(scope="module")
def base_sizes(tmp_path_factory):
    return sizes(tmp_path_factory.mktemp("base"), BASE)


@pytest.mark.parametrize("name", LARGER)
def test_code_grows_under_1_3_times(tmp_path, base_sizes, name):
    for file, size in sizes(tmp_path, LARGER[name]).items():
        assert size < 1.3 * base_sizes[file], file


def test_equal_layers_share_their_kernels_wherever_they_lie_in_a_bucket(tmp_path):
    counts = []
    for layers in (8, 32):
        g = Network(batch=8)
        x = g.features("x", 4, 64)
        for _ in range(layers):
            x = g.dense(g.normalize(x), 64)
        g.finish(g.reduce("mean", x))
        source = g.model.save(tmp_path / "model.mlir")
        local = tools.parallelize(source, tmp_path / "parallel.mlir", "devices=2 zero.level=v2")
        counts.append(tools.run("epl-translate", local, "--target=cpu", "--emit=exec").count("func.func"))
    assert counts[1] < 1.5 * counts[0]
