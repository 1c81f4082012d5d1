"""Seeded random models."""

import os

from numerics.fuzz.draft import Draft, Recipe
from numerics.fuzz.moves import MOVES

__all__ = ["Recipe", "random_model", "seeds"]


def seeds(count):
    """The seeds of a test. For a wider search, set RANDOM_MODEL_SEEDS to FIRST:END."""
    return range(*map(int, os.environ.get("RANDOM_MODEL_SEEDS", f"0:{count}").split(":")))


def random_model(seed, recipe):
    draft = Draft(seed, recipe)
    moves, weights = zip(*MOVES, strict=True)
    while len(draft.values) <= recipe.length:
        x = draft.pick()
        result = draft.rng.choices(moves, weights)[0](draft, draft.g, x)
        if result is not None:
            draft.add(result, x)
    return draft.finish()
