"""The graph that `torch.export` has traced so far, and the example's values in it. Tracing itself has no values."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes


@contextmanager
def untraced() -> Iterator[None]:
    """Inside, PyTorch computes with real tensors."""
    with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.no_grad():
        yield


@contextmanager
def patched(owner: object, name: str, replacement: object) -> Iterator[None]:
    own = vars(owner).get(name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        delattr(owner, name) if own is None else setattr(owner, name, own)


def memory_of(node: Node) -> int | None:
    """The same for a tensor and its views."""
    example = node.meta.get("val")
    if not isinstance(example, torch.Tensor) or not torch._C._has_storage(example):
        return None
    return int(example.untyped_storage()._cdata)


def _arguments(node: Node) -> Iterator[tuple[Any, Any]]:
    for place, argument in enumerate(node.target._schema.arguments if isinstance(node.target, OpOverload) else ()):
        yield argument, node.args[place] if place < len(node.args) else node.kwargs.get(argument.name)


def written_by(node: Node) -> list[Node]:
    if not isinstance(node.target, OpOverload) or not node.target._schema.is_mutable:
        return []
    written = [value for argument, value in _arguments(node) if argument.alias_info and argument.alias_info.is_write]
    return [each for each in pytree.tree_leaves(written) if isinstance(each, Node)]


def is_random(node: Node) -> bool:
    if not isinstance(node.target, OpOverload) or torch.Tag.nondeterministic_seeded not in node.target.tags:
        return False
    switches = ("train", "training", "dropout", "dropout_p", *(["p"] if "dropout" in str(node.target) else []))
    return all(value for argument, value in _arguments(node) if argument.name in switches)


class Trace:
    """`originals` has the real tensor behind each fake column, parameter and buffer."""

    def __init__(self, originals: Iterable[tuple[torch.Tensor, torch.Tensor]]) -> None:
        mode = get_proxy_mode()
        assert mode
        self._tracer: Any = mode.tracer
        self.graph: torch.fx.Graph = self._tracer.graph
        pairs = list(originals)
        self.fakes = {id(real): fake for fake, real in pairs}
        self.originals = {node: real for fake, real in pairs if (node := self.node_of(fake))}

    def node_of(self, tensor: torch.Tensor) -> Node | None:
        slot = get_proxy_slot(tensor, self._tracer, None)
        return slot.proxy.node if slot else None

    def nodes_after(self, last: Node) -> Iterator[Node]:
        while (last := last.next).op != "root":
            yield last

    def last(self) -> Node:
        return next(iter(reversed(self.graph.nodes)))  # type: ignore[no-any-return]

    def ancestry(self, *targets: Node) -> list[Node]:
        """The nodes that the targets' values come from, in order, with the writes into their memory."""
        needed, memories, found = set(targets), set(map(memory_of, targets)), []
        for node in reversed(self.graph.nodes):
            if node in needed or any(memory_of(each) in memories for each in written_by(node)):
                found.append(node)
                needed.update(node.all_input_nodes)
                memories.update(map(memory_of, node.all_input_nodes))
        return found[::-1]

    def real_tensor(self, node: Node) -> torch.Tensor | None:
        """That of an input or a constant."""
        if node.op != "get_attr":
            return self.originals.get(node)
        with untraced():
            found = operator.attrgetter(str(node.target))(self._tracer.root)
        found = getattr(found, "constant", found)
        return found if isinstance(found, torch.Tensor) else None

    def evaluate(self, nodes: list[Node], target: Node) -> torch.Tensor | None:
        """Runs an ancestry on the example. None if that has no values, as on the meta device."""
        last_users = {source: node for node in nodes for source in node.all_input_nodes}
        written = {memory_of(each) for node in nodes for each in written_by(node)}
        values: dict[Node, Any] = {}
        for node in nodes:
            if node.op == "call_function":
                values[node] = _call(node, values)
            elif (real := self.real_tensor(node)) is None or real.is_meta:
                return None
            else:
                # Batch norm changes its buffers without saying so.
                is_safe = isinstance(real, torch.nn.Parameter) and memory_of(node) not in written
                with untraced():
                    values[node] = real.detach() if is_safe else real.detach().clone()
            for source in node.all_input_nodes:
                if last_users[source] is node and source is not target:
                    del values[source]
        result: torch.Tensor = values[target]
        return None if result.is_meta else result


def _call(node: Node, values: Mapping[Node, Any]) -> Any:
    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
    assert callable(node.target)
    with untraced():
        return node.target(*args, **kwargs)
