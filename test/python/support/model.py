"""Writes a model in source form as text, and keeps the arrays that it should run on.

model = Model()
g = model.function("train")
y = g.contract("bi,io->bo", g.input("x", x), g.weight("w", w))
g.output("loss", g.reduce("mean", y * y))
model.optimizer("sgd", lr=0.1)
interpret(model.save(path), model.weights, model.data)
"""

from pathlib import Path

import numpy as np

from support.graph import NUMPY_TYPES, Graph, element_type, number, tensor_type


class Function(Graph):
    """A graph that also reads and writes its model's data and parameters."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def input(self, name, column, rows=None):
        """Adds the column to the model's data. The batch is `rows` of it, or all."""
        self.model.data[name] = column
        shape = (rows or len(column), *column.shape[1:])
        return self.emit(f'epl.input "{name}" : {{0}}', shape, element_type(column))

    def output(self, name, value):
        self.lines.append(f'epl.output "{name}" {value} : {value.type}')

    def read(self, name):
        shape, dtype, _ = self.model.parameters[name]
        return self.emit(f'epl.read @"{name}" : {{0}}', shape, dtype)

    def write(self, name, value):
        self.lines.append(f'epl.write @"{name}", {value} : {value.type}')

    def weight(self, name, array, role=None):
        """Declares a parameter that starts as the array, and reads it."""
        self.model.weights[name] = array
        self.model.parameter(name, array.shape, element_type(array), role=role)
        return self.read(name)

    def keep(self, name, value):
        """Writes a value of any shape to a new buffer, where the saved state shows it."""
        # Only state that starts as NaN may be saved with one.
        dtype = np.dtype(NUMPY_TYPES[value.dtype])
        self.model.weights[name] = np.full(value.shape, np.nan if dtype.kind == "f" else 0, dtype)
        self.model.parameter(name, value.shape, value.dtype)
        self.write(name, value)


class Model:
    def __init__(self, clip_norm=None):
        self.clip_norm = clip_norm
        self.parameters = {}
        self.optimizers = []
        self.functions = {}
        self.weights = {}
        self.data = {}

    def parameter(self, name, shape, dtype="f32", init=None, role=None):
        clauses = (f" role {role}" if role else "") + (f" init {init}" if init else "")
        self.parameters[name] = (tuple(shape), dtype, clauses)

    def optimizer(self, algorithm, names=None, **settings):
        """Without `names`, the group is every weight."""
        words = [f"{k} = {str(v).lower() if isinstance(v, bool) else number(v)}" for k, v in settings.items()]
        group = " for [" + ", ".join(f'@"{name}"' for name in names) + "]" if names else ""
        self.optimizers.append(f"epl.optimizer {algorithm} {{{', '.join(words)}}}{group}")

    def function(self, purpose):
        self.functions[purpose] = Function(self)
        return self.functions[purpose]

    def text(self):
        body = [
            f'epl.parameter @"{name}" : {tensor_type(shape, dtype)}{clauses}'
            for name, (shape, dtype, clauses) in self.parameters.items()
        ]
        body += self.optimizers
        for purpose, function in self.functions.items():
            body += [f"epl.function {purpose} {{", *(f"  {line}" for line in function.lines), "}"]
        clipping = f" clip_norm {number(self.clip_norm)}" if self.clip_norm else ""
        return "\n".join([f"epl.model version 1{clipping} {{", *(f"  {line}" for line in body), "}", ""])

    def save(self, path):
        Path(path).write_text(self.text())
        return Path(path)
