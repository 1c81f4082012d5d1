"""The command check passes on sound libraries, on both targets, and names a call that an emulated fault spoils."""

import subprocess

import numpy as np
import pytest
from numerics.cases.table import Table

from gpu.emulation import Compiled, convolution, perceptron
from support import tools
from support.graph import Window

ROUTINES = {"matmul", "conv", "conv_input_grad", "conv_filter_grad", "attention", "attention_grad"}


def every_call():
    table = Table()
    window = Window(strides=(2, 1), dilations=(1, 2), low=(1, 0), high=(2, 1))
    for kind in ("max", "sum"):
        operands = table.floats(2, 4, 7, 8), table.floats(6, 2, 3, 2)
        table.add(
            kind, lambda g, x, w, kind=kind: g.pool(kind, g.conv(x, w, window, 2), (3, 2), window), None, *operands
        )

    def dropping(g, *qkv):
        bias, positions = g.constant(table.floats(1, 2, 20, 20)), g.constant(np.array([[5, 1]]))
        return g.attention(*qkv, 0.5, bias=bias, dropout=(0.25, g.key(1), positions))[0]

    qkv = [table.floats(1, 2, 20, 64) for _ in range(3)]
    table.add("causal", lambda g, *qkv: g.attention(*qkv, 0.125, causal=True)[0], None, *qkv)
    table.add("dropping", dropping, None, *qkv)
    table.add("batched", lambda g, q, k: g.contract("bhtd,bhsd->hbts", q, k), None, *qkv[:2])
    return table.model()


def check(executable):
    """The exit status, the routines that passed, those that failed, and the errors."""
    done = subprocess.run([executable, "check"], capture_output=True, text=True, timeout=tools.TIMEOUT_SECONDS)
    lines = [line.split() for line in done.stdout.splitlines()]
    print(done.stdout, done.stderr)
    return done.returncode, *({line[1] for line in lines if line[0] == word} for word in ("ok", "FAIL")), done.stderr


@pytest.mark.parametrize(("target", "dtype"), [("cpu", ""), ("cuda", ""), ("cuda", "bf16"), ("cuda", "f16")])
def test_sound_libraries_pass(tmp_path, monkeypatch, target, dtype):
    monkeypatch.setenv("TEST_TARGET", target)
    options = f"amp.level=O1 amp.dtype={dtype}" if dtype else ""
    status, passed, failed, _ = check(tools.build(every_call().save(tmp_path / "m.mlir"), tmp_path / "model", options))
    assert (status, failed) == (0, set())
    assert passed > ROUTINES


def test_a_job_of_several_ranks_is_checked_on_one_gpu(tmp_path, monkeypatch):
    monkeypatch.setenv("EMULATED_GPUS", "1")
    job = Compiled(perceptron(), tmp_path, "devices=4 pipeline.num_stages=2 pipeline.num_micro_batch=2")
    assert check(job.executable)[:3] == (0, {"step", "matmul"}, set())


@pytest.mark.parametrize(
    ("model", "fault", "spoiled"),
    [
        (perceptron, "transpose", {"matmul"}),
        (convolution, "flipped-filter", {"conv", "conv_input_grad", "conv_filter_grad"}),
    ],
)
def test_a_silently_wrong_library_is_named(tmp_path, monkeypatch, model, fault, spoiled):
    monkeypatch.setenv("EMULATED_FAULT", fault)
    status, passed, failed, error = check(Compiled(model(), tmp_path).executable)
    assert (status, passed, failed) == (1, {"step"}, spoiled)
    assert f"failed, so this machine may train the model wrongly; the first is {min(spoiled)} f32[" in error


def test_a_wrong_handwritten_kernel_is_named(tmp_path):
    job = Compiled(every_call(), tmp_path)
    job.executable.write_bytes(job.executable.read_bytes().replace(b"ex2.approx", b"lg2.approx"))
    status, _, failed, _ = check(job.executable)
    assert (status, failed) == (1, {"attention", "attention_grad"})
