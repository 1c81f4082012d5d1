"""Finds the folders of C++ that include each other."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from .host import ROOT, say

# What the build puts on the include path, after a file's own folder.
INCLUDE_FOLDERS = ("include", "lib/Runtime", "lib")


def _includes_between_folders(sources: Iterable[Path]) -> dict[tuple[Path, Path], str]:
    """One example for each folder and another that it includes."""
    examples = {}
    for source in sources:
        folders = [source.parent, *(ROOT / folder for folder in INCLUDE_FOLDERS)]
        for name in re.findall(r'^#include "(.+)"', source.read_text(encoding="utf-8"), re.MULTILINE):
            header = next(((folder / name).resolve() for folder in folders if (folder / name).exists()), source)
            if header.parent != source.parent:
                examples[source.parent, header.parent] = f"{source.relative_to(ROOT)} includes {name}"
    return examples


def check(sources: Iterable[Path]) -> bool:
    examples = _includes_between_folders(sources)
    cycles = [(one, other) for one, other in examples if one < other and (other, one) in examples]
    for one, other in cycles:
        say(f"two folders include each other: {examples[one, other]}, and {examples[other, one]}")
    return not cycles
