"""`tools/dev lint` and `format`, with the real compiler and linters on a tiny project."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from checkout import ROOT

CMAKE = """
cmake_minimum_required(VERSION 3.28)
project(tiny LANGUAGES CXX)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_library(tiny lib/First.cpp lib/Second.cpp lib/Third.cpp)
"""

FINDING = "int *nothing() { return 0; }\n"


@pytest.fixture(scope="module")
def tidy_environment():
    script = "from devtool.environment import clang_tidy; print(clang_tidy().parents[1])"
    return Path(subprocess.check_output([sys.executable, "-c", script], cwd=ROOT / "tools", text=True).rstrip("\n"))


@pytest.fixture(autouse=True)
def project(checkout, tidy_environment):
    checkout.variables["EPL_ENV"] = sys.prefix
    checkout.cache.mkdir(parents=True, exist_ok=True)
    (checkout.cache / tidy_environment.name).symlink_to(tidy_environment)
    for name in (".clang-format", ".clang-tidy"):
        shutil.copy(ROOT / name, checkout.root)
    checkout.write("pyproject.toml", '[tool.ruff]\ninclude = ["examples/*.py"]\n[tool.mypy]\nfiles = ["examples"]\n')
    checkout.write("examples/one.py", "ONE = 1\n")
    checkout.write("CMakeLists.txt", CMAKE)
    # These two cannot share a translation unit.
    checkout.write("lib/First.cpp", "static int helper() { return 1; }\nint first() { return helper(); }\n")
    checkout.write("lib/Second.cpp", "static int helper() { return 2; }\nint second() { return helper(); }\n")
    checkout.write("lib/Third.cpp", '#include "Third.h"\n')
    checkout.write("lib/Third.h", "int third();\n")


def test_only_what_changed_is_checked_again_and_a_finding_stays(checkout):
    assert "checking 3 of 3" in checkout.dev("lint")[1]
    assert "checking 0 of 3" in checkout.dev("lint")[1]
    checkout.write("lib/Third.h", FINDING)
    for _ in range(2):
        output, errors = checkout.dev("lint", status=1)
        assert "checking 1 of 3" in errors
        assert "lib/Third.h:1:25: error: use nullptr" in output
    checkout.write(".clang-tidy", "Checks: '-*,bugprone-*'\n")
    assert "checking 3 of 3" in checkout.dev("lint")[1]


def test_sources_that_clash_are_each_checked(checkout):
    for name in ("First", "Second"):
        checkout.write(f"lib/{name}.cpp", f"static {FINDING}int *get{name}() {{ return nothing(); }}\n")
    output, _ = checkout.dev("lint", status=1)
    assert "First.cpp:1:32: error: use nullptr" in output
    assert "Second.cpp:1:32: error: use nullptr" in output
    assert "redefinition" not in output


def test_folders_that_include_each_other_are_an_error(checkout):
    checkout.write("lib/Low/Low.h", '#include "../High/High.h"\n')
    checkout.write("lib/High/High.h", "")
    checkout.write("lib/High/User.h", '#include "Low/Low.h"\n')
    errors = checkout.dev("lint", status=1)[1]
    assert "lib/High/User.h includes Low/Low.h, and lib/Low/Low.h includes ../High/High.h" in errors
    assert errors.endswith("failed: includes\n")


def test_a_source_in_no_target_is_an_error(checkout):
    checkout.write("test/Stray.cpp", "")
    assert "no target builds test/Stray.cpp" in checkout.dev("lint", status=1)[1]


def test_each_linter_can_fail_and_format_mends_the_layout(checkout):
    checkout.write("lib/Third.h", "int   third();\n")
    checkout.write("examples/one.py", "def one():\n  return two\n")
    assert checkout.dev("lint", status=1)[1].endswith("failed: clang-format, ruff check, ruff format, mypy\n")
    checkout.dev("format")
    assert checkout.dev("lint", status=1)[1].endswith("failed: ruff check, mypy\n")
