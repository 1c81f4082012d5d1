"""How PyTorch's element types map to the compiler's."""

import torch

from ..graph.arithmetic import add, binary, cast, rounded, sub
from ..graph.value import Element, Half, Type, Value, splat
from .tracing import untraced

DTYPES: dict[Element, torch.dtype] = {"f32": torch.float32, "i64": torch.int64, "i32": torch.int32, "i1": torch.bool}

_NARROW = (torch.uint8, torch.int8, torch.int16, torch.uint16)

HALVES: dict[torch.dtype, Half] = {torch.float16: "f16", torch.bfloat16: "bf16"}

ELEMENTS: dict[torch.dtype, Element] = {dtype: element for element, dtype in DTYPES.items()}
ELEMENTS.update((dtype, "i32") for dtype in _NARROW)
ELEMENTS.update((dtype, "f32") for dtype in HALVES)


def type_of(tensor: torch.Tensor) -> Type:
    """The tensor's type; f32 stands in for a dtype that is not in ELEMENTS."""
    return Type(tuple(tensor.shape), ELEMENTS.get(tensor.dtype, "f32"))


def can_compute_in(dtype: torch.dtype) -> bool:
    """Float64 is computed in f32, and so is no type for a weight or a column."""
    return dtype in ELEMENTS or dtype == torch.float64


def round_to(x: Value, dtype: torch.dtype) -> Value:
    """A 16-bit float is held in an f32, and only a cast rounds it."""
    if x.fill is None:
        return rounded(x, HALVES[dtype])
    with untraced():
        return splat(torch.tensor(x.fill).to(dtype).item(), *x.type)


def convert(x: Value, dtype: torch.dtype) -> Value:
    """Casts. A narrow integer is held in an i32, and wraps around as it would in its own type."""
    needs_wrap = dtype in _NARROW and x.element != "i1"
    x = cast(x, ELEMENTS.get(dtype, "f32"))
    if not needs_wrap:
        return x
    limits = torch.iinfo(dtype)
    return add(binary("and", sub(x, limits.min), limits.max - limits.min), limits.min)
