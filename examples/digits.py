"""Trains a small convnet on two ranks to read handwritten digits. This is `tools/dev demo`.

The data is scikit-learn's copy of Optical Recognition of Handwritten Digits, from the UCI Machine Learning Repository.
"""

import argparse
from pathlib import Path

import torch
from classifier import Examples, train_and_test
from sklearn.datasets import load_digits
from torch import nn

HELD_OUT = 360


def convnet() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Dropout(0.25),
        nn.Linear(64 * 4 * 4, 10),
    )


def load() -> tuple[Examples, Examples]:
    """The training examples and the held-out ones."""
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32).unsqueeze(1) / 16
    labels = torch.tensor(digits.target, dtype=torch.int64)
    order = torch.randperm(len(labels))
    train, test = order[HELD_OUT:], order[:HELD_OUT]
    return {"image": images[train], "label": labels[train]}, {"image": images[test], "label": labels[test]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the IR, the executable and the weights here")
    options = parser.parse_args()

    torch.manual_seed(0)
    train, test = load()
    accuracy = train_and_test(convnet(), train, test, batch_size=64, epochs=30, rate=2e-3, keep=options.keep)
    print(f"Accuracy on {HELD_OUT} held-out digits: {accuracy:.1%}")


if __name__ == "__main__":
    main()
