"""Serves batches to the ranks of an executable. docs/program-format.md gives the protocol."""

import contextlib
import json
import socket
import struct
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

_NUMBER = struct.Struct("<q")
_REQUEST = -1
_DTYPES = {"f32": np.float32, "i64": np.int64, "i32": np.int32, "bool": np.bool_}

Array = npt.NDArray[Any]


class Column(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # That of one example.


@dataclass(frozen=True)
class Signature:
    """What a function of the program takes and gives."""

    ranks: int
    batch_size: int
    whole_batches: bool
    inputs: list[Column]
    outputs: list[Column]

    @staticmethod
    def of(hello: Mapping[str, Any]) -> "Signature":
        inputs, outputs = (
            [Column(each["name"], np.dtype(_DTYPES[each["dtype"]]), tuple(each["shape"])) for each in hello[key]]
            for key in ("inputs", "outputs")
        )
        return Signature(hello["ranks"], hello["batch_size"], hello["whole_batches"], inputs, outputs)


class Batch(NamedTuple):
    """The inputs in the signature's order, padded to a whole batch."""

    examples: int
    columns: list[Array]


@dataclass
class _Slot:
    """Holds one batch until every rank has it. Changing one field is atomic, even under Ctrl-C."""

    numbered: tuple[int, Batch] | None = None
    served: dict[int, int] = field(default_factory=dict)  # For each rank's thread, the last number that it took.
    is_ended: bool = False


class Stream:
    """Threads do all the sending, so that an interrupt in the caller's thread cannot cut a batch in two."""

    def __init__(self, path: Path) -> None:
        self.signature: Signature | None = None
        self.replies: list[bytes] = []
        self._slot = _Slot()
        self._changed = threading.Condition()
        self._threads: list[threading.Thread] = []
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(path))
        self._listener.listen()
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def is_ready(self, seconds: float) -> bool:
        """Waits a while for the ranks to have started, and to have taken the last batch."""

        def is_free() -> bool:
            number = self._slot.numbered[0] if self._slot.numbered else 0
            return bool(self.signature and list(self._slot.served.values()) == [number] * self.signature.ranks)

        with self._changed:
            return self._changed.wait_for(is_free, seconds)

    def offer(self, batch: Batch) -> None:
        """Only once the stream is ready."""
        with self._changed:
            self._slot.numbered = (self._slot.numbered[0] + 1 if self._slot.numbered else 1, batch)
            self._changed.notify_all()

    def end(self) -> None:
        """The ranks finish the batches offered so far, and then stop."""
        with self._changed:
            self._slot.is_ended = True
            self._changed.notify_all()

    def close(self) -> None:
        """Only once the ranks have exited."""
        self.end()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        for thread in self._threads:
            thread.join()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                self._threads.append(
                    threading.Thread(target=self._serve, args=self._listener.accept()[:1], daemon=True)
                )
                self._threads[-1].start()

    def _serve(self, link: socket.socket) -> None:
        """A rank that fails just closes its end; the executable tells why."""
        with contextlib.suppress(OSError, struct.error, json.JSONDecodeError), link, link.makefile("rb") as reader:
            hello = json.loads(reader.read(_NUMBER.unpack(reader.read(_NUMBER.size))[0]))
            rows = slice(hello["first_row"], hello["first_row"] + hello["rows"])
            with self._changed:
                self.signature = Signature.of(hello)
                self._slot.served[threading.get_ident()] = 0
                self._changed.notify_all()
            while True:
                [size] = _NUMBER.unpack(reader.read(_NUMBER.size))
                if size != _REQUEST:
                    self.replies.append(reader.read(size))
                    continue
                batch = self._take()
                link.sendall(_NUMBER.pack(batch.examples if batch else 0))
                for place in hello["reads"] if batch else ():
                    assert batch
                    link.sendall(batch.columns[place][rows].data)

    def _take(self) -> Batch | None:
        slot, own = self._slot, threading.get_ident()
        with self._changed:
            while not (slot.numbered and slot.numbered[0] > slot.served[own]):
                if slot.is_ended:
                    return None
                self._changed.wait()
            slot.served[own], batch = slot.numbered
            self._changed.notify_all()
            return batch
