"""One run of an executable, fed from Python."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, BinaryIO

from ..errors import RunError
from .stream import Batch, Signature, Stream

Record = dict[str, Any]

_POLL_SECONDS = 0.1
_STOP_SECONDS = 10
_LONGEST_SOCKET_FOLDER = 70


class _Job:
    """The executable's process, and its log as it grows."""

    def __init__(self, process: "subprocess.Popen[bytes]", log: BinaryIO, on_record: Callable[[Record], None]) -> None:
        self.process = process
        self._log = log
        self._on_record = on_record
        self._unread = b""

    def is_running(self) -> bool:
        running = self.process.poll() is None
        *lines, self._unread = (self._unread + self._log.read()).split(b"\n")
        for line in lines:
            self._on_record(json.loads(line))
        return running

    def wait_for(self, stream: Stream) -> bool:
        """False if the job has ended instead."""
        while not stream.is_ready(_POLL_SECONDS):
            if not self.is_running():
                return False
        return self.is_running()

    def finish(self) -> None:
        while self.is_running():
            self._has_exited(_POLL_SECONDS)

    def stop(self) -> None:
        self.process.terminate()
        if not self._has_exited(_STOP_SECONDS):
            self.process.kill()
            self.process.wait()

    def _has_exited(self, seconds: float) -> bool:
        try:
            self.process.wait(seconds)
        except subprocess.TimeoutExpired:
            return False
        return True


def _feed(job: _Job, stream: Stream, batches: Callable[[Signature], Iterable[Batch]]) -> None:
    """If `batches` raises, or on Ctrl-C, the ranks finish what they have, and save. A second Ctrl-C stops them."""
    try:
        try:
            if job.wait_for(stream) and stream.signature:
                for batch in batches(stream.signature):
                    if not job.wait_for(stream):
                        break
                    stream.offer(batch)
        finally:
            stream.end()
            job.finish()
    finally:
        job.stop()


def run(
    command: Sequence[str | Path], batches: Callable[[Signature], Iterable[Batch]], on_record: Callable[[Record], None]
) -> Stream:
    """Returns the closed stream, with the ranks' replies. Raises RunError."""
    parent = None if len(tempfile.gettempdir()) < _LONGEST_SOCKET_FOLDER else "/tmp"
    with tempfile.TemporaryDirectory(prefix="epl-", dir=parent) as name:
        socket, log, messages = (Path(name, each) for each in ("socket", "log", "messages"))
        log.touch()
        with closing(Stream(socket)) as stream, log.open("rb") as lines, messages.open("wb") as errors:
            # In a session of its own, so that a terminal's Ctrl-C reaches only Python.
            process = subprocess.Popen(
                [*command, "--stream", socket, "--log", log],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                start_new_session=True,
            )
            _feed(_Job(process, lines, on_record), stream, batches)
        said = messages.read_text(errors="replace").splitlines()
    if process.returncode != 0:
        raise RunError("\n".join(said).removeprefix("error: ") or f"the ranks ended with status {process.returncode}")
    for line in said:
        print(line, file=sys.stderr)
    return stream
