"""The generated parts of the docs are current and complete, and the commands beside them run."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from epl import _core
from support import tools

ROOT = Path(__file__).parents[3]
GENERATE = sys.executable, ROOT / "tools" / "generate_docs.py"
CONFIG, DIALECTS = ((ROOT / "docs" / name).read_text() for name in ("config.md", "dialects.md"))


def test_pages_are_current():
    tools.run(*GENERATE, "--check")


def test_a_stale_page_is_noticed_and_refreshed(tmp_path):
    page = tmp_path / "config.md"
    page.write_text(CONFIG.replace("| `devices` |", "| `machines` |"))
    with pytest.raises(tools.ToolError, match="is stale"):
        tools.run(*GENERATE, "--check", page)
    tools.run(*GENERATE, page)
    assert page.read_text() == CONFIG


def test_every_config_key_is_listed():
    assert set(re.findall(r"^\| `([\w.]+)` \|", CONFIG, re.MULTILINE)) == set(_core.config_defaults())


def test_every_operation_has_a_row_and_an_example():
    shown = "".join(path.read_text() for path in ROOT.glob("test/lit/Dialect/*/syntax.mlir"))
    listed = re.findall(r"^\| `(\w+\.\w+)", DIALECTS, re.MULTILINE)
    assert set(listed) == set(re.findall(r"(?:^ +|= )((?:nn|epl|fused|exec)\.\w+)", shown, re.MULTILINE))


def test_commands_show_each_form():
    lines = re.findall(r"^epl-opt .*", DIALECTS, re.MULTILINE)
    for line, form in zip(lines, ["form global", "form local", "exec.program"], strict=True):
        text = ""
        for command in line.split("|"):
            text = subprocess.check_output(shlex.split(command, comments=True), input=text, text=True, cwd=ROOT)
        assert form in text
