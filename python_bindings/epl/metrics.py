"""Metrics of classifiers, for a model's `forward`. Evaluation gives them exactly, over all examples and ranks.

They are defined as in scikit-learn. Values and labels have one shape, with a row for each example; an element whose
label is -100 does not count. In training, and while the model runs in PyTorch, they do nothing.
"""

import torch

from .pytorch.collecting import current, misuse

__all__ = ["accuracy", "auc", "f1", "precision", "recall"]


def _add(kind: str, name: str, values: torch.Tensor, labels: torch.Tensor) -> None:
    if not isinstance(values, torch.Tensor) or not isinstance(labels, torch.Tensor):
        raise misuse(f"the metric '{name}' takes two tensors")
    if [size for size in values.shape if size != 1] != [size for size in labels.shape if size != 1]:
        advice = "take one class's scores, as in scores[:, 1]" if kind == "auc" else "take the argmax of scores"
        raise misuse(
            f"the metric '{name}' has values of shape {tuple(values.shape)} for labels of shape "
            f"{tuple(labels.shape)}; {advice}"
        )
    if kind != "auc" and values.is_floating_point():
        raise misuse(f"the metric '{name}' takes predicted classes, such as scores.argmax(-1) or scores > 0")
    collected = current.get()
    if collected is not None and not collected.training:
        collected.add(name, kind, collected.by_rows(name, values.reshape(labels.shape)))
        collected.add(f"{name}.labels", "labels", collected.by_rows(name, labels))


def _averaged(kind: str, average: str) -> str:
    if average not in ("binary", "macro"):
        raise misuse(f"average must be 'binary' or 'macro', not {average!r}")
    return kind if average == "binary" else f"macro_{kind}"


def accuracy(predicted: torch.Tensor, labels: torch.Tensor, name: str = "accuracy") -> None:
    _add("accuracy", name, predicted, labels)


def auc(scores: torch.Tensor, labels: torch.Tensor, name: str = "auc") -> None:
    """The area under the ROC curve, from probabilities or logits of class 1 and labels of 0 or 1."""
    _add("auc", name, scores, labels)


def precision(predicted: torch.Tensor, labels: torch.Tensor, name: str = "precision", average: str = "binary") -> None:
    """That of class 1 or, with average="macro", the mean of all classes that occur."""
    _add(_averaged("precision", average), name, predicted, labels)


def recall(predicted: torch.Tensor, labels: torch.Tensor, name: str = "recall", average: str = "binary") -> None:
    _add(_averaged("recall", average), name, predicted, labels)


def f1(predicted: torch.Tensor, labels: torch.Tensor, name: str = "f1", average: str = "binary") -> None:
    _add(_averaged("f1", average), name, predicted, labels)
