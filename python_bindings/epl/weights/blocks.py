"""Follows a conversion of stored tensors without their values, so that each rank can read its part of the result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch._ops import OpOverload

aten = torch.ops.aten


@dataclass(frozen=True)
class Block:
    """`window` is a view of a meta tensor like the stored one, and lies at `start` in the result."""

    name: str
    shape: tuple[int, ...]
    window: torch.Tensor
    start: tuple[int, ...]

    def moved(self, dim: int, start: int) -> "Block":
        return replace(self, start=(*self.start[:dim], start, *self.start[dim + 1 :]))

    def attribute(self) -> dict[str, object]:
        return {
            "name": self.name,
            "shape": list(self.shape),
            "offset": self.window.storage_offset(),
            "strides": list(self.window.stride()),
            "start": list(self.start),
            "size": list(self.window.shape),
        }


class Assembled(torch.Tensor):
    """Blocks of stored tensors. Any operation but cutting, joining and transposing raises NotImplementedError."""

    blocks: list[Block]

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, shape: Sequence[int], blocks: list[Block]) -> Self:
        tensor: Self = torch.Tensor._make_wrapper_subclass(cls, tuple(shape), device=torch.device("cpu"))
        tensor.blocks = blocks
        return tensor

    def __init__(self, shape: Sequence[int], blocks: list[Block]) -> None:
        pass

    @classmethod
    def stored(cls, name: str, shape: tuple[int, ...]) -> Self:
        return cls(shape, [Block(name, shape, torch.empty(shape, device="meta"), (0,) * len(shape))])

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: OpOverload, types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        first = args[0]
        if func in (aten.clone.default, aten.detach.default, aten.alias.default):
            return Assembled(first.shape, first.blocks)
        if func is aten.cat.default:
            return _join(first, (*args, 0)[1] % first[0].dim())
        if func is aten.stack.default:
            dim = (*args, 0)[1] % (first[0].dim() + 1)
            return _join([_unsqueeze(each, dim) for each in first], dim)
        if func is aten.split.Tensor:
            dim = args[2] % first.dim() if len(args) > 2 else 0
            return [_cut(first, dim, start, start + args[1]) for start in range(0, first.shape[dim], args[1])]
        if func is aten.transpose.int:
            order = list(range(first.dim()))
            order[args[1]], order[args[2]] = order[args[2]], order[args[1]]
            return _permute(first, order)
        raise NotImplementedError(str(func))


def _join(parts: Sequence[Assembled], dim: int) -> Assembled:
    shape = torch.cat([torch.empty(each.shape, device="meta") for each in parts], dim).shape
    blocks, offset = [], 0
    for part in parts:
        blocks += [each.moved(dim, each.start[dim] + offset) for each in part.blocks]
        offset += part.shape[dim]
    return Assembled(shape, blocks)


def _unsqueeze(whole: Assembled, dim: int) -> Assembled:
    blocks = [
        replace(each, window=each.window.unsqueeze(dim), start=(*each.start[:dim], 0, *each.start[dim:]))
        for each in whole.blocks
    ]
    return Assembled((*whole.shape[:dim], 1, *whole.shape[dim:]), blocks)


def _cut(whole: Assembled, dim: int, begin: int, end: int) -> Assembled:
    end, blocks = min(end, whole.shape[dim]), []
    for each in whole.blocks:
        low, high = max(begin, each.start[dim]), min(end, each.start[dim] + each.window.shape[dim])
        if low < high:
            window = each.window.narrow(dim, low - each.start[dim], high - low)
            blocks.append(replace(each, window=window).moved(dim, low - begin))
    return Assembled((*whole.shape[:dim], end - begin, *whole.shape[dim + 1 :]), blocks)


def _permute(whole: Assembled, order: list[int]) -> Assembled:
    blocks = [
        replace(each, window=each.window.permute(order), start=tuple(each.start[dim] for dim in order))
        for each in whole.blocks
    ]
    return Assembled([whole.shape[dim] for dim in order], blocks)
