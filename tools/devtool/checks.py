"""The test suites, linters and formatters."""

from __future__ import annotations

import os
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from . import layering, tidy
from .host import BUILD, ROOT, Failure, core_count, say

SOURCE_FOLDERS = ("examples", "include", "lib", "python_bindings", "test", "tools")
NEEDS_CUDA = ("lib/Runtime/CUDA", "test/emulator", "test/gpu", "test/unit/cuda")
QUICK_PYTHON_TESTS = ("test/python/numerics/test_optimizers.py", "test/python/examples/test_mlp.py")
MAX_TEST_WORKERS = 4
NO_CUDA = "the build found no headers of CUDA 13, cuBLAS, cuDNN and NCCL; see docs/cuda.md"


def _command(variables: Mapping[str, str], *words: str | Path) -> Callable[[], bool]:
    return lambda: subprocess.run(words, cwd=ROOT, env=variables, stdin=subprocess.DEVNULL).returncode == 0


def _run_all(steps: Mapping[str, Callable[[], bool]]) -> None:
    """A step that fails does not stop the others."""
    failed = []
    for name, step in steps.items():
        say(name)
        start = time.monotonic()
        if not step():
            failed.append(name)
        say(f"{name} {'failed' if name in failed else 'passed'} in {time.monotonic() - start:.0f} s")
    if failed:
        raise Failure(f"failed: {', '.join(failed)}")


def _sources(*suffixes: str) -> list[Path]:
    return sorted(path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*") if path.suffix in suffixes)


def _has_cuda() -> bool:
    return (BUILD / "lib/epl_cuda_kernels.bc").exists()


def _built_sources() -> list[Path]:
    """Some sources need NVIDIA's headers, and are left out of a build without them."""
    if _has_cuda():
        return _sources(".c", ".cpp")
    say("this build has no CUDA, so clang-tidy leaves out " + ", ".join(NEEDS_CUDA))
    skipped = {ROOT / folder for folder in NEEDS_CUDA}
    return [path for path in _sources(".c", ".cpp") if skipped.isdisjoint(path.parents)]


def test(variables: Mapping[str, str], quick: bool, require_cuda: bool) -> None:
    if require_cuda and not _has_cuda():
        raise Failure(f"the CUDA tests cannot run, because {NO_CUDA}")
    programs = sorted(path for path in (BUILD / "unit").glob("*") if path.is_file() and os.access(path, os.X_OK))
    if not programs:
        raise Failure(f"the build left no unit tests in {BUILD / 'unit'}")
    steps = {program.name: _command(variables, program, "--gtest_brief=1") for program in programs}
    steps["lit"] = _command(variables, "lit", "--succinct", "--verbose", "test/lit")
    # A file's tests share what they compile, so they stay on one worker. The workers fill the cores.
    workers = [f"--numprocesses={min(core_count(), MAX_TEST_WORKERS)}", "--dist=loadfile"]
    selection = QUICK_PYTHON_TESTS if quick else ("test/python",)
    steps["pytest"] = _command({**variables, "OMP_NUM_THREADS": "1"}, "pytest", "--quiet", *workers, *selection)
    try:
        _run_all(steps)
    finally:
        if not _has_cuda():
            say(f"the CUDA tests were skipped, because {NO_CUDA}")


def lint(variables: Mapping[str, str]) -> None:
    _run_all(
        {
            "clang-format": _command(
                variables, "clang-format", "--dry-run", "-Werror", *_sources(".c", ".cpp", ".cu", ".h")
            ),
            "includes": lambda: layering.check(_sources(".c", ".cpp", ".cu", ".h")),
            "ruff check": _command(variables, "ruff", "check"),
            "ruff format": _command(variables, "ruff", "format", "--check"),
            "mypy": _command(variables, "mypy", "--strict"),
            "clang-tidy": lambda: tidy.check(_built_sources(), variables),
        }
    )


def reformat(variables: Mapping[str, str]) -> None:
    _run_all(
        {
            "clang-format": _command(variables, "clang-format", "-i", *_sources(".c", ".cpp", ".cu", ".h")),
            "import order": _command(variables, "ruff", "check", "--select=I", "--fix"),
            "ruff format": _command(variables, "ruff", "format"),
        }
    )
