"""Random models: gradients are right, and no device count, padding or generated code changes a result."""

import numpy as np
import pytest

from numerics.fuzz import Recipe, random_model, seeds
from support import tools
from support.interpreter import interpret, section


def assert_same(actual, expected, relative, absolute):
    """Compares dicts of arrays. Errors count against a tensor's largest element; integers must be equal."""
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        assert np.isfinite(array).all(), name
        assert np.shape(actual[name]) == array.shape, name
        bound = relative * np.abs(array).max() + absolute if array.dtype.kind == "f" else 0
        np.testing.assert_allclose(actual[name], array, rtol=0, atol=bound, err_msg=name)


@pytest.mark.parametrize("seed", seeds(25))
def test_partitioning_keeps_the_step(tmp_path, seed):
    model = random_model(seed, Recipe())
    source = model.save(tmp_path / "model.mlir")
    whole = interpret(tools.differentiate(source, tmp_path / "global.mlir"), model.weights, model.data, steps=2)
    for devices in (2, 3, 4, 6):
        local = tools.parallelize(source, tmp_path / f"local{devices}.mlir", f"devices={devices}")
        assert_same(interpret(local, model.weights, model.data, steps=2), whole, 1e-6, 1e-6)


@pytest.mark.parametrize("seed", seeds(15))
def test_gradients_match_finite_differences(tmp_path, seed):
    model = random_model(1000 + seed, Recipe())
    source = model.save(tmp_path / "model.mlir")
    step = interpret(tools.parallelize(source, tmp_path / "local.mlir"), model.weights, model.data)
    rng, distance = np.random.default_rng(seed), 1e-7
    direction = {name: rng.normal(size=array.shape) for name, array in model.weights.items() if name.startswith("w")}
    [ahead], [behind] = (
        interpret(
            source, model.weights | {n: np.asarray(model.weights[n] + h * d) for n, d in direction.items()}, model.data
        )["output/loss"]
        for h in (distance, -distance)
    )
    slope = sum(np.sum(gradient * direction[name]) for name, gradient in section(step, "gradient").items())
    assert slope == pytest.approx((ahead - behind) / (2 * distance), rel=1e-5, abs=1e-5)
    assert step["output/loss"] == pytest.approx((ahead + behind) / 2, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("mixing", [False, True])
@pytest.mark.parametrize("seed", seeds(11))
def test_padded_evaluation_equals_a_smaller_batch(tmp_path, seed, mixing):
    rows, devices = 1 + seed % 11, (1, 2, 3, 4, 6)[seed % 5]
    small, full = (random_model(2000 + seed, Recipe(rows=n, mixing=mixing, length=8)) for n in (rows, 12))
    local = tools.parallelize(full.save(tmp_path / "full.mlir"), tmp_path / "local.mlir", f"devices={devices}")
    if local.read_text().count(" padded ") < 2:
        assert mixing, "only a model that looks along the batch may need whole batches"
        return
    expected = section(interpret(small.save(tmp_path / "small.mlir"), small.weights, small.data), "output")
    for column in full.data.values():
        if column.dtype.kind == "f":
            column[rows:] = np.nan
    evaluated, predicted = (
        interpret(local, full.weights, full.data, function, valid_rows=rows) for function in ("evaluate", "predict")
    )
    actual = {"loss": evaluated["output/loss"], "rows": predicted["output/rows"][:, :rows]}
    assert_same(actual, expected, 1e-5, 1e-5)


def check_executable(folder, model, devices, threads):
    """Two steps, since the second starts with whatever the first left in memory."""
    source = model.save(folder / "model.mlir")
    expected = interpret(
        tools.differentiate(source, folder / "global.mlir"), model.weights, model.data, steps=2, seed=3
    )
    executable = tools.build(source, folder / "model", f"devices={devices}")
    log, saved = tools.train(executable, model.weights, model.data, 2, 3, ("--threads", threads))
    np.testing.assert_allclose([record["loss"] for record in log], expected["output/loss"], rtol=2e-4, atol=2e-4)

    def changes(state):
        return {name: state[name] - np.nan_to_num(model.weights.get(name, 0)) for name in saved}

    assert_same(changes(saved), changes(section(expected, "state")), 2e-4, 2e-6)


@pytest.mark.parametrize("seed", seeds(6))
def test_executable_matches_interpreter(tmp_path, seed):
    recipe = Recipe(batch=(12, 2, 6)[seed % 3], length=25, sizes=(1, 2, 3, 5, 8, 9, 17), limit=5000)
    check_executable(tmp_path, random_model(3000 + seed, recipe), devices=1 + seed % 2, threads=1)


# Batches and examples big enough for threads. Round sizes fuse into many tasks; the others fit no vector or chunk.
ROUND = [(16, (48, 64)), (8, (4, 32, 48)), (12, (16, 18, 20)), (512, (96,)), (4, (24, 1024)), (6, (8, 6, 12, 16))]
ODD = [(26, (131, 67)), (1018, (331,)), (6, (5, 97, 101)), (100042, (3,)), (14, (3, 257, 31)), (2, (125003,))]


@pytest.mark.parametrize("seed", seeds(len(ROUND)))
def test_threaded_executable_matches_interpreter(tmp_path, seed):
    recipe = Recipe(*ROUND[seed % len(ROUND)], length=20, sizes=(1, 2, 3, 8, 16, 48), limit=200_000, smooth=True)
    check_executable(tmp_path, random_model(4000 + seed, recipe), devices=1 + seed // 3 % 2, threads=2)


@pytest.mark.parametrize("seed", seeds(len(ODD)))
def test_large_executable_matches_interpreter(tmp_path, seed):
    recipe = Recipe(*ODD[seed % len(ODD)], length=10, sizes=(1, 3, 7, 17, 67), limit=10**6, smooth=True)
    check_executable(tmp_path, random_model(5000 + seed, recipe), devices=1 + seed // 3 % 2, threads=3)
