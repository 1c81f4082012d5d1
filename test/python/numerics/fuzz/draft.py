"""A random model while it grows: its values so far, and the means to make operands for more."""

import math
import random
from dataclasses import dataclass, replace

import numpy as np

from support.model import Model


@dataclass(frozen=True)
class Recipe:
    batch: int = 12
    # One example's shape; random if empty.
    example: tuple = ()
    # The count of moves, the sizes of new dimensions, and the most elements in a tensor.
    length: int = 12
    sizes: tuple = (1, 2, 3, 4, 5, 6)
    limit: int = 3000
    # The steps that the data lasts.
    steps: int = 2
    # If set, the model means the same at any batch size, and is built for this one instead of `batch`.
    rows: int | None = None
    # Whether a row's value may depend on its place among the others, as in a scan along the batch.
    mixing: bool = True
    # Avoids gradients that jump. Among many elements, rounding would put one on the wrong side.
    smooth: bool = False


class Rows(int):
    """A dimension that grows with the batch, in a model with `Recipe.rows`. A merged one remembers its parts."""

    def __new__(cls, size, nominal, parts=()):
        self = super().__new__(cls, size)
        self.nominal, self.parts = nominal, parts
        return self


def is_static(dim):
    return not isinstance(dim, Rows)


def has_positions(dim):
    """Whether an index along it means the same at any batch size."""
    return is_static(dim) or not dim.parts


def nominal(*dims):
    """The product at the recipe's `batch`. Choices depend on this, so that they are the same for any `rows`."""
    return math.prod(getattr(dim, "nominal", dim) for dim in dims)


def identity(dim):
    return dim if is_static(dim) else tuple(map(identity, dim.parts))


def unmerged(*dims):
    return [part for dim in dims for part in ([dim] if has_positions(dim) else unmerged(*dim.parts))]


class Draft:
    def __init__(self, seed, recipe):
        self.recipe, self.portable = recipe, recipe.rows is not None
        self.rng, self.arrays = random.Random(seed), np.random.default_rng(seed)
        self.batch = Rows(recipe.rows, recipe.batch) if self.portable else recipe.batch
        self.model = Model()
        self.g = self.model.function("train")
        self.names = 0
        shape = (self.batch, *(recipe.example or [self.size() for _ in range(self.rng.randint(1, 3))]))
        self.values = [self.data(shape) * self.weight_like(shape, mean=1)]
        self.unused = list(self.values)

    def chance(self, probability):
        return self.rng.random() < probability

    def size(self):
        return self.rng.choice(self.recipe.sizes)

    def number(self):
        self.names += 1
        return self.names

    def fits(self, *dims):
        pairs_rows = sum(not is_static(dim) for dim in unmerged(*dims)) > 1
        return len(dims) <= 5 and nominal(*dims) <= self.recipe.limit and (self.recipe.mixing or not pairs_rows)

    def axis(self, x, allowed=lambda dim: True):
        """A random axis, or None."""
        axes = [axis for axis, dim in enumerate(x.shape) if allowed(dim)]
        return self.rng.choice(axes) if axes else None

    def ordered_axis(self, x):
        """An axis for an operation that looks along it."""
        return self.axis(x, has_positions if self.recipe.mixing else is_static)

    def some_axes(self, shape, allowed=lambda dim: True):
        return [axis for axis, dim in enumerate(shape) if self.chance(0.6) and allowed(dim)]

    def pick(self):
        """Mostly a recent or a large value, so that graphs are deep and do not shrink away."""
        if self.chance(0.5):
            return self.values[-1]
        return self.rng.choices(self.values, [nominal(*value.shape) ** 0.5 for value in self.values])[0]

    def add(self, value, source):
        self.values.append(value)
        self.unused = [*(other for other in self.unused if other is not source), value]

    def weight(self, *shape, mean=0.0, deviation=0.5):
        return self.g.weight(f"w{self.number()}", self.arrays.normal(mean, deviation, shape).astype(np.float32))

    def weight_like(self, shape, mean=0.0):
        axes = self.some_axes(shape, is_static)
        return self.g.broadcast(self.weight(*(shape[axis] for axis in axes), mean=mean), shape, axes)

    def field(self, shape, draw):
        """Values that do not train: a data column where the shape has the batch, and otherwise a constant."""
        if not all(map(has_positions, shape)):
            return self.g.reshape(self.field(unmerged(*shape), draw), shape)
        rows = [axis for axis, dim in enumerate(shape) if identity(dim) == identity(self.batch)][:1]
        rest = [axis for axis, dim in enumerate(shape) if is_static(dim) and axis not in rows]
        example, axes = tuple(shape[axis] for axis in rest), sorted(rows + rest)
        if rows:
            column = draw((self.recipe.batch * self.recipe.steps, *example))
            value = replace(self.g.input(f"x{self.number()}", column, self.batch), shape=(self.batch, *example))
            if rows + rest != axes:
                value = self.g.transpose(value, [(rows + rest).index(axis) for axis in axes])
        elif nominal(*example) < 100:
            value = self.g.constant(np.asarray(draw(example)))
        else:
            value = self.g.weight(f"c{self.number()}", draw(example), role="constant")
        return value if len(axes) == len(shape) else self.g.broadcast(value, shape, axes)

    def data(self, shape):
        return self.field(shape, lambda size: self.arrays.uniform(-1, 1.5, size).astype(np.float32))

    def indices(self, shape, limit):
        dtype = self.rng.choice([np.int64, np.int32])
        return self.field(shape, lambda size: self.arrays.integers(0, limit, size, dtype))

    def pattern(self, shape):
        """Small integers that vary along each axis."""
        steps = [self.rng.choice([3, 5, 7, 11, 13]) * has_positions(dim) for dim in shape]
        return self.g.binary("and", self.g.iota(shape, steps, self.rng.choice(["i64", "i32"])), 31)

    def partner(self, shape):
        """An earlier value brought to this shape by transposing and broadcasting, or else a new weight."""
        for other in self.rng.sample(self.values, len(self.values)):
            free = self.rng.sample(range(len(shape)), len(shape)) if self.chance(0.3) else list(range(len(shape)))
            places = []
            for dim in other.shape:
                places += [axis for axis in free if identity(shape[axis]) == identity(dim) and axis not in places][:1]
            if len(places) == other.rank and self.chance(0.7):
                if places != sorted(places):
                    other = self.g.transpose(other, [places.index(axis) for axis in sorted(places)])
                return other if other.rank == len(shape) else self.g.broadcast(other, shape, sorted(places))
        return self.weight_like(shape)

    def keep(self, value):
        """Makes a value visible in the saved state. Evaluation cannot write."""
        if not self.portable:
            self.g.keep(f"kept{self.number()}", value)

    def finish(self):
        """The loss weighs each element of each unused value by its position, so that no misplacement cancels."""
        g, loss = self.g, None
        for value in self.unused:
            term = value
            if value.rank:
                coefficients = (g.cast(self.pattern(value.shape), "f32") - 15.5) * (0.1 / nominal(*value.shape) ** 0.5)
                term = g.reduce("sum", value * coefficients)
            loss = loss + term if loss else term
        g.output("loss", loss)
        if self.portable:
            g.output("rows", self.rng.choice([v for v in self.values if v.rank and identity(v.shape[0]) == ()]))
        # Only a few: a value that is written must be stored, which changes what is fused.
        for value in self.rng.sample(self.values, 2):
            self.keep(value)
        self.model.optimizer("sgd", lr=0.125)
        return self.model
