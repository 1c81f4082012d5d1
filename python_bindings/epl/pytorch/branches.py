"""Gives Python the values that it asks of tensors: for a branch, a number, or a shape that a mask decides.

The answer is the example's. A note in the graph has each step check it, unless it cannot change.
"""

import sys
import traceback
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakTensorKeyDictionary

from ..errors import ExportError, located
from .calls import current_location
from .checks import EXPECT
from .libraries import advice_for
from .logging_only import only_logs
from .tracing import Trace, is_random, untraced

Tensor = torch.Tensor
aten = torch.ops.aten

# These ask whether a sample is valid, which is no matter of chance.
_VALIDATIONS = {aten._is_all_true, aten.isnan, aten.isinf, aten.isfinite}
# Functions that take sizes: from their first argument on, and after a tensor.
_FACTORIES = {"arange", "zeros", "ones", "empty"}
_SIZED = {"view", "reshape", "expand", "repeat", "narrow", "split", "pad", "as_strided", "new_zeros", "new_ones"}
# Whether a low draw makes the comparison true.
_ORDERINGS: dict[object, bool] = {aten.lt: True, aten.le: True, aten.gt: False, aten.ge: False}
_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}
_CONVERSIONS: dict[object, Callable[[Tensor], Any]] = {
    Tensor.__int__: int,
    Tensor.__index__: int,
    Tensor.__float__: float,
    Tensor.tolist: Tensor.tolist,
}


