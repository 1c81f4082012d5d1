"""The package's exceptions, and the places in the user's code that they name."""

import contextlib
import os
import sys
import traceback
from typing import NamedTuple


class Error(Exception):
    """The base of every exception that EPL raises."""


class ConfigError(Error, ValueError):
    """An unknown config key or value."""


class ScopeError(Error, ValueError):
    """A scope with bad arguments, or inside another."""


class ExportError(Error):
    """A model, batch or optimizer that cannot be exported."""


class CompileError(Error):
    """The compiler's refusal of a model under a config, in its own words."""


class DataError(Error, ValueError):
    """A batch that does not fit the compiled model."""


class RunError(Error):
    """A failure of the ranks, such as a label out of range or a loss that is not finite."""


class Location(NamedTuple):
    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


def calling_line() -> Location:
    """The innermost line outside this package."""
    ours = (os.path.dirname(__file__) + os.sep, contextlib.__file__)
    frame, line = next(
        each for each in traceback.walk_stack(sys._getframe()) if not each[0].f_code.co_filename.startswith(ours)
    )
    return Location(frame.f_code.co_filename, line, 1)


def located(location: Location | None, message: str) -> str:
    return f"{location}: {message}" if location else message
