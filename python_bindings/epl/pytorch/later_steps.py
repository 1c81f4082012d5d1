"""Refuses a `forward` whose Python values would make a later step compute something else than the first.

It traces further steps, some with counters run far ahead and generators at their extremes, and compares the graphs.
"""

import contextlib
import io
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..errors import ExportError, Location, located
from .calls import current_location
from .fingerprints import Fingerprint
from .logging_only import only_logs
from .python_state import Change, Draw, Watch, assign, generator_state, set_generator_state

_FAR = 1_000_003
_LONG = 1009
_UNIFORM = {"random", "uniform", "rand", "random_sample"}
_ARITHMETIC = "add sub mul truediv floordiv mod pow and or xor lshift rshift"

# The states of a Mersenne Twister whose next 624 outputs are all tiny, and all 2**32 - 1.
_LOWEST, _HIGHEST = [0x102244C9] * 624, [0x12DD9BB3] * 624


def _tracked(number: Any, decisions: list[Location | None]) -> Any:
    """The number, which notes where it, or one computed from it, is compared."""
    base = int if isinstance(number, int) else float

    def calculating(name: str) -> Callable[..., Any]:
        def method(self: Any, *others: Any) -> Any:
            own = float(self) if any(isinstance(each, float) for each in others) else base(self)
            result = getattr(own, name, lambda *_: NotImplemented)(*others)
            return _tracked(result, decisions) if isinstance(result, int | float) else result

        return method

    def deciding(name: str) -> Callable[..., Any]:
        def method(self: Any, *others: Any) -> Any:
            result = getattr(float(self), name)(*others)
            if result is not NotImplemented and (place := current_location()):
                decisions.append(place)
            return result

        return method

    names = [f"__{side}{name}__" for name in _ARITHMETIC.split() for side in ("", "r")] + ["__neg__", "__abs__"]
    methods: dict[str, Any] = {name: calculating(name) for name in names}
    methods |= {f"__{name}__": deciding(f"__{name}__") for name in ("eq", "ne", "lt", "le", "gt", "ge", "bool")}
    return type(base.__name__, (base,), methods | {"__hash__": base.__hash__})(number)


def _changed(place: Location | None, changes: list[Change]) -> ExportError:
    names = " and ".join(f"'{change.name}'" for change in changes[:3]) or "a value of Python's"
    return ExportError(
        located(
            place,
            f"a later step would compute something else here, because forward changes {names}, which a compiled "
            "step cannot; keep it in a buffer (register_buffer), and compute with that tensor",
        )
    )


def _drawn(draw: Draw) -> ExportError:
    return ExportError(
        located(
            draw.location,
            "this random number is Python's or NumPy's, so every step would use the one drawn at export; "
            "draw it with torch.rand and choose with torch.where, or draw it in the data loader",
        )
    )


def _extremes(draw: Draw) -> list[Any]:
    """Empty for a generator that cannot be steered."""
    if isinstance(draw.generator, random.Random) and draw.state:
        return [(draw.state[0], (*words, 0), None) for words in (_LOWEST, _HIGHEST)]
    if isinstance(draw.generator, np.random.RandomState) and draw.state["bit_generator"] == "MT19937":
        return [("MT19937", np.array(words, np.uint32), 0) for words in (_LOWEST, _HIGHEST)]
    return []


class _Probes:
    def __init__(self, model: torch.nn.Module, step: Callable[[], Fingerprint], undo: contextlib.ExitStack) -> None:
        self._model, self._step, self._undo = model, step, undo

    def _run(self) -> tuple[Fingerprint, Watch]:
        watch = Watch(self._model)
        self._undo.callback(watch.restore)
        with watch.watching():
            return self._step(), watch

    def check(self) -> None:
        self._first, opening = self._run()
        changes = [change for change in opening.changes() if "._buffers[" not in change.name or change.old is None]
        # The same draws again, so that a difference is due to the changes.
        for draw in opening.draws:
            set_generator_state(draw.generator, draw.state)
        second, watch = self._run()
        steady = watch.changes()
        for one, other in zip(opening.draws, watch.draws, strict=False):
            if one.generator is not other.generator and (one.state is None or repr(one.state) != repr(other.state)):
                raise _drawn(one)
        self._compare(second, lambda place: _changed(place, changes))
        self._check_counters(steady)
        for draw, again in zip(opening.draws, watch.draws, strict=False):
            if draw.generator is again.generator:
                self._check_draw(draw)

    def _compare(self, later: Fingerprint, error: Callable[[Location | None], ExportError]) -> None:
        if later.results != self._first.results:
            raise error(later.first_difference(self._first) or self._first.first_difference(later))

    def _probe(self, error: Callable[[Location | None], ExportError]) -> None:
        try:
            later, _ = self._run()
        except (ArithmeticError, LookupError, RuntimeError, ValueError):
            raise error(None) from None
        self._compare(later, error)

    def _check_counters(self, changes: list[Change]) -> None:
        def is_number(value: object) -> bool:
            return isinstance(value, int | float | np.number) and not isinstance(value, bool)

        counters = [change for change in changes if is_number(change.old) and is_number(change.new)]
        growing = [each for each in changes if isinstance(each.owner, list | np.ndarray) and each.key is None]
        if not counters and not growing:
            return
        decisions: list[Location | None] = []
        for each in counters:
            assign(each.owner, each.key, _tracked(np.asarray(each.new).item(), decisions))
        self._probe(lambda place: _changed(place, counters + growing))
        for place in dict.fromkeys(decisions):
            if not only_logs(place):
                raise _changed(place, counters)
        for each in counters:
            assign(each.owner, each.key, each.new + (each.new - each.old) * _FAR)
        for each in growing:
            if isinstance(each.owner, list):
                each.owner.extend(each.owner[-1:] * _LONG)
            elif each.owner.dtype.kind in "iuf":
                old, new = (np.frombuffer(contents[None], each.owner.dtype) for contents in (each.old, each.new))
                each.owner += ((new - old) * np.array(_FAR).astype(old.dtype)).reshape(each.owner.shape)
        self._probe(lambda place: _changed(place, counters + growing))

    def _check_draw(self, draw: Draw) -> None:
        self._undo.callback(set_generator_state, draw.generator, generator_state(draw.generator))
        if draw.methods[0] == "seed":
            return self._probe(lambda place: _drawn(draw))
        # Whatever a uniform number is compared with, one of its extremes lies on each side. A choice has no such order.
        if not (extremes := _extremes(draw)) or not _UNIFORM.issuperset(draw.methods):
            raise _drawn(draw)
        for state in [None, *extremes]:
            set_generator_state(draw.generator, state)
            self._probe(lambda place: _drawn(draw))


def check_later_steps(model: torch.nn.Module, step: Callable[[], Fingerprint]) -> None:
    """`step` traces one more call of `forward`. Python's values are as before afterwards."""
    with contextlib.ExitStack() as undo, contextlib.redirect_stdout(io.StringIO()):
        _Probes(model, step, undo).check()
