"""Finds the tools, and runs them as a wheel's commands."""

import os
import shutil
import signal
import sys
from pathlib import Path
from typing import NoReturn

from .errors import Error

_PACKAGE = Path(__file__).parent


def find(name: str) -> Path:
    """The tool that belongs to this package: in a wheel, a build folder or a prefix, or else on PATH."""
    for prefix in (_PACKAGE, *_PACKAGE.parents[1:4:2]):
        if os.access(prefix / "bin" / name, os.X_OK):
            return prefix / "bin" / name
    if found := shutil.which(name):
        return Path(found)
    raise Error(f"{name} is neither beside the package in {_PACKAGE} nor on PATH; install EPL again")


def prefix() -> Path:
    """The folder of `bin`, `include` and `lib`, for CMAKE_PREFIX_PATH."""
    return find("epl-opt").parents[1]


def _become(name: str) -> NoReturn:
    # Python ignores this signal, and the tool would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(find(name), [name, *sys.argv[1:]])


def opt() -> NoReturn:
    _become("epl-opt")


def probe() -> NoReturn:
    _become("epl-probe")


def translate() -> NoReturn:
    _become("epl-translate")
