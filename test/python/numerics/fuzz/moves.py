"""The moves that grow a random model. Each makes a new value from `x`, or None where it does not apply.

Values stay near 1 in size, and only data and constants decide a comparison, so that rounding stays small.
"""

import math
import string

import numpy as np

from numerics.fuzz.draft import Rows, identity, is_static, nominal
from support.graph import Window

MOVES = []


def move(weight):
    return lambda function: MOVES.append((function, weight))


def replaced(shape, axis, *dims):
    return (*shape[:axis], *dims, *shape[axis + 1 :])


@move(5)
def unary(d, g, x):
    name = d.rng.choice("tanh sigmoid erf sin cos neg abs relu gelu gelu_tanh exp expm1 log log1p sqrt pow".split())
    if name in ("exp", "expm1"):
        x = g.unary("sin", x)
    if name in ("log", "log1p", "sqrt", "pow"):
        x = x * x + 0.5
    if name == "pow":
        return g.binary("pow", x, d.rng.choice([-1, -0.5, 0.5, 0.7]))
    y = g.unary(name.replace("_", " "), x)
    return y * g.unary("tanh", x) if d.recipe.smooth and name in ("abs", "relu") else y


@move(6)
def binary(d, g, x):
    name = d.rng.choice(["add", "add", "sub", "mul", "mul", "div", *([] if d.recipe.smooth else ["max", "min"])])
    y = d.rng.choice([d.partner, d.partner, d.weight_like, d.data])(x.shape)
    if name == "div":
        return x / (y * y + 1)
    y = g.unary("tanh", y) if name == "mul" and d.chance(0.5) else y
    return g.binary(name, x, y) if d.chance(0.5) else g.binary(name, y, x)


@move(1)
def twin_weights(d, g, x):
    """Two weights whose gradients are one value."""
    if not all(map(is_static, x.shape)):
        return None
    return x + (d.weight(*x.shape) + d.weight(*x.shape))


@move(2)
def select(d, g, x):
    mask = g.compare(d.rng.choice(["lt", "ge"]), d.data(x.shape), 0.25)
    if d.chance(0.5):
        mask = g.binary(d.rng.choice(["and", "or", "xor"]), mask, g.compare("gt", d.pattern(x.shape), 9))
    return x * g.cast(mask, "f32") if d.chance(0.3) else g.select(mask, x, d.partner(x.shape))


@move(3)
def transpose(d, g, x):
    return g.transpose(x, d.rng.sample(range(x.rank), x.rank)) if x.rank > 1 else None


@move(2)
def broadcast(d, g, x):
    axis = d.rng.randint(0, x.rank)
    shape = (*x.shape[:axis], d.batch if d.chance(0.3) else d.size(), *x.shape[axis:])
    if not d.fits(*shape):
        return None
    y = g.broadcast(x, shape, [i for i in range(len(shape)) if i != axis])
    # Only the data can tell the compiler that a new dimension is the batch.
    return y if is_static(shape[axis]) else y + g.broadcast(d.data((d.batch,)), shape, [axis])


@move(3)
def merge(d, g, x):
    if x.rank < 2:
        return None
    axis = d.rng.randrange(x.rank - 1)
    if d.chance(0.4):
        x = g.transpose(x, [*range(axis), axis + 1, axis, *range(axis + 2, x.rank)])
    a, b = x.shape[axis : axis + 2]
    merged = a * b if is_static(a) and is_static(b) else Rows(a * b, nominal(a, b), (a, b))
    return g.reshape(x, (*x.shape[:axis], merged, *x.shape[axis + 2 :]))


