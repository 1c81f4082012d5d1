"""How PyTorch's element types map to the compiler's."""

import torch

from ..graph.arithmetic import add, binary, cast, sub
from ..graph.value import Element, Type, Value

DTYPES: dict[Element, torch.dtype] = {"f32": torch.float32, "i64": torch.int64, "i32": torch.int32, "i1": torch.bool}

_NARROW = (torch.uint8, torch.int8, torch.int16, torch.uint16)

ELEMENTS: dict[torch.dtype, Element] = {dtype: element for element, dtype in DTYPES.items()}
ELEMENTS.update((dtype, "i32") for dtype in _NARROW)


def type_of(tensor: torch.Tensor) -> Type:
    """The tensor's type; f32 stands in for a dtype that is not in ELEMENTS."""
    return Type(tuple(tensor.shape), ELEMENTS.get(tensor.dtype, "f32"))


def convert(x: Value, dtype: torch.dtype) -> Value:
    """Casts. A narrow integer is held in an i32, and wraps around as it would in its own type."""
    needs_wrap = dtype in _NARROW and x.element != "i1"
    x = cast(x, ELEMENTS.get(dtype, "f32"))
    if not needs_wrap:
        return x
    limits = torch.iinfo(dtype)
    return add(binary("and", sub(x, limits.min), limits.max - limits.min), limits.min)
