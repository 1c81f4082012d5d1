"""Recognises an `if` that only prints or logs. Whichever way it goes, the step computes the same."""

import ast
import functools
import linecache
import re

from ..errors import Location

_LOGGING = re.compile(r"print|log|debug|info|warn|warning|warning_once|add_scalars?|write")


def _logs(statement: ast.stmt) -> bool:
    if not (isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)):
        return isinstance(statement, ast.Pass)
    function = statement.value.func
    return bool(_LOGGING.fullmatch(getattr(function, "attr", getattr(function, "id", ""))))


@functools.lru_cache(maxsize=16)
def _conditions(source: str) -> list[ast.expr]:
    try:
        tree = ast.parse(source)
    except SyntaxError:  # Such as a notebook's cell.
        return []
    return [
        node.test for node in ast.walk(tree) if isinstance(node, ast.If) and all(map(_logs, node.body + node.orelse))
    ]


def only_logs(place: Location | None) -> bool:
    """Whether the place is in the condition of such an `if`."""
    return place is not None and any(
        test.lineno <= place.line <= (test.end_lineno or 0)
        for test in _conditions("".join(linecache.getlines(place.file)))
    )