def divisor(d, size):
    low = d.rng.choice([n for n in range(1, math.isqrt(size) + 1) if size % n == 0])
    return d.rng.choice([low, size // low])


@move(3)
def divide(d, g, x):
    axis = d.axis(x, lambda dim: is_static(dim) or dim.parts)
    if axis is None or x.rank > 4:
        return None
    dim = x.shape[axis]
    parts = (first := divisor(d, dim), dim // first) if is_static(dim) else dim.parts
    return g.reshape(x, replaced(x.shape, axis, *parts))


@move(1)
def reshape(d, g, x):
    if not all(map(is_static, x.shape)):
        return None
    shape = [math.prod(x.shape)]
    for _ in range(d.rng.randint(0, 3)):
        first = divisor(d, shape[-1])
        shape[-1:] = first, shape[-1] // first
    return g.reshape(x, shape)


@move(3)
def slice_or_pad(d, g, x):
    shape, starts, steps, is_pad = list(x.shape), [0] * x.rank, [1] * x.rank, d.chance(0.5)
    for axis in d.some_axes(x.shape, is_static):
        size, step = x.shape[axis], d.rng.choice([1, 1, 1, 2, 3])
        start, end = (d.rng.randint(0, min(2, size - 1)) for _ in range(2))
        shape[axis] = start + (size - 1) * step + 1 + end if is_pad else max(1, -(-(size - start - end) // step))
        starts[axis], steps[axis] = start, step
    return (g.pad if is_pad else g.slice)(x, shape, starts, steps) if x.rank and d.fits(*shape) else None


@move(1)
def first_row(d, g, x):
    axis = d.ordered_axis(x)
    return None if axis is None else g.slice(x, replaced(x.shape, axis, 1), [0] * x.rank)


@move(2)
def concat(d, g, x):
    axis = d.axis(x, is_static)
    if axis is None or not d.fits(*replaced(x.shape, axis, 2 * x.shape[axis] + max(d.recipe.sizes))):
        return None
    parts = [x, d.partner(x.shape), d.data(replaced(x.shape, axis, d.size()))][: d.rng.randint(2, 3)]
    return g.concat(d.rng.sample(parts, len(parts)), axis)


@move(5)
def reduce(d, g, x):
    axes = d.some_axes(x.shape)
    if not axes:
        return None
    kind = d.rng.choice(["sum", "sum", "mean", "max", "min"])
    jumps = kind in ("max", "min") and d.recipe.smooth
    y = g.reduce(kind, g.unary("detach", x) if jumps else x, axes)
    y = y * (1 / nominal(*(x.shape[axis] for axis in axes))) if kind == "sum" else y
    if jumps or d.chance(0.5):
        return x - g.broadcast(y, x.shape, [axis for axis in range(x.rank) if axis not in axes]) * 0.5
    return y


@move(5)
def along_axis(d, g, x):
    axis, kind = d.ordered_axis(x), d.rng.choice(["scan", "softmax", "log_softmax", "layer", "rms", "argmax"])
    if axis is None:
        return None
    length = nominal(x.shape[axis])
    if kind == "scan":
        return g.scan(x, axis, reverse=d.chance(0.5)) * (1 / length)
    if kind == "softmax":
        return g.softmax(g.unary("sin", x) if length > 10 else x, axis) * (length / 2)
    if kind == "log_softmax":
        return g.softmax(x, axis, log=True) + math.log(length)
    if kind == "argmax":
        places = g.argmax(d.indices(x.shape, 50), axis)
        d.keep(places)
        return x + g.broadcast(g.cast(places, "f32"), x.shape, [i for i in range(x.rank) if i != axis]) * (1 / length)
    return g.norm(kind, x, axis, epsilon=0.1)[0]


@move(2)
def count(d, g, x):
    """Sums of integers are exact, so they show a single lost element among millions."""
    axes = d.some_axes(x.shape)
    if not axes:
        return None
    n = g.cast(d.indices(x.shape, 9), "i64") + g.cast(d.pattern(x.shape), "i64")
    axis = d.ordered_axis(x)
    if axis is not None and d.chance(0.3):
        n = g.binary("and", g.scan(n, axis, reverse=d.chance(0.5)), 31)
    total = g.reduce(d.rng.choice(["sum", "sum", "max", "min"]), n, axes)
    d.keep(total)
    total = g.cast(g.binary("and", total, 15), "f32") * 0.1
    return x + g.broadcast(total, x.shape, [axis for axis in range(x.rank) if axis not in axes])


@move(4)
def dense(d, g, x):
    axis, size = d.axis(x, is_static), d.size()
    if axis is None or not d.fits(*replaced(x.shape, axis, size)) or not d.fits(x.shape[axis], size):
        return None
    letters = string.ascii_lowercase[: x.rank]
    own = d.rng.choice([f"{letters[axis]}z", f"z{letters[axis]}"])
    weight = d.weight(*(size if letter == "z" else x.shape[axis] for letter in own), deviation=x.shape[axis] ** -0.5)
    return g.contract(f"{letters},{own}->{letters.replace(letters[axis], 'z')}", x, weight)


@move(4)
def contract(d, g, x):
    """Two computed values: over the batch, batch against batch, or row by row."""
    y = d.rng.choice(d.values)
    left, right = dict(zip(string.ascii_lowercase, x.shape, strict=False)), {}
    for fresh, dim in zip("pqrst", y.shape, strict=False):
        shared = [letter for letter in left if identity(left[letter]) == identity(dim) and letter not in right]
        right[d.rng.choice(shared) if shared and d.chance(0.8) else fresh] = dim
    dims = left | right
    summed = [letter for letter in left if letter in right and d.chance(0.6)]
    output = [letter for letter in dims if letter not in summed]
    if d.chance(0.5):
        d.rng.shuffle(output)
    if not d.fits(*(dims[letter] for letter in output)) or nominal(*dims.values()) > 50 * d.recipe.limit:
        return None
    product = g.contract(f"{''.join(left)},{''.join(right)}->{''.join(output)}", x, g.unary("tanh", y))
    return product * (1 / nominal(*(dims[letter] for letter in summed)))


@move(3)
def gather(d, g, x):
    axis = d.axis(x, is_static)
    if axis is None:
        return None
    batch = d.rng.randint(0, axis)
    # A column of indices can bring only one batch dimension.
    by_row = [(d.batch,), (d.batch, d.size())] if all(map(is_static, x.shape[:batch])) else []
    chosen = d.rng.choice([(), (d.size(),), *by_row])
    if not d.fits(*replaced(x.shape, axis, *chosen)):
        return None
    return g.gather(x, d.indices(x.shape[:batch] + chosen, x.shape[axis]), axis, batch)


@move(1)
def embed(d, g, x):
    if not x.rank or not is_static(x.shape[-1]) or not d.fits(rows := d.size(), x.shape[-1]):
        return None
    return x + g.gather(d.weight(rows, x.shape[-1]), d.indices(x.shape[:-1], rows), 0)


@move(3)
def scatter(d, g, x):
    axis = d.rng.randint(0, x.rank)
    batch, end = d.rng.randint(0, axis), d.rng.randint(axis, x.rank)
    size = d.recipe.batch if d.chance(0.2) else d.size()
    if not d.fits(*x.shape[:axis], size, *x.shape[end:]):
        return None
    indices = d.indices(x.shape[:batch] + x.shape[axis:end], size)
    return g.scatter_add(x, indices, size, axis, batch) * min(1, size / nominal(*x.shape[axis:end]))


@move(2)
def cross_entropy(d, g, x):
    if not x.rank or not is_static(x.shape[-1]):
        return None
    return g.cross_entropy(x, d.indices(x.shape[:-1], x.shape[-1]))[0] - math.log(x.shape[-1])


@move(2)
def noise(d, g, x):
    if d.portable or not x.rank:
        return None
    if d.chance(0.6):
        return g.dropout(x, d.rng.choice([0.1, 0.5]), d.number())
    return x + g.random(d.rng.choice(["uniform", "normal"]), g.key(d.number()), g.iota(x.shape)) * 0.3


@move(2)
def running_average(d, g, x):
    """A buffer as batch norm keeps it: read, and written from a reduction."""
    if d.portable or not x.rank:
        return None
    axis, name = d.axis(x), f"buffer{d.number()}"
    average = g.weight(name, np.full(x.shape[axis], 0.5, np.float32))
    others = [i for i in range(x.rank) if i != axis]
    g.write(name, average * 0.75 + (g.reduce("mean", x, others) if others else x) * 0.25)
    return x - g.broadcast(average, x.shape, [axis])


@move(2)
def rewrite_buffers(d, g, x):
    """Writes that an update in place would get wrong, since the old values are still needed."""
    if d.portable or not x.rank:
        return None
    names = [f"buffer{d.number()}" for _ in range(2)]
    a, b = (g.weight(name, d.arrays.normal(0, 0.5, x.shape).astype(np.float32)) for name in names)
    for name, own, other in zip(names, (a, b), (b, a), strict=True):
        value = d.rng.choice([own, other, other, x])
        if d.chance(0.4):
            value = g.reshape(g.transpose(value, d.rng.sample(range(x.rank), x.rank)), x.shape)
        g.write(name, value + own if d.chance(0.4) else value)
    return x * g.unary("tanh", a) + b


@move(3)
def attention(d, g, x):
    if not 2 <= x.rank <= 4 or not all(map(is_static, x.shape[-2:])):
        return None
    q = x if x.rank == 4 else g.reshape(x, (*x.shape[:-2], *[1] * (4 - x.rank), *x.shape[-2:]))
    b, h, t, width = q.shape
    s = t if d.chance(0.6) else d.size()
    if nominal(b, h, t, s, width) > 30 * d.recipe.limit or not d.fits(b, h, s, max(t, width)):
        return None
    k = g.unary("tanh", d.partner((b, h, s, width)) + d.data((b, h, s, width)))
    v = q if s == t and d.chance(0.5) else d.rng.choice([d.weight_like, d.partner, lambda _: k])(k.shape)
    bias = d.rng.choice([None, d.data, d.data, d.weight_like])
    dropout = (0.25, g.key(d.number()), g.iota((b, h))) if not d.portable and d.chance(0.4) else None
    return g.attention(q, k, v, width**-0.5, causal=d.chance(0.5), bias=bias and bias((b, h, t, s)), dropout=dropout)[0]


@move(4)
def window(d, g, x):
    if x.rank < 3 or not all(map(is_static, x.shape[1:])):
        return None
    sizes = [d.rng.randint(1, min(3, size)) for size in x.shape[2:]]
    strides = [d.rng.choice([1, 1, 2]) for _ in sizes]
    dilations = [d.rng.choice([1, 1, 2]) if size > 4 else 1 for size in x.shape[2:]]
    where = Window(strides, dilations, *([d.rng.randint(0, size // 2) for size in sizes] for _ in range(2)))
    if d.chance(0.35):
        if d.chance(0.5):
            return g.pool("sum", x, sizes, where) * (1 / nominal(*sizes))
        return g.pool("max", g.unary("detach", x) if d.recipe.smooth else x, sizes, where)
    groups = d.rng.choice([1, 1, divisor(d, x.shape[1])])
    kernel = (groups * (d.size() if groups < 4 else 1), x.shape[1] // groups, *sizes)
    if not d.fits(x.shape[0], kernel[0], *x.shape[2:]) or not d.fits(*kernel):
        return None
    if nominal(x.shape[0], *x.shape[2:]) * nominal(*kernel) > 50 * d.recipe.limit:
        return None
    return g.conv(x, d.weight(*kernel, deviation=nominal(*kernel[1:]) ** -0.5), where, groups)
