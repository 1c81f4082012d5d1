"""Several ranks on emulated GPUs: which GPU each takes, and what NCCL is given."""

import os
import subprocess

import pytest

from gpu.emulation import compiled_perceptron, error_of
from support import tools

MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "pml", "ob1", "--mca", "btl", "self,sm"]
HIDDEN = "each task sees only its own GPUs, as under --gpus-per-task=1"

three = compiled_perceptron("devices=3 pipeline.num_stages=3 pipeline.num_micro_batch=4", layers=3)


def launch(job, folder, *launcher, **variables):
    """Trains for a step, and returns the finished process."""
    data = tools.as_file(job.model.data, folder / "data.safetensors")
    weights = tools.as_file(job.model.weights, folder / "weights.safetensors")
    command = [*launcher, job.executable, "train", "--data", data, "--weights", weights, "--steps", "1"]
    variables = {**os.environ, "EMULATED_TRACE": str(folder / "trace"), **variables}
    return subprocess.run(command, env=variables, capture_output=True, text=True, timeout=tools.TIMEOUT_SECONDS)


def wrapper(assignments):
    """Starts three ranks, each with these variables, which may depend on its number r."""
    return [*MPIRUN, "-n", "3", "sh", "-c", f'r=$OMPI_COMM_WORLD_RANK; export {assignments}; exec "$@"', "sh"]


@pytest.mark.parametrize(
    ("assignments", "gpus", "warns"),
    [
        ("CUDA_VISIBLE_DEVICES=6,2,4", "624", False),
        ("CUDA_VISIBLE_DEVICES=$((7 - r))", "765", False),
        ("CUDA_VISIBLE_DEVICES=$((r / 2 * 2)),$((r / 2 * 2 + 1))", "012", False),
        ("CUDA_VISIBLE_DEVICES=$((2 * r)),$((2 * r + 1)) SLURM_GPUS_PER_TASK=2 SLURM_LOCALID=$r", "024", True),
        ("CUDA_VISIBLE_DEVICES=$r SLURM_GPUS_PER_TASK=1 SLURM_LOCALID=$r", "012", True),
        ("CUDA_VISIBLE_DEVICES=5 EPL_SHARE_GPU=1", "555", False),
    ],
)
def test_each_rank_takes_a_free_gpu_of_those_it_sees(three, tmp_path, assignments, gpus, warns):
    done = launch(three, tmp_path, *wrapper(assignments))
    assert done.returncode == 0, done.stderr
    assert "".join((tmp_path / f"trace.{rank}").read_text()[0] for rank in range(3)) == gpus
    assert done.stderr.count(HIDDEN) == warns


def test_ranks_that_see_too_few_gpus_are_told_so(three, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,4")
    assert "this host runs 3 ranks, but has only 2 GPUs for them" in error_of(three)


def test_harmful_variables_are_replaced_with_a_note(three, tmp_path):
    done = launch(three, tmp_path, CUDA_DEVICE_MAX_CONNECTIONS="1", NCCL_LAUNCH_ORDER_IMPLICIT="0")
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("note: CUDA_DEVICE_MAX_CONNECTIONS is set to 32 in place of '1'") == 1
    assert done.stderr.count("note: NCCL_LAUNCH_ORDER_IMPLICIT is set to 1 in place of '0'") == 1
    assert "in place of" not in launch(three, tmp_path, CUDA_DEVICE_MAX_CONNECTIONS="16").stderr


def test_a_rank_has_one_small_communicator_for_each_neighbour_and_counts_it(three, monkeypatch):
    # The emulated NCCL takes 32 MiB for each channel. The middle rank has two neighbours.
    monkeypatch.setenv("EMULATED_MIB", "257")
    three.check()
    monkeypatch.setenv("EMULATED_MIB", "256.001")
    assert "where 0 of 256 MiB are free after NCCL has taken 256 MiB" in error_of(three)


def test_an_old_nccl_is_refused(three, monkeypatch):
    monkeypatch.setenv("EMULATED_NCCL", "22105")
    assert "NCCL is version 2.21, which cannot order several communicators" in error_of(three)
