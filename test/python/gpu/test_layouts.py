"""Whole models on emulated GPUs: GPT-2 against PyTorch in float64, and random networks under random plans."""

import random
import re

import pytest
import torch
from end_to_end import models
from end_to_end.exported import STEPS, Exported, train_in_pytorch
from numerics.fuzz import seeds
from numerics.networks.layers import RandomNetwork
from numerics.networks.plans import SCHEDULES, random_plan
from numerics.networks.reference import Reference
from numerics.networks.unequal import UNEQUAL_STAGES, token_classifier

from gpu.emulation import steps_in
from support import tools

LEAN = "gradient_checkpoint.type=auto zero.level=v1 amp.level=O1"
PIPELINE = "pipeline.num_stages=2 pipeline.num_micro_batch=3"
# Options, and the order of the threads and streams.
LAYOUTS = {
    "single": ("", "forward"),
    "lean": (f"devices=2 {LEAN}", "reverse"),
    "offload": ("devices=3 offload.level=v0 zero.level=v0", "forward"),
    "everything": (f"devices=8 split.device_count=2 {PIPELINE} gradient_checkpoint.type=auto zero.level=v2", "reverse"),
}


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    job = Exported(models.gpt2, tmp_path_factory.mktemp("gpt2"), clip_norm=0.5)
    return job, *train_in_pytorch(job.model, job.data, job.clip_norm)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_gpt2_trains_like_pytorch_and_the_host_waits_once_a_step(gpt2, layout, tmp_path, monkeypatch):
    job, losses, norms, twin = gpt2
    options, order = LAYOUTS[layout]
    monkeypatch.setenv("EMULATED_ORDER", order)
    monkeypatch.setenv("EMULATED_TRACE", str(tmp_path / "trace"))
    local = tools.parallelize(job.folder / "model.mlir", tmp_path / "local.mlir", options)
    executable = tools.translate(local, tmp_path / "model", "--arch=sm_90")
    log, saved = tools.train(executable, job.weights, job.save(job.data), STEPS)

    rounds = "amp" in options
    assert [record["loss"] for record in log] == pytest.approx(losses, rel=1e-3 if rounds else 1e-5)
    assert [record["grad_norm"] for record in log] == pytest.approx(norms, rel=1e-2 if rounds else 1e-4)
    state = {name: torch.from_numpy(array).double() for name, array in saved.items()}
    torch.testing.assert_close(state, dict(twin.state_dict()), rtol=1e-5, atol=3e-4 if rounds else 2e-6)

    traces = [path.read_text() for path in tmp_path.glob("trace.*")]
    assert len(traces) == int((re.findall(r"devices=(\d+)", options) or [1])[0])
    for trace in traces:
        steps = steps_in(trace)
        assert len(steps) == STEPS
        assert ("H" in steps[0]) == ("offload" in options)


@pytest.mark.parametrize("seed", seeds(2))
def test_any_plan_keeps_the_step(tmp_path, monkeypatch, seed):
    monkeypatch.setenv("EMULATED_ORDER", ("forward", "reverse")[seed % 2])
    rng = random.Random(f"gpus {seed}")
    reference = Reference(RandomNetwork(1000 + seed, depth=4), tmp_path)
    plans = (random_plan(rng, reference.network.batch, max_devices=6) for _ in range(1000))
    plan = next(plan for plan in plans if len(plan.widths) > 1 and plan.schedule == SCHEDULES[-1 - seed % 5])
    print(plan)
    reference.check_executable(reference.compile(plan))


@pytest.mark.parametrize("plan", UNEQUAL_STAGES[:4], ids=str)
def test_shards_pass_between_stages_of_unequal_widths(tmp_path, order, plan):
    reference = Reference(token_classifier(), tmp_path)
    reference.check_executable(reference.compile(plan))
