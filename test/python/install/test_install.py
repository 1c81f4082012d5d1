"""Installs the finished build in each way, and trains with the result where the checkout cannot be seen."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support import tools

ROOT = Path(__file__).resolve().parents[3]
BUILD = ROOT / "build"
ENVIRONMENT = Path(sys.prefix)
# Packs the build instead of compiling it all again.
PIP_FLAGS = ["--no-build-isolation", "--no-deps", "--no-index", "--config-settings", f"cmake.define.EPL_BUILT={BUILD}"]

WITH_PYTORCH = """
import epl, torch
class Net(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).square().mean()
model, batch = Net(3, 2), {"x": torch.randn(4, 3)}
first, second = epl.compile(model, batch, torch.optim.SGD(model.parameters(), 0.1), cache=False).train([batch], 2)
assert abs(first["loss"] - model(**batch).item()) < 1e-5 and second["loss"] < first["loss"]
"""


def isolated(script, folder, variables, hidden):
    """Runs a shell script with only these variables, and with the hidden folder empty if the system allows that."""
    hide = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && "$@"', hidden]
    if not shutil.which("unshare") or subprocess.run([*hide, "true"], capture_output=True).returncode != 0:
        hide = []
    settings = [f"{name}={value}" for name, value in ({"HOME": folder} | variables).items()]
    command = [*hide, "/usr/bin/env", "-i", *settings, "/bin/sh", "-ec", script]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=tools.TIMEOUT_SECONDS)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def check_installation(folder, commands, packages, extra=""):
    work = folder / "elsewhere"
    work.mkdir()
    shutil.copy(ROOT / "examples/builder.py", work / "digits.py")
    script = """
        python -c 'import epl.tools; print(epl.__file__, epl.tools.find("epl-opt"))'
        python digits.py .
        epl-opt model.mlir --parallelize | epl-translate --target=cpu -o model
        ./model train --data digits.safetensors --epochs 2 --log log.jsonl
    """
    variables = {"PATH": f"{commands}:{ENVIRONMENT}/bin:/usr/bin:/bin", "PYTHONPATH": packages, "PROGRAM": WITH_PYTORCH}
    package, tool = isolated(script + extra, work, variables, ROOT).split()[:2]
    assert Path(package).is_relative_to(packages) and Path(tool).is_relative_to(folder)
    assert np.mean([record["loss"] for record in tools.read_log(work / "log.jsonl", "step")[-10:]]) < 0.8
    assert (packages / "epl/py.typed").exists() and (packages / "epl/_core.pyi").exists()
    return work


def pip(*arguments):
    tools.run(sys.executable, "-m", "pip", *arguments, *PIP_FLAGS)


def test_a_wheel(tmp_path):
    pip("wheel", ROOT, "--wheel-dir", tmp_path)
    [wheel] = tmp_path.glob("epl-*.whl")
    pip("install", wheel, "--target", tmp_path / "site")
    check_installation(tmp_path, tmp_path / "site/bin", tmp_path / "site", 'python -c "$PROGRAM"')


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_pip_install_from_git(tmp_path):
    # A repository of its own, since the checkout may be none, or have changes.
    source = tmp_path / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns("build", "test", ".*"))
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "All"]):
        tools.run(*git, *words)
    pip("install", f"git+file://{source}", "--target", tmp_path / "site")
    shutil.rmtree(source)
    check_installation(tmp_path, tmp_path / "site/bin", tmp_path / "site")


def test_cmake_install_and_the_c_api(tmp_path):
    prefix = tmp_path / "prefix"
    tools.run("cmake", "--install", BUILD, "--prefix", prefix)
    shutil.copytree(ROOT / "examples/c_api", tmp_path / "c_api")
    x = np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)
    tools.as_file({"x": x, "y": x @ np.float32([1, -2, 3])}, tmp_path / "line.safetensors")
    script = f"""
        cmake -G Ninja -S ../c_api -B out -DCMAKE_C_COMPILER=clang -DCMAKE_PREFIX_PATH="{prefix}" && cmake --build out
        out/regression | epl-opt --parallelize | epl-translate --target=cpu -o line
        ./line train --data ../line.safetensors --steps 200 --save fitted.safetensors
    """
    [packages] = prefix.glob("lib/python*/site-packages")
    work = check_installation(tmp_path, prefix / "bin", packages, script)
    np.testing.assert_allclose(tools.load_file(work / "fitted.safetensors")["w"], [1, -2, 3], atol=1e-3)


def test_a_bundle_runs_on_two_ranks_without_the_environment(tmp_path):
    local = tools.parallelize(ROOT / "examples/mlp.mlir", tmp_path / "local.mlir")
    tools.run("epl-translate", local, "--target=cpu", "--bundle", "-o", tmp_path / "made")
    (tmp_path / "made").rename(tmp_path / "moved here")
    generator = np.random.default_rng(0)
    data = {"x": generator.random((64, 64), np.float32), "label": generator.integers(10, size=64)}
    expected, _ = tools.train(tools.translate(local, tmp_path / "plain"), None, data, steps=2)

    script = "'moved here/model' train --data plain.data.safetensors --steps 2 --no-shuffle --log log.jsonl"
    isolated(script, tmp_path, {"PATH": "/usr/bin:/bin"}, ENVIRONMENT)
    assert [each["loss"] for each in tools.read_log(tmp_path / "log.jsonl", "step")] == [
        each["loss"] for each in expected
    ]
    assert os.fspath(ENVIRONMENT) not in tools.run("ldd", tmp_path / "moved here/model")


def test_a_bundle_replaces_only_a_bundle(tmp_path):
    local = tools.parallelize(ROOT / "examples/mlp.mlir", tmp_path / "local.mlir")
    with pytest.raises(tools.ToolError, match="it exists and is no bundle"):
        tools.run("epl-translate", local, "--target=cpu", f"--bundle={tmp_path}")
    with pytest.raises(tools.ToolError, match="--bundle takes a --target and one folder"):
        tools.run("epl-translate", local, "--target=cpu", "--bundle")
    tools.run("epl-translate", local, "--target=cpu", f"--bundle={tmp_path}/out/")
    (tmp_path / "out/notes").write_text("mine")
    tools.run("epl-translate", local, "--target=cpu", f"--bundle={tmp_path}/out")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["lib", "model", "mpi", "notes"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["local.mlir", "out"]
