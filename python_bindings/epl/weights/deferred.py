"""Tensors that note how they are initialised, and take memory only if the runtime could not do the same."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import torch
from torch._ops import OpOverload
from torch.utils import _pytree as pytree

aten = torch.ops.aten

_MAX_BYTES = 1 << 30
_MAX_FILLS = 64


@dataclass
class Initializer:
    """`a` and `b` are a constant, the ends of a range, or a mean and a deviation."""

    kind: Literal["constant", "uniform", "normal"]
    a: float
    b: float = 0.0
    lowest: float = -math.inf
    highest: float = math.inf
    fills: list[tuple[int, int, float]] = field(default_factory=list)  # First element, count and value; newest first.

    def scaled(self, factor: float) -> "Initializer":
        """The factor is positive."""
        a, b, lowest, highest = (factor * each for each in (self.a, self.b, self.lowest, self.highest))
        fills = [(first, count, factor * value) for first, count, value in self.fills]
        return Initializer(self.kind, a, b, lowest, highest, fills)

    def sample(self, flat: torch.Tensor) -> None:
        if self.kind == "constant":
            flat.fill_(self.a)
        elif self.kind == "uniform":
            flat.uniform_(self.a, self.b)
        else:
            flat.normal_(self.a, self.b)
            while (outside := (flat < self.lowest) | (flat > self.highest)).any():
                flat[outside] = flat.new_empty(int(outside.sum())).normal_(self.a, self.b)
        for first, count, value in reversed(self.fills):
            flat[first : first + count] = value


class Budget:
    """Bounds the memory of all the values that one export computes."""

    def __init__(self) -> None:
        self._left = _MAX_BYTES

    def take(self, count: int) -> None:
        if count > self._left:
            raise MemoryError(f"its values would have to be computed here, beyond the limit of {_MAX_BYTES >> 20} MiB")
        self._left -= count


class Contents:
    """What is known of one tensor: an initialiser, its values, or nothing. Without a budget it is not wanted."""

    def __init__(self, like: torch.Tensor, budget: Budget | None) -> None:
        self.shape, self.dtype, self.budget = like.shape, like.dtype, budget
        self.initializer: Initializer | None = None
        self.values: torch.Tensor | None = None
        self.writes = 0
        self.problem = "no initialiser sets it"

    def forget(self, problem: str) -> None:
        self.initializer, self.values, self.problem = None, None, problem

    def materialize(self) -> torch.Tensor:
        """Floats that nothing has set are NaN."""
        if self.budget is None:
            raise LookupError("it reads another tensor that has no values here")
        if self.values is None:
            self.budget.take(self.shape.numel() * self.dtype.itemsize)
            self.values = torch.full(self.shape, math.nan if self.dtype.is_floating_point else 0, dtype=self.dtype)
            if self.initializer:
                self.initializer.sample(self.values.view(-1))
            self.initializer = None
        return self.values

    def is_known(self) -> bool:
        return self.initializer is not None or (self.values is not None and not self.values.isnan().any())


def _number(argument: object) -> float | None:
    if isinstance(argument, torch.Tensor) and not isinstance(argument, Deferred) and argument.dim() == 0:
        argument = argument.item()
    return float(argument) if isinstance(argument, int | float) and math.isfinite(argument) else None


def _initializer_of(func: OpOverload, args: tuple[Any, ...]) -> Initializer | None:
    if func in (aten.normal_.default, aten.uniform_.default):
        given = list(args[1:])
        a, b = given + [0.0, 1.0][len(given) :]
        return Initializer("normal" if func is aten.normal_.default else "uniform", float(a), float(b))
    if func is aten.zero_.default:
        return Initializer("constant", 0.0)
    if func.overloadpacket in (aten.fill_, aten.copy_) and (value := _number(args[1])) is not None:
        return Initializer("constant", value)
    return None


class Deferred(torch.Tensor):
    """Seems to be on the CPU, since initialisers skip meta tensors. `window` is its place in the contents."""

    contents: Contents
    window: torch.Tensor

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, contents: Contents, window: torch.Tensor | None = None) -> Self:
        if window is None:
            window = torch.empty(contents.shape, dtype=contents.dtype, device="meta")
        tensor: Self = torch.Tensor._make_wrapper_subclass(
            cls, window.shape, window.stride(), window.storage_offset(), dtype=window.dtype, device=torch.device("cpu")
        )
        tensor.contents, tensor.window = contents, window
        return tensor

    def __init__(self, contents: Contents, window: torch.Tensor | None = None) -> None:
        pass

    @property
    def data(self) -> torch.Tensor:
        return self

    @data.setter
    def data(self, values: torch.Tensor) -> None:
        self.copy_(values)

    def is_whole(self) -> bool:
        return self.window.is_contiguous() and self.numel() == self.contents.shape.numel()

    def start_from(self, initializer: Initializer) -> bool:
        """False if no initialiser of the whole tensor says that."""
        contents, known = self.contents, self.contents.initializer
        is_run = initializer.kind == "constant" and self.window.is_contiguous()
        if self.is_whole():
            contents.initializer, contents.values = initializer, None
        elif is_run and known and len(known.fills) < _MAX_FILLS:
            known.fills.insert(0, (int(self.storage_offset()), self.numel(), initializer.a))
        else:
            return False
        return True

    def _defer(self, func: OpOverload, args: tuple[Any, ...]) -> bool:
        contents = self.contents
        contents.writes += 1
        if contents.budget is None:
            return True
        if initializer := _initializer_of(func, args):
            return self.start_from(initializer)
        factor = _number(args[1]) if func in (aten.mul_.Tensor, aten.div_.Tensor) else None
        if factor and factor > 0 and contents.initializer and self.is_whole():
            return self.start_from(contents.initializer.scaled(factor if func is aten.mul_.Tensor else 1 / factor))
        return False

    def _real(self) -> torch.Tensor:
        return self.contents.materialize().as_strided(self.shape, self.stride(), self.storage_offset())

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: OpOverload, types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        first, kwargs = args[0], kwargs or {}
        name = func.overloadpacket.__name__
        if isinstance(first, Deferred):
            if func.is_view:
                windows = func(first.window, *args[1:], **kwargs)
                return pytree.tree_map_only(torch.Tensor, lambda each: Deferred(first.contents, each), windows)
            if name.endswith("_like") or name.startswith("new_"):
                return func(torch.empty((), dtype=first.dtype).expand(first.shape), *args[1:], **kwargs)
            if name.endswith("_") and first._defer(func, args):
                return first
        real_args, real_kwargs = pytree.tree_map_only(Deferred, Deferred._real, (args, kwargs))
        result = func(*real_args, **real_kwargs)
        return first if name.endswith("_") else kwargs.get("out", result)
