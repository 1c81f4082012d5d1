"""The contributor guide names files that exist, and quotes lines that are in them."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs/contributing.md").read_text()


def test_its_files_exist():
    paths = re.findall(r"`((?:dialects|docs|lib|python_bindings|test|tools)/[\w./-]*)`", PAGE)
    assert len(paths) > 20
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_example_is_all_that_its_operation_needs():
    steps = re.findall(r"^\d\. [^`]*`([^`]+)`[^`]*```\w+\n +(.*)", PAGE, re.MULTILINE)
    assert len(steps) == 4
    for path, line in steps:
        assert line in (ROOT / path).read_text()
    sources = [path for folder in ("dialects", "include", "lib") for path in (ROOT / folder).rglob("*.*")]
    naming = {str(path.relative_to(ROOT)) for path in sources if "AtanOp" in path.read_text()}
    assert naming == {path for path, _ in steps[:3]}
