"""Notes on each traced operation where the user called it, and under which modes."""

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
from .autocast import region_precision
from .libraries import note_callers

_NOT_THE_USERS = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(__file__) + os.sep)

# Takes a function of PyTorch and its arguments. Gives the result, or NotImplemented to leave the call to others.
Interceptor = Callable[[Callable[..., Any], Sequence[Any], dict[str, Any]], Any]


class Call(NamedTuple):
    """The circumstances of one operation."""

    location: Location | None
    grad_enabled: bool
    origin: object = None
    precision: str | None = None


def call_of(node: torch.fx.Node) -> Call | None:
    found: Call | None = node.meta.get("custom", {}).get("epl")
    return found


@functools.lru_cache(maxsize=4096)
def position(code: CodeType, file: str, instruction: int) -> Location:
    line, _, column, _ = next(itertools.islice(code.co_positions(), instruction // 2, None))
    return Location(file, line or code.co_firstlineno, (column or 0) + 1)


def _user_location(frames: Iterable[tuple[FrameType, int]]) -> Location | None:
    """The first of these frames, each with its instruction, that is outside PyTorch."""
    for frame, instruction in frames:
        file = frame.f_code.co_filename
        if not file.startswith(_NOT_THE_USERS) and not file.endswith(os.sep + "contextlib.py"):
            location = position(frame.f_code, file, instruction)
            note_callers(location, (each for each, _ in traceback.walk_stack(frame)))
            return location
    return None


def current_location() -> Location | None:
    return _user_location((frame, frame.f_lasti) for frame, _ in traceback.walk_stack(sys._getframe()))


def raising_location(error: BaseException) -> Location | None:
    frames = []
    entry = error.__traceback__
    while entry:
        frames.append((entry.tb_frame, entry.tb_lasti))
        entry = entry.tb_next
    return _user_location(reversed(frames))


def definition_of(function: object) -> Location | None:
    while not hasattr(function, "__code__") and (inner := getattr(function, "func", getattr(function, "hook", None))):
        function = inner
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return Location(code.co_filename, code.co_firstlineno, 1) if code else None


def overwrite(what: str, old: torch.Tensor, new: torch.Tensor) -> None:
    if (old.shape, old.dtype) != (new.shape, new.dtype):
        raise ExportError(
            f"{what} changes from {old.dtype} {tuple(old.shape)} to {new.dtype} {tuple(new.shape)} in forward, "
            "but must keep its type and shape"
        )
    old.detach().copy_(new.detach())


class CallRecorder(torch.overrides.TorchFunctionMode):
    """PyTorch's own stack traces hold only frames named `forward`, and no columns."""

    def __init__(self, origin: Callable[[], object], interceptors: Sequence[Interceptor]) -> None:
        super().__init__()
        self._origin = origin
        self._interceptors = interceptors
        # Takes the arguments of a call, and gives those to use.
        self.substitute: Callable[[Any], Any] | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        call = Call(current_location(), torch.is_grad_enabled(), self._origin(), region_precision())
        options = kwargs or {}
        if self.substitute:
            args, options = self.substitute((args, options))
        if getattr(func, "__self__", None) is torch._C.TensorBase.data:
            # The tracer would lose sight of `x.data` and of `x.data = y`.
            assign = functools.partial(overwrite, located(call.location, "a tensor's data"))
            func = torch.Tensor.detach if func.__name__ == "__get__" else assign
        with torch.fx.traceback.annotate({"epl": call}):
            for intercept in self._interceptors:
                if (result := intercept(func, args, options)) is not NotImplemented:
                    return result
            return func(*args, **options)
