"""The programs for different shapes of a batch. All run over one state, and each is compiled when first needed."""

import math
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..errors import CompileError, Error, ExportError, located
from ..files import MODEL, WEIGHTS
from ..graph.value import Text, needed_nodes
from ..padding import Padding, pad_candidates
from ..pytorch.export import Exporter, Graphs
from .batches import Batch, data_error
from .examples import Array, Example, resized
from .job import Job
from .programs import Compiler
from .proofs import Prover, roots_of
from .ranks import Record
from .shapes import (
    Columns,
    Shapes,
    add_unused_rows,
    bucket,
    missing_positions,
    padded,
    round_up,
    rows_of,
    shapes_of,
    with_rows,
)

_MANY_EXACT = 8
_DTYPES = {"f32": np.float32, "i64": np.int64, "i32": np.int32, "bool": np.bool_}


@dataclass(eq=False)
class Variant:
    shapes: Shapes
    graphs: Graphs
    folder: str = ""  # Within the job's. The first variant has none, since it is the executable.
    own_constants: list[str] = field(default_factory=list)
    description: Record = field(default_factory=dict)  # As the ranks give it.

    def serves(self, function: str) -> bool:
        return function == "train" or "evaluate" in self.graphs.functions

    def masks_rows(self, function: str) -> bool:
        """Whether the compiler has made the function ignore rows of padding."""
        has_unused_rows = self.description["batch_size"] != rows_of(self.shapes)
        return not (self.description["functions"][function]["whole_batches"] or has_unused_rows)


@dataclass
class Fitted:
    """A batch, as a variant that the ranks have loaded takes it."""

    request: Record
    inputs: dict[str, Array]
    shapes: Shapes  # Those with which it computes.
    outputs: list[Record]
    growth: dict[str, list[int]]  # For an output, how much padding ends each dimension.

    def payload(self) -> list[memoryview]:
        return [np.ascontiguousarray(array).data.cast("B") for array in self.inputs.values()]

    def predictions(self, payload: bytearray) -> dict[str, Array]:
        found, start = {}, 0
        for output in self.outputs:
            name, shape = output["name"], (self.request["rows"], *output["shape"])
            array = np.frombuffer(payload, _DTYPES[output["dtype"]], math.prod(shape), start).reshape(shape)
            start += array.nbytes
            extras = self.growth.get(name, [0] * len(shape))
            found[name] = array[:, *(slice(size - extra) for size, extra in zip(shape[1:], extras[1:], strict=True))]
        return found


