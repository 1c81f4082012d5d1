"""The two ends of a hook in the IR: stand-ins for values that do not exist yet, and what the hook makes of them."""

from ..graph.value import Node, Symbol, Value, make
from .notes import define_note
from .variables import Variable


def marks(phase: str, target: str | int) -> dict[str, object]:
    return {"nn.hook": phase, "nn.hook_target": Symbol(target) if isinstance(target, str) else target}


def phase_of(node: Node) -> str | None:
    return node.attributes.get("nn.hook")


def result(phase: str, target: str | int, value: Value) -> Node:
    attributes = {"name": f"epl.{phase}/{target}", **marks(phase, target)}
    return Node("epl.output", [value], [], attributes, location=value.node.location)


def marked(value: Value, phase: str, target: str | int) -> Value:
    made = make("nn.detach", [value], value.shape, **marks(phase, target))
    made.node.differentiable &= phase == "site"
    return made


def _site(tensor: Variable, site: int) -> None:
    tensor.replace(marked(tensor.read(), "site", site))


def _stand_in(tensor: Variable, like: Variable, phase: str, weight: str, site: int) -> None:
    tensor.replace(marked(like.read(), phase, weight or site))


def _result(tensor: Variable, phase: str, weight: str, site: int) -> Node:
    return result(phase, weight or site, tensor.read())


def _update(tensor: Variable, weight: str) -> Node | None:
    start = tensor.read()
    tensor.write(marked(start, "after", weight))
    return None if start.node.name == "epl.read" else result("before", weight, start)


SITE = define_note("hook_site(Tensor tensor, int site)", _site)
STAND_IN = define_note("hook_stand_in(Tensor tensor, Tensor like, str phase, str weight, int site)", _stand_in)
RESULT = define_note("hook_result(Tensor tensor, str phase, str weight, int site)", _result)
# From here on the tensor is the weight as the optimizer leaves it.
UPDATE = define_note("hook_update(Tensor tensor, str weight)", _update)
# What follows is no part of `forward`.
BEGIN = define_note("hooks_begin(Tensor loss)", lambda loss: None)
