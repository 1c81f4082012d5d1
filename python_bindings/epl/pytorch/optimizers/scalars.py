"""Python numbers that are known only when the step runs: rates, counters, and the results of `item()`."""

import builtins
import math
import numbers
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NoReturn

import numpy as np
import numpy.typing as npt

from ...graph.arithmetic import Operand, binary, cast, compare, div, mul, select, sub, unary
from ...graph.shapes import gather
from ...graph.value import Element, Type, Value, constant
from ..lowerings import LOWERINGS, Unsupported
from ..lowerings.elementwise import divide
from ..tracing import patched

# Python computes with 64 bits, and the program with 32. Formulas of the step number, such as 1 - beta ** step, cancel
# in the first steps. So Python computes them for this many, and the program looks them up.
_TABLE_SIZE = 256

_decide: ContextVar[Callable[[Value], bool]] = ContextVar("decide")

Table = npt.NDArray[Any]


def _element_of(*operands: Operand) -> Element:
    is_real = any(isinstance(each, float) or getattr(each, "element", None) == "f32" for each in operands)
    return "f32" if is_real else "i64"


def _arithmetic(name: str, a: Operand, b: Operand) -> Value:
    return binary(name, cast(a, _element_of(a, b)), cast(b, _element_of(a, b)))


def _quotient(a: Operand, b: Operand) -> Value:
    return div(cast(a, "f32"), cast(b, "f32"))


def _floor_quotient(a: Operand, b: Operand) -> Value:
    return divide(Type((), _element_of(a, b)), a, b, "floor")


def _remainder(a: Operand, b: Operand) -> Value:
    return sub(a, mul(_floor_quotient(a, b), b))


def _power(base: Operand, exponent: Operand) -> Value:
    if not isinstance(base, Value) and 0.5 < base < 2:
        # A decay such as 0.999 would lose digits in f32, and its logarithm does not.
        return unary("exp", mul(cast(exponent, "f32"), math.log(base)))
    return binary("pow", cast(base, "f32"), cast(exponent, "f32"))


def _lowered(name: str, x: Operand) -> Value:
    lowering = next(each for op, each in LOWERINGS.items() if str(op) == f"aten.{name}.default")
    result: Value = lowering(Type((), "f32"), cast(x, "f32"))
    return result


def _whole(name: str, x: Operand) -> Value:
    return cast(x if _element_of(x) == "i64" else _lowered(name, x), "i64")


