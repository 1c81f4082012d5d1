"""The trainer's place in its training data, from call to call and from run to run."""

import itertools
import json
import sys
from collections.abc import Iterator, Mapping, Sized
from contextlib import suppress
from pathlib import Path

from torch.utils.data import DataLoader, IterableDataset

from ..errors import DataError
from .batches import Batch, Batcher, Data, data_error

FILE = "data-position.json"
_VERSION = 1


def length_of(data: Data) -> int | None:
    """How many batches a pass has, if the loader can tell."""
    with suppress(TypeError):
        return len(data) if isinstance(data, Sized) and not isinstance(data, Mapping) else None
    return None


def _rehearse(data: Data) -> None:
    """Draws the random numbers of one pass of a DataLoader, without loading an example."""
    if (
        isinstance(data, DataLoader)
        and data.batch_sampler is not None
        and not isinstance(data.dataset, IterableDataset)
    ):
        indices: DataLoader[int] = DataLoader(
            range(sys.maxsize),  # type: ignore[arg-type]
            batch_sampler=data.batch_sampler,
            generator=data.generator,
            collate_fn=len,
        )
        with suppress(TypeError):  # Its sampler gives keys that are no numbers.
            sum(indices)


class Position:
    """Each step takes one batch, so one note of a step and its batch gives the place for any later checkpoint."""

    def __init__(self, checkpoints: Path, writes: bool) -> None:
        self._file, self._writes = checkpoints / FILE, writes
        self._data: Data | None = None
        self._pass: Iterator[Batch] | None = None
        # The step that the last batch went to, and how many batches of this data that makes.
        self._step = self._taken = 0

    def _read(self, data: Data, step: int) -> int:
        try:
            note = json.loads(self._file.read_text(encoding="utf-8"))
            if note["version"] != _VERSION:
                raise ValueError(f"it has version {note['version']}")
            is_same, taken = note["length"] == length_of(data), max(int(note["taken"] + step - note["step"]), 0)
        except FileNotFoundError:
            is_same, taken = True, step
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DataError(f"cannot read {self._file}: {error}; remove it to count the data from step 1") from None
        where = (
            f"after batch {taken} of the data" if is_same else "and the data's length has changed, so it starts anew"
        )
        print(f"note: training resumes at step {step}, {where}", file=sys.stderr)
        return taken if is_same else 0

    def _write(self, data: Data) -> None:
        if not self._writes:
            return
        note = {"version": _VERSION, "step": self._step, "taken": self._taken, "length": length_of(data)}
        self._file.parent.mkdir(parents=True, exist_ok=True)
        partial = self._file.with_suffix(".partial")
        partial.write_text(json.dumps(note), encoding="utf-8")
        partial.replace(self._file)

    def _skip(self, batcher: Batcher, data: Data, count: int) -> None:
        while count:
            self._pass = batcher.epoch(data)
            size = sum(1 for _ in itertools.islice(self._pass, count))
            count -= size
            if count and (not size or isinstance(data, Iterator)):
                raise data_error(f"the data ends {count} batches before the place at which training resumes")
            for _ in range(count // size if count else 0):
                _rehearse(data)
            count, self._pass = count % size, None if count else self._pass

    def _find(self, batcher: Batcher, data: Data, step: int) -> None:
        """`step` is that of the ranks' state, which after a failure lies behind the batches that they were given."""
        if data is not self._data:
            self._taken = self._read(data, step) if self._data is None and step else 0
            self._pass = None
            self._skip(batcher, data, self._taken)
        elif not isinstance(data, Iterator) and (step != self._step or self._pass is None):
            self._taken, self._pass = max(self._taken + step - self._step, 0), None
            self._skip(batcher, data, self._taken)
        self._data, self._step = data, step
        self._write(data)

    def put_back(self, batch: Batch) -> None:
        """The last one, which was read ahead, and which no step has taken."""
        self._pass = itertools.chain([batch], self._pass or ())
        self._step, self._taken = self._step - 1, self._taken - 1

    def pass_over(self, steps: int) -> None:
        """For steps that took no batch of this data."""
        if self._data is not None:
            self._step += steps
            self._write(self._data)

    def batches(self, batcher: Batcher, data: Data, step: int, steps: int | None, epochs: int) -> Iterator[Batch]:
        """With `steps`, it passes over the data as often as that takes, and reads no batch beyond."""
        self._find(batcher, data, step)
        done = passes = 0
        while done != steps and (steps is not None or passes < epochs):
            is_new, before = self._pass is None, done
            current, self._pass = self._pass or batcher.epoch(data), None
            for batch in itertools.islice(current, None if steps is None else steps - done):
                done, self._step, self._taken = done + 1, self._step + 1, self._taken + 1
                # A pass whose loader has raised cannot go on, but one that is left here can.
                self._pass = current
                yield batch
                self._pass = None
            if done == steps:
                self._pass = current
            elif done > before:
                passes += 1
            elif is_new:
                raise data_error(
                    f"the data ran out after {done} steps; an iterator serves one pass, so give a DataLoader or a list"
                    if self._taken
                    else "the data has no examples"
                )
        # A pass that has ended needs no finding.
        self._pass = self._pass or iter(())
