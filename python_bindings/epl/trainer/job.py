"""A trainer's ranks, which start when first needed, and again from a checkpoint after a failure."""

import os
import sys
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from ..errors import Error, RunError
from .ranks import Ranks, Record, is_first_process, process_count

Result = TypeVar("Result")

# A script or a notebook may make a new trainer for a folder while the old one is still referred to.
_holders: "weakref.WeakValueDictionary[Path, Job]" = weakref.WeakValueDictionary()


class Job:
    def __init__(self, flags: Sequence[str | Path], checkpoint_dir: Path | None, spans_hosts: bool) -> None:
        parent = (checkpoint_dir or Path.cwd()) if spans_hosts else None
        if parent:
            parent.mkdir(parents=True, exist_ok=True)
        self._scratch = tempfile.TemporaryDirectory(prefix=".epl-trainer-" if parent else "epl-trainer-", dir=parent)
        self._owner = os.getpid()
        self._flags = list(flags)
        self.is_lasting = checkpoint_dir is not None
        self.checkpoints = checkpoint_dir or self.folder / "checkpoints"
        # The processes of a job do not share their scratch folders.
        self._saves = self.is_lasting or process_count() == 1
        if self._saves:
            self._flags += ["--checkpoint-dir", self.checkpoints, "--save-at-exit" if checkpoint_dir else "--keep=1"]
        self._ranks: Ranks | None = None
        # All requests go through it, so that Ctrl-C cannot cut one in two.
        self._thread = ThreadPoolExecutor(1, "epl-trainer")
        self.step = self._saved_step = 0
        self.loaded: dict[object, int] = {}
        """The numbers of the variants that the ranks have."""

    @property
    def folder(self) -> Path:
        if not os.path.exists(self._scratch.name):
            raise Error("the trainer is closed")
        return Path(self._scratch.name)

    def start(self) -> Record:
        """Waits for earlier requests. Returns what the ranks first told of themselves."""
        folder = self.folder
        self._thread.submit(int).result()
        if not (self._ranks and self._ranks.is_up):
            if (other := _holders.get(self.checkpoints)) and other is not self:
                other.stop()
            _holders[self.checkpoints] = self
            self._ranks = Ranks(folder / "model", folder, self._flags)
            self.step = self._saved_step = self._ranks.hello["step"]
            self.loaded = {}
        return self._ranks.hello

    def submit(
        self, request: Mapping[str, object], payload: Sequence[memoryview], then: Callable[[Record, bytearray], Result]
    ) -> Future[Result]:
        """`then` takes the reply, even if the caller has been interrupted."""
        ranks = self._ranks
        assert ranks

        def run() -> Result:
            try:
                return then(*ranks.ask(request, payload))
            except RunError as error:
                if not ranks.is_up and self.step != self._saved_step:
                    error.add_note(f"note: the trainer's state is now that of step {self._saved_step}")
                raise

        return self._thread.submit(run)

    def ask(self, op: str, **fields: object) -> Record:
        return self.submit({"op": op, **fields}, (), lambda reply, _: reply).result()

    def checkpoint(self) -> None:
        """Does nothing if the state is saved already, or has been lost."""
        if not (self._saves and self._ranks and self._ranks.is_up):
            return
        self._thread.submit(int).result()
        try:
            if is_first_process() and self._ranks.is_up:
                self.ask("checkpoint")
            self._saved_step = self.step
        except RunError as error:
            if self.is_lasting or not self._ranks.is_up:
                raise
            # Nobody asked for these checkpoints, so a small temporary folder must not end the run.
            self._saves = False
            print(f"note: {error}; training goes on without checkpoints, see checkpoint_dir", file=sys.stderr)

    def stop(self) -> None:
        if self._ranks:
            self._ranks.stop()

    def close(self) -> None:
        if os.getpid() == self._owner:
            try:
                self.stop()
            finally:
                self._thread.shutdown(wait=False)
                self._scratch.cleanup()