def _operator(formula: Callable[..., Value], exact: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        if not all(isinstance(each, numbers.Real) for each in operands):
            return NotImplemented
        return _apply(formula, exact, *(operands[::-1] if reflected else operands))

    return method


def _operators(formula: Callable[..., Value], exact: Callable[..., Any]) -> tuple[Any, Any]:
    return _operator(formula, exact), _operator(formula, exact, reflected=True)


class Number:
    """If it depends on `counter` alone, `table` has its values for the counter's first values."""

    def __init__(self, formula: Value, counter: Value | None = None, table: Table | None = None) -> None:
        self.formula, self.counter, self.table = formula, counter, table

    @staticmethod
    def counting(value: Value, counter: Value, offset: float = 0) -> "Number":
        return Number(value, counter, np.arange(_TABLE_SIZE, dtype=np.float64) + offset)

    @property
    def value(self) -> Value:
        formula, counter, table = self.formula, self.counter, self.table
        if counter is None or table is None or formula.element == "i64":
            return formula
        with np.errstate(all="ignore"):
            entries = constant(table.astype(np.float32).tolist(), table.shape, "f32")
        index = binary("min", binary("max", cast(counter, "i64"), 0), _TABLE_SIZE - 1)
        return select(compare("eq", index, counter), cast(gather(entries, index, 0), formula.element), formula)

    @classmethod
    def __torch_function__(cls, *arguments: object, **options: object) -> NoReturn:
        """Makes PyTorch accept a number as any argument. The tracer takes such a call before it comes here."""
        raise Unsupported("a number of the optimizer's step is used after that step")

    def __bool__(self) -> bool:
        truth = self if self.formula.element == "i1" else self != 0
        return _decide.get()(truth.value)

    def __float__(self) -> NoReturn:
        raise Unsupported(
            "it needs a plain number, such as an index or a size, from one that changes from step to step; "
            "use arithmetic, math's functions or torch.where on it instead"
        )

    __int__ = __index__ = __float__
    __hash__ = None  # type: ignore[assignment]
    __array_ufunc__ = None
    __add__, __radd__ = _operators(partial(_arithmetic, "add"), np.add)
    __sub__, __rsub__ = _operators(partial(_arithmetic, "sub"), np.subtract)
    __mul__, __rmul__ = _operators(partial(_arithmetic, "mul"), np.multiply)
    __truediv__, __rtruediv__ = _operators(_quotient, np.divide)
    __floordiv__, __rfloordiv__ = _operators(_floor_quotient, np.floor_divide)
    __mod__, __rmod__ = _operators(_remainder, np.mod)
    __pow__, __rpow__ = _operators(_power, np.power)
    __and__, __rand__ = _operators(partial(binary, "and"), lambda a, b: np.int64(a) & np.int64(b))
    __or__, __ror__ = _operators(partial(binary, "or"), lambda a, b: np.int64(a) | np.int64(b))
    __eq__ = _operator(partial(compare, "eq"), np.equal)
    __ne__ = _operator(partial(compare, "ne"), np.not_equal)
    __lt__ = _operator(partial(compare, "lt"), np.less)
    __le__ = _operator(partial(compare, "le"), np.less_equal)
    __gt__ = _operator(partial(compare, "gt"), np.greater)
    __ge__ = _operator(partial(compare, "ge"), np.greater_equal)
    __neg__ = _operator(partial(_arithmetic, "mul", -1), np.negative)
    __abs__ = _operator(partial(unary, "abs"), np.abs)
    __floor__ = _operator(partial(_whole, "floor"), np.floor)
    __ceil__ = _operator(partial(_whole, "ceil"), np.ceil)
    __trunc__ = _operator(partial(_whole, "trunc"), np.trunc)


numbers.Real.register(Number)


def _apply(formula: Callable[..., Value], exact: Callable[..., Any], *operands: Any) -> Number:
    plain = [each.item() if isinstance(each, np.generic) else each for each in operands]
    counters = {each.counter for each in plain if isinstance(each, Number)}
    if len(counters) > 1 or None in counters:
        return Number(formula(*(getattr(each, "value", each) for each in plain)))
    with np.errstate(all="ignore"):
        table = np.asarray(exact(*(getattr(each, "table", each) for each in plain)), np.float64)
    return Number(formula(*(getattr(each, "formula", each) for each in plain)), counters.pop(), table)


def _extreme(original: Callable[..., Any], beats: str, *operands: Any, **options: Any) -> Any:
    """Python's `min` or `max`, without a branch."""
    entries = list(operands[0]) if len(operands) == 1 else list(operands)
    if options or not all(isinstance(each, numbers.Real) for each in entries) or not _has_number(entries):
        return original(entries, **options)
    best = entries[0]
    for entry in entries[1:]:
        wins = entry < best if beats == "lt" else entry > best
        best = _apply(select, np.where, wins, entry, best) if isinstance(wins, Number) else entry if wins else best
    return best


def _has_number(operands: Iterable[object]) -> bool:
    return any(isinstance(each, Number) for each in operands)


def _conversion(kind: type, convert: Callable[[Number], Any]) -> type:
    """Stands in for `float` or `int`, whose results Python insists on."""

    class Conversion(type):
        def __call__(cls, *arguments: Any) -> Any:
            given = [each.item() if hasattr(each, "requires_grad") else each for each in arguments]
            return convert(given[0]) if _has_number(given) else kind(*given)

        def __instancecheck__(cls, instance: object) -> bool:
            if isinstance(instance, Number):
                return (instance.formula.element == "f32") == (kind is float)
            return isinstance(instance, kind)

    return Conversion(kind.__name__, (kind,), {})


def _math_function(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
    def function(*operands: Any, **options: Any) -> Any:
        given = [each.item() if hasattr(each, "requires_grad") else each for each in operands]
        if not _has_number(given):
            return original(*given, **options)
        if name == "pow":
            return given[0] ** given[1]
        if name == "log" and len(given) == 2:
            return function(given[0]) / function(given[1])
        return _apply(partial(_lowered, "abs" if name == "fabs" else name), getattr(np, name), *given)

    return function


_MATH = "sqrt exp expm1 log log1p log2 log10 sin cos tan tanh fabs pow isnan isinf isfinite".split()
_FUNCTIONS = {name: _math_function(name, getattr(math, name)) for name in _MATH}
_BUILTINS = {
    "min": partial(_extreme, builtins.min, "lt"),
    "max": partial(_extreme, builtins.max, "gt"),
    "float": _conversion(float, lambda number: _apply(partial(cast, element="f32"), np.float64, number)),
    "int": _conversion(int, math.trunc),
}


@contextmanager
def accepting_numbers(modules: Iterable[str], decide: Callable[[Value], bool]) -> Iterator[None]:
    """Inside, `math` takes a `Number`, and so do the built-in functions of these modules. `decide` takes branches."""
    replacements = {id(getattr(math, name)): function for name, function in _FUNCTIONS.items()}
    with ExitStack() as stack:
        for module in (sys.modules[name] for name in modules if name in sys.modules):
            imported = {name: replacements[id(each)] for name, each in vars(module).items() if id(each) in replacements}
            unshadowed = {name: each for name, each in _BUILTINS.items() if name not in vars(module)}
            for name, replacement in (imported | unshadowed).items():
                stack.enter_context(patched(module, name, replacement))
        for name, function in _FUNCTIONS.items():
            stack.enter_context(patched(math, name, function))
        stack.callback(_decide.reset, _decide.set(decide))
        yield
