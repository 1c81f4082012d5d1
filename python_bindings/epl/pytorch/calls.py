"""Notes on each traced operation where the user called it, and whether gradients were on."""

import functools
import itertools
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
import torch.fx.traceback

from ..errors import ExportError, Location, located

_NOT_THE_USERS = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(__file__) + os.sep)


class Call(NamedTuple):
    """The circumstances of one operation."""

    location: Location | None
    grad_enabled: bool
    origin: object = None


def call_of(node: torch.fx.Node) -> Call | None:
    found: Call | None = node.meta.get("custom", {}).get("epl")
    return found


@functools.lru_cache(maxsize=4096)
def _position(code: CodeType, file: str, instruction: int) -> Location:
    line, _, column, _ = next(itertools.islice(code.co_positions(), instruction // 2, None))
    return Location(file, line or code.co_firstlineno, (column or 0) + 1)


def _user_location(frames: Iterable[tuple[FrameType, int]]) -> Location | None:
    """The first of these frames, each with its instruction, that is outside PyTorch."""
    for frame, instruction in frames:
        file = frame.f_code.co_filename
        if not file.startswith(_NOT_THE_USERS) and not file.endswith(os.sep + "contextlib.py"):
            return _position(frame.f_code, file, instruction)
    return None


def _current_location() -> Location | None:
    return _user_location((frame, frame.f_lasti) for frame, _ in traceback.walk_stack(sys._getframe()))


def raising_location(error: BaseException) -> Location | None:
    frames = []
    entry = error.__traceback__
    while entry:
        frames.append((entry.tb_frame, entry.tb_lasti))
        entry = entry.tb_next
    return _user_location(reversed(frames))


def overwrite(what: str, old: torch.Tensor, new: torch.Tensor) -> None:
    if (old.shape, old.dtype) != (new.shape, new.dtype):
        raise ExportError(
            f"{what} changes from {old.dtype} {tuple(old.shape)} to {new.dtype} {tuple(new.shape)} in forward, "
            "but must keep its type and shape"
        )
    old.detach().copy_(new.detach())


class CallRecorder(torch.overrides.TorchFunctionMode):
    """PyTorch's own stack traces hold only frames named `forward`, and no columns."""

    def __init__(self, origin: Callable[[], object]) -> None:
        super().__init__()
        self._origin = origin
        self._last_draw: torch.Tensor | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        call = Call(_current_location(), torch.is_grad_enabled(), self._origin())
        if func is torch.Tensor.register_hook:
            raise ExportError(located(call.location, "a gradient hook cannot be exported; remove it"))
        if getattr(func, "__self__", None) is torch._C.TensorBase.data:
            # The tracer would lose sight of `x.data` and of `x.data = y`.
            assign = functools.partial(overwrite, located(call.location, "a tensor's data"))
            func = torch.Tensor.detach if func.__name__ == "__get__" else assign
        with torch.fx.traceback.annotate({"epl": call}):
            if self._is_never_true(func, args):
                return torch.tensor(False)
            result = func(*args, **(kwargs or {}))
        self._last_draw = result if func is torch.rand else None
        return result

    def _is_never_true(self, func: Callable[..., Any], args: Sequence[Any]) -> bool:
        """`torch.rand([]) < 0` is how a model skips layers at a rate of 0. The tracer would refuse to branch on it."""
        if func is not torch.Tensor.lt or len(args) != 2 or args[0] is not self._last_draw:
            return False
        draw, rate = args
        return bool(draw.dim() == 0) and isinstance(rate, int | float) and rate <= 0
