"""What a function needs beside its outputs, for a step to leave the state that PyTorch's would."""

from collections.abc import Collection, Mapping, Sequence

from ..errors import ExportError, located
from ..graph.value import PRECISION, PRODUCTS, Node, Symbol, Value, needed_nodes
from . import hook_notes
from .state import Stored
from .variables import Variable


def _follows_update(value: Value) -> bool:
    return any(hook_notes.phase_of(node) not in (None, "site") for node in needed_nodes([value.node]))


def writes(
    changed: Mapping[Stored, Variable],
    after_use: Collection[Variable],
    in_hooks: Collection[Variable],
    buffers: Collection[int],
    has_update: bool,
) -> list[Node]:
    """`after_use` and `in_hooks` are the variables that were written there, and `buffers` the ids of the model's.

    `has_update` tells that the trained weights' variables went through the optimizer's step, for its later hooks.
    """
    found = []
    for stored, variable in changed.items():
        value = variable.read()
        location = value.node.location
        if stored.trained and variable in after_use:
            reason = (
                f"forward changes '{stored.name}', which the optimizer also trains, after using it; change it first"
            )
            raise ExportError(located(location, reason))
        if variable in in_hooks and not stored.is_weight and id(stored.tensor) not in buffers:
            reason = "a hook changes a tensor outside the model, which nothing could read back; make it a buffer"
            raise ExportError(located(location, reason))
        if hook_notes.phase_of(value.node) == "after" and value.node.attributes["nn.hook_target"].name == stored.name:
            continue
        attributes: dict[str, object] = {"parameter": Symbol(stored.name)}
        if stored.trained and not has_update:
            found.append(hook_notes.result("before", stored.name, value))
            continue
        if stored.trained or (variable in in_hooks and _follows_update(value)):
            attributes |= hook_notes.marks("after", stored.name)
        stored.written = True
        found.append(Node("epl.write", [value], [], attributes, location=location))
    return found


def zero_gradients(loss: Value, reached: Sequence[Value], effects: Sequence[Node]) -> list[Node]:
    """Behind `sign` and the like, autograd gives a weight zeros, and the optimizer then decays it.

    `reached` are the reads of the weights that autograd gives a gradient. A hook that changes nothing gives them one.
    """
    seen, pending = {loss.node}, [loss.node]
    while pending:
        for node in (operand.node for operand in pending.pop().operands):
            if node.differentiable and node not in seen:
                seen.add(node)
                pending.append(node)
    hooked = {node.attributes["nn.hook_target"] for node in effects if hook_notes.phase_of(node) == "gradient"}
    targets = {read: read.node.attributes["parameter"] for read in reached if read.node not in seen}
    return [
        hook_notes.result("gradient", target.name, hook_notes.marked(read, "gradient", target.name))
        for read, target in targets.items()
        if target not in hooked
    ]


def keep_exact_products(effects: Sequence[Node], parameters: Collection[str]) -> None:
    """Keeps in f32 the products that depend on no parameter. The compiler could not tell a buffer from a frozen one."""
    dependent: set[Node] = set()
    for node in needed_nodes(effects):
        is_parameter = node.name == "epl.read" and node.attributes["parameter"].name in parameters
        if is_parameter or any(operand.node in dependent for operand in node.operands):
            dependent.add(node)
        elif node.name in PRODUCTS:
            node.attributes.setdefault(PRECISION, "f32")
