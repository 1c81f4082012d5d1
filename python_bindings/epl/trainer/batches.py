"""Turns what a loader yields into the batches that a program takes."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ..errors import DataError, calling_line, located
from .examples import Example
from .stream import Array, Batch, Column, Signature

Data = Iterable[Mapping[str, object] | Sequence[object]] | Mapping[str, object]


def data_error(message: str) -> DataError:
    return DataError(located(calling_line(), message))


def _array(where: str, given: object, column: Column) -> Array:
    """A copy, since a loader may fill the same memory again. Floats may be rounded; other changes are errors."""
    if isinstance(given, torch.Tensor):
        given = (given.float() if given.is_floating_point() else given).numpy(force=True)
    try:
        array = np.asarray(given)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "fiub":
        raise data_error(f"{where} must be a tensor of numbers, not this {type(given).__name__}")
    if array.shape == column.shape:
        raise data_error(
            f"{where} has the shape {array.shape} of one example, and lacks the batch's dimension; "
            "give batches, as a DataLoader with a batch_size does"
        )
    if array.ndim == 0 or array.shape[1:] != column.shape:
        raise data_error(
            f"{where} has the shape {array.shape}, but the model was compiled for examples of shape {column.shape}; "
            "pad or cut every example to that, or compile with a batch like this one"
        )
    with np.errstate(all="ignore"):
        converted = np.array(array, column.dtype, order="C")
    if column.dtype.kind != "f" and (lost := array[converted != array]).size:
        raise data_error(f"{where} holds {lost[0]}, but the model was compiled for {column.dtype}")
    return converted


class Batcher:
    def __init__(self, signature: Signature, example: Example) -> None:
        self._signature = signature
        self._example = example
        self._warned: dict[Any, Any] = {}

    def _convert(self, given: object, number: int) -> Batch:
        given = self._example.named(given)
        if not isinstance(given, Mapping):
            raise data_error(
                f"batch {number} must be a dict of {list(self._example.columns)}, or a tuple in that order, "
                f"not this {type(given).__name__}"
            )
        if conflict := self._example.conflict(given):
            raise data_error(f"batch {number} {conflict}")
        inputs, size = self._signature.inputs, self._signature.batch_size
        if missing := [column.name for column in inputs if column.name not in given]:
            raise data_error(f"batch {number} lacks the column '{missing[0]}'; it has {list(given)}")
        arrays = [_array(f"'{column.name}' of batch {number}", given[column.name], column) for column in inputs]
        counts = {column.name: len(array) for column, array in zip(inputs, arrays, strict=True)}
        if len(set(counts.values())) != 1:
            raise data_error(f"the columns of batch {number} differ in their number of rows: {counts}")
        count = len(arrays[0])
        if not 0 < count <= size:
            raise self._wrong_size(number, count)
        # Padding repeats a real row, so that it passes the model's index checks.
        return Batch(count, [each if count == size else each[np.arange(size).clip(max=count - 1)] for each in arrays])

    def _wrong_size(self, number: int, count: int, reason: str = "") -> DataError:
        size = self._signature.batch_size
        return data_error(
            f"batch {number} has {count} examples, but the model was compiled for {size}{reason}; "
            f"give the loader batch_size={size}, or compile with a batch of {count}"
        )

    def _one_pass(self, data: Data) -> Iterator[tuple[int, Batch]]:
        items: Iterable[object] = data
        if isinstance(data, Mapping):
            size = self._signature.batch_size
            table = {name: np.asarray(each) if isinstance(each, list) else each for name, each in data.items()}
            constants = {name: each for name, each in table.items() if not getattr(each, "shape", ())}
            table = {name: each for name, each in table.items() if getattr(each, "shape", ())}
            rows = max((len(each) for each in table.values()), default=0)  # type: ignore[arg-type]
            items = (
                {name: each[start : start + size] for name, each in table.items()} | constants  # type: ignore[index]
                for start in range(0, rows, size)
            )
        return ((number, self._convert(given, number)) for number, given in enumerate(items, 1))

    def every_example(self, data: Data) -> Iterator[Batch]:
        number = 0
        for number, batch in self._one_pass(data):
            if self._signature.whole_batches and batch.examples < self._signature.batch_size:
                raise self._wrong_size(number, batch.examples, ", and padding would change its results")
            yield batch
        if not number:
            raise data_error("the data has no examples")

    def epoch(self, data: Data) -> Iterator[Batch]:
        """Only the last batch may be short."""
        batches = self._one_pass(data)
        for number, batch in batches:
            if batch.examples == self._signature.batch_size:
                yield batch
            elif number == 1 or next(batches, None):
                raise self._wrong_size(number, batch.examples)
            else:
                place = calling_line()
                message = f"each epoch leaves out its last {batch.examples} examples, too few for a batch"
                warnings.warn_explicit(message, UserWarning, place.file, place.line, registry=self._warned)
