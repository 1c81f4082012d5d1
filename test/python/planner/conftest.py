import pytest
from numerics.networks.network import Network


def stack(batch, layers, width, time=1):
    g = Network(batch=batch)
    x = g.features("x", time, width)
    for _ in range(layers):
        g.boundary()
        x = g.dense(x, width)
    return g.finish(g.reduce("mean", x * x))


@pytest.fixture
def saved_stack(tmp_path):
    """Saves a model of equal dense layers."""
    return lambda **sizes: stack(**sizes).model.save(tmp_path / "model.mlir")