def _setting_of(rate: object) -> str:
    """The attribute, of the running module or of its config, that holds this rate."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if isinstance(module := frame.f_locals.get("self"), torch.nn.Module):
            for prefix, owner in (("config.", getattr(module, "config", None)), ("", module)):
                for name in frame.f_code.co_names:
                    value = getattr(owner, "__dict__", {}).get(name)
                    if isinstance(value, float) and value == rate:
                        return f"set {prefix}{name}=0 before building the model, or "
            break
    return ""


class Branches:
    """`varying` are the nodes of the columns and parameters, and `stored` those of the buffers that can be loaded."""

    def __init__(self, trace: Trace, varying: Collection[Node], stored: Collection[Node]) -> None:
        self._trace = trace
        self._varying, self._stored = set(varying), set(stored)
        # The results of `item()`. They stay tensors, and so are computed anew in each step.
        self._numbers: Any = WeakTensorKeyDictionary()

    def intercept(self, func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if func in (Tensor.__bool__, Tensor.is_nonzero, torch.is_nonzero):
            return self.truth(args[0])
        if func in (torch.equal, Tensor.equal):
            return args[0].shape == args[1].shape and self.truth((args[0] == args[1]).all())
        if func in (torch.allclose, Tensor.allclose):
            return self.truth(torch.isclose(*args, **kwargs).all())
        if func is Tensor.__contains__:
            return self.truth((args[0] == args[1]).any())
        if func is Tensor.__format__:
            return "<tensor>"
        if func is Tensor.item:
            return self._item(args[0])
        if func in _CONVERSIONS:
            return self._convert(args[0], _CONVERSIONS[func])
        if (result := self._with_sizes(func, args, kwargs)) is not NotImplemented:
            return result
        if func in (torch.repeat_interleave, Tensor.repeat_interleave) and len(args) > 1:
            return self._repeat(*args, **kwargs)
        if func is Tensor.__getitem__:
            return self._select(args[0], args[1])
        if func in (torch.masked_select, Tensor.masked_select):
            return self._select(*torch.broadcast_tensors(*args))  # type: ignore[no-untyped-call]
        if func in (torch.nonzero, Tensor.nonzero, torch.argwhere) or (func is torch.where and len(args) == 1):
            if (places := self._places(args[0])) is None or kwargs.keys() - {"as_tuple"}:
                return NotImplemented
            return tuple(places) if func is torch.where or kwargs.get("as_tuple") else torch.stack(places, 1)
        if len(self._numbers) and any(isinstance(each, Tensor) and each in self._numbers for each in args):
            return self._calculate(func, args, kwargs)
        return NotImplemented

    def truth(self, tensor: Tensor) -> Any:
        """A bool, or NotImplemented if the example cannot tell."""
        if tensor.numel() != 1:
            return NotImplemented
        if only_logs(current_location()):
            return False
        condition = tensor if tensor.dtype == torch.bool and self._trace.node_of(tensor) else tensor != 0
        node, ancestry = self._ancestry(condition)
        if (settled := self._settle_draw(node, ancestry)) is not None:
            return settled
        if (real := self._trace.evaluate(ancestry, node)) is None:
            return NotImplemented
        with untraced():
            value = bool(real)
        self._expect(
            condition if value else ~condition,
            f"this condition is {not value}, but the model was compiled for the example batch, where it was {value}; "
            "compute both sides and choose with torch.where",
        )
        return value

    def _ancestry(self, tensor: Tensor) -> tuple[Node, list[Node]]:
        node = self._trace.node_of(tensor) or self._trace.node_of(tensor.clone())
        assert node
        return node, self._trace.ancestry(node)

    def _varies(self, ancestry: list[Node]) -> bool:
        return any(node in self._varying or is_random(node) for node in ancestry)

    def _settle_draw(self, node: Node, ancestry: list[Node]) -> bool | None:
        """Refuses a branch that chance decides. Gives the side of one whose chance is 0 or 1."""
        draws = [each for each in ancestry if is_random(each)]
        if not draws or not self._varying.isdisjoint(ancestry):
            return None
        low_is_true = _ORDERINGS.get(getattr(node.target, "overloadpacket", None))
        rate = node.args[1] if low_is_true is not None else None
        is_uniform = [each.target for each in draws] == [aten.rand.default] and self._is_copy(node.args[0], draws[0])
        if is_uniform and isinstance(rate, int | float) and not 0 < rate < 1:
            return low_is_true == (rate >= 1)
        if any(getattr(each.target, "overloadpacket", None) in _VALIDATIONS for each in ancestry):
            return None
        raise ExportError(
            located(
                current_location(),
                "a branch depends on a random number, but a compiled step always runs the same operations; "
                f"{_setting_of(rate)}compute both sides and choose with torch.where",
            )
        )

    @staticmethod
    def _is_copy(node: object, source: Node) -> bool:
        while isinstance(node, Node) and node.target in (aten.detach.default, aten.clone.default, aten.view.default):
            node = node.args[0]
        return node is source

    @staticmethod
    def _expect(holds: Tensor, message: str, is_number: bool = False) -> None:
        EXPECT(holds, "; ".join([message, *advice_for(current_location())]), is_number)

    def _convert(self, tensor: Tensor, convert: Callable[[Tensor], Any]) -> Any:
        node, ancestry = self._ancestry(tensor)
        if self._varies(ancestry) or (real := self._trace.evaluate(ancestry, node)) is None:
            return NotImplemented
        with untraced():
            value, numbers = convert(real), real.tolist()
        if any(each.op != "call_function" for each in ancestry):
            self._expect(
                tensor == torch.tensor(numbers, dtype=tensor.dtype),
                "Python takes a number from a tensor whose value changes; compute with the tensor itself",
                is_number=True,
            )
        return value

    def _with_sizes(self, func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """PyTorch takes a size or a slice's bound from a scalar tensor without asking Python."""
        name, changed = getattr(func, "__name__", ""), False

        def size(entry: Any) -> Any:
            nonlocal changed
            if not isinstance(entry, Tensor) or entry.dim() or entry.is_floating_point():
                return entry
            number = self._convert(entry, int)
            changed |= number is not NotImplemented
            return entry if number is NotImplemented else number

        def bounds(part: slice) -> slice:
            return slice(size(part.start), size(part.stop), size(part.step))

        if name in ("__getitem__", "__setitem__"):
            args = [args[0], pytree.tree_map_only(slice, bounds, args[1]), *args[2:]]
        elif name in _FACTORIES or name in _SIZED:
            first = int(name in _SIZED)
            rest, kwargs = pytree.tree_map(size, (args[first:], kwargs))
            args = [*args[:first], *rest]
        return func(*args, **kwargs) if changed else NotImplemented

    def _repeat(self, x: Tensor, repeats: object, dim: int | None = None, output_size: object = None) -> Any:
        counts = self._convert(repeats, Tensor.tolist) if isinstance(repeats, Tensor) else NotImplemented
        if counts is NotImplemented:
            return NotImplemented
        if not isinstance(counts, list) or len(counts) == 1:
            return x.repeat_interleave(counts[0] if isinstance(counts, list) else counts, dim)
        x, dim = (x.flatten(), 0) if dim is None else (x, dim)
        places = [place for place, count in zip(range(x.shape[dim]), counts, strict=True) for _ in range(count)]
        return x.index_select(dim, torch.tensor(places))

    def _item(self, tensor: Tensor) -> Any:
        if tensor.dtype == torch.bool or tensor.numel() != 1:
            return self.truth(tensor)
        _, ancestry = self._ancestry(tensor)
        if not self._varies(ancestry) and self._stored.isdisjoint(ancestry):
            return self._convert(tensor, Tensor.item)
        number = tensor.detach().clone().view(())
        self._numbers[number] = True
        return number

    def _calculate(self, func: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Python's numbers never change in place, and compare to bools."""
        name = func.__name__
        if name.startswith("__i") and hasattr(Tensor, "__" + name[3:]):
            in_place = "__" + name[3:]
        else:
            in_place = name[:-1] if name.endswith("_") and not name.endswith("__") else ""
        if in_place and args[0] in self._numbers:
            func = getattr(Tensor, in_place)
        result = func(*args, **kwargs)
        tensors = [each for each in pytree.tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        if not isinstance(result, Tensor) or result.dim() or not all(each in self._numbers for each in tensors):
            return result
        if name.strip("_") in _COMPARISONS:
            truth = self.truth(result)
            return result if truth is NotImplemented else truth
        if getattr(Tensor, name, None) is func:
            self._numbers[result] = True
        return result

    def _places(self, mask: Tensor) -> list[Tensor] | None:
        """The indices of the true entries, if the mask is fixed, or if the example's is true or false throughout."""
        node, ancestry = self._ancestry(mask)
        if not mask.dim() or (real := self._trace.evaluate(ancestry, node)) is None:
            return None
        with untraced():
            pattern, count = real.bool().tolist(), int(real.count_nonzero())
            places = real.nonzero().T.tolist()
        is_uniform = count in (0, mask.numel())
        if not is_uniform and self._varies(ancestry):
            return None
        self._expect(
            mask.bool() == (bool(count) if is_uniform else torch.tensor(pattern)),
            "this mask selects other entries than in the example batch, which changes a shape; "
            "use torch.where or a product with the mask",
        )
        if count and is_uniform:
            grids = torch.meshgrid([torch.arange(size) for size in mask.shape], indexing="ij")
            return [grid.flatten() for grid in grids]
        return [torch.tensor(each) if count else torch.zeros(0, dtype=torch.long) for each in places]

    def _select(self, x: Tensor, index: Any) -> Any:
        def is_mask(entry: object) -> bool:
            return isinstance(entry, Tensor) and entry.dtype == torch.bool

        entries = index if isinstance(index, tuple) else (index,)
        if not any(map(is_mask, entries)):
            return NotImplemented
        spelled = [self._places(entry) if is_mask(entry) else [entry] for entry in entries]
        if any(each is None for each in spelled):
            return NotImplemented
        # Reshaped and not gathered, so that the compiler can still follow the batch.
        if is_mask(index) and len(spelled[0][0]) == index.numel():  # type: ignore[index]
            return x.flatten(0, index.dim() - 1).clone()
        return x[tuple(entry for each in spelled for entry in each or ())]
