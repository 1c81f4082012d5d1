"""The commands of docs/diagnosing.md run as they are printed, and show what the page says."""

import re
import shlex
import subprocess
from pathlib import Path

PAGE = (Path(__file__).parents[3] / "docs/diagnosing.md").read_text()


def test_the_commands_run(tmp_path):
    (tmp_path / "export.py").write_text(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL).group(1))
    printed = ""
    for line in "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).splitlines():
        done = subprocess.run(shlex.split(line, comments=True), cwd=tmp_path, capture_output=True, text=True)
        assert (done.returncode != 0) == line.endswith("# fails"), done.stderr
        printed += done.stdout + done.stderr
    kinds = re.findall(r"^\| `([a-z: ]+)`", PAGE, re.MULTILINE)
    assert len(kinds) == 5
    for words in ["peak", "would fit", *kinds]:
        assert words in printed
    for options in re.findall(r"^\|[^|]*\| `([\w.]+=[^`]+)`", PAGE, re.MULTILINE):
        command = ["epl-opt", "job/model.mlir", f"--parallelize=devices=2 {options}", "-o", "other.mlir"]
        subprocess.run(command, cwd=tmp_path, check=True)
    assert (tmp_path / "job/plan.html").stat().st_size