class Variants:
    def __init__(self, exporter: Exporter, compiler: Compiler, example: Example, job: Job) -> None:
        """Compiles the executable, for the example's shape."""
        self._exporter, self._compiler, self._example, self._job = exporter, compiler, example, job
        self._first = Variant(shapes_of(example.arrays), exporter.trace_example())
        exporter.write(self._first.graphs, job.folder, compiler.config)
        self.remarks, self._config = compiler.build(job.folder / MODEL)
        self._all, self._exact_count = [self._first], 0
        # A GPU takes the memory for `predict` at its first call, and the job fails if there is too little.
        self._grows_to_predict = "--target=cuda" in compiler.flags
        self._traced: dict[str, Graphs | None] = {}
        self._prover = Prover(exporter, example)
        self._prover.remember(self._first.shapes, self._first.graphs)
        # Otherwise the compiler could put a tensor that training leaves alone into another stage.
        self.includes_evaluation = not _state_of(self._first.graphs, "evaluate") <= _state_of(
            self._first.graphs, "train"
        )
        """Whether new variants do. Tracing takes most of their time, so they start to only once that is needed."""

    def inputs_of(self, function: str) -> list[str]:
        """The columns that it reads. Starts the ranks."""
        self._first.description = self._job.start()
        if function not in self._first.description["functions"]:
            raise Error("the model returns no output with a row for each example, so there is nothing to predict")
        return [each["name"] for each in self._first.description["functions"][function]["inputs"]]

    def fit(self, function: str, batch: Batch) -> Fitted:
        self.includes_evaluation |= function != "train"
        if function == "predict" and self._grows_to_predict:
            self._job.checkpoint()
            self._grows_to_predict = False
        columns = self._example.complete(batch.columns)
        variant, padding = self._choose(function, columns, batch.name)
        request = {"op": function, "variant": self._load(variant), "rows": batch.rows}
        described = variant.description["functions"][function]
        whole = with_rows(variant.shapes, variant.description["batch_size"])
        inputs = {each["name"]: columns[each["name"]] for each in described["inputs"]}
        growth = {
            name: [axis.size - columns[axis.places[0][0]].shape[axis.places[0][1]] if axis else 0 for axis in axes]
            for name, axes in padding.outputs.items()
        }
        inputs = padded(inputs, whole, padding.values, any(axis.is_rows for axis in padding.axes))
        return Fitted(request, inputs, {name: variant.shapes[name] for name in inputs}, described["outputs"], growth)

    def _choose(self, function: str, columns: Columns, name: str) -> tuple[Variant, Padding]:
        shapes = shapes_of(columns)
        if function == "train" and not self._has_usual_ranks(shapes):
            raise data_error(f"{name} has {self._describe(shapes)}, and so another number of dimensions")
        serving = [each for each in self._all if each.serves(function)]
        fitting = [each for each in serving if _holds(each.shapes, shapes)]
        for variant in sorted(fitting, key=lambda each: sum(map(math.prod, each.shapes.values()))):
            if padding := self._padding_for(function, columns, variant):
                return variant, padding
        for target in self._targets(function, shapes):
            if target == shapes or any(each.shapes == target for each in serving):
                continue
            probed = self._probed(columns, target, self._first.masks_rows(function))
            if self._prover.is_hopeless(function, shapes_of(probed), target):
                continue
            graphs = self._try_to_trace(function, columns, target)
            if graphs and self._prover.padding_for(function, probed, target, graphs):
                variant = self._compile(target, graphs)
                if padding := self._padding_for(function, columns, variant):
                    return variant, padding
        try:
            graphs = self._trace(function, columns, shapes)
        except ExportError as error:
            raise data_error(f"the model cannot take {name}, which has {self._describe(shapes)}: {error}") from None
        self._exact_count += 1
        if self._exact_count == _MANY_EXACT:
            print(
                f"note: padding might change this model's results, so {_MANY_EXACT} shapes have been compiled as they "
                "came; to save that time, have the loader pad its batches to a few shapes",
                file=sys.stderr,
            )
        return self._compile(shapes, graphs), Padding([], {})

    def _describe(self, shapes: Shapes) -> str:
        changed = [name for name, shape in shapes.items() if shape[1:] != self._first.shapes[name][1:]]
        name = (changed or list(shapes))[0]
        return f"'{name}' of shape {shapes[name]}, where the example batch's is {self._first.shapes[name]}"

    def _has_usual_ranks(self, shapes: Shapes) -> bool:
        """Class labels in evaluation do not, after training on mixed ones."""
        return all(len(shape) == len(self._first.shapes[name]) for name, shape in shapes.items())

    @staticmethod
    def _probed(columns: Columns, shapes: Shapes, masks_rows: bool) -> Columns:
        """The batch with the padding that needs no proof."""
        if not masks_rows:
            return columns
        return {name: resized(array, (rows_of(shapes), *array.shape[1:])) for name, array in columns.items()}

    def _padding_for(self, function: str, columns: Columns, variant: Variant) -> Padding | None:
        probed = self._probed(columns, variant.shapes, variant.masks_rows(function))
        if shapes_of(probed) != variant.shapes and variant.description["batch_size"] != rows_of(variant.shapes):
            return None  # Its graphs are no longer the traced ones.
        return self._prover.padding_for(function, probed, variant.shapes, variant.graphs)

    def _targets(self, function: str, shapes: Shapes) -> Iterator[Shapes]:
        """The shapes worth compiling for, those that serve the most batches first."""
        rows, usual = rows_of(shapes), self._example.rows
        masks_rows = self._first.masks_rows(function)
        power = 1 << (rows - 1).bit_length()
        if rows > usual or (rows <= usual // 2 and not masks_rows):
            usual = round_up(power * 3 // 4 if rows <= power * 3 // 4 else power, self._row_multiple())
        longer = {
            name: tuple(size if size == old else bucket(size) for size, old in zip(shape, first, strict=True))
            if len(first := self._first.shapes[name]) == len(shape)
            else shape
            for name, shape in shapes.items()
        }
        yield with_rows(longer, usual)
        if masks_rows:
            yield with_rows(shapes, usual)
        elif rows % self._first.description["replicas"] == 0:
            yield with_rows(longer, rows)

    def _row_multiple(self) -> int:
        return int(self._first.description["replicas"] * self._first.description["micro_batches"])

    def _trace(self, function: str, columns: Columns, shapes: Shapes) -> Graphs:
        values = pad_candidates(roots_of(self._first.graphs, function))[0]
        evaluated = trained = padded(columns, shapes, values, ignores_rows=False)
        if not self._has_usual_ranks(shapes):
            trained = {name: resized(each, [rows_of(shapes)]) for name, each in self._example.arrays.items()}
        with warnings.catch_warnings(action="ignore"):
            tensors = self._example.tensors
            graphs = self._exporter.trace(tensors(trained), tensors(evaluated) if self.includes_evaluation else None)
        if found := missing_positions(roots_of(graphs, function)):
            raise ExportError(located(found[0].location, f"its rows are longer than the model's {found[1]} positions"))
        return graphs

    def _try_to_trace(self, function: str, columns: Columns, shapes: Shapes) -> Graphs | None:
        if (key := repr((shapes, self.includes_evaluation))) not in self._traced:
            try:
                graphs = self._traced[key] = self._trace(function, columns, shapes)
                self._prover.remember(shapes, graphs)
            except ExportError:
                self._traced[key] = None
        return self._traced[key]

    def _compile(self, shapes: Shapes, graphs: Graphs) -> Variant:
        first, rows = self._first.description, rows_of(shapes)
        size, options = round_up(rows, first["replicas"]), []
        if size != rows:
            for effects in graphs.functions.values():
                add_unused_rows(effects, size)
        if rows % self._row_multiple():
            count = math.gcd(first["micro_batches"], rows // first["replicas"]) if size == rows else 1
            options = [f"pipeline.num_micro_batch={count}"]
        variant = Variant(shapes, graphs, f"variant{len(self._all)}")
        folder = self._job.folder / variant.folder
        attributes = {
            "config": Text(self._config) if self._config else None,
            "nn.pinned_stages": {name: each["stage"] for name, each in first["state"].items()},
            "nn.pinned_splits": {name: each["split"] for name, each in first["state"].items()},
        }
        variant.own_constants = self._exporter.write_variant(graphs, folder, attributes)
        self._compiler.build(folder / MODEL, *options, is_library=True)
        # A longer row than any before may fail the job, in a way that its graph does not show.
        if not any(_is_as_long(each.shapes, shapes) for each in self._all):
            self._job.checkpoint()
        self._load(variant)
        self._all.append(variant)
        return variant

    def _load(self, variant: Variant) -> int:
        """Returns its number in the ranks."""
        if variant is not self._first and variant not in self._job.loaded:
            library, constants = (str(Path(variant.folder, name)) for name in ("model", WEIGHTS))
            reply = self._job.ask("add", library=library, constants=constants, own_constants=variant.own_constants)
            if reply["variant"] is None:
                raise CompileError(
                    f"for a batch with {self._describe(variant.shapes)}, the compiler would divide the weights in "
                    "another way; pad the batches to the example's shape"
                )
            variant.description, self._job.loaded[variant] = reply, reply["variant"]
        return self._job.loaded.get(variant, 0)


def _state_of(graphs: Graphs, function: str) -> set[str]:
    nodes = needed_nodes(graphs.functions[function])
    return {node.attributes["parameter"].name for node in nodes if "parameter" in node.attributes}


def _is_as_long(large: Shapes, small: Shapes) -> bool:
    return all(
        len(large[name]) == len(shape) and all(a >= b for a, b in zip(large[name][1:], shape[1:], strict=True))
        for name, shape in small.items()
    )


def _holds(large: Shapes, small: Shapes) -> bool:
    """Whether it has room for the batch, and is no longer than a new variant would be."""
    longest = {name: (shape[0], *map(bucket, shape[1:])) for name, shape in small.items()}
    return rows_of(large) >= rows_of(small) and _is_as_long(large, small) and _is_as_long(longest, large)
