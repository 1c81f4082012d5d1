"""For an error in a library's code: the user's line that led there, and a setting that avoids it."""

import os
import re
import site
import sysconfig
from collections.abc import Iterable
from types import FrameType

from ..errors import Location

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_INSTALLED = tuple(
    folder + os.sep
    for folder in (_PACKAGE, sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
)

# By a pattern for the file and the qualified name of a function that is running.
_SETTINGS = {
    r"transformers.*_mask_hidden_states": "config.apply_spec_augment=False avoids this code",
    r"transformers.*Deberta\w*ForSequenceClassification\.forward$": "config.problem_type avoids the choice of a loss",
    r"transformers.*dynamic_frequency_update": "the example batch must be as long as the longest batch",
    r"transformers.*modeling_rwkv": "config.rescale_every=0 avoids the rescaling of weights in eval mode",
    r"transformers.*BigBirdBlockSparse": "config.attention_type='original_full' avoids this code",
}

_advice: dict[str, list[str]] = {}


def is_library(file: str) -> bool:
    return file.startswith(_INSTALLED) or file.startswith("<frozen") or f"{os.sep}site-packages{os.sep}" in file


def is_generated(frame: FrameType) -> bool:
    """Libraries also run code that has no file."""
    return frame.f_code.co_filename == "<string>" and frame.f_globals.get("__name__") != "__main__"


def forget_callers() -> None:
    _advice.clear()


def note_callers(location: Location, frames: Iterable[FrameType]) -> None:
    """`frames` are those that were running at this place, from the innermost."""
    if str(location) in _advice or not is_library(location.file):
        return
    advice = _advice[str(location)] = []
    running = []
    for frame in frames:
        if not is_library(frame.f_code.co_filename) and not is_generated(frame):
            advice.append(f"your code reaches that line from {frame.f_code.co_filename}:{frame.f_lineno}")
            break
        if "transformers" in frame.f_code.co_filename:
            running.append(f"{frame.f_code.co_filename} {frame.f_code.co_qualname}")
    advice += [text for pattern, text in _SETTINGS.items() if any(re.search(pattern, each) for each in running[:3])]


def advice_for(location: Location | None) -> list[str]:
    return _advice.get(str(location), [])


def with_advice(message: str) -> str:
    """Adds notes for the lines of a message that begin with a place in a library."""
    places = re.findall(r"^(.+?:\d+:\d+): ", message, re.MULTILINE)
    notes = dict.fromkeys(f"note: {text}" for place in places for text in _advice.get(place, ()) if text not in message)
    return "\n".join([message, *notes])
