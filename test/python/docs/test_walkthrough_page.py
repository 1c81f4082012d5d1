"""Each excerpt of docs/walkthrough.md is what its command prints, in that order."""

import re
import shlex
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs/walkthrough.md").read_text()


def plain(line):
    """Without a location, or the numbers that any new operation would shift."""
    return re.sub(r"%\d+", "%", re.sub(r" loc\(#loc\d*\)", "", line)).strip()


def test_the_excerpts_are_real(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    steps = re.findall(r"```sh\n(.*?)\n```\s*```mlir\n(.*?)```", PAGE, re.DOTALL)
    assert len(steps) == PAGE.count("\n## ")
    for command, excerpt in steps:
        words = shlex.split(command)
        done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, check=True)
        printed = (tmp_path / words[-1]).read_text() if "-o" in words else done.stderr or done.stdout
        lines = map(plain, printed.splitlines())
        for shown in excerpt.splitlines():
            pattern = ".*".join(map(re.escape, plain(shown).split("…")))
            assert any(re.fullmatch(pattern, line) for line in lines), f"{command} does not print {shown}"
