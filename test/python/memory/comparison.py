"""Compares what a plan trains with the global program's float64 result."""

import numpy as np
from numerics.networks.network import STEPS
from numerics.networks.reference import SEED, assert_close

from support import tools
from support.interpreter import section


def assert_moved_alike(start, actual, expected, tolerance):
    """Each tensor's error, against its own movement and a share of the model's typical one."""
    moves = {name: expected[name] - start[name] for name in start}
    typical = np.sqrt(np.mean(np.concatenate([move.ravel() ** 2 for move in moves.values()])))
    for name, move in moves.items():
        error = np.linalg.norm(actual[name] - expected[name])
        assert error <= tolerance * (np.linalg.norm(move) + 0.1 * typical * np.sqrt(move.size)), name


def assert_same_training(reference, plan, losses, state, rounding=0.12):
    loss_tolerance, move_tolerance = (2e-2, rounding) if plan.rounds else (2e-5, 1e-3)
    np.testing.assert_allclose(losses, reference.training["output/loss"], rtol=loss_tolerance)
    assert_moved_alike(reference.network.model.weights, state, section(reference.training, "state"), move_tolerance)


def check_interpreted(reference, plan):
    local = reference.compile(plan)
    results = reference.run(local)
    assert_same_training(reference, plan, results["output/loss"], section(results, "state"))
    if not plan.rounds:
        assert_close(section(results, "gradient"), section(reference.training, "gradient"), 1e-6, floor=0.1)
    evaluation = section(reference.run(local, "evaluate", reference.network.batch - 5), "output")
    np.testing.assert_allclose(evaluation["loss"], reference.evaluation["loss"], rtol=2e-2 if plan.rounds else 1e-6)
    return local


def check_executable(reference, plan, **tolerance):
    executable = tools.translate(reference.compile(plan), reference.folder / "model")
    log, saved = tools.train(executable, reference.weights, reference.data, STEPS, SEED, ("--threads", 1))
    assert_same_training(reference, plan, [record["loss"] for record in log], saved, **tolerance)
    return executable
