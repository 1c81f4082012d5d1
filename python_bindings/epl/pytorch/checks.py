"""Conditions that held for the example, and that each step checks again."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from ..errors import ExportError, located
from ..graph.arithmetic import add, binary, cast, reduce, unary
from ..graph.value import Node, Value, at, make, needed_nodes
from .notes import define_note
from .variables import Variable


@dataclass
class Check:
    zero: Value  # The step fails where it computes this.
    message: str
    is_number: bool  # It fixes a number, and not just a side, so any change would end the run.


def _check(holds: Variable, message: str, is_number: bool) -> Check:
    condition = holds.read()
    failed = reduce("max", cast(unary("not", condition), "i32"), range(condition.rank))
    return Check(make("nn.in_range", [failed], (), what=f"assert: {message}", limit=1), message, is_number)


EXPECT = define_note("expect(Tensor holds, str message, bool is_number)", _check)


def _names(nodes: Sequence[Node], kind: str) -> set[str]:
    return {node.attributes.get("name") or node.attributes["parameter"].name for node in nodes if node.name == kind}


def attach(
    checks: Sequence[Check], outputs: Mapping[str, Value], weights: Collection[str], written: Collection[str]
) -> dict[str, Value]:
    """Makes the outputs depend on the checks that could fail, since unused operations are dropped."""
    outputs = dict(outputs)
    serials = {name: value.node.serial for name, value in outputs.items()}
    columns = {name: _names(needed_nodes([value.node]), "epl.input") for name, value in outputs.items() if checks}
    for check in checks:
        nodes = needed_nodes([check.zero.node])
        inputs, reads = _names(nodes, "epl.input"), _names(nodes, "epl.read")
        if check.is_number and not reads.isdisjoint(written):
            raise ExportError(located(check.zero.node.location, check.message))
        is_random = any(node.name in ("nn.key", "nn.dropout") for node in nodes)
        if not inputs and not is_random and reads.isdisjoint([*weights, *written]):
            continue
        for name, value in outputs.items():
            # Logits that precede a check of the labels must not make `predict` ask for labels.
            if name == "loss" or serials[name] > check.zero.node.serial or inputs <= columns[name]:
                with at(value.node.location):
                    zero = cast(check.zero, value.element)
                    outputs[name] = binary("or", value, zero) if value.element == "i1" else add(value, zero)
    return outputs
