"""Operations that move elements. Each keeps a broadcast outermost, where the next operation can look through it."""

from collections.abc import Iterable, Sequence

from .value import Scalar, Shape, Value, make, splat


def unbroadcast(x: Value) -> tuple[Value, list[int]]:
    """The value that `x` repeats, and the dimensions of `x` that it stands for."""
    if x.fill is not None:
        return splat(x.fill, (), x.element), []
    if x.node.name == "nn.broadcast":
        return x.node.operands[0], x.node.attributes["dims"]
    return x, list(range(x.rank))


def broadcast(x: Value, dims: Sequence[int], shape: Sequence[int]) -> Value:
    if x.shape == tuple(shape):
        return x
    if x.fill is not None:
        return splat(x.fill, shape, x.element)
    core, inner = unbroadcast(x)
    return make("nn.broadcast", [core], shape, dims=[dims[dim] for dim in inner])


def common_shape(shapes: Iterable[Shape]) -> Shape:
    """The shape that these broadcast to."""
    every = list(shapes)
    rank = max(map(len, every), default=0)
    return tuple(max(shape[axis] for shape in every if -axis <= len(shape)) for axis in range(-rank, 0))


def expand(x: Value, shape: Sequence[int]) -> Value:
    """Broadcasts by NumPy's rule."""
    if x.shape == tuple(shape):
        return x
    core, dims = unbroadcast(x)
    offset = len(shape) - x.rank
    kept = [dim + offset for dim in dims if x.shape[dim] == shape[dim + offset]]
    return broadcast(reshape(core, [shape[dim] for dim in kept]), kept, shape)


def _places(small: Shape, large: Shape) -> list[int] | None:
    """Where the dimensions of `small` stand in `large`, if all others there have size 1."""
    places: list[int] = []
    for axis, size in enumerate(large):
        if len(places) < len(small) and size == small[len(places)]:
            places.append(axis)
        elif size != 1:
            return None
    return places if len(places) == len(small) else None


def reshape(x: Value, shape: Iterable[int]) -> Value:
    shape = tuple(shape)
    if x.shape == shape:
        return x
    if x.fill is not None:
        return splat(x.fill, shape, x.element)
    if x.node.name in ("nn.reshape", "nn.broadcast") and x.node.operands[0].size == x.size:
        return reshape(x.node.operands[0], shape)
    if (dims := _places(x.shape, shape)) is not None:
        return broadcast(x, dims, shape)
    core, dims = unbroadcast(x)
    if core != x and (kept := _places(shape, x.shape)) is not None:
        dims = [kept.index(dim) for dim in dims if dim in kept]
        return broadcast(reshape(core, [shape[dim] for dim in dims]), dims, shape)
    return make("nn.reshape", [x], shape)


def transpose(x: Value, permutation: Iterable[int]) -> Value:
    order = list(permutation)
    if order == sorted(order):
        return x
    if x.node.name == "nn.transpose":
        return transpose(x.node.operands[0], [x.node.attributes["permutation"][axis] for axis in order])
    shape = [x.shape[axis] for axis in order]
    core, dims = unbroadcast(x)
    if core == x:
        return make("nn.transpose", [x], shape, permutation=order)
    core = transpose(core, [dims.index(axis) for axis in order if axis in dims])
    return broadcast(core, [place for place, axis in enumerate(order) if axis in dims], shape)


def move_axis(x: Value, source: int, target: int) -> Value:
    order = list(range(x.rank))
    order.insert(target % x.rank, order.pop(source))
    return transpose(x, order)


def resized(shape: Sequence[int], axis: int, *sizes: int) -> Shape:
    """The shape with these sizes in the place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def slice_axis(x: Value, axis: int, start: int, count: int, step: int = 1) -> Value:
    if count == x.shape[axis]:
        return x
    shape = resized(x.shape, axis, count)
    core, dims = unbroadcast(x)
    if core != x:
        return broadcast(slice_axis(core, dims.index(axis), start, count, step) if axis in dims else core, dims, shape)
    starts, steps = resized([0] * x.rank, axis, start), resized([1] * x.rank, axis, step if count > 1 else 1)
    return make("nn.slice", [x], shape, starts=list(starts), steps=list(steps))


def concat(parts: Sequence[Value], axis: int) -> Value:
    if len(parts) == 1:
        return parts[0]
    return make("nn.concat", parts, resized(parts[0].shape, axis, sum(part.shape[axis] for part in parts)), axis=axis)


def pad_axis(x: Value, axis: int, low: int, high: int, fill: Scalar) -> Value:
    """Negative padding removes elements."""
    x = slice_axis(x, axis, max(-low, 0), x.shape[axis] + min(low, 0) + min(high, 0))
    low, high = max(low, 0), max(high, 0)
    if fill == 0 and low + high:
        shape = resized(x.shape, axis, low + x.shape[axis] + high)
        return make("nn.pad", [x], shape, starts=list(resized([0] * x.rank, axis, low)), steps=[1] * x.rank)
    before, after = (splat(fill, resized(x.shape, axis, size), x.element) for size in (low, high))
    return concat([part for part in (before, x, after) if part.size], axis)


def repeat_each(x: Value, axis: int, count: int) -> Value:
    """Repeats each entry along an axis, as in aabbcc."""
    dims = [dim + (dim > axis) for dim in range(x.rank)]
    repeated = broadcast(x, dims, resized(x.shape, axis, x.shape[axis], count))
    return reshape(repeated, resized(x.shape, axis, x.shape[axis] * count))


def gather(table: Value, indices: Value, axis: int, batch: int = 0) -> Value:
    shape = resized(table.shape, axis, *indices.shape[batch:])
    return make("nn.gather", [table, indices], shape, axis=axis, batch=batch)
