"""Compiles a step's branches on numbers that are known only when it runs: it is traced along each side, and selects.

A branch on one weight's numbers usually changes only that weight's update. Such branches are tried for all weights
at once, so the number of traces does not grow with the number of weights.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from ...graph.value import Value
from ..lowerings import Unsupported
from .expressions import Expressions, Owner
from .slots import Path, owner_of

# What a step leaves at each path.
Outcome = dict[Path, Any]
Decisions = tuple[tuple[Value, bool], ...]
# The answers to the first conditions. Later ones are answered with False.
Script = tuple[bool, ...]

Trace = Callable[[Callable[[Value], bool]], Outcome]
Merge = Callable[[Value, Outcome, Outcome], Outcome]

_MAX_TRACES = 48


class _Disagreement(Exception):
    """Two traces took the same sides, but differ."""


def _too_many() -> Unsupported:
    return Unsupported(
        f"its branches on numbers that change from step to step combine in more than {_MAX_TRACES} ways; "
        "use torch.where, and loops of a fixed length"
    )


def _script_of(decisions: Decisions) -> Script:
    return tuple(answer for _, answer in decisions)


def _other_sides(script: Script, decisions: Decisions) -> list[Script]:
    return [(*_script_of(decisions[:place]), True) for place in range(len(script), len(decisions))]


def _merged(outcomes: Mapping[Decisions, Outcome], merge: Merge) -> Outcome:
    if list(outcomes) == [()]:
        return outcomes[()]
    conditions = {decisions[0][0] if decisions else None for decisions in outcomes}
    sides = [
        {decisions[1:]: outcome for decisions, outcome in outcomes.items() if decisions and decisions[0][1] == answer}
        for answer in (True, False)
    ]
    condition = conditions.pop()
    if condition is None or conditions or not all(sides):
        raise _Disagreement
    return merge(condition, _merged(sides[0], merge), _merged(sides[1], merge))


class _Explorer:
    def __init__(self, trace: Trace, merge: Merge, expressions: Expressions, by_weight: bool) -> None:
        self._trace, self._merge, self._expressions, self._by_weight = trace, merge, expressions, by_weight
        self._traces = 0

    def explore(self, repeats: bool) -> Outcome:
        """Along every side of the branches that belong to no single weight."""
        outcomes: dict[Decisions, Outcome] = {}
        pending: list[Script] = [()]
        while pending:
            script = pending.pop()
            decisions, outcome = self._explore_weights(script, repeats and not outcomes)
            outcomes[decisions] = outcome
            pending += _other_sides(script, decisions)
        return _merged(outcomes, self._merge)

    def _explore_weights(self, common: Script, repeats: bool) -> tuple[Decisions, Outcome]:
        found: dict[Owner, dict[Decisions, Outcome]] = defaultdict(dict)
        pending: dict[Owner, list[Script]] = defaultdict(list)

        def follow(scripts: Mapping[Owner, Script]) -> None:
            for owner, (decisions, outcome) in self._follow({**scripts, None: common}).items():
                if decisions not in found[owner] and owner is not None:
                    pending[owner] += _other_sides(scripts.get(owner, ()), decisions)
                if found[owner].setdefault(decisions, outcome) != outcome:
                    raise _Disagreement

        follow({})
        while any(pending.values()):
            follow({owner: scripts.pop() for owner, scripts in pending.items() if scripts})
        # Neighbours now take different sides. That shows a branch that reaches beyond its weight.
        branching = {owner: list(outcomes) for owner, outcomes in found.items() if len(outcomes) > 1}
        if branching or repeats:
            places = enumerate(branching.items())
            follow({owner: _script_of(sides[place % len(sides)]) for place, (owner, sides) in places})
        if len(found[None]) > 1:
            raise _Disagreement
        [(decisions, outcome)] = found.pop(None).items()
        for outcomes in found.values():
            outcome |= _merged(outcomes, self._merge)
        return decisions, outcome

    def _follow(self, scripts: Mapping[Owner, Script]) -> dict[Owner, tuple[Decisions, Outcome]]:
        self._traces += 1
        if self._traces > _MAX_TRACES:
            raise _too_many()
        answers: dict[Owner, dict[Value, bool]] = defaultdict(dict)

        def decide(given: Value) -> bool:
            condition = self._expressions.share(given)
            owner = self._expressions.owner_of(condition) if self._by_weight else None
            own, script = answers[owner], scripts.get(owner, ())
            if len(own) > _MAX_TRACES:
                raise _too_many()
            return own.setdefault(condition, len(own) < len(script) and script[len(own)])

        outcomes: dict[Owner, Outcome] = defaultdict(dict)
        for path, leaf in self._trace(decide).items():
            outcomes[owner_of(path)][path] = leaf
        owners = dict.fromkeys([None, *outcomes, *answers])
        return {owner: (tuple(answers[owner].items()), outcomes[owner]) for owner in owners}


def explore(trace: Trace, merge: Merge, expressions: Expressions, repeats: bool) -> Outcome:
    """With `repeats`, one trace is taken twice, to find a step that depends on something outside the optimizer."""
    for by_weight in (True, False):
        try:
            return _Explorer(trace, merge, expressions, by_weight).explore(repeats)
        except _Disagreement:
            continue
    raise Unsupported(
        "it does something else when it is called again from the same state; "
        "keep all that it changes in the optimizer, and draw random numbers with torch"
    )
