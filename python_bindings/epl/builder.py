"""Builds a model operation by operation, without PyTorch: for other frontends, and for models written by hand."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial, partialmethod
from pathlib import Path
from typing import Any, Literal

import numpy as np
import numpy.typing as npt
import safetensors.numpy

from .config import Env
from .errors import ExportError, calling_line, located
from .files import write_model
from .graph import arithmetic, shapes
from .graph.einsum import Term
from .graph.einsum import einsum as contract
from .graph.emit import ModelWriter
from .graph.regions import Region
from .graph.value import (
    Case,
    Element,
    FreshStream,
    Node,
    Scalar,
    Symbol,
    Text,
    Type,
    Value,
    at,
    constant,
    made_by,
    make,
    make_several,
    needed_nodes,
)

__all__ = ["Case", "Model", "Tensor", "cross_entropy", "dropout", "einsum", "operation", "where"]

_DTYPES: dict[Element, type] = {"f32": np.float32, "i64": np.int64, "i32": np.int32, "i1": np.bool_}


def _error(message: str) -> ExportError:
    return ExportError(located(calling_line(), message))


def _values(*operands: "Tensor | Scalar") -> list[Any]:
    """Checks that the tensors among them broadcast."""
    given = [each.shape for each in operands if isinstance(each, Tensor)]
    try:
        np.broadcast_shapes(*given)
    except ValueError:
        raise _error(f"the shapes {' and '.join(map(str, given))} do not broadcast") from None
    return [each.value if isinstance(each, Tensor) else each for each in operands]


class Tensor:
    """A value of the model. Operators broadcast as NumPy's do."""

    def __init__(self, value: Value) -> None:
        self.value = value

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    def __repr__(self) -> str:
        return f"<epl.builder.Tensor {self.value.type}>"

    def __bool__(self) -> bool:
        raise _error("control flow cannot depend on a tensor; use where()")

    def _axis(self, axis: int) -> int:
        if not -len(self.shape) <= axis < len(self.shape):
            raise _error(f"a tensor of shape {self.shape} has no axis {axis}")
        return axis % len(self.shape)

    def _binary(self, name: str, swapped: bool, other: "Tensor | Scalar") -> "Tensor":
        with at(calling_line()):
            return Tensor(arithmetic.binary(name, *_values(self, other)[:: -1 if swapped else 1]))

    __add__, __radd__ = partialmethod(_binary, "add", False), partialmethod(_binary, "add", True)
    __sub__, __rsub__ = partialmethod(_binary, "sub", False), partialmethod(_binary, "sub", True)
    __mul__, __rmul__ = partialmethod(_binary, "mul", False), partialmethod(_binary, "mul", True)
    __truediv__, __rtruediv__ = partialmethod(_binary, "div", False), partialmethod(_binary, "div", True)
    __pow__ = partialmethod(_binary, "pow", False)

    def __neg__(self) -> "Tensor":
        return self.apply("neg")

    def __matmul__(self, matrix: "Tensor") -> "Tensor":
        """The product of the last axis with a matrix; `einsum` does the rest."""
        rows = "ABCDEFGHIJKLMNOP"[: len(self.shape) - 1]
        return einsum(f"{rows}i,io->{rows}o", self, matrix)

    def apply(self, name: str, **attributes: object) -> "Tensor":
        """An `nn` operation whose result is like its one operand: `apply("relu")`, `apply("softmax", axis=1)`."""
        return operation(f"nn.{name}", [self], self.shape, **attributes)

    def compare(self, predicate: Literal["eq", "ne", "lt", "le", "gt", "ge"], other: "Tensor | Scalar") -> "Tensor":
        with at(calling_line()):
            return Tensor(arithmetic.compare(predicate, *_values(self, other)))

    def cast(self, element: Element) -> "Tensor":
        with at(calling_line()):
            return Tensor(arithmetic.cast(self.value, element))

    def reduce(self, kind: Literal["sum", "mean", "max", "min"], *axes: int, keep: bool = False) -> "Tensor":
        """Over all axes, if none is named."""
        with at(calling_line()):
            return Tensor(arithmetic.reduce(kind, self.value, map(self._axis, axes or range(len(self.shape))), keep))

    def argmax(self, axis: int) -> "Tensor":
        axis = self._axis(axis)
        return operation("nn.argmax", [self], shapes.resized(self.shape, axis), "i64", axis=axis)

    def reshape(self, *shape: int) -> "Tensor":
        return operation("nn.reshape", [self], shape)

    def transpose(self, *permutation: int) -> "Tensor":
        axes = [self._axis(axis) for axis in permutation]
        return operation("nn.transpose", [self], [self.shape[axis] for axis in axes], permutation=axes)

    def __getitem__(self, indices: "Tensor") -> "Tensor":
        """The rows that a tensor of integers names, as an embedding takes them."""
        with at(calling_line()):
            return Tensor(shapes.gather(self.value, indices.value, 0))


def operation(
    name: str, operands: Sequence[Tensor], shape: Sequence[int], element: Element | None = None, /, **attributes: object
) -> Tensor:
    """Any operation with one result, whose elements are by default like those of the first operand."""
    with at(calling_line()):
        return Tensor(make(name, [operand.value for operand in operands], shape, element, **attributes))


def where(mask: Tensor, on_true: Tensor | Scalar, on_false: Tensor | Scalar) -> Tensor:
    with at(calling_line()):
        return Tensor(arithmetic.select(*_values(mask, on_true, on_false)))


