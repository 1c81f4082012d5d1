"""Walks a captured graph and gives the outputs and writes of one `epl.function`."""

import operator
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from ..errors import ExportError, located
from ..graph.shapes import reshape
from ..graph.value import Node, Symbol, Type, Value, at, made_by, make, splat, unsupported
from .calls import Call, call_of
from .capture import Capture
from .dispatch import DATA_DEPENDENT, Dispatcher, is_data_dependent, leaves
from .dtypes import ELEMENTS, type_of
from .lowerings import Unsupported
from .notes import NOTES
from .state import State, Stored
from .variables import Variable

# Operations that only set a mode around a subgraph, with the place of that subgraph among their arguments.
_REGIONS = {"wrap_with_set_grad_enabled": 1, "wrap_with_autocast": 4}


class _Unknown(Variable):
    """A result of which even the type is unsupported. What is computed from it is no further error."""


class _Walker:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._call = Call(None, True)
        self.failed_effects: list[Node] = []

    def run(self, module: torch.fx.GraphModule, inputs: Sequence[Any]) -> Any:
        results = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node in module.graph.nodes:
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), results.__getitem__)
            if node.op == "get_attr":
                results[node] = operator.attrgetter(node.target)(module)
            elif node.op == "call_function":
                self._call = call_of(node) or Call(self._call.location, True)
                with at(self._call.location), made_by(self._call.origin):
                    results[node] = self._evaluate(node, args, dict(kwargs))
        return torch.fx.map_arg(module.graph.output_node().args[0], results.__getitem__)

    def _evaluate(self, node: torch.fx.Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        op, examples = node.target, node.meta.get("val")
        name = getattr(op, "__name__", "")
        if op is operator.getitem:
            return args[0][args[1]]
        if name in _REGIONS:
            results = self.run(args[_REGIONS[name]], args[_REGIONS[name] + 1 :])
            if name == "wrap_with_autocast" and args[2]:
                with at(self._call.location):
                    return self._fail("torch.autocast is not supported; set amp.level instead", args, examples)
            return results
        if leaves((args, kwargs), _Unknown):
            return self._fail(None, (args, kwargs), examples)
        if op in NOTES:
            return NOTES[op](*args)
        try:
            if is_data_dependent(examples):
                raise Unsupported(DATA_DEPENDENT)
            if not isinstance(op, OpOverload):
                raise Unsupported
            self._dispatcher.grad_enabled = self._call.grad_enabled
            return self._dispatcher.apply(op, args, kwargs, examples)
        except Unsupported as error:
            reason = f"{op if isinstance(op, OpOverload) else name} is not supported"
            reason += f": {error}" if str(error) else ""
            if examples is None or (isinstance(op, OpOverload) and op._schema.is_mutable):
                self.failed_effects.append(unsupported(reason, [], Type((), "f32")).node)
            return self._fail(reason, (args, kwargs), examples)

    def _fail(self, reason: str | None, arguments: object, examples: object) -> Any:
        """Results that carry the error, so that the walk goes on and finds the others."""
        operands = [variable.read() for variable in leaves(arguments, Variable)]

        def result(example: Any) -> Variable:
            if isinstance(example, torch.Tensor) and example.dtype in ELEMENTS and not is_data_dependent(example):
                return Variable(example, unsupported(reason, operands, type_of(example)))
            return _Unknown(example, unsupported(reason, operands, Type((), "f32")))

        return pytree.tree_map(result, examples)


def _stored_tensor(captured: Capture, target: str) -> torch.Tensor:
    try:
        tensor: torch.Tensor = operator.attrgetter(target)(captured.root)
    except AttributeError:
        tensor = captured.program.constants[target]
    return tensor


def _output(name: str, value: Value, rows: int) -> Node:
    if name == "loss":
        value = reshape(value, ())
    elif value.rank and value.shape[0] != rows:
        raise ExportError(
            f"the output '{name}' has shape {value.shape}, but must be a scalar or have a row for each of "
            f"the {rows} examples"
        )
    return Node("epl.output", [value], [], {"name": name}, location=value.node.location)


def _write(stored: Stored, value: Value) -> Node:
    location = value.node.location
    if stored.trained:
        raise ExportError(located(location, f"forward changes '{stored.name}', which the optimizer also trains"))
    stored.written = True
    return Node("epl.write", [value], [], {"parameter": Symbol(stored.name)}, location=location)


def translate(captured: Capture, batch: Mapping[str, torch.Tensor], state: State, training: bool) -> list[Node]:
    program = captured.program
    columns = iter(batch)
    inputs: list[Variable] = []
    variables: dict[Stored, Variable] = {}
    placeholders = program.graph.find_nodes(op="placeholder")
    for node, spec in zip(placeholders, program.graph_signature.input_specs, strict=True):
        example = node.meta["val"]
        if spec.kind == InputKind.USER_INPUT:
            inputs.append(Variable(example, make("epl.input", [], *type_of(example), name=next(columns))))
            continue
        if spec.target is None or not isinstance(example, torch.Tensor):
            raise ExportError(f"the model uses '{node.name}', which is not a tensor")
        tensor = _stored_tensor(captured, spec.target)
        if "lifted_tensor_" in spec.target and tensor.dim() == 0 and not tensor.is_meta:
            # A number that PyTorch wrapped, as in `x[mask] = 0`.
            inputs.append(Variable(example, splat(tensor.item(), *type_of(example))))
            continue
        stored = state.find_or_add(spec.target.removeprefix("model."), tensor)
        if stored not in variables:
            value = make("epl.read", [], *stored.type, parameter=Symbol(stored.name))
            value.node.differentiable = training and stored.trained
            variables[stored] = Variable(example, value)
        inputs.append(variables[stored])
    before = {stored: variable.read() for stored, variable in variables.items()}

    walker = _Walker(Dispatcher(leaves([each.example for each in inputs], FakeTensor)[-1].fake_mode))
    # With oneDNN on, an LSTM decomposes to an operation of that library's.
    with torch.backends.mkldnn.flags(enabled=False, deterministic=None, allow_tf32=None, fp32_precision=None):
        results = walker.run(program.graph_module, inputs)

    effects = walker.failed_effects
    rows = len(next(iter(batch.values())))
    for name, result in zip(captured.outputs, results, strict=True):
        value = result.read()
        # Libraries nest their caches and memories among the outputs.
        if "." in name and value.rank and value.shape[0] != rows:
            warnings.warn(f"the output '{name}' has no row for each example, so it is left out", stacklevel=3)
        else:
            effects.append(_output(name, value, rows))
    for stored, variable in variables.items():
        if (value := variable.read()) == before[stored]:
            continue
        if training:
            effects.append(_write(stored, value))
        else:
            message = f"forward changes '{stored.name}' in eval mode, but evaluation keeps no change between batches"
            warnings.warn(located(value.node.location, message), stacklevel=3)
    return effects
