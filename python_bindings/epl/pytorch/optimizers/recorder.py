"""Runs an optimizer's Python on tensors without contents, and turns what it does into `nn` operations."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from numbers import Real
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.optim import optimizer as optimizer_module
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from ...graph.shapes import reshape
from ...graph.value import Symbol, Value, at, constant, in_precision, make
from ..calls import current_location
from ..dispatch import Dispatcher, Steps, leaves
from ..dtypes import DTYPES, HALVES, type_of
from ..lowerings import Unsupported
from ..state import State, Stored
from ..tracing import patched, untraced
from ..variables import Variable
from .scalars import Number

Tensor = torch.Tensor

# The keyword that PyTorch takes as a plain number only, and the argument that it scales.
_FACTORS = {
    "add": {"alpha": 1},
    "sub": {"alpha": 1},
    "addcmul": {"value": 1},
    "addcdiv": {"value": 1},
    "addmm": {"alpha": 1, "beta": 0},
    "baddbmm": {"alpha": 1, "beta": 0},
}
_FILLED = ("full", "full_like", "new_full")
_FROM_NUMBERS = ("tensor", "as_tensor", "scalar_tensor", "new_tensor")
_OF_REAL_TENSORS = ("requires_grad", "is_leaf")


class _PreciseSteps(Steps):  # type: ignore[no-untyped-call]
    """An optimizer's products keep their own type, whatever `amp.level` says."""

    def __torch_dispatch__(self, func: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        halves = [HALVES[each.dtype] for each in args if isinstance(each, Tensor) and each.dtype in HALVES]
        with in_precision(halves[0] if halves else "f32"):
            try:
                return super().__torch_dispatch__(func, types, args, kwargs)
            except Unsupported as error:
                raise Unsupported(f"{func} is not supported" + (f": {error}" if str(error) else "")) from None


def _for_each(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """A function such as `torch._foreach_add_`, tensor by tensor."""
    if name.startswith("addc") and len(args) > 3:
        args, kwargs = args[:3], kwargs | {"value": args[3]}
    if "scalars" in kwargs:
        kwargs = {"value": kwargs["scalars"]}
    count = len(next(each for each in args if isinstance(each, list | tuple)))

    def pick(argument: Any, place: int) -> Any:
        return argument[place] if isinstance(argument, list | tuple) else argument

    name = name.replace("maximum", "clamp_min").replace("minimum", "clamp_max")
    function = getattr(Tensor if name.endswith("_") else torch, name)
    return [
        (function, [pick(each, place) for each in args], {key: pick(each, place) for key, each in kwargs.items()})
        for place in range(count)
    ]


class Recorder(TorchFunctionMode):
    """The optimizer keeps the real parameters, which this replaces in each call of PyTorch."""

    def __init__(self, fake_mode: FakeTensorMode, state: State, reached: Collection[str], counters: Collection[str]):
        super().__init__()
        self._fake_mode, self._state, self._reached, self._counters = fake_mode, state, reached, counters
        self._steps = _PreciseSteps(Dispatcher(fake_mode))
        self._gradients: dict[Stored, Tensor | None] = {}
        # By the id of a real tensor: that tensor, its stand-in, and the value that this had at first.
        self.outer: dict[int, tuple[Tensor, Tensor, Value]] = {}

    def tensor_of(self, value: Value, dtype: torch.dtype | None = None) -> Tensor:
        with _disable_current_modes(), torch._C.DisableTorchFunction(), self._fake_mode:
            example = torch.empty(value.shape, dtype=dtype or DTYPES[value.element])
            return self._steps.stand_in(Variable(example, value))

    def variable_of(self, tensor: Tensor) -> Variable:
        return self._steps.variable_of(self._stand_in(tensor))

    @contextmanager
    def recording(self) -> Iterator[None]:
        with ExitStack() as stack:
            for hooks in ("_global_optimizer_pre_hooks", "_global_optimizer_post_hooks"):
                stack.enter_context(patched(optimizer_module, hooks, {}))
            stack.enter_context(patched(torch.autograd.profiler, "record_function", lambda *_: nullcontext()))
            for context in (torch.no_grad(), self._fake_mode, torch._C._AutoDispatchBelowAutograd(), self._steps, self):
                stack.enter_context(context)
            yield

    def _stand_in(self, given: Any) -> Any:
        if isinstance(given, Number):
            return self.tensor_of(given.value)
        if not isinstance(given, Tensor) or isinstance(given, FakeTensor):
            return given
        if id(given) not in self.outer:
            stored = self._state.find(given)
            with untraced():
                if stored and stored.is_weight:
                    value = make("epl.read", [], *type_of(given), parameter=Symbol(stored.name))
                else:
                    value = constant(given.flatten().tolist(), *type_of(given))
            self.outer[id(given)] = given, self.tensor_of(value), value
        return self.outer[id(given)][1]

    def _gradient_of(self, weight: Stored) -> Tensor | None:
        if weight not in self._gradients and weight.name in self._reached:
            gradient = make("epl.read_gradient", [], weight.type.shape, "f32", parameter=Symbol(weight.name))
            self._gradients[weight] = self.tensor_of(gradient)
        return self._gradients.get(weight)

    def _number_of(self, tensor: Tensor) -> Any:
        value = self.variable_of(tensor).read()
        if value.size != 1:
            raise Unsupported(f"it takes one number from a tensor of shape {value.shape}")
        value = reshape(value, ())
        if value.fill is not None:
            return value.fill
        counter, offset = value, 0.0
        if value.node.name == "nn.add" and (fill := value.node.operands[1].fill) is not None:
            counter, offset = value.node.operands[0], fill
        if counter.node.name == "epl.read" and counter.node.attributes["parameter"].name in self._counters:
            return Number.counting(value, counter, offset)
        return Number(value)

    def _access(self, attribute: str, func: Callable[..., Any], args: Sequence[Any]) -> Any:
        """Gets or sets an attribute of a tensor."""
        weight, is_get = self._state.find(args[0]), func.__name__ == "__get__"
        if attribute == "data":
            return self._call(Tensor.detach if is_get else Tensor.copy_, args, {})
        if attribute == "grad" and weight:
            if not is_get:
                self._gradients[weight] = args[1] if len(args) > 1 else None
                return None
            return self._gradient_of(weight)
        return func(*(args if attribute in _OF_REAL_TENSORS else map(self._stand_in, args)))

    def _call(self, func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name = getattr(func, "__name__", "")
        if name.startswith("_foreach_"):
            return [self._call(*each) for each in _for_each(name.removeprefix("_foreach_"), args, kwargs)]
        if name in ("item", "__bool__") or (name == "tolist" and self._stand_in(args[0]).dim() == 0):
            return bool(self._number_of(args[0])) if name == "__bool__" else self._number_of(args[0])
        if name in ("__float__", "__int__", "__index__"):
            return getattr(self._number_of(args[0]), name)()

        if name == "__setitem__" and getattr(args[1], "dtype", None) == torch.bool and isinstance(args[2], Real):
            mask = args[1].reshape([*args[1].shape, *[1] * (args[0].dim() - args[1].dim())])
            return self._call(Tensor.copy_, [args[0], self._call(torch.where, [mask, args[2], args[0]], {})], {})

        return self._call_with_numbers(func, name, list(args), dict(kwargs))

    def _call_with_numbers(self, func: Callable[..., Any], name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Hands PyTorch a tensor wherever it would insist on a plain number."""
        factors = _FACTORS.get(name.removesuffix("_"), {})
        if len(factors) == 1 and len(args) == (4 if "value" in factors else 3):
            # The old order of arguments, as in `add_(alpha, other)`.
            kwargs[next(iter(factors))] = args.pop(1)
        has_number = bool(leaves((args, kwargs), Number))
        if has_number and name in _FILLED:
            fill = kwargs.pop("fill_value") if "fill_value" in kwargs else args.pop()
            return self._call(func, [*args, 0.0], kwargs).copy_(self._stand_in(fill))
        if has_number and name.startswith(("clamp", "clip")):
            # Its bounds are both numbers or both tensors.
            args, kwargs = pytree.tree_map_only(int | float, torch.tensor, (args, kwargs))
        args, kwargs = pytree.tree_map(self._stand_in, (args, kwargs))
        if name in _FROM_NUMBERS and (parts := leaves(args[-1], Tensor)) and has_number:
            return (parts[0] if isinstance(args[-1], Tensor) else torch.stack(parts)).to(kwargs.get("dtype"))
        for keyword, place in factors.items():
            if isinstance(kwargs.get(keyword), Tensor):
                scale = args[place].mul_ if place == 0 and name.endswith("_") else args[place].mul
                args[place] = scale(kwargs.pop(keyword).reshape(()))
        return func(*args, **kwargs)

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if getattr(func, "__name__", "") in ("__get__", "__set__", "__delete__"):
            return self._access(getattr(func.__self__, "__name__", ""), func, args)  # type: ignore[attr-defined]
        with at(current_location()):
            return self._call(func, args, kwargs or {})
