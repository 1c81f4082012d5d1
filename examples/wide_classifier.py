"""A residual network on two devices that divide the batch, under a head on two more that divide 100,000 classes."""

import torch
import torch.nn.functional as F
from classifier import Examples
from parallel import train
from torch import Tensor, nn

import epl

CLASSES, WIDTH = 100_000, 32


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            nn.Conv2d(WIDTH, WIDTH, 3, padding=1, bias=False),
            nn.BatchNorm2d(WIDTH),
            nn.ReLU(),
            nn.Conv2d(WIDTH, WIDTH, 3, padding=1, bias=False),
            nn.BatchNorm2d(WIDTH),
        )

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x + self.branch(x))


class WideClassifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        with epl.replicate(2):
            stem = nn.Conv2d(3, WIDTH, 4, stride=4)
            self.body = nn.Sequential(stem, Block(), Block(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        with epl.split(2):
            self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, image: Tensor, label: Tensor) -> Tensor:
        # The loss joins the head's stage, where no device ever holds all of an example's logits.
        return F.cross_entropy(self.head(self.body(image)), label)


def images(count: int, subjects: int = 16) -> Examples:
    """Noisy pictures of a few subjects, whose classes lie all over the range."""
    pictures, classes = torch.randn(subjects, 3, 16, 16), torch.randperm(CLASSES)[:subjects]
    shown = torch.randint(subjects, (count,))
    return {"image": pictures[shown] + 0.5 * torch.randn(count, 3, 16, 16), "label": classes[shown]}


def main() -> None:
    torch.manual_seed(0)
    epl.init()
    train(WideClassifier(), images(2048), batch_size=32, steps=50, rate=2e-2)


if __name__ == "__main__":
    main()
