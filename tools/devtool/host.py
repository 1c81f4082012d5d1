"""Places, locks and processes."""

from __future__ import annotations

import fcntl
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"


class Failure(Exception):
    """Ends the command with one line."""


def say(message: str) -> None:
    print(f"tools/dev: {message}", file=sys.stderr, flush=True)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "epl"


def core_count() -> int:
    return len(os.sched_getaffinity(0))


@contextmanager
def locked(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"waiting for another command, which holds {path}")
            fcntl.flock(file, fcntl.LOCK_EX)
        # A child that outlives this process is still writing, so it must keep the lock.
        os.set_inheritable(file.fileno(), True)
        yield
        fcntl.flock(file, fcntl.LOCK_UN)


def set_up(command: Sequence[str | Path], variables: Mapping[str, str] | None = None) -> bool:
    """Runs a step of the set-up, which leaves standard input and output to the user's command."""
    done = subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, stdout=sys.stderr, close_fds=False)
    return done.returncode == 0


def capture(
    command: Sequence[str | Path], variables: Mapping[str, str] | None = None, folder: Path = ROOT
) -> tuple[bool, str]:
    """Whether the command succeeded, and all that it wrote."""
    done = subprocess.run(
        command, cwd=folder, env=variables, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    return done.returncode == 0, done.stdout.decode(errors="replace")