def einsum(equation: str, *operands: Tensor) -> Tensor:
    """As NumPy's, with the result spelled out and no ellipsis."""
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    terms, sizes = inputs.split(","), dict[str, int]()
    fits = [len(term) for term in terms] == [len(operand.shape) for operand in operands] and all(
        sizes.setdefault(letter, size) == size
        for term, operand in zip(terms, operands)
        for letter, size in zip(term, operand.shape)
    )
    if not (arrow and fits and set(result) <= set(sizes) and len(set(result)) == len(result)):
        raise _error(f"'{equation}' does not fit the shapes {' and '.join(str(each.shape) for each in operands)}")
    with at(calling_line()):
        return Tensor(contract([Term(operand.value, term) for operand, term in zip(operands, terms)], result))


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """The loss of each row of logits, whose last axis is the classes."""
    with at(calling_line()):
        return Tensor(make_several("nn.cross_entropy", [logits.value, labels.value], [Type(labels.shape, "f32")] * 2))


def dropout(x: Tensor, rate: float) -> Tensor:
    """Evaluation leaves it out."""
    return x.apply("dropout", rate=float(rate), stream=FreshStream())


def _array(numbers: npt.ArrayLike) -> tuple[npt.NDArray[Any], Element]:
    array = np.asarray(numbers)
    if array.dtype.kind not in "fiub" or not array.size:
        raise _error(f"a tensor needs at least one real number, not {array.size} of type {array.dtype}")
    element: Element = "f32" if array.dtype.kind == "f" else "i1" if array.dtype.kind == "b" else "i64"
    return np.array(array, _DTYPES[element], order="C"), element


class Model:
    """One training step, for one device and the whole batch. The compiler derives evaluation and prediction."""

    def __init__(self, clip_norm: float | None = None) -> None:
        self._origin = calling_line()
        self._clip_norm = None if clip_norm is None else float(clip_norm)
        self._declarations: list[tuple[str, dict[str, object]]] = []
        self._weights: dict[str, npt.NDArray[Any]] = {}
        self._outputs: list[Node] = []
        self._scopes: list[Region] = []

    def input(self, name: str, shape: Sequence[int], element: Element = "f32") -> Tensor:
        """A column of the data. Its first dimension is the batch."""
        return operation("epl.input", [], shape, element, name=name)

    def constant(self, numbers: npt.ArrayLike) -> Tensor:
        array, element = _array(numbers)
        return Tensor(constant(array.ravel().tolist(), array.shape, element))

    def parameter(self, name: str, start: npt.ArrayLike) -> Tensor:
        """A weight that starts from these numbers, which `save` writes to the weights file."""
        array, element = _array(start)
        self._weights[name] = array
        return self._declare(name, Type(array.shape, element), None)

    def random_parameter(self, name: str, shape: Sequence[int], deviation: float) -> Tensor:
        """A weight that each run draws from a normal distribution, by its seed. A deviation of 0 gives zeros."""
        if not 0 <= deviation < math.inf:
            raise _error(f"a deviation is finite and not negative, unlike {deviation}")
        return self._declare(name, Type(tuple(shape), "f32"), Text(f"#epl.init<normal(0.0, {deviation:.17e})>"))

    def _declare(self, name: str, kind: Type, init: Text | None) -> Tensor:
        self._declarations.append(("epl.parameter", {"sym_name": name, "type": kind, "init": init}))
        weight = make("epl.read", [], *kind, parameter=Symbol(name))
        weight.node.differentiable = True
        return Tensor(weight)

    def optimizer(
        self, algorithm: Literal["sgd", "adam", "adamw", "rmsprop"], weights: Sequence[str] = (), **settings: float
    ) -> None:
        """Trains the weights of these names, or all."""
        numbers = {name: value if isinstance(value, bool) else float(value) for name, value in settings.items()}
        names = [Symbol(name) for name in weights] or None
        attributes = {"algorithm": Case("Algorithm", algorithm), "settings": numbers, "parameters": names}
        self._declarations.append(("epl.optimizer", dict(attributes)))

    def output(self, name: str, tensor: Tensor) -> None:
        """A scalar, or a row for each example. One scalar must be named `loss`."""
        self._outputs.append(Node("epl.output", [tensor.value], [], {"name": name}, location=calling_line()))

    @contextmanager
    def _scope(self, kind: str, device_count: int) -> Iterator[None]:
        self._scopes.append(Region(kind, device_count, None, calling_line(), []))
        with made_by(self._scopes[-1]):
            yield

    def replicate(self, device_count: int) -> AbstractContextManager[None]:
        """The operations inside, and those up to the next scope, are a stage whose devices divide the batch."""
        return self._scope("epl.replicate", device_count)

    def split(self, device_count: int) -> AbstractContextManager[None]:
        """The same, with devices that divide the weights."""
        return self._scope("epl.split", device_count)

    def _regions(self) -> list[Region]:
        regions = {id(scope): replace(scope, nodes=[], results=[]) for scope in self._scopes}
        current = next(iter(regions.values()), None)
        for node in needed_nodes(self._outputs):
            current = regions.get(id(node.origin), current)
            if current and node.operands and node.name != "epl.output":
                current.nodes.append(node)
        return list(regions.values())

    def text(self) -> str:
        """The verified module, with the config of `epl.init`. Raises ExportError."""
        try:
            writer = ModelWriter(self._origin, clip_norm=self._clip_norm, config=Env.get().config.given or None)
            for name, attributes in self._declarations:
                writer.declare(name, **attributes)
            writer.add_function("train", self._outputs, self._regions())
        except (TypeError, ValueError) as error:
            raise ExportError(located(self._origin, str(error))) from None
        return writer.finish()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes model.mlir, and weights.safetensors if a parameter was given numbers."""
        save = partial(safetensors.numpy.save_file, self._weights) if self._weights else None
        write_model(Path(folder), self.text(), save)
