"""Whole jobs under the sanitizer that `check` has chosen. It fails if any of them leaves a report."""

import os
import re
from pathlib import Path

import pytest
from end_to_end import models
from end_to_end.exported import STEPS, Exported, train_in_pytorch
from jobs.tagger import finish
from jobs.workers import Workers, rank_variables

from support import tools

SANITIZER = os.environ["TEST_SANITIZER"]
PIPELINE = "devices=4 split.device_count=2 pipeline.num_stages=2 pipeline.num_micro_batch=3"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def training(job, layout):
    executable = tools.build(job.folder / "model.mlir", job.folder / "model", layout)
    flags = ("--weights", job.weights, "--data", job.save(job.data), "--steps", STEPS, "--no-shuffle", "--log", "log")
    return [str(word) for word in (executable, "train", *flags, "--threads", 2, "--checkpoint-dir", "saved")]


def check_losses(job):
    losses, _, _ = train_in_pytorch(job.model, job.data)
    assert [record["loss"] for record in tools.read_log("log", "step")] == pytest.approx(losses, rel=1e-5)


def test_a_transformer_on_four_ranks(tmp_path):
    job = Exported(models.gpt2, tmp_path)
    finish(training(job, PIPELINE))
    check_losses(job)


def test_a_convnet_on_two_workers(tmp_path):
    job = Exported(models.ConvNet, tmp_path)
    command = training(job, "devices=3 zero.level=v2")
    with Workers() as workers:
        for worker, variables in enumerate(rank_variables(["127.0.0.1"] * 2)):
            workers.start(worker, command, variables)
        assert workers.wait(0, 1) == [0, 0], workers.said(0)
    check_losses(job)


@pytest.mark.skipif(SANITIZER != "address", reason="only ASan has gaps in the arena")
def test_a_kernel_that_overruns_its_buffer_is_reported(tmp_path):
    command = training(Exported(models.Experts, tmp_path), "devices=1")
    executable = Path(command[0])

    # The manifest now claims one float too few for each kernel's first buffer.
    def shrink(match):
        return b'"sizes":[' + b"%*d" % (len(match[1]), max(int(match[1]) - 4, 0))

    executable.write_bytes(re.sub(rb'"sizes":\[(\d+)', shrink, executable.read_bytes()))
    said = finish(command, 1, env=os.environ | {"ASAN_OPTIONS": "log_path=stderr"})
    assert "AddressSanitizer: use-after-poison" in said
