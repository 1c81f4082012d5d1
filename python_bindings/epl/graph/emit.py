"""Turns nodes into a verified module, through the C API."""

import array
import itertools
from collections.abc import Iterable, Mapping, Sequence

from .. import _core
from ..errors import ExportError, Location
from .regions import Region, connect
from .value import Case, Dense, FreshStream, Node, Symbol, Text, Type, Value, needed_nodes

_ARRAY_CODES = {"i1": "B", "i32": "i", "i64": "q", "f32": "f"}


class ModelWriter:
    """One `epl.model`. An attribute that is None or False is left out, and one that is True is a unit."""

    def __init__(self, origin: Location, /, **attributes: object) -> None:
        """Errors about the model as a whole will point at `origin`."""
        self._origin = origin
        self._module = _core.Module()
        self._streams = itertools.count()
        attributes = {"version": _core.format_version(), **attributes}
        self._body = self._append(self._module.body(), "epl.model", attributes, location=origin, regions=1)[1][0]

    def declare(self, name: str, /, **attributes: object) -> None:
        """Adds a parameter or an optimizer."""
        self._append(self._body, name, attributes, location=self._origin)

    def add_function(self, purpose: str, effects: Sequence[Node], regions: Sequence[Region] = ()) -> None:
        """Adds a function of these outputs and writes, and of what they need, which the regions divide if given."""
        attributes = {"purpose": Case("Purpose", purpose)}
        block = self._append(self._body, "epl.function", attributes, location=self._origin, regions=1)[1][0]
        made: dict[Value, _core.Value] = {}
        nodes = needed_nodes(effects)
        if regions:
            connect(regions, effects)
            for node in nodes:
                self._add_sources(block, [each for each in node.operands if each.node.name == "epl.input"], node, made)
            for region in regions:
                self._add_region(block, region, made)
            nodes = [node for node in effects if node.name == "epl.output"]
        self._add_nodes(block, [node for node in nodes if node.operands], made)

    def add_update(self, writes: Sequence[Node]) -> None:
        """Adds the step of the custom optimizers."""
        block = self._append(self._body, "epl.update", {}, location=self._origin, regions=1)[1][0]
        self._add_nodes(block, [node for node in needed_nodes(writes) if node.operands], {})

    def _add_region(self, block: _core.Block, region: Region, made: dict[Value, _core.Value]) -> None:
        attributes = {"devices": region.devices, "label": region.label}
        types = [value.type for value in region.results]
        location = region.location or next((node.location for node in region.nodes), None)
        results, [body] = self._append(block, region.name, attributes, (), types, location, regions=1)
        end = Node("epl.yield", region.results, [], {}, location=location)
        self._add_nodes(body, [*region.nodes, end], dict(made))
        made.update(zip(region.results, results, strict=True))

    def _add_nodes(self, block: _core.Block, nodes: Iterable[Node], made: dict[Value, _core.Value]) -> None:
        for node in nodes:
            self._add_sources(block, node.operands, node, made)
            self._add_node(block, node, node.location, made)

    def _add_sources(
        self, block: _core.Block, values: Iterable[Value], user: Node, made: dict[Value, _core.Value]
    ) -> None:
        """Inputs, reads and constants wait for their first use, and take its location if they have none."""
        for value in values:
            if value not in made:
                self._add_node(block, value.node, value.node.location or user.location, made)

    def _add_node(
        self, block: _core.Block, node: Node, location: Location | None, made: dict[Value, _core.Value]
    ) -> None:
        name, attributes = node.name, node.attributes
        if name == "splat":
            name, attributes = "nn.constant", {"value": Dense(node.types[0], [attributes["fill"]])}
        operands = [made[operand] for operand in node.operands]
        results, _ = self._append(block, name, attributes, operands, node.types, location)
        made.update((Value(node, index), result) for index, result in enumerate(results))

    def finish(self) -> str:
        try:
            self._module.verify()
        except ValueError as error:
            raise ExportError(str(error)) from None
        return self._module.text()

    def _append(
        self,
        block: _core.Block,
        name: str,
        attributes: Mapping[str, object],
        operands: Sequence[_core.Value] = (),
        types: Sequence[Type] = (),
        location: Location | None = None,
        regions: int = 0,
    ) -> tuple[list[_core.Value], list[_core.Block]]:
        module = self._module
        converted = {
            key: module.attribute("unit") if value is True else self._attribute(value)
            for key, value in attributes.items()
            if value is not None and value is not False
        }
        results = [module.type(str(kind)) for kind in types]
        place = module.location(*location) if location else None
        return module.append(block, name, operands, results, converted, place, regions)

    def _attribute(self, value: object) -> _core.Attribute:
        module = self._module
        match value:
            case bool() | int() | Type():
                return module.attribute(str(value).lower())
            case float():
                return module.f64(value)
            case str():
                return module.string(value)
            case Text(text):
                return module.attribute(text)
            case Symbol(name):
                return module.symbol(name)
            case Case(enumeration, word):
                return module.enum(enumeration, word)
            case Dense(kind, elements):
                return module.dense(module.type(str(kind)), array.array(_ARRAY_CODES[kind.element], elements).tobytes())
            case FreshStream():
                return self._attribute(next(self._streams))
            case list() if all(isinstance(each, int) for each in value):
                return module.attribute(f"array<i64: {', '.join(map(str, value))}>" if value else "array<i64>")
            case list():
                return module.array([self._attribute(each) for each in value])
            case dict():
                return module.dictionary({key: self._attribute(each) for key, each in value.items()})
        raise TypeError(f"no attribute holds a {type(value).__name__}")
