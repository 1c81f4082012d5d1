"""Networks whose stages, or whose fused projections, have parts of unequal size."""

from numerics.networks.network import Network
from numerics.networks.plans import Plan

UNEQUAL_STAGES = [
    Plan(scopes=("replicate(3)", "replicate(2)")),
    Plan(scopes=("replicate(2)", "replicate(4)"), micro=3),
    Plan(scopes=("replicate(2)", "replicate(1)"), micro=2, data=2, more="zero.level=v2"),
    Plan(scopes=("replicate(3)", "split(2)"), micro=2, schedule="ZeroBubble", more="gradient_checkpoint.type=auto"),
    Plan(scopes=("split(2)", "replicate(3)"), micro=2),
    Plan(scopes=("replicate(1)", "split(2)"), micro=2, sequence_parallel=True),
    Plan(scopes=("replicate(2)", "replicate(1)"), context=2),
]


def token_classifier():
    g = Network(batch=24)
    x = g.dense(g.dense(g.features("x", 4, 6), 48), 12)
    g.boundary()
    x = g.dense(g.dense(g.normalize(x), 48), 12)
    return g.finish(g.reduce("mean", g.class_losses(g.linear(x, 5), g.indices("labels", 5, 4))))


def fused_attention(g, adapter, heads=6, groups=2, size=8, time=4):
    """One weight and bias give the queries, and the keys and values that groups of them share."""
    width, fused_width = heads * size, (heads + 2 * groups) * size
    x = g.features("x", time, width)
    x += g.linear(g.dense(g.normalize(x), 2 * width), width)
    g.boundary()
    normal = g.normalize(x)
    fused = g.linear(normal, fused_width, name="qkv")
    if adapter:
        fused += g.linear(g.linear(normal, 2, bias=False), fused_width, bias=False) * 0.5

    def heads_of(first, count):
        own = g.reshape(g.part(fused, 2, first * size, count * size), (g.batch, time, count, size))
        repeated = (g.batch, count, heads // count, time, size)
        shared = g.broadcast(g.transpose(own, (0, 2, 1, 3)), repeated, [0, 1, 3, 4])
        return g.reshape(shared, (g.batch, heads, time, size))

    parts = heads_of(0, heads), heads_of(heads, groups), heads_of(heads + groups, groups)
    mixed = g.reshape(g.transpose(g.attention(*parts, 0.3, causal=True)[0], (0, 2, 1, 3)), x.shape)
    x += g.linear(mixed, width)
    return g.finish(g.reduce("mean", x * x))
