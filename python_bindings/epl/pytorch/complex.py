"""Complex tensors as pairs of real ones, for the few operations with which rotary embeddings are written."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch._ops import OpOverload

from ..graph.value import Type, unsupported
from .lowerings import Unsupported
from .variables import Variable

aten = torch.ops.aten

_MOVEMENTS = """view reshape _unsafe_view flatten unflatten squeeze unsqueeze expand permute transpose t slice select
    narrow index index_select repeat flip clone contiguous detach detach_ alias lift_fresh_copy resolve_conj"""


class Complex(Variable):
    def __init__(self, example: torch.Tensor, real: Variable, imaginary: Variable) -> None:
        super().__init__(example, unsupported("a complex tensor is not supported here", [], Type((), "f32")))
        self.real, self.imaginary = real, imaginary


@dataclass
class Pair:
    """What a formula takes and gives for a complex tensor."""

    real: Any
    imaginary: Any


def _pair(x: Any) -> Pair:
    if isinstance(x, Pair):
        return x
    return Pair(x, torch.zeros_like(x)) if isinstance(x, torch.Tensor) else Pair(x.real, x.imag)


def _product(first: Any, second: Any) -> Pair:
    a, b = _pair(first), _pair(second)
    return Pair(a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real)


def _sum(first: Any, second: Any, alpha: float = 1) -> Pair:
    a, b = _pair(first), _product(_pair(second), alpha)
    return Pair(a.real + b.real, a.imaginary + b.imaginary)


_FORMULAS: dict[object, Callable[..., Any]] = {
    aten.view_as_complex: lambda x: Pair(x[..., 0], x[..., 1]),
    aten.view_as_real: lambda x: torch.stack([x.real, x.imaginary], -1),
    aten.complex: lambda *parts: Pair(*torch.broadcast_tensors(*parts)),  # type: ignore[no-untyped-call]
    aten.polar: lambda size, angle: Pair(size * angle.cos(), size * angle.sin()),
    aten.real: lambda x: x.real,
    aten.imag: lambda x: x.imaginary,
    aten.conj: lambda x: Pair(x.real, -x.imaginary),
    aten._conj: lambda x: Pair(x.real, -x.imaginary),
    aten.mul: _product,
    aten.add: _sum,
    aten._assert_tensor_metadata: lambda *arguments, **options: None,
}


def formula_of(op: OpOverload, examples: object) -> Callable[..., Any]:
    if op.overloadpacket in _FORMULAS:
        return _FORMULAS[op.overloadpacket]
    if op.overloadpacket in (aten.to, aten.type_as) and isinstance(examples, torch.Tensor) and examples.is_complex():
        return lambda x, *arguments, **options: _pair(x)
    if op.overloadpacket.__name__ in _MOVEMENTS.split():
        return lambda x, *rest, **options: Pair(op(x.real, *rest, **options), op(x.imaginary, *rest, **options))
    raise Unsupported("complex numbers can only be made, moved, added and multiplied")
