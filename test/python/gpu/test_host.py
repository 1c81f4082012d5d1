"""How the host hands steps to a GPU: graphs, input that is copied ahead, and profiles."""

import json
import re

import numpy as np
import pytest

from gpu.emulation import Compiled, compiled_perceptron, error_of, perceptron, steps_in
from support import tools

STEPS = 5
single = compiled_perceptron("", steps=STEPS, dropout=0.25)
offloaded = compiled_perceptron("offload.level=v0 pipeline.num_micro_batch=2", steps=STEPS, dropout=0.25)
pipeline = compiled_perceptron("devices=4 pipeline.num_stages=2 pipeline.num_micro_batch=4", steps=STEPS, dropout=0.25)


@pytest.fixture
def trace(tmp_path, monkeypatch):
    """Gives what the first rank did in each step of the last run."""
    monkeypatch.setenv("EMULATED_TRACE", str(tmp_path / "trace"))
    return lambda: steps_in((tmp_path / "trace.0").read_text())


def test_a_step_is_captured_once_and_the_next_batch_is_copied_meanwhile(single, trace, order):
    single.check()
    first, second, *middle, last = trace()
    # U is an input's upload, K a launch, and G the launch of a graph.
    assert re.fullmatch("UUK+UU", first)
    assert second == "K" * first.count("K") + "GUU"
    assert (middle, last) == (["GUU"] * (STEPS - 3), "G")


@pytest.mark.parametrize("name", ["single", "offloaded", "pipeline"])
def test_a_replay_has_its_own_keys_rates_and_batch(request, name, trace, order):
    job = request.getfixturevalue(name)
    runs = []
    for flag, launches in [("--cuda-graphs", STEPS - 1), ("--no-cuda-graphs", 0)]:
        log, saved = job.train("--lr-schedule", "linear", flag)
        assert "".join(trace()).count("G") == launches
        runs.append(([record["loss"] for record in log], saved))
    np.testing.assert_equal(*runs)


def test_several_ranks_replay_only_when_asked(pipeline, trace):
    pipeline.check()
    assert "G" not in "".join(trace())


def test_a_replay_names_a_bad_label(tmp_path):
    model = perceptron(batches=4)
    model.data["label"][60] = -3
    assert "label -3 is out of range in step 4" in error_of(Compiled(model, tmp_path, steps=4))


def test_a_profile_times_each_instruction_without_waiting_for_it(single, trace, tmp_path):
    files = [
        tools.as_file(getattr(single.model, part), tmp_path / f"{part}.safetensors") for part in ("weights", "data")
    ]
    flags = ["--weights", files[0], "--data", files[1], "--profile", "--trace", tmp_path / "timeline.json"]
    report = tools.run(single.executable, "train", *flags)
    assert len(trace()) == STEPS
    assert "G" not in "".join(trace())
    # The emulator works only while the host waits, so the host's clock would give the kernels nothing.
    shares = dict(map(reversed, re.findall(r"([\d.]+)% .* (kernel|matmul)\n", report)))
    assert float(shares["kernel"]) > float(shares["matmul"]) > 0
    names = {event["name"] for event in json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]}
    assert names >= {"input", "kernel", "matmul"}
