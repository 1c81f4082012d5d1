"""Writes `nn` operations as text, and infers their shapes."""

import math
from dataclasses import dataclass

import numpy as np

NUMPY_TYPES = {"f32": np.float32, "i64": np.int64, "i32": np.int32, "i1": np.bool_}


def element_type(array):
    """The element type that holds an array. All floats are f32."""
    if array.dtype.kind == "f":
        return "f32"
    return next(name for name, dtype in NUMPY_TYPES.items() if array.dtype == dtype)


def tensor_type(shape, dtype):
    return f"tensor<{''.join(f'{size}x' for size in shape)}{dtype}>"


def integers(values):
    return f"[{', '.join(str(int(value)) for value in values)}]"


def number(value):
    """A float as MLIR reads it: with a decimal point."""
    return f"{value:.17e}"


def without(shape, axes):
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of a graph. Arithmetic takes values of the same shape, or numbers."""

    graph: "Graph"
    name: str
    shape: tuple
    dtype: str

    def __str__(self):
        return self.name

    @property
    def type(self):
        return tensor_type(self.shape, self.dtype)

    @property
    def rank(self):
        return len(self.shape)

    def __add__(self, other):
        return self.graph.binary("add", self, other)

    def __sub__(self, other):
        return self.graph.binary("sub", self, other)

    def __mul__(self, other):
        return self.graph.binary("mul", self, other)

    def __truediv__(self, other):
        return self.graph.binary("div", self, other)


@dataclass(frozen=True)
class Window:
    """Where the windows of a convolution or pooling lie."""

    strides: tuple
    dilations: tuple
    low: tuple
    high: tuple

    def __str__(self):
        return " ".join(f"{name} {integers(values)}" for name, values in vars(self).items())

    def output_sizes(self, image, window):
        sizes = zip(image, window, self.strides, self.dilations, self.low, self.high, strict=True)
        return tuple((n + low + high - (k - 1) * d - 1) // s + 1 for n, k, s, d, low, high in sizes)


class Graph:
    """A list of operations. Each method appends one and returns its results."""

    def __init__(self):
        self.lines = []
        self.count = 0

    def emit_many(self, text, *results):
        """Appends an operation with results of these (shape, dtype). `{0}`, `{1}`... in the text are their types."""
        values = [Value(self, f"%{self.count + i}", tuple(shape), dtype) for i, (shape, dtype) in enumerate(results)]
        self.count += len(values)
        self.lines.append(f"{', '.join(map(str, values))} = {text.format(*(value.type for value in values))}")
        return values

    def emit(self, text, shape, dtype="f32"):
        return self.emit_many(text, (shape, dtype))[0]

    def _convert(self, text, x, shape, dtype=None):
        return self.emit(f"{text} : {x.type} -> {{0}}", shape, dtype or x.dtype)

    def _call(self, text, operands, *shapes, dtype="f32"):
        inputs = ", ".join(operand.type for operand in operands)
        outputs = ", ".join(f"{{{i}}}" for i in range(len(shapes)))
        values = self.emit_many(f"{text} : ({inputs}) -> ({outputs})", *((shape, dtype) for shape in shapes))
        return values if len(values) > 1 else values[0]

    # Sources

    def constant(self, array):
        dtype = element_type(array)
        if dtype == "i1":
            literal = str(array.tolist()).lower()
        else:
            literal = f'"0x{array.astype(NUMPY_TYPES[dtype]).tobytes().hex()}"'
        return self.emit(f"nn.constant dense<{literal}> : {{0}}", array.shape, dtype)

    def full(self, shape, value, dtype="f32"):
        literal = f"0x{np.float32(value).view(np.uint32):08X}" if dtype == "f32" else int(value)
        return self.emit(f"nn.constant dense<{literal}> : {{0}}", shape, dtype)

    def iota(self, shape, steps=None, dtype="i64"):
        """Without `steps`, numbers the elements."""
        steps = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))] if steps is None else steps
        return self.emit(f"nn.iota {integers(steps)} : {{0}}", shape, dtype)

    def key(self, stream):
        return self.emit(f"nn.key stream {stream} : {{0}}", (), "i64")

    def random(self, distribution, key, positions):
        return self._call(f"nn.random {distribution} {key}, {positions}", [key, positions], positions.shape)

    def dropout(self, x, rate, stream):
        return self.emit(f"nn.dropout {x} rate {number(rate)} stream {stream} : {{0}}", x.shape)

    # Elementwise

    def _like(self, x, other):
        return other if isinstance(other, Value) else self.full(x.shape, other, x.dtype)

    def unary(self, name, x):
        return self.emit(f"nn.{name} {x} : {{0}}", x.shape, x.dtype)

    def binary(self, name, x, y):
        return self.emit(f"nn.{name} {x}, {self._like(x, y)} : {{0}}", x.shape, x.dtype)

    def compare(self, predicate, x, y):
        return self.emit(f"nn.compare {predicate} {x}, {self._like(x, y)} : {x.type}", x.shape, "i1")

    def select(self, mask, x, y):
        return self.emit(f"nn.select {mask}, {x}, {self._like(x, y)} : {{0}}", x.shape, x.dtype)

    def cast(self, x, dtype):
        return self._convert(f"nn.cast {x}", x, x.shape, dtype)

    # Movement

    def broadcast(self, x, shape, dims=None):
        """Without `dims`, the input gives the last dimensions."""
        dims = range(len(shape) - x.rank, len(shape)) if dims is None else dims
        return self._convert(f"nn.broadcast {x} dims {integers(dims)}", x, shape)

    def reshape(self, x, shape):
        return self._convert(f"nn.reshape {x}", x, shape)

    def transpose(self, x, permutation):
        return self._convert(f"nn.transpose {x} {integers(permutation)}", x, [x.shape[axis] for axis in permutation])

    def _part(self, name, x, shape, starts, steps):
        steps = steps or [1] * x.rank
        return self._convert(f"nn.{name} {x} starts {integers(starts)} steps {integers(steps)}", x, shape)

    def slice(self, x, shape, starts, steps=None):
        return self._part("slice", x, shape, starts, steps)

    def pad(self, x, shape, starts, steps=None):
        return self._part("pad", x, shape, starts, steps)

    def concat(self, parts, axis):
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self._call(f"nn.concat {', '.join(map(str, parts))} axis {axis}", parts, shape, dtype=parts[0].dtype)

    def _index(self, name, x, indices, axis, batch, shape):
        text = f"nn.{name} {x}[{indices}] axis {axis}" + (f" batch {batch}" if batch else "")
        return self._call(text, [x, indices], shape, dtype=x.dtype)

    def gather(self, x, indices, axis, batch=0):
        shape = x.shape[:axis] + indices.shape[batch:] + x.shape[axis + 1 :]
        return self._index("gather", x, indices, axis, batch, shape)

    def scatter_add(self, x, indices, size, axis, batch=0):
        shape = (*x.shape[:axis], size, *x.shape[axis + indices.rank - batch :])
        return self._index("scatter_add", x, indices, axis, batch, shape)

    # Along axes

    def reduce(self, kind, x, axes=None):
        """Without `axes`, gives a scalar."""
        axes = range(x.rank) if axes is None else axes
        return self._convert(f"nn.reduce {kind} {x} axes {integers(axes)}", x, without(x.shape, axes))

    def argmax(self, x, axis):
        return self._convert(f"nn.argmax {x} axis {axis}", x, without(x.shape, [axis]), "i64")

    def argsort(self, x, descending=False):
        """Returns the order and its inverse."""
        text = f"nn.argsort {x}{' descending' * descending} : {x.type} -> {{0}}"
        return self.emit_many(text, (x.shape, "i64"), (x.shape, "i64"))

    def scan(self, x, axis, reverse=False):
        return self.emit(f"nn.scan {x} axis {axis}{' reverse' * reverse} : {{0}}", x.shape, x.dtype)

    def softmax(self, x, axis, log=False):
        return self.emit(f"nn.{'log_' * log}softmax {x} axis {axis} : {{0}}", x.shape)

    def norm(self, kind, x, axis, epsilon=1e-5):
        """Returns the result and the scale."""
        text = f"nn.norm {kind} {x} axis {axis} epsilon {number(epsilon)} : {x.type} -> {{0}}, {{1}}"
        return self.emit_many(text, (x.shape, "f32"), (without(x.shape, [axis]), "f32"))

    def cross_entropy(self, x, labels):
        """Returns the losses and the log-sum-exps."""
        text = f"nn.cross_entropy {x}, {labels} : {x.type}, {labels.type} -> {{0}}"
        return self.emit_many(text, (labels.shape, "f32"), (labels.shape, "f32"))

    # Products

    def contract(self, equation, x, y):
        inputs, output = equation.split("->")
        sizes = dict(zip(inputs.replace(",", ""), x.shape + y.shape, strict=True))
        return self._call(f'nn.contract "{equation}" {x}, {y}', [x, y], [sizes[letter] for letter in output])

    def grouped_matmul(self, x, matrices, groups, transposed=False):
        text = f"nn.grouped_matmul {x}, {matrices} by {groups}{' transposed' * transposed}"
        return self._call(text, [x, matrices, groups], (x.shape[0], matrices.shape[1 if transposed else 2]))

    def grouped_outer(self, x, y, groups, count):
        return self._call(f"nn.grouped_outer {x}, {y} by {groups}", [x, y, groups], (count, x.shape[1], y.shape[1]))

    def convolution(self, name, x, y, shape, window, groups=1):
        """`conv` or one of its gradients, with a result of the given shape."""
        return self._call(f"nn.{name} {x}, {y} {window}" + (f" groups {groups}" if groups > 1 else ""), [x, y], shape)

    def conv(self, x, kernel, window, groups=1):
        shape = (x.shape[0], kernel.shape[0], *window.output_sizes(x.shape[2:], kernel.shape[2:]))
        return self.convolution("conv", x, kernel, shape, window, groups)

    def pool(self, kind, x, sizes, window):
        shape = x.shape[:2] + window.output_sizes(x.shape[2:], sizes)
        return self._convert(f"nn.pool {kind} {x} window {integers(sizes)} {window}", x, shape)

    def pool_grad(self, kind, x, grad, sizes, window):
        return self._call(f"nn.pool_grad {kind} {x}, {grad} window {integers(sizes)} {window}", [x, grad], x.shape)

    def _attention(self, name, operands, shapes, scale, causal=False, bias=None, dropout=None, segments=(), **window):
        text = f"nn.{name} {', '.join(map(str, operands))} scale {number(scale)}{' causal' * causal}"
        text += "".join(f" {side} {reach}" for side, reach in sorted(window.items()))
        if segments:
            text += f" segments {segments[0]}, {segments[1]}"
        if bias:
            text += f" bias {bias}"
            operands.append(bias)
        if dropout:
            rate, key, positions = dropout
            text += f" dropout {number(rate)}({key}, {positions})"
            operands += [key, positions]
        return self._call(text, [*operands, *segments], *shapes)

    def attention(self, q, k, v, scale, **options):
        """Returns the result and the log-sum-exps.

        Options: `causal`, `left`, `right`, `segments=(of queries, of keys)`, `bias`, `dropout=(rate, key, positions)`.
        """
        return self._attention("attention", [q, k, v], [q.shape[:3] + v.shape[3:], q.shape[:3]], scale, **options)

    def attention_grad(self, q, k, v, output, lse, grad, scale, **options):
        shapes = [q.shape, k.shape, v.shape]
        return self._attention("attention_grad", [q, k, v, output, lse, grad], shapes, scale, **options)
