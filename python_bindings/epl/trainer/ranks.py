"""The ranks of an executable, which stay up and answer requests. docs/program-format.md gives the protocol."""

import contextlib
import json
import os
import socket
import struct
import subprocess
import sys
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import RunError

Record = dict[str, Any]

_HEADER = struct.Struct("<qq")
_POLL_SECONDS = 0.05
_STOP_SECONDS = 10
# What only the first process of a job asks for.
_UNSHARED = ("checkpoint", "save")


def process_count() -> int:
    """How many processes torchrun, or a platform like it, has started with this script."""
    count = os.environ.get("WORLD_SIZE", "")
    return int(count) if count.isdecimal() and os.environ.get("RANK") else 1


def is_first_process() -> bool:
    return process_count() == 1 or os.environ["RANK"] == "0"


class Ranks:
    """Paths in flags and requests count from `folder`, so that they are the same in every process of a job."""

    def __init__(self, executable: Path, folder: Path, flags: Sequence[str | Path]) -> None:
        self._link: socket.socket | None = None
        self._messages, self._told = folder / "messages", 0
        self._is_busy = False
        with _listen(folder) as listener, self._messages.open("wb") as errors:
            # In a session of its own, so that a terminal's Ctrl-C reaches only Python.
            self._process = subprocess.Popen(
                [executable, "serve", "--socket", "socket", *flags],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                start_new_session=True,
            )
            try:
                while self._link is None and self._process.poll() is None:
                    with contextlib.suppress(TimeoutError):
                        self._link = listener.accept()[0]
                self.hello = self._exchange([])[0]
            except BaseException:
                self._kill()
                raise

    @property
    def is_up(self) -> bool:
        return self._link is not None

    def ask(self, request: Mapping[str, object], payload: Sequence[memoryview] = ()) -> tuple[Record, bytearray]:
        """Raises RunError, after which the ranks are still up only if they have refused the request."""
        if process_count() > 1 and request["op"] not in _UNSHARED:
            request = {**request, "shared": True, "checksums": [zlib.crc32(each) for each in payload]}
        text = json.dumps(request).encode()
        reply, rest = self._exchange([_HEADER.pack(len(text), sum(each.nbytes for each in payload)) + text, *payload])
        if "refusal" in reply:
            raise RunError(reply["refusal"])
        return reply, rest

    def stop(self) -> None:
        """Waits for the ranks to save, if they are to. A request that is still running ends them sooner."""
        if not self._link:
            return
        try:
            # Closing would not do: a loader's forked workers hold the socket too.
            self._link.shutdown(socket.SHUT_WR)
            if not self._is_busy:
                self._process.wait()
        finally:
            self._kill()
            print(self._news(), end="", file=sys.stderr)

    def _exchange(self, parts: Sequence[bytes | memoryview]) -> tuple[Record, bytearray]:
        self._is_busy = True
        try:
            for part in parts if self._link else ():
                assert self._link
                self._link.sendall(part)
            text, payload = map(self._receive, _HEADER.unpack(self._receive(_HEADER.size)))
        except (OSError, EOFError):
            raise self._failure() from None
        finally:
            self._is_busy = False
        print(self._news(), end="", file=sys.stderr)
        return json.loads(text), payload

    def _receive(self, size: int) -> bytearray:
        received = bytearray(size)
        rest = memoryview(received)
        while rest:
            if not (self._link and (count := self._link.recv_into(rest))):
                raise EOFError
            rest = rest[count:]
        return received

    def _news(self) -> str:
        """What the ranks have written to standard error since the last time."""
        with contextlib.suppress(OSError), self._messages.open("rb") as file:
            file.seek(self._told)
            news = file.read()
            self._told += len(news)
            return news.decode(errors="replace")
        return ""

    def _failure(self) -> RunError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_STOP_SECONDS)
        self._kill()
        said = self._news().strip().removeprefix("error: ")
        return RunError(said or f"the ranks ended with status {self._process.returncode}")

    def _kill(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        if link := self._link:
            self._link = None
            link.close()


def _listen(folder: Path) -> socket.socket:
    (folder / "socket").unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    # The folder's own path may be too long for a socket.
    descriptor = os.open(folder, os.O_PATH)
    try:
        listener.bind(f"/proc/self/fd/{descriptor}/socket")
    finally:
        os.close(descriptor)
    listener.listen()
    listener.settimeout(_POLL_SECONDS)
    return listener
