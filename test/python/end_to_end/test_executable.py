"""An executable stands alone, and takes the memory that the report says."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support import tools

MLP = Path(__file__).parents[3] / "examples" / "mlp.mlir"
# A child of this process would start with its high-water mark, which includes PyTorch.
PEAK_KIB = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    x = np.random.default_rng(0).standard_normal((320, 64), np.float32)
    return tools.as_file({"x": x, "label": x[:, :10].argmax(1)}, tmp_path_factory.mktemp("data") / "data.safetensors")


def test_example_learns_without_python_llvm_or_an_environment(data, tmp_path):
    executable = tools.build(MLP, tmp_path / "mlp")
    libraries = [line.split()[0] for line in tools.run("ldd", executable).splitlines()]
    assert "libc.so.6" in libraries
    assert [name for name in libraries if re.search("llvm|mlir|python|torch|mpi", name, re.IGNORECASE)] == []

    command = [executable, "train", "--data", data, "--epochs", "20", "--log", "log.jsonl"]
    subprocess.run(command, env={}, cwd=tmp_path, check=True, timeout=tools.TIMEOUT_SECONDS)
    losses = [record["loss"] for record in tools.read_log(tmp_path / "log.jsonl", "step")]
    assert len(losses) == 200
    assert losses[0] > 2
    assert max(losses[-10:]) < 0.2


def test_peak_memory_is_what_the_report_says(data, tmp_path):
    """The process's own share cancels between a narrow model and a wide one."""

    def reported_and_measured(width):
        source = tmp_path / f"mlp{width}.mlir"
        source.write_text(MLP.read_text().replace("128", str(width)).replace("replicate(2)", "replicate(1)"))
        local = tools.parallelize(source, tmp_path / "local.mlir")
        [stage] = json.loads(tools.run("epl-translate", local, "--report=json"))["stages"]
        command = [tools.translate(local, tmp_path / "mlp"), "train", "--data", data, "--steps", 2]
        return np.array([stage["memory"]["peak"], 1024 * int(tools.run(sys.executable, "-c", PEAK_KIB, *command))])

    reported, measured = reported_and_measured(200_000) - reported_and_measured(1000)
    assert reported > 200e6
    assert measured == pytest.approx(reported, rel=0.05)
