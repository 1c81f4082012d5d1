"""Losses that stay whole, or whose decomposition is unstable or divides by a baked-in batch size."""

from ...graph.arithmetic import add, binary, cast, compare, div, mul, reduce, select, sub, unary
from ...graph.shapes import gather, move_axis
from ...graph.value import Type, Value, make_several
from .activations import softmax, softplus
from .registry import lowers

_NONE, _MEAN = 0, 1


def _reduced(each: Value, reduction: int) -> Value:
    return each if reduction == _NONE else reduce("mean" if reduction == _MEAN else "sum", each, range(each.rank))


def _classes_last(x: Value) -> Value:
    return move_axis(x, min(1, x.rank - 1), -1)


class _Labels:
    """Class labels, of which some are ignored."""

    def __init__(self, labels: Value, weight: Value | None, ignored: int) -> None:
        self._counted = compare("ne", labels, ignored)
        self.safe = select(self._counted, labels, 0)
        self.weights = gather(weight, self.safe, 0) if weight else cast(1, "f32")

    def reduced(self, each: Value, reduction: int) -> Value:
        each = select(self._counted, each, 0)
        if reduction != _MEAN:
            return _reduced(each, reduction)
        axes = range(each.rank)
        return div(reduce("sum", each, axes), reduce("sum", select(self._counted, self.weights, 0), axes))


@lowers("cross_entropy_loss")
def _cross_entropy(
    out: Type, logits: Value, target: Value, weight: Value | None, reduction: int, ignored: int, smoothing: float
) -> Value:
    logits = _classes_last(logits)
    classes, last = logits.shape[-1], [logits.rank - 1]
    surprises = mul(unary("neg", softmax("log_softmax", logits, -1)), weight or 1)
    if target.element == "f32":
        shares = add(mul(_classes_last(target), 1 - smoothing), smoothing / classes)
        return _reduced(reduce("sum", mul(surprises, shares), last), reduction)
    labels = _Labels(target, weight, ignored)
    rows = Type(target.shape, "f32")
    each = mul(make_several("nn.cross_entropy", [logits, labels.safe], [rows, rows]), labels.weights)
    if smoothing:
        each = add(mul(each, 1 - smoothing), mul(reduce("mean", surprises, last), smoothing))
    return labels.reduced(each, reduction)


@lowers("nll_loss_nd nll_loss nll_loss2d")
def _nll_loss(out: Type, scores: Value, target: Value, weight: Value | None, reduction: int, ignored: int) -> Value:
    labels = _Labels(target, weight, ignored)
    chosen = gather(_classes_last(scores), labels.safe, target.rank, target.rank)
    return labels.reduced(mul(unary("neg", chosen), labels.weights), reduction)


@lowers("binary_cross_entropy_with_logits")
def _bce_with_logits(
    out: Type, x: Value, target: Value, weight: Value | None, positive_weight: Value | None, reduction: int
) -> Value:
    target = cast(target, "f32")
    if_positive = softplus(unary("neg", x))
    if positive_weight:
        if_positive = mul(if_positive, add(mul(sub(positive_weight, 1), target), 1))
    return _reduced(mul(add(mul(sub(1, target), x), if_positive), weight or 1), reduction)


@lowers("binary_cross_entropy")
def _bce(out: Type, x: Value, target: Value, weight: Value | None, reduction: int) -> Value:
    def surprise(probability: Value) -> Value:
        """-log, at most 100, with a finite gradient at 0."""
        zero = compare("eq", probability, 0)
        return select(zero, 100, binary("min", unary("neg", unary("log", select(zero, 1, probability))), 100))

    each = add(mul(target, surprise(x)), mul(sub(1, target), surprise(sub(1, x))))
    return _reduced(mul(each, weight or 1), reduction)
