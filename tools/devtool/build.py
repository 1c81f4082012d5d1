"""Configures and builds in build/."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from .environment import activated
from .host import BUILD, ROOT, Failure, capture, locked, set_up

PRODUCT = ("tools/all", "python_bindings/all")
EVERYTHING = ("all",)

# Another toolchain's settings, which would mix its headers and libraries with the environment's.
_FOREIGN = re.compile(r"(C|CXX|CPP|LD)FLAGS|CPATH|(C|CPLUS)_INCLUDE_PATH|LIBRARY_PATH|CMAKE_.*")


def _is_configured(prefix: Path) -> bool:
    """Whether build/ belongs to this checkout, where it lies now, and to this environment."""
    cache = BUILD / "CMakeCache.txt"
    if not (cache.exists() and (BUILD / "build.ninja").exists()):
        return False
    entries = dict(re.findall(r"^(\w+):\w+=(.*)$", cache.read_text(encoding="utf-8"), re.MULTILINE))
    expected = {"CMAKE_HOME_DIRECTORY": ROOT, "CMAKE_PREFIX_PATH": prefix}
    return all(name in entries and Path(entries[name]).resolve() == path for name, path in expected.items())


def build(prefix: Path, targets: Sequence[str]) -> None:
    """Says nothing if the targets are up to date."""
    variables = {name: value for name, value in activated(prefix).items() if not _FOREIGN.fullmatch(name)}
    variables.update(CC="clang", CXX="clang++")
    with locked(BUILD / ".lock"):
        if not _is_configured(prefix):
            # CMake writes this last, so a configuration that is cut short starts again.
            (BUILD / "build.ninja").unlink(missing_ok=True)
            settings = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DPython_EXECUTABLE={prefix}/bin/python"]
            if not set_up(["cmake", "--fresh", "-G", "Ninja", "-S", ROOT, "-B", BUILD, *settings], variables):
                raise Failure("CMake could not configure the build")
        ninja: list[str | Path] = ["ninja", "-C", BUILD, *targets]
        if "no work to do" not in capture([*ninja, "-n"], variables)[1] and not set_up(ninja, variables):
            raise Failure("the build failed")
