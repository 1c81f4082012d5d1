"""PyTorch's mutable tensors and their views, in terms of values that never change."""

import torch

from ..graph.arithmetic import detach, with_gradient_of
from ..graph.value import Value
from ..graph.writes import Reader, write_into


class Variable:
    """A tensor with memory of its own. `example` is a fake tensor that has its shape, strides and dtype."""

    def __init__(self, example: torch.Tensor, value: Value) -> None:
        self.example = example
        self._value = value

    def read(self) -> Value:
        return self._value

    def root(self) -> "Variable":
        """The variable that owns the memory."""
        return self

    def write(self, value: Value) -> None:
        self._value = value

    def replace(self, value: Value) -> None:
        """Later reads get this value, which has the same numbers. So no other view needs to hear of it."""
        self._value = value

    def write_without_gradient(self, value: Value) -> None:
        """Autograd does not see such a write, so the gradient still goes where it went before."""
        self.write(with_gradient_of(self.read(), value))


class View(Variable):
    """A part of another variable. A write to either shows in both."""

    def __init__(self, example: torch.Tensor, value: Value, base: Variable, reader: Reader, detached: bool) -> None:
        super().__init__(example, detach(value) if detached else value)
        self._base = base
        self._reader = reader
        self._detached = detached
        self._seen = base.read()

    def root(self) -> Variable:
        return self._base.root()

    def read(self) -> Value:
        if (whole := self._base.read()) != self._seen:
            self._seen = whole
            self._value = self._reader(detach(whole) if self._detached else whole)
        return self._value

    def write(self, value: Value) -> None:
        whole = write_into(self._base.read(), self._reader, value)
        if self._detached:
            self._base.write_without_gradient(whole)
        else:
            self._base.write(whole)
        self._seen, self._value = self._base.read(), value
