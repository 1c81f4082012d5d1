"""Runs clang-tidy on the sources that have changed since they last passed.

Most of its time goes into parsing other projects' headers. So a target's sources are checked together,
as one translation unit that includes them all.
"""

from __future__ import annotations

import functools
import hashlib
import json
import re
import shlex
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from .environment import clang_tidy
from .host import BUILD, ROOT, Failure, cache_folder, capture, core_count, say


class Source(NamedTuple):
    path: Path
    target: str
    command: list[str]  # without its input and output
    passed: Path  # exists once these very inputs have passed


@functools.lru_cache(maxsize=None)
def _digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def _inputs_by_object(variables: Mapping[str, str]) -> dict[Path, list[str]]:
    """The checkout's files, generated ones included, that the compiler read for each object file."""
    inputs = {}
    for record in filter(None, capture(["ninja", "-t", "deps"], variables, BUILD)[1].split("\n\n")):
        heading, *lines = record.splitlines()
        paths = [line.strip() if line.strip().startswith("/") else str(BUILD / line.strip()) for line in lines]
        own = [path for path in paths if path.startswith(f"{ROOT}/") and not path.endswith(".pch")]
        inputs[BUILD / heading.partition(": #deps")[0]] = sorted(own)
    return inputs


def _describe(paths: list[Path], variables: Mapping[str, str]) -> list[Source]:
    entries = {Path(each["file"]): each for each in json.loads((BUILD / "compile_commands.json").read_bytes())}
    inputs = _inputs_by_object(variables)
    version = capture([clang_tidy(), "--version"], variables)[1]
    settings = [version, _digest(str(ROOT / ".clang-tidy")), _digest(__file__)]
    sources = []
    for path in paths:
        if path not in entries or BUILD / entries[path]["output"] not in inputs:
            raise Failure(f"no target builds {path.relative_to(ROOT)}, so clang-tidy cannot check it")
        output, words = entries[path]["output"], shlex.split(entries[path]["command"])
        command = words[: words.index("-o")]
        contents = [f"{name} {_digest(name)}" for name in inputs[BUILD / output]]
        # Other checkouts share the results.
        key = "\n".join(settings + command + contents).replace(str(ROOT), "")
        passed = cache_folder() / "clang-tidy" / hashlib.sha256(key.encode()).hexdigest()
        sources.append(Source(path, Path(output.rpartition(".dir/")[0]).name, command, passed))
    return sources


def _flags(sources: list[Source]) -> list[str]:
    definitions = sorted({word for source in sources for word in source.command if word.startswith("-D")})
    return [word for word in sources[0].command[1:] if not word.startswith("-D")] + definitions


def _write_unit(sources: list[Source], folder: Path) -> Path:
    unit = folder / f"unit{sources[0].path.suffix}"
    unit.write_text("".join(f'#include "{source.path}" // NOLINT\n' for source in sources), encoding="utf-8")
    return unit


def _separate(sources: list[Source], folder: Path, variables: Mapping[str, str]) -> list[list[Source]]:
    """Two groups, if the sources do not compile together: two may use one private name for different things."""
    unit = _write_unit(sources, folder)
    command: list[str | Path] = [sources[0].command[0], *_flags(sources), "-fsyntax-only", "-w", "-ferror-limit=0"]
    compiles, errors = capture([*command, unit], variables, BUILD)
    if compiles or len(sources) == 1:
        return []
    lines = {int(line) for line in re.findall(rf"included from {re.escape(str(unit))}:(\d+)", errors)}
    clashing = [source for line, source in enumerate(sources, 1) if line in lines]
    if len(clashing) in (0, len(sources)):
        clashing = sources[len(sources) // 2 :]
    return [[source for source in sources if source not in clashing], clashing]


def _run_tidy(sources: list[Source], folder: Path, variables: Mapping[str, str]) -> tuple[bool, str]:
    compiler, unit, flags = sources[0].command[0], _write_unit(sources, folder), _flags(sources)
    # clang-tidy is of a later release than the compiler, so it cannot read its precompiled headers.
    if "-include-pch" in flags:
        del flags[(at := flags.index("-include-pch")) - 1 : at + 3]
    entry = {"directory": str(BUILD), "file": str(unit), "arguments": [compiler, *flags, "-c", str(unit)]}
    (folder / "compile_commands.json").write_text(json.dumps([entry]), encoding="utf-8")
    return capture([clang_tidy(), "--quiet", "-p", folder, unit], variables)


def _check_together(sources: list[Source], variables: Mapping[str, str]) -> bool:
    # Inside the checkout, where .clang-tidy applies.
    with tempfile.TemporaryDirectory(prefix="tidy-", dir=BUILD) as scratch:
        passed, findings = _run_tidy(sources, Path(scratch), variables)
        groups = _separate(sources, Path(scratch), variables) if "clang-diagnostic-error" in findings else []
    if groups:
        results = [_check_together(group, variables) for group in groups]
        return all(results)
    say(f"clang-tidy: {sources[0].target}, {len(sources)} source(s): {'clean' if passed else 'findings'}")
    if not passed:
        print(findings, flush=True)
        return False
    for source in sources:
        source.passed.parent.mkdir(parents=True, exist_ok=True)
        source.passed.touch()
    return True


def check(paths: list[Path], variables: Mapping[str, str]) -> bool:
    """Prints the findings in these sources and the headers that they include. The build must be up to date."""
    targets: dict[tuple[str, ...], list[Source]] = {}
    for source in _describe(paths, variables):
        if not source.passed.exists():
            flags = [word for word in source.command if not word.startswith("-D")]
            # LLVM and MLIR have many names in common, such as Value and Type.
            namespace = "llvm" if b"using namespace llvm;" in source.path.read_bytes() else ""
            targets.setdefault((source.target, namespace, *flags), []).append(source)
    say(f"clang-tidy: checking {sum(map(len, targets.values()))} of {len(paths)} sources")
    longest_first = sorted(targets.values(), key=len, reverse=True)
    with ThreadPoolExecutor(core_count()) as pool:
        results = list(pool.map(lambda sources: _check_together(sources, variables), longest_first))
    return all(results)
