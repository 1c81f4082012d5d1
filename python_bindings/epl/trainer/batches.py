"""Checks what a loader yields, and turns it into arrays."""

import itertools
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ..errors import DataError, calling_line, located
from .examples import Array, Example

Given = Mapping[str, object] | Sequence[object]
Data = Iterable[Given] | Mapping[str, object]


class Batch(NamedTuple):
    name: str  # For messages.
    columns: dict[str, Array]

    @property
    def rows(self) -> int:
        return len(next(iter(self.columns.values())))

    def count_tokens(self) -> int | None:
        """Without the collator's padding, if the columns have the names that Transformers gives them."""
        if (tokens := self.columns.get("input_ids")) is None:
            return None
        mask = self.columns.get("attention_mask")
        return int(np.count_nonzero(mask)) if mask is not None and mask.shape == tokens.shape else int(tokens.size)


def data_error(message: str) -> DataError:
    return DataError(located(calling_line(), message))


def _array(where: str, given: object, example: Array) -> Array:
    """A copy, since a loader may fill the same memory again. Floats may be rounded; other changes are errors."""
    if isinstance(given, torch.Tensor):
        given = (given.float() if given.is_floating_point() else given).numpy(force=True)
    try:
        array = np.asarray(given)
    except ValueError:
        raise data_error(f"{where} has rows of different lengths; give the loader a collator that pads them") from None
    if array.dtype.kind not in "fiub":
        raise data_error(f"{where} must be a tensor of numbers, not this {type(given).__name__}")
    dtype = example.dtype
    if array.ndim != example.ndim:
        dtype = np.dtype(np.float32 if array.dtype.kind == "f" else np.int64)
    with np.errstate(all="ignore"):
        converted = np.array(array, dtype, order="C")
    if dtype.kind != "f" and (lost := array[converted != array]).size:
        raise data_error(f"{where} holds {lost[0]}, but the model was compiled for {dtype}")
    return converted


class Batcher:
    """For a function that reads the columns `needed`."""

    def __init__(self, example: Example, needed: Collection[str], drops_last: bool = False) -> None:
        self._example, self._needed, self._drops_last = example, needed, drops_last
        self._warned: dict[Any, Any] = {}

    def convert(self, given: object, name: str) -> Batch:
        example = self._example
        given = example.named(given)
        if not isinstance(given, Mapping):
            raise data_error(
                f"{name} must be a dict of {list(example.arrays)}, or a tuple in that order, "
                f"not this {type(given).__name__}"
            )
        if conflict := example.conflict(given):
            raise data_error(f"{name} {conflict}")
        if missing := [column for column in self._needed if column not in given]:
            raise data_error(f"{name} lacks the column '{missing[0]}'; it has {list(given)}")
        columns = {each: _array(f"'{each}' of {name}", given[each], example.arrays[each]) for each in self._needed}
        lower = [each for each, array in columns.items() if array.ndim < example.arrays[each].ndim]
        if len(lower) == len(columns) or any(array.ndim == 0 for array in columns.values()):
            raise data_error(
                f"'{lower[0]}' of {name} has the shape {columns[lower[0]].shape} of one example, and lacks the "
                "batch's dimension; give batches, as a DataLoader with a batch_size does"
            )
        counts = {each: len(array) for each, array in columns.items()}
        if len(set(counts.values())) != 1:
            raise data_error(f"the columns of {name} differ in their number of rows: {counts}")
        if empty := [each for each, array in columns.items() if not array.size]:
            raise data_error(f"'{empty[0]}' of {name} is empty, with the shape {columns[empty[0]].shape}")
        return Batch(name, columns)

    def _one_pass(self, data: Data) -> Iterator[Batch]:
        items: Iterable[object] = data
        if isinstance(data, Mapping):
            size = self._example.rows
            table = {name: np.asarray(each) if isinstance(each, list) else each for name, each in data.items()}
            constants = {name: each for name, each in table.items() if not getattr(each, "shape", ())}
            table = {name: each for name, each in table.items() if getattr(each, "shape", ())}
            rows = max((len(each) for each in table.values()), default=0)  # type: ignore[arg-type]
            items = (
                {name: each[start : start + size] for name, each in table.items()} | constants  # type: ignore[index]
                for start in range(0, rows, size)
            )
        return (self.convert(given, f"batch {number}") for number, given in enumerate(items, 1))

    def every_example(self, data: Data) -> Iterator[Batch]:
        batches = self._one_pass(data)
        if (first := next(batches, None)) is None:
            raise data_error("the data has no examples")
        return itertools.chain([first], batches)

    def epoch(self, data: Data) -> Iterator[Batch]:
        """A last batch is short if it has fewer rows than both the example batch and the one before it."""
        batches, before = self._one_pass(data), 0
        batch = next(batches, None)
        while batch:
            is_short = self._drops_last and batch.rows < min(before, self._example.rows)
            following = next(batches, None) if is_short else None
            if is_short and not following:
                place = calling_line()
                message = f"each epoch leaves out its last {batch.rows} examples; drop_last=False trains on them"
                warnings.warn_explicit(message, UserWarning, place.file, place.line, registry=self._warned)
                return
            yield batch
            before, batch = batch.rows, following or next(batches, None)
