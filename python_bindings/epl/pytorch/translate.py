"""Walks a captured graph and gives the outputs and writes of one `epl.function`."""

import operator
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from ..errors import ExportError, calling_line, located
from ..graph.shapes import reshape
from ..graph.value import Node, Symbol, Type, Value, at, in_precision, made_by, make, splat, unsupported
from . import hook_notes
from .calls import Call, call_of
from .capture import Capture
from .checks import Check, attach
from .complex import Complex
from .dispatch import DATA_DEPENDENT, Dispatcher, is_data_dependent, leaves
from .dtypes import HALVES, can_compute_in, type_of
from .effects import keep_exact_products, writes, zero_gradients
from .lowerings import Unsupported
from .notes import NOTES
from .state import State, Stored
from .variables import Variable

# Operations that only set a mode around a subgraph, with the place of that subgraph among their arguments.
_REGIONS = {"wrap_with_set_grad_enabled": 1, "wrap_with_autocast": 4}

_told: dict[Any, Any] = {}


class _Unknown(Variable):
    """A result of which even the type is unsupported. What is computed from it is no further error."""


def _has_gradient(variable: Variable) -> bool:
    return variable.read().node.differentiable


class _Walker:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._call = Call(None, True)
        self._in_hooks = self.has_update = False
        self.effects: list[Node] = []
        self.checks: list[Check] = []
        # The tensors that a hook writes into, and those that `forward` does when the backward pass may need them.
        self._used: set[Variable] = set()
        self.written_after_use: set[Variable] = set()
        self.written_in_hooks: set[Variable] = set()

    def run(self, module: torch.fx.GraphModule, inputs: Sequence[Any]) -> Any:
        results = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node in module.graph.nodes:
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), results.__getitem__)
            if node.op == "get_attr":
                results[node] = operator.attrgetter(node.target)(module)
            elif node.op == "call_function":
                self._call = call_of(node) or Call(self._call.location, True)
                with at(self._call.location), made_by(self._call.origin), in_precision(self._precision(node)):
                    results[node] = self._evaluate(node, args, dict(kwargs))
        return torch.fx.map_arg(module.graph.output_node().args[0], results.__getitem__)

    def _precision(self, node: torch.fx.Node) -> str | None:
        dtype = getattr(node.meta.get("val"), "dtype", torch.float32)
        if dtype != torch.float64:
            return HALVES.get(dtype, self._call.precision)
        # Numbers from NumPy arrive as float64. They are rounded without a word, like Python's.
        sources = [each.meta.get("val") for each in node.all_input_nodes]
        if any(getattr(each, "dtype", None) in (torch.float32, *HALVES) for each in sources):
            place = self._call.location or calling_line()
            warnings.warn_explicit(
                "float64 is computed in float32", UserWarning, place.file, place.line, registry=_told
            )
        return "f32"

    def _read_note(self, note: object, args: Sequence[Any]) -> None:
        self._in_hooks |= note is hook_notes.BEGIN
        self.has_update |= note is hook_notes.UPDATE
        found = NOTES[note](*args)
        if isinstance(found, Check):
            self.checks.append(found)
        elif isinstance(found, Node):
            self.effects.append(found)

    def _evaluate(self, node: torch.fx.Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        op, examples = node.target, node.meta.get("val")
        name = getattr(op, "__name__", "")
        if op is operator.getitem:
            return args[0][args[1]]
        if name in _REGIONS:
            return self.run(args[_REGIONS[name]], args[_REGIONS[name] + 1 :])
        if leaves((args, kwargs), _Unknown):
            if op in NOTES:
                self.effects += [each.read().node for each in leaves(args, _Unknown)]
            return self._fail(None, (args, kwargs), examples)
        if name == "_add_batch_dim":
            raise ExportError(located(self._call.location, "torch.vmap is not supported; write it with broadcasting"))
        if op in NOTES:
            return self._read_note(op, args)
        if isinstance(op, OpOverload) and op._schema.is_mutable and op is not torch.ops.aten.embedding_renorm_.default:
            written = {each.root() for each in leaves(kwargs.get("out", args[:1]), Variable)}
            if self._in_hooks:
                self.written_in_hooks |= written
            else:
                self.written_after_use |= written & self._used
        if isinstance(op, OpOverload) and not op.is_view and self._call.grad_enabled:
            self._used.update(each.root() for each in leaves((args, kwargs), Variable) if _has_gradient(each))
        try:
            if is_data_dependent(examples):
                picks_rows = re.match(r"aten\.(nonzero|where|index\.)", str(op))
                raise Unsupported(DATA_DEPENDENT + (", or for experts epl.grouped_linear" if picks_rows else ""))
            if not isinstance(op, OpOverload):
                raise Unsupported
            self._dispatcher.grad_enabled = self._call.grad_enabled
            return self._dispatcher.apply(op, args, kwargs, examples)
        except Unsupported as error:
            reason = f"{op if isinstance(op, OpOverload) else name} is not supported"
            reason += f": {error}" if str(error) else ""
            if examples is None or (isinstance(op, OpOverload) and op._schema.is_mutable):
                self.effects.append(unsupported(reason, [], Type((), "f32")).node)
            return self._fail(reason, (args, kwargs), examples)

    def _fail(self, reason: str | None, arguments: object, examples: object) -> Any:
        """Results that carry the error, so that the walk goes on and finds the others."""
        operands = [(each.real if isinstance(each, Complex) else each).read() for each in leaves(arguments, Variable)]

        def result(example: Any) -> Variable:
            if isinstance(example, torch.Tensor) and can_compute_in(example.dtype) and not is_data_dependent(example):
                return Variable(example, unsupported(reason, operands, type_of(example)))
            return _Unknown(example, unsupported(reason, operands, Type((), "f32")))

        return pytree.tree_map(result, examples)


def _stored_tensor(captured: Capture, target: str) -> torch.Tensor:
    try:
        tensor: torch.Tensor = operator.attrgetter(target)(captured.root)
    except AttributeError:
        tensor = captured.program.constants[target]
    return tensor


def _complex_constant(name: str, tensor: torch.Tensor, example: FakeTensor, state: State) -> Complex:
    def part(suffix: str, numbers: torch.Tensor) -> Variable:
        stored = state.find_or_add(f"{name}.{suffix}", numbers)
        with example.fake_mode:
            real = torch.empty(example.shape, device=example.device)
        return Variable(real, make("epl.read", [], *stored.type, parameter=Symbol(stored.name)))

    return Complex(example, part("real", tensor.real), part("imag", tensor.imag))


def _output(name: str, value: Value, rows: int) -> Node:
    if value.rank and value.shape[0] != rows:
        raise ExportError(
            f"the output '{name}' has shape {value.shape}, but must be a scalar or have a row for each of "
            f"the {rows} examples"
        )
    return Node("epl.output", [value], [], {"name": name}, location=value.node.location)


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
        if isinstance(example, FakeTensor) and tensor.is_complex():
            inputs.append(_complex_constant(spec.target.removeprefix("model."), tensor, example, state))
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

    rows = len(next(iter(batch.values())))
    outputs = {}
    for name, result in zip(captured.outputs, results, strict=True):
        value = result.read()
        # Libraries nest their caches and memories among the outputs.
        if "." in name and value.rank and value.shape[0] != rows:
            warnings.warn(f"the output '{name}' has no row for each example, so it is left out", stacklevel=3)
        else:
            outputs[name] = reshape(value, ()) if name == "loss" else value
    changed = {stored: variable for stored, variable in variables.items() if variable.read() != before[stored]}
    effects = walker.effects
    if training:
        buffers = set(map(id, captured.root.buffers()))
        effects += writes(changed, walker.written_after_use, walker.written_in_hooks, buffers, walker.has_update)
        reached = [value for stored, value in before.items() if stored.trained and stored.name in captured.reached]
        effects += zero_gradients(outputs["loss"], reached, effects)
    for stored, variable in changed.items() if not training else ():
        stored.changes_in_eval = True
        message = f"forward changes '{stored.name}' in eval mode, but evaluation keeps no change between batches"
        warnings.warn(located(variable.read().node.location, message), stacklevel=3)
    entries = state.entries()
    weights, written = (
        [each.name for each in entries if each.is_weight],
        [each.name for each in entries if each.written],
    )
    outputs = attach(walker.checks, outputs, weights, written)
    effects = [*(_output(name, value, rows) for name, value in outputs.items()), *effects]
    keep_exact_products(effects, {each.name for each in entries if isinstance(each.tensor, torch.nn.Parameter)})
    return effects
