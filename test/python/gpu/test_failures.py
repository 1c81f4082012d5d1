"""Mistakes that the emulator must show, and troubles that the runtime must name."""

import copy
import ctypes
import os

import pytest

from gpu.emulation import Compiled, compiled_perceptron, convolution, error_of, perceptron
from support import tools

single = compiled_perceptron("", "--arch=sm_80,sm_90")
offloaded = compiled_perceptron("offload.level=v0")
pair = compiled_perceptron("devices=2 cluster.run_visible_devices=5,3")


@pytest.mark.parametrize("name", ["single", "offloaded", "pair"])
def test_they_pass_without_a_fault(request, name, order):
    request.getfixturevalue(name).check()


# Streams count from the compute stream: then to the GPU, to the host, the input's, and NCCL's.
@pytest.mark.parametrize(
    ("name", "fault", "order"),
    [
        ("single", "transpose", "forward"),
        ("single", "wait-0-1", "forward"),
        ("single", "wait-1-0", "reverse"),
        ("offloaded", "wait-0-2", "forward"),
        ("offloaded", "wait-2-0", "reverse"),
        ("single", "wait-0-3", "forward"),
        ("single", "wait-3-0", "reverse"),
        ("pair", "wait-0-4", "forward"),
        ("pair", "wait-4-0", "reverse"),
    ],
)
def test_a_swapped_transpose_or_a_missing_wait_shows(request, monkeypatch, name, fault, order):
    job = request.getfixturevalue(name)
    monkeypatch.setenv("EMULATED_FAULT", fault)
    monkeypatch.setenv("EMULATED_ORDER", order)
    with pytest.raises((AssertionError, tools.ToolError)):
        job.check()


def test_missing_barriers_show(single, tmp_path, order):
    barrier = b"bar.sync \t0;"
    code = single.executable.read_bytes()
    assert barrier in code
    broken = copy.copy(single)
    broken.executable = tmp_path / "model"
    broken.executable.write_bytes(code.replace(barrier, b" " * len(barrier)))
    broken.executable.chmod(0o755)
    with pytest.raises((AssertionError, tools.ToolError), match=r"Not equal to tolerance|not finite"):
        broken.check()


def test_tf32_is_used_only_when_asked(tmp_path):
    job = Compiled(perceptron(), tmp_path, flags=["--arch=sm_90", "--tf32"])
    job.check(1e-2)
    with pytest.raises(AssertionError):
        job.check()


@pytest.mark.parametrize(("sm", "image"), [(80, "c"), (86, "c"), (90, "c"), (120, "p")])
def test_a_gpu_gets_its_cubin_or_else_the_ptx(single, tmp_path, monkeypatch, sm, image):
    monkeypatch.setenv("EMULATED_SM", str(sm))
    monkeypatch.setenv("EMULATED_TRACE", str(tmp_path / "trace"))
    single.check()
    assert set((tmp_path / "trace.0").read_text()) & set("cp") == {image}


def test_each_rank_takes_its_visible_device(pair, tmp_path, monkeypatch):
    monkeypatch.setenv("EMULATED_TRACE", str(tmp_path / "trace"))
    pair.train()
    assert [(tmp_path / f"trace.{rank}").read_text()[0] for rank in (0, 1)] == ["5", "3"]


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("EMULATED_GPUS", "0", "the NVIDIA driver finds no GPU"),
        ("EMULATED_DRIVER", "12040", "the NVIDIA driver supports CUDA 12.4, but this executable needs CUDA 13"),
        ("EMULATED_SM", "75", "is sm_75, but this executable needs sm_80 or later; compile with --arch=sm_75"),
        ("EMULATED_MIB", "0", "a rank needs 1 MiB on its GPU (Emulated GPU), where 0 of 0 MiB are free"),
    ],
)
def test_an_unfit_machine_gets_one_line(single, monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    assert message in error_of(single)


def test_a_refusal_gives_cudnns_reason(tmp_path, monkeypatch):
    monkeypatch.setenv("EMULATED_FAULT", "no-algorithm")
    message = error_of(Compiled(convolution(), tmp_path))
    assert "cuDNN has no algorithm for it: refused by the emulator: no emulated engine takes these shapes" in message


def test_too_few_gpus(pair, tmp_path, monkeypatch):
    monkeypatch.setenv("EMULATED_GPUS", "4")
    assert "cluster.run_visible_devices names GPU 5, but this host has only 4 GPUs" in error_of(pair)
    monkeypatch.setenv("EMULATED_GPUS", "1")
    assert "this host runs 2 ranks, but has only 1 GPU" in error_of(Compiled(perceptron(), tmp_path, "devices=2"))


def test_no_driver(single, monkeypatch):
    try:
        ctypes.CDLL("libcuda.so.1")
        pytest.skip("this machine has a driver")
    except OSError:
        monkeypatch.setenv("LD_LIBRARY_PATH", os.environ["LD_LIBRARY_PATH"].partition(os.pathsep)[2])
    assert "this executable needs an NVIDIA GPU and its driver" in error_of(single)


def test_a_rank_that_is_stuck_in_a_library_ends_the_job(pair, monkeypatch):
    monkeypatch.setenv("EMULATED_FAULT", "full-queue")
    with pytest.raises(tools.ToolError, match="has been inside a call of CUDA or NCCL for 2 s"):
        pair.train("--timeout", 1)


def test_a_bad_label_is_named_when_its_step_ends(single):
    spoiled = copy.copy(single)
    spoiled.model = perceptron()
    spoiled.model.data["label"][20] = 16
    assert "label 16 is out of range in step 2: it must be at least 0 and less than 16" in error_of(spoiled)


@pytest.mark.parametrize(
    ("fault", "flags", "message"),
    [
        ("network-error", [], "NCCL failed in a transfer: remote process exited or there was a network error"),
        ("network-stall", ["--timeout", 3], "has waited 3 s for its GPU, so its NCCL transfers are aborted"),
    ],
)
def test_a_failed_network_ends_the_job(pair, tmp_path, monkeypatch, fault, flags, message):
    monkeypatch.setenv("EMULATED_FAULT", fault)
    monkeypatch.setenv("EMULATED_TRACE", str(tmp_path / "trace"))
    assert message in error_of(pair, *flags)
    assert any(path.read_text().endswith("X") for path in tmp_path.glob("trace.*"))
