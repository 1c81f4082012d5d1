"""Applies one ATen operation to variables: by its lowering, as the in-place form of another, or by decomposition."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch._decomp
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from ..graph.arithmetic import detach
from ..graph.shapes import expand
from ..graph.value import Value, constant, unsupported
from .complex import Complex, Pair, formula_of
from .dtypes import HALVES, can_compute_in, convert, round_to, type_of
from .lowerings import LOWERINGS, Unsupported, WithUpdates, lowering_arguments
from .variables import Variable, View

aten = torch.ops.aten


def leaves(tree: object, kind: type) -> list[Any]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, kind)]


def _shares_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    return bool(a.untyped_storage()._cdata == b.untyped_storage()._cdata)


_CASTS = {aten.to, aten._to_copy, aten.type_as, torch.ops.prims.convert_element_type}


@functools.cache
def _functional_form(op: OpOverload) -> OpOverload | None:
    """`add.Tensor` for `add_.Tensor` or `add.out`, and `__and__.Tensor` for `__iand__.Tensor`."""
    name = op.overloadpacket.__name__
    packet = getattr(aten, "__" + name[3:] if name.startswith("__i") else name.removesuffix("_"), None)
    if op.namespace != "aten" or packet is None:
        return None

    def signature(each: OpOverload) -> list[str]:
        return [str(argument.type) for argument in each._schema.arguments if not argument.is_out]

    forms = [getattr(packet, overload) for overload in packet.overloads()]
    return next((form for form in forms if not form._schema.is_mutable and signature(form) == signature(op)), None)


def _decomposition(op: OpOverload) -> Callable[..., Any] | None:
    """The composite kernel comes first, because it is what autograd differentiates."""
    if op._can_decompose():
        return op.decompose
    return torch._decomp.decomposition_table.get(op)


class Dispatcher:
    """Decompositions run only where no lowering exists. `run_decompositions` would trace the whole model again,
    and would drop `detach` on the way."""

    def __init__(self, fake_mode: FakeTensorMode) -> None:
        self.grad_enabled = True
        self._fake_mode = fake_mode
        self._decomposing: list[OpOverload] = []

    def apply(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], examples: Any) -> Any:
        """The results, with a variable for each tensor of `examples`."""
        tensors = leaves(examples, torch.Tensor)
        if leaves((args, kwargs), Complex) or any(example.is_complex() for example in tensors):
            return self._apply_complex(op, args, kwargs, examples)
        for example in tensors:
            if not can_compute_in(example.dtype):
                raise Unsupported(f"it computes in {example.dtype}; use float32")
        if tensors and all(example.numel() == 0 for example in tensors):
            return pytree.tree_map_only(torch.Tensor, _empty, examples)
        if op._schema.is_mutable:
            return self._apply_in_place(op, args, kwargs, examples)
        return self._apply_functional(op, args, kwargs, examples)

    def _apply_complex(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], examples: Any) -> Any:
        def parts(each: Variable) -> object:
            if isinstance(each, Complex):
                return Pair(steps.stand_in(each.real), steps.stand_in(each.imaginary))
            return steps.stand_in(each)

        formula, steps = formula_of(op, examples), Steps(self)
        with self._fake_mode, torch._C._AutoDispatchBelowAutograd():
            args, kwargs = pytree.tree_map_only(Variable, parts, (args, kwargs))
            with steps:
                result = formula(*args, **kwargs)
        if isinstance(result, Pair):
            return Complex(examples, steps.variable_of(result.real), steps.variable_of(result.imaginary))
        return None if result is None else steps.variable_of(result)

    def _apply_functional(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], examples: Any) -> Any:
        if op is aten.as_strided.default:
            args, kwargs = _in_storage_order(self, *lowering_arguments(op, args, kwargs)), {}
        if op in LOWERINGS:
            return self._lower(op, args, kwargs, examples)
        return self._decompose(op, args, kwargs)

    def _apply_in_place(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], examples: Any) -> Any:
        form = op if op in LOWERINGS else _functional_form(op)
        returned = op._schema.returns
        if form is op and not any(result.alias_info for result in returned):
            return self._lower(op, args, kwargs, examples)
        if form is None or len(returned) != 1 or returned[0].alias_info is None:
            return self._decompose(op, args, kwargs)
        if torch.Tag.inplace_view in op.tags:
            # Later nodes refer to this one's result, so a change of shape needs no write.
            return self._apply_functional(form, args, kwargs, examples)
        target = kwargs["out"] if "out" in kwargs else args[0]
        options = {name: value for name, value in kwargs.items() if name != "out"}
        with self._fake_mode:
            fresh = torch.empty_like(examples)
        self._write(target, self._apply_functional(form, args, options, fresh).read())
        return target

    def _write(self, target: Variable, value: Value) -> None:
        value = _conform(value, target.example)
        if self.grad_enabled:
            target.write(value)
        else:
            target.write_without_gradient(value)

    def _lower(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], examples: Any) -> Any:
        variables = lowering_arguments(op, args, kwargs)
        values = pytree.tree_map_only(Variable, lambda variable: variable.read(), variables)
        several = isinstance(examples, list | tuple)
        tensors = list(examples) if several else [] if examples is None else [examples]
        lowering = functools.partial(LOWERINGS[op], type_of(tensors[0]) if tensors else None)
        results = lowering(*values)
        if isinstance(results, WithUpdates):
            for place, value in results.updates.items():
                variables[place].write_without_gradient(value)
            results = results.result
        if not tensors:
            return None

        def variable(place: int) -> Variable:
            example, value, base = tensors[place], results[place] if several else results, variables[0]
            if example.numel() == 0:
                return _empty(example)
            if isinstance(base, Variable) and _shares_memory(example, base.example):

                def reader(whole: Value) -> Value:
                    parts = lowering(whole, *values[1:])
                    part: Value = parts[place] if several else parts
                    return part

                return View(example, value, base, reader, op is aten.detach.default or not self.grad_enabled)
            value = _conform(value, example)
            if example.dtype in HALVES and op.overloadpacket in _CASTS and base.example.dtype != example.dtype:
                value = round_to(value, example.dtype)
            return Variable(example, value if self.grad_enabled else detach(value))

        made = [variable(place) for place in range(len(tensors))]
        return made if several else made[0]

    def _decompose(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        function = _decomposition(op)
        if function is None or self._decomposing.count(op) > 2:
            raise Unsupported(f"it needs {op}" if self._decomposing and op.namespace == "aten" else "")
        self._decomposing.append(op)
        try:
            # Below autograd, composite operations reach the mode whole.
            with self._fake_mode, torch._C._AutoDispatchBelowAutograd():
                steps = Steps(self)
                args, kwargs = pytree.tree_map_only(Variable, steps.stand_in, (args, kwargs))
                # The graph's lists are frozen, and some decompositions change theirs.
                args = [list(each) if isinstance(each, list) else each for each in args]
                with steps:
                    results = function(*args, **kwargs)
                if results is NotImplemented:
                    raise Unsupported
                return pytree.tree_map_only(torch.Tensor, steps.variable_of, results)
        finally:
            self._decomposing.pop()


class Steps(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Hands each operation of a decomposition, which runs on fake tensors, back to the dispatcher."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._dispatcher = dispatcher
        self._variables: dict[torch.Tensor, Variable] = {}

    def stand_in(self, variable: Variable) -> torch.Tensor:
        tensor = variable.example.detach()
        self._variables[tensor] = variable
        return tensor

    def variable_of(self, tensor: torch.Tensor) -> Variable:
        if tensor in self._variables:
            return self._variables[tensor]
        known = getattr(tensor, "constant", tensor)
        if known is None:
            raise Unsupported
        with torch.utils._python_dispatch._disable_current_modes():
            return Variable(tensor, constant(known.flatten().tolist(), *type_of(tensor)))

    def __torch_dispatch__(
        self, func: OpOverload, types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        examples = func(*args, **(kwargs or {}))
        tensors = leaves(examples, torch.Tensor)
        if is_data_dependent(examples):
            raise Unsupported(DATA_DEPENDENT)
        if tensors:
            operands, options = pytree.tree_map_only(torch.Tensor, self.variable_of, (args, kwargs or {}))
            results = self._dispatcher.apply(func, operands, options, examples)
            self._variables.update(zip(tensors, leaves(results, Variable), strict=True))
        return examples


DATA_DEPENDENT = "a shape or a Python number depends on the data; use torch.where or a mask instead"


def is_data_dependent(examples: object) -> bool:
    sizes = [size for tensor in leaves(examples, torch.Tensor) for size in tensor.shape]
    numbers = [*sizes, *pytree.tree_leaves(examples)]
    return any(isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool) for number in numbers)


def _in_storage_order(
    dispatcher: Dispatcher, x: Variable, sizes: Sequence[int], strides: Sequence[int], start: int | None
) -> list[Any]:
    """The arguments of `as_strided`, changed so that its strides count the row-major elements of the first."""
    example = x.example
    order = sorted(range(example.dim()), key=lambda axis: -example.stride()[axis])
    ordered = example.permute(order)
    start = 0 if start is None else start - int(example.storage_offset())
    last = start + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
    if not ordered.is_contiguous() or start < 0 or last >= example.numel():
        raise Unsupported("it reads memory that its tensor skips; call contiguous() first")
    return [dispatcher.apply(aten.permute.default, [x, order], {}, ordered), sizes, strides, start]


def _empty(example: torch.Tensor) -> Variable:
    return Variable(example, unsupported("an empty tensor is not supported here", [], type_of(example)))


def _conform(value: Value, example: torch.Tensor) -> Value:
    """Lowerings leave it to this to broadcast and cast their results."""
    return expand(convert(value, example.dtype), example.shape)
