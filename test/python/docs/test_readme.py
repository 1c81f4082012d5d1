"""The README's example runs as it is printed, under each layout that it names."""

import re
import shlex
import subprocess
from pathlib import Path

README = (Path(__file__).parents[3] / "README.md").read_text()


def run(command, folder):
    words = shlex.split(command.removeprefix("tools/dev run "))
    return subprocess.run(words, cwd=folder, check=True, capture_output=True, text=True, timeout=300)


def test_the_example_learns(tmp_path):
    script, commands = re.search(r"```python\n(.*?)```\s*```sh\n(.*?)```", README, re.DOTALL).groups()
    (tmp_path / "export.py").write_text(script)
    export, *rest = commands.splitlines()
    run(export, tmp_path)

    others = re.findall(r"`([^`]+)`", re.search(r"Another layout is .*", README).group())
    assert len(others) == 2
    for options in ["devices=2", *others]:
        for command in rest:
            run(command.replace("devices=2", options), tmp_path)
        printed = run("out/model evaluate --weights trained.safetensors --data data.safetensors", tmp_path).stdout
        assert float(re.search(r"loss\W+([\d.]+)", printed).group(1)) < 0.3
